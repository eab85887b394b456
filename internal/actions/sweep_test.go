package actions

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestB13ARestartRemovesWhatAKilledDaemonLeft(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.scopes = []string{"acme", "old/one"}
		w.gh.register("acme", "firebreak-0123456789-ci-left", nil)
		w.gh.register("acme", "firebreak-0123456789-renamed-left", nil)
		w.gh.register("acme", "firebreak-ci", nil)
		inOld := w.gh.register("old/one", "firebreak-0123456789-old-left", nil)
		job := w.gh.add(lib, 0, "old")
		w.gh.assign(job, inOld)
		w.start()
		must.Equal(t, "at the start", fmt.Sprint(w.gh.names(), w.scopes), "[firebreak-ci firebreak-0123456789-old-left] [acme old/one]")
		w.gh.with(func() { w.gh.runners[inOld].Busy = false })
		pass(time.Minute)
		must.Equal(t, "once GitHub lets go", fmt.Sprint(w.gh.names(), w.scopes), "[firebreak-ci] [acme]")
	}, testPool("ci", 0, 1))
}

func TestADaemonWithoutPoolsClearsWhatItHad(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.scopes = []string{"acme"}
		w.gh.register("acme", "firebreak-0123456789-ci-left", nil)
		w.start()
		must.Equal(t, "registrations, scopes, pools, writes", fmt.Sprint(w.gh.names(), w.scopes, w.statuses, w.writes), "[] [] [] 1")
	})
}

func TestTwoDaemonsLeaveEachOthersRunners(t *testing.T) {
	pool := testPool(strings.Repeat("n", 32), 2, 2)
	inWorld(t, func(t *testing.T, w world) {
		other := newWorld(t, w.gh, pool)
		other.mark = "abcdefabcd"
		w.start()
		other.start()
		pass(20 * time.Minute)
		must.Equal(t, "registrations and removals", fmt.Sprint(len(w.gh.names()), w.gh.count("Deregister")), "4 0")
		other.stop()
		must.Equal(t, "registrations after one has stopped", len(w.gh.names()), 2)
		must.Equal(t, "boots of the other", w.booted(), 2)
	}, pool)
}

func TestARegistrationInFlightIsNotStale(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.config.Actions.PollEvery = time.Second
		w.gh.after = func(ctx context.Context, method string, _ int64) error {
			if method == "Register" {
				sleep(ctx, 30*time.Second)
			}
			return nil
		}
		w.start()
		pass(time.Minute)
		must.Equal(t, "counts and removals", fmt.Sprint(w.counts(0), " ", w.gh.count("Deregister")), "healthy 0 1 0 0 0")
	}, testPool("ci", 1, 1))
}

func TestB13ARegistrationWhoseReplyIsLostGoesWithoutAPoll(t *testing.T) {
	for _, shutdown := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w world) {
			w.config.Actions.PollEvery = time.Hour
			w.start()
			w.gh.with(func() {
				w.gh.after = func(ctx context.Context, method string, _ int64) error {
					if method != "Register" {
						return nil
					}
					<-ctx.Done()
					return ctx.Err()
				}
			})
			w.queue(app, "ci")
			lost := w.gh.names()[0]
			if shutdown {
				w.stop()
			} else {
				pass(callTimeout + sweepPause)
			}
			must.Lack(t, fmt.Sprint(w.gh.names()), lost)
		}, testPool("ci", 0, 1))
	}
}
