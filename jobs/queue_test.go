package jobs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func (r *rig) awaitText(sha, text string) {
	r.t.Helper()
	r.awaitThat(sha, "test", "showing "+text, func(c fakegithub.Check) bool { return strings.Contains(c.Output.Title+c.Output.Summary, text) })
}

func TestAJobIsAdmittedByWhatIsFreeAndSaysWhyItWaits(t *testing.T) {
	for why, limit := range map[string]func(*rig){
		"jobs.max_running":     func(r *rig) { r.config.Jobs.MaxRunning = 1 },
		"jobs.capacity.cpus":   func(r *rig) { r.machines.cpus = 3 },
		"jobs.capacity.memory": func(r *rig) { r.machines.memory = 3 * units.GiB },
		"space for its disk":   func(r *rig) { r.machines.disk.Store(int64(12 * units.GiB)) },
		"":                     func(*rig) {},
	} {
		t.Run(why, func(t *testing.T) {
			r := newStoppedRig(t, "")
			limit(r)
			r.start()
			r.await(r.open(1, "wait"), "in_progress")
			second, most := r.open(2, "x"), int32(1)
			if why == "" {
				r.await(second, "completed")
				most = 2
			} else {
				r.awaitText(second.HeadSHA, why)
				r.awaitText(r.open(3, "x").HeadSHA, "its turn has not come")
			}
			r.machines.release <- struct{}{}
			r.expect(second.HeadSHA, "test=success")
			must.Equal(t, "most jobs at once", r.machines.most.Load(), most)
		})
	}
}

func TestAJobLargerThanTheRunnerIsRefused(t *testing.T) {
	r := newStoppedRig(t, "")
	r.machines.memory = units.GiB
	r.start()
	must.Contain(t, r.await(r.open(1, "x"), "completed").Output.Summary, "this runner has 1GiB for all jobs")
	must.Equal(t, "runs", len(r.machines.specs()), 0)
}

func TestAFloodStarvesNoRepositoryOrAuthor(t *testing.T) {
	r := newRig(t, "jobs: {max_running: 1}")
	r.await(r.open(1, "wait"), "in_progress")
	r.announce(r.push(2, `jobs: {test: {matrix: {n: [1, 2, 3, 4, 5, 6, 7, 8]}, steps: [{run: flood}]}}`), "opened")
	neighbour := r.push(3, job("author"))
	neighbour.Author = maintainer
	r.announce(neighbour, "opened")
	other := must.Get(r.hub.AddRepository("acme/other"))
	content := files{jobfile.Name: job("repository")}
	r.send("pull_request", other.Payload(must.Get(other.Push(1, must.Get(other.Commit("refs/heads/main", "", content)), content))))

	r.machines.release <- struct{}{}
	r.settle()
	var order []string
	for _, spec := range r.machines.specs() {
		order = append(order, spec.Work.Steps[0].Run)
	}
	must.Equal(t, "order", strings.Join(order, " "), "wait repository author"+strings.Repeat(" flood", 8))
}

func TestOneAuthorsFullQueueFailsNoOthersCheck(t *testing.T) {
	r := newRig(t, "jobs: {max_running: 1}\nlimits: {queued_per_author: 1}")
	r.await(r.open(1, "wait"), "in_progress")
	r.open(2, "x")
	own := r.ownPull(r.commit(feature, job("x")))
	own.Number, own.Head = 4, fakegithub.Fork
	must.Contain(t, r.await(r.announce(pullRequest{Number: 3, HeadSHA: own.HeadSHA}, "opened"), "completed").Output.Summary, "limits.queued_per_author")
	r.announce(own, "opened")
	r.machines.release <- struct{}{}
	r.expect(own.HeadSHA, "test=failure test=success")
}

func (t *turns) next(contenders []store.Contender) store.Contender {
	t.see(contenders)
	return t.first(func(*line) bool { return true }).Contender
}

// However others keep the queue full, and whatever new accounts they use, a lane's turn comes.
func TestEveryLaneGetsItsTurn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		repositories, authors := rapid.Int64Range(1, 4).Draw(t, "repositories"), rapid.Int64Range(1, 4).Draw(t, "authors")
		var queue []store.Contender
		var seq int64
		for repository := range repositories {
			for author := range authors {
				seq++
				queue = append(queue, store.Contender{Lane: store.Lane{Repository: repository, Author: author}, Seq: seq, State: store.Queued})
			}
		}
		var turns turns
		since := make([]int64, len(queue))
		for round := range int64(200) {
			next := turns.next(queue)
			turns.took(next.Lane)
			for i := range queue {
				if queue[i] == next {
					seq++
					since[i], queue[i].Seq = round, seq
					if rapid.Bool().Draw(t, "a new account") {
						queue[i].Author = 100 + seq
					}
				} else if round-since[i] > 2*repositories*authors {
					t.Fatalf("%v has waited for %d rounds", queue[i].Lane, round-since[i])
				}
			}
		}
	})
}

