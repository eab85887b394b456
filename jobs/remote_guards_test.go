package jobs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// These tests call the routes themselves, as a worker would that does not keep to its own side's rules.

func encoded(events ...event.Event) (all []json.RawMessage) {
	for _, e := range events {
		all = append(all, must.Get(json.Marshal(e)))
	}
	return all
}

// isRefused tries each call about a lease, but for those that are named.
func (w *dialled) isRefused(what string, lease store.Lease, but ...string) {
	t, l := w.rig.t, link.Lease(lease)
	t.Helper()
	ctx := t.Context()
	var pack bytes.Buffer
	got := map[string]error{"source": link.SourceRoute.Call(ctx, w.node, l, &pack)}
	_, got["renew"] = link.RenewRoute.Call(ctx, w.node, l)
	_, got["events"] = link.EventsRoute.Call(ctx, w.node, link.Batch{Lease: l, Events: encoded(printed("forged"))})
	_, got["finish"] = link.FinishRoute.Call(ctx, w.node, link.Finish{Lease: l, Outcome: event.Outcome{Conclusion: event.Failure, Message: "forged"}})
	_, got["release"] = link.ReleaseRoute.Call(ctx, w.node, link.Release{Lease: l, Teardown: event.Teardown{Error: "forged"}})
	for _, call := range but {
		delete(got, call)
	}
	for call, err := range got {
		if !errors.Is(err, store.ErrStale) {
			t.Errorf("%s of %s: got %v, want a stale lease", call, what, err)
		}
	}
	must.Equal(t, "bytes of the source of "+what, pack.Len(), 0)
}

func TestAWorkerIsRefusedEveryJobThatItHasNotLeased(t *testing.T) {
	r := newLinked(t, "")
	w, other, ctx := r.dial("one", ""), r.dial("other", ""), t.Context()
	end := func(w *dialled, l store.Lease, outcome event.Outcome) {
		t.Helper()
		must.Do(t, errors.Join(w.events(ctx, l, printed("honest\n")), w.finish(ctx, l, outcome), w.release(ctx, l, event.Teardown{Confirmed: true})))
		must.Lack(t, r.sealedEvents(l)+r.logOf(l), "forged")
	}
	r.open(1, "make")
	id := r.lastJob().ID
	w.isRefused("a job that there is not", store.Lease{Job: "none", Attempt: 1})
	w.isRefused("a queued job", store.Lease{Job: id})
	w.isRefused("a queued job's next attempt", store.Lease{Job: id, Attempt: 1})

	first := w.take().lease
	var pack bytes.Buffer
	must.Do(t, w.source(ctx, first, &pack))
	must.Equal(t, "its own source", strings.HasPrefix(pack.String(), "PACK"), true)
	other.isRefused("another worker's job", first)
	must.Do(t, r.expireLeases(ctx, true))
	w.isRefused("a lease that was taken back", first)

	second := w.take().lease
	w.isRefused("its own earlier attempt", first)
	end(w, second, event.Fault(event.CauseInterrupted, "shut down"))
	third := other.take().lease
	w.isRefused("its job, once another has it", third)
	end(other, third, passed)
	w.isRefused("another's finished job", third)
	// The answer to a release may have been lost, so for a while that can be said again, to no effect.
	other.isRefused("its own finished job", third, "release")
	must.Lack(t, r.sealedEvents(third), "forged")
	must.Equal(t, "the outcome", *r.lastJob().Outcome, passed)

	r.open(2, "make")
	inside := must.Get(r.claim(ctx, room{})).lease
	w.isRefused("a job of control's own worker", inside)
}

func TestALeaseThatHasRunOutIsRefusedBeforeTheDatabaseNotices(t *testing.T) {
	r := newLinked(t, "")
	w := r.dial("one", "")
	for number, age := range []func(*holding){
		func(h *holding) { h.renewed.set(time.Now().Add(-store.LeaseTime - time.Second)) },
		func(h *holding) { h.latest = time.Now() }, // however often it is renewed
	} {
		r.open(number+1, "make")
		lease := w.take().lease
		r.desk.mu.Lock()
		age(r.desk.accounts["one"].held[lease])
		r.desk.mu.Unlock()
		w.isRefused("a lease that has run out", lease)
	}
}

