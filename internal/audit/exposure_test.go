package audit

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/cache"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

var bad = fetched("npm", "bad", "1.0.0")

func restored(generation, commit string) []event.Event {
	return one(event.Event{Cache: &event.Cache{State: event.CacheHit, Generation: generation, Commit: commit}})
}

func saved(generation, commit string) []event.Event {
	return one(event.Event{Cache: &event.Cache{State: event.CacheSaved, Generation: generation, Commit: commit, Bytes: 9}})
}

// storeCache saves a real one for the job "test".
func (r *rig) storeCache(commit string) cache.Entry {
	drive := must.Get(os.CreateTemp(r.config.StateDir, "drive"))
	defer drive.Close()
	must.Do(r.t, drive.Truncate(1<<20))
	e := cache.Entry{Key: cache.Key{RepositoryID: 1, Job: "test"}, Origin: cache.Origin{Commit: commit}}
	return must.Get(machine.Caches(r.config).Save(r.t.Context(), e, cache.Drive{File: drive, Size: 1 << 20}))
}

func (r *rig) exposure(spec string) Exposure {
	r.t.Helper()
	r.catchUp()
	e, err := r.Exposure(r.t.Context(), spec)
	must.Do(r.t, err)
	return e
}

// routes has each job, with the one that saved its cache, the one that fetched the package, and the saves between.
func routes(e Exposure) string {
	var all []string
	for _, job := range e.Jobs {
		if c := job.Cache; c != nil {
			job.Job += fmt.Sprintf("<%s<%s:%d", c.SavedBy.Job, c.FetchedBy.Job, c.Hops)
			job.Job += map[bool]string{true: "~"}[c.Inferred] + map[bool]string{true: "?"}[c.Doubtful]
		}
		all = append(all, job.Job)
	}
	return strings.Join(all, " ")
}

func TestExposureFollowsCachesThroughGenerations(t *testing.T) {
	r := newRig(t)
	r.add("before", saved("g0", "c"))
	r.add("fetcher", restored("g0", "c"), bad, saved("g1", "c"))
	r.add("sibling", restored("g0", "c"), fetched("npm", "bad", "0.9.0"))
	r.add("child", restored("g1", "c"), saved("g2", "c"))
	last := r.storeCache("c")
	r.add("grandchild", restored("g2", "c"), saved(last.Generation(), "c"))
	running := r.start(restored(last.Generation(), "c")).ID

	e := r.exposure("bad@1.0.0")
	must.Equal(t, "routes", routes(e), running+"<grandchild<fetcher:3 grandchild<child<fetcher:2 child<fetcher<fetcher:1 fetcher")
	must.Equal(t, "gaps", gapsOf(e.Coverage), running+"[unsealed]")
	must.Equal(t, "stored", fmt.Sprint(e.StoredCaches), fmt.Sprint([]CacheWritten{{last.ID(), last.Generation(), "acme/app", "test", Ref{"grandchild", 1}, 9, true}}))
	must.Equal(t, "which are stored", fmt.Sprint(e.Jobs[1].After.Caches[0].Stored, e.Jobs[2].After.Caches[0].Stored), "true false")
	must.Equal(t, "the moments", fmt.Sprint(e.Jobs[2].Seq, e.Jobs[3].Seq), "2 3")
	must.Equal(t, "any version", r.exposure("npm:bad").Total, 5)
	must.Contain(t, routes(r.exposure("bad@1.0")), "child<fetcher<fetcher:1? ")
	other := r.exposure("pip:bad")
	must.Equal(t, "another preset's", fmt.Sprint(other.Total, other.StoredCaches), "0 []")
	must.Lack(t, fmt.Sprint(other.Coverage.Notes), last.ID())

	page := must.Get(r.SearchExposure(t.Context(), Query{Package: "bad@1.0.0", Limit: 2}))
	page = must.Get(r.SearchExposure(t.Context(), Query{Package: "bad@1.0.0", Cursor: page.Next}))
	must.Equal(t, "the second page", fmt.Sprint(page.Total, " ", routes(page), page.Next), "4 child<fetcher<fetcher:1 fetcher")
	page = must.Get(r.SearchExposure(t.Context(), Query{Package: "bad@1.0.0", Commit: "0005"}))
	must.Equal(t, "through jobs that a filter leaves out", routes(page), "grandchild<child<fetcher:2")

	r.remove("fetcher", ledger.Events)
	e = r.exposure("bad@1.0.0")
	must.Equal(t, "without the ancestor", routes(e)+gapsOf(e.Coverage), running+"[unsealed cache_unknown] grandchild[cache_unknown] child[cache_unknown]")
	must.Contain(t, fmt.Sprint(e.Coverage.Notes), last.ID())
}

func TestExposureThroughOldRecordsAndBlindJobs(t *testing.T) {
	r := newRig(t)
	r.add("early", restored("", "c1"))
	r.add("old", bad, saved("", "c1"))
	r.add("heir", restored("", "c1"), saved("", "c2"))
	r.add("new", restored("g", "c2"))
	elsewhere := r.job("elsewhere")
	elsewhere.RepositoryID = 2
	r.addJob(elsewhere, restored("", "c1"))
	r.add("blind", passedTLS("a.test", 1), saved("g1", "c3"))
	r.add("after", restored("g1", "c3"))
	r.add("stray", restored("g9", "c3"))
	r.storeCache("c2")
	e := r.exposure("bad")
	must.Equal(t, "routes", routes(e), "new<heir<old:2~ heir<old<old:1~ old")
	must.Equal(t, "gaps", gapsOf(e.Coverage), "stray[cache_unknown] elsewhere[cache_unknown] early[cache_unknown] after[cache_unseen] blind[tls_passed_through]")
	must.Equal(t, "the stored cache's saver", e.StoredCaches[0].SavedBy.Job, "heir")
}

func TestWhatFollowedAFetch(t *testing.T) {
	r := newRig(t)
	withKey := func(id int64) event.Request {
		return event.Request{ID: id, Connection: 3, Host: "api.test", Credential: "deploy"}
	}
	r.add("job", deniedLookup("before.test"), passedTLS("done.test", 1), opened(2, "kept.test", false), opened(3, "api.test", true), exchange(withKey(4), 10),
		opened(8, "hung.test", false),
		bad,
		exchange(withKey(5), 100), exchange(withKey(6), 100), closed(event.Closed{ID: 3, BytesUp: 210, Address: "192.0.2.1:443"}), deniedLookup("evil.test"),
		closed(event.Closed{ID: 2, BytesUp: 1000}), printed("hello"), records.Blob(event.Artifacts, []byte("tar")))
	r.remove("job", ledger.Artifacts)
	after := r.exposure("bad").Jobs[0].After
	must.Equal(t, "hosts", fmt.Sprint(after.Hosts), "[kept.test (allowed) api.test (allowed) evil.test (denied) hung.test (allowed)]")
	must.Equal(t, "sent and denied", fmt.Sprint(after.BytesUp, after.Hosts[1].BytesUp, after.Denials), "1200 200 1")
	must.Equal(t, "credentials", fmt.Sprint(after.Credentials), "[{deploy api.test 2}]")
	must.Equal(t, "files", fmt.Sprintf("%.4v", after.Files), "[{log 0005 2cf2 true} {arti 0003 90ae false}]")

	r.edit(r.dir("job").Events(), "evil.test", "good.test")
	e := r.exposure("bad")
	must.Equal(t, "after an edit", e.Jobs[0].After, nil)
	must.Contain(t, gapsOf(e.Coverage), "job[seal_mismatch")
}
