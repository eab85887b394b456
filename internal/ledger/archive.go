package ledger

import (
	"context"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/config"
)

// Archive returns the way to the records' files. It is closed with the ledger.
func (l *Ledger) Archive() *archive.Archive { return l.archive }

// OpenArchive is for a command that only reads records. On a single host that takes no ledger, and so it makes none.
func OpenArchive(ctx context.Context, c *config.Config) (_ *archive.Archive, done func(), _ error) {
	if !c.Fleet() && !c.Storage.On() {
		return archive.In(c.StateDir), func() {}, nil
	}
	if err := c.CheckStorage(); err != nil {
		return nil, nil, err
	}
	l, err := Open(ctx, c)
	if err != nil {
		return nil, nil, err
	}
	return l.archive, func() { _ = l.Close() }, nil
}

// Standing implements archive.Ledger.
func (l *Ledger) Standing(ctx context.Context, job string, attempt int) (archive.Standing, error) {
	return view(ctx, l, func(t tables) (s archive.Standing, _ error) {
		seal, removals, err := t.leavesOf(job, attempt)
		if seal != nil {
			s.Seal, s.Sealed = seal.Seal.Digest, seal.Time
		}
		for _, r := range removals {
			s.Removed = append(s.Removed, r.Removal.Parts...)
		}
		return s, err
	})
}

// SealedAttempts implements archive.Ledger.
func (l *Ledger) SealedAttempts(ctx context.Context, jobs []string) (map[string][]int, error) {
	return view(ctx, l, func(t tables) (map[string][]int, error) {
		attempts := map[string][]int{}
		return attempts, byEach(t, "job", jobs, func(where string, arg any) error {
			leaves, err := t.leaves(where, arg)
			for _, leaf := range leaves {
				if s := leaf.Seal; s != nil {
					attempts[s.Job] = append(attempts[s.Job], s.Attempt)
				}
			}
			return err
		})
	})
}
