package images

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/cavaliergopher/cpio"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/osthread"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// compilerUID is the one before the VMs' default range. It is not "nobody", whose other processes could change what is compiled.
	compilerUID      = 1899999999
	compilerNiceness = 10
	// compilerRoom covers the package, the unpacked source and the objects.
	compilerRoom = 2 * units.GiB

	tunedStage = "making the tuned kernel"
)

var (
	//go:embed tuned.config
	tunedConfig string
	//go:embed tuned.sh
	tunedScript string
	//go:embed source.sh
	sourceScript []byte
)

func tunedDigest() string {
	// A map is printed in the order of its keys. A change to a comment thus compiles nothing.
	return fmt.Sprintf("sha256:%x", sha256.Sum256(fmt.Append(nil, parseKconfig(tunedConfig), tunedScript)))
}

// reusableKernel returns the image's tuned kernel, if it is whole and has today's configuration.
func (s Store) reusableKernel(image Image) (StoredKernel, bool) {
	if k, ok := s.intactKernel(image, TunedKernel); ok && k.Recipe.Config == tunedDigest() {
		return k, true
	}
	return StoredKernel{}, false
}

// expectTuned fails at the start of a build that is sure to compile, and cannot.
func (s Store) expectTuned(ctx context.Context, work string, before Image) error {
	if _, ok := s.reusableKernel(before); ok {
		return nil
	}
	return s.canCompile(ctx, work)
}

// tunedKernel stores a tuned kernel of Debian's current source. That is the one that before has, if nothing has changed.
func (s Store) tunedKernel(ctx context.Context, work string, before Image, progress io.Writer) (StoredKernel, error) {
	dir := work + "/tuned"
	have, _ := s.reusableKernel(before)
	source, err := s.fetchSource(ctx, work, dir, have.Recipe.Source)
	if err != nil {
		return StoredKernel{}, err
	} else if source == have.Recipe.Source {
		_, _ = fmt.Fprintf(progress, "  keeping %s: its source and configuration have not changed\n", have.Version)
		return have, nil
	}
	if err := s.canCompile(ctx, work); err != nil {
		return StoredKernel{}, err
	}
	_, _ = fmt.Fprintf(progress, "  compiling Linux %s (about ten minutes on two cores)\n", source)
	k, err := s.compile(ctx, dir, tunedConfig, progress)
	k.Recipe = Recipe{Source: source, Config: tunedDigest()}
	return k, err
}

// fetchSource makes dir and returns the version of Debian's kernel source, which it downloads there unless it is built.
func (s Store) fetchSource(ctx context.Context, work, dir, built string) (string, error) {
	hook := work + "/source.sh"
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(hook, sourceScript, 0o600)); err != nil {
		return "", err
	}
	// With nothing to install, mmdebstrap only sets apt up, just as it does for the image.
	err := s.mmdebstrap(ctx, defaultSystem.release, work, work+"/apt", io.Discard,
		[]string{"--variant=extract", `--extract-hook=sh "$FIREBREAK_HOOK"`},
		[]string{"FIREBREAK_HOOK=" + hook, "FIREBREAK_KERNEL=" + dir, "FIREBREAK_BUILT=" + built})
	if err != nil {
		return "", err
	}
	version, err := os.ReadFile(dir + "/version")
	if err == nil && len(version) == 0 {
		err = errors.New("apt names no version of the kernel's source; check images.mirror")
	}
	return string(version), err
}

// canCompile says what the host lacks to compile a kernel in work.
func (s Store) canCompile(ctx context.Context, work string) error {
	if runtime.GOARCH != "amd64" {
		return errors.New("the tuned kernel is for x86-64 only; use `--kernel cloud`")
	}
	if missing := missingTools(ctx); missing != nil {
		return fmt.Errorf("the tuned kernel takes tools that are missing; run `apt-get install %s`", strings.Join(missing, " "))
	}
	if err := s.expectRoom(work, compilerRoom); err != nil {
		return fmt.Errorf("compiling the tuned kernel takes %s: %w", compilerRoom, err)
	}
	return nil
}

