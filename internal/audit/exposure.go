package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/cache"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// maxAfterHosts bounds the hosts of an Aftermath.
const maxAfterHosts = 100

// Exposure returns the first page of the jobs that had [PRESET:]NAME[@VERSION].
func (x *Index) Exposure(ctx context.Context, spec string) (Exposure, error) {
	return x.SearchExposure(ctx, Query{Package: spec})
}

// SearchExposure is Exposure with paging, and with filters on whose jobs are listed. Caches are followed through all jobs.
func (x *Index) SearchExposure(ctx context.Context, q Query) (Exposure, error) {
	if strings.TrimSpace(q.Package) == "" {
		return Exposure{}, mistake("package", "name one, as NAME or NAME@VERSION")
	} else if q.Host != "" || q.Verdict != "" || q.Text != "" || q.Kind != "" {
		return Exposure{}, mistake("package", "an exposure takes no host, verdict, text or kind")
	}
	var e Exposure
	err := x.look(ctx, q, func(v *view) error {
		e = Exposure{Jobs: []Exposed{}, StoredCaches: []CacheWritten{}}
		stored, err := machine.Caches(x.config).List()
		if err != nil {
			return fmt.Errorf("list the caches: %w", err)
		}
		t := v.trace(stored)
		listed := t.exposed.and(v.scope)
		e.Package, e.Total, e.StoredCaches = *v.pkg, listed.count(), append(e.StoredCaches, t.storedCaches()...)
		for id := range v.page(listed) {
			if len(e.Jobs) == v.Limit {
				e.Next = v.cursorAt(id).String()
				break
			}
			job, err := t.describe(id)
			if err != nil {
				return err
			}
			e.Jobs = append(e.Jobs, job)
		}
		t.noteBlindCaches()
		v.notes = append(v.notes, "A package that came with a job's image or its repository is not seen.")
		e.Coverage = v.coverage(append(v.blindSpots(), GapCacheUnknown, GapCacheUnseen), nil)
		return nil
	})
	return e, err
}

// trace is where a package went.
type trace struct {
	*view
	lineage *lineage
	// exposed are the jobs that had it, and inherited says how for those that had it in a cache.
	exposed   set
	inherited map[int64]*CacheRestored
	// stored has the daemon's caches.
	stored []cache.Entry
}

func (v *view) trace(stored []cache.Entry) *trace {
	t := &trace{view: v, lineage: v.lineage(), inherited: map[int64]*CacheRestored{}}
	t.stored = slices.DeleteFunc(stored, func(e cache.Entry) bool { return e.Checkout != "" })
	var sure, doubtful set
	_, terms := v.pkg.spans()
	for id := range v.having(terms...).descending() {
		uses := v.matchingPackages(id, -1)
		if slices.ContainsFunc(uses, func(u PackageUse) bool { return u.Doubt == "" }) {
			sure.add(id)
		} else if uses != nil {
			doubtful.add(id)
		}
	}
	t.lineage.inherit(t.inherited, sure, false)
	t.lineage.inherit(t.inherited, doubtful, true)
	t.exposed = sure.or(doubtful)
	for id := range t.inherited {
		t.exposed.add(id)
	}
	// Of a job that is exposed anyway, it does not matter what else its cache held.
	v.found[GapCacheUnknown] = t.lineage.orphans.or(t.lineage.descendants(t.lineage.orphans)).without(t.exposed)
	v.found[GapCacheUnseen] = t.lineage.descendants(v.withGap(packageGaps...)).without(t.exposed)
	return t
}

func (t *trace) storedCaches() (caches []CacheWritten) {
	for _, e := range t.stored {
		savers := t.lineage.saversOfStored(e)
		if i := slices.IndexFunc(savers, t.exposed.has); i >= 0 {
			caches = append(caches, t.written(savers[i], t.lineage.jobs[savers[i]]))
		}
	}
	return caches
}

// noteBlindCaches names the stored caches that cannot be cleared of suspicion.
func (t *trace) noteBlindCaches() {
	blind := t.withGap(append([]GapReason{GapCacheUnknown, GapCacheUnseen}, packageGaps...)...)
	var ids []string
	for _, e := range t.stored {
		if savers := t.lineage.saversOfStored(e); !slices.ContainsFunc(savers, t.exposed.has) && (savers == nil || slices.ContainsFunc(savers, blind.has)) {
			ids = append(ids, e.ID())
		}
	}
	if ids != nil {
		t.notes = append(t.notes, "These stored caches may hold it too, as not all that went into them is on record: "+strings.Join(ids, " "))
	}
}

