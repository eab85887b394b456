package source

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// "git fetch" starts half a dozen processes, a TLS session and three requests. For a mirror that exists, one request of
// git's protocol version 2 does, on a connection that stays open. Only its framing is read here: the pack goes to git unread.

const (
	flushPacket, delimiterPacket = "0000", "0001"
	maxPacket                    = 65520
	// maxChatter bounds all of a reply that is not the pack.
	maxChatter = 8 * units.MiB
	// A reply that brings less than leastRate bytes a second for stallTime is given up.
	leastRate = 1000
	stallTime = 60 * time.Second
)

var (
	errProtocol = errors.New("the reply is not in git's protocol version 2")
	errStalled  = errors.New("the server's reply has stalled")
)

func (ms *Mirrors) connections() (*http.Transport, error) {
	ms.connect.Do(func() {
		ms.transport, ms.transportErr = ms.Uplink.Transport()
		// Every repository shares a connection, so one that a firewall has dropped in silence must not be kept.
		ms.transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: 10 * time.Second, PingTimeout: 5 * time.Second}
	})
	return ms.transport, ms.transportErr
}

// ask sends one command, and has read take the reply.
func (ms *Mirrors) ask(ctx context.Context, from Remote, command string, arguments []string, read func(*packets) error) error {
	transport, err := ms.connections()
	if err != nil {
		return err
	}
	body := append(appendPacket(nil, "command="+command), delimiterPacket...)
	for _, argument := range arguments {
		body = appendPacket(body, argument)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, from.URL+"/git-upload-pack", bytes.NewReader(append(body, flushPacket...)))
	if err != nil {
		return err
	}
	request.Header = http.Header{
		"Content-Type": {"application/x-git-upload-pack-request"}, "Accept": {"application/x-git-upload-pack-result"},
		"Git-Protocol": {"version=2"}, "User-Agent": {"git/2.0 (firebreak)"},
		"Idempotency-Key": nil, // is not sent, and has the request repeated if the open connection turns out to be closed
	}
	request.SetBasicAuth(tokenUser, from.Token)

	counted := &counter{}
	go counted.watch(ctx, cancel)
	// With no http.Client, no redirect is followed.
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered %d", reply.StatusCode)
	}
	counted.r = reply.Body
	p := newPackets(counted)
	if err := read(p); err != nil {
		return err
	}
	// A connection is used again only if its reply was read to the end.
	_, _ = p.r.Discard(1)
	return nil
}

func appendPacket(to []byte, line string) []byte {
	return fmt.Appendf(to, "%04x%s\n", len(line)+5, line)
}

type counter struct {
	r     io.Reader
	bytes atomic.Int64
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

func (c *counter) watch(ctx context.Context, giveUp context.CancelCauseFunc) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(stallTime):
			if float64(c.bytes.Swap(0)) < leastRate*stallTime.Seconds() {
				giveUp(errStalled)
			}
		}
	}
}

// packets reads a reply.
type packets struct {
	r       *bufio.Reader
	chatter units.Size
}

func newPackets(r io.Reader) *packets { return &packets{r: bufio.NewReaderSize(r, maxPacket)} }

// next returns a packet's content, which lasts until the next call, or else the mark that it is.
func (p *packets) next() (content []byte, mark string, err error) {
	head, err := p.r.Peek(4)
	if err != nil {
		return nil, "", fmt.Errorf("%w: %w", errProtocol, err)
	}
	size, err := strconv.ParseUint(string(head), 16, 16)
	switch mark := string(head); {
	case mark == flushPacket || mark == delimiterPacket:
		_, err = p.r.Discard(4)
		return nil, mark, err
	case err != nil || size <= 4 || size > maxPacket:
		return nil, "", errProtocol
	}
	packet, err := p.r.Peek(int(size))
	if err != nil {
		return nil, "", fmt.Errorf("%w: %w", errProtocol, err)
	}
	_, _ = p.r.Discard(len(packet))
	return packet[4:], "", nil
}

func (p *packets) count(content []byte) error {
	if p.chatter += units.Size(4 + len(content)); p.chatter > maxChatter {
		return fmt.Errorf("the reply has over %s besides the pack", maxChatter)
	}
	return nil
}

// line returns a line of text, or a mark.
func (p *packets) line() (line, mark string, err error) {
	content, mark, err := p.next()
	if said, refused := bytes.CutPrefix(content, []byte("ERR ")); refused {
		return "", "", serverSaid(said)
	} else if err == nil {
		err = p.count(content)
	}
	return strings.TrimSuffix(string(content), "\n"), mark, err
}

func serverSaid(message []byte) error {
	return fmt.Errorf("the server said: %s", text.Plain(text.Head(string(message), 512)))
}

// refs reads the reply to "ls-refs", which also lists those that only start like one that is wanted.
func (p *packets) refs(wanted []string) (map[string]string, error) {
	tips := map[string]string{}
	for _, ref := range wanted {
		tips[ref] = ""
	}
	for {
		line, mark, err := p.line()
		fields := strings.Split(line, " ")
		switch {
		case err != nil:
			return nil, err
		case mark == flushPacket:
			return tips, nil
		case len(fields) < 2 || !isID(fields[0]):
			return nil, errProtocol
		case !slices.Contains(wanted, fields[1]):
			continue
		}
		tips[fields[1]] = fields[0]
		for _, attribute := range fields[2:] {
			if id, ok := strings.CutPrefix(attribute, "peeled:"); ok && isID(id) {
				tips[fields[1]] = id
			}
		}
	}
}

// pack reads the reply to "fetch", and reports whether the server has cut the history at commit. It may do so nowhere else.
func (p *packets) pack(commit string, to io.Writer) (shallow bool, err error) {
	var line, mark string
	for line != "packfile" {
		switch line, mark, err = p.line(); {
		case err != nil:
			return false, err
		case line == "shallow "+commit:
			shallow = true
		case line != "packfile" && line != "shallow-info" && mark != delimiterPacket:
			return false, errProtocol
		}
	}
	const data, progress = 1, 2
	for {
		content, mark, err := p.next()
		switch {
		case err != nil || mark == flushPacket:
			return shallow, err
		case mark != "":
			err = errProtocol
		case content[0] == data && len(content) > 1:
			_, err = to.Write(content[1:])
		case content[0] == data || content[0] == progress:
			err = p.count(content)
		default:
			err = serverSaid(content[1:])
		}
		if err != nil {
			return false, err
		}
	}
}
