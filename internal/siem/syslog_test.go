package siem

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	gosyslog "github.com/leodido/go-syslog/v4"
	"github.com/leodido/go-syslog/v4/octetcounting"
	"github.com/leodido/go-syslog/v4/rfc5424"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/authority"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// listen serves one connection at a time on loopback, and closes each.
func listen(t *testing.T, serve func(net.Conn)) (port int) {
	listener := must.Get(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serve(conn)
			_ = conn.Close()
		}
	})
	t.Cleanup(func() { _ = listener.Close(); serving.Wait() })
	return listener.Addr().(*net.TCPAddr).Port
}

// receive reads to the end, with a parser that is not ours and that takes no frame over 8,000 bytes.
func (in *inbox) receive(t *testing.T, r io.Reader) {
	if data, err := io.ReadAll(r); err == nil && len(data) > 0 {
		octetcounting.NewParser(gosyslog.WithMaxMessageLength(8000), gosyslog.WithListener(func(r *gosyslog.Result) {
			in.storeParsed(t, r.Message, r.Error)
		})).Parse(bytes.NewReader(data))
	}
}

func (in *inbox) storeParsed(t *testing.T, parsed gosyslog.Message, err error) {
	if err != nil {
		t.Errorf("not syslog: %v", err)
		return
	}
	m := parsed.(*rfc5424.SyslogMessage)
	in.store(t, []byte(*m.Message))
	want := map[bool]int{true: 108, false: 110}[*m.MsgID == "finding"]
	if *m.Appname != "firebreak" || int(*m.Priority) != want || m.Timestamp == nil || !strings.Contains(*m.Message, `"kind":"`+*m.MsgID+`"`) {
		t.Errorf("the header of %.100s has %d %s %s", *m.Message, *m.Priority, *m.Appname, *m.MsgID)
	}
}

// secure makes the files of a destination over TLS, and returns its keys and the receiver's side, which wants a certificate.
func secure(t *testing.T) (keys string, server *tls.Config) {
	dir := t.TempDir()
	ours, ourKey := authority.SelfSigned("runner.example.test", time.Hour)
	theirs, theirKey := authority.SelfSigned("localhost", time.Hour)
	server = &tls.Config{Certificates: []tls.Certificate{must.Get(tls.X509KeyPair([]byte(theirs), []byte(theirKey)))}, ClientAuth: tls.RequireAnyClientCert}
	return fmt.Sprintf("ca_file: %s, cert_file: %s, key_file: %s", must.Write(t, dir+"/ca", theirs), must.Write(t, dir+"/cert", ours), must.Write(t, dir+"/key", ourKey)), server
}

func TestSyslogCarriesHostileTextAsText(t *testing.T) {
	keys, server := secure(t)
	var plain, encrypted, local inbox
	socket := must.Get(os.MkdirTemp("", "siem")) + "/log" // a test's own folder is too long for a socket's name
	defer os.RemoveAll(filepath.Dir(socket))
	datagrams := must.Get(new(net.ListenConfig).ListenPacket(t.Context(), "unixgram", socket))
	defer datagrams.Close()
	go func() {
		for buffer := make([]byte, 8000); ; {
			n, _, err := datagrams.ReadFrom(buffer)
			if err != nil {
				return
			}
			m, err := rfc5424.NewParser().Parse(buffer[:n])
			local.storeParsed(t, m, err)
		}
	}()
	for destination, in := range map[string]*inbox{
		fmt.Sprintf("url: 'tcp://127.0.0.1:%d'", listen(t, func(c net.Conn) { plain.receive(t, c) })):                                   &plain,
		fmt.Sprintf("url: 'tls://localhost:%d', %s", listen(t, func(c net.Conn) { encrypted.receive(t, tls.Server(c, server)) }), keys): &encrypted,
		"url: 'unix://" + socket + "'": &local,
	} {
		r := newRig(t, destination)
		r.write("a", saying(hostile), saying(strings.Repeat(hostile, 500)), denied("é.example.test"))
		r.deliver()
		must.Eventually(t, "the last line", func() bool { return len(in.of(config.CheckpointLines)) > 0 })
		must.Equal(t, destination+" lacks", in.lacks(append(r.want, "forged")), "forged")
		events := in.of(config.EventLines)
		must.Equal(t, "the short text", events[1].Event.Limit.Message, hostile)
		must.Equal(t, "the long text is the same", events[2].Event.Limit.Message == strings.Repeat(hostile, 500), true)
	}
}

