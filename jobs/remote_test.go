package jobs

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func TestAWorkerRunsJobsOverTheLink(t *testing.T) {
	r := newLinked(t, "")
	w := r.dial("one", "").work()
	r.expect(r.open(1, "first", "second").HeadSHA, "test=success")
	lease := store.Lease{Job: r.lastJob().ID, Attempt: 1}
	must.Contain(t, r.sealedEvents(lease), `"conclusion":"success"`, `"teardown":{"confirmed":true}`)
	must.Equal(t, "log", r.logOf(lease), "==> first\nfirst\n==> second\nsecond\n")

	r.open(2, "wait")
	must.Eventually(t, "the start", func() bool { return w.fake.running.Load() == 1 })
	must.Do(t, r.store.Cancel(t.Context(), r.lastJob().ID))
	r.expect(r.lastJob().HeadSHA, "test=cancelled")
}

func TestAnAssignmentHasWhatItsJobNeedsAndNoOthersSecret(t *testing.T) {
	secrets := t.TempDir()
	route := func(name, repository string) string {
		return fmt.Sprintf("%s: {secret_file: %s, host: api.example.test, methods: [GET], paths: [/**], repositories: [%s]}",
			name, must.Write(t, secrets+"/"+name, "the-secret-of-"+name), repository)
	}
	r := newLinked(t, "limits: {console: 8KiB}\ncredentials: {"+route("ours", "acme/app")+", "+route("theirs", "acme/lib")+"}")
	w := r.dial("one", "")
	r.open(1, "a fork's")
	must.Equal(t, "a fork's credentials", len(w.take().spec.Handed.Credentials), 0)

	before := r.base
	r.setDefault("jobs: {test: {cache: [/opt/cache], steps: [{run: make}]}}")
	r.send("push", r.repo.PushPayload("refs/heads/main", before, maintainer))
	a := w.take()
	handed := a.spec.Handed
	must.Equal(t, "credentials", fmt.Sprint(a.spec.Credentials, len(handed.Credentials), handed.Credentials[0].Reveal()), "[ours] 1the-secret-of-ours")
	must.Equal(t, "control's settings", fmt.Sprintln(handed.Ceiling, handed.GitHub, handed.Limits.Console), "* "+r.config.GitHub.URL+" 8KiB\n")
	must.Equal(t, "the cache", fmt.Sprint(a.spec.Cache.Scope), fmt.Sprint(cacheScope(r.lastJob())))
	must.Equal(t, "it saves", a.spec.Cache.Scope.Saves, true)
	must.Equal(t, "its id", a.spec.Variables["FIREBREAK_JOB_ID"], a.lease.Job)

	must.Do(t, os.Remove(secrets+"/ours"))
	before = r.base
	r.setDefault(job("without its secret"))
	r.send("push", r.repo.PushPayload("refs/heads/main", before, maintainer))
	w.work()
	must.Eventually(t, "the job's end", func() bool { return r.lastJob().State == store.Completed })
	must.Contain(t, r.lastJob().Outcome.Message, "credentials.ours.secret_file")
	must.Equal(t, "jobs that ran", len(w.fake.specs()), 0)
}

func TestAWorkersOwnEgressClosesThePage(t *testing.T) {
	r := newLinked(t, "")
	w := r.dial("one", "egress: {resolve: {mirror.test: 10.0.0.5}}")
	r.open(1, "make")
	lease := w.take().lease
	must.Get(r.attempt(lease)).publishing.Wait()
	for _, host := range []string{"a.test", "mirror.test"} {
		must.Do(t, w.events(t.Context(), lease, event.Event{Connection: &event.Connection{Host: host, Port: 443, Verdict: event.Allowed}}))
		must.Equal(t, "public after "+host, r.isForAnyone(lease.Job), host == "a.test")
	}
}

func TestEventsArriveOnceAndInOrderThoughRepliesAreLost(t *testing.T) {
	r := newLinked(t, "")
	w := r.dial("one", "")
	r.open(1, "make")
	lease, ctx := w.take().lease, t.Context()
	var want strings.Builder
	var verdicts sync.WaitGroup
	for i := range 40 {
		if i%8 == 0 {
			w.breakAfter.Store(1)
		}
		line := fmt.Sprintln(i, strings.Repeat("x", i*i*200))
		want.WriteString(line)
		must.Do(t, w.events(ctx, lease, printed(line)))
		verdicts.Go(func() {
			name := fmt.Sprintf("host-%d.test", i)
			err := w.events(ctx, lease, event.Event{Lookup: &event.Lookup{Host: name, Verdict: event.Allowed}})
			if stored, _ := os.ReadFile(r.folderOf(lease).Events()); err != nil || !strings.Contains(string(stored), name) {
				t.Errorf("%s is not on the record as its call returns: %v", name, err)
			}
		})
		if i%8 == 7 {
			verdicts.Wait()
		}
	}
	must.Do(t, w.events(ctx, lease, printed("the end\n")))
	w.breakAfter.Store(1)
	must.Do(t, w.finish(ctx, lease, passed))
	w.breakAfter.Store(1)
	must.Do(t, w.release(ctx, lease, event.Teardown{Confirmed: true}))

	stored := r.sealedEvents(lease)
	must.Equal(t, "lookups", strings.Count(stored, `"lookup"`), 40)
	must.Contain(t, stored, `"conclusion":"success"`, `"teardown"`)
	must.Equal(t, "the log is as it was printed", r.logOf(lease) == want.String()+"the end\n", true)
}

