package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// tunnel returns both ends of a connection that is past its opening, which is one byte.
func (r *rig) tunnel(name string) (guest, server *net.TCPConn) {
	r.t.Helper()
	l := listen()
	defer l.Close()
	r.locked(func() { r.ports[9000] = l.Addr().String() })
	guest = r.connect(name, 9000).(*net.TCPConn)
	must.Get(guest.Write([]byte{0}))
	server = must.Get(l.Accept()).(*net.TCPConn)
	r.t.Cleanup(func() { _ = server.Close() })
	_ = server.SetDeadline(time.Now().Add(time.Minute))
	must.Get(io.ReadFull(server, make([]byte, 1)))
	return guest, server
}

func (r *rig) closedEvent(id int64) (closed event.Closed) {
	r.t.Helper()
	r.expect("the end of the connection", func(e event.Event) bool {
		if e.Closed != nil && e.Closed.ID == id {
			closed = *e.Closed
		}
		return closed.ID == id
	})
	return closed
}

// sendAll writes data and then the end of the stream, in the background.
func sendAll(conn net.Conn, data []byte) {
	go func() {
		_, _ = conn.Write(data)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
}

func expectAll(t *testing.T, conn net.Conn, want []byte) {
	t.Helper()
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes and error %v, want exactly the %d that were sent", len(got), err, len(want))
	}
}

// copied returns the kernel's count of the bytes that this process has passed to read and to write. Splice adds to neither.
func copied() (read, written int) {
	must.Get(fmt.Sscanf(string(must.Get(os.ReadFile("/proc/self/io"))), "rchar: %d\nwchar: %d", &read, &written))
	return read, written
}

// openPipes counts those of a gateway's size, since the net package keeps some of its own.
func openPipes() (count int) {
	for _, fd := range must.Get(filepath.Glob("/proc/self/fd/*")) {
		if size, _ := unix.FcntlInt(uintptr(must.Get(strconv.Atoi(filepath.Base(fd)))), unix.F_GETPIPE_SZ, 0); size == pipeSize {
			count++
		}
	}
	return count / 2
}

// behindEagerProxy sends traffic to a server that plays an upstream proxy, and answers CONNECT in one packet with the first bytes of the tunnel.
func behindEagerProxy(t *testing.T, serve func(net.Conn), first []byte) func(*Config) {
	l := listen()
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			must.Get(http.ReadRequest(bufio.NewReader(conn)))
			_, _ = conn.Write(append([]byte("HTTP/1.1 200 OK\r\n\r\n"), first...))
			serve(conn)
		}
	}()
	return func(c *Config) {
		c.Outside.Proxy = &url.URL{Scheme: "http", Host: "proxy.test"}
		c.Outside.DialProxy = func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", l.Addr().String())
		}
	}
}

func TestPassthroughIsSplicedWholeAndCounted(t *testing.T) {
	const size = 4 << 20
	hello := captureHello(&tls.Config{ServerName: "allowed.test"})
	for name, c := range map[string]struct {
		opening, early []byte
		protocol       event.Protocol
	}{
		"TLS":                  {opening: hello, protocol: event.TLS},
		"another protocol":     {opening: []byte{0}, protocol: event.Opaque},
		"by an upstream proxy": {opening: hello, early: []byte("sent with the proxy's answer"), protocol: event.TLS},
	} {
		t.Run(name, func(t *testing.T) {
			up, down := slices.Concat(c.opening, noise(1, size)), noise(2, size)
			// The answer comes only after the upload's end, so the half-close must pass, and leave the other way open.
			serve := func(conn net.Conn) {
				expectAll(t, conn, up)
				_, _ = conn.Write(down)
			}
			var adjust []func(*Config)
			if c.early != nil {
				adjust = append(adjust, behindEagerProxy(t, serve, c.early))
			}
			pipesBefore := openPipes()
			r := newRig(t, "allowed.test:9000", adjust...)
			r.serveRaw(9000, serve)
			conn := r.connect("allowed.test", 9000)
			readBefore, writtenBefore := copied()
			sendAll(conn, up)
			expectAll(t, conn, slices.Concat(c.early, down))
			end := r.closedEvent(1)
			must.Equal(t, "the record", fmt.Sprint(end.Protocol, end.BytesUp, end.BytesDown), fmt.Sprint(c.protocol, len(up), len(c.early)+len(down)))

			// The two ends of the test read and write each byte once. A proxy that copied either way would add size to each count.
			read, written := copied()
			for what, n := range map[string]int{"read": read - readBefore, "written": written - writtenBefore} {
				if extra := n - 2*size; extra < 0 || extra > size/8 {
					t.Errorf("%d bytes were %s beside the test's own", extra, what)
				}
			}
			r.Close()
			must.Equal(t, "pipes after Close", openPipes(), pipesBefore)
		})
	}
}

func TestTheServerMayEndFirst(t *testing.T) {
	guest, server := newRig(t, "allowed.test:9000").tunnel("allowed.test")
	for i, ends := range [][2]net.Conn{{server, guest}, {guest, server}} {
		sendAll(ends[0], noise(byte(i), 1<<20))
		expectAll(t, ends[1], noise(byte(i), 1<<20))
	}
}

func TestABrokenDownloadDoesNotLookWhole(t *testing.T) {
	r := newRig(t, "allowed.test:9000")
	for range 20 {
		guest, server := r.tunnel("allowed.test")
		must.Get(server.Write([]byte("part")))
		reset(server)
		if _, err := io.ReadAll(guest); !errors.Is(err, syscall.ECONNRESET) {
			t.Fatalf("the download ended with %v", err)
		}
	}
}

