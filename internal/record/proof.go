package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
)

// Proof shows that entries are in the ledger, to someone who holds one key. An export has one for the key that
// made the seal and one for each later key, so a new key vouches for what an old one sealed, and never the other way.
type Proof struct {
	Key PublicKey `json:"key"`
	// Checkpoint is the last that the key has signed.
	Checkpoint Checkpoint `json:"checkpoint"`
	// Entries are the seal's, and then those of the record's removals that are in that tree.
	Entries []Inclusion `json:"entries"`
}

// Inclusion is a leaf, and its way up to the root.
type Inclusion struct {
	Leaf string           `json:"leaf"`
	Path tlog.RecordProof `json:"path"`
}

func (i Inclusion) open(t Tree) (e Entry, err error) {
	if json.Unmarshal([]byte(i.Leaf), &e) != nil {
		return e, errors.New("an entry of the ledger is not well-formed")
	}
	if tlog.CheckRecord(i.Path, t.Size, t.Root, e.Index, tlog.RecordHash([]byte(i.Leaf))) != nil {
		return e, fmt.Errorf("entry %d is not in the ledger that the checkpoint signs", e.Index)
	}
	return e, nil
}

// rootBefore returns the root of the entries before this one. The hashes to the left of its path cover just those.
func (i Inclusion) rootBefore(index, size int64) tlog.Hash {
	root, path, found := EmptyRoot, i.Path, false
	for last := size - 1; index > 0; index, last = index/2, last/2 {
		switch {
		case index%2 == 1 && found:
			root, path = tlog.NodeHash(path[0], root), path[1:]
		case index%2 == 1:
			root, path, found = path[0], path[1:], true
		case index < last:
			path = path[1:]
		}
	}
	return root
}

// open checks that the proof is of this seal, and returns its tree and its removals.
func (p Proof) open(seal Digest, of Predicate) (t Tree, removals []Entry, err error) {
	if t, err = p.Checkpoint.Open(p.Key); err != nil {
		return t, nil, err
	}
	if len(p.Entries) == 0 {
		return t, nil, errors.New("a proof lacks the seal's entry")
	}
	e, err := p.Entries[0].open(t)
	switch {
	case err != nil:
		return t, nil, err
	case e.Seal == nil || *e.Seal != Seal{of.Job.ID, of.Job.Attempt, seal}:
		return t, nil, fmt.Errorf("the seal is not the one in entry %d of the ledger", e.Index)
	case of.Ledger != Tree{t.Origin, e.Index, p.Entries[0].rootBefore(e.Index, t.Size)}:
		return t, nil, errors.New("the ledger's history is not the one that the seal was made on")
	}
	for _, inclusion := range p.Entries[1:] {
		if e, err = inclusion.open(t); err != nil {
			return t, nil, err
		}
		if e.Removal == nil || e.Removal.Job != of.Job.ID || e.Removal.Attempt != of.Job.Attempt {
			return t, nil, fmt.Errorf("entry %d of the ledger is no removal from this record", e.Index)
		}
		removals = append(removals, e)
	}
	return t, removals, nil
}

// RemovalOf returns the first of the entries that has taken a file, or nil.
func RemovalOf(name Name, entries []Entry) *Entry {
	for i, e := range entries {
		if e.Removal != nil && (slices.Contains(e.Removal.Parts, name.Part()) || slices.Contains(e.Removal.Parts, Events)) {
			return &entries[i]
		}
	}
	return nil
}
