package actions

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestB13APoolThatCannotStartRunnersBacksOffAndShowsWhy(t *testing.T) {
	for reason, breakIt := range map[string]func(world){
		"a VM did not boot: the VMM exited": func(w world) {
			w.boot = func(context.Context) error { return errors.New("the VMM exited") }
		},
		"502 Bad Gateway": func(w world) {
			w.gh.after = func(_ context.Context, method string, _ int64) error {
				return map[string]error{"Register": errServer}[method]
			}
		},
		"ended before it reached GitHub: no libicu": func(w world) { w.guest = func(v *vm) { v.exit(runner.Failed, "no libicu") } },
		"ended without a job: a crash": func(w world) {
			w.guest = func(v *vm) {
				w.listen(v)
				v.exit(runner.Done, "a crash")
			}
		},
	} {
		inWorld(t, func(t *testing.T, w world) {
			breakIt(w)
			w.start()
			first := w.booted()
			pass(30 * time.Minute)
			s := w.status(0)
			must.Contain(t, s.Reason, reason)
			must.Equal(t, "unhealthy until a retry", s.State == store.PoolUnhealthy && s.RetryAt.After(time.Now()), true)
			var gaps []string
			for i := first; i < len(w.boots); i++ {
				gaps = append(gaps, fmt.Sprint(int(w.boots[i].Sub(w.boots[i-1]).Seconds())))
			}
			must.Equal(t, "seconds between boots", strings.Join(gaps, " "), "2 4 8 16 32 64 128 256 300 300 300 300")
			must.Equal(t, "registrations", len(w.gh.names()), 0)
			must.Equal(t, "lines of the log", strings.Count(w.logged(), "unhealthy"), 1)
			if strings.Contains(reason, "boot") {
				must.Equal(t, "registrations that were tried", w.gh.count("Register"), 0)
			}

			w.with(func() { w.boot, w.guest = nil, w.listen })
			w.gh.with(func() { w.gh.after = nil })
			pass(time.Until(s.RetryAt) + settleTime/2)
			must.Equal(t, "while it probes", w.counts(0), "unhealthy 0 1 0 0")
			pass(settleTime)
			must.Equal(t, "once mended", w.counts(0)+w.status(0).Reason, "healthy 0 4 0 0")
		}, testPool("ci", 4, 4))
	}
}

func TestB13RunnersThatListenAWhileAndDieAreStartedEverMoreRarely(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.guest = func(v *vm) {
			w.listen(v)
			select {
			case <-time.After(2 * settleTime):
				v.exit(runner.Failed, "a crash")
			case <-v.destroyed:
			}
		}
		w.start()
		pass(time.Hour)
		must.Equal(t, "under twenty boots", w.booted() < 20, true)
	}, testPool("ci", 1, 1))
}

func TestB13APoolWithoutTermsOrGroupStartsNothing(t *testing.T) {
	pool := testPool("ci", 1, 1)
	pool.Group = "builders"
	inWorld(t, func(t *testing.T, w world) {
		w.refusal = errors.New("no program is stored")
		w.start()
		pass(10 * time.Minute)
		must.Equal(t, "reason", w.status(0).Reason, `there is no runner group "builders"`)
		must.Equal(t, "few tries", w.gh.count("Group") < 20, true)
		w.gh.with(func() { w.gh.groups["builders"] = github.Group{ID: 2} })
		pass(termsBackoff)
		must.Equal(t, "reason and boots", fmt.Sprint(w.status(0).Reason, w.booted()), "no program is stored0")
		w.with(func() { w.refusal = nil })
		pass(termsBackoff)
		v := w.only()

		w.failing(errServer, "Group")
		pass(targetLife / 2)
		must.Equal(t, "after a short outage", w.only(), v)
		pass(targetLife)
		must.Equal(t, "after a long one", w.counts(0), "unhealthy 0 0 0 0")
	}, pool)
}

func TestB13ARateLimitOnRegistrationIsWaitedOut(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.failing(github.RateLimited{Wait: 20 * time.Minute}, "Register")
		w.start()
		pass(19 * time.Minute)
		must.Equal(t, "boots", w.booted(), 1)
	}, testPool("ci", 1, 1))
}

func TestB16AnOutdatedRunnerStopsThePoolUntilThereIsAnother(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.guest = func(v *vm) {
			if w.listen(v); v.terms.Program.Version == "2.324.0" {
				v.exit(runner.Outdated, "it is deprecated and cannot receive messages")
			}
		}
		w.start()
		job := w.queue(app, "ci")
		pass(2 * time.Hour)
		s := w.status(0)
		must.Equal(t, "counts", w.counts(0), "unhealthy 0 0 0 1")
		must.Contain(t, s.Reason, "version 2.324.0", "firebreak runner update", "deprecated")
		must.Equal(t, "a retry is planned", !s.RetryAt.IsZero(), false)
		must.Equal(t, "boots, registrations and reports", fmt.Sprint(w.booted(), w.gh.names(), w.outdated), "3 [] [2.324.0]")

		w.with(func() { w.version = "2.336.0" })
		pass(termsEvery + moment)
		w.give(job, w.only())
		must.Equal(t, "with a new program", w.counts(0)+" "+w.status(0).Program, "healthy 0 0 1 0 2.336.0")
	}, testPool("ci", 0, 5))
}
