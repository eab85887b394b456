package record

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// savings are what becomes of a text on its way to another machine.
func savings(text string) []string {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	utf16 := must.Get(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows))
	return []string{text, windows, "\ufeff" + windows, utf16, strings.TrimSpace(text), "\n" + text + "\n\n"}
}

func TestKeysAreReadAsPeopleSaveThem(t *testing.T) {
	key := string(fixture("key.pem"))
	for _, saved := range append(savings(key),
		strings.Split(key, "\n")[1], strings.ReplaceAll(key, "\n", " "), string(must.Get(json.Marshal(key))), "Here it is:\n  "+strings.ReplaceAll(key, "\n", "\n  "),
	) {
		keys, err := ParseKeys([]byte(saved))
		must.Do(t, err)
		must.Equal(t, "key", len(keys) == 1 && keys[0].PEM() == key, true)
	}
	must.Equal(t, "keys", len(must.Get(ParseKeys(append(fixture("key.pem"), fixture("retired.pem")...)))), 2)

	other := must.Get(x509.MarshalPKIXPublicKey(must.Get(ecdsa.GenerateKey(elliptic.P256(), nil)).Public()))
	for saved, problem := range map[string]string{
		"":       "holds no public key",
		key[:40]: "holds no public key",
		strings.ReplaceAll(key, "PUBLIC", "PRIVATE"): "is a private key",
		base64.StdEncoding.EncodeToString(other):     "not Ed25519",
	} {
		_, err := ParseKeys([]byte(saved))
		must.Fail(t, err, problem)
	}
}

func TestCheckpointsAreReadAsPeopleSaveThem(t *testing.T) {
	want := must.Get(ReadAnchor("", bytes.NewReader(fixture("ledger.jsonl")))).Checkpoint
	must.Equal(t, "size", must.Get(want.Open(trusted.Keys[0])).Size, 6)
	for _, saved := range append(savings(string(want)), string(must.Get(json.Marshal(map[string]Checkpoint{"checkpoint": want})))) {
		must.Equal(t, "checkpoint", must.Get(ReadAnchor("", strings.NewReader(saved))).Checkpoint, want)
	}
	_, err := ReadAnchor("", bytes.NewReader(fixture("key.pem")))
	must.Fail(t, err, "it is no checkpoint")
}

func FuzzParseKeys(f *testing.F) {
	for _, saved := range savings(string(fixture("key.pem"))) {
		f.Add([]byte(saved))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		keys, err := ParseKeys(data)
		must.Equal(t, "keys or an error", len(keys) > 0, err == nil)
		for _, key := range keys {
			must.Equal(t, "read again", must.Get(ParseKeys([]byte(key.PEM())))[0], key)
		}
	})
}