func TestWhoeverHasFewerJobsRunningGoesFirst(t *testing.T) {
	hog := store.Lane{Repository: 1, Author: 1}
	for _, other := range []store.Lane{{Repository: 1, Author: 2}, {Repository: 2, Author: 1}} {
		contenders := []store.Contender{{Lane: hog, State: store.Running}, {Lane: hog, Seq: 1, State: store.Queued}, {Lane: other, Seq: 2, State: store.Queued}}
		var turns turns
		turns.next(contenders)
		turns.took(other)
		next := turns.next(contenders)
		must.Equal(t, "next", next.Lane, other)
	}
}

func TestNeeds(t *testing.T) {
	r := newRig(t, "")
	pr := r.announce(r.push(1, `jobs:
  test: {needs: build, steps: [{run: test}]}
  build: {matrix: {n: [1, 2]}, steps: [{run: wait}]}
  last: {needs: test, steps: [{run: last}]}`), "opened")
	r.awaitText(pr.HeadSHA, "it needs build (1), build (2) to pass first")
	r.machines.release <- struct{}{}
	var running store.Job
	must.Eventually(t, "one cell to end and the other to run", func() bool {
		jobs := r.jobs()
		if running = jobs[0]; running.State == store.Completed {
			running, jobs[1] = jobs[1], running
		}
		return running.State == store.Running && jobs[1].State == store.Completed
	})
	must.Do(t, r.store.Cancel(t.Context(), running.ID))
	r.settle()
	must.Contain(t, r.check(pr.HeadSHA, "last").Output.Summary, "it needs test, which did not pass")

	r.press("rerequested", r.check(pr.HeadSHA, running.Name), maintainer)
	r.machines.release <- struct{}{}
	r.settle()
	var order []string
	for _, spec := range r.machines.specs() {
		order = append(order, spec.Work.Steps[0].Run)
	}
	must.Equal(t, "order", fmt.Sprint(order, r.check(pr.HeadSHA, "last").Conclusion), "[wait wait wait test last]success")
}

func TestRunnersFaultIsRetriedOnceAndThenNamed(t *testing.T) {
	r := newRig(t, "")
	flaky := r.await(r.open(1, "flake"), "completed")
	must.Equal(t, "after one fault", flaky.Conclusion, "success")
	must.Contain(t, flaky.Output.Summary, "has failed 1 of")
	broken := r.await(r.open(2, "fault"), "completed")
	must.Equal(t, "after two", broken.Conclusion, "failure")
	must.Contain(t, broken.Output.Title+broken.Output.Summary, "The runner failed (vm lost)", "says nothing about the code")
	r.await(r.open(3, "fail"), "completed")
	must.Equal(t, "runs", len(r.machines.specs()), 5)
}

func TestCancelAndShutdown(t *testing.T) {
	r := newRig(t, "")
	kept, dropped := r.open(1, "wait"), r.open(2, "wait")
	r.await(kept, "in_progress")
	must.Do(t, r.store.Cancel(t.Context(), r.await(dropped, "in_progress").ExternalID))
	must.Equal(t, "conclusion", r.await(dropped, "completed").Conclusion, "cancelled")

	r.stop()
	late := r.push(3, job("x"))
	must.Do(t, r.hub.Send("pull_request", r.repo.Payload(late))) // stored, and not planned until the next start
	r.start()
	r.machines.release <- struct{}{}
	r.expect(kept.HeadSHA, "test=success")
	r.expect(late.HeadSHA, "test=success")
}

func TestWorkerTouchesOnlyWhatItHasLeased(t *testing.T) {
	r, ctx := newRig(t, ""), t.Context()
	stale := store.Lease{Job: r.await(r.open(1, "wait"), "in_progress").ExternalID, Attempt: 2}
	_, renewErr := r.renew(ctx, stale)
	for _, err := range []error{
		renewErr, r.source(ctx, stale, io.Discard), r.events(ctx, stale, event.Event{}), r.finish(ctx, stale, event.Outcome{Conclusion: event.Success}),
		r.release(ctx, stale, event.Teardown{Confirmed: true}),
	} {
		must.Equal(t, "refused", errors.Is(err, store.ErrStale), true)
	}
	held := store.Lease{Job: stale.Job, Attempt: 1}
	must.Do(t, r.source(ctx, held, io.Discard))
	r.loseLeases()
	must.Equal(t, "refused once the lease is lost", errors.Is(r.source(ctx, held, io.Discard), store.ErrStale), true)
}

func TestAPassNeedsAWholeRecordHoweverOftenItIsReported(t *testing.T) {
	r := newStoppedRig(t, "")
	a := &attempt{job: store.Job{ID: "job", Attempt: 1}}
	blocker := must.Write(t, string(joblog.Of(r.config.StateDir, "job", 1)), "a file where the folder should be")
	for range 2 {
		must.Equal(t, "cause", r.conclude(t.Context(), a, event.Outcome{Conclusion: event.Success}).Cause, event.CauseRecord)
		must.Do(t, os.RemoveAll(blocker))
	}
}

func TestTheResultDoesNotWaitForTeardownButTheRoomDoes(t *testing.T) {
	r := newStoppedRig(t, "")
	r.config.Jobs.MaxRunning = 1
	r.start()
	must.Equal(t, "the result", r.await(r.open(1, "linger"), "completed").Conclusion, "success")
	second := r.open(2, "x")
	r.awaitText(second.HeadSHA, "jobs.max_running")
	r.machines.release <- struct{}{}
	r.expect(second.HeadSHA, "test=success")
}