func TestUrgentDataNeitherStallsNorEndsAStream(t *testing.T) {
	guest, server := newRig(t, "allowed.test:9000").tunnel("allowed.test")
	for _, last := range []bool{false, true} {
		must.Do(t, must.Get(guest.SyscallConn()).Control(func(fd uintptr) {
			must.Do(t, unix.Send(int(fd), []byte("before!"), unix.MSG_OOB|unix.MSG_MORE))
		}))
		if must.Get(guest.Write([]byte(" after"))); last {
			must.Do(t, guest.CloseWrite())
		}
		got := make([]byte, len("before after"))
		_, err := io.ReadFull(server, got)
		must.Do(t, err)
		must.Equal(t, "the stream", string(got), "before after")
	}
}

func TestA13ASplicedUploadStopsAtTheByteAndLeavesNothingForOthers(t *testing.T) {
	const limit = 1_000_003
	r := newRig(t, "*.cdn.test:9000", caps(units.GiB, limit))
	guest, server := r.tunnel("a.cdn.test")
	// The reset at the cap discards what the server has yet to read, so all but the last bytes arrive first.
	data := noise(1, limit+1000)
	go func() { _, _ = guest.Write(data[:limit-10]) }()
	must.Get(io.ReadFull(server, make([]byte, limit-10)))
	must.Get(guest.Write(data[limit-10:]))
	last, err := io.ReadAll(server)
	must.Equal(t, "the last bytes", string(last), string(data[limit-10:limit-1]))
	must.Equal(t, "a reset", errors.Is(err, syscall.ECONNRESET), true)
	end := r.closedEvent(1)
	must.Equal(t, "the record", fmt.Sprint(end.Refused, end.BytesUp), fmt.Sprint(event.ReasonUpload, limit))

	guest, server = r.tunnel("b.cdn.test")
	sendAll(guest, []byte("its own"))
	expectAll(t, server, []byte("its own"))
}

// The limiter can only be late, so a lower bound on the time holds on any machine.
func TestA30SplicedBytesKeepToTheRate(t *testing.T) {
	const rate, size = 1 << 20, 300 << 10
	guest, server := newRig(t, "allowed.test:9000", func(c *Config) { c.Limits.Rate = rate }).tunnel("allowed.test")
	var both sync.WaitGroup
	for _, ends := range [][2]net.Conn{{server, guest}, {guest, server}} {
		both.Go(func() {
			began := time.Now()
			sendAll(ends[0], noise(1, size))
			expectAll(t, ends[1], noise(1, size))
			if took, least := time.Since(began), (size-rate/10)*time.Second/rate; took < least {
				t.Errorf("it took %v, and the rate allows no less than %v", took, least)
			}
		})
	}
	both.Wait()
}

func TestA30AJobsConnectionsShareAFewPipes(t *testing.T) {
	const stalled, size = 2 * maxPipes, 1 << 20
	before := openPipes()
	r := newRig(t, "allowed.test:9000", func(c *Config) { c.Inside.Proxy = narrow{c.Inside.Proxy} })
	guests, servers := make([]*net.TCPConn, r.Limits.Connections), make([]*net.TCPConn, r.Limits.Connections)
	for i := range guests {
		guests[i], servers[i] = r.tunnel("allowed.test")
		must.Get(servers[i].Write([]byte{1}))
		must.Get(guests[i].Read(make([]byte, 1)))
	}
	must.Eventually(t, "idle connections to hold no pipe", func() bool {
		r.pipes.mu.Lock()
		defer r.pipes.mu.Unlock()
		return r.pipes.open > 0 && len(r.pipes.idle) == r.pipes.open
	})

	data := noise(1, size+stalled)
	for i := range stalled {
		sendAll(servers[i], data[i:i+size])
	}
	for _, guest := range guests[:stalled] {
		must.Get(guest.Read(make([]byte, 1)))
	}
	must.Eventually(t, "the pipes to run out", func() bool { return openPipes()-before >= maxPipes })
	must.Equal(t, "pipes", openPipes()-before, maxPipes)

	// With a pipe or without, each gets its own bytes. Cut then ends those that are stuck.
	for i := stalled - 8; i < stalled; i++ {
		expectAll(t, guests[i], data[i+1:i+size])
	}
	r.Cut()
	if n, err := io.Copy(io.Discard, guests[0]); !errors.Is(err, syscall.ECONNRESET) || n >= size-1 {
		t.Errorf("after Cut, a stalled download came to %d bytes and %v", n, err)
	}
	r.Close()
	must.Equal(t, "pipes after Close", openPipes(), before)
}

// narrow gives its connections little room, so that a small download stalls them.
type narrow struct{ net.Listener }

func (l narrow) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		err = conn.(*net.TCPConn).SetWriteBuffer(128 << 10)
	}
	return conn, err
}

func TestALastingConnectionIsKeptAlive(t *testing.T) {
	dialled := make(chan net.Conn, 1)
	r := newRig(t, "allowed.test:9000", func(c *Config) {
		dial := c.Outside.Dial
		c.Outside.Dial = func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
			conn := must.Get(dial(ctx, to))
			must.Do(t, conn.(*net.TCPConn).SetKeepAlive(false))
			dialled <- conn
			return conn, nil
		}
	})
	r.tunnel("allowed.test")
	raw := must.Get((<-dialled).(*net.TCPConn).SyscallConn())
	must.Eventually(t, "probes", func() (on bool) {
		must.Do(t, raw.Control(func(fd uintptr) { on = must.Get(unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE)) == 1 }))
		return on
	})
}
