package siem

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// Status is how delivery to one destination is going. It has nothing secret.
type Status struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// Behind counts the entries of the ledger that it has not had, and Waiting is the time of the first of them.
	Behind  int64     `json:"behind"`
	Waiting time.Time `json:"waiting_since,omitzero"`
	// Delivered is when it last took a line.
	Delivered time.Time `json:"delivered_at,omitzero"`
	// Error is why the last try failed, and Failing when the tries began to.
	Error   string    `json:"error,omitempty"`
	Failing time.Time `json:"failing_since,omitzero"`
	// Gaps counts the entries of which it has had a notice in the place of some line.
	Gaps     int64          `json:"gaps"`
	FirstGap *store.SIEMGap `json:"first_gap,omitempty"`
}

// Trouble says what needs an operator, or is "".
func (s Status) Trouble() string {
	switch {
	case s.Error != "":
		return fmt.Sprintf("failing since %s: %s", s.Failing.UTC().Format("2006-01-02 15:04 MST"), s.Error)
	case s.FirstGap != nil:
		return fmt.Sprintf("lines are missing from %d of the ledger's entries, beginning with %s: %s; mend that and run `firebreak audit resend %s`",
			s.Gaps, s.FirstGap.Line, s.FirstGap.Reason, s.Name)
	}
	return ""
}

// Statuses returns that of each destination. It reads only the two databases, so it works while the daemon is down.
func Statuses(ctx context.Context, c *config.Config, db *store.Store, l *ledger.Ledger) ([]Status, error) {
	all := []Status{}
	for _, d := range c.Audit.SIEM {
		cursor, begun, err := db.SIEMCursor(ctx, d.Name)
		if err != nil {
			return nil, err
		}
		s := Status{Name: d.Name, Address: d.Address(), Delivered: cursor.Sent, Error: cursor.LastError, Failing: cursor.FailingSince}
		page, err := l.Page(ctx, cursor.Entry, 1)
		if err != nil {
			return nil, err
		} else if len(page.Entries) > 0 && (begun || !d.FromNow) {
			s.Behind, s.Waiting = page.Size-cursor.Entry, page.Entries[0].Time
		}
		var first store.SIEMGap
		if s.Gaps, first, err = db.SIEMGaps(ctx, d.Name); err != nil {
			return nil, err
		} else if s.Gaps > 0 {
			s.FirstGap = &first
		}
		all = append(all, s)
	}
	return all, nil
}

// What the ledger calls the actions on destinations.
const (
	VerbResend ledger.Verb = "siem.resend"
	VerbForget ledger.Verb = "siem.forget"
)

// Control steers one destination. The daemon need not be running.
type Control struct {
	Config      *config.Config
	DB          *store.Store
	Ledger      *ledger.Ledger
	Name, Actor string
}

// Resend has the destination get everything again from an entry on, or with nil from its first gap. It returns that entry.
func (c Control) Resend(ctx context.Context, from *int64) (int64, error) {
	cursor, gaps, first, err := c.look(ctx)
	switch {
	case err != nil:
		return 0, err
	case from == nil && gaps == 0:
		return 0, fmt.Errorf("%s lacks nothing that Firebreak knows of; give an entry of the ledger with --from, or 0 for all", c.Name)
	case from == nil:
		from = &first.Entry
	case *from < 0 || *from > cursor.Entry:
		return 0, fmt.Errorf("%s has got as far as entry %d; give one from 0 to that", c.Name, cursor.Entry)
	}
	if err := c.Ledger.Act(ctx, ledger.Action{Actor: c.Actor, Verb: VerbResend, Target: c.Name, Detail: fmt.Sprintf("from entry %d", *from)}); err != nil {
		return 0, err
	}
	return *from, c.DB.RewindSIEM(ctx, c.Name, *from)
}

// Forget accepts the destination's gaps, and so lets retention have their records. It returns their number.
func (c Control) Forget(ctx context.Context) (int64, error) {
	_, gaps, first, err := c.look(ctx)
	if err != nil || gaps == 0 {
		return 0, err
	}
	detail := fmt.Sprintf("gaps in %d entries, from entry %d", gaps, first.Entry)
	if err := c.Ledger.Act(ctx, ledger.Action{Actor: c.Actor, Verb: VerbForget, Target: c.Name, Detail: detail}); err != nil {
		return 0, err
	}
	return gaps, c.DB.ForgetSIEMGaps(ctx, c.Name)
}

func (c Control) look(ctx context.Context) (cursor store.SIEMCursor, gaps int64, first store.SIEMGap, err error) {
	if !slices.ContainsFunc(c.Config.Audit.SIEM, func(d config.Destination) bool { return d.Name == c.Name }) {
		return cursor, 0, first, fmt.Errorf("audit.siem has no destination %q; `firebreak audit status` shows their names", c.Name)
	}
	cursor, begun, err := c.DB.SIEMCursor(ctx, c.Name)
	if err != nil {
		return cursor, 0, first, err
	} else if !begun {
		return cursor, 0, first, fmt.Errorf("nothing has been sent to %s yet; start `firebreak serve` with this configuration", c.Name)
	}
	gaps, first, err = c.DB.SIEMGaps(ctx, c.Name)
	return cursor, gaps, first, err
}
