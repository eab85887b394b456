// Package siem sends the ledger, with the events and findings of each sealed record, to the operator's destinations.
//
// Each destination has a cursor in the database, which moves only past lines that it has taken. So every line arrives at
// least once, and its id tells repeats apart. docs/audit-keeping.md has the format, and what "taken" means for each protocol.
package siem

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// Options are what delivery reads. Someone else keeps the Index up to date.
type Options struct {
	Config *config.Config
	DB     *store.Store
	Ledger *ledger.Ledger
	Index  *audit.Index
	Log    *logrus.Entry
}

// pace is how long a sender waits for things.
type pace struct {
	poll, firstRetry, lastRetry time.Duration
	// timeout bounds one batch, and index the wait for findings before that counts as a failure.
	timeout, index time.Duration
	// A checkpoint follows new entries at most every checkpoint, and comes every heartbeat without any.
	checkpoint, heartbeat time.Duration
	sleep                 func(context.Context, time.Duration) error
}

var usualPace = pace{
	poll: time.Second, firstRetry: time.Second, lastRetry: 2 * time.Minute, timeout: time.Minute, index: time.Minute,
	checkpoint: 5 * time.Minute, heartbeat: time.Hour, sleep: sleep,
}

// maxRetryAfter keeps a mistaken header from stopping delivery for days.
const maxRetryAfter = time.Hour

// entriesAtOnce is how many entries one round reads.
const entriesAtOnce = 256

// Run delivers to every destination until ctx ends. None waits for another, and no failure ends it. Only one process may run it.
func Run(ctx context.Context, o Options) { run(ctx, o, usualPace) }

func run(ctx context.Context, o Options, p pace) {
	var senders sync.WaitGroup
	for _, d := range o.Config.Audit.SIEM {
		s := &sender{Options: o, Destination: d, pace: p}
		s.Log = o.Log.WithField("siem", d.Name)
		if d.IsHTTP() {
			s.transport = &poster{to: d, route: o.Config.Egress.Uplink()}
		} else {
			s.transport = newSyslog(d, o.Config.Egress.Uplink())
		}
		senders.Go(func() { s.run(ctx) })
	}
	senders.Wait()
}

// sender serves one destination.
type sender struct {
	Options
	config.Destination
	pace
	transport transport
	origin    string

	// cursor is as in the database, and queued is where it will be once the batch has arrived.
	cursor store.SIEMCursor
	queued store.SIEMPlace
	batch  []message
	// size is that of the batch, and room what it may grow to.
	size, room int
	failures   int
	// warnedOf is one past the last entry of whose gaps the log has been told. A stranger may have a great many in one.
	warnedOf int64

	// checkpointed is the size of the ledger at the last checkpoint.
	checkpointed                int64
	checkpointAt, unindexedFrom time.Time
}

func (s *sender) run(ctx context.Context) {
	defer s.transport.close()
	for ctx.Err() == nil {
		switch more, err := s.round(ctx); {
		case errors.Is(err, store.ErrRewound):
		case err != nil:
			_ = s.backOff(ctx, err)
		case !more:
			_ = s.sleep(ctx, s.poll)
		}
	}
}

// round sends some entries, and reports whether more may be ready.
func (s *sender) round(ctx context.Context) (more bool, err error) {
	page, err := s.resume(ctx)
	if err != nil {
		return false, err
	}
	ready := page.Size
	if s.Wants(config.FindingLines) && len(page.Entries) > 0 {
		if ready, err = s.Index.Through(ctx); err != nil {
			return false, fmt.Errorf("ask the search index: %w", err)
		}
	}
	var unindexed bool
	for _, e := range page.Entries {
		if unindexed = e.Seal != nil && e.Index >= ready; unindexed {
			break
		}
		if err := s.feed(ctx, e); err != nil {
			return false, err
		}
		s.reach(store.SIEMPlace{Entry: e.Index + 1})
		s.unindexedFrom = time.Time{}
	}
	if err := s.finish(ctx, page); err != nil {
		return false, err
	}
	if unindexed && s.unindexedFrom.IsZero() {
		s.unindexedFrom = time.Now()
	} else if unindexed && time.Since(s.unindexedFrom) > s.index {
		return false, fmt.Errorf("the findings of entry %d are not known, as the search index has not got that far; see the daemon's log", s.queued.Entry)
	}
	if !unindexed && s.cursor.LastError != "" { // it has ended without anything left to send
		s.failures, err = 0, s.DB.NoteSIEMError(ctx, s.Name, "")
	}
	return !unindexed && s.queued.Entry < page.Size, err
}

// resume reads the cursor anew, as an operator may have moved it, and returns the entries from there on.
func (s *sender) resume(ctx context.Context) (page ledger.Page, err error) {
	cursor, begun, err := s.DB.SIEMCursor(ctx, s.Name)
	if err == nil && !begun && s.FromNow {
		cursor.Entry, err = s.Ledger.Size(ctx)
	}
	if err == nil && !begun {
		err = s.DB.BeginSIEM(ctx, s.Name, cursor.Entry)
	}
	if err == nil {
		page, err = s.Ledger.Page(ctx, cursor.Entry, entriesAtOnce)
	}
	if err != nil {
		return page, err
	}
	if cursor.Entry > page.Size {
		s.Log.Warnf("the ledger has %d entries, and had %d; it has been replaced or cut, so all of it is sent again", page.Size, cursor.Entry)
		if err := s.DB.RewindSIEM(ctx, s.Name, 0); err != nil {
			return page, err
		}
		return page, store.ErrRewound
	}
	tree, err := page.Checkpoint.Tree()
	s.origin, s.cursor, s.queued = tree.Origin, cursor, cursor.SIEMPlace
	s.batch, s.size, s.room = nil, 0, int(s.Batch)
	return page, err
}

// finish adds a checkpoint if one is due, and sends what is left.
func (s *sender) finish(ctx context.Context, page ledger.Page) error {
	since := time.Since(s.checkpointAt)
	due := s.Wants(config.CheckpointLines) && (since >= s.heartbeat || since >= s.checkpoint && page.Size != s.checkpointed)
	if due {
		now := time.Now().UTC()
		id := fmt.Sprintf("%s/checkpoint/%d/%d", s.origin, page.Size, now.Unix())
		if err := s.put(ctx, line{ID: id, Kind: config.CheckpointLines, Time: now, Ledger: s.origin, Checkpoint: page.Checkpoint}); err != nil {
			return err
		}
	}
	err := s.flush(ctx)
	if due && err == nil {
		s.checkpointed, s.checkpointAt = page.Size, time.Now()
	}
	return err
}

// backOff makes a failure known, and waits longer each time. Its error is that of ctx.
func (s *sender) backOff(ctx context.Context, failure error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	message := text.Head(text.Line(failure.Error()), 500)
	if s.failures&(s.failures-1) == 0 { // ever more seldom
		s.Log.WithField("error", message).Warn("cannot deliver to a SIEM, and will try again")
	}
	if err := s.DB.NoteSIEMError(ctx, s.Name, message); err != nil && ctx.Err() == nil {
		s.Log.WithError(err).Error("cannot note a SIEM's failure")
	}
	wait := min(s.firstRetry<<min(s.failures, 20), s.lastRetry)
	wait -= rand.N(wait/2 + 1)
	if status := (statusError{}); errors.As(failure, &status) {
		wait = max(wait, min(status.retryAfter, maxRetryAfter))
	}
	s.failures++
	return s.sleep(ctx, wait)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
