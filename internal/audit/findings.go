package audit

import (
	"context"
	"errors"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
)

// Findings returns a record's, in the order of its events. One that is not sealed, or that retention has removed, has none.
func (x *Index) Findings(ctx context.Context, job string, attempt int) ([]Finding, error) {
	var found []Finding
	var indexed bool
	read := func(t *tx) error {
		var id int64
		found = []Finding{}
		if id, indexed = t.find(Ref{job, attempt}); indexed {
			found = append(found, t.findingsOf(id, t.header(id).Attempt)...)
		}
		return nil
	}
	if err := x.transact(ctx, reading, read); err != nil && !errors.Is(err, errReplaced) {
		return nil, err
	} else if err == nil && indexed && !slices.ContainsFunc(found, func(f Finding) bool { return f.Kind == DamagedRecord }) {
		return found, nil
	}
	// The index may be behind, or being rebuilt. That must not pass for a clean record, nor a removal for damage.
	entries, err := x.ledger.EntriesOf(ctx, job)
	if err != nil || !slices.ContainsFunc(entries, func(e ledger.Entry) bool { return e.Seal != nil && e.Seal.Attempt == attempt }) {
		return found, err
	}
	if err := x.CatchUp(ctx); err != nil {
		return nil, err
	}
	err = x.transact(ctx, reading, read)
	return found, err
}

func (t *tx) findingsOf(id int64, a Attempt) []Finding {
	all := t.findings(id)
	for i := range all {
		all[i] = all[i].of(a)
	}
	return all
}

// SearchFindings returns a page of the findings of the records that match. A host and a verdict also choose among a record's findings.
func (x *Index) SearchFindings(ctx context.Context, q Query) (FindingList, error) {
	var l FindingList
	err := x.look(ctx, q, func(v *view) error {
		l = FindingList{Findings: []Finding{}}
		kinds := starting(findingTerms)
		if v.Kind != "" {
			kinds = exactly(findingTerms + string(v.Kind))
		}
		candidates := v.candidates()
		// Nothing says what the job of a damaged record did.
		if len(v.did) == 0 && v.Text == "" {
			candidates = v.scope
		}
		candidates = candidates.and(v.having(kinds)).below(v.top)
		if err := v.listFindings(&l, candidates); err != nil {
			return err
		}
		// Findings are made as a record is indexed.
		for i := range v.outside {
			v.addGap(v.outsideID(i), GapNotRead)
		}
		reasons := slices.DeleteFunc(v.blindSpots(), func(r GapReason) bool { return r == GapUnsealed })
		l.Coverage = v.coverage(append(reasons, GapIncomplete, GapEventsCut), candidates)
		return nil
	})
	return l, err
}

func (v *view) listFindings(l *FindingList, candidates set) error {
	for id := range v.page(candidates) {
		row, matches, err := v.row(id)
		if err != nil {
			return err
		} else if !matches {
			continue
		}
		all := v.findingsOf(id, row.Attempt)
		for i, f := range all {
			if (id+1 == v.from.below && i < v.from.skip) || !v.wants(f, all, row) {
				continue
			} else if len(l.Findings) == v.Limit {
				l.Next = cursor{below: id + 1, skip: i}.String()
				return nil
			}
			l.Findings = append(l.Findings, f)
		}
	}
	return nil
}

func (v *view) wants(f Finding, all []Finding, row Row) bool {
	switch {
	case v.Kind != "" && f.Kind != v.Kind, v.Verdict != "" && (f.Kind == DeniedEgress) != (v.Verdict == event.Denied):
		return false
	case v.host == nil:
		return true
	case f.MoreHosts == 0:
		return f.Host != "" && v.host.keys().has(hostKey(f.Host))
	}
	// The finding for the rest stands in for any host that could be among them.
	return row.MoreHosts || slices.ContainsFunc(row.Hosts, func(u HostUse) bool {
		own := slices.ContainsFunc(all, func(other Finding) bool { return other.Kind == f.Kind && other.Host == u.Host })
		return !own && ((f.Kind == DeniedEgress && u.Denied > 0) || (f.Kind == FirstSeenHost && u.Reached))
	})
}
