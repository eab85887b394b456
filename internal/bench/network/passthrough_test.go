package network

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
)

// A passthrough proxy reads nothing after the hello. So the client and the server send a real hello and then plain
// bytes, with as few system calls as they can: their own cost would only bring the ratio closer to 1.

const (
	rounds = 21

	streams     = 4
	streamBytes = 128 << 20

	connections = 1600
	atOnce      = 32
	answerBytes = 1024
)

// haproxyConfig checks the name, splices both ways and logs each connection, as Firebreak does.
const haproxyConfig = `
global
	log stdout format raw local0
	maxconn 1024
	%s
defaults
	mode tcp
	log global
	option tcplog
	option splice-request
	option splice-response
	timeout connect 30s
	timeout client 1h
	timeout server 1h
frontend job
	bind fd@3
	tcp-request inspect-delay 30s
	tcp-request content accept if { req.ssl_hello_type 1 }
	use_backend allowed if { req.ssl_sni -i %s }
backend allowed
	server one %s
`

func startHAProxy(b *testing.B, server netip.AddrPort, tuning string) proxy {
	return startRival(b, func(string) *exec.Cmd {
		dir := b.TempDir()
		cmd := exec.CommandContext(b.Context(), program("haproxy"), "-db", "-f", must.Write(b, dir+"/haproxy.cfg", fmt.Sprintf(haproxyConfig, tuning, serverName, server)))
		log := must.Get(os.Create(dir + "/log"))
		b.Cleanup(func() { _ = log.Close() })
		cmd.Stdout = log
		return cmd
	})
}

// againstHAProxy measures a client's work, of so many bytes or connections, through Firebreak and through an HAProxy for each tuning.
func againstHAProxy(b *testing.B, rows []ratio.Comparison, tunings []string, amount int, serve func(conn socket), work func(proxy) error) {
	if !ready(b, []string{"haproxy", "ip", "nft"}, rows...) {
		return
	}
	server := listen(b, serve)
	gateway, _ := startGateway(b, gatewayOrder{Server: server})
	ours := &ratio.Side{Name: "Firebreak", Run: gateway.rate(b, amount, work)}
	for i, tuning := range tunings {
		rows[i].Ours, rows[i].Rival.Run = ours, startHAProxy(b, server, tuning).rate(b, amount, work)
	}
	ratio.Run(b, rounds, rows...)
}

func BenchmarkRatioPassthrough(b *testing.B) {
	hello, data := clientHello(), must.Get(os.Open(must.Write(b, b.TempDir()+"/data", string(make([]byte, fileBytes)))))
	defer data.Close()
	file := int(data.Fd())
	rows := []ratio.Comparison{{
		ID: "passthrough", Measure: "Passthrough throughput", Unit: ratio.BytesPerSecond, Target: ratio.AtLeast(1),
		Rival: &ratio.Side{Name: "HAProxy routing by SNI"}, Note: fmt.Sprintf("%d downloads at once, of %d MiB each; HAProxy splices", streams, streamBytes>>20),
	}, {
		ID: "passthrough-tuned", Measure: "Passthrough throughput, with the rival tuned", Unit: ratio.BytesPerSecond,
		Rival: &ratio.Side{Name: "HAProxy with pipes as large as Firebreak's"},
	}}
	againstHAProxy(b, rows, []string{"", "tune.pipesize 524288"}, streams*streamBytes, func(conn socket) {
		go func() {
			defer conn.close()
			err := conn.discard(len(hello))
			for sent := 0; sent < streamBytes && err == nil; sent += fileBytes {
				err = conn.sendFile(file, fileBytes)
			}
		}()
	}, func(p proxy) error {
		var clients errgroup.Group
		for range streams {
			clients.Go(func() error {
				return inside(p.namespace, func() error { return fetch(p.address, 1, hello, streamBytes) })
			})
		}
		return clients.Wait()
	})
}

func BenchmarkRatioConnections(b *testing.B) {
	hello, answer := clientHello(), make([]byte, answerBytes)
	rows := []ratio.Comparison{{
		ID: "connections", Measure: "Passthrough, new connections a second", Unit: ratio.PerSecond, Target: ratio.AtLeast(1), Rival: &ratio.Side{Name: "HAProxy routing by SNI"},
		Note: fmt.Sprintf("%d at once, each with a hello and an answer of %d bytes; both proxies know the server's address", atOnce, answerBytes),
	}}
	againstHAProxy(b, rows, []string{""}, connections, func(conn socket) {
		defer conn.close()
		if conn.discard(len(hello)) == nil {
			_ = conn.send(answer)
		}
	}, func(p proxy) error {
		return inside(p.namespace, func() (err error) {
			for done := 0; done < connections && err == nil; done += atOnce {
				err = fetch(p.address, atOnce, hello, answerBytes)
			}
			return err
		})
	})
}

// fetch opens so many connections, and on each sends the hello and expects just size bytes.
func fetch(address netip.AddrPort, count int, hello []byte, size int) error {
	conns := make([]socket, count)
	for i := range conns {
		conns[i] = newSocket()
		if err := cmp.Or(conns[i].connect(address), conns[i].send(hello)); err != nil {
			return err
		}
	}
	for _, conn := range conns {
		err, end := conn.discard(size), conn.discard(1)
		if conn.close(); err != nil || !errors.Is(end, errEnded) {
			return fmt.Errorf("the answer was not whole: %w", errors.Join(err, end))
		}
	}
	return nil
}

// listen calls serve with each connection to a new port on loopback, one at a time.
func listen(b *testing.B, serve func(socket)) netip.AddrPort {
	l, loopback := newSocket(), [4]byte{127, 0, 0, 1}
	must.Do(b, errors.Join(unix.Bind(int(l), &unix.SockaddrInet4{Addr: loopback}), unix.Listen(int(l), 1024)))
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for {
			if conn, _, err := unix.Accept4(int(l), unix.SOCK_CLOEXEC); err == nil {
				serve(socket(conn))
			} else if errors.Is(err, unix.EINVAL) {
				return
			}
		}
	}()
	b.Cleanup(func() {
		_ = unix.Shutdown(int(l), unix.SHUT_RDWR)
		<-ended
		l.close()
	})
	return netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(must.Get(unix.Getsockname(int(l))).(*unix.SockaddrInet4).Port))
}

// clientHello returns the first flight of Go's TLS client.
func clientHello() []byte {
	client, server := net.Pipe()
	defer server.Close()
	go func() {
		_ = tls.Client(client, &tls.Config{ServerName: serverName}).HandshakeContext(context.Background())
	}()
	hello := make([]byte, 16<<10)
	return hello[:must.Get(server.Read(hello))]
}
