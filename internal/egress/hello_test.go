package egress

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func postQuantum(name string) *tls.Config {
	return &tls.Config{ServerName: name, InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519MLKEM768}}
}

// inRecords cuts the message in one record into several, at these offsets.
func inRecords(record []byte, cuts ...int) []byte {
	var out []byte
	message, from := record[recordHeader:], 0
	for _, to := range append(cuts, len(message)) {
		out = append(binary.BigEndian.AppendUint16(append(out, record[:3]...), uint16(to-from)), message[from:to]...)
		from = to
	}
	return out
}

// withExtension appends an extension to a hello in one record.
func withExtension(record []byte, id uint16, data []byte) []byte {
	out := append(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(slices.Clone(record), id), uint16(len(data))), data...)
	at := recordHeader + messageHeader + 2 + 32
	at += 1 + int(out[at])
	at += 2 + int(binary.BigEndian.Uint16(out[at:]))
	at += 1 + int(out[at])
	for _, length := range []int{3, recordHeader + 2, at} {
		binary.BigEndian.PutUint16(out[length:], uint16(len(out)-length-2))
	}
	return out
}

func TestB1HelloSplitAtEveryOffset(t *testing.T) {
	record := captureHello(postQuantum("allowed.test"))
	if len(record) < 1300 {
		t.Fatalf("a hello of %d bytes has no post-quantum share", len(record))
	}
	for cut := 1; cut < len(record); cut++ {
		wires := [][]byte{record}
		if cut < len(record)-recordHeader {
			wires = append(wires, inRecords(record, cut))
		}
		for _, wire := range wires {
			raw, hello, err := readHello(io.MultiReader(bytes.NewReader(wire[:cut]), bytes.NewReader(wire[cut:]), bytes.NewReader([]byte("more"))))
			if err != nil || hello.serverName != "allowed.test" || !bytes.Equal(raw, wire) {
				t.Fatalf("cut at %d: %+v, %v", cut, hello, err)
			}
		}
	}
}

// rewriting changes the first write, and sends it in small segments.
type rewriting struct {
	net.Conn
	change func([]byte) []byte
}

func (c *rewriting) Write(p []byte) (int, error) {
	if c.change == nil {
		return c.Conn.Write(p)
	}
	wire := c.change(p)
	c.change = nil
	for segment := range slices.Chunk(wire, 97) {
		if _, err := c.Conn.Write(segment); err != nil {
			return 0, err
		}
		time.Sleep(time.Millisecond)
	}
	return len(p), nil
}

func TestB1SplitHelloConnects(t *testing.T) {
	r := newRig(t, "allowed.test")
	for _, cuts := range [][]int{nil, {1}, {2, 3, 700}, {100, 200, 1200}} {
		conn := tls.Client(&rewriting{r.connect("allowed.test", 443), func(p []byte) []byte { return inRecords(p, cuts...) }}, postQuantum("allowed.test"))
		must.Equal(t, "answer", get(conn, "allowed.test"), "web for allowed.test")
		must.Equal(t, "key exchange", conn.ConnectionState().CurveID, tls.X25519MLKEM768)
	}
}

func TestB1StalledHelloTimesOut(t *testing.T) {
	r := newRig(t, "allowed.test", func(c *Config) { c.helloTimeout = 200 * time.Millisecond })
	must.Get(r.connect("allowed.test", 443).Write(captureHello(postQuantum("allowed.test"))[:600]))
	r.expect("a refusal", func(e event.Event) bool { return e.Connection != nil && e.Connection.Verdict == event.Denied })
	r.expectNothingLeft()
}

func TestB2ECHIsJudgedByTheOuterName(t *testing.T) {
	r := newRig(t, "allowed.test")
	dummy := slices.Concat([]byte{0, 0, 1, 0, 1, 7, 0, 32}, make([]byte, 32), []byte{0, 144}, make([]byte, 144))
	for name, want := range map[string]bool{"allowed.test": true, "other.test": false} {
		conn := r.connect("allowed.test", 443)
		must.Get(conn.Write(withExtension(captureHello(postQuantum(name)), extECH, dummy)))
		reply := make([]byte, recordHeader+1)
		_, err := io.ReadFull(conn, reply)
		const serverHello = 2
		must.Equal(t, name+" gets a ServerHello", err == nil && reply[0] == recordHandshake && reply[recordHeader] == serverHello, want)
		_ = conn.Close()
	}
	r.expect("ECH on the record", func(e event.Event) bool { return e.Closed != nil && e.Closed.ECH })
}

func TestAmbiguousHelloIsRefused(t *testing.T) {
	record := captureHello(postQuantum("allowed.test"))
	trailing := append(slices.Clone(record), 1, 0, 0, 0)
	binary.BigEndian.PutUint16(trailing[3:], uint16(len(trailing)-recordHeader))
	for name, wire := range map[string][]byte{
		"a second name":    withExtension(record, extServerName, []byte("\x00\x0d\x00\x00\x0aother.test")),
		"a second message": trailing,
		"no end":           append([]byte("\x16\x03\x01\x00\x04\x01\xff\xff\xff"), bytes.Repeat([]byte("\x16\x03\x01\x00\x01x"), maxOpening)...),
	} {
		in := bytes.NewReader(wire)
		if _, hello, err := readHello(in); err == nil || len(wire)-in.Len() > maxOpening {
			t.Errorf("%s: read %d bytes as %+v, %v", name, len(wire)-in.Len(), hello, err)
		}
	}
}

// FuzzClientHello checks that whatever the proxy accepts, Go's TLS server reads as the same name.
func FuzzClientHello(f *testing.F) {
	record := captureHello(&tls.Config{ServerName: "allowed.test", CurvePreferences: []tls.CurveID{tls.X25519}})
	for _, seed := range [][]byte{record, inRecords(record, 2, 50), withExtension(record, extECH, []byte{1}), record[:60]} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		raw, hello, err := readHello(iotest.HalfReader(bytes.NewReader(wire)))
		if err != nil {
			return
		}
		if !bytes.HasPrefix(wire, raw) {
			t.Fatalf("the bytes to pass on are not those read: %x", raw)
		}
		_ = tls.Server(replay{in: bytes.NewReader(raw)}, &tls.Config{GetConfigForClient: func(theirs *tls.ClientHelloInfo) (*tls.Config, error) {
			must.Equal(t, "name", hello.serverName, theirs.ServerName)
			return nil, io.EOF
		}}).HandshakeContext(t.Context())
	})
}

type replay struct {
	refusedConn
	in io.Reader
}

func (r replay) Read(p []byte) (int, error) { return r.in.Read(p) }
