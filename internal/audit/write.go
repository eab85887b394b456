package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/ledger"
)

type termBlock struct {
	term  string
	block int64
}

// writer changes the index. It gathers the bits of a batch, since records that follow each other share most terms.
type writer struct {
	*tx
	bits map[termBlock]uint64
}

func (w writer) mark(id int64, terms ...string) {
	for _, term := range terms {
		w.bits[termBlock{term, id / blockBits}] |= 1 << (id % blockBits)
	}
}

func (w writer) flush() {
	inOrder := func(a, b termBlock) int { return cmp.Or(cmp.Compare(a.term, b.term), cmp.Compare(a.block, b.block)) }
	for _, at := range slices.SortedFunc(maps.Keys(w.bits), inOrder) {
		w.exec(addBits, []byte(at.term), at.block, int64(w.bits[at]))
	}
	clear(w.bits)
}

func (w writer) insert(id int64, sealed time.Time, s *summary) {
	s.findings = append(s.findings, w.firstSeen(s)...)
	for _, reason := range s.Gaps {
		if slices.Contains(unusable, reason) {
			s.findings = append(s.findings, Finding{Kind: DamagedRecord, Time: sealed, Message: reason.Explain() + ": " + s.Detail})
		}
	}
	slices.SortStableFunc(s.findings, func(a, b Finding) int { return cmp.Compare(a.Seq, b.Seq) })
	w.exec(addRecord, id, s.Job, s.Attempt.Attempt, s.Began.UnixMilli(), s.Ended.UnixMilli(), sealed.UnixMilli(), s.Restored != nil || s.Saved != nil, asJSON(&s.header))
	insertUses(w.tx, id, s.hosts)
	insertUses(w.tx, id, s.packages)
	if len(s.findings) > 0 {
		w.exec(addFindings, id, asJSON(&s.findings))
	}
	w.mark(id, s.terms()...)
}

func insertUses[T HostUse | PackageUse](t *tx, id int64, uses map[string]T) {
	for _, key := range slices.Sorted(maps.Keys(uses)) {
		t.exec(addUse, id, []byte(key), asJSON(new(uses[key])))
	}
}

// firstSeen goes by the records that are kept, and so gives the same after a rebuild, unless some have been removed since.
func (w writer) firstSeen(s *summary) (found []Finding) {
	for _, f := range s.reached {
		var records, other int
		if w.first(addReached, []any{f.Host, s.RepositoryID, 1}, &records); records != 1 {
			continue
		}
		f.Message = fmt.Sprintf("%s reached %s for the first time", s.Repository, f.Host)
		if f.NewToRunner = !w.first(selectReached, []any{f.Host, s.RepositoryID}, &other); f.NewToRunner {
			f.Message += ", and no other repository has"
		}
		found = append(found, f)
	}
	return bounded(found, "were reached for the first time")
}

func (w writer) remove(r ledger.Removal) {
	id, found := w.find(Ref{r.Job, r.Attempt})
	switch {
	case !found:
	case slices.Contains(r.Parts, ledger.Events):
		w.forget(id)
	case slices.Contains(r.Parts, ledger.Logs):
		h := w.header(id)
		h.Gaps = with(h.Gaps, GapLogRemoved)
		w.exec(setHeader, asJSON(&h), id)
		w.mark(id, gapTerms+string(GapLogRemoved))
	}
}

// forget leaves nothing of a record but a count, since the index must not keep what retention is meant to take.
func (w writer) forget(id int64) {
	w.flush()
	s := summary{header: w.header(id), findings: w.findings(id), hosts: map[string]HostUse{}, packages: map[string]PackageUse{}}
	storedUses(w.tx, id, starting(hostKeys), func(key string, u HostUse) bool { s.hosts[key] = u; return true })
	storedUses(w.tx, id, starting(packageKeys), func(key string, u PackageUse) bool { s.packages[key] = u; return true })
	for _, term := range slices.Compact(slices.Sorted(slices.Values(s.terms()))) {
		w.exec(clearBits, []byte(term), id/blockBits, int64(1)<<(id%blockBits))
		w.exec(deleteBlock, []byte(term), id/blockBits)
	}
	for _, u := range s.hosts {
		if u.Reached {
			w.first(addReached, []any{u.Host, s.RepositoryID, -1}, new(int))
			w.exec(deleteReached, u.Host, s.RepositoryID)
		}
	}
	for _, statement := range []string{countRemoved, deleteUses, deleteFindings, deleteRecord} {
		w.exec(statement, id)
	}
}
