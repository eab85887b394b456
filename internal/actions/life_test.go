package actions

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// withJob begins a test with one queued job, and the idle runner that was started for it.
func withJob(t *testing.T, test func(t *testing.T, w world, job int64, v *vm)) {
	inWorld(t, func(t *testing.T, w world) {
		w.start()
		job := w.queue(app, "ci")
		test(t, w, job, w.only())
	}, testPool("ci", 0, 1))
}

func TestA24SwappedJobsAreServedAndRecordedAsGitHubReports(t *testing.T) {
	for _, deliveries := range []bool{true, false} {
		inWorld(t, func(t *testing.T, w world) {
			w.start()
			first, second := w.queue(app, "ci"), w.queue(lib, "ci")
			vms := w.alive()
			if !deliveries {
				w.loseDeliveries()
			}
			w.give(first, vms[1])
			w.finish(first, vms[1])
			must.Equal(t, "the runner that was started for the finished job", w.only(), vms[0])
			w.give(second, vms[0])
			must.Equal(t, "admitted", vms[0].working(), true)
			must.Equal(t, "counts", w.counts(0), "healthy 0 0 1 0")
			w.finish(second, vms[0])
			must.Equal(t, "records", vms[0].summary()+", "+vms[1].summary(), fmt.Sprint(second, " closed, ", first, " closed"))
			must.Equal(t, "boots", w.booted(), 2)
		}, testPool("ci", 0, 5))
	}
}

func TestA24AJobThatWasTakenBackIsNotTheRunners(t *testing.T) {
	withJob(t, func(t *testing.T, w world, first int64, v *vm) {
		w.assign(first, v)
		pass(time.Minute)
		w.loseDeliveries()
		w.move(first, github.JobQueued)
		w.assign(first, v)
		pass(time.Minute)
		w.move(first, github.JobQueued)
		second := w.queue(lib, "ci")
		w.give(second, v)
		must.Equal(t, "record", v.summary(), fmt.Sprint(second, " open"))
	})
}

func TestA24NoJobIsAdmittedOnTheVerdictOfOneThatGitHubIsLateToTakeBack(t *testing.T) {
	withJob(t, func(t *testing.T, w world, first int64, v *vm) {
		w.assign(first, v)
		pass(time.Minute)
		stale := w.job(first)
		w.loseDeliveries()
		w.move(first, github.JobQueued)
		second := w.queue(lib, "ci")
		w.gh.with(func() { *w.gh.jobs[first] = stale })
		w.failing(errors.New("down"), "RunJobs", "OpenJobs")
		w.give(second, v)
		must.Equal(t, "admitted while only the first is reported", v.working(), false)
		w.failing(nil)
		pass(time.Minute)
		must.Equal(t, "record", v.summary(), fmt.Sprint(second, " open"))
	})
}

func TestARunnerWhoseJobIsTakenBackIsIdleAgain(t *testing.T) {
	withJob(t, func(t *testing.T, w world, job int64, v *vm) {
		w.assign(job, v)
		pass(time.Minute)
		must.Equal(t, "once assigned", w.counts(0), "healthy 0 0 1 0")
		w.move(job, github.JobQueued)
		pass(90 * time.Second)
		must.Equal(t, "once taken back", w.counts(0), "healthy 0 1 0 1")
		w.give(job, v)
		must.Equal(t, "admitted", v.working(), true)
	})
}

func TestA24ARunnerOfAnotherScopeCanHaveTheSameID(t *testing.T) {
	withJob(t, func(t *testing.T, w world, job int64, v *vm) {
		w.gh.with(func() {
			w.gh.jobs[job].RunnerID, w.gh.jobs[job].RunnerName = v.id, "a repository's own"
			w.gh.move(job, github.JobInProgress)
		})
		v.say(hintOf(w.job(job)))
		pass(time.Minute)
		must.Equal(t, "record", v.summary(), "0 open")
	})
}

func TestB15ARunnerThatIsBusyAtItsRemovalLives(t *testing.T) {
	withJob(t, func(t *testing.T, w world, job int64, v *vm) {
		w.loseDeliveries()
		w.gh.with(func() {
			w.gh.before = func(_ context.Context, method string, _ int64) error {
				if method == "Deregister" {
					w.assign(job, v)
				}
				return nil
			}
		})
		pass(5*time.Minute + moment)
		must.Equal(t, "tries to remove it", w.gh.count("Deregister"), 1)
		must.Equal(t, "destroyed", v.dead(), false)
		w.failing(nil)
		v.say(hintOf(w.job(job)))
		pass(time.Hour)
		must.Equal(t, "at work", v.working(), true)
	})
}

