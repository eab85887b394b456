package images

import (
	"bytes"
	"cmp"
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

	"github.com/firebreak-ci/firebreak/internal/osthread"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
	// sourcesFile is where, in the work folder, customize.sh lists apt's sources.
	sourcesFile = "/sources"
)

// release is one of Debian's.
type release struct {
	number int
	suite  string
}

func (r release) String() string { return fmt.Sprintf("Debian %d (%s)", r.number, r.suite) }

// system is what a built-in image is made of. Its script finishes it.
type system struct {
	release  release
	packages []string
	script   []byte
}

var (
	//go:embed customize.sh
	customize []byte
	//go:embed forget-host.sh
	forgetHost []byte
)

var defaultSystem = system{
	release: release{12, "bookworm"},
	script:  customize,
	packages: []string{
		"bash", "ca-certificates", "curl", "gcc", "git", "git-lfs", "iproute2", "kmod", "libc6-dev", "make", "netbase", "procps", "python3", "xz-utils",
	},
}

// ensureDefault builds the default image if it is missing.
func (s Store) ensureDefault(ctx context.Context, progress io.Writer) (Image, error) {
	image, err := s.use(s.manifestPath(Default))
	if !errors.Is(err, fs.ErrNotExist) {
		return image, err
	}
	err = s.defaultSite().with(ctx, progress, func(work string) error {
		// Another process may have built it while this one waited.
		if image, err = s.use(s.manifestPath(Default)); errors.Is(err, fs.ErrNotExist) {
			image, err = s.build(ctx, work, Image{}, CloudKernel, progress)
		}
		return err
	})
	return image, err
}

// Build makes the default image from Debian's current packages, with the kind of kernel that it had.
// Running VMs keep the one before. It needs root.
func (s Store) Build(ctx context.Context, progress io.Writer) (Image, error) {
	return s.BuildWith(ctx, BuildOptions{}, progress)
}

// BuildOptions are the operator's choices for the default image.
type BuildOptions struct {
	// Kernel, if empty, is the kind that the image has now, or else CloudKernel.
	Kernel Kernel
	// IfMissing keeps an image that is there, and changes only its kernel if that is of the other kind.
	IfMissing bool
}

// BuildWith is Build with choices. It compiles the tuned kernel only if its source or configuration has changed.
func (s Store) BuildWith(ctx context.Context, o BuildOptions, progress io.Writer) (image Image, err error) {
	if _, err := ParseKernel(string(cmp.Or(o.Kernel, CloudKernel))); err != nil {
		return Image{}, err
	}
	if o.IfMissing {
		s.tidy()
		if image, err := s.use(s.manifestPath(Default)); !errors.Is(err, fs.ErrNotExist) && (err != nil || o.Kernel == "" || o.Kernel == image.KernelKind()) {
			return image, err
		}
	}
	err = s.defaultSite().with(ctx, progress, func(work string) error {
		// An image whose files are damaged still says which kernel was chosen.
		before, loadErr := s.Get(Default)
		kind := cmp.Or(o.Kernel, before.KernelKind())
		if o.IfMissing && loadErr == nil {
			image, err = s.changeKernel(ctx, work, before, kind, progress)
		} else {
			image, err = s.build(ctx, work, before, kind, progress)
		}
		return err
	})
	return image, err
}

// changeKernel gives the stored image a kind of kernel, and keeps its root file system.
func (s Store) changeKernel(ctx context.Context, work string, image Image, kind Kernel, progress io.Writer) (_ Image, err error) {
	if image.KernelKind() == kind { // another process did it while this one waited
		return image, nil
	}
	k, ok := s.intactKernel(image, kind)
	if kind == TunedKernel {
		_, _ = fmt.Fprintf(progress, "image %s: %s\n", Default, tunedStage)
		if err = s.expectTuned(ctx, work, image); err == nil {
			k, err = s.tunedKernel(ctx, work, image, progress)
		}
	} else if !ok {
		err = errors.New("the cloud kernel is no longer stored; run this without --if-missing")
	}
	if err != nil {
		return Image{}, fmt.Errorf("change the %s image's kernel: %w", Default, err)
	}
	image = image.switchedTo(k)
	return image, s.setName(image)
}

