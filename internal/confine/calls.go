package confine

import (
	"math"
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// verdict is what seccomp does with a call.
type verdict uint32

const (
	allow  verdict = unix.SECCOMP_RET_ALLOW
	refuse verdict = unix.SECCOMP_RET_ERRNO | verdict(unix.EPERM)
	// absent makes a library fall back on an older call.
	absent verdict = unix.SECCOMP_RET_ERRNO | verdict(unix.ENOSYS)
	// ignore reports success, and does nothing.
	ignore verdict = unix.SECCOMP_RET_ERRNO
)

// argument matches the low half of one of a call's arguments.
type argument struct{ index, mask, value uint32 }

func is(index, value uint32) argument { return argument{index, math.MaxUint32, value} }

// rule applies to a call whose arguments all match. The first that applies decides, and the rest is allowed.
type rule struct {
	call uint32
	then verdict
	when []argument
}

func on(call uint32, then verdict, when ...argument) rule { return rule{call, then, when} }

// neither is the access mode of an open that neither reads nor writes. Landlock lets it pass, and it can still truncate.
func neither(index uint32) argument { return argument{index, unix.O_ACCMODE, unix.O_ACCMODE} }

// rules close what a uid may do to its own files and processes, and Landlock does not see on every kernel.
var rules = slices.Concat(olderCalls, []rule{
	// A local socket knows its peer by uid: the workers' does, and so may PostgreSQL's.
	on(unix.SYS_SOCKET, allow, is(0, unix.AF_INET)), on(unix.SYS_SOCKET, allow, is(0, unix.AF_INET6)), on(unix.SYS_SOCKET, refuse),
	on(unix.SYS_SOCKETPAIR, allow, argument{1, 0xf, unix.SOCK_STREAM}), on(unix.SYS_SOCKETPAIR, refuse),

	// Changes to files by name. Git gives up if it cannot set a mode, and the umask's will do.
	on(unix.SYS_FCHMODAT, ignore), on(unix.SYS_TRUNCATE, refuse), on(unix.SYS_OPENAT, refuse, neither(2)),
	on(unix.SYS_SETXATTR, refuse), on(unix.SYS_LSETXATTR, refuse), on(unix.SYS_REMOVEXATTR, refuse), on(unix.SYS_LREMOVEXATTR, refuse),

	// Nothing leaves the process group, and the only signal is the one that ends it.
	on(unix.SYS_SETSID, refuse), on(unix.SYS_SETPGID, refuse),
	on(unix.SYS_KILL, allow, is(0, 0), is(1, uint32(unix.SIGKILL))), on(unix.SYS_KILL, refuse),
	on(unix.SYS_TKILL, refuse), on(unix.SYS_TGKILL, refuse), on(unix.SYS_PIDFD_SEND_SIGNAL, refuse),
	on(unix.SYS_RT_SIGQUEUEINFO, refuse), on(unix.SYS_RT_TGSIGQUEUEINFO, refuse),
	on(unix.SYS_FCNTL, refuse, is(1, unix.F_SETOWN)), on(unix.SYS_FCNTL, refuse, is(1, unix.F_SETOWN_EX)),
	on(unix.SYS_IOCTL, refuse, is(1, fioSetOwn)), on(unix.SYS_IOCTL, refuse, is(1, unix.SIOCSPGRP)),

	// Other processes, the watching shell among them.
	on(unix.SYS_PTRACE, refuse), on(unix.SYS_PROCESS_VM_READV, refuse), on(unix.SYS_PROCESS_VM_WRITEV, refuse), on(unix.SYS_PIDFD_GETFD, refuse),
	on(unix.SYS_PRLIMIT64, allow, is(0, 0)), on(unix.SYS_PRLIMIT64, refuse),
	on(unix.SYS_KEYCTL, refuse), on(unix.SYS_ADD_KEY, refuse), on(unix.SYS_REQUEST_KEY, refuse),

	// These do the same by way of memory, which a filter cannot read.
	on(unix.SYS_OPENAT2, absent), on(unix.SYS_IO_URING_SETUP, absent),
})

const (
	fioSetOwn = 0x8901
	// firstUnknown is where the calls begin that are newer than the rules, and those of x32.
	firstUnknown = unix.SYS_FCHMODAT2

	// Offsets in the kernel's seccomp_data.
	callAt, architectureAt, argumentsAt = 0, 4, 16
)

func filter() []bpf.Instruction {
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: architectureAt, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: architecture, SkipTrue: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		bpf.LoadAbsolute{Off: callAt, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: firstUnknown, SkipTrue: 1},
		bpf.RetConstant{Val: uint32(absent)},
	}
	for _, r := range rules {
		program = append(program,
			bpf.LoadAbsolute{Off: callAt, Size: 4},
			bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: r.call, SkipTrue: uint8(3*len(r.when) + 1)})
		for i, a := range r.when {
			program = append(program,
				bpf.LoadAbsolute{Off: argumentsAt + 8*a.index, Size: 4},
				bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: a.mask},
				bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: a.value, SkipTrue: uint8(3*(len(r.when)-i-1) + 1)})
		}
		program = append(program, bpf.RetConstant{Val: uint32(r.then)})
	}
	return append(program, bpf.RetConstant{Val: uint32(allow)})
}

func restrictCalls() error {
	raw, err := bpf.Assemble(filter())
	if err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
