package audit

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"
)

// view is the records at one moment, as one question sees them. Those outside the index get
// the ids from top up, so that one kind of set, and one way of matching, serves for all.
type view struct {
	*tx
	filter
	index *Index
	now   time.Time
	state progress
	top   int64
	// outside has the record with the highest id first, and outsideTerms each one's terms, sorted.
	outside      []*summary
	outsideTerms [][]string
	// all has every record, and scope those that the question is about, or might be. usable lacks those that give no answers.
	all, scope, usable set
	// found has the gaps that came to light while answering.
	found map[GapReason]set
	notes []string
	// packageKeys are those of the package that any record has.
	packageKeys anyOf
}

// look runs fn on a view. It waits for no indexing, unless the index proves to be damaged: then fn runs again on a new one.
func (x *Index) look(ctx context.Context, q Query, fn func(*view) error) error {
	f, err := q.compile()
	if err != nil {
		return err
	}
	if err := x.lookOnce(ctx, f, fn); !errors.Is(err, errReplaced) {
		return err
	}
	if err := x.CatchUp(ctx); err != nil {
		return err
	}
	return x.lookOnce(ctx, f, fn)
}

func (x *Index) lookOnce(ctx context.Context, f filter, fn func(*view) error) error {
	// A record goes from unsealed to the ledger to the index. Asking in that order misses none that is on its way.
	now := time.Now().UTC()
	unsealed, err := x.unsealed(ctx)
	if err != nil {
		return err
	}
	return x.transact(ctx, reading, func(t *tx) error {
		v := &view{tx: t, filter: f, index: x, now: now, state: t.progress(), found: map[GapReason]set{}}
		if err := v.begin(unsealed); err != nil {
			return err
		}
		return fn(v)
	})
}

func (v *view) begin(unsealed []Ref) error {
	if _, same, err := v.index.entriesAfter(v.ctx, v.state, 0); err != nil {
		return err
	} else if same {
		v.top = v.state.through
	}
	if v.from.outside != (Ref{}) {
		v.top = min(v.top, v.from.below)
	}
	pending, err := v.index.ledger.Entries(v.ctx, v.top, -1)
	if err == nil {
		err = v.readOutside(unsealed, pending)
	}
	if err != nil {
		return err
	}
	for _, s := range v.outside {
		v.outsideTerms = append(v.outsideTerms, slices.Sorted(slices.Values(s.terms())))
	}
	v.all = v.having(exactly(everyRecord))
	v.scope = v.all
	for _, terms := range v.about {
		v.scope = v.scope.and(v.having(terms...))
	}
	v.scope = v.scope.and(v.of(v.repository))
	if !v.Since.IsZero() || !v.Until.IsZero() {
		v.scope = v.scope.and(v.inPeriod())
	}
	own := v.of(v.author)
	if v.author != nil && !digits().MatchString(v.Author) {
		v.found[GapNoLogin] = v.scope.and(v.having(starting(authorNames + separator))).without(own)
	}
	v.scope = v.scope.and(own)
	v.usable = v.all.without(v.withGap(unusable...))
	v.scope = v.scope.or(v.having(exactly(anonymous)))
	return nil
}

func (v *view) outsideID(i int) int64 { return v.top + int64(len(v.outside)-1-i) }

// outsider returns nil for a record in the index.
func (v *view) outsider(id int64) *summary {
	if id < v.top {
		return nil
	}
	return v.outside[len(v.outside)-1-int(id-v.top)]
}

func within(sorted []string, s span) []string {
	lo, _ := slices.BinarySearch(sorted, s.lo)
	hi, _ := slices.BinarySearch(sorted, s.hi)
	return sorted[lo:hi]
}

// having returns the records with any of these terms.
func (v *view) having(terms ...span) set {
	records := v.tx.having(terms...).below(v.top)
	for i, own := range v.outsideTerms {
		if slices.ContainsFunc(terms, func(s span) bool { return len(within(own, s)) > 0 }) {
			records.add(v.outsideID(i))
		}
	}
	return records
}

