package audit

import (
	"fmt"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/cache"
)

// lineage says which job started from which one's cache.
type lineage struct {
	// jobs has those that restored or saved one.
	jobs  map[int64]header
	heirs map[int64][]heir
	// orphans restored one that no record is known to have saved.
	orphans set
	// savers is by generation, and by origin.
	savers map[string][]int64
}

type heir struct {
	id       int64
	inferred bool
}

// origin is what stands in for a generation in records that name none.
func origin(repository int64, job, commit string) string {
	return fmt.Sprintf("%d %q %s", repository, job, commit)
}

func (v *view) lineage() *lineage {
	l := &lineage{jobs: map[int64]header{}, heirs: map[int64][]heir{}, savers: map[string][]int64{}}
	var ids []int64
	add := func(id int64, h header) {
		l.jobs[id], ids = h, append(ids, id)
		if s := h.Saved; s != nil {
			for _, name := range []string{s.Generation, origin(h.RepositoryID, h.Name, s.Commit)} {
				l.savers[name] = append(l.savers[name], id)
			}
		}
	}
	v.eachCached(func(id int64, h header) {
		if id < v.top {
			add(id, h)
		}
	})
	for i, s := range v.outside {
		add(v.outsideID(i), s.header)
	}
	for _, id := range ids {
		h := l.jobs[id]
		if h.Restored == nil {
			continue
		}
		savers, inferred := l.saversOf(h.Restored.Generation, origin(h.RepositoryID, h.Name, h.Restored.Commit))
		savers = slices.DeleteFunc(savers, func(saver int64) bool { return saver == id || (inferred && l.jobs[saver].Saved.Time.After(h.Ended)) })
		for _, saver := range savers {
			l.heirs[saver] = append(l.heirs[saver], heir{id, inferred})
		}
		if len(savers) == 0 {
			l.orphans.add(id)
		}
	}
	return l
}

// saversOf returns the job that saved a generation. If either side does not name that, it returns all that can have.
func (l *lineage) saversOf(generation, origin string) (ids []int64, inferred bool) {
	if generation != "" && l.savers[generation] != nil {
		return slices.Clone(l.savers[generation]), false
	}
	for _, id := range l.savers[origin] {
		if generation == "" || l.jobs[id].Saved.Generation == "" {
			ids = append(ids, id)
		}
	}
	return ids, true
}

func (l *lineage) saversOfStored(e cache.Entry) []int64 {
	ids, _ := l.saversOf(e.Generation(), origin(e.RepositoryID, e.Job, e.Commit))
	return ids
}

// inherit adds to got how each job came by a cache that goes back to one of the sources, by the shortest way.
// Jobs that are in there already stay as they are.
func (l *lineage) inherit(got map[int64]*CacheRestored, sources set, doubtful bool) {
	queue := slices.Collect(sources.descending())
	for ; len(queue) > 0; queue = queue[1:] {
		saver := queue[0]
		from := CacheRestored{FetchedBy: l.jobs[saver].ref(), Doubtful: doubtful}
		if !sources.has(saver) {
			from = *got[saver]
		}
		for _, h := range l.heirs[saver] {
			if got[h.id] != nil {
				continue
			}
			next := from
			next.Generation, next.SavedBy = l.jobs[h.id].Restored.Generation, l.jobs[saver].ref()
			next.Hops, next.Inferred = from.Hops+1, from.Inferred || h.inferred
			got[h.id], queue = &next, append(queue, h.id)
		}
	}
}

// descendants returns the jobs whose caches go back to one of these.
func (l *lineage) descendants(of set) (found set) {
	got := map[int64]*CacheRestored{}
	l.inherit(got, of, false)
	for id := range got {
		found.add(id)
	}
	return found
}
