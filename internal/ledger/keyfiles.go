package ledger

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/firebreak-ci/firebreak/internal/record"
)

// A new key is nextKeyFile until the ledger names it, and then takes the place of the old one, which is thus destroyed.
// So no crash leaves the ledger without its key.
const (
	keyFile     = "signing.key"
	nextKeyFile = "signing.key.next"
	// movedKeyFile is the key of a ledger that goes on in a fleet. No version of Firebreak signs with it here.
	movedKeyFile = "signing.key.moved"
)

// keyFiles is the keyring of a single host: the ledger's folder.
type keyFiles string

func (dir keyFiles) path(name string) string { return filepath.Join(string(dir), name) }

func encodeKey(key ed25519.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

func (dir keyFiles) keep(_ tables, key ed25519.PrivateKey) error {
	data, err := encodeKey(key)
	if err != nil {
		return err
	}
	path := dir.path(nextKeyFile)
	_ = os.Remove(path) // one left by a crash, whose mode would stay
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return err
	}
	return errors.Join(syncPath(path), syncPath(string(dir)))
}

func (dir keyFiles) private(_ tables, public record.PublicKey) (ed25519.PrivateKey, error) {
	key, err := readKey(dir.path(keyFile), public)
	if !errors.Is(err, ErrKeyLost) {
		return key, err
	}
	if err := dir.moved(); err != nil {
		return nil, err
	}
	key, nextErr := readKey(dir.path(nextKeyFile), public)
	if errors.Is(nextErr, ErrKeyLost) {
		return nil, fmt.Errorf("%w; restore it from a backup, or run `firebreak audit key rotate --lost` and give verifiers the new key", err)
	} else if nextErr != nil {
		return nil, nextErr
	}
	if err := os.Rename(dir.path(nextKeyFile), dir.path(keyFile)); err != nil {
		return nil, err
	}
	return key, syncPath(string(dir))
}

// moved returns an error if the key has been set aside by a move to a fleet.
func (dir keyFiles) moved() error {
	has := func(name string) bool {
		_, err := os.Lstat(dir.path(name))
		return err == nil
	}
	if has(keyFile) || !has(movedKeyFile) {
		return nil
	}
	return fmt.Errorf("the state in %s has been moved to a fleet, and using it here would fork the ledger; use the fleet's configuration. "+
		"To go back, stop the fleet for good, which loses what it has done since, and run: mv %s %s", filepath.Dir(string(dir)), dir.path(movedKeyFile), dir.path(keyFile))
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
