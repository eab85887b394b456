// Package qemu writes the command line of a QEMU microvm that runs Firebreak's agent.
package qemu

import (
	"fmt"
	"strconv"
)

// Program is the emulator's name. The microvm machine exists only for x86-64.
const Program = "qemu-system-x86_64"

// Config describes the machine.
type Config struct {
	Emulated bool
	// CPU replaces the default model.
	CPU    string
	CPUs   int
	Memory int64

	Kernel, Initramfs, KernelArgs string
	// Drives are raw files, each followed by any options of its own.
	Drives []string
	// LinkFD is a listening socket, which becomes the guest's virtio-serial port.
	LinkFD int
}

// Args returns QEMU's arguments. The console goes to stdout.
func (c Config) Args() []string {
	accel, cpu, kernelArgs := "kvm", "host", c.KernelArgs+" reboot=t"
	if c.Emulated {
		// With SMAP, QEMU 7.2 faults on an IRET in user mode, which is how .NET leaves a catch block.
		accel, cpu = "tcg,tb-size=256", "max,la57=off,smap=off"
		// An emulated kernel can fail to calibrate its clock, and hang. Its counter is the host's.
		kernelArgs += fmt.Sprintf(" tsc=reliable tsc_early_khz=%d", counterKHz())
	}
	if c.CPU != "" {
		cpu = c.CPU
	}
	args := []string{
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-machine", "microvm,acpi=on,rtc=on,pcie=off,usb=off", "-accel", accel, "-cpu", cpu,
		"-smp", strconv.Itoa(c.CPUs), "-m", fmt.Sprintf("%dM", c.Memory>>20),
		"-kernel", c.Kernel, "-initrd", c.Initramfs, "-append", kernelArgs,
		"-global", "virtio-mmio.force-legacy=false",
		"-chardev", fmt.Sprintf("socket,id=link,fd=%d,server=on,wait=off", c.LinkFD),
		"-device", "virtio-serial-device,max_ports=2", "-device", "virtserialport,chardev=link,nr=1",
	}
	for i, drive := range c.Drives {
		args = append(args,
			"-drive", fmt.Sprintf("id=disk%d,if=none,format=raw,cache=unsafe,werror=report,file.locking=off,file=%s", i, drive),
			"-device", fmt.Sprintf("virtio-blk-device,drive=disk%d", i))
	}
	return args
}