// missingTools returns the names of Debian's packages.
func missingTools(ctx context.Context) (missing []string) {
	for program, from := range map[string]string{
		"bc": "bc", "bison": "bison", "dpkg-deb": "dpkg", "flex": "flex", "gcc": "gcc", "make": "make", "objcopy": "binutils", "xz": "xz-utils",
	} {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, from)
		}
	}
	for header, from := range map[string]string{"stdio.h": "libc6-dev", "gelf.h": "libelf-dev"} {
		if exec.CommandContext(ctx, "gcc", "-E", "-include", header, "-xc", os.DevNull).Run() != nil {
			missing = append(missing, from)
		}
	}
	slices.Sort(missing)
	return missing
}

// compile builds and stores the kernel whose package is in dir.
func (s Store) compile(ctx context.Context, dir, config string, progress io.Writer) (k StoredKernel, err error) {
	// The folder is the compiler's from here on, so no link in it is followed out of it.
	made, err := os.OpenRoot(dir)
	if err != nil {
		return k, err
	}
	defer made.Close()
	err = errors.Join(made.WriteFile("tuned.config", []byte(config), 0o644), made.Chmod("tuned.config", 0o644), os.Chown(dir, compilerUID, compilerUID))
	if err != nil {
		return k, err
	}
	if err := runCompiler(ctx, dir, "configure", progress); err != nil {
		return k, err
	}
	got, err := made.ReadFile("linux/.config")
	if err != nil {
		return k, err
	}
	if err := parseKconfig(config).check(parseKconfig(string(got))); err != nil {
		return k, err
	}
	if err := runCompiler(ctx, dir, "compile", progress); err != nil {
		return k, err
	}
	release, releaseErr := made.ReadFile("linux/include/config/kernel.release")
	kernel, kernelErr := made.ReadFile("kernel")
	var noModules bytes.Buffer
	if err := errors.Join(releaseErr, kernelErr, cpio.NewWriter(&noModules).Close()); err != nil {
		return k, err
	}
	if err := errors.Join(os.WriteFile(dir+".kernel", kernel, 0o600), os.WriteFile(dir+".cpio", noModules.Bytes(), 0o600)); err != nil {
		return k, err
	}
	k.Version = string(bytes.TrimSpace(release))
	return k, s.addAll(map[string]*Blob{dir + ".kernel": &k.Kernel, dir + ".cpio": &k.Modules})
}

// runCompiler runs a step of tuned.sh at low priority, with no privilege and no network.
func runCompiler(ctx context.Context, dir, step string, progress io.Writer) error {
	var log bytes.Buffer
	compiled := 0
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", tunedScript, "tuned.sh", step)
	// Variables such as KCFLAGS would change the kernel behind its recipe's back.
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool {
		return !strings.HasPrefix(v, "PATH=") && !strings.HasPrefix(v, "CCACHE_")
	}), "HOME=/tmp", "LC_ALL=C")
	cmd.Dir = "/tmp"
	cmd.Stdout = &lineWriter{each: func(line []byte) {
		if !bytes.HasPrefix(line, []byte("  CC ")) {
			fmt.Fprintf(&log, "%s\n", line)
		} else if compiled++; compiled%200 == 0 {
			_, _ = fmt.Fprintf(progress, "  %d files compiled\n", compiled)
		}
	}}
	cmd.Stderr = cmd.Stdout
	// Not a session of its own, which the scheduler may give a full share whatever its niceness.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL, Setpgid: true,
		Credential: &syscall.Credential{Uid: compilerUID, Gid: compilerUID},
	}
	err := osthread.InNew(osthread.Mount, func() error {
		// The compiler could not reach the folder by its own path. The priority is this thread's, which ends with the step.
		if err := errors.Join(unix.Mount(dir, cmd.Dir, "", unix.MS_BIND, ""), unix.Setpriority(unix.PRIO_PROCESS, 0, compilerNiceness)); err != nil {
			return err
		}
		return cmd.Run()
	})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		return fmt.Errorf("%s the tuned kernel: %w:\n%s", step, err, text.Tail(log.String(), 1500))
	}
	return nil
}
