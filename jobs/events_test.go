package jobs

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const feature = "refs/heads/feature"

func (r *rig) pushed(ref, before string, by fakegithub.User) {
	r.t.Helper()
	r.send("push", r.repo.PushPayload(ref, before, by))
}

// ownPull is a maintainer's pull request from a branch of the repository itself.
func (r *rig) ownPull(sha string) pullRequest {
	return pullRequest{Number: 1, HeadSHA: sha, BaseSHA: r.base, Head: fakegithub.SameRepository, Author: maintainer}
}

func TestA28OneRunHoweverManyEventsAnnounceIt(t *testing.T) {
	r := newRig(t, "")
	sha := r.commit(feature, job("x"))
	r.pushed(feature, "", maintainer)
	r.send("check_suite", r.repo.SuitePayload("requested", sha, maintainer))
	for _, action := range []string{"opened", "synchronize", "reopened", "ready_for_review", "labeled", "edited"} {
		r.announce(r.ownPull(sha), action)
	}
	r.expect(sha, "test=success")
	r.press("created", r.check(sha, "test"), maintainer) // our own write comes back
	r.expect(sha, "test=success")
	must.Equal(t, "runs", len(r.machines.specs()), 1)
	must.Equal(t, "trust", r.lastJob().Trust, store.Trusted)
}

func TestAForksRunNeverStandsInForATrustedOne(t *testing.T) {
	r := newRig(t, "")
	pr := r.open(1, "x")
	r.settle()
	must.Get(r.repo.Git("update-ref", feature, pr.HeadSHA))
	r.pushed(feature, "", maintainer)
	r.expect(pr.HeadSHA, "test=success test=success")
	must.Equal(t, "the second run", r.lastJob().Trust, store.Trusted)

	// Nor does it cover one, when a stranger opens a pull request with a commit that is already here.
	sha := r.commit(feature, job("fail"))
	r.pushed(feature, "", maintainer)
	r.announce(pullRequest{Number: 2, HeadSHA: sha}, "opened")
	r.expect(sha, "test=failure test (untrusted)=failure")
}

func TestOnlyListedRepositoriesAreServed(t *testing.T) {
	r := newRig(t, "")
	other := must.Get(r.hub.AddRepository("stranger/app"))
	content := files{jobfile.Name: base}
	r.send("pull_request", other.Payload(must.Get(other.Push(1, must.Get(other.Commit("refs/heads/main", "", content)), content))))
	r.expect(r.open(1, "x").HeadSHA, "test=success")
	must.Equal(t, "jobs", len(r.jobs()), 1)
	must.Lack(t, fmt.Sprint(r.hub.Requests()), "stranger")
}

func TestA19RightsComeFromTheDefaultBranchTipNotTheBase(t *testing.T) {
	r := newRig(t, "")
	wide := strings.Replace(base, "api.example.test", `"*"`, 1)
	old := r.commit("refs/heads/old", wide)
	must.Get(r.repo.Commit("refs/heads/main", r.base, files{jobfile.AltName: strings.Replace(base, "api.", "tip.", 1)}))
	pr := must.Get(r.repo.Push(1, old, files{jobfile.Name: wide}))
	pr.BaseBranch = "old"
	r.announce(pr, "opened")
	must.Equal(t, "egress", r.lastJob().Plan.Rights.Egress.String(), "tip.example.test")
}

func TestANewerPushCancelsTheOlderRunInAnyOrder(t *testing.T) {
	r := newRig(t, "")
	first := r.open(1, "wait")
	r.await(first, "in_progress")
	late := r.push(1, job("x"))
	third := r.announce(r.push(1, job("wait", "x")), "synchronize")
	must.Contain(t, r.await(first, "completed").Output.Summary, "a newer push")
	r.await(third, "in_progress")

	closed := first
	closed.Action, closed.Closed = "closed", true
	for _, stale := range []pullRequest{late, closed} {
		r.send("pull_request", r.repo.Payload(stale))
	}
	must.Equal(t, "told to stop", r.lastJob().Cancel, nil)
	r.machines.release <- struct{}{}
	r.expect(third.HeadSHA, "test=success")
	r.expect(late.HeadSHA, "")

	// Going back to a commit whose run was cancelled runs it after all.
	r.announce(first, "synchronize")
	r.machines.release <- struct{}{}
	r.expect(first.HeadSHA, "test=cancelled test=success")
}