func (t *trace) written(id int64, h header) CacheWritten {
	key := cache.Key{RepositoryID: h.RepositoryID, Job: h.Name}
	return CacheWritten{
		ID: key.ID(), Generation: h.Saved.Generation, Repository: h.Repository, Name: h.Name, SavedBy: h.ref(), Bytes: h.Saved.Bytes,
		Stored: slices.ContainsFunc(t.stored, func(e cache.Entry) bool { return e.Key == key && slices.Contains(t.lineage.saversOfStored(e), id) }),
	}
}

func (t *trace) describe(id int64) (Exposed, error) {
	h := t.header(id)
	e := Exposed{Attempt: h.Attempt, Packages: t.matchingPackages(id, -1), Cache: t.inherited[id]}
	slices.SortFunc(e.Packages, func(a, b PackageUse) int { return cmp.Compare(a.Seq, b.Seq) })
	if e.Packages != nil {
		e.Seq, e.Time = e.Packages[0].Seq, e.Packages[0].Time
	}
	if e.Cache != nil && (e.Packages == nil || h.Restored.Seq < e.Seq) {
		e.Seq, e.Time = h.Restored.Seq, h.Restored.Time
	}
	e.Packages, e.MorePackages = cut(e.Packages, maxListed)
	f, err := t.index.filesOf(t.ctx, h.ref(), h.Seal, record.EventsFile)
	if err == nil {
		e.After, err = aftermath(t.ctx, f, e.Seq)
	}
	switch {
	case Passing(err):
		return e, err
	case err != nil:
		t.addGap(id, faultOf(err).reason)
	case h.Saved != nil:
		e.After.Caches = append(e.After.Caches, t.written(id, h))
	}
	return e, nil
}

// aftermath reads what a record has from one event on.
func aftermath(ctx context.Context, f files, from int64) (*Aftermath, error) {
	traffic, credentials := newTraffic(from), map[CredentialUse]int64{}
	if _, err := f.events(ctx, func(l record.Line) {
		traffic.add(l)
		if r := l.Request; r != nil && l.Seq >= from && r.Verdict == event.Allowed && r.Credential != "" {
			credentials[CredentialUse{Name: r.Credential, Host: r.Host}]++
		}
	}); err != nil {
		return nil, err
	}
	for _, c := range traffic.open() {
		traffic.ended(traffic.sighted(c.Host, SeenConnection, c.Port), 0, 0, "")
	}
	a := &Aftermath{Hosts: []HostUse{}, BytesUp: traffic.bytesUp, Denials: traffic.denials, Credentials: []CredentialUse{}, Files: f.written(), Caches: []CacheWritten{}}
	for _, u := range traffic.hosts {
		if !u.onlyDialled() {
			a.Hosts = append(a.Hosts, *u)
		}
	}
	// A flood of names that were only denied must not push out those that got data.
	slices.SortFunc(a.Hosts, func(a, b HostUse) int {
		return cmp.Or(cmp.Compare(b.BytesUp, a.BytesUp), cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.Host, b.Host))
	})
	a.Hosts, a.MoreHosts = a.Hosts[:min(len(a.Hosts), maxAfterHosts)], max(len(a.Hosts)-maxAfterHosts, 0)
	for _, use := range slices.SortedFunc(maps.Keys(credentials), func(a, b CredentialUse) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Host, b.Host)) }) {
		use.Requests = credentials[use]
		a.Credentials = append(a.Credentials, use)
	}
	return a, nil
}

// written lists the files that the job's own bytes went into.
func (f files) written() []FileWritten {
	list := []FileWritten{}
	for _, name := range record.Covered {
		info, err := os.Stat(f.dir.Path(name))
		file := FileWritten{Name: string(name), Stored: !errors.Is(err, os.ErrNotExist)}
		if f.sealed != nil {
			sealed, _ := f.sealed.File(name)
			file.Bytes, file.SHA256 = sealed.Size, sealed.Digest.Hex()
		} else if err == nil {
			file.Bytes = info.Size()
		}
		if name != record.EventsFile && file.Bytes > 0 {
			list = append(list, file)
		}
	}
	return list
}
