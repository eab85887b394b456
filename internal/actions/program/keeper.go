package program

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
)

const (
	checkEvery = 6 * time.Hour
	// After a failure, and while the program is of no use, the wait doubles from the first of these to the last.
	firstRetry, lastRetry = time.Minute, time.Hour
	warnEvery             = 24 * time.Hour
)

// Keeper keeps the stored program up to date. It asks GitHub nothing before the first call of Current.
type Keeper struct {
	settings config.RunnerProgram
	shelf    shelf
	github   GitHub
	log      *logrus.Entry
	now      func() time.Time
	ctx      context.Context
	stop     context.CancelFunc

	mu sync.Mutex
	// scope is the latest caller's.
	scope github.Scope
	// checking is nil unless a check is under way, and is closed at its end.
	checking chan struct{}
	// version is what was stored after the last check, and failure what went wrong in it.
	version string
	failure error
	// refused is a version that GitHub has turned away.
	refused     string
	due, warned time.Time
	retry       time.Duration
	timer       *time.Timer
}

// NewKeeper does no I/O.
func NewKeeper(c *config.Config, gh GitHub, log *logrus.Entry) *Keeper {
	k := &Keeper{settings: c.Actions.Runner, shelf: shelfOf(c), github: gh, log: log, now: time.Now}
	k.ctx, k.stop = context.WithCancel(context.Background())
	return k
}

// Current returns the stored program at once. Only if there is none, or GitHub's date for it has passed, does it wait for a download.
func (k *Keeper) Current(ctx context.Context, scope github.Scope) (Program, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.scope = scope
	st, err := k.loadAndCheck()
	if done := k.checking; done != nil && (err != nil || st.expired(k.now())) {
		k.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
		}
		if k.mu.Lock(); ctx.Err() != nil {
			return Program{}, context.Cause(ctx)
		}
		st, err = k.shelf.load()
	}
	switch {
	case lacking(err) && !k.settings.Update:
		return Program{}, fmt.Errorf("actions.runner.update is false, and %w", err)
	case err != nil:
		return Program{}, cmp.Or(k.failure, err)
	}
	p := k.shelf.program(st)
	if st.expired(k.now()) {
		p.Expires, p.Estimated = st.Deprecated, false
		return Program{}, errors.New(p.Warning(k.now(), 0))
	}
	return p, nil
}

// Outdated has it look for a newer release now, and often until there is one.
func (k *Keeper) Outdated(version string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if st, err := k.shelf.load(); err == nil && st.Version == version && k.refused != version {
		k.refused, k.due = version, time.Time{}
		_, _ = k.loadAndCheck()
	}
}

// Close ends any download, and the checks.
func (k *Keeper) Close() {
	k.stop()
	k.mu.Lock()
	done := k.checking
	k.mu.Unlock()
	if done != nil {
		<-done
	}
}

// loadAndCheck starts a check if one is due, as it is once another process has changed the version. k.mu is held.
func (k *Keeper) loadAndCheck() (state, error) {
	st, err := k.shelf.load()
	due := st.Version != k.version || !k.now().Before(k.due)
	possible := k.checking == nil && k.ctx.Err() == nil && k.scope != github.Scope{}
	if due && possible && (err == nil || k.settings.Update) {
		k.checking = make(chan struct{})
		go k.run(check{k.shelf, k.github, k.scope, k.settings.Update, k.now()}, st.Version)
	}
	return st, err
}

func (k *Keeper) run(c check, before string) {
	st, err := c.run(k.ctx)
	k.mu.Lock()
	defer k.mu.Unlock()
	close(k.checking)
	if k.checking = nil; k.ctx.Err() != nil {
		return
	}
	if st.Version != before && st.Version != "" {
		k.log.WithFields(logrus.Fields{"version": st.Version, "digest": st.Digest}).Info("new runners get a new release of GitHub's runner")
	}
	if err != nil && (k.failure == nil || k.failure.Error() != err.Error()) {
		k.log.WithError(err).Warn("GitHub's runner could not be brought up to date")
	}
	k.version, k.failure = st.Version, err
	now := k.now()
	if warning := k.shelf.program(st).Warning(now, k.settings.WarnBefore); warning != "" && now.Sub(k.warned) >= warnEvery {
		k.warned = now
		k.log.Warn(warning)
	}
	if err != nil || st.Version == k.refused || st.expired(now) {
		k.retry = min(max(2*k.retry, firstRetry), lastRetry)
	} else {
		k.retry = 0
	}
	k.checkIn(cmp.Or(k.retry, checkEvery))
}

// checkIn does not rely on callers, since a pool may start no runner for weeks. k.mu is held.
func (k *Keeper) checkIn(wait time.Duration) {
	if k.timer != nil {
		k.timer.Stop()
	}
	k.due, k.timer = k.now().Add(wait), time.AfterFunc(wait, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.due = time.Time{}
		_, _ = k.loadAndCheck()
	})
}
