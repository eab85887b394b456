package agent

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"
)

// The kernel's process connector, as linux/connector.h and linux/cn_proc.h lay it out.
const (
	connectorGroup               = 1 // also the index and the value of its address
	connectorListen              = 1
	connectorIgnore              = 2
	connectorHeader              = unix.NLMSG_HDRLEN + 20
	noticeFork, noticeExec       = 1, 2
	noticeKindAt, noticeFieldsAt = connectorHeader, connectorHeader + 16
	noticeSize                   = noticeFieldsAt + 16
	// connectorQueue holds about ten thousand notices. It takes memory only for those that wait.
	connectorQueue = 4 << 20
)

// connector is a socket on which the kernel tells of each fork and exec.
type connector struct{ fd int }

// openConnector fails on a kernel that has none. The kernel makes no notices until begin.
func openConnector() (*connector, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_CONNECTOR)
	if err != nil {
		return nil, err
	}
	c, filter := &connector{fd}, noticeFilter()
	err = errors.Join(unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: connectorGroup}), c.ask(connectorListen))
	if err == nil {
		// The answer is there at once, unless the kernel has a connector without process events.
		_, err = unix.Read(fd, make([]byte, noticeSize))
	}
	if err == nil {
		err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, connectorQueue),
			unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}),
			c.ask(connectorIgnore))
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return c, nil
}

func (c *connector) begin() { _ = c.ask(connectorListen) }

func (c *connector) ask(operation uint32) error {
	var message [connectorHeader + 4]byte
	order, body := binary.NativeEndian, message[unix.NLMSG_HDRLEN:]
	order.PutUint32(message[:], uint32(len(message)))
	order.PutUint16(message[4:], unix.NLMSG_DONE)
	order.PutUint32(body, connectorGroup)
	order.PutUint32(body[4:], connectorGroup)
	order.PutUint16(body[16:], 4)
	order.PutUint32(body[20:], operation)
	_, err := unix.Write(c.fd, message[:])
	return err
}

// noticeFilter passes execs, and forks that make a process. Exits and new threads then wake nobody.
func noticeFilter() []unix.SockFilter {
	const load, equal = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ
	// A filter reads every word as big-endian.
	word := func(n uint32) uint32 { return binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, n)) }
	return []unix.SockFilter{
		{Code: load, K: noticeKindAt},
		{Code: equal, K: word(noticeExec), Jt: 5},
		{Code: equal, K: word(noticeFork), Jf: 5},
		{Code: load, K: noticeFieldsAt + 8}, // the new thread
		{Code: unix.BPF_MISC | unix.BPF_TAX},
		{Code: load, K: noticeFieldsAt + 12}, // its process
		{Code: equal | unix.BPF_X, Jf: 1},
		{Code: unix.BPF_RET, K: noticeSize},
		{Code: unix.BPF_RET},
	}
}

func (c *connector) wait() {
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLIN}}, -1)
}

func (c *connector) gather(t *tree) {
	var notice [noticeSize]byte
	for !t.full() {
		switch n, err := unix.Read(c.fd, notice[:]); {
		case errors.Is(err, unix.ENOBUFS):
			t.miss()
			clear(t.running) // a pid may have been given out again, unseen
		case err != nil:
			return
		case n == noticeSize:
			t.hear(notice)
		}
	}
}

func (t *tree) hear(notice [noticeSize]byte) {
	field := func(i int) int32 { return int32(binary.NativeEndian.Uint32(notice[noticeFieldsAt+4*i:])) }
	switch binary.NativeEndian.Uint32(notice[noticeKindAt:]) {
	case noticeFork:
		t.forked(field(1), field(3))
	case noticeExec:
		t.started(field(1), t.proc.commandLine(field(1)))
	}
}

func (c *connector) close() {
	_ = c.ask(connectorIgnore) // or the kernel goes on making notices for nobody
	_ = unix.Close(c.fd)
}
