package record

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
)

// Anchor is something that left the host earlier, and with which the ledger must still agree.
type Anchor struct {
	// Name says where it is from.
	Name string
	// Checkpoint, if set, is of a tree that the ledger must begin with.
	Checkpoint Checkpoint
	// Seal, if set, must be in the ledger. Before, if set, is the tree on which that seal was made.
	Seal   Digest
	Before *Tree
	// Local says that it never left the host, and so guards against accidents alone.
	Local bool
}

var errNoAnchor = errors.New("it is no checkpoint, seal, exported record or exported log")

// ReadAnchor reads a checkpoint, a seal, or the start of an exported record or log.
func ReadAnchor(name string, r io.Reader) (Anchor, error) {
	buffered := bufio.NewReader(r)
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		c, err := checkpointOfExport(buffered)
		return Anchor{Name: name, Checkpoint: c}, err
	}
	data, err := io.ReadAll(io.LimitReader(buffered, maxDocument))
	if err != nil {
		return Anchor{}, err
	}
	if s, err := ReadSeal(data); err == nil {
		return Anchor{Name: name, Seal: DigestOf(data), Before: &s.Predicate.Ledger}, nil
	}
	data = bytes.TrimSpace(PlainText(data))
	c := Checkpoint(data) + "\n"
	// This is the first line of an exported log, or what `audit checkpoint --json` prints.
	var printed struct {
		LogHeader
		Checkpoint Checkpoint `json:"checkpoint"`
	}
	if json.NewDecoder(bytes.NewReader(data)).Decode(&printed) == nil {
		if c = printed.Checkpoint; len(printed.Keys) > 0 {
			c = printed.Keys[len(printed.Keys)-1].Checkpoint
		}
	}
	if _, err := c.Tree(); err != nil {
		return Anchor{}, errNoAnchor
	}
	return Anchor{Name: name, Checkpoint: c}, nil
}

func checkpointOfExport(r io.Reader) (Checkpoint, error) {
	v, found := newVerifier(Trust{}), errors.New("found")
	err := readArchive(r, func(m Member) error {
		if m.Name != ManifestFile {
			return v.admit(m)
		}
		if err := v.takeDocument(m); err != nil {
			return err
		}
		return found
	})
	switch {
	case err == nil:
		return "", errNoAnchor
	case !errors.Is(err, found):
		return "", err
	case len(v.manifest.Proofs) == 0:
		return "", errors.New("it is a record that was not sealed, and so says nothing of the ledger")
	}
	return v.manifest.Proofs[len(v.manifest.Proofs)-1].Checkpoint, nil
}