func TestAJobWhoseEventsWereRefusedOrAreMissingCannotPass(t *testing.T) {
	r := newLinked(t, "limits: {console: 1KiB}")
	w, ctx := r.dial("one", ""), t.Context()
	many := make([]event.Event, link.MaxBatch+1)
	for i := range many {
		many[i] = printed("forged")
	}
	cases := []struct {
		batch link.Batch
		want  string
	}{
		{link.Batch{Events: encoded(printed("forged"), event.Event{Finished: &passed})}, "only control writes"},
		{link.Batch{Events: encoded(event.Event{Console: &event.Console{Data: make([]byte, 1025)}})}, "limits.console"},
		{link.Batch{First: 1, Events: encoded(printed("forged"))}, "control has 0 of the job's events"},
		{link.Batch{First: -1, Events: encoded(printed(""), printed("forged"))}, "control has 0 of the job's events"},
		{link.Batch{Events: encoded(many...)}, "refuses 1025"},
		{link.Batch{}, "control has 0 of the job's 1 events"},
	}
	for i, c := range cases {
		if i%2 == 0 {
			r.open(i+1, "make") // it is tried twice
		}
		lease := w.take().lease
		c.batch.Lease = link.Lease(lease)
		finish := link.Finish{Lease: c.batch.Lease, Outcome: passed}
		if c.batch.Events == nil {
			finish.Events = 1
		} else {
			_, err := link.EventsRoute.Call(ctx, w.node, c.batch)
			must.Fail(t, err, c.want)
			_, err = link.EventsRoute.Call(ctx, w.node, link.Batch{Lease: c.batch.Lease, Events: encoded(printed("forged"))})
			must.Fail(t, err, c.want)
		}
		must.Get(link.FinishRoute.Call(ctx, w.node, finish))
		must.Get(link.ReleaseRoute.Call(ctx, w.node, link.Release{Lease: c.batch.Lease, Teardown: event.Teardown{Confirmed: true}}))
		stored := r.sealedEvents(lease)
		must.Contain(t, stored, `"conclusion":"error","cause":"record"`, c.want)
		must.Lack(t, stored+r.logOf(lease), `"teardown"`, "forged")
	}
}

func TestAWorkersOutcomeAndClockAreChecked(t *testing.T) {
	r := newLinked(t, "")
	w, ctx := r.dial("one", ""), t.Context()
	r.open(1, "make")
	lease := w.take().lease
	for _, year := range []int{1999, 2999} {
		must.Do(t, w.events(ctx, lease, event.Event{Time: time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC), Limit: &event.Limit{}}))
	}
	_, err := link.FinishRoute.Call(ctx, w.node, link.Finish{Lease: link.Lease(lease), Events: 2, Outcome: event.Outcome{Conclusion: event.Skipped}})
	must.Fail(t, err, "no conclusion")
	must.Do(t, w.finish(ctx, lease, event.Outcome{Conclusion: event.Failure}))
	must.Get(link.FinishRoute.Call(ctx, w.node, link.Finish{Lease: link.Lease(lease), Events: 2, Outcome: passed}))
	must.Do(t, w.release(ctx, lease, event.Teardown{Confirmed: true}))
	must.Equal(t, "the first word", r.lastJob().Outcome.Conclusion, event.Failure)
	must.Lack(t, r.sealedEvents(lease), `"1999-`, `"2999-`)
}

func TestAWorkerCannotHoardTheQueue(t *testing.T) {
	r := newLinked(t, "jobs: {max_running: 1}", func(d *desk) { d.claimWait = 50 * time.Millisecond })
	w, ctx := r.dial("one", ""), t.Context()
	var jobs []string
	for i := range 4 {
		jobs = append(jobs, fmt.Sprintf("j%d: %s", i, steps("make")))
	}
	r.announce(r.push(1, "jobs: {"+strings.Join(jobs, ", ")+"}"), "opened")
	getsNone := func(when string) {
		t.Helper()
		_, err := w.claim(ctx, room{})
		must.Equal(t, "no job "+when, errors.Is(err, store.ErrNoJob), true)
	}
	first := w.take().lease
	getsNone("beside one")
	_, err := link.ReleaseRoute.Call(ctx, w.node, link.Release{Lease: link.Lease(first)})
	must.Fail(t, err, "before it has finished")
	must.Do(t, w.finish(ctx, first, passed))
	must.Do(t, w.finish(ctx, w.take().lease, passed))
	getsNone("while two records are open")
	r.dial("other", "").take()
	must.Do(t, w.release(ctx, first, event.Teardown{Confirmed: true}))
	w.take()
}

func TestAWorkerCannotHaveAJobRetriedForEver(t *testing.T) {
	r := newLinked(t, "")
	w, ctx := r.dial("one", ""), t.Context()
	r.open(1, "make")
	for range freeAttempts + 2 {
		lease := w.take().lease
		must.Do(t, errors.Join(w.finish(ctx, lease, event.Fault(event.CauseInterrupted, "again")), w.release(ctx, lease, event.Teardown{Confirmed: true})))
	}
	must.Equal(t, "state", r.lastJob().State, store.Completed)
}
