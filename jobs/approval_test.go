package jobs

import (
	"fmt"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	waiting  = gateName + "=action_required+button"
	approved = gateName + "=success"
)

func (r *rig) approveAs(by fakegithub.User, sha, name string) {
	r.t.Helper()
	r.press("requested_action", r.check(sha, name), by)
}

func TestA17ApprovalHoldsForOneCommit(t *testing.T) {
	r := newRig(t, "approval: forks")
	first := r.announce(r.push(1, "jobs: {test: "+steps("reviewed")+", lint: "+steps("reviewed")+"}"), "opened")
	r.expect(first.HeadSHA, waiting)
	r.press("rerequested", r.check(first.HeadSHA, gateName), maintainer)
	r.expect(first.HeadSHA, waiting+" "+waiting)
	must.Equal(t, "runs before approval", len(r.machines.specs()), 0)

	// The head moves between the approval and the fetch.
	second := r.push(1, job("slipped in"))
	r.approveAs(maintainer, first.HeadSHA, gateName)
	r.expect(first.HeadSHA, waiting+" "+approved+" lint=success test=success")
	must.Contain(t, r.check(first.HeadSHA, gateName).Output.Summary, "maintainer has approved")
	r.expect(r.announce(second, "synchronize").HeadSHA, waiting)
	r.press("rerequested", r.check(first.HeadSHA, "test"), maintainer)
	r.send("check_suite", r.repo.SuitePayload("rerequested", second.HeadSHA, maintainer))

	// An event that names the new commit with the old Check approves neither.
	forged := r.hub.Checks(first.HeadSHA)[0]
	forged.HeadSHA = second.HeadSHA
	r.press("requested_action", forged, maintainer)
	r.expect(second.HeadSHA, waiting+" "+waiting)
	must.Equal(t, "runs", len(r.machines.specs()), 3)
	for _, spec := range r.machines.specs() {
		must.Equal(t, "what ran", spec.Work.Steps[0].Run+spec.Variables["FIREBREAK_SHA"], "reviewed"+first.HeadSHA)
	}
}

func TestA17ApprovalHoldsForOnePolicy(t *testing.T) {
	r := newRig(t, "approval: forks")
	pr := r.open(1, "x")
	r.expect(pr.HeadSHA, waiting)
	r.setDefault(base)
	r.approveAs(maintainer, pr.HeadSHA, gateName)
	r.expect(pr.HeadSHA, waiting+" "+waiting)

	must.Do(t, r.store.Command(t.Context(), store.Approve, r.lastJob().ID))
	r.expect(pr.HeadSHA, waiting+" "+approved+" test=success+button")
	must.Contain(t, r.check(pr.HeadSHA, gateName).Output.Summary, "the operator has approved")
}

func TestA18OnlyWriteAccessApproves(t *testing.T) {
	r := newRig(t, "approval: forks")
	pr := r.open(1, "x")
	r.expect(pr.HeadSHA, waiting)
	for _, u := range []fakegithub.User{stranger, {ID: 500, Login: "helper[bot]"}, {ID: 501, Login: maintainer.Login}} {
		r.approveAs(u, pr.HeadSHA, gateName)
	}
	r.expect(pr.HeadSHA, waiting)
	writer := fakegithub.User{ID: 502, Login: "writer"}
	r.repo.Grant(writer, "write")
	r.approveAs(writer, pr.HeadSHA, gateName)
	r.expect(pr.HeadSHA, approved+" test=success")
}

