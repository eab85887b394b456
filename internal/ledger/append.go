package ledger

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// maxText bounds each text of an entry, since entries are kept for ever.
const maxText = 4 << 10

// appender holds the write lock.
type appender struct {
	tables
	tree record.Tree
	key  ed25519.PrivateKey
	now  time.Time
}

// write runs fn under the write lock, and signs the tree that it leaves.
func (l *Ledger) write(ctx context.Context, fn func(*appender) error) error {
	return within(ctx, l.db, func(t tables) error {
		a, newest, err := l.begin(t)
		if err != nil {
			return err
		}
		if a.key, err = l.ring.private(t, newest); err != nil {
			return err
		}
		before := a.tree
		if err := fn(a); err != nil || a.tree == before {
			return err
		}
		return a.sign()
	})
}

// begin refuses a tree that is not the one that was last signed.
func (l *Ledger) begin(t tables) (*appender, record.PublicKey, error) {
	keys, err := t.keys()
	if err != nil {
		return nil, record.PublicKey{}, err
	}
	tree, err := t.signedTree(keys[0])
	if errors.Is(err, ErrDamaged) {
		err = fmt.Errorf("%w; `firebreak audit check` says more; restore %s from a backup", err, l.place())
	}
	return &appender{tables: t, tree: tree, now: l.now()}, keys[0].Public, err
}

func (t tables) signedTree(newest Key) (record.Tree, error) {
	tree, err := newest.Checkpoint.Open(newest.Public)
	if err != nil {
		return tree, damaged("%v", err)
	}
	size, err := t.size()
	if err != nil {
		return tree, err
	} else if size != tree.Size {
		return tree, damaged("it has %d entries, and had %d when it was last signed", size, tree.Size)
	}
	root, err := tlog.TreeHash(size, t)
	if err == nil && root != tree.Root {
		err = damaged("its tree is not the one that was last signed")
	}
	return tree, err
}

func (a *appender) add(e Entry) (_ Entry, err error) {
	e.Index, e.Time = a.tree.Size, a.now
	if err := a.insert(e); err != nil {
		return e, err
	}
	a.tree.Size++
	a.tree.Root, err = tlog.TreeHash(a.tree.Size, a)
	return e, err
}

func (a *appender) sign() error {
	checkpoint, err := a.tree.Sign(a.key)
	if err != nil {
		return err
	}
	return a.setCheckpoint(checkpoint)
}

// Ready says why nothing could be appended, if that is so: the key is lost, or the ledger has been cut.
func (l *Ledger) Ready(ctx context.Context) error {
	return l.write(ctx, func(*appender) error { return nil })
}

// Act logs what someone did. It returns once that is durable.
func (l *Ledger) Act(ctx context.Context, action Action) error {
	if action.Actor == "" || action.Verb == "" {
		return errors.New("an action needs an actor and a verb")
	}
	action.Actor, action.Target, action.Detail = text.Head(action.Actor, maxText), text.Head(action.Target, maxText), text.Head(action.Detail, maxText)
	return l.write(ctx, func(a *appender) error {
		_, err := a.add(Entry{Action: &action})
		return err
	})
}

// LogRemoval logs that parts of a record are about to go. It returns once that is durable.
func (l *Ledger) LogRemoval(ctx context.Context, removal Removal) error {
	return l.LogRemovals(ctx, []Removal{removal})
}

// LogRemovals is LogRemoval for many, with one wait for the disk.
func (l *Ledger) LogRemovals(ctx context.Context, removals []Removal) error {
	unknown := func(p Part) bool { return p != Artifacts && p != Logs && p != Events }
	return l.write(ctx, func(a *appender) error {
		for _, r := range removals {
			if len(r.Parts) == 0 || slices.ContainsFunc(r.Parts, unknown) {
				return fmt.Errorf("a removal cannot take the parts %q", r.Parts)
			}
			r.Reason = text.Head(r.Reason, maxText)
			if _, err := a.add(Entry{Removal: &r}); err != nil {
				return err
			}
		}
		return nil
	})
}