func TestB15TheRunnerOfACancelledJobGoesAtTheIdleDeadline(t *testing.T) {
	withJob(t, func(t *testing.T, w world, job int64, v *vm) {
		w.destroying = func(*vm) { must.Equal(t, "registrations when the VM is destroyed", len(w.gh.names()), 0) }
		w.move(job, github.JobCompleted)
		w.endsAfter(v, 5*time.Minute)
		must.Equal(t, "record and counts", v.summary()+" "+w.counts(0), "unused healthy 0 0 0 0")
	})
}

func TestB15ARunnerLivesWhileItsRemovalFails(t *testing.T) {
	withJob(t, func(t *testing.T, w world, job int64, v *vm) {
		w.failing(errServer, "Deregister")
		w.move(job, github.JobCompleted)
		pass(time.Hour)
		must.Equal(t, "destroyed", v.dead(), false)
		must.Equal(t, "tries are spaced", w.gh.count("Deregister") < 125, true)
		w.failing(nil)
		pass(askBackoff)
		must.Equal(t, "destroyed once GitHub agrees", v.dead(), true)
	})
}

func TestB15DeadlineOfBoot(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.boot = func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}
		w.start()
		must.Equal(t, "at first", w.counts(0), "healthy 1 0 0 0")
		pass(3 * time.Minute)
		must.Contain(t, w.status(0).Reason, "did not boot within start_timeout, 3m")
	}, testPool("ci", 1, 1))
}

func TestB15DeadlineOfListening(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.guest = func(*vm) {}
		w.start()
		v := w.only()
		w.endsAfter(v, 3*time.Minute)
		must.Contain(t, w.status(0).Reason, "did not reach GitHub within start_timeout, 3m")
		must.Equal(t, "registrations, the probe's", len(w.gh.names()), 1)
	}, testPool("ci", 1, 1))
}

func TestB15RunnersWithinMinIdleStayForAnHour(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.start()
		writes := w.writes
		pass(50 * time.Minute)
		must.Equal(t, "writes of a status that has not changed", w.writes, writes)
		w.endsAfter(w.only(), 10*time.Minute)
		must.Equal(t, "counts", w.counts(0), "healthy 0 1 0 0")
	}, testPool("ci", 1, 3))
}

func TestB15DeadlineOfNaming(t *testing.T) {
	for method, cause := range map[string]string{"WorkflowRun": "setup", "": "record"} {
		withJob(t, func(t *testing.T, w world, job int64, v *vm) {
			w.failing(errServer, method)
			w.with(func() { w.nameError = errors.New("the disk is full") })
			w.give(job, v)
			w.endsAfter(v, namingTimeout)
			pass(5 * time.Minute)
			must.Equal(t, "record", v.summary(), "0 "+cause)
			must.Equal(t, "admitted", isClosed(v.admitted), false)
			must.Contain(t, v.ending.Outcome.Message, "was not started", map[string]string{"setup": "502", "record": "disk is full"}[cause])
		})
	}
}

func TestB15DeadlineOfRunning(t *testing.T) {
	withJob(t, func(t *testing.T, w world, job int64, v *vm) {
		w.give(job, v)
		w.endsAfter(v, 2*time.Hour)
		must.Equal(t, "record", v.summary(), fmt.Sprint(job, " timeout"))
		must.Equal(t, "registrations while GitHub calls it busy", len(w.gh.names()), 1)
		w.gh.with(func() { w.gh.runners[v.id].Busy = false })
		pass(2 * time.Minute)
		must.Equal(t, "registrations", len(w.gh.names()), 0)
	})
}

func TestB15DeadlineOfLingering(t *testing.T) {
	for _, delivery := range []bool{true, false} {
		withJob(t, func(t *testing.T, w world, job int64, v *vm) {
			w.give(job, v)
			if !delivery {
				w.loseDeliveries()
			}
			if w.move(job, github.JobCompleted); !delivery {
				pass(time.Minute)
			}
			w.endsAfter(v, lingerTimeout)
			must.Equal(t, "record", v.summary(), fmt.Sprint(job, " closed"))
		})
	}
}

