package agent

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// guestRig is a tree over a made-up /proc.
type guestRig struct {
	*tree
	t *testing.T
}

func newGuestRig(t *testing.T, most uint32) guestRig {
	return guestRig{&tree{proc: procFS(t.TempDir()), running: map[int32]uint32{}, most: most}, t}
}

func (g guestRig) set(pid, parent int32, born int, command string) {
	must.Write(g.t, g.proc.path(pid, "stat"), fmt.Sprintf("%d (a) S 9 (b) S %d%s %d 0\n", pid, parent, strings.Repeat(" 0", 17), born))
	must.Write(g.t, g.proc.path(pid, "comm"), "name\n")
	must.Write(g.t, g.proc.path(pid, "cmdline"), command)
}

func (g guestRig) sent() string {
	var all []string
	g.send(func(batch guest.Programs) {
		for _, p := range batch.Started {
			all = append(all, fmt.Sprintf("%d<%d %.8s", p.ID, p.Parent, p.CommandLine)+map[bool]string{true: "…"}[p.Cut])
		}
		if batch.Missed > 0 {
			all = append(all, fmt.Sprint("missed ", batch.Missed))
		}
	})
	return strings.Join(all, ", ")
}

// notices returns a connector that reads through the real filter, and a way to play the kernel.
func notices(t *testing.T) (*connector, func(kind uint32, fields ...int32)) {
	fds := must.Get(unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0))
	t.Cleanup(func() { _, _ = unix.Close(fds[0]), unix.Close(fds[1]) })
	filter := noticeFilter()
	must.Do(t, unix.SetsockoptSockFprog(fds[0], unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}))
	return &connector{fds[0]}, func(kind uint32, fields ...int32) {
		notice := make([]byte, 76)
		binary.NativeEndian.PutUint32(notice[36:], kind)
		must.Get(binary.Encode(notice[52:], binary.NativeEndian, fields))
		must.Get(unix.Write(fds[1], notice))
	}
}

func TestConnectorJoinsProgramsThroughForks(t *testing.T) {
	g := newGuestRig(t, 5)
	c, tell := notices(t)
	run := func(parent, pid int32) {
		tell(noticeFork, parent, parent, pid, pid)
		tell(noticeExec, pid, pid)
		c.gather(g.tree)
	}
	g.set(10, 1, 1, "sh")
	run(1, 10)
	tell(noticeFork, 1, 1, 11, 10) // a thread, whose parent is its process's
	tell(noticeFork, 10, 10, 12, 12)
	g.set(13, 1, 1, strings.Repeat("x", guest.MaxCommandLine+1))
	run(12, 13)
	run(13, 14) // gone before it is read
	g.set(15, 1, 1, "")
	run(14, 15)
	must.Equal(t, "sent", g.sent(), "1<0 sh, 2<1 xxxxxxxx…, 3<2 name…, missed 1")

	g.set(13, 1, 1, "again")
	run(1, 13)
	tell(noticeExec, 13, 13)
	run(1, 10)
	must.Equal(t, "a pid that is used again, and the limit", g.sent(), "4<0 again, 5<4 again")
}

func TestPollingStandsInForTheConnector(t *testing.T) {
	g, p := newGuestRig(t, 100), &poller{}
	g.set(1, 0, 1, "/init")
	g.set(2, 0, 1, "")
	g.set(3, 2, 1, "")
	g.set(90, 1, 5, "sh")
	g.set(80, 90, 6, "sh")
	g.set(100, 80, 7, "make")
	p.gather(g.tree)
	p.gather(g.tree)
	must.Equal(t, "first", g.sent(), "1<0 sh, 2<1 make")

	g.set(80, 90, 6, "cc")
	p.gather(g.tree)
	must.Equal(t, "an exec", g.sent(), "3<1 cc")
	must.Do(t, os.RemoveAll(g.proc.path(80, "")))
	g.set(100, 90, 9, "make")
	p.gather(g.tree)
	must.Equal(t, "a pid that is used again", g.sent(), "4<1 make")
}

func TestProgramsThatWaitAreBounded(t *testing.T) {
	g := newGuestRig(t, 2*maxUnsent)
	g.set(10, 1, 1, "")
	for range maxUnsent + 3 {
		g.started(10, []byte("sh"))
	}
	var programs, missed int
	g.send(func(batch guest.Programs) {
		must.Equal(t, "a batch", len(batch.Started), guest.MaxPrograms)
		programs, missed = programs+len(batch.Started), missed+int(batch.Missed)
	})
	must.Equal(t, "programs, missed", fmt.Sprint(programs, missed), fmt.Sprint(maxUnsent, 3))
}

// stuck is a lookout whose read of /proc does not return.
type stuck struct {
	poller
	release chan struct{}
}

func (s *stuck) gather(*tree) { <-s.release }

func TestAStepEndsThoughProcIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &stuck{release: make(chan struct{})}
		defer close(s.release)
		w := &programWatch{tree: tree{most: 1}, lookout: s}
		w.tree.miss()
		var missed uint32
		w.forward(func(batch guest.Programs) { missed += batch.Missed })()
		must.Equal(t, "what was known", missed, 1)
	})
}