func TestAnEventAheadOfTheAPIIsBelieved(t *testing.T) {
	r := newRig(t, "")
	old := r.open(1, "wait")
	r.await(old, "in_progress")
	tied, ahead := old, old
	tied.HeadSHA = r.commit("refs/pull/1/head", job("x"))
	r.send("pull_request", r.repo.Payload(tied))
	r.await(tied, "completed")
	must.Equal(t, "told to stop by an event of the same second", r.jobs()[0].Cancel, nil)

	ahead.HeadSHA, ahead.Updated = r.commit("refs/pull/1/head", job("y")), old.Updated.Add(time.Minute)
	r.send("pull_request", r.repo.Payload(ahead))
	r.expect(ahead.HeadSHA, "test=success")
	r.expect(old.HeadSHA, "test=cancelled")
}

func TestClosingCancelsWhatNobodyElseWants(t *testing.T) {
	r := newRig(t, "")
	pr := r.open(1, "wait")
	r.await(pr, "in_progress")
	twin := r.announce(pullRequest{Number: 2, HeadSHA: pr.HeadSHA}, "opened")
	twin.Closed = true
	r.announce(twin, "closed")
	must.Equal(t, "told to stop by another pull request with its commit", r.lastJob().Cancel, nil)

	pr.Closed, pr.Head = true, fakegithub.DeletedFork
	r.announce(pr, "closed")
	must.Contain(t, r.await(pr, "completed").Output.Summary, "the pull request was closed")
	pr.Closed = false
	r.announce(pr, "reopened")
	r.machines.release <- struct{}{}
	r.expect(pr.HeadSHA, "test=cancelled test=success")
}

func TestPushesAndTags(t *testing.T) {
	r := newRig(t, "")
	first := r.commit(feature, job("wait"))
	stale := r.repo.PushPayload(feature, r.base, maintainer)
	r.pushed(feature, "", maintainer)
	r.await(pullRequest{HeadSHA: first}, "in_progress")
	second := r.commit(feature, job("wait", "x"))
	r.pushed(feature, first, maintainer)
	r.send("push", stale)
	r.await(pullRequest{HeadSHA: second}, "in_progress")
	must.Equal(t, "jobs after a late event", len(r.jobs()), 2)

	must.Get(r.repo.Git("update-ref", "-d", feature))
	r.pushed(feature, second, maintainer)
	r.expect(first, "test=cancelled")
	r.expect(second, "test=cancelled")

	must.Get(r.repo.Git("tag", "--annotate", "--message=release", "v1", r.base))
	r.pushed("refs/tags/v1", "", maintainer)
	r.expect(r.base, "test=success")
	v := r.lastJob().Plan.Variables
	must.Equal(t, "variables", fmt.Sprint(v["FIREBREAK_EVENT"], v["FIREBREAK_TAG"], v["FIREBREAK_BRANCH"], v["FIREBREAK_SHA"]), "pushv1"+r.base)
}

func TestMergeQueueIsUntrusted(t *testing.T) {
	r := newRig(t, "approval: forks")
	const ref = "refs/heads/gh-readonly-queue/main/pr-1-abc"
	sha := r.commit(ref, job("x"))
	r.pushed(ref, "", maintainer)
	r.send("merge_group", r.repo.MergeGroupPayload("checks_requested", ref, sha, r.base))
	own := r.ownPull(sha)
	own.HeadBranch = strings.TrimPrefix(ref, branchPrefix)
	r.announce(own, "opened")
	r.expect(sha, "test=success")
	must.Equal(t, "trust", r.lastJob().Trust, store.Untrusted)

	again := r.commit(ref, job("wait"))
	r.send("merge_group", r.repo.MergeGroupPayload("checks_requested", ref, again, r.base))
	r.await(pullRequest{HeadSHA: again}, "in_progress")
	r.send("merge_group", r.repo.MergeGroupPayload("destroyed", ref, sha, r.base))
	must.Equal(t, "told to stop by the earlier group's end", r.lastJob().Cancel, nil)
	r.send("merge_group", r.repo.MergeGroupPayload("destroyed", ref, again, r.base))
	r.expect(again, "test=cancelled")
}

