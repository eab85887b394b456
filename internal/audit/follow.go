package audit

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/firebreak-ci/firebreak/internal/ledger"
)

const (
	// A batch is one transaction. It ends at batchEntries, or once its records have batchUses hosts and packages.
	batchEntries = 1024
	batchUses    = 50000

	followEvery = time.Second
	retryAfter  = 30 * time.Second
)

// change is a ledger's entry, with the summary of the record if it is a seal.
type change struct {
	ledger.Entry
	summary *summary
}

// Follow keeps the index up with the ledger until ctx ends.
func (x *Index) Follow(ctx context.Context, warn func(error)) {
	for {
		wait := followEvery
		if err := x.CatchUp(ctx); err != nil && ctx.Err() == nil {
			warn(fmt.Errorf("update the audit index: %w", err))
			wait = retryAfter
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

// CatchUp indexes the records that have been sealed since, and forgets what retention has removed.
func (x *Index) CatchUp(ctx context.Context) error {
	select {
	case x.catching <- struct{}{}:
		defer func() { <-x.catching }()
	case <-ctx.Done():
		return ctx.Err()
	}
	return againIfReplaced(func() error { return x.catchUp(ctx) })
}

func (x *Index) catchUp(ctx context.Context) error {
	for {
		p, err := x.progress(ctx)
		if err != nil {
			return err
		}
		entries, same, err := x.entriesAfter(ctx, p, batchEntries)
		switch {
		case err != nil:
		case !same:
			err = x.clear(ctx)
		case len(entries) == 0:
			return nil
		default:
			err = x.indexSome(ctx, p, entries)
		}
		if err != nil {
			return err
		}
	}
}

// entriesAfter also reports whether the index was made from this ledger, which a restored backup may not be.
func (x *Index) entriesAfter(ctx context.Context, p progress, limit int) (entries []ledger.Entry, same bool, err error) {
	entries, err = x.ledger.Entries(ctx, max(p.through-1, 0), limit+1)
	if err != nil || p.through == 0 {
		return entries, true, err
	} else if len(entries) == 0 || fingerprint(entries[0]) != p.lastEntry {
		return nil, false, nil
	}
	return entries[1:], true, nil
}

func fingerprint(e ledger.Entry) string {
	data, _ := json.Marshal(e)
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// indexSome reads records before it takes the lock, so that another process is not held up by files.
func (x *Index) indexSome(ctx context.Context, p progress, entries []ledger.Entry) (err error) {
	var batch []change
	for uses := 0; len(batch) < len(entries) && uses < batchUses; {
		c := change{Entry: entries[len(batch)]}
		if c.Seal != nil {
			if c.summary, err = x.summariseSealed(ctx, c.Entry); err != nil {
				return err
			}
			uses += len(c.summary.hosts) + len(c.summary.packages)
		}
		batch = append(batch, c)
	}
	return x.apply(ctx, p, batch)
}

// apply does nothing if another process has moved the index on from p.
func (x *Index) apply(ctx context.Context, p progress, batch []change) error {
	return x.transact(ctx, writing, func(t *tx) error {
		if now := t.progress(); now.through != p.through || now.lastEntry != p.lastEntry {
			return nil
		}
		w := writer{t, map[termBlock]uint64{}}
		for _, c := range batch {
			if c.summary != nil {
				w.insert(c.Index, c.Time, c.summary)
			} else if c.Removal != nil {
				w.remove(*c.Removal)
			}
		}
		w.flush()
		last := batch[len(batch)-1]
		t.exec(addProgress, last.Index+1, fingerprint(last.Entry))
		return nil
	})
}
