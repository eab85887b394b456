package audit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// maxListed bounds a row's hosts, and its packages.
const maxListed = 20

// Search returns a page of the records that match. A mistake in the query is a QueryError.
func (x *Index) Search(ctx context.Context, q Query) (Result, error) {
	if q.Kind != "" {
		return Result{}, mistake("kind", "only findings have one")
	}
	var r Result
	err := x.look(ctx, q, func(v *view) error {
		r = Result{Rows: []Row{}}
		candidates := v.candidates()
		for id := range v.page(candidates) {
			row, matches, err := v.row(id)
			if err != nil {
				return err
			} else if !matches {
				continue
			}
			if len(r.Rows) == v.Limit {
				r.Next = v.cursorAt(id).String()
				break
			}
			r.Rows = append(r.Rows, row)
		}
		v.noteNamesBelow()
		if v.pkg != nil {
			v.notes = append(v.notes, "This looks at downloads through presets. A job can also have had the package from a cache, which an exposure follows, "+
				"or from its image or its repository, which the host does not look into.")
		}
		r.Coverage = v.coverage(v.blindSpots(), candidates)
		return nil
	})
	return r, err
}

// row decides on a candidate.
func (v *view) row(id int64) (row Row, matches bool, err error) {
	if v.pkg != nil {
		if row.Packages = v.matchingPackages(id, maxListed+1); row.Packages == nil {
			return row, false, nil
		}
		row.Packages, row.MorePackages = cut(row.Packages, maxListed)
	}
	h := v.header(id)
	row.Attempt, row.Denials, row.BytesUp = h.Attempt, h.Denials, h.BytesUp
	if v.Text != "" {
		if row.Log, err = v.findInLog(id, h); row.Log == nil {
			return row, false, err
		}
	}
	if v.host != nil || v.Verdict != "" {
		row.Hosts, row.MoreHosts = cut(v.matchingHosts(id, maxListed+1), maxListed)
	}
	return row, true, nil
}

func cut[T any](list []T, limit int) (kept []T, more bool) {
	return list[:min(len(list), limit)], len(list) > limit
}

func (v *view) matchingHosts(id int64, limit int) (found []HostUse) {
	keys := starting(hostKeys)
	if v.host != nil {
		keys = v.host.keys()
	}
	v.eachHost(id, keys, func(u HostUse) bool {
		if (v.Verdict != event.Allowed || u.Allowed > 0) && (v.Verdict != event.Denied || u.Denied > 0) && (v.host != nil || !u.onlyDialled()) {
			found = append(found, u)
		}
		return len(found) < limit
	})
	return found
}

// matchingPackages returns all for a limit of -1. Parts do not count towards the limit.
func (v *view) matchingPackages(id int64, limit int) (found []PackageUse) {
	if v.packageKeys == nil {
		// Most presets have no such package at all, and need not be asked about each record.
		keys, terms := v.pkg.spans()
		for i := range keys {
			if v.having(terms[i]).count() > 0 {
				v.packageKeys = append(v.packageKeys, keys[i])
			}
		}
	}
	var parts []PackageUse
	for _, keys := range v.packageKeys {
		v.eachPackage(id, keys, func(u PackageUse) bool {
			// Spans can overlap.
			switch matches, doubt := v.pkg.match(u); {
			case !matches || slices.ContainsFunc(parts, func(p PackageUse) bool { return p.Seq == u.Seq }):
			case u.Doubt != "":
				parts = append(parts, u)
			case len(found) != limit && !slices.ContainsFunc(found, func(f PackageUse) bool { return f.Seq == u.Seq }):
				u.Doubt = doubt
				found = append(found, u)
			}
			return len(found) != limit
		})
	}
	// Every ordinary pull has parts, which add nothing once the package itself matches.
	return append(found, slices.DeleteFunc(parts, func(part PackageUse) bool {
		return slices.ContainsFunc(found, func(u PackageUse) bool { return u.Preset == part.Preset && u.Name == part.Name && u.Seq < part.Seq })
	})...)
}

// findInLog checks a log against the seal before it says that the text is not there.
func (v *view) findInLog(id int64, h header) (match *LogMatch, err error) {
	if slices.Contains(h.Gaps, GapLogRemoved) {
		return nil, nil
	}
	f, err := v.index.filesOf(v.ctx, h.ref(), h.Seal, record.LogFile)
	if err == nil {
		err = f.read(record.LogFile, func(log io.Reader) (whole bool, err error) {
			match, err = findText(v.ctx, log, v.Text)
			return match == nil, err
		})
	}
	switch {
	case err == nil:
	case Passing(err):
		return nil, err
	case errors.Is(err, fs.ErrNotExist) && v.logRemoved(h.ref()):
		v.addGap(id, GapLogRemoved)
	default:
		v.addGap(id, GapLogMismatch)
	}
	return match, nil
}

// logRemoved asks the ledger, which may be ahead of the index.
func (v *view) logRemoved(r Ref) bool {
	entries, _ := v.index.ledger.EntriesOf(v.ctx, r.Job)
	return slices.ContainsFunc(entries, func(e ledger.Entry) bool { return e.Removal != nil && e.Removal.Attempt == r.Attempt })
}

// noteNamesBelow is for whoever asks about a domain, and would not hear of the data that left as a name below it.
func (v *view) noteNamesBelow() {
	if v.host == nil || v.host.below || isAddress(v.host.host) {
		return
	}
	wider := hostPattern{v.host.host, true}
	others := v.having(v.withVerdict(wider.terms())...).without(v.having(v.withVerdict(v.host.terms())...)).and(v.scope)
	if n := others.count(); n > 0 {
		v.notes = append(v.notes, fmt.Sprintf("Other records have only names below this host (%d of them). To see those too, ask for *.%s", n, wider.host))
	}
}