func TestAJobIsNamedAndTimedThoughItsGuestSaysNothing(t *testing.T) {
	withJob(t, func(t *testing.T, w world, job int64, v *vm) {
		w.loseDeliveries()
		w.assign(job, v)
		pass(2*time.Minute + silentTime)
		must.Equal(t, "record", v.summary(), fmt.Sprint(job, " open"))
		must.Equal(t, "at work", v.working(), true)
	})
}

func TestAJobThatIsCancelledInItsHookIsNeverAdmitted(t *testing.T) {
	withJob(t, func(t *testing.T, w world, job int64, v *vm) {
		w.assign(job, v)
		w.move(job, github.JobCompleted)
		v.say(hintOf(w.job(job)))
		w.endsAfter(v, lingerTimeout)
		must.Equal(t, "record", v.summary(), fmt.Sprint(job, " closed"))
		must.Equal(t, "admitted", isClosed(v.admitted), false)
	})
}

func TestAJobThatEndsBeforeItsHookIsNamedIfGitHubCanTell(t *testing.T) {
	for _, tells := range []bool{true, false} {
		withJob(t, func(t *testing.T, w world, job int64, v *vm) {
			want := fmt.Sprint(job, " closed")
			if w.loseDeliveries(); !tells {
				w.failing(errServer, "WorkflowJob")
				want = "0 closed"
			}
			w.assign(job, v)
			w.finish(job, v)
			pass(4 * time.Minute)
			must.Equal(t, "record", v.summary(), want)
			must.Lack(t, w.logged(), "unhealthy")
		})
	}
}

func TestEndsThatTheHostBringsAbout(t *testing.T) {
	for cause, end := range map[string]func(w world, job int64, v *vm){
		"refused": func(w world, job int64, v *vm) {
			w.admit = func(Job) error { return errors.New("the repository is \x1b[1mpublic") }
			w.give(job, v)
			must.Equal(w.t, "admitted", isClosed(v.admitted), false)
			must.Contain(w.t, v.ending.Outcome.Message, "the repository is", "public")
			must.Lack(w.t, v.ending.Outcome.Message, "\x1b")
		},
		"cancelled": func(w world, job int64, v *vm) {
			w.give(job, v)
			v.stops <- event.Outcome{Cause: event.CauseCancelled}
		},
		"vm_lost": func(w world, job int64, v *vm) {
			w.give(job, v)
			v.say(runner.Signal{Ended: &runner.End{Exit: runner.Stopped, Outcome: &event.Outcome{Cause: event.CauseVMLost}}})
		},
	} {
		withJob(t, func(t *testing.T, w world, job int64, v *vm) {
			end(w, job, v)
			pass(moment)
			must.Equal(t, "record and counts", v.summary()+" "+w.counts(0), fmt.Sprint(job, " ", cause, " healthy 0 0 0 0"))
		})
	}
}

func TestClosingARecordHoldsNeitherRoomNorAPlace(t *testing.T) {
	withJob(t, func(t *testing.T, w world, job int64, v *vm) {
		w.with(func() { w.room, w.closing = 1, time.Hour })
		w.give(job, v)
		w.queue(app, "ci")
		w.finish(job, v)
		must.Equal(t, "record and counts", v.summary()+" "+w.counts(0), fmt.Sprint(job, " open healthy 0 1 0 1"))
	})
}

func TestALyingGuestGetsNoJobAndCausesFewRequests(t *testing.T) {
	for name, lie := range map[string]struct {
		hint     runner.Hint
		requests int
	}{
		"another's job":     {runner.Hint{Repository: "ACME/lib", RunID: 7}, 30},
		"outside the scope": {runner.Hint{Repository: "acme/app", RunID: 7}, 0},
		"not installed":     {runner.Hint{Repository: "acme/lib/../x", RunID: 7}, 0},
	} {
		own, other := testPool("ci", 1, 1), testPool("other", 0, 1)
		own.Org, own.Repository = "", "acme/lib"
		inWorld(t, func(t *testing.T, w world) {
			w.start()
			v := w.only()
			w.gh.with(func() {
				w.gh.assign(w.gh.add(lib, 7, "ci"), w.gh.register("acme", "theirs", nil))
				w.gh.add(app, 7, "other")
			})
			v.say(runner.Signal{Took: &lie.hint})
			w.endsAfter(v, namingTimeout)
			pass(5 * time.Minute)
			must.Equal(t, name+": record", v.summary(), "0 setup")
			must.Equal(t, name+": admitted", isClosed(v.admitted), false)
			if n := w.gh.count("RunJobs"); n > lie.requests+10*min(lie.requests, 1) || n == 0 && lie.requests > 0 {
				t.Errorf("%s: %d requests at the hint", name, n)
			}
		}, own, other)
	}
}

