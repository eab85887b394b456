package ledger

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// VerbMove is the last entry that a single host's ledger gets.
const VerbMove Verb = "fleet.move"

// ErrMoved says that a move has nothing left to do.
var ErrMoved = errors.New("this host has been moved to the fleet already")

// CheckNotMoved refuses the state of a single host that goes on as a fleet.
func CheckNotMoved(c *config.Config) error {
	if c.Fleet() {
		return nil
	}
	return keyFiles(filepath.Join(c.StateDir, folder)).moved()
}

// Move takes a single host's ledger to a fleet. From its beginning neither can be appended to, and from its end the fleet's can.
type Move struct {
	from, to *Ledger
	key      ed25519.PrivateKey
}

// BeginMove claims an empty fleet, or one that an earlier move of this ledger has left unfinished, and sets the host's key aside.
func BeginMove(ctx context.Context, from *Ledger, fleet *config.Config, actor string) (_ *Move, err error) {
	if _, err := fleet.Audit.KeySecrets(); err != nil {
		return nil, err
	}
	m, files := &Move{from: from, to: &Ledger{}}, keyFiles(from.dir)
	resumed := files.moved() != nil
	if !resumed {
		if err := from.Ready(ctx); err != nil {
			return nil, err
		}
	}
	keys, err := from.PublicKeys(ctx)
	if err != nil {
		return nil, err
	}
	tree, err := keys[0].Checkpoint.Tree()
	if err != nil {
		return nil, err
	}
	if err := m.to.connect(ctx, fleet); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = m.Close()
		}
	}()
	if err := m.claim(ctx, tree.Origin, files.moved()); err != nil {
		return nil, err
	}
	if !resumed {
		if err := m.setKeyAside(ctx, actor); err != nil {
			return nil, err
		}
	}
	if keys, err = from.PublicKeys(ctx); err != nil {
		return nil, err
	}
	m.key, err = readKey(files.path(movedKeyFile), keys[0].Public)
	return m, err
}

// claim is given the error of a ledger whose key is aside already. That must not go to a second fleet.
func (m *Move) claim(ctx context.Context, origin string, moved error) error {
	taken := errors.New("the fleet's database is not empty; a host can only be moved into a new database, before any control node has started on it")
	return m.to.ifAbsent(ctx, func(t tables) error {
		if moved != nil {
			return moved
		}
		if used, err := t.hasRow("jobs", "true"); err != nil {
			return err
		} else if used {
			return taken
		}
		return t.exec(`UPDATE @state SET moved_from = ?, moving = true`, origin)
	}, func(t tables) error {
		switch s, err := t.state(""); {
		case err != nil:
			return err
		case s.movedFrom != origin || !s.moving && moved == nil:
			return taken
		case !s.moving:
			return ErrMoved
		}
		return nil
	})
}

func (m *Move) setKeyAside(ctx context.Context, actor string) error {
	if err := m.from.Act(ctx, Action{Actor: actor, Verb: VerbMove}); err != nil {
		return err
	}
	return m.from.write(ctx, func(*appender) error {
		if err := os.Rename(m.from.path(keyFile), m.from.path(movedKeyFile)); err != nil {
			return err
		}
		return syncPath(m.from.dir)
	})
}

// Finish copies the ledger, reads it back, and lets control nodes start: all of that, or none.
func (m *Move) Finish(ctx context.Context) (checkpoint record.Checkpoint, err error) {
	err = within(ctx, m.from.reader, func(from tables) error {
		keys, err := from.keys()
		if err != nil {
			return err
		}
		checkpoint = keys[0].Checkpoint
		return transact(ctx, m.to.db, func(to tables) error {
			if s, err := to.state(`FOR UPDATE`); err != nil {
				return err
			} else if !s.moving {
				return errors.New("another move has ended meanwhile")
			}
			if err := copyEntries(from, to); err != nil {
				return err
			}
			if err := m.copyKeys(keys, to); err != nil {
				return err
			}
			return to.exec(`UPDATE @state SET moving = false`)
		})
	})
	return checkpoint, err
}

// copyEntries builds the tree anew, so its root shows whether the entries are those that were signed.
func copyEntries(from, to tables) error {
	for next := int64(0); ; next += stretch {
		leaves, err := from.leavesFrom(next, stretch)
		if err != nil || len(leaves) == 0 {
			return err
		}
		for _, l := range leaves {
			if err := to.insertLeaf(l); err != nil {
				return err
			}
		}
		written, err := to.leavesFrom(next, stretch)
		if err != nil {
			return err
		}
		if !slices.EqualFunc(leaves, written, func(a, b leaf) bool { return bytes.Equal(a.data, b.data) }) {
			return fmt.Errorf("the fleet's database has not kept the entries from %d on as they were written", next)
		}
		clear(to.known)
	}
}

func (m *Move) copyKeys(keys []Key, to tables) error {
	for _, k := range slices.Backward(keys) {
		if err := to.addKey(k.Public, k.Created); err != nil {
			return err
		}
		if err := to.setCheckpoint(k.Checkpoint); err != nil {
			return err
		}
	}
	if err := m.to.ring.keep(to, m.key); err != nil {
		return err
	}
	written, err := to.keys()
	if err != nil {
		return err
	}
	if _, err := to.signedTree(written[0]); err != nil {
		return fmt.Errorf("%w; `firebreak audit check` on the host says more", err)
	}
	_, err = m.to.ring.private(to, written[0].Public)
	return err
}

// Close ends the connections to the fleet. A move that has not finished can be begun again.
func (m *Move) Close() error { return m.to.disconnect() }
