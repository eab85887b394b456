package jobs

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/cache"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func cachingJob(command string) string {
	return fmt.Sprintf("jobs: {test: {cache: [/a], steps: [{run: %q}]}}", command)
}

func TestA22OnlyTheDefaultBranchsTipSavesTheCache(t *testing.T) {
	r := newRig(t, "")
	seen := 0
	expect := func(what, want string) {
		t.Helper()
		r.settle()
		specs := r.machines.specs()
		must.Equal(t, "runs by "+what, len(specs), seen+1)
		seen = len(specs)
		scope, last := specs[seen-1].Cache.Scope, r.lastJob()
		must.Equal(t, "the key of "+what, scope.Key, cache.Key{RepositoryID: last.RepositoryID, Job: "test"})
		must.Equal(t, "the place in line of "+what, scope.Planned, last.Created)
		must.Equal(t, what, fmt.Sprint("trusted ", scope.Trusted, ", saves ", scope.Saves), want)
	}
	push := func(ref string, sender fakegithub.User) string {
		commit := r.commit(ref, cachingJob(fmt.Sprint(seen)))
		r.send("push", r.repo.PushPayload(ref, r.base, sender))
		return commit
	}
	const saves, reads, untrusted = "trusted true, saves true", "trusted true, saves false", "trusted false, saves false"

	r.base = push("refs/heads/main", maintainer)
	first := r.base
	expect("the default branch", saves)
	r.press("rerequested", r.check(first, "test"), maintainer)
	expect("its tip, run again", saves)
	pr := r.push(1, cachingJob("fork"))
	pr.HeadBranch = "main"
	r.announce(pr, "opened")
	expect("a fork's branch with the default's name", untrusted)
	pr = r.push(2, cachingJob("fork"))
	pr.HeadSHA = first
	r.announce(pr, "opened")
	expect("a fork at the very tip", untrusted)
	push("refs/heads/bump", stranger)
	expect("a bot's branch", untrusted)
	push("refs/tags/main", maintainer)
	expect("a tag with the default branch's name", reads)
	push("refs/heads/next", maintainer)
	expect("a maintainer's branch", reads)
	must.Get(r.repo.Git("update-ref", "refs/heads/main", "refs/heads/next"))
	r.send("push", r.repo.PushPayload("refs/heads/main", r.base, maintainer))
	expect("a fast-forward to that", saves)
	r.press("rerequested", r.check(first, "test"), maintainer)
	expect("an older commit, run again", reads)
}

func TestA19ACommitGetsOnlyTheDefaultBranchsCachedPaths(t *testing.T) {
	const trusted = "jobs: {test: {cache: [/a, /b], steps: [{run: x}]}, plain: {steps: [{run: x}]}}"
	const asked = "{cache: [/b, /c], steps: [{run: x}]}"
	var got []string
	for _, job := range decideOn(trusted, "jobs: {test: "+asked+", plain: "+asked+", new: "+asked+"}") {
		got = append(got, fmt.Sprint(job.Name, job.Plan.Work.Cache, job.Plan.Cache.Size, " ", cacheScope(job) != nil))
		must.Contain(t, fmt.Sprint(job.Plan.Notes), "not cached until the default branch lists them", "/c")
	}
	must.Equal(t, "jobs", strings.Join(got, ", "), "test[/b] 4GiB true, plain[] 0B false, new[] 0B false")

	for name, want := range map[jobfile.Event]bool{jobfile.Push: true, jobfile.PullRequest: false, jobfile.MergeGroup: false} {
		f, c := factsOf(trusted, trusted), testConfig()
		f.Trigger, f.tip = store.Trigger{Commit: store.Commit{HeadSHA: "a"}, Event: name, Branch: "main", DefaultBranch: "main", Trust: store.Trusted}, "a"
		jobs, _ := decide(f, c)
		must.Equal(t, string(name)+" saves", jobs[0].Plan.Cache.Saves, want)
		c = must.Get(config.Parse("firebreak.yml", "/", []byte("limits: {cache: off}")))
		jobs, _ = decide(f, c)
		must.Equal(t, "with caches off", jobs[0].Plan.Cache, jobfile.CacheTerms{})
	}
}

func TestACachesDriveCountsAgainstTheDisk(t *testing.T) {
	r := newRig(t, "limits: {cache: 100GiB}")
	r.setDefault(cachingJob("make"))
	r.machines.disk.Store(int64(150 * units.GiB))
	r.await(r.announce(r.push(1, cachingJob("wait")), "opened"), "in_progress")
	r.announce(r.push(2, cachingJob("make")), "opened")
	must.Eventually(t, "the second job to wait or run", func() bool { return r.lastJob().WaitsFor != "" || r.lastJob().Attempt > 0 })
	must.Equal(t, "it waits for", r.lastJob().WaitsFor, store.WantDisk)
	r.machines.release <- struct{}{}
	r.settle()
	must.Equal(t, "jobs that ran", len(r.machines.specs()), 2)
}

// cacheRig takes a job's cache through all that the host does with it, with the test in the guest's place.
type cacheRig struct {
	t    *testing.T
	host *machine.Host
}

func newCacheRig(t *testing.T, egress string) cacheRig {
	c := must.Get(config.Parse("firebreak.yml", t.TempDir(), []byte("state_dir: state\negress: {"+egress+"}")))
	must.Do(t, os.MkdirAll(c.StateDir+"/vms", 0o700))
	return cacheRig{t, &machine.Host{Config: c}}
}

var testKey = cache.Key{RepositoryID: 1, Job: "test"}