func (v *view) withGap(reasons ...GapReason) (records set) {
	for _, reason := range reasons {
		records = records.or(v.having(exactly(gapTerms + string(reason)))).or(v.found[reason])
	}
	return records
}

func (v *view) addGap(id int64, reason GapReason) {
	records := v.found[reason]
	records.add(id)
	v.found[reason] = records
}

// of returns a party's records, and all for nil.
func (v *view) of(p *party) set {
	if p == nil {
		return v.all
	}
	return v.having(append(v.idsOf(p.names), p.ids...)...)
}

// idsOf returns the terms of every repository or account that has had one of these names.
func (v *view) idsOf(names anyOf) (ids anyOf) {
	var terms []string
	for _, s := range names {
		terms = append(terms, v.terms(s)...)
		for _, own := range v.outsideTerms {
			terms = append(terms, within(own, s)...)
		}
	}
	for _, term := range terms {
		ids = with(ids, exactly(term[strings.LastIndex(term, separator)+1:]))
	}
	return ids
}

// inPeriod goes by days, and looks at the times only of the jobs on the period's first and last.
func (v *view) inPeriod() set {
	until := cmp.Or(v.Until, time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC))
	first, last := exactly(dayTerm(endedTerms, v.Since)), exactly(dayTerm(beganTerms, until))
	records := v.having(span{first.lo, starting(endedTerms).hi}).and(v.having(span{beganTerms, last.hi}))
	var missed set
	for id := range v.having(first, last).and(records).and(v.scope).descending() {
		if s := v.outsider(id); (s == nil && !v.ranDuring(id, v.Since, until)) || (s != nil && (s.Began.After(until) || s.Ended.Before(v.Since))) {
			missed.add(id)
		}
	}
	return records.without(missed)
}

// candidates returns the records whose terms fit the question. For a package, that is more than those that match.
func (v *view) candidates() set {
	records := v.scope.and(v.usable)
	for _, terms := range v.did {
		records = records.and(v.having(terms...))
	}
	return records
}

// page yields the records from the cursor on.
func (v *view) page(records set) iter.Seq[int64] {
	switch {
	case !v.from.set:
	case v.from.outside == Ref{}:
		records = records.below(min(v.from.below, v.top))
	default:
		passed, _ := slices.BinarySearchFunc(v.outside, v.from.outside, func(s *summary, r Ref) int { return r.compare(s.ref()) })
		records = records.below(v.outsideID(passed) + 1)
	}
	return func(yield func(int64) bool) {
		for id := range records.descending() {
			if v.err != nil || v.ctx.Err() != nil || !yield(id) {
				return
			}
		}
	}
}

// cursorAt returns the cursor of a page that starts with a record.
func (v *view) cursorAt(id int64) cursor {
	if s := v.outsider(id); s != nil {
		return cursor{outside: s.ref(), below: v.top}
	}
	return cursor{below: id + 1}
}

func (v *view) header(id int64) header {
	if s := v.outsider(id); s != nil {
		return s.header
	}
	return v.tx.header(id)
}

func (v *view) eachHost(id int64, keys span, yield func(HostUse) bool) {
	if s := v.outsider(id); s != nil {
		eachIn(s.hosts, keys, yield)
	} else {
		storedUses(v.tx, id, keys, func(_ string, u HostUse) bool { return yield(u) })
	}
}

func (v *view) eachPackage(id int64, keys span, yield func(PackageUse) bool) {
	if s := v.outsider(id); s != nil {
		eachIn(s.packages, keys, yield)
	} else {
		storedUses(v.tx, id, keys, func(_ string, u PackageUse) bool { return yield(u) })
	}
}

func eachIn[T HostUse | PackageUse](uses map[string]T, keys span, yield func(T) bool) {
	for _, key := range within(slices.Sorted(maps.Keys(uses)), keys) {
		if !yield(uses[key]) {
			return
		}
	}
}
