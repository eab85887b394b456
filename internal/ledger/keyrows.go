package ledger

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// keyRows is the keyring of a fleet. The key is in its row of the database, encrypted under a secret that only control
// nodes have. So all of them see a rotation at once, and the database alone can neither sign nor slip in a key of its own.
type keyRows struct{ config.Audit }

func cipherOf(secret string) (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, []byte(secret), nil, "firebreak ledger signing key 1", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func (r keyRows) keep(t tables, key ed25519.PrivateKey) error {
	secrets, err := r.KeySecrets()
	if err != nil {
		return err
	}
	aead, err := cipherOf(secrets[0])
	if err != nil {
		return err
	}
	encrypted := aead.Seal(nil, nil, key.Seed(), []byte(record.PublicOf(key).ID()))
	return t.exec(`UPDATE @keys SET private = CASE WHEN number = (SELECT max(number) FROM @keys) THEN ?::bytea END`, encrypted)
}

func (r keyRows) private(t tables, public record.PublicKey) (ed25519.PrivateKey, error) {
	secrets, err := r.KeySecrets()
	if err != nil {
		return nil, err
	}
	var encrypted []byte
	if err := t.row(`SELECT private FROM @keys ORDER BY number DESC LIMIT 1`).Scan(&encrypted); err != nil {
		return nil, err
	}
	for _, secret := range secrets {
		aead, err := cipherOf(secret)
		if err != nil {
			return nil, err
		}
		if seed, err := aead.Open(nil, nil, encrypted, []byte(public.ID())); err == nil && len(seed) == ed25519.SeedSize {
			return ed25519.NewKeyFromSeed(seed), nil
		}
	}
	return nil, wrongSecretError(r.KeySecretFile)
}

// wrongSecretError names the file. It counts as a lost key, which it is if no node has the right secret.
type wrongSecretError string

func (file wrongSecretError) Error() string {
	return fmt.Sprintf("audit.key_secret_file: no secret in %s opens the ledger's signing key; copy the file from another control node or from a backup. "+
		"Only if it is lost everywhere, run `firebreak audit key rotate --lost` and give verifiers the new key", string(file))
}

func (wrongSecretError) Unwrap() error { return ErrKeyLost }
