package record

import (
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// maxTree is far above any ledger, and keeps tlog's arithmetic from overflowing.
const maxTree = 1 << 48

// Tree is a ledger at one moment.
type Tree struct {
	// Origin names the ledger, for as long as it lives.
	Origin string    `json:"origin"`
	Size   int64     `json:"size"`
	Root   tlog.Hash `json:"root"`
}

// EmptyRoot is that of a tree without leaves.
var EmptyRoot = tlog.Hash(sha256.Sum256(nil))

func (t Tree) text() string { return fmt.Sprintf("%s\n%d\n%s\n", t.Origin, t.Size, t.Root) }

// Checkpoint is a signed tree: a note, as C2SP's tlog-checkpoint describes it.
type Checkpoint string

// Sign returns the tree's checkpoint.
func (t Tree) Sign(key ed25519.PrivateKey) (Checkpoint, error) {
	verifier, err := PublicOf(key).verifier(t.Origin)
	if err != nil {
		return "", err
	}
	signed, err := note.Sign(&note.Note{Text: t.text()}, noteSigner{verifier, key})
	return Checkpoint(signed), err
}

type noteSigner struct {
	note.Verifier
	key ed25519.PrivateKey
}

func (s noteSigner) Sign(message []byte) ([]byte, error) { return ed25519.Sign(s.key, message), nil }

func (k PublicKey) verifier(origin string) (note.Verifier, error) {
	encoded, err := note.NewEd25519VerifierKey(origin, k[:])
	if err != nil {
		return nil, err
	}
	return note.NewVerifier(encoded)
}

// Tree returns what the checkpoint says, and does not check who said it.
func (c Checkpoint) Tree() (t Tree, err error) {
	if lines := strings.SplitN(string(c), "\n", 4); len(lines) == 4 {
		t.Origin = lines[0]
		t.Size, _ = strconv.ParseInt(lines[1], 10, 64)
		t.Root, _ = tlog.ParseHash(lines[2])
	}
	if t.Size < 0 || t.Size > maxTree || !strings.HasPrefix(string(c), t.text()+"\n") {
		return Tree{}, errors.New("the checkpoint is not well-formed")
	}
	return t, nil
}

// Open returns what the checkpoint says, if key has signed it.
func (c Checkpoint) Open(key PublicKey) (Tree, error) {
	t, err := c.Tree()
	if err != nil {
		return t, err
	}
	verifier, err := key.verifier(t.Origin)
	if err == nil {
		var opened *note.Note
		if opened, err = note.Open([]byte(c), note.VerifierList(verifier)); err == nil && opened.Text == t.text() {
			return t, nil
		}
	}
	return Tree{}, fmt.Errorf("the checkpoint is not signed by key %s", key.ID())
}