func TestOutputWaitsWhileControlIsAway(t *testing.T) {
	r := newLinked(t, "")
	w := r.dial("one", "")
	r.open(1, "make")
	lease := w.take().lease
	w.cut()
	piece, taken := printed(strings.Repeat("x", 1<<20)), 0
	for ; taken < 16; taken++ {
		impatient, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		err := w.events(impatient, lease, piece)
		if cancel(); err != nil {
			break
		}
	}
	must.Equal(t, "bounded", taken <= maxQueued>>20, true)
	w.mend()
	must.Do(t, w.finish(t.Context(), lease, passed))
	must.Equal(t, "the log", len(r.logOf(lease)), taken<<20)
}

func TestEventsWaitForTheDatabase(t *testing.T) {
	r := newLinked(t, "")
	w := r.dial("one", "egress: {resolve: {mirror.test: 10.0.0.5}}")
	r.open(1, "make")
	lease, ctx := w.take().lease, t.Context()
	must.Get(r.attempt(lease)).publishing.Wait()
	db := must.Get(sql.Open("sqlite", r.config.StateDir+"/firebreak.db?_pragma=busy_timeout(20000)"))
	defer db.Close()
	must.Get(db.ExecContext(ctx, `CREATE TRIGGER away BEFORE UPDATE ON attempts BEGIN SELECT RAISE(FAIL, 'the database is away'); END`))
	inside := event.Event{Connection: &event.Connection{Host: "mirror.test", Port: 443, Verdict: event.Allowed}}
	_, err := link.EventsRoute.Call(ctx, w.node, link.Batch{Lease: link.Lease(lease), Events: encoded(inside), Inside: true})
	must.Fail(t, err, "the database is away")
	must.Lack(t, string(must.Get(os.ReadFile(r.folderOf(lease).Events()))), "mirror.test")

	recorded := make(chan error)
	go func() { recorded <- w.events(ctx, lease, inside) }()
	must.Get(db.ExecContext(ctx, `DROP TRIGGER away`))
	must.Do(t, errors.Join(<-recorded, w.finish(ctx, lease, passed), w.release(ctx, lease, event.Teardown{Confirmed: true})))
	must.Contain(t, r.sealedEvents(lease), "mirror.test", `"conclusion":"success"`, `"teardown"`)
}

func TestSourceOutlastsALostConnection(t *testing.T) {
	r := newLinked(t, "")
	w := r.dial("one", "")
	content := make([]byte, 1<<20)
	_, _ = rand.Read(content)
	r.announce(must.Get(r.repo.Push(1, r.base, files{jobfile.Name: job("make"), "large": string(content)})), "opened")
	lease := w.take().lease
	var direct, remote bytes.Buffer
	must.Do(t, r.source(t.Context(), lease, &direct))
	w.breakAfter.Store(300 << 10)
	must.Do(t, w.source(t.Context(), lease, &remote))
	must.Equal(t, "the connection was lost", w.breakAfter.Load() <= 0, true)
	must.Equal(t, "the same pack", direct.Len() > len(content) && bytes.Equal(direct.Bytes(), remote.Bytes()), true)

	again := &resumed{to: io.Discard, sent: sha256.New(), again: sha256.New()}
	must.Get(again.Write([]byte("one order")))
	again.behind = again.size
	_, err := again.Write([]byte("order one, and more"))
	must.Equal(t, "another pack", err, errOtherPack)
}