func TestA18TrustRestsOnNothingThatTheAuthorControls(t *testing.T) {
	r := newRig(t, "approval: forks")
	bot := fakegithub.User{ID: 500, Login: "helper[bot]"}
	// Every payload of the stand-in also has a maintainer's name as the commit's author, or calls the author an owner.
	for i, c := range []struct {
		name           string
		head           fakegithub.Head
		author, sender fakegithub.User
		want           string
	}{
		{"a stranger's fork", fakegithub.Fork, stranger, stranger, "untrusted waits"},
		{"sent by a maintainer", fakegithub.Fork, stranger, maintainer, "untrusted waits"},
		{"sent by a bot", fakegithub.Fork, stranger, bot, "untrusted waits"},
		{"a deleted fork", fakegithub.DeletedFork, stranger, maintainer, "untrusted waits"},
		{"a maintainer's login", fakegithub.Fork, fakegithub.User{ID: 501, Login: maintainer.Login}, maintainer, "untrusted waits"},
		{"a stranger pushes to a maintainer's fork", fakegithub.Fork, maintainer, stranger, "untrusted waits"},
		{"a maintainer's fork", fakegithub.Fork, maintainer, maintainer, "untrusted runs"},
		{"a bot's branch", fakegithub.SameRepository, bot, maintainer, "untrusted runs"},
		{"a maintainer's branch", fakegithub.SameRepository, maintainer, maintainer, "trusted runs"},
	} {
		pr := r.push(i+1, job("x"))
		pr.Head, pr.Author, pr.Sender = c.head, c.author, c.sender
		r.announce(pr, "synchronize")
		got := r.lastJob()
		must.Equal(t, c.name, fmt.Sprint(got.Trust, map[string]string{gateName: " waits", "test": " runs"}[got.Name], got.HeadSHA), c.want+pr.HeadSHA)
	}
	for ref, want := range map[string]store.Trust{feature: store.Untrusted, "refs/heads/main": store.Trusted} {
		r.commit(ref, job("make"))
		r.pushed(ref, "", bot)
		must.Equal(t, "a bot's push to "+ref, r.lastJob().Trust, want)
	}
}

func TestApprovalPlansThePullRequestAsItIsNow(t *testing.T) {
	r := newRig(t, "approval: forks")
	const file = `jobs: {test: {on: {pull_request: {drafts: false}}, steps: [{run: fail}]}, lint: {steps: [{run: x}]}}`
	r.setDefault(file)
	pr := r.push(1, file)
	pr.Draft = true
	r.announce(pr, "opened")
	pr.Draft = false
	r.expect(r.announce(pr, "ready_for_review").HeadSHA, waiting)
	r.approveAs(maintainer, pr.HeadSHA, gateName)
	r.expect(pr.HeadSHA, approved+" lint=success test=failure")
}

func TestA17ApprovalGrantsNothingThatWasNotShown(t *testing.T) {
	r := newRig(t, "")
	r.setDefault(base)
	pr := r.announce(r.push(1, strings.Replace(base, "1GiB", "2GiB", 1)), "opened")
	r.expect(pr.HeadSHA, "test=success+button")
	r.setDefault(strings.Replace(base, "api.example.test", "", 1))
	r.approveAs(maintainer, pr.HeadSHA, "test")
	r.expect(pr.HeadSHA, "test=success+button test=success+button")
	must.Equal(t, "egress", r.lastJob().Plan.Rights.Egress.String(), "none")
	must.Contain(t, r.check(pr.HeadSHA, "test").Output.Summary, "egress: + api.example.test")
}

func TestAStrangerNamesNoChecks(t *testing.T) {
	r := newRig(t, "approval: forks")
	pr := r.announce(r.push(1, `jobs: {mine: {on: push, matrix: {n: [1, 2]}, steps: [{run: x}]}}`), "opened")
	r.expect(pr.HeadSHA, waiting)
	r.approveAs(maintainer, pr.HeadSHA, gateName)
	r.expect(pr.HeadSHA, approved+" mine (1)=skipped mine (2)=skipped test=action_required+button")
}

func TestAJobRunsAgainWhenANeedIsNoLongerSkipped(t *testing.T) {
	r := newRig(t, "")
	const file = `jobs: {test: {on: {pull_request: {drafts: false}}, steps: [{run: fail}]}, most: {needs: test, steps: [{run: x}]}, all: {needs: most, steps: [{run: x}]}}`
	r.setDefault(file)
	pr := r.push(1, file)
	pr.Draft = true
	r.expect(r.announce(pr, "opened").HeadSHA, "all=success most=success test=skipped")
	pr.Draft = false
	r.expect(r.announce(pr, "ready_for_review").HeadSHA, "all=success all=cancelled most=success most=cancelled test=skipped test=failure")
}

func TestAStrangerCannotMarkATrustedCommitAsWaiting(t *testing.T) {
	r := newRig(t, "approval: forks")
	r.pushed("refs/heads/main", "", maintainer)
	r.announce(pullRequest{Number: 1, HeadSHA: r.base, BaseBranch: "old"}, "opened")
	r.expect(r.base, "test=success")
}