func (s Store) build(ctx context.Context, work string, before Image, kind Kernel, progress io.Writer) (_ Image, err error) {
	done, stages := 0, 4
	stage := func(what string) {
		done++
		_, _ = fmt.Fprintf(progress, "image %s [%d/%d]: %s\n", Default, done, stages, what)
	}
	root, disk, kernel, modules := work+"/root", work+"/root.ext4", work+"/kernel", work+"/modules.cpio"
	image := Image{Format: manifestFormat, Name: Default, Built: time.Now().UTC().Truncate(time.Second)}

	if kind == TunedKernel {
		stages, err = stages+1, s.expectTuned(ctx, work, before)
	}
	if err == nil {
		stage("installing Debian " + defaultSystem.release.suite + " (once, in about a minute)")
		err = s.bootstrap(ctx, defaultSystem, work, root, progress)
	}
	if err == nil {
		stage("unpacking the kernel")
		image.KernelVersion, err = extractKernel(root, kernel, modules)
	}
	if err == nil {
		stage("writing the root file system")
		err = makeDisk(ctx, root, disk)
	}
	// A tuned kernel that is not chosen stays, so that a return to it need not compile.
	tuned, _ := s.reusableKernel(before)
	if err == nil && kind == TunedKernel {
		stage(tunedStage)
		tuned, err = s.tunedKernel(ctx, work, before, progress)
	}
	if err != nil {
		return Image{}, fmt.Errorf("build the %s image: %w", Default, err)
	}
	stage("storing it")
	if err := s.addAll(map[string]*Blob{disk: &image.Root, kernel: &image.Kernel, modules: &image.Modules}); err != nil {
		return Image{}, err
	}
	image.SpareKernel = tuned
	image, _ = image.WithKernel(kind)
	addresses, err := builtAddresses(work + sourcesFile)
	if err == nil {
		err = s.SetAddresses(image, addresses)
	}
	if err != nil {
		return Image{}, err
	}
	return image, s.setName(image)
}

func (s Store) bootstrap(ctx context.Context, what system, work, root string, progress io.Writer) error {
	hook, last := work+"/customize.sh", work+"/forget-host.sh"
	if err := errors.Join(os.WriteFile(hook, what.script, 0o600), os.WriteFile(last, forgetHost, 0o600)); err != nil {
		return err
	}
	return s.mmdebstrap(ctx, what.release, work, root, progress, []string{
		"--variant=minbase", "--include=" + strings.Join(what.packages, ","),
		"--dpkgopt=path-exclude=/usr/share/man/*", "--dpkgopt=path-exclude=/usr/share/locale/*",
		`--customize-hook=sh "$FIREBREAK_HOOK" "$1" ` + runtime.GOARCH, `--customize-hook=sh "$FIREBREAK_LAST" "$1"`,
	}, []string{"FIREBREAK_HOOK=" + hook, "FIREBREAK_LAST=" + last, "FIREBREAK_SOURCES=" + work + sourcesFile})
}

// mmdebstrap fills root from the operator's mirror, by way of the uplink.
func (s Store) mmdebstrap(ctx context.Context, of release, work, root string, progress io.Writer, options, variables []string) error {
	_, noProgram := exec.LookPath("mmdebstrap")
	if _, noKeys := os.Stat(keyring); noProgram != nil || noKeys != nil {
		return errors.New("it takes mmdebstrap and Debian's keys; run `apt-get install mmdebstrap debian-archive-keyring`")
	}
	args := slices.Concat([]string{"--mode=root", "--format=directory", "--keyring=" + keyring}, options, []string{of.suite, root})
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
	cmd.Env = slices.Concat(env, variables)
	cmd.Stdout = io.MultiWriter(&log, &lineWriter{each: func(line []byte) {
		// These announce its long stages.
		if stage, ok := bytes.CutPrefix(line, []byte("I: ")); ok && bytes.HasSuffix(stage, []byte("...")) {
			_, _ = fmt.Fprintf(progress, "  %s\n", stage)
		}
	}})
	cmd.Stderr = cmd.Stdout
	// In namespaces of its own, its mounts and children end with it, and it with us.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL, Setsid: true}
	if err := osthread.InNew(osthread.Mount, cmd.Run); ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fmt.Errorf("mmdebstrap: %w; %s:\n%s", err, s.mirrorAdvice(of), text.Tail(hide(log.String()), 1500))
	}
	return nil
}

func (s Store) mirrorAdvice(of release) string {
	if s.Mirror != "" {
		return fmt.Sprintf("check that apt can reach images.mirror, that it carries %s, and that debian-archive-keyring has that release's keys", of)
	}
	return fmt.Sprintf("check that apt can reach a Debian mirror, or set images.mirror, and that debian-archive-keyring has the keys of %s", of)
}

// aptTrust returns the arguments that have apt trust the uplink's authorities, if it has any. forget-host.sh takes the setting out of the image.
func (s Store) aptTrust(work string) ([]string, error) {
	bundle, err := s.Uplink.Bundle("")
	if err != nil || bundle == nil {
		return nil, err
	}
	path := work + "/authorities.pem"
	return []string{`--aptopt=Acquire::https::CaInfo "` + path + `"`}, os.WriteFile(path, bundle, 0o644)
}

// lineWriter hands on whole lines, without their ends.
type lineWriter struct {
	each    func(line []byte)
	partial []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for w.partial = append(w.partial, p...); ; {
		line, rest, whole := bytes.Cut(w.partial, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		w.each(line)
		w.partial = rest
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
