package record

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
)

// maxProblems bounds those that are listed.
const maxProblems = 100

// Signer is one of a ledger's keys, with the last checkpoint that it has signed.
type Signer struct {
	Key        PublicKey  `json:"key"`
	Checkpoint Checkpoint `json:"checkpoint"`
}

// LogVerdict is what a check of a whole ledger found. Its texts may quote a stranger.
type LogVerdict struct {
	// Status is Valid or Invalid.
	Status   Status   `json:"status"`
	Problems []string `json:"problems,omitempty"`
	// MoreProblems counts those that are not listed.
	MoreProblems int64    `json:"more_problems,omitempty"`
	Warnings     []string `json:"warnings,omitempty"`
	// NeedsKey is as in a Verdict.
	NeedsKey Digest `json:"needs_key,omitempty"`
	Ledger   Tree   `json:"ledger"`
	Seals    int64  `json:"seals"`
	Actions  int64  `json:"actions"`
	Removals int64  `json:"removals"`
}

// Fail adds a problem.
func (v *LogVerdict) Fail(format string, args ...any) {
	if v.Status = Invalid; len(v.Problems) == maxProblems {
		v.MoreProblems++
		return
	}
	v.Problems = append(v.Problems, fmt.Sprintf(format, args...))
}

// Replay builds a ledger's tree anew from its leaves, and holds it against checkpoints and anchors.
type Replay struct {
	verdict LogVerdict
	signers []Signer
	// shift is by how much the leaves are numbered wrongly, so that one gap is one problem.
	size, shift int64
	// edge has the roots of the complete subtrees, the largest first.
	edge []tlog.Hash
	// trees are those that have yet to be reached, by size, and seals those that have yet to be found.
	trees map[int64][]expected
	seals map[Digest]string
	// unlogged has the keys for which no rotation has been seen.
	unlogged map[Digest]bool
	sealed   map[Seal]int64
}

type expected struct {
	Tree
	from string
}

// NewReplay begins a replay of the ledger that has these keys, the oldest first. There must be one.
func NewReplay(signers []Signer, anchors []Anchor) *Replay {
	r := &Replay{
		verdict: LogVerdict{Status: Valid}, signers: signers,
		trees: map[int64][]expected{}, seals: map[Digest]string{}, unlogged: map[Digest]bool{}, sealed: map[Seal]int64{},
	}
	for i, s := range signers {
		tree, err := s.Checkpoint.Open(s.Key)
		if err != nil {
			r.verdict.Fail("%v", err)
			continue
		}
		r.expect(tree, "the last checkpoint of key "+string(s.Key.ID()))
		r.verdict.Ledger, r.unlogged[s.Key.ID()] = tree, i > 0
	}
	for _, a := range anchors {
		r.anchor(a)
	}
	r.reach()
	return r
}

func (r *Replay) expect(t Tree, from string) {
	r.trees[t.Size] = append(r.trees[t.Size], expected{t, from})
}

func (r *Replay) anchor(a Anchor) {
	if a.Seal != "" {
		r.seals[a.Seal] = a.Name
	}
	if a.Before != nil {
		r.expect(*a.Before, a.Name)
	}
	if a.Checkpoint == "" {
		return
	}
	for _, s := range r.signers {
		if tree, err := a.Checkpoint.Open(s.Key); err == nil {
			r.expect(tree, a.Name)
			return
		}
	}
	r.verdict.Fail("none of this ledger's keys has signed %s: it is of another ledger, or one of the two is forged", a.Name)
}

// Size counts the leaves so far.
func (r *Replay) Size() int64 { return r.size }

// Add takes the next leaf. It returns the hashes that tlog stores with it.
func (r *Replay) Add(leaf []byte) []tlog.Hash {
	r.read(leaf)
	stored := []tlog.Hash{tlog.RecordHash(leaf)}
	for n := r.size; n%2 == 1; n /= 2 {
		left := r.edge[len(r.edge)-1]
		r.edge, stored = r.edge[:len(r.edge)-1], append(stored, tlog.NodeHash(left, stored[len(stored)-1]))
	}
	r.edge, r.size = append(r.edge, stored[len(stored)-1]), r.size+1
	r.reach()
	return stored
}

func (r *Replay) read(leaf []byte) {
	var e Entry
	switch err := json.Unmarshal(leaf, &e); {
	case err != nil:
		r.verdict.Fail("entry %d is not well-formed", r.size)
	case e.Index != r.size+r.shift:
		r.verdict.Fail("entry %d is missing or out of place: entry %d is there instead", r.size+r.shift, e.Index)
		r.shift = e.Index - r.size
	}
	switch {
	case e.Seal != nil:
		r.verdict.Seals++
		delete(r.seals, e.Seal.Digest)
		of := Seal{Job: e.Seal.Job, Attempt: e.Seal.Attempt}
		if earlier, twice := r.sealed[of]; twice {
			r.verdict.Fail("attempt %d of job %.100q is sealed twice, in entries %d and %d", of.Attempt, of.Job, earlier, e.Index)
		}
		r.sealed[of] = e.Index
	case e.Removal != nil:
		r.verdict.Removals++
	case e.Action != nil:
		if r.verdict.Actions++; e.Action.Verb == KeyRotated {
			delete(r.unlogged, Digest(e.Action.Target))
		}
	}
}

// reach compares the tree so far with those that are expected at its size.
func (r *Replay) reach() {
	for _, want := range r.trees[r.size] {
		root := EmptyRoot
		for i, hash := range slices.Backward(r.edge) {
			if i < len(r.edge)-1 {
				hash = tlog.NodeHash(hash, root)
			}
			root = hash
		}
		if want.Origin != r.verdict.Ledger.Origin {
			r.verdict.Fail("%s is of another ledger, %.100q", want.from, want.Origin)
		} else if want.Root != root {
			r.verdict.Fail("the first %d entries are not those of %s", r.size, want.from)
		}
	}
	delete(r.trees, r.size)
}

// End returns the verdict.
func (r *Replay) End() LogVerdict {
	if r.size > r.verdict.Ledger.Size {
		r.verdict.Fail("no checkpoint signs the entries from %d on", r.verdict.Ledger.Size)
	}
	for _, size := range slices.Sorted(maps.Keys(r.trees)) {
		for _, want := range r.trees[size] {
			r.verdict.Fail("entries are missing: there are %d, and %s has %d", r.size, want.from, size)
		}
	}
	for _, seal := range slices.Sorted(maps.Keys(r.seals)) {
		r.verdict.Fail("seal %s, from %s, is not in the ledger", seal, r.seals[seal])
	}
	for _, s := range r.signers {
		if r.unlogged[s.Key.ID()] {
			r.verdict.Fail("no entry logs the rotation to key %s", s.Key.ID())
		}
	}
	return r.verdict
}
