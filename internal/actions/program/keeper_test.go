package program

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const day = 24 * time.Hour

var acme = github.Scope{Installation: 1, Name: "acme"}

// bench is a keeper with a clock and a GitHub of the test's own. Its fields change only while no check is under way.
type bench struct {
	*Keeper
	t      *testing.T
	config *config.Config
	logged *logtest.Hook
	clock  time.Time

	offer            github.Download
	ends             map[string]time.Time
	down             error
	asked, fetched   int
	whileItDownloads func(context.Context)
}

func newBench(t *testing.T, stored, offered string) *bench {
	b := &bench{t: t, config: newConfig(t), clock: time.Date(2031, 1, 1, 0, 0, 0, 0, time.UTC), ends: map[string]time.Time{}}
	if stored != "" {
		store(t, b.config, stored)
	}
	b.release(offered)
	b.restart()
	return b
}

func (b *bench) restart() {
	if b.Keeper != nil {
		b.Close()
	}
	log, hook := logtest.NewNullLogger()
	b.Keeper, b.logged = NewKeeper(b.config, b, logrus.NewEntry(log)), hook
	b.now = func() time.Time { return b.clock }
	b.t.Cleanup(b.Close)
}

func (b *bench) release(version string) {
	b.offer = github.Download{Version: version, SHA256: sumOf(release(version))}
}

func (b *bench) RunnerDownload(context.Context, github.Scope) (github.Download, error) {
	b.asked++
	return b.offer, b.down
}

func (b *bench) RunnerDeprecation(_ context.Context, _ github.Scope, version string) (github.Deprecation, error) {
	if b.down != nil {
		return github.Deprecation{}, b.down
	}
	return github.Deprecation{Runtime: b.ends[version]}, nil
}

func (b *bench) OpenDownload(ctx context.Context, d github.Download) (io.ReadCloser, error) {
	if b.fetched++; b.whileItDownloads != nil {
		b.whileItDownloads(ctx)
	}
	return io.NopCloser(bytes.NewReader(release(d.Version))), nil
}

func (b *bench) settle() {
	b.mu.Lock()
	done := b.checking
	b.mu.Unlock()
	if done != nil {
		<-done
	}
	b.mu.Lock() // the check holds it to its end
	defer b.mu.Unlock()
}

// after lets time pass, and returns what is current once any check that was due is over.
func (b *bench) after(d time.Duration) (Program, error) {
	b.clock = b.clock.Add(d)
	_, _ = b.Current(b.t.Context(), acme)
	b.settle()
	return b.Current(b.t.Context(), acme)
}

func (b *bench) expect(d time.Duration, version string, asked, fetched int) Program {
	b.t.Helper()
	p, err := b.after(d)
	must.Do(b.t, err)
	must.Equal(b.t, "version, checks and downloads", fmt.Sprint(p.Version, " ", b.asked, b.fetched), fmt.Sprint(version, " ", asked, fetched))
	return p
}

func (b *bench) said(text string) (times int) {
	for _, e := range b.logged.AllEntries() {
		if strings.Contains(fmt.Sprint(e.Message, e.Data), text) {
			times++
		}
	}
	return times
}

// hold keeps downloads from starting until the test lets them.
func (b *bench) hold() (let func()) {
	held := make(chan struct{})
	b.whileItDownloads = func(ctx context.Context) {
		select {
		case <-held:
		case <-ctx.Done():
		}
	}
	return func() { close(held) }
}

func TestTheFirstDownloadIsOneForAllCallers(t *testing.T) {
	b := newBench(t, "", "2.1.0")
	let := b.hold()
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := b.Current(gone, acme)
	must.Equal(t, "for the caller that began it and left", err, context.Canceled)
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() { must.Equal(t, "version", must.Get(b.Current(t.Context(), acme)).Version, "2.1.0") })
	}
	let()
	callers.Wait()
	b.expect(0, "2.1.0", 1, 1)
}

