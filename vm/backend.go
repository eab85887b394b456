package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"syscall"

	"golang.org/x/mod/semver"

	"github.com/firebreak-ci/firebreak/internal/qemu"
)

// Name names a VMM.
type Name string

// The VMMs. Auto is Firecracker where it can run, and otherwise QEMU.
const (
	Auto        Name = "auto"
	Firecracker Name = "firecracker"
	QEMU        Name = "qemu"
)

const (
	// Before 1.15.1, the jailer followed links and a guest could corrupt or exhaust the VMM's memory.
	oldestSafe      = "v1.15.1"
	oldestSupported = "v1.17.0"
)

// Options says which VMM to use. Programs are looked for on PATH.
type Options struct {
	// Name is Auto if empty.
	Name Name
}

// Backend is a VMM that this host has.
type Backend struct {
	Name    Name
	Version string
	// Emulated means QEMU without KVM, which is no security boundary.
	Emulated bool
	// Warnings say why a better choice was not possible.
	Warnings []string

	program, jailer string
	groups          []uint32
}

// Find checks what can be checked without booting. Its errors name the fix.
func Find(ctx context.Context, o Options) (*Backend, error) { return find(ctx, o, CheckKVM()) }

func find(ctx context.Context, o Options, noKVM error) (*Backend, error) {
	if o.Name == QEMU {
		return findQEMU(ctx, noKVM)
	}
	if o.Name != Firecracker && o.Name != Auto && o.Name != "" {
		return nil, fmt.Errorf("there is no back end %q; use auto, firecracker or qemu", o.Name)
	}
	unavailable := noKVM
	if unavailable == nil {
		b, err := findFirecracker(ctx)
		// A Firecracker that is there but unsafe is for the operator to see to, not to be worked around.
		if !errors.Is(err, exec.ErrNotFound) {
			return b, err
		}
		unavailable = err
	}
	unavailable = fmt.Errorf("cannot use Firecracker: %w", unavailable)
	if o.Name == Firecracker {
		return nil, unavailable
	}
	b, err := findQEMU(ctx, noKVM)
	if err != nil {
		return nil, errors.Join(unavailable, err)
	}
	b.Warnings = append([]string{"using QEMU; " + unavailable.Error()}, b.Warnings...)
	return b, nil
}

func findFirecracker(ctx context.Context) (*Backend, error) {
	const fix = "run `firebreak setup` to install the official release"
	b := &Backend{Name: Firecracker}
	var jailerVersion string
	var err error
	if b.program, b.Version, err = locate(ctx, "firecracker"); err == nil {
		b.jailer, jailerVersion, err = locate(ctx, "jailer")
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w; %s", err, fix)
	case semver.Compare(b.Version, oldestSafe) < 0:
		return nil, fmt.Errorf("%s is %s, which has published security faults, and the least is %s; %s", b.program, b.Version, oldestSafe, fix)
	case jailerVersion != b.Version:
		return nil, fmt.Errorf("the jailer is %s but Firecracker is %s; %s", jailerVersion, b.Version, fix)
	case semver.Compare(b.Version, oldestSupported) < 0:
		b.Warnings = []string{fmt.Sprintf("Firecracker %s no longer gets security fixes; %s", b.Version, fix)}
	}
	return b, nil
}

func findQEMU(ctx context.Context, noKVM error) (*Backend, error) {
	if runtime.GOARCH != "amd64" {
		return nil, errors.New("the QEMU back end needs an x86-64 host; use Firecracker on a host with KVM")
	}
	b := &Backend{Name: QEMU}
	var err error
	if b.program, b.Version, err = locate(ctx, qemu.Program); err != nil {
		return nil, fmt.Errorf("%w; install it with `apt-get install qemu-system-x86`", err)
	}
	if noKVM == nil {
		if b.groups, noKVM = kvmGroup(); noKVM != nil {
			b.Warnings = append(b.Warnings, noKVM.Error())
		}
	}
	if b.Emulated = noKVM != nil; b.Emulated {
		b.Warnings = append(b.Warnings, "software emulation is slow and is no security boundary: run only code that you trust")
	}
	return b, nil
}

var versionPattern = regexp.MustCompile(`\d+\.\d+\.\d+`)

func locate(ctx context.Context, name string) (path, version string, err error) {
	if path, err = exec.LookPath(name); err != nil {
		return "", "", err
	}
	// The jailer names the jail after a link's target.
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", "", err
	}
	out, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return "", "", fmt.Errorf("%s --version: %w", path, err)
	}
	if !versionPattern.Match(out) {
		return "", "", fmt.Errorf("%s --version printed no version", path)
	}
	return path, "v" + string(versionPattern.Find(out)), nil
}

// CheckKVM says why this host's KVM cannot run a guest, or returns nil. Only a boot proves that it can.
func CheckKVM() error {
	f, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("this host has no usable KVM (%w); use bare metal, or a VM with nested virtualisation", err)
	}
	_ = f.Close()
	if _, err := os.Stat("/sys/module/kvm_pvm"); err == nil {
		return errors.New("this host's KVM is kvm_pvm, which cannot boot a stock kernel; use bare metal, or a VM with nested virtualisation")
	}
	return nil
}

// kvmGroup returns the group through which an unprivileged QEMU can open /dev/kvm.
func kvmGroup() ([]uint32, error) {
	var s syscall.Stat_t
	switch err := syscall.Stat("/dev/kvm", &s); {
	case err != nil:
		return nil, err
	case s.Mode&0o006 == 0o006:
		return nil, nil
	case s.Mode&0o060 == 0o060 && s.Gid != 0:
		return []uint32{s.Gid}, nil
	default:
		return nil, errors.New("only root may open /dev/kvm, and QEMU never runs as root; run `chgrp kvm /dev/kvm && chmod 660 /dev/kvm`")
	}
}