func TestB19ReRunFindsItsJobWithNoPullRequestListed(t *testing.T) {
	r := newRig(t, "")
	pr := r.announce(r.push(1, "jobs: {test: "+steps("fail")+", lint: "+steps("x")+"}"), "opened")
	r.expect(pr.HeadSHA, "lint=success test=failure")
	failed := r.check(pr.HeadSHA, "test")
	r.press("rerequested", failed, stranger)
	r.send("check_suite", r.repo.SuitePayload("rerequested", pr.HeadSHA, stranger))
	r.expect(pr.HeadSHA, "lint=success test=failure")

	r.press("rerequested", failed, maintainer)
	r.expect(pr.HeadSHA, "lint=success test=failure test=failure")
	must.Equal(t, "the new run", fmt.Sprint(r.lastJob().PullRequest, r.lastJob().Trust), "1untrusted")
	r.send("check_suite", r.repo.SuitePayload("rerequested", pr.HeadSHA, maintainer))
	const afterSuite = "lint=success lint=success test=failure test=failure test=failure"
	r.expect(pr.HeadSHA, afterSuite)

	// A task that is run again after a crash adds nothing.
	last := &river.Job[store.PlanTask]{JobRow: &rivertype.JobRow{Attempt: 1, MaxAttempts: 10}, Args: store.PlanTask{Delivery: 5}}
	must.Do(t, r.planDelivery(t.Context(), last))
	r.expect(pr.HeadSHA, afterSuite)

	must.Do(t, r.store.Command(t.Context(), store.Retry, failed.ExternalID))
	r.expect(pr.HeadSHA, afterSuite+" test=failure")
}

func TestOnlyOurOwnChecksCanBePressedOn(t *testing.T) {
	r := newRig(t, "approval: forks")
	pr := r.open(1, "x")
	r.expect(pr.HeadSHA, waiting)
	gate := r.check(pr.HeadSHA, gateName)
	ours := fmt.Appendf(nil, `"app":{"id":%d}`, fakegithub.AppID)
	r.send("check_run", bytes.Replace(r.repo.CheckPayload("requested_action", gate, maintainer), ours, []byte(`"app":{"id":1}`), 1))

	// Whoever can write to another served repository has no say in this one.
	other := must.Get(r.hub.AddRepository("acme/other"))
	other.Grant(stranger, "admin")
	r.send("check_run", other.CheckPayload("requested_action", gate, stranger))
	gate.HeadSHA = r.base
	r.press("requested_action", gate, maintainer)
	r.expect(pr.HeadSHA, waiting)
}

func TestInstallationsSuspendedAndRemoved(t *testing.T) {
	r := newRig(t, "")
	pr := r.open(1, "wait")
	r.await(pr, "in_progress")
	r.send("installation", r.repo.InstallationPayload("suspend"))
	must.Equal(t, "told to stop by a suspension that has been lifted", r.lastJob().Cancel, nil)

	r.repo.SetAccess(fakegithub.Suspended)
	r.send("installation", r.repo.InstallationPayload("suspend"))
	must.Eventually(t, "the job to stop", func() bool { return r.lastJob().State == store.Completed })
	r.repo.SetAccess(fakegithub.Installed)
	r.send("installation", r.repo.InstallationPayload("unsuspend"))
	r.expect(pr.HeadSHA, "test=cancelled")

	for _, c := range []struct {
		event, action string
		access        fakegithub.Access
	}{{"installation_repositories", "removed", fakegithub.Removed}, {"installation", "deleted", fakegithub.Uninstalled}} {
		r.repo.SetAccess(fakegithub.Installed)
		pr = r.open(2, "wait")
		r.await(pr, "in_progress")
		r.repo.SetAccess(c.access)
		r.send(c.event, r.repo.InstallationPayload(c.action))
		must.Eventually(t, "the job to stop", func() bool { return r.lastJob().State == store.Completed })
		must.Contain(t, r.lastJob().Outcome.Message, "lost its access")
	}
	r.settle() // nothing is tried while the App is gone

	r.repo.Installation++
	r.repo.SetAccess(fakegithub.Installed)
	r.open(3, "x")
	r.expect(pr.HeadSHA, "test=cancelled")
}

func TestMistakeInTheJobFileShowsOnTheCheck(t *testing.T) {
	r := newRig(t, "")
	check := r.await(r.announce(r.push(1, "jobs:\r\n  test:\r\n    step: [{run: x}]\r\n"), "opened"), "completed")
	must.Equal(t, "conclusion", check.Conclusion, "failure")
	const message = `unknown key "step"; did you mean "steps"?`
	must.Contain(t, check.Output.Summary, ".firebreak.yml:3:5: "+message)
	must.Equal(t, "annotations", fmt.Sprint(check.Output.Annotations), "[{.firebreak.yml 3 5 "+message+"}]")
}