func TestB16ANewReleaseIsFetchedInTheBackground(t *testing.T) {
	b := newBench(t, "2.9.0", "2.9.0")
	b.expect(0, "2.9.0", 1, 0)
	b.release("2.10.0")
	old := b.expect(checkEvery-time.Second, "2.9.0", 1, 0)
	let := b.hold()
	b.clock = b.clock.Add(time.Second)
	must.Equal(t, "during the download", must.Get(b.Current(t.Context(), acme)), old)
	let()
	p := b.expect(0, "2.10.0", 2, 1)
	must.Equal(t, "the new one", p, Program{Version: "2.10.0", Digest: "sha256:" + b.offer.SHA256, Drive: p.Drive, Checked: b.clock})
	must.Equal(t, "lines in the log", fmt.Sprint(b.said("2.10.0"), b.said("")), "1 1")

	b.release("2.9.9")
	b.expect(checkEvery, "2.10.0", 3, 1)
}

func TestItChecksWithoutACaller(t *testing.T) {
	b := newBench(t, "2.1.0", "2.1.0")
	b.expect(0, "2.1.0", 1, 0)
	b.release("2.2.0")
	b.timer.Reset(0)
	must.Eventually(t, "the update", func() bool { return must.Get(Stored(b.config)).Version == "2.2.0" })
}

func TestCloseEndsADownloadAndBlamesNobody(t *testing.T) {
	b := newBench(t, "2.1.0", "2.2.0")
	b.hold()
	before := must.Get(b.Current(t.Context(), acme))
	b.Close()
	must.Equal(t, "afterwards", b.expect(day, "2.1.0", 1, 1), before)
}

func TestB16AFailedUpdateKeepsTheOldProgramAndSaysWhy(t *testing.T) {
	for says, c := range map[string]struct {
		fail    func(*bench)
		fetches int
	}{
		"the checksum is another file's": {func(b *bench) { b.offer.SHA256 = sumOf(nil) }, 1},
		"without a checksum; download " + archiveName("2.2.0") + ", and run `firebreak runner import": {func(b *bench) { b.offer.SHA256 = "" }, 0},
		"not a version":                   {func(b *bench) { b.offer.Version = "../2.2.0" }, 0},
		"ask GitHub for its runner: down": {func(b *bench) { b.down = errors.New("down\x1b[2J" + strings.Repeat("!", 5000)) }, 0},
	} {
		b := newBench(t, "2.1.0", "2.2.0")
		c.fail(b)
		p := b.expect(0, "2.1.0", 1, c.fetches)
		must.Contain(t, p.Problem, says)
		must.Equal(t, "is short and plain", len(p.Problem) < 2*maxProblem && !strings.Contains(p.Problem, "\x1b"), true)
		b.expect(time.Minute, "2.1.0", 2, 2*c.fetches)
		b.expect(time.Minute, "2.1.0", 2, 2*c.fetches)
		must.Equal(t, "times logged", b.said(says), 1)

		must.Do(t, os.RemoveAll(b.shelf.Dir))
		_, err := b.after(0)
		must.Fail(t, err, says)
		must.Equal(t, "checks with nothing stored", b.asked, 3)

		b.down = nil
		b.release("2.2.0")
		must.Equal(t, "problem", b.expect(lastRetry, "2.2.0", 4, 3*c.fetches+1).Problem, "")
	}
}

func TestB16ARefusedVersionIsCheckedAtOnceAndThenOften(t *testing.T) {
	b := newBench(t, "2.1.0", "2.1.0")
	b.expect(0, "2.1.0", 1, 0)
	for i, version := range []string{"2.0.0", "2.1.0", "2.1.0"} {
		b.Outdated(version)
		b.settle()
		must.Equal(t, "checks", b.asked, min(i+1, 2))
	}
	b.release("2.2.0")
	b.expect(firstRetry, "2.2.0", 3, 1)
	b.expect(lastRetry, "2.2.0", 3, 1)
}

