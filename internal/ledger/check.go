package ledger

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// stretch is how many entries are read at once. No transaction lasts longer, as it would keep SQLite's WAL from being reset.
const stretch = 1000

// Health is what Check found.
type Health struct {
	record.LogVerdict
	// These count the sealed records. Incomplete ones are as they were sealed, and so no problem.
	Whole      int64 `json:"whole"`
	Incomplete int64 `json:"incomplete"`
	Removed    int64 `json:"removed"`
}

// moment is the ledger's keys and size at one time. Entries are only added, so those before size can be read later.
type moment struct {
	signers []record.Signer
	size    int64
}

func (t tables) moment() (m moment, err error) {
	keys, err := t.keys()
	if err != nil {
		return m, err
	}
	for _, k := range slices.Backward(keys) {
		m.signers = append(m.signers, record.Signer{Key: k.Public, Checkpoint: k.Checkpoint})
	}
	m.size, err = t.size()
	return m, err
}

// ExportLog writes every entry and the checkpoints, for record.VerifyLog.
func (l *Ledger) ExportLog(ctx context.Context, w io.Writer) error {
	m, err := view(ctx, l, tables.moment)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(w)
	if err := json.NewEncoder(buffered).Encode(record.LogHeader{Format: record.Format, Keys: m.signers}); err != nil {
		return err
	}
	for from := int64(0); from < m.size; from += stretch {
		leaves, err := view(ctx, l, func(t tables) ([]leaf, error) { return t.leavesFrom(from, int(min(stretch, m.size-from))) })
		if err != nil {
			return err
		}
		for _, leaf := range leaves {
			if _, err := buffered.Write(append(leaf.data, '\n')); err != nil {
				return err
			}
		}
	}
	return buffered.Flush()
}

// Check builds the tree anew, holds it against the anchors, and verifies every record that has not been removed.
func (l *Ledger) Check(ctx context.Context, anchors ...record.Anchor) (h Health, err error) {
	var seals []Seal
	if h.LogVerdict, seals, err = l.replay(ctx, anchors); errors.Is(err, ErrDamaged) {
		h.Fail("%v", err)
		return h, nil
	} else if err != nil {
		return h, err
	}
	if err := l.Ready(ctx); errors.Is(err, ErrKeyLost) {
		h.Fail("%v", err)
	}
	pins := map[record.Digest]bool{}
	for _, a := range anchors {
		pins[a.Seal] = pins[a.Seal] || a.Before == nil && !a.Local
	}
	for some := range slices.Chunk(seals, stretch) {
		verdicts, errs := make([]record.Verdict, len(some)), make([]error, len(some))
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(runtime.GOMAXPROCS(0))
		for i, s := range some {
			group.Go(func() error {
				verdicts[i], errs[i] = l.verify(ctx, s.Job, s.Attempt, true)
				if errors.Is(errs[i], archive.ErrUnavailable) { // which is no verdict on the record
					return errs[i]
				}
				return ctx.Err()
			})
		}
		if err := group.Wait(); err != nil {
			return h, err
		}
		for i, s := range some {
			if h.count(s, verdicts[i], errs[i]); pins[s.Digest] && errors.Is(errs[i], ErrRemoved) {
				h.Warnings = append(h.Warnings, fmt.Sprintf("seal %s is in the ledger, but its record has been removed, so it no longer pins the entries before it", s.Digest))
			}
		}
	}
	return h, l.findStrays(ctx, &h, seals)
}

func (h *Health) count(s Seal, v record.Verdict, err error) {
	switch {
	case errors.Is(err, ErrRemoved):
		h.Removed++
	case err != nil:
		h.Fail("job %s, attempt %d: %v", s.Job, s.Attempt, err)
	case v.Status == record.Valid:
		h.Whole++
	case v.Status == record.Incomplete:
		h.Incomplete++
	default:
		h.Fail("job %s, attempt %d: %s", s.Job, s.Attempt, v.Problem)
	}
}

func (l *Ledger) replay(ctx context.Context, anchors []record.Anchor) (v record.LogVerdict, seals []Seal, err error) {
	m, err := view(ctx, l, tables.moment)
	if err != nil {
		return v, nil, err
	}
	replay := record.NewReplay(m.signers, anchors)
	for from := int64(0); from < m.size; from += stretch {
		err := within(ctx, l.reader, func(t tables) error {
			leaves, err := t.leavesFrom(from, int(min(stretch, m.size-from)))
			for _, leaf := range leaves {
				if leaf.Seal != nil {
					seals = append(seals, *leaf.Seal)
				}
				if err := t.hasHashes(leaf.Index, replay.Add(leaf.data)); err != nil {
					return err
				}
			}
			return err
		})
		if err != nil {
			return v, nil, err
		}
	}
	return replay.End(), seals, nil
}

func (t tables) hasHashes(index int64, want []tlog.Hash) error {
	positions := make([]int64, len(want))
	for i := range positions {
		positions[i] = tlog.StoredHashIndex(0, index) + int64(i)
	}
	stored, err := t.ReadHashes(positions)
	if err == nil && !slices.Equal(stored, want) {
		err = damaged("entry %d does not have the hashes that are stored for it", index)
	}
	return err
}

// findStrays looks for seals that the ledger lacks.
func (l *Ledger) findStrays(ctx context.Context, h *Health, seals []Seal) error {
	seen := make(map[Seal]bool, len(seals))
	for _, s := range seals {
		seen[Seal{Job: s.Job, Attempt: s.Attempt}] = true
	}
	return l.archive.Seals(ctx, func(job string, attempt int) error {
		found := Seal{Job: job, Attempt: attempt}
		if seen[found] {
			return nil
		}
		seen[found] = true
		// The write lock waits for a seal that is being made.
		return within(ctx, l.db, func(t tables) error {
			seal, _, err := t.leavesOf(job, attempt)
			if err == nil && seal == nil {
				h.Fail("job %s, attempt %d has a seal that is not in the ledger: its entry was removed, or a crash came before it, which the daemon's next start mends", job, attempt)
			}
			return err
		})
	})
}
