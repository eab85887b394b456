package network

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// socket is a blocking TCP socket, which costs less for each connection than one of the net package.
type socket int

var errEnded = errors.New("the connection has ended")

func newSocket() socket {
	fd := must.Get(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	return socket(fd)
}

func (s socket) connect(to netip.AddrPort) error {
	if err := unix.Connect(int(s), &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}); err != nil {
		return err
	}
	return unix.SetsockoptTimeval(int(s), unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 60})
}

func (s socket) send(p []byte) error {
	for len(p) > 0 {
		n, err := unix.Write(int(s), p)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		p = p[max(n, 0):]
	}
	return nil
}

func (s socket) sendFile(file, size int) error {
	for offset := int64(0); offset < int64(size); {
		if _, err := unix.Sendfile(int(s), file, &offset, size-int(offset)); err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return nil
}

// unwritten is never filled: MSG_TRUNC has TCP drop the bytes that it would copy there.
var unwritten = make([]byte, 4<<20)

func (s socket) discard(size int) error {
	for size > 0 {
		n, _, err := unix.Recvfrom(int(s), unwritten[:min(size, len(unwritten))], unix.MSG_TRUNC)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case n == 0:
			return errEnded
		default:
			size -= n
		}
	}
	return nil
}

func (s socket) close() { _ = unix.Close(int(s)) }
