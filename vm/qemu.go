package vm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/qemu"
)

const (
	qemuOverhead = 512 << 20
	linkSocket   = "link.sock"
)

// startQEMU hands QEMU everything as descriptors. It thus needs no way into any
// folder, and runs in an empty network namespace of its own.
func (v *VM) startQEMU(_ context.Context, b *Backend) error {
	s := v.spec
	var files []*os.File
	defer func() {
		for _, f := range files {
			_ = f.Close()
		}
	}()
	var failed error
	pass := func(f *os.File, err error) int {
		failed = errors.Join(failed, err)
		files = append(files, f)
		return 2 + len(files)
	}
	path := func(name string) string { return fmt.Sprintf("/proc/self/fd/%d", pass(os.Open(name))) }

	dir := filepath.Join(s.Dir, jailDir)
	config := qemu.Config{
		Emulated: b.Emulated, CPUs: s.CPUs, Memory: s.Memory,
		Kernel: path(s.Kernel), Initramfs: path(s.Initramfs), KernelArgs: kernelArgs + " " + guest.SerialArg,
		LinkFD: pass(listenIn(dir)),
	}
	throttle := fmt.Sprintf(",throttling.bps-total=%d,throttling.iops-total=%d", s.DiskBytes, s.DiskOps)
	config.Drives = []string{path(s.Image) + ",readonly=on" + throttle, path(s.Scratch) + throttle}
	if s.Tools != "" {
		config.Drives = append(config.Drives, path(s.Tools)+",readonly=on"+throttle)
	}
	if s.Program != "" {
		config.Drives = append(config.Drives, path(s.Program)+",readonly=on"+throttle)
	}
	if s.Cache != "" {
		config.Drives = append(config.Drives, path(s.Cache)+throttle)
	}
	argv := append(append([]string{b.program}, config.Args()...),
		"-netdev", "tap,id=net,fd="+strconv.Itoa(pass(s.Network.OpenTap())),
		"-device", "virtio-net-device,netdev=net,mac="+guestMAC,
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny")
	if failed != nil {
		return failed
	}
	v.dial = func() (net.Conn, error) { return dialSocket(filepath.Join(dir, linkSocket)) }
	return v.launch(launch{gate: gateAndExec, argv: argv, files: files, attr: syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET,
		Credential: &syscall.Credential{Uid: uint32(s.UID), Gid: uint32(s.UID), Groups: b.groups},
	}})
}

// listenIn makes dir and returns a socket that listens there.
func listenIn(dir string) (*os.File, error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	d, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: fdPath(d) + "/" + linkSocket})
	if err != nil {
		return nil, err
	}
	defer l.Close()
	l.SetUnlinkOnClose(false)
	return l.File()
}