// Each of these receivers lets the sender's writes succeed, and does not read them all.
func TestSyslogTakesOnlyACleanCloseForDelivery(t *testing.T) {
	keys, server := secure(t)
	distrustful := server.Clone()
	distrustful.ClientAuth, distrustful.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	batch := []message{{json: bytes.Repeat([]byte("1"), 50_000)}}
	for name, serve := range map[string]func(net.Conn){
		"tcp closes at once": func(net.Conn) {},
		"tcp reads some":     func(c net.Conn) { _, _ = io.CopyN(io.Discard, c, 100) },
		"tcp answers":        func(c net.Conn) { _, _ = io.WriteString(c, "HTTP/1.1 400\r\n"); _, _ = io.Copy(io.Discard, c) },
		"tls refuses our key": func(c net.Conn) {
			_, _ = io.Copy(io.Discard, tls.Server(c, distrustful))
			_, _ = io.Copy(io.Discard, c)
		},
		"tls reads some, and says goodbye": func(c net.Conn) {
			s := tls.Server(c, server)
			_, _ = io.CopyN(io.Discard, s, 100)
			time.Sleep(5 * time.Millisecond) // these only make a mistake likelier to show
			_ = s.CloseWrite()
			time.Sleep(5 * time.Millisecond)
		},
	} {
		destination := fmt.Sprintf("url: '%s://localhost:%d', ", name[:3], listen(t, serve))
		if name[:3] == "tls" {
			destination += keys
		}
		c := must.Get(config.Parse("test", "/", []byte("audit: {siem: {a: {"+destination+"}}}")))
		for range 5 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			if newSyslog(c.Audit.SIEM[0], c.Egress.Uplink()).send(ctx, batch) == nil {
				t.Errorf("a receiver that %s passes for one that has read the batch", name[4:])
			}
			cancel()
		}
	}
}

// The peer's close is there before we write, so the end is read ahead of the reset that our bytes cause.
func TestACloseThatCameBeforeTheBatchIsNoEvidence(t *testing.T) {
	conn, hangUp, err := dial(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", listen(t, func(net.Conn) {})))
	must.Do(t, err)
	defer hangUp()
	must.Do(t, awaitEOF(conn))
	must.Get(conn.Write([]byte("1 x")))
	must.Equal(t, "delivered", awaitClose(t.Context(), conn.(*net.TCPConn), nil) == nil, false)
}

func TestASyslogReceiverThatNeverClosesShowsAsFailing(t *testing.T) {
	port := listen(t, func(c net.Conn) { _, _ = io.Copy(io.Discard, c); <-t.Context().Done() })
	r := newRig(t, fmt.Sprintf("url: 'tcp://127.0.0.1:%d'", port))
	r.timeout = 50 * time.Millisecond
	r.write("a")
	r.start()
	r.awaitError("has not shown that it read the batch")
	must.Equal(t, "behind", r.status().Behind, 1)
}

// This receiver keeps a batch in memory until the next has come, and forgets it when it crashes.
func TestEveryLineArrivesThroughSyslogOutages(t *testing.T) {
	for seed := range seeds() {
		var in inbox
		var crashes atomic.Int32
		var mu sync.Mutex
		var memory []byte
		random := rand.New(rand.NewPCG(seed, 1))
		port := listen(t, func(c net.Conn) {
			mu.Lock()
			defer mu.Unlock()
			if random.IntN(3) == 0 {
				crashes.Add(1)
				_, _ = io.CopyN(io.Discard, c, random.Int64N(100))
				memory = nil
				return
			}
			data, _ := io.ReadAll(c)
			in.receive(t, bytes.NewReader(memory))
			memory = data
		})
		r := newRig(t, fmt.Sprintf("url: 'tcp://127.0.0.1:%d', batch: 8KiB", port))
		for i := range 4 {
			r.write(fmt.Sprint("job", i), many(50*i)...)
		}
		r.deliver()
		mu.Lock()
		in.receive(t, bytes.NewReader(memory))
		mu.Unlock()
		must.Equal(t, fmt.Sprint("seed ", seed, " lacks"), in.lacks(r.want), "")
		must.Equal(t, "it has crashed", crashes.Load() > 2, true)
	}
}
