package record

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// PublicKey checks seals and checkpoints. As text it is the base64 of its SubjectPublicKeyInfo: the body of its PEM.
type PublicKey [ed25519.PublicKeySize]byte

// PublicOf returns the public half of a key.
func PublicOf(key ed25519.PrivateKey) PublicKey { return PublicKey(key.Public().(ed25519.PublicKey)) }

func (k PublicKey) der() []byte {
	der, _ := x509.MarshalPKIXPublicKey(ed25519.PublicKey(k[:])) // fails only for a type that it does not know
	return der
}

// ID is the digest of the key's SubjectPublicKeyInfo.
func (k PublicKey) ID() Digest { return DigestOf(k.der()) }

// PEM returns the key as openssl reads it.
func (k PublicKey) PEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: k.der()}))
}

// MarshalText implements encoding.TextMarshaler.
func (k PublicKey) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, k.der()), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (k *PublicKey) UnmarshalText(text []byte) error {
	der, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return errNoKey
	}
	parsed, err := x509.ParsePKIXPublicKey(der)
	if err != nil {
		return errNoKey
	}
	key, ok := parsed.(ed25519.PublicKey)
	if !ok {
		return errors.New("it is a public key, but not Ed25519; `firebreak audit key` prints the right one")
	}
	*k = PublicKey(key)
	return nil
}

var (
	errNoKey = errors.New("it holds no public key; `firebreak audit key` prints one")
	armoured = regexp.MustCompile(`(?s)-----BEGIN PUBLIC KEY-----(.*?)-----END PUBLIC KEY-----`)
	spacing  = strings.NewReplacer(`\n`, "", `\r`, "", "\n", "", "\r", "", "\t", "", " ", "")
)

// ParseKeys reads keys in PEM, or the body of one. It forgives what mail, editors and shells do to their lines.
func ParseKeys(data []byte) ([]PublicKey, error) {
	text := string(PlainText(data))
	if strings.Contains(text, "PRIVATE KEY-----") {
		return nil, errors.New("it is a private key, which should never leave its host; `firebreak audit key` prints the public one")
	}
	blocks := armoured.FindAllStringSubmatch(text, -1)
	if blocks == nil {
		blocks = [][]string{{text, text}}
	}
	keys := make([]PublicKey, len(blocks))
	for i, block := range blocks {
		if err := keys[i].UnmarshalText([]byte(spacing.Replace(block[1]))); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// PlainText undoes what Windows does to a saved text: a byte order mark, UTF-16 and carriage returns.
func PlainText(data []byte) []byte {
	if decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil {
		data = decoded
	}
	return bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
}
