package machine

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/mask"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// claims turns what a guest says of its programs into events. It believes none of it, and fails on none of it.
type claims struct {
	limit  int
	masker mask.Masker
	sink   event.Sink

	mu sync.Mutex
	// ids has the host's number for each of the guest's. A parent must be there before its child, so there can be no cycle.
	ids map[uint32]int64
	// count is the programs that were taken, and idle the frames that had none.
	count, idle int
	cut         bool
	// next is the event to come.
	next event.GuestClaim
}

func newClaims(limit int, masker mask.Masker, sink event.Sink) *claims {
	return &claims{limit: limit, masker: masker, sink: sink, ids: map[uint32]int64{}}
}

// wanted is one more than the limit, which is how the host learns that the tree is cut.
func (c *claims) wanted() uint32 {
	if c == nil {
		return 0
	}
	return uint32(c.limit) + 1
}

// take reads one frame. Once the limit is passed it does not even parse them.
func (c *claims) take(frame []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cut {
		return
	}
	var batch guest.Programs
	if json.Unmarshal(frame, &batch) != nil || len(batch.Started) > guest.MaxPrograms {
		batch = guest.Programs{Polled: c.next.Method == event.ByPolling, Missed: 1}
	}
	if c.next.Method = event.ByConnector; batch.Polled {
		c.next.Method = event.ByPolling
	}
	c.next.Missed = min(c.next.Missed+int64(batch.Missed), math.MaxInt32)
	room := c.limit - c.count
	for _, p := range batch.Started[:min(len(batch.Started), room)] {
		c.count++
		process := event.Process{ID: int64(c.count), Parent: c.ids[p.Parent], PID: max(int(p.PID), 0), UID: int(p.UID)}
		process.Command, process.Cut = c.command(p)
		if c.next.Processes = append(c.next.Processes, process); p.ID != 0 {
			c.ids[p.ID] = process.ID
		}
	}
	if len(batch.Started) == 0 {
		c.idle++
	} else {
		c.emit()
	}
	if c.cut = len(batch.Started) > room || c.idle > c.limit; c.cut {
		message := fmt.Sprintf("the list of the job's programs was cut at %d, and the job went on", c.count)
		_ = c.sink.Emit(event.Event{Limit: &event.Limit{Setting: event.ProcessesLimit, Message: message}})
	}
}

// endStep emits a count of missed programs that no batch has carried. A guest could otherwise have any number of events made.
func (c *claims) endStep() {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.emit()
	}
}

// emit needs no error: a sink that fails has already stopped the job.
func (c *claims) emit() {
	claim := c.next
	if c.next = (event.GuestClaim{Method: claim.Method}); len(claim.Processes) > 0 || claim.Missed > 0 {
		_ = c.sink.Emit(event.Event{GuestClaim: &claim})
	}
}

// command masks before it cuts, and leaves out the end of what was cut already, which may be most of a secret.
func (c *claims) command(p guest.Program) (args []string, cut bool) {
	cut = p.Cut || len(p.CommandLine) > guest.MaxCommandLine
	masked := mask.Stream{Masker: c.masker}
	line := string(masked.Next(p.CommandLine[:min(len(p.CommandLine), guest.MaxCommandLine)]))
	// A name alone is what is left of a program that has ended.
	if !cut || len(p.CommandLine) < guest.MaxCommandLine {
		line += string(masked.End())
	}
	room := int(config.CommandLimit)
	for arg := range strings.SplitSeq(strings.TrimSuffix(line, "\x00"), "\x00") {
		const around = len(`"",`)
		if room -= around; room < 0 {
			return args, true
		}
		// Line drops colour codes, which can join the halves of a secret.
		arg = c.masker.String(text.Line(arg))
		for i, r := range arg {
			if room -= sizeInJSON(r); room < 0 {
				return append(args, strings.ToValidUTF8(arg[:i], "*")), true
			}
		}
		args = append(args, strings.ToValidUTF8(arg, "*"))
	}
	return args, cut
}

// sizeInJSON is for text that has no control characters.
func sizeInJSON(r rune) int {
	switch r {
	case '"', '\\':
		return len(`\"`)
	case '<', '>', '&':
		return len(`\u003c`)
	}
	return len(string(r))
}
