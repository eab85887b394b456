// Package poollink carries a hosts.Host over the stream that a worker keeps to a control node.
//
// The stream has yamux on it. Control opens every conversation, and each runner has one of its own, so a worker
// has no way to name a runner that is not its. Control believes nothing that a worker sends before it has checked it.
package poollink

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/firebreak-ci/firebreak/internal/actions/hosts"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// Stream is the name under which a worker dials.
const Stream = "pools"

const (
	// maxMessage bounds all but events, and maxText a sentence.
	maxMessage, maxText = 1 << 20, 4 << 10
	// maxOrder is for what control sends.
	maxOrder = 16 << 20
)

// A pace has each side speak every beat, and give the other up after silence.
type pace struct{ beat, silence time.Duration }

var usualPace = pace{2 * time.Second, store.LeaseTime}

var longAgo = time.Unix(1, 0)

var errClosed = errors.New("the link was closed")

var errProtocol = errors.New("the worker broke the pools' protocol")

// opening is control's first message in a conversation. Exactly one field is set.
type opening struct {
	// Watch goes on with a beat from control, and a hosts.Status from the worker, for as long as the link lasts.
	Watch bool `json:"watch,omitempty"`
	// Programs goes on with the worker's questions, and an answer to each.
	Programs bool `json:"programs,omitempty"`
	// Prepare is answered with prepared.
	Prepare  *wireTerms `json:"prepare,omitempty"`
	Outdated string     `json:"outdated,omitempty"`
	// Reserve is answered with a report that is Done. Orders and reports follow, and closing gives the room back.
	Reserve *reservation `json:"reserve,omitempty"`
}

type beat struct{}

type wireTerms struct {
	runner.Terms
	// Trial is not among the JSON of Rights.
	Trial policy.Policy `json:"trial,omitempty"`
}

func toWire(t runner.Terms) *wireTerms { return &wireTerms{t, t.Rights.Trial} }

func (w *wireTerms) terms() runner.Terms {
	t := w.Terms
	t.Rights.Trial = w.Trial
	return t
}

type prepared struct {
	Offer terms.Offer `json:"offer"`
	result
}

type reservation struct {
	Rights jobfile.Rights `json:"rights"`
	Spare  bool           `json:"spare,omitempty"`
}

// order is from control about one runner. Exactly one of Boot, Start, Admit, Destroy and Recorded is set.
type order struct {
	Boot    *wireTerms       `json:"boot,omitempty"`
	Secrets link.Credentials `json:"secrets,omitempty"`
	Start   *github.JIT      `json:"start,omitempty"`
	Admit   bool             `json:"admit,omitempty"`
	Destroy bool             `json:"destroy,omitempty"`
	// Recorded answers the oldest event that has had no answer.
	Recorded *result `json:"recorded,omitempty"`
}

// step is what a worker can have done.
type step string

const (
	reserved  step = "reserved"
	booted    step = "booted"
	started   step = "started"
	destroyed step = "destroyed"
)

// report is from a worker about one runner. Exactly one of Done, Signal and Event is set.
type report struct {
	Done step `json:"done,omitempty"`
	result
	Signal *runner.Signal  `json:"signal,omitempty"`
	Event  json.RawMessage `json:"event,omitempty"`
}

// question is from a worker about the runner program. Exactly one field is set.
type question struct {
	Offer bool `json:"offer,omitempty"`
	// Expiry has a version.
	Expiry string `json:"expiry,omitempty"`
	// Open begins the download of the last offer, and More asks for its next piece.
	Open bool `json:"open,omitempty"`
	More bool `json:"more,omitempty"`
}

// answer has no room for an address or a token. The piece after the last is empty.
type answer struct {
	Version string             `json:"version,omitempty"`
	SHA256  string             `json:"sha256,omitempty"`
	Expiry  github.Deprecation `json:"expiry,omitzero"`
	Piece   []byte             `json:"piece,omitempty"`
	result
}

// result is an error or none.
type result struct {
	Error string `json:"error,omitempty"`
}

func resultOf(err error) result {
	if err == nil {
		return result{}
	}
	return result{inert(err.Error())}
}

func (r result) err() error {
	if r.Error == "" {
		return nil
	}
	return errors.New(inert(r.Error))
}

func inert(s string) string { return text.Head(text.Line(text.Head(s, maxText)), maxText) }

type message interface {
	opening | beat | hosts.Status | prepared | order | report | question | answer
}

// A conversation is messages of JSON, each after its length. Any goroutine may send, and one receives.
type conversation struct {
	*yamux.Stream
	// limit bounds a message that is received.
	limit   int64
	sending sync.Mutex
}

func send[M message](c *conversation, m M) error {
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	_, err = c.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...))
	return err
}

func receive[M message](c *conversation) (M, error) { return decode[M](c, c.limit) }

// decode takes memory only for what has come.
func decode[M message](r io.Reader, limit int64) (m M, err error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return m, err
	}
	if int64(size) > limit {
		return m, fmt.Errorf("%w: a message of %d bytes", errProtocol, size)
	}
	var data bytes.Buffer
	if _, err := io.CopyN(&data, r, int64(size)); err != nil {
		return m, err
	}
	if err := json.Unmarshal(data.Bytes(), &m); err != nil {
		return m, fmt.Errorf("%w: %s", errProtocol, inert(err.Error()))
	}
	return m, nil
}

// abandon also ends a send or a receive that waits.
func (c *conversation) abandon() {
	_ = c.SetDeadline(longAgo)
	_ = c.Close()
}

func muxConfig() *yamux.Config {
	c := yamux.DefaultConfig()
	c.LogOutput = io.Discard
	// The watch is the one clock of the link.
	c.EnableKeepAlive, c.StreamOpenTimeout, c.ConnectionWriteTimeout = false, 0, 1<<62
	return c
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// hear receives a message of the watch.
func hear[M beat | hosts.Status](c *conversation, silence time.Duration) (M, error) {
	_ = c.SetReadDeadline(time.Now().Add(silence))
	m, err := receive[M](c)
	if errors.Is(err, yamux.ErrTimeout) {
		err = fmt.Errorf("it was silent for %s", silence)
	}
	return m, err
}