func TestSourceOverTheLimitFailsTheCheck(t *testing.T) {
	r := newRig(t, "limits: {source: 64KiB}")
	pr := must.Get(r.repo.Push(1, r.base, files{"noise": noise()}))
	check := r.await(r.announce(pr, "opened"), "completed")
	must.Equal(t, "conclusion", check.Conclusion, "failure")
	must.Contain(t, check.Output.Summary, "64KiB (limits.source)")
	r.expect(r.open(2, "x").HeadSHA, "test=success")
}

func TestLastAttemptAtPlanningLosesNothing(t *testing.T) {
	r := newStoppedRig(t, "")
	pr := r.push(1, job("x"))
	must.Do(t, r.hub.Send("pull_request", r.repo.Payload(pr)))
	r.hub.SetFault(func(req *http.Request) (fault fakegithub.Fault) {
		if strings.HasSuffix(req.URL.Path, "/info/refs") {
			fault.Status = http.StatusInternalServerError
		}
		return fault
	})
	last := &river.Job[store.PlanTask]{JobRow: &rivertype.JobRow{Attempt: 10, MaxAttempts: 10}, Args: store.PlanTask{Delivery: 1}}
	shutdown, cancel := context.WithCancel(t.Context())
	cancel()
	must.Equal(t, "put off by a shutdown", errors.Is(r.planDelivery(shutdown, last), &rivertype.JobSnoozeError{}), true)

	must.Do(t, r.planDelivery(t.Context(), last))
	r.start()
	check := r.awaitThat(pr.HeadSHA, jobfile.Name, "failed", func(c fakegithub.Check) bool { return c.Conclusion == "failure" })
	must.Contain(t, check.Output.Summary, "the source could not be fetched")
	must.Lack(t, check.Output.Summary, r.hub.Tokens()...)

	r.hub.SetFault(nil)
	r.expect(pr.HeadSHA, jobfile.Name+"=success test=success")
}

func TestGivingUpAfterARestartAnswersRequiredChecksAndCancelsNothing(t *testing.T) {
	r := newRig(t, "")
	late := r.push(1, job("x"))
	r.await(r.open(1, "wait"), "in_progress")
	r.stop()
	r.repositories.Clear()
	must.Do(t, r.hub.Send("pull_request", r.repo.Payload(late)))
	r.hub.SetFault(func(*http.Request) fakegithub.Fault { return fakegithub.Fault{Status: http.StatusBadGateway} })
	must.Do(t, r.planDelivery(t.Context(), &river.Job[store.PlanTask]{JobRow: &rivertype.JobRow{Attempt: 10, MaxAttempts: 10}, Args: store.PlanTask{Delivery: 2}}))
	must.Equal(t, "the real head's job", r.jobs()[0].State, store.Queued)
	must.Equal(t, "the late one's", fmt.Sprint(r.lastJob().Name, " ", r.lastJob().Outcome.Cause), "test source")
}

func TestAHistoryOverTheLimitFailsOnlyWhoAsksForIt(t *testing.T) {
	r := newRig(t, "limits: {source: 64KiB}")
	const deep = `jobs: {test: {checkout: {depth: all}, steps: [{run: x}]}}`
	buried := func(ref, jobFile string) string {
		noise := must.Get(r.repo.Commit(ref, r.base, files{"noise": noise()}))
		return must.Get(r.repo.Commit(ref, noise, files{jobfile.Name: jobFile}))
	}
	r.expect(r.announce(pullRequest{Number: 1, HeadSHA: buried("refs/pull/1/head", job("x"))}, "opened").HeadSHA, "test=success")
	r.expect(r.announce(r.push(2, deep), "opened").HeadSHA, "test=success")

	// In another repository it is the default branch's history that is too large.
	r.repo = must.Get(r.hub.AddRepository("acme/large"))
	r.base = ""
	r.base = buried("refs/heads/main", job("x"))
	orphan := must.Get(r.repo.Push(1, "", files{jobfile.Name: deep}))
	r.expect(r.announce(orphan, "opened").HeadSHA, "test=failure")
	r.base = buried("refs/heads/main", job("y"))
	r.expect(r.open(2, "x").HeadSHA, "test=success")
}

func noise() string {
	data := make([]byte, 1<<20)
	_, _ = rand.Read(data)
	return "x" + string(data)
}
