package ledger

import (
	"context"
	"crypto/ed25519"
	"errors"
	"time"

	"github.com/firebreak-ci/firebreak/internal/record"
)

// keyring keeps the private key. It is only used under the write lock.
type keyring interface {
	// keep stores the key that t has just named as the newest. Once t is committed, the one before it is destroyed.
	keep(t tables, key ed25519.PrivateKey) error
	// private reads the key each time, since another process may have rotated it.
	private(t tables, public record.PublicKey) (ed25519.PrivateKey, error)
}

// ErrKeyLost says that the private key cannot be had.
var ErrKeyLost = errors.New("the ledger's signing key is lost")

// Key is one that signs, or has signed.
type Key struct {
	ID      record.Digest    `json:"id"`
	Public  record.PublicKey `json:"-"`
	PEM     string           `json:"pem"`
	Created time.Time        `json:"created"`
	Retired time.Time        `json:"retired,omitzero"`
	// Checkpoint is the last that it has signed.
	Checkpoint record.Checkpoint `json:"checkpoint"`
}

// PublicKeys returns the key that signs now, and then the retired ones, the newest first.
func (l *Ledger) PublicKeys(ctx context.Context) ([]Key, error) { return view(ctx, l, tables.keys) }

func trustIn(keys []Key) (trust record.Trust) {
	for _, k := range keys {
		trust.Keys = append(trust.Keys, k.Public)
	}
	return trust
}

func (l *Ledger) addFirstKey(t tables) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	tree := record.Tree{Origin: "firebreak/" + record.PublicOf(key).ID().Hex()[:32], Root: record.EmptyRoot}
	return l.adopt(&appender{tables: t, tree: tree, now: l.now()}, key)
}

// Rotate replaces the signing key, logs that, and destroys the old one. Only with lost does it do without the old one.
func (l *Ledger) Rotate(ctx context.Context, actor string, lost bool) (made record.PublicKey, err error) {
	err = within(ctx, l.db, func(t tables) error {
		a, old, err := l.begin(t)
		if err != nil {
			return err
		}
		detail := "replaces " + string(old.ID())
		if a.key, err = l.ring.private(t, old); lost && errors.Is(err, ErrKeyLost) {
			detail += ", which was lost"
		} else if err != nil {
			return err
		}
		_, next, err := ed25519.GenerateKey(nil)
		if err != nil {
			return err
		}
		made = record.PublicOf(next)
		if _, err := a.add(Entry{Action: &Action{Actor: actor, Verb: record.KeyRotated, Target: string(made.ID()), Detail: detail}}); err != nil {
			return err
		}
		if a.key != nil {
			if err := a.sign(); err != nil {
				return err
			}
		}
		return l.adopt(a, next)
	})
	if err != nil {
		return made, err
	}
	return made, l.Ready(ctx) // which puts the new key in its place
}

// adopt makes key the one that signs, and has it sign.
func (l *Ledger) adopt(a *appender, key ed25519.PrivateKey) error {
	if err := a.addKey(record.PublicOf(key), a.now); err != nil {
		return err
	}
	if err := l.ring.keep(a.tables, key); err != nil {
		return err
	}
	a.key = key
	return a.sign()
}