func TestAGuestThatHasHadAJobCannotHarmItsPool(t *testing.T) {
	for _, took := range []bool{true, false} {
		inWorld(t, func(t *testing.T, w world) {
			w.loseDeliveries()
			w.start()
			for i := range 4 * outdatedTries {
				v, job := w.only(), w.queue(app, "ci")
				if w.assign(job, v); took {
					v.say(hintOf(w.job(job)))
				}
				if i%2 == 0 {
					w.gh.with(func() { w.gh.move(job, github.JobCompleted) })
				}
				v.exit(runner.Outdated, "deprecated")
				pass(moment)
				w.move(job, github.JobCompleted)
			}
			must.Lack(t, w.logged(), "unhealthy")
			must.Equal(t, "versions called outdated", len(w.outdated), 0)
		}, testPool("ci", 1, 1))
	}
}

func TestIdleRunnersGoWhenTheirTermsAreNoLongerThePools(t *testing.T) {
	for name, change := range map[string]func(world){
		"observation ends": func(world) { pass(10 * time.Minute) },
		"new program":      func(w world) { w.with(func() { w.version = "2.336.0" }) },
		"refused":          func(w world) { w.with(func() { w.refusal = errors.New("a public repository can reach it") }) },
		"another group":    func(w world) { w.gh.with(func() { w.gh.groups[""] = github.Group{ID: 9} }) },
		"removed":          func(w world) { w.gh.with(func() { delete(w.gh.runners, w.vms[1].id) }) },
		"offline":          func(w world) { w.gh.with(func() { w.gh.runners[w.vms[1].id].Online = false }) },
	} {
		pool := testPool("ci", 1, 2)
		pool.ObserveUntil = time.Date(2000, 1, 1, 0, 10, 0, 0, time.UTC) // virtual time begins at midnight
		inWorld(t, func(t *testing.T, w world) {
			w.start()
			working := w.only()
			w.give(w.queue(app, "linux"), working)
			waiting := w.alive()[1]
			change(w)
			pass(4 * time.Minute)
			must.Equal(t, name+": the idle one has gone, and the busy one works", waiting.dead() && working.working(), true)
			if name == "refused" {
				must.Equal(t, name, w.counts(0)+" "+w.status(0).Reason, "unhealthy 0 0 1 0 a public repository can reach it")
				return
			}
			next := w.alive()[1].terms
			must.Equal(t, name+": its successor", fmt.Sprint(next.Program.Version, next.Observing), fmt.Sprint(w.version, name != "observation ends"))
			must.Equal(t, name+": boots", w.booted(), 3)
		}, pool)
	}
}

func TestShutdownDeregistersTheIdleAndInterruptsTheRest(t *testing.T) {
	for _, answers := range []bool{true, false} {
		inWorld(t, func(t *testing.T, w world) {
			w.closing = time.Hour
			w.start()
			vms := w.alive()
			running, unannounced := w.queue(app, "ci"), w.queue(app, "ci")
			w.give(running, vms[0])
			w.loseDeliveries()
			w.assign(unannounced, vms[1])
			if !answers {
				w.gh.with(func() {
					w.gh.before = func(ctx context.Context, _ string, _ int64) error {
						<-ctx.Done()
						return ctx.Err()
					}
				})
			}
			began := time.Now()
			w.stop()
			must.Equal(t, "it is over within half a minute", time.Since(began) <= 30*time.Second, true)
			must.Equal(t, "records", vms[0].summary()+", "+vms[2].summary(), fmt.Sprint(running, " interrupted, unused"))
			must.Equal(t, "counts", w.counts(0), "stopped 0 0 0 0")
			if answers {
				must.Equal(t, "a job that nothing had told of", vms[1].summary(), "0 interrupted")
				must.Equal(t, "the idle one is registered", slices.Contains(w.gh.names(), vms[2].ending.Runner.Name), false)
			}
		}, testPool("ci", 3, 3))
	}
}