func cachedSpec(scope cache.Scope) jobfile.Spec {
	scope.Key, scope.Planned = testKey, time.Now()
	return jobfile.Spec{Work: jobfile.Work{Cache: []string{"/a"}}, Cache: jobfile.CacheTerms{Size: units.MiB, Scope: &scope}}
}

func (r cacheRig) start(scope cache.Scope, access machine.Access) *jobCache {
	c := &jobCache{}
	c.plan(r.t.Context(), r.host, cachedSpec(scope), access, func(event.Event) {})
	c.drive = cache.Drive{File: must.Get(os.CreateTemp(r.host.Config.StateDir, "drive")), Size: c.size}
	r.t.Cleanup(c.release)
	must.Get(c.drive.WriteAt([]byte("new"), int64(c.size)-3))
	c.restore(r.t.Context())
	c.closed = scope.Saves
	return c
}

var (
	trunk  = cache.Scope{Trusted: true, Saves: true}
	passed = event.Outcome{Conclusion: event.Success}
)

func (r cacheRig) forkGets() event.CacheState {
	return r.start(cache.Scope{}, machine.Access{}).start.State
}

func TestA22WhatMakesACachePrivate(t *testing.T) {
	const inside = "resolve: {pinned.test: 10.0.0.5}, private: {'*.corp.example.test': 10.1.0.0/16}"
	connection := func(host string, verdict event.Verdict) event.Event {
		return event.Event{Connection: &event.Connection{Host: host, Port: 443, Verdict: verdict}}
	}
	for _, c := range []struct {
		what, egress string
		access       machine.Access
		event        event.Event
		want         event.CacheState
	}{
		{"a public host", inside, machine.Access{Registries: make([]preset.Registry, 1)}, connection("public.test", event.Allowed), event.CacheHit},
		{"a pinned name that was denied", inside, machine.Access{}, connection("pinned.test", event.Denied), event.CacheHit},
		{"a pinned name", inside, machine.Access{}, connection("pinned.test", event.Allowed), event.CacheWithheld},
		{"a private name", inside, machine.Access{}, connection("a.corp.example.test", event.Allowed), event.CacheWithheld},
		{"a link to one", inside, machine.Access{}, event.Event{Request: &event.Request{Host: "pinned.test", Port: 443, Verdict: event.Allowed}}, event.CacheWithheld},
		{"an upstream proxy", "proxy: proxy.example.test", machine.Access{}, connection("public.test", event.Allowed), event.CacheWithheld},
		{"the operator's mirror", "", machine.Access{Mirrors: make([]preset.Registry, 1)}, event.Event{}, event.CacheWithheld},
		{"an unused credential", "", machine.Access{Credentials: credential.Set{{Binding: credential.Binding{Name: "a"}}}}, event.Event{}, event.CacheWithheld},
	} {
		r := newCacheRig(t, c.egress)
		job := r.start(trunk, c.access)
		must.Do(t, job.watch(r.host.Config.Egress, func(event.Event) error { return nil })(c.event))
		job.save(t.Context(), passed)
		must.Equal(t, "a fork, after "+c.what, r.forkGets(), c.want)

		// The next job is given nothing. It passes on the mark, or else none of the files.
		next := r.start(trunk, machine.Access{})
		next.save(t.Context(), passed)
		if c.access.Credentials != nil {
			must.Equal(t, "the job that has lost the credential", next.start.State, event.CacheWithheld)
			c.want = event.CacheHit
		}
		must.Equal(t, "a fork, a generation after "+c.what, r.forkGets(), c.want)
	}
}

func TestA22OnlyAJobThatPassesAndMaySaveChangesTheStore(t *testing.T) {
	r := newCacheRig(t, "")
	for _, conclusion := range []event.Conclusion{event.Failure, event.TimedOut, event.Cancelled, event.Error} {
		r.start(trunk, machine.Access{}).save(t.Context(), event.Outcome{Conclusion: conclusion})
		must.Equal(t, "after "+string(conclusion), r.forkGets(), event.CacheMiss)
	}
	stopped, stop := context.WithCancel(t.Context())
	stop()
	r.start(trunk, machine.Access{}).save(stopped, passed)
	must.Equal(t, "after a late cancellation", r.forkGets(), event.CacheMiss)

	r.start(trunk, machine.Access{}).save(t.Context(), passed)
	r.start(cache.Scope{Trusted: true}, machine.Access{}).drop(t.Context())
	must.Equal(t, "after a reader has called it broken", r.forkGets(), event.CacheHit)
	r.start(trunk, machine.Access{}).drop(t.Context())
	must.Equal(t, "after a writer has", r.forkGets(), event.CacheMiss)
}

func TestAJobThatFitsOnlyWithoutItsCacheRunsWithout(t *testing.T) {
	spec, c, said := cachedSpec(trunk), jobCache{}, ""
	spec.Cache.Size = 1 << 60
	c.plan(t.Context(), newCacheRig(t, "").host, spec, machine.Access{}, func(e event.Event) { said = fmt.Sprint(*e.Cache) })
	must.Equal(t, "the drive", c.size, 0)
	must.Contain(t, said, "off", "no room", "limits.cache")
}

func TestAHitNamesTheGenerationThatWasSaved(t *testing.T) {
	r := newCacheRig(t, "")
	var last string
	for range 3 {
		c := r.start(trunk, machine.Access{})
		must.Equal(t, "the generation restored", c.start.Generation, last)
		c.emit = func(e event.Event) {
			must.Equal(t, "the generation saved is a new one", e.Cache.Generation != "" && e.Cache.Generation != last, true)
			last = e.Cache.Generation
		}
		c.save(t.Context(), passed)
	}
	must.Equal(t, "the generation stored", must.Get(machine.Caches(r.host.Config).List())[0].Generation(), last)
}
