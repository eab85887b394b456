package audit

import (
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"time"
)

// A term is something that can be true of a record, and the index has the set of records for each. It starts with one of these.
const (
	// allowedTerms and deniedTerms are followed by the key of a host or a package.
	allowedTerms    = "a"
	deniedTerms     = "d"
	commitTerms     = "c"
	conclusionTerms = "e"
	findingTerms    = "f"
	beganTerms      = "b"
	endedTerms      = "z"
	gapTerms        = "g"
	// A name's term ends in that of the id that bore it, by which a search follows a change of name.
	repositoryIDs   = "r"
	repositoryNames = "R"
	authorIDs       = "u"
	authorNames     = "U"
	// everyRecord is true of all, and anonymous of those that cannot say whose they are.
	everyRecord = "*"
	anonymous   = "?"
)

// A key names a host or a package, and starts with one of these.
const (
	hostKeys    = "h"
	packageKeys = "p"
	// broad goes before a key that stands for all that start with it.
	broad = "*"
)

// separator is in no name, since the host spells out control characters.
const separator = "\x01"

// dayTerm counts days in UTC, from so far back that any year has a positive number.
func dayTerm(kind string, t time.Time) string {
	const day = 24 * 60 * 60
	return fmt.Sprintf("%s%08d", kind, (t.Unix()+1e6*day)/day)
}

// span is the terms or keys from lo up to, and not including, hi.
type span struct{ lo, hi string }

func exactly(s string) span { return span{s, s + "\x00"} }

// starting relies on UTF-8 having no byte 0xff.
func starting(prefix string) span { return span{prefix, prefix + "\xff"} }

func (s span) has(key string) bool { return s.lo <= key && key < s.hi }

func (s span) under(prefix string) span { return span{prefix + s.lo, prefix + s.hi} }

// anyOf is true of a record that has a term in any of its spans.
type anyOf []span

// set has a bit for each record, by the index of its seal in the ledger.
type set []uint64

const blockBits = 64

func (s *set) addBlock(block int64, word uint64) {
	if missing := int(block) + 1 - len(*s); missing > 0 {
		*s = append(*s, make(set, missing)...)
	}
	(*s)[block] |= word
}

func (s *set) add(id int64) { s.addBlock(id/blockBits, 1<<(id%blockBits)) }

func (s set) has(id int64) bool {
	return id/blockBits < int64(len(s)) && s[id/blockBits]&(1<<(id%blockBits)) != 0
}

func (s set) and(other set) set {
	both := make(set, min(len(s), len(other)))
	for i := range both {
		both[i] = s[i] & other[i]
	}
	return both
}

func (s set) or(other set) set {
	either := slices.Clone(s)
	for i, word := range other {
		either.addBlock(int64(i), word)
	}
	return either
}

func (s set) without(other set) set {
	rest := slices.Clone(s)
	for i := range min(len(s), len(other)) {
		rest[i] &^= other[i]
	}
	return rest
}

// below returns the records with lower ids.
func (s set) below(id int64) set {
	block := id / blockBits
	if block >= int64(len(s)) {
		return s
	}
	return append(s[:block:block], s[block]&(1<<(id%blockBits)-1))
}

func (s set) count() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

// descending yields the highest first.
func (s set) descending() iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for block, word := range slices.Backward(s) {
			for word != 0 {
				bit := bits.Len64(word) - 1
				if word &^= 1 << bit; !yield(int64(block*blockBits + bit)) {
					return
				}
			}
		}
	}
}
