package guest

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, agent func(net.Conn)) *Client {
	t.Helper()
	host, inside := net.Pipe()
	go agent(inside)
	c, err := Connect(t.Context(), host)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestUploadOutputAndResult(t *testing.T) {
	big := strings.Repeat("0123456789", 100_000)
	c := connect(t, func(conn net.Conn) {
		_ = Serve(conn, func(r Request, _ io.Reader, stdout, stderr io.Writer, _ func(Programs)) Result {
			if r.Files {
				return Result{Error: "refused without reading"}
			}
			_, _ = io.WriteString(stdout, big)
			_, _ = io.WriteString(stderr, r.Run.Script)
			return Result{ExitCode: 7}
		})
	})
	var stdout, stderr strings.Builder
	result, err := c.Run(t.Context(), Run{Script: "s"}, &stdout, &stderr)
	if err != nil || result.ExitCode != 7 || stdout.String() != big || stderr.String() != "s" {
		t.Errorf("Run = %+v, %v, with %d bytes and %q", result, err, stdout.Len(), stderr.String())
	}
	result, err = c.Send(t.Context(), Request{Files: true}, func(w io.Writer) error { _, err := io.WriteString(w, big); return err })
	if err != nil || result.Error == "" {
		t.Errorf("Send = %+v, %v", result, err)
	}
}

func TestA4SilentAgentCannotOutlastTheDeadline(t *testing.T) {
	c := connect(t, func(conn net.Conn) {
		_ = answerGreeting(conn)
	})
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := c.Run(ctx, Run{}, io.Discard, io.Discard); err == nil {
		t.Error("a call that got no answer succeeded")
	}
}

func TestA30GuestThatTakesTheInitiativeLosesTheLink(t *testing.T) {
	for name, act := range map[string]func(*yamux.Session){
		"ping":   func(s *yamux.Session) { _, _ = s.Ping() },
		"stream": func(s *yamux.Session) { _, _ = s.Open() },
	} {
		c := connect(t, func(conn net.Conn) {
			_ = answerGreeting(conn)
			session, _ := yamux.Server(conn, muxConfig())
			act(session)
		})
		select {
		case <-c.session.CloseChan():
		case <-time.After(5 * time.Second):
			t.Errorf("the link survived the guest's %s", name)
		}
	}
}

func TestGreetingSkipsAnEarlierLink(t *testing.T) {
	connect(t, func(conn net.Conn) {
		_, _ = readGreeting(conn) // taken for a part of the earlier link
		_, _ = io.WriteString(conn, "\x00junk\n"+greeting+"OLD"+lastLine+"more")
		_ = answerGreeting(conn)
	})
}

func frame(kind frameKind, payload string) []byte {
	var b bytes.Buffer
	_ = writeFrame(&b, kind, []byte(payload))
	return b.Bytes()
}

func TestNoResultIsInvented(t *testing.T) {
	pass := frame(frameResult, `{"exit_code":0}`)
	for name, reply := range map[string][]byte{
		"nothing":          nil,
		"a pass in output": frame(frameStdout, string(pass)),
		"a cut result":     pass[:len(pass)-1],
		"no exit code":     frame(frameResult, `{}`),
		"exit code 256":    frame(frameResult, `{"exit_code":256}`),
		"an unknown frame": append(frame(9, ""), pass...),
		"a huge frame":     append(frame(frameStdout, strings.Repeat("x", maxReply+1)), pass...),
	} {
		if result, err := readReply(bytes.NewReader(reply), io.Discard, io.Discard, nil); err == nil {
			t.Errorf("%s gave %+v", name, result)
		}
	}
	if _, err := readReply(bytes.NewReader(pass), io.Discard, io.Discard, nil); err != nil {
		t.Error(err)
	}
}

type readOnly struct {
	io.Reader
	io.WriteCloser
}

func FuzzGuestMessages(f *testing.F) {
	f.Add(append(frame(frameStdout, "hi"), frame(frameResult, `{"exit_code":3,"disk_full":true}`)...))
	f.Add([]byte("\x02\xff\xff\xff\xff"))
	f.Add([]byte("\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x02hi\x00\x02\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var out bytes.Buffer
		result, err := readReply(bytes.NewReader(data), &out, &out, func(frame []byte) { out.Write(frame) })
		if out.Len() > len(data) || (err == nil && (result.ExitCode < 0 || result.ExitCode > 255)) {
			t.Fatalf("%d bytes of output and %+v from %q", out.Len(), result, data)
		}
		passed, err := io.ReadAll(&passive{ReadWriteCloser: readOnly{Reader: bytes.NewReader(data)}})
		if !bytes.HasPrefix(data, passed) || (err == nil && len(passed) != len(data)) {
			t.Fatalf("the filter turned %q into %q (%v)", data, passed, err)
		}
		if line, _ := readGreeting(bytes.NewReader(data)); len(line) > maxGreeting+1 {
			t.Fatalf("greeting of %d bytes", len(line))
		}
	})
}
