package access

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
)

// secret is a token or a session's cookie. It is random and long, so a plain hash of it is safe to store.
type secret string

func newSecret(prefix string) secret {
	var random [32]byte
	_, _ = rand.Read(random[:])
	return secret(prefix + hex.EncodeToString(random[:]))
}

func (s secret) hash() []byte {
	sum := sha256.Sum256([]byte(s))
	return sum[:]
}

// derive returns a key that neither the hash nor the key for another purpose gives away.
func (s secret) derive(purpose string) []byte {
	// The secret is the message: HMAC would replace a long key with its hash, which is stored.
	mac := hmac.New(sha256.New, []byte(purpose))
	mac.Write([]byte(s))
	return mac.Sum(nil)
}

func (s secret) csrfToken() string { return base64.RawURLEncoding.EncodeToString(s.derive("csrf")) }

func (s secret) cipher() cipher.AEAD {
	// Neither fails for a key of this size.
	block, _ := aes.NewCipher(s.derive("seal"))
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func (s secret) seal(plain string) []byte { return s.cipher().Seal(nil, nil, []byte(plain), nil) }

// open returns "" for what was not sealed with this secret.
func (s secret) open(sealed []byte) string {
	plain, _ := s.cipher().Open(nil, nil, sealed, nil)
	return string(plain)
}