func TestWithoutUpdatesNothingIsDownloaded(t *testing.T) {
	b := newBench(t, "", "2.2.0")
	b.config.Actions.Runner.Update = false
	b.restart()
	_, err := b.after(0)
	must.Fail(t, err, "actions.runner.update is false, and GitHub's runner program is not stored yet; run `firebreak runner update`, or `firebreak runner import")
	store(t, b.config, "2.1.0")
	must.Equal(t, "newer", b.expect(0, "2.1.0", 1, 0).Newer, "2.2.0")
	b.Outdated("2.1.0")
	b.expect(0, "2.1.0", 2, 0)

	must.Get(Update(t.Context(), b.config, b, acme))
	b.expect(0, "2.2.0", 4, 1)
}

func TestAnImportDuringADownloadIsNotDowngraded(t *testing.T) {
	b := newBench(t, "2.1.0", "2.2.0")
	b.whileItDownloads = func(context.Context) { store(t, b.config, "2.3.0") }
	b.ends["2.2.0"] = b.clock
	must.Equal(t, "expires", b.expect(0, "2.3.0", 1, 1).Expires, time.Time{})
}

func TestB16ItWarnsDailyAndRefusesOnlyAtGitHubsDate(t *testing.T) {
	b := newBench(t, "2.1.0", "2.2.0")
	b.config.Actions.Runner.Update = false
	b.restart()
	end := b.clock.Add(30 * day)
	must.Equal(t, "expires", b.expect(0, "2.1.0", 1, 0).Expires, end)
	b.restart()
	b.release("2.3.0")
	must.Equal(t, "after a restart and a second release", b.expect(15*day, "2.1.0", 2, 0).Expires, end)
	must.Equal(t, "warnings", b.said(""), 0)
	must.Get(b.after(day))
	for range 7 {
		must.Get(b.after(checkEvery))
	}
	must.Equal(t, "warnings in two days", b.said("GitHub probably stops giving jobs to runner 2.1.0 around 2031-01-31, and 2.3.0 is out; run `firebreak runner update`"), 2)

	b.ends["2.1.0"] = b.clock.Add(day)
	p := must.Get(b.after(checkEvery))
	must.Equal(t, "an earlier date from GitHub", fmt.Sprint(p.Expires, p.Estimated), fmt.Sprint(b.ends["2.1.0"], false))
	b.ends["2.1.0"] = end.Add(10 * day)
	must.Get(b.after(checkEvery))
	must.Contain(t, must.Get(b.after(20*day)).Warning(b.clock, 0), "probably stopped")

	b.down = errors.New("down")
	_, err := b.after(10 * day)
	must.Fail(t, err, "GitHub stopped giving jobs to runner 2.1.0 on 2031-02-10, and 2.3.0 is out; the last check for a newer one failed")
	_, err = importArchive(t, b.config, release("2.1.0"), "2.1.0")
	must.Do(t, err)
	_, err = b.after(0)
	must.Fail(t, err, "GitHub stopped")

	p = store(t, b.config, "2.2.0")
	must.Equal(t, "the next one's expiry", p.Expires, end.Add(15*day))
	must.Equal(t, "the last one's", store(t, b.config, "2.3.0").Expires, time.Time{})
	must.Equal(t, "after going back", store(t, b.config, "2.2.0").Newer, "2.3.0")
}

func TestB16AnExpiredProgramWaitsForItsSuccessor(t *testing.T) {
	b := newBench(t, "2.1.0", "2.1.0")
	b.ends["2.1.0"] = b.clock.Add(day)
	b.expect(0, "2.1.0", 1, 0)
	b.release("2.2.0")
	b.clock = b.clock.Add(day)
	must.Equal(t, "version", must.Get(b.Current(t.Context(), acme)).Version, "2.2.0")
}