func TestAClaimWhoseAnswerIsLostCostsNothing(t *testing.T) {
	r := newLinked(t, "")
	w := r.dial("one", "")
	_, err := link.RecallRoute.Call(t.Context(), w.node, link.Recall{ID: "late"})
	must.Equal(t, "a claim that never came", link.CodeOf(err), link.NoJob)
	r.open(1, "make")
	_, err = link.ClaimRoute.Call(t.Context(), w.node, link.Claim{ID: "late"})
	must.Equal(t, "and then does", link.CodeOf(err), link.NoJob)

	w.deaf.Store(true)
	go func() {
		pollUntil(t.Context(), func() bool { return r.lastJob().State == store.Running })
		w.mend()
	}()
	must.Equal(t, "the attempt", w.take().lease.Attempt, 1)
	must.Equal(t, "the answer was lost", w.lost.Load() > 0, true)
}

func TestAJobThatNoWorkerBeginsGoesBackWithoutAFault(t *testing.T) {
	r := newLinked(t, "", func(d *desk) { d.pickupTime = 0 })
	r.open(1, "make")
	r.dial("one", "").take()
	must.Eventually(t, "the job to be queued", func() bool { return r.lastJob().State == store.Queued })
	must.Equal(t, "faults", r.lastJob().Faults, 0)
}

func TestTheReasonForNoJobSurvivesTheWire(t *testing.T) {
	r := newLinked(t, "", func(d *desk) { d.claimWait = 50 * time.Millisecond })
	w := r.dial("one", "")
	w.client.Next(t.Context())
	cutShort, cancel := context.WithCancel(t.Context())
	cancel()
	for _, ctx := range []context.Context{t.Context(), cutShort} {
		_, err := w.claim(ctx, room{})
		must.Equal(t, "with an empty queue", errors.Is(err, store.ErrNoJob) && !errors.Is(err, errNoRoom), true)
	}
	r.open(1, "make")
	must.Eventually(t, "no room", func() bool {
		_, err := w.claim(t.Context(), room{busy: true})
		return errors.Is(err, errNoRoom)
	})
}

func TestAWorkerThatIsCutOffStopsItsJobsAndReportsNothingOfThem(t *testing.T) {
	r := newLinked(t, "")
	w := r.dial("one", "").work()
	pr := r.open(1, "wait", "after")
	first := store.Lease{Job: r.lastJob().ID, Attempt: 1}
	must.Eventually(t, "the step", func() bool {
		log, _ := os.ReadFile(r.folderOf(first).Log())
		return bytes.HasSuffix(log, []byte("\nwait\n"))
	})
	w.cut()
	must.Get(w.held(first)).expiry.Reset(time.Second)
	must.Eventually(t, "the worker to let go", func() bool {
		_, holds := w.leases.Load(first)
		return w.fake.running.Load() == 0 && !holds
	})
	must.Do(t, r.expireLeases(t.Context(), true))
	w.mend()
	w.fake.release <- struct{}{}
	r.expect(pr.HeadSHA, "test=success")
	must.Equal(t, "attempts", r.lastJob().Attempt, 2)
	must.Lack(t, r.sealedEvents(first), `"teardown"`, `"step_finished"`)
}

func TestARevokedWorkersJobsAreRetriedElsewhere(t *testing.T) {
	r := newLinked(t, "")
	one := r.dial("one", "").work()
	pr := r.open(1, "wait")
	must.Eventually(t, "the start", func() bool { return one.fake.running.Load() == 1 })
	other := r.dial("other", "").work()
	_, _, err := r.registry.Revoke(t.Context(), "one")
	must.Do(t, err)
	must.Eventually(t, "the move", func() bool { return one.fake.running.Load() == 0 && other.fake.running.Load() == 1 })
	other.fake.release <- struct{}{}
	r.expect(pr.HeadSHA, "test=success")
	job := r.lastJob()
	must.Equal(t, "faults", job.Faults, 0)
	must.Contain(t, r.sealedEvents(store.Lease{Job: job.ID, Attempt: 1}), `"worker":"one"`, "the worker one was revoked")
	must.Contain(t, r.sealedEvents(store.Lease{Job: job.ID, Attempt: 2}), `"worker":"other"`)
}

func TestAWorkerPassesOverNodesThatAreDeadAndTakesHints(t *testing.T) {
	r := newLinked(t, "")
	silent, refusing := newCable(t, r.address), newCable(t, r.address)
	silent.cut()
	must.Do(t, refusing.Close())
	w := r.dial("one", "", "http://"+silent.Addr().String(), "http://"+refusing.Addr().String())
	for range 3 {
		must.Equal(t, "the next node", w.client.Next(t.Context()), w.node)
	}
	w.work()
	r.hintsOf("one") <- []machine.Shape{{Image: "default", CPUs: 3, Memory: units.GiB}}
	must.Eventually(t, "the hint", func() bool {
		w.fake.mu.Lock()
		defer w.fake.mu.Unlock()
		return len(w.fake.expected) > 0
	})
	r.expect(r.open(1, "make").HeadSHA, "test=success")
}
