package ledger

import (
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/firebreak-ci/firebreak/internal/record"
)

// A new key is nextKeyFile until the ledger names it, and then takes the place of the old one, which is thus destroyed.
// So no crash leaves the ledger without its key. Both are only touched under the write lock.
const (
	keyFile     = "signing.key"
	nextKeyFile = "signing.key.next"
)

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

func (l *Ledger) addFirstKey(t tables) (err error) {
	a := &appender{tables: t, now: l.now()}
	if a.key, err = l.newKey(); err != nil {
		return err
	}
	public := record.PublicOf(a.key)
	a.tree = record.Tree{Origin: "firebreak/" + public.ID().Hex()[:32], Root: record.EmptyRoot}
	if err := t.addKey(public, a.now); err != nil {
		return err
	}
	return a.sign()
}

// Rotate replaces the signing key, logs that, and destroys the old one. Only with lost does it do without the old one.
func (l *Ledger) Rotate(ctx context.Context, actor string, lost bool) (made record.PublicKey, err error) {
	err = within(ctx, l.db, func(t tables) error {
		a, old, err := l.begin(t)
		if err != nil {
			return err
		}
		detail := "replaces " + string(old.ID())
		if a.key, err = l.privateKey(old); lost && errors.Is(err, ErrKeyLost) {
			detail += ", which was lost"
		} else if err != nil {
			return err
		}
		next, err := l.newKey()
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
		if err := t.addKey(made, a.now); err != nil {
			return err
		}
		a.key = next
		return a.sign()
	})
	if err != nil {
		return made, err
	}
	return made, l.Ready(ctx) // which puts the new key in its place
}

func (l *Ledger) newKey() (ed25519.PrivateKey, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	path := l.path(nextKeyFile)
	_ = os.Remove(path) // one left by a crash, whose mode would stay
	if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600); err != nil {
		return nil, err
	}
	return key, errors.Join(syncPath(path), syncPath(l.dir))
}

// privateKey reads the key each time, since another process may have rotated it.
func (l *Ledger) privateKey(public record.PublicKey) (ed25519.PrivateKey, error) {
	key, err := readKey(l.path(keyFile), public)
	if !errors.Is(err, ErrKeyLost) {
		return key, err
	}
	key, nextErr := readKey(l.path(nextKeyFile), public)
	if errors.Is(nextErr, ErrKeyLost) {
		return nil, fmt.Errorf("%w; restore it from a backup, or run `firebreak audit key rotate --lost` and give verifiers the new key", err)
	} else if nextErr != nil {
		return nil, nextErr
	}
	if err := os.Rename(l.path(nextKeyFile), l.path(keyFile)); err != nil {
		return nil, err
	}
	return key, syncPath(l.dir)
}

func readKey(path string, public record.PublicKey) (ed25519.PrivateKey, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s is missing", ErrKeyLost, path)
	} else if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(record.PlainText(data)); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); ok && record.PublicOf(key) == public {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%w: %s does not hold key %s", ErrKeyLost, path, public.ID())
}
