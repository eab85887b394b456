package ledger

import (
	"context"

	"github.com/firebreak-ci/firebreak/internal/record"
)

// Size counts the entries.
func (l *Ledger) Size(ctx context.Context) (int64, error) { return view(ctx, l, tables.size) }

// Entries returns up to limit entries, in order, from the one with this index. A limit of -1 returns all.
func (l *Ledger) Entries(ctx context.Context, from int64, limit int) ([]Entry, error) {
	leaves, err := view(ctx, l, func(t tables) ([]leaf, error) { return t.leavesFrom(from, limit) })
	return entriesOf(leaves), err
}

// EntriesOf returns the seals and removals of all a job's attempts, in order.
func (l *Ledger) EntriesOf(ctx context.Context, job string) ([]Entry, error) {
	leaves, err := view(ctx, l, func(t tables) ([]leaf, error) { return t.leavesOfJob(job) })
	return entriesOf(leaves), err
}

func entriesOf(leaves []leaf) []Entry {
	entries := make([]Entry, len(leaves))
	for i, l := range leaves {
		entries[i] = l.Entry
	}
	return entries
}

// Checkpoint returns the signed tree as it is now.
func (l *Ledger) Checkpoint(ctx context.Context) (record.Checkpoint, error) {
	keys, err := l.PublicKeys(ctx)
	if err != nil {
		return "", err
	}
	return keys[0].Checkpoint, nil
}

// Page is a stretch of the ledger, with a checkpoint that covers it.
type Page struct {
	Size       int64             `json:"size"`
	Checkpoint record.Checkpoint `json:"checkpoint"`
	Entries    []Entry           `json:"entries"`
}

// Page is Entries, Size and Checkpoint, all of one moment.
func (l *Ledger) Page(ctx context.Context, from int64, limit int) (Page, error) {
	return view(ctx, l, func(t tables) (Page, error) {
		keys, err := t.keys()
		if err != nil {
			return Page{}, err
		}
		size, err := t.size()
		if err != nil {
			return Page{}, err
		}
		leaves, err := t.leavesFrom(from, limit)
		return Page{size, keys[0].Checkpoint, entriesOf(leaves)}, err
	})
}
