package egress

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// These calls never wait, so they are made without telling the scheduler, which
// would hand the goroutine's processor to another thread in the middle of each long one.

func splice(from, to, n, flags int) (int, error) {
	for {
		moved, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(n), uintptr(flags)|unix.SPLICE_F_NONBLOCK)
		if errno != unix.EINTR {
			return result(moved, errno)
		}
	}
}

// peek returns 1 if the socket has data, and takes none.
func peek(socket int) (int, error) {
	var one byte
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(socket), uintptr(unsafe.Pointer(&one)), 1, unix.MSG_PEEK, 0, 0)
		if errno != unix.EINTR {
			return result(n, errno)
		}
	}
}

func read(socket int, p []byte) (int, error) {
	for {
		n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(socket), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
		if errno != unix.EINTR {
			return result(n, errno)
		}
	}
}

func result(n uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