func TestFirstTimeEndsWithAMergedPullRequest(t *testing.T) {
	r := newRig(t, "approval: first-time")
	end := func(pr pullRequest, merged bool) {
		pr.Closed, pr.Merged, pr.Sender = true, merged, maintainer
		r.announce(pr, "closed")
	}
	openApproved := func(pr pullRequest) pullRequest {
		r.expect(r.announce(pr, "opened").HeadSHA, waiting)
		r.approveAs(maintainer, pr.HeadSHA, gateName)
		return pr
	}
	end(openApproved(r.push(10, job("x"))), false)
	end(r.open(11, "merged by way of another's branch, and never approved"), true)
	others := r.push(12, job("x"))
	others.Author = fakegithub.User{ID: 778, Login: "other"}
	end(r.announce(pullRequest{Number: 13, HeadSHA: openApproved(others).HeadSHA}, "opened"), true)
	end(openApproved(r.push(14, job("x"))), true)
	r.expect(r.open(3, "x").HeadSHA, "test=success")

	namesake := r.push(4, job("x"))
	namesake.Author = fakegithub.User{ID: 777, Login: stranger.Login}
	r.expect(r.announce(namesake, "opened").HeadSHA, waiting)
}

func TestMoreRightsRunOnlyOnceApproved(t *testing.T) {
	r := newRig(t, "")
	const asking = `jobs: {test: {memory: 4GiB, egress: {allow: [new.example.test]}, steps: [{run: x}]}, other: {cpus: 4, steps: [{run: x}]}}`
	pr := r.announce(r.push(1, asking), "opened")
	r.expect(pr.HeadSHA, "other=success+button test=success+button")
	must.Contain(t, r.check(pr.HeadSHA, "test").Output.Summary, "changes the job file", "memory: 2GiB -> 4GiB\negress: + new.example.test\n")

	r.approveAs(maintainer, pr.HeadSHA, "test")
	r.announce(pr, "ready_for_review")
	r.expect(pr.HeadSHA, "other=success+button test=success+button test=success")
	next := r.announce(r.push(1, asking), "synchronize")
	r.expect(next.HeadSHA, "other=success+button test=success+button")
	var rights []string
	for _, job := range r.jobs() {
		rights = append(rights, fmt.Sprint(job.Name, " ", job.Plan.Rights.CPUs, job.Plan.Rights.Memory, job.Plan.Rights.Egress))
	}
	must.Equal(t, "rights", strings.Join(rights, ", "), "test 2 2GiB none, other 2 2GiB none, test 2 4GiB new.example.test, test 2 2GiB none, other 2 2GiB none")
}

func TestTheFirstJobFileIsNotGreenOnAnotherImage(t *testing.T) {
	r := newRig(t, "")
	r.base = must.Get(r.repo.Commit("refs/heads/main", r.base, files{"README": "no job file"}))
	pr := r.announce(r.push(1, `jobs: {build: {image: "lang:1", steps: [{run: x}]}, test: {needs: build, steps: [{run: x}]}}`), "opened")
	r.expect(pr.HeadSHA, "build=action_required+button test=cancelled")
	must.Contain(t, r.check(pr.HeadSHA, "build").Output.Summary, "adds the job file", "image: default -> lang:1", "not on the image")

	r.approveAs(maintainer, pr.HeadSHA, "build")
	r.expect(pr.HeadSHA, "build=action_required+button build=success test=cancelled test=success")
	must.Equal(t, "images", r.machines.specs()[0].Rights.Image+" "+r.machines.specs()[1].Rights.Image, "default lang:1")
}

func TestRequiredChecksCannotBeDodged(t *testing.T) {
	r := newRig(t, "")
	r.setDefault(`jobs: {test: {steps: [{run: fail}]}, release: {on: {push: {tags: ["v*"]}}, steps: [{run: x}]}}`)
	const release = `release: {steps: [{run: x}]}`
	for number, c := range []struct {
		head files
		want string
	}{
		{files{"no job file": ""}, "release=skipped test=failure"},
		{files{jobfile.Name: `jobs: {test: {on: push, steps: [{run: fail}]}, ` + release + `}`}, "release=skipped test=failure"},
		{files{jobfile.Name: `jobs: {test: {needs: release, steps: [{run: fail}]}, ` + release + `}`}, "release=skipped test=failure"},
		{files{jobfile.Name: `jobs: {test: {needs: a, steps: [{run: x}]}, a: {steps: [{run: fail}]}}`}, "a=failure release=skipped test=cancelled"},
		{files{jobfile.Name: `jobs: [`}, "release=failure test=failure"},
		{files{jobfile.Name: `jobs: {` + release + `}`}, "release=skipped test=action_required+button"},
	} {
		r.expect(r.announce(must.Get(r.repo.Push(number+1, r.base, c.head)), "opened").HeadSHA, c.want)
	}
	removing := r.lastJob().HeadSHA
	r.approveAs(maintainer, removing, "test")
	r.expect(removing, "release=skipped test=skipped")
}

