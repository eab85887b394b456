package retention

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// Removed says that retention took a part of a record.
type Removed struct {
	Part   ledger.Part `json:"part"`
	Time   time.Time   `json:"time"`
	Reason string      `json:"reason"`
}

func (r Removed) String() string {
	return fmt.Sprintf("retention removed its %s on %s (%s)", r.Part, r.Time.UTC().Format("2006-01-02 15:04 MST"), r.Reason)
}

// Removals are those of one record.
type Removals []Removed

// Of returns the removal of a part, or nil if retention has not taken it.
func (rs Removals) Of(part ledger.Part) *Removed {
	for i := range rs {
		if rs[i].Part == part {
			return &rs[i]
		}
	}
	return nil
}

// Gone returns the parts that retention has taken from a record. It is one look-up by key, and reads no file.
// Logs covers the console and the annotations too, and Artifacts the JUnit files.
func Gone(ctx context.Context, db *store.Store, job string, attempt int) (gone Removals, err error) {
	parts, err := db.PartsOf(ctx, job, attempt)
	if err != nil && errors.Is(db.CheckKeeping(ctx), store.ErrNoKeeping) {
		return nil, nil
	}
	for _, p := range parts {
		// A hold that came between the ledger's entry and the deletion has saved the files for now.
		if !p.Removed.IsZero() && (!p.Doomed || !p.Held) {
			gone = append(gone, Removed{ledger.Part(p.Part), p.Removed, p.Reason})
		}
	}
	return gone, err
}
