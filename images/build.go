package images

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/osthread"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	suite   = "bookworm"
	keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
	// sourcesFile is where, in the work folder, customize.sh lists apt's sources.
	sourcesFile = "/sources"
)

var packages = []string{
	"bash", "ca-certificates", "curl", "gcc", "git", "git-lfs", "iproute2", "kmod", "libc6-dev", "make", "netbase", "procps", "python3", "xz-utils",
}

//go:embed customize.sh
var customize []byte

// ensureDefault builds the default image if it is missing.
func (s Store) ensureDefault(ctx context.Context, progress io.Writer) (Image, error) {
	image, err := s.use(s.manifestPath(Default))
	if !errors.Is(err, fs.ErrNotExist) {
		return image, err
	}
	err = s.withWorkDir(ctx, progress, func(work string) error {
		// Another process may have built it while this one waited.
		if image, err = s.use(s.manifestPath(Default)); errors.Is(err, fs.ErrNotExist) {
			image, err = s.build(ctx, work, progress)
		}
		return err
	})
	return image, err
}

// Build makes the default image from Debian's current packages. Running VMs keep the one before. It needs root.
func (s Store) Build(ctx context.Context, progress io.Writer) (image Image, err error) {
	err = s.withWorkDir(ctx, progress, func(work string) error {
		image, err = s.build(ctx, work, progress)
		return err
	})
	return image, err
}

func (s Store) lockPath() string { return filepath.Join(s.Dir, "lock") }
func (s Store) workDir() string  { return filepath.Join(s.Dir, "work") }

// withWorkDir runs fn with the store's lock and an empty folder, clearing what a crash left there.
func (s Store) withWorkDir(ctx context.Context, progress io.Writer, fn func(work string) error) error {
	if err := os.MkdirAll(s.Dir, 0o755); err != nil {
		return err
	}
	lock, err := filelock.Wait(ctx, s.lockPath(), func() {
		_, _ = fmt.Fprintln(progress, "waiting for another process to finish with", s.Dir)
	})
	if err != nil {
		return err
	}
	defer lock.Close()
	work := s.workDir()
	if err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o700)); err != nil {
		return err
	}
	return errors.Join(fn(work), os.RemoveAll(work))
}

func (s Store) build(ctx context.Context, work string, progress io.Writer) (Image, error) {
	stage := func(n int, what string) { _, _ = fmt.Fprintf(progress, "image %s [%d/4]: %s\n", Default, n, what) }
	root, disk, kernel, modules := work+"/root", work+"/root.ext4", work+"/kernel", work+"/modules.cpio"
	image := Image{Format: manifestFormat, Name: Default, Built: time.Now().UTC().Truncate(time.Second)}

	stage(1, "installing Debian "+suite+" (once, in about a minute)")
	err := s.bootstrap(ctx, work, root, progress)
	if err == nil {
		stage(2, "unpacking the kernel")
		image.KernelVersion, err = extractKernel(root, kernel, modules)
	}
	if err == nil {
		stage(3, "writing the root file system")
		err = makeDisk(ctx, root, disk)
	}
	if err != nil {
		return Image{}, fmt.Errorf("build the %s image: %w", Default, err)
	}
	stage(4, "storing it")
	for path, blob := range map[string]*Blob{disk: &image.Root, kernel: &image.Kernel, modules: &image.Modules} {
		if *blob, err = s.add(path); err != nil {
			return Image{}, err
		}
	}
	addresses, err := builtAddresses(work + sourcesFile)
	if err == nil {
		err = s.SetAddresses(image, addresses)
	}
	if err != nil {
		return Image{}, err
	}
	return image, s.setName(image)
}

func (s Store) bootstrap(ctx context.Context, work, root string, progress io.Writer) error {
	_, noProgram := exec.LookPath("mmdebstrap")
	if _, noKeys := os.Stat(keyring); noProgram != nil || noKeys != nil {
		return errors.New("it takes mmdebstrap and Debian's keys; run `apt-get install mmdebstrap debian-archive-keyring`")
	}
	hook := work + "/customize.sh"
	if err := os.WriteFile(hook, customize, 0o600); err != nil {
		return err
	}
	args := []string{
		"--mode=root", "--variant=minbase", "--format=directory", "--keyring=" + keyring, "--include=" + strings.Join(packages, ","),
		"--dpkgopt=path-exclude=/usr/share/man/*", "--dpkgopt=path-exclude=/usr/share/locale/*",
		`--customize-hook=sh "$FIREBREAK_HOOK" "$1" ` + runtime.GOARCH, suite, root,
	}
	env, hide, err := s.Uplink.Environment(os.Environ(), s.Mirror)
	if err != nil {
		return err
	}
	trust, err := s.aptTrust(work)
	if err != nil {
		return err
	}
	if args = slices.Concat(trust, args); s.Mirror != "" {
		args = append(args, s.Mirror)
	}
	var log bytes.Buffer
	cmd := exec.CommandContext(ctx, "mmdebstrap", args...)
	cmd.Env = slices.Concat(env, []string{"FIREBREAK_HOOK=" + hook, "FIREBREAK_SOURCES=" + work + sourcesFile})
	cmd.Stdout = io.MultiWriter(&log, &stageFilter{w: progress})
	cmd.Stderr = cmd.Stdout
	// In namespaces of its own, its mounts and children end with it, and it with us.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL, Setsid: true}
	if err := osthread.InNew(osthread.Mount, cmd.Run); ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fmt.Errorf("mmdebstrap: %w; check that apt can reach a Debian mirror, or set images.mirror:\n%s", err, text.Tail(hide(log.String()), 1500))
	}
	return nil
}

// aptTrust returns the arguments that have apt trust the uplink's authorities, if it has any. customize.sh takes the setting out of the image.
func (s Store) aptTrust(work string) ([]string, error) {
	bundle, err := s.Uplink.Bundle("")
	if err != nil || bundle == nil {
		return nil, err
	}
	path := work + "/authorities.pem"
	return []string{`--aptopt=Acquire::https::CaInfo "` + path + `"`}, os.WriteFile(path, bundle, 0o644)
}

// stageFilter passes on mmdebstrap's announcements of its long stages.
type stageFilter struct {
	w       io.Writer
	partial []byte
}

func (f *stageFilter) Write(p []byte) (int, error) {
	for f.partial = append(f.partial, p...); ; {
		line, rest, whole := bytes.Cut(f.partial, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		if stage, ok := bytes.CutPrefix(line, []byte("I: ")); ok && bytes.HasSuffix(stage, []byte("...")) {
			_, _ = fmt.Fprintf(f.w, "  %s\n", stage)
		}
		f.partial = rest
	}
}

func makeDisk(ctx context.Context, root, disk string) error {
	const block = 4096
	var blocks, files int64
	err := filepath.WalkDir(root, func(_ string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := d.Info()
		if err == nil {
			blocks, files = blocks+info.Size()/block+1, files+1
		}
		return err
	})
	if err != nil {
		return err
	}
	out, err := exec.CommandContext(ctx, "mkfs.ext4", "-q", "-F", "-m0", "-b4096", "-O", "^has_journal,^resize_inode",
		"-N", fmt.Sprint(files+1024), "-d", root, disk, fmt.Sprint(blocks+blocks/20+4096)).CombinedOutput()
	if err != nil {
		return fmt.Errorf("mkfs.ext4: %w: %s", err, bytes.TrimSpace(out))
	}
	return nil
}
