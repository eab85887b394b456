package guest

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	// A link opens with lines that start with greeting and the host's nonce, and
	// the agent echoes each. The host repeats its line until it is answered, and
	// then sends one that ends with lastLine. A serial port has no notion of
	// connections, so this is how both ends get past what is left of an earlier one.
	greeting    = "FIREBREAK/1 "
	lastLine    = " GO\n"
	repeatEvery = 500 * time.Millisecond
	// maxSkipped is a little more than an earlier link can have had in flight.
	maxSkipped  = 1 << 20
	maxGreeting = 64
)

// readGreeting returns the next greeting line. It reads byte by byte, so as to take nothing that follows.
func readGreeting(r io.Reader) ([]byte, error) {
	var line []byte
	var b [1]byte
	for range maxSkipped {
		if _, err := io.ReadFull(r, b[:]); err != nil {
			return nil, err
		}
		line = append(line[max(len(line)-maxGreeting, 0):], b[0])
		if b[0] != '\n' {
			continue
		}
		if at := bytes.LastIndex(line, []byte(greeting)); at >= 0 {
			return line[at:], nil
		}
	}
	return nil, fmt.Errorf("%w: no greeting", ErrProtocol)
}

// greet is the host's half of the opening.
func greet(conn io.ReadWriter) error {
	hello := greeting + rand.Text()
	answered := make(chan struct{})
	go func() {
		for {
			if _, err := io.WriteString(conn, hello+"\n"); err != nil {
				return
			}
			select {
			case <-answered:
				_, _ = io.WriteString(conn, hello+lastLine)
				return
			case <-time.After(repeatEvery):
			}
		}
	}()
	err := awaitEcho(conn, hello+"\n")
	if close(answered); err != nil {
		return err
	}
	return awaitEcho(conn, hello+lastLine)
}

func awaitEcho(r io.Reader, want string) error {
	for {
		if line, err := readGreeting(r); err != nil || string(line) == want {
			return err
		}
	}
}

// answerGreeting is the agent's half of the opening.
func answerGreeting(conn io.ReadWriter) error {
	for {
		line, err := readGreeting(conn)
		if err == nil {
			_, err = conn.Write(line)
		}
		if err != nil || bytes.HasSuffix(line, []byte(lastLine)) {
			return err
		}
	}
}

func muxConfig() *yamux.Config {
	c := yamux.DefaultConfig()
	c.LogOutput = io.Discard
	c.EnableKeepAlive = false
	// The job's deadline is the only clock: a busy guest can be slow at anything.
	c.StreamOpenTimeout, c.StreamCloseTimeout, c.ConnectionWriteTimeout = 0, 0, 1<<62
	return c
}

// The parts of yamux's frame header that passive reads.
const (
	muxHeader  = 12
	muxData    = 0
	muxPing    = 2
	muxFlagSYN = 1
)

// passive ends a link on which the guest takes the initiative. yamux would
// start a goroutine for each ping and buffer a window for each new stream, and
// so let the guest spend the host's memory.
type passive struct {
	io.ReadWriteCloser
	header  [muxHeader]byte
	unread  []byte // what is left of a header that passed
	payload uint32 // what is left of its data
}

// Passive guards the end of a yamux session that opens every stream, against a peer that is not trusted.
func Passive(conn io.ReadWriteCloser) io.ReadWriteCloser { return &passive{ReadWriteCloser: conn} }

func (p *passive) Read(b []byte) (int, error) {
	if len(p.unread) == 0 && p.payload > 0 {
		n, err := p.ReadWriteCloser.Read(b[:min(len(b), int(p.payload))])
		p.payload -= uint32(n)
		return n, err
	}
	if len(p.unread) == 0 {
		if _, err := io.ReadFull(p.ReadWriteCloser, p.header[:]); err != nil {
			return 0, err
		}
		kind, flags := p.header[1], binary.BigEndian.Uint16(p.header[2:])
		if kind == muxPing || flags&muxFlagSYN != 0 {
			return 0, fmt.Errorf("%w: it sent a request of its own", ErrProtocol)
		}
		if p.unread = p.header[:]; kind == muxData {
			p.payload = binary.BigEndian.Uint32(p.header[8:])
		}
	}
	n := copy(b, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}