func TestSkippedNeverCoversARun(t *testing.T) {
	r := newRig(t, "")
	const file = `{on: {pull_request: {branches: [main], drafts: false}}, jobs: {test: {steps: [{run: fail}]}}}`
	r.setDefault(file)
	r.commit("refs/heads/other", file)
	sha := r.commit(feature, file)
	r.pushed(feature, "", maintainer)
	r.expect(sha, "")

	pr := r.ownPull(sha)
	pr.BaseBranch = "other"
	r.expect(r.announce(pr, "opened").HeadSHA, "test=skipped")
	pr.BaseBranch, pr.OldBase, pr.Draft = "main", "other", true
	r.expect(r.announce(pr, "edited").HeadSHA, "test=skipped")
	pr.Draft = false
	r.expect(r.announce(pr, "ready_for_review").HeadSHA, "test=skipped test=failure")
	r.announce(pullRequest{Number: 2, HeadSHA: sha, BaseBranch: "other"}, "opened")
	r.expect(sha, "test=skipped test=failure")
}

func TestSkippedDoesNotStandWhileApprovalIsAwaited(t *testing.T) {
	r := newRig(t, "approval: forks")
	const file = `{on: {pull_request: {branches: [main]}}, jobs: {test: {steps: [{run: fail}]}}}`
	r.setDefault(file)
	pr := r.push(1, file)
	pr.BaseBranch = "other"
	r.expect(r.announce(pr, "opened").HeadSHA, "test=skipped")
	pr.BaseBranch, pr.OldBase = "main", "other"
	r.expect(r.announce(pr, "edited").HeadSHA, waiting+" test=skipped test=action_required+button")
	r.approveAs(maintainer, pr.HeadSHA, "test")
	r.expect(pr.HeadSHA, approved+" test=skipped test=action_required+button test=failure")
}

func TestPathsAreThoseSinceThePullRequestLeftItsBase(t *testing.T) {
	r := newRig(t, "")
	const file = `{on: {pull_request: {paths: ["src/**"]}, push: {paths: ["src/**"]}}, jobs: {test: {steps: [{run: x}]}}}`
	commit := func(ref, parent string, content files) string {
		content[jobfile.Name] = file
		return must.Get(r.repo.Commit(ref, parent, content))
	}
	fork := commit("refs/heads/main", r.base, files{"src/a": "1"})
	tip := commit("refs/heads/main", fork, files{"src/a": "2"})
	early := commit("refs/pull/9/head", fork, files{"src/a": "3"})
	for number, c := range []struct{ sha, want string }{
		{commit("refs/pull/1/head", fork, files{"src/a": "1", "docs/a": "only the base has changed src"}), "test=skipped"},
		{commit("refs/pull/2/head", early, files{"src/a": "3", "docs/a": "an earlier commit has changed src"}), "test=success"},
		{commit("refs/pull/3/head", fork, files{"moved/a": "1"}), "test=success"},
		{commit("refs/pull/4/head", "", files{"src/a": "2", "docs/a": "no common history"}), "test=success"},
	} {
		r.expect(r.announce(pullRequest{Number: number + 1, HeadSHA: c.sha, BaseSHA: tip}, "opened").HeadSHA, c.want)
	}

	docs := commit(feature, tip, files{"src/a": "2", "docs/a": ""})
	r.pushed(feature, tip, maintainer)
	r.expect(docs, "")
	r.pushed(feature, strings.Repeat("1", 40), maintainer) // as after a forced push
	r.expect(docs, "test=success")
}

func TestAMergedRunFollowsItsBase(t *testing.T) {
	r := newRig(t, "")
	const file = `jobs: {test: {checkout: merge, steps: [{run: x}]}}`
	sha, other := r.commit(feature, file), r.commit("refs/heads/other", file)
	pr := r.ownPull(sha)
	r.setDefault(file)
	r.announce(pr, "opened")
	r.pushed(feature, "", maintainer)
	r.expect(sha, "test=success")
	twin := r.ownPull(sha)
	twin.Number, twin.BaseBranch = 2, "other"
	r.expect(r.announce(twin, "opened").HeadSHA, "test=success")
	pr.BaseBranch, pr.OldBase = "other", "main"
	r.announce(pr, "edited")
	r.expect(sha, "test=success test=success")
	must.Equal(t, "merged into", r.machines.specs()[0].Merge+r.machines.specs()[1].Merge, r.base+other)
}
