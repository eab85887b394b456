package jobs

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

var waitASecond = http.Header{"Retry-After": {"1"}}

func TestProgressShowsWhileTheJobRunsAndIsCoalesced(t *testing.T) {
	r := newStoppedRig(t, "")
	r.progressEvery = time.Second
	r.start()
	many := slices.Repeat([]string{"x"}, 100)
	start := time.Now()
	pr := r.open(1, slices.Concat([]string{"wait"}, many, []string{"wait"}, many)...)
	r.awaitText(pr.HeadSHA, "Running step 1 of 202")
	r.machines.release <- struct{}{}
	r.awaitText(pr.HeadSHA, "Running step 102 of 202")
	r.machines.release <- struct{}{}
	check := r.await(pr, "completed")
	must.Equal(t, "history", fmt.Sprint(check.History, check.Conclusion), "[queued in_progress completed]success")
	must.Equal(t, "the start, which only an update can set", check.StartedAt, r.lastJob().Started.Truncate(time.Second))
	must.Equal(t, fmt.Sprint(check.Writes, " writes are one a second, and a few"), check.Writes <= 4+int(time.Since(start)/r.progressEvery), true)
}

func TestALongStepsOutputShowsOnTheCheck(t *testing.T) {
	r := newStoppedRig(t, "")
	r.progressEvery = time.Millisecond
	r.start()
	pr := r.open(1, "wait")
	r.awaitText(pr.HeadSHA, "Running step 1")
	r.awaitThat(pr.HeadSHA, "test", "showing later output", func(c fakegithub.Check) bool {
		must.Do(t, r.events(t.Context(), store.Lease{Job: c.ExternalID, Attempt: 1}, event.Event{Output: &event.Output{Data: fmt.Append(nil, "after write ", c.Writes, "\n")}}))
		return strings.Count(c.Output.Text, "after write") > 0 && c.Writes > 5
	})
}

func TestCheckCompletesOnceThroughGitHubsFaults(t *testing.T) {
	r := newRig(t, "")
	r.failFirst(map[string][]fakegithub.Fault{
		"POST access_tokens": {{Status: 502}},
		"GET refs":           {{Status: 500}},
		"POST check-runs":    {{LoseReply: true}},
		"GET check-runs":     {{Status: 403, Header: waitASecond}},
		"PATCH ":             {{Status: 429, Header: waitASecond}, {LoseReply: true}, {Status: 401}},
	})
	pr := r.open(1, "wait")
	r.await(pr, "in_progress")
	r.machines.release <- struct{}{}
	r.expect(pr.HeadSHA, "test=success")
}

func TestAWriteThatArrivesLateIsNotRepeated(t *testing.T) {
	r := newStoppedRig(t, "")
	r.landingTime = time.Hour
	late := make(chan struct{})
	r.failFirst(map[string][]fakegithub.Fault{"POST check-runs": {{Status: 429, Header: waitASecond}, {Late: late}}})
	r.start()
	pr := r.open(1, "x")
	must.Eventually(t, "the look that finds nothing", func() bool { return strings.Contains(fmt.Sprint(r.hub.Requests()), pr.HeadSHA+"/check-runs") })
	r.await(r.open(2, "x"), "completed")
	must.Equal(t, "Checks made meanwhile", len(r.hub.Checks(pr.HeadSHA)), 0)
	close(late)
	must.Eventually(t, "the Check", func() bool { return len(r.hub.Checks(pr.HeadSHA)) > 0 })
	must.Do(t, r.store.Hurry(t.Context(), fakegithub.InstallationID))
	r.expect(pr.HeadSHA, "test=success")
}

func TestRejectedReportStillCompletesTheCheck(t *testing.T) {
	r := newRig(t, "")
	pr := r.open(1, "wait", strings.Repeat("long ", 200))
	r.await(pr, "in_progress")
	r.hub.SetFault(func(req *http.Request) (fault fakegithub.Fault) {
		if req.ContentLength > 500 {
			fault.Status = http.StatusUnprocessableEntity
		}
		return fault
	})
	r.machines.release <- struct{}{}
	must.Contain(t, r.await(pr, "completed").Output.Title, "firebreak jobs show")
}

func TestB19EmojiAndManyAnnotationsArriveOnce(t *testing.T) {
	r := newRig(t, "")
	var log strings.Builder
	for line := 1; line <= 170; line++ {
		fmt.Fprintf(&log, "::error file=src/a.go,line=%d::%s\n", line, strings.Repeat("🔥", 100))
	}
	pr := must.Get(r.repo.Push(1, r.base, files{jobfile.Name: job("wait", log.String(), "fail"), "src/a.go": ""}))
	r.await(r.announce(pr, "opened"), "in_progress")
	r.failFirst(map[string][]fakegithub.Fault{"PATCH ": {{LoseReply: true}, {Status: 502}, {}, {LoseReply: true}}})
	r.machines.release <- struct{}{}
	r.expect(pr.HeadSHA, "test=failure")
	check := r.check(pr.HeadSHA, "test")
	must.Contain(t, check.Output.Text, "🔥")
	must.Equal(t, "annotations", len(check.Output.Annotations), 170)
	for i, a := range check.Output.Annotations {
		must.Equal(t, "place", fmt.Sprint(a.Path, a.Line), fmt.Sprint("src/a.go", i+1))
	}
}

func TestACheckSaysHowManyAnnotationsItLacks(t *testing.T) {
	r := newRig(t, "")
	var log strings.Builder
	for line := range 203 {
		fmt.Fprintf(&log, "::error::number %d\n", line)
	}
	pr := r.open(1, log.String())
	r.expect(pr.HeadSHA, "test=success")
	must.Contain(t, r.check(pr.HeadSHA, "test").Output.Summary, "no room for 3 more annotations")
}

func TestA26WhatStrangersWriteIsPlainTextOnTheCheck(t *testing.T) {
	r := newRig(t, "")
	const hostile = "HOSTILE`@octo|<b>**x**</b>[a](http://example.test)#1\x1b[2J\u202e"
	const path = "HOSTILE`@octo<b>.go"
	r.setDefault(`jobs: {test: {steps: [{run: x}]}, filtered: {on: {pull_request: {branches: [main]}}, steps: [{run: x}]}}`)
	log := "```\n# " + hostile + "\n::error file=" + path + ",line=1,title=" + hostile + "::" + hostile
	pr := must.Get(r.repo.Push(1, r.base, files{path: "", jobfile.Name: fmt.Sprintf(
		`jobs: {test: {steps: [{name: %q, run: %q}, {run: fail}]}, filtered: {steps: [{run: x}]}, after: {needs: test, steps: [{run: x}]}}`, hostile, log)}))
	pr.Title, pr.HeadBranch, pr.BaseBranch = hostile, hostile, hostile
	r.announce(pr, "opened")
	broken := r.announce(r.push(2, fmt.Sprintf("jobs: {test: {%q: 1}}", hostile)), "opened")
	r.expect(pr.HeadSHA, "after=cancelled filtered=skipped test=failure")

	must.Equal(t, "annotations", len(r.check(pr.HeadSHA, "test").Output.Annotations), 1)
	for _, check := range slices.Concat(r.hub.Checks(pr.HeadSHA), r.hub.Checks(broken.HeadSHA)) {
		var html bytes.Buffer
		must.Do(t, goldmark.New(goldmark.WithExtensions(extension.GFM)).Convert([]byte(check.Output.Summary+"\n\n"+check.Output.Text), &html))
		must.Contain(t, html.String(), "HOSTILE")
		must.Lack(t, fmt.Sprint(check.Output), "\x1b", "\u202e")
		must.Lack(t, check.Output.Title+regexp.MustCompile(`(?s)<code.*?</code>`).ReplaceAllString(html.String(), ""), "HOSTILE", "@octo", "<a ", "<h1", "<strong", "raw HTML")
	}
}

func TestAnInstallationOutOfBudgetHoldsUpNoOtherAndSendsResultsFirst(t *testing.T) {
	r := newRig(t, "  requests_per_hour: 3600\njobs: {max_running: 1}")
	running := r.open(1, "wait")
	r.await(running, "in_progress")
	start, before := time.Now(), len(r.hub.Requests())
	flood := r.announce(r.push(2, `jobs: {test: {matrix: {a: [0,1,2,3,4,5,6,7,8,9], b: [0,1,2,3,4,5,6,7,8,9], c: [0,1]}, steps: [{run: wait}]}}`), "opened")
	must.Eventually(t, "the burst to be spent", func() bool { return len(r.hub.Checks(flood.HeadSHA)) >= burst })

	other := must.Get(r.hub.AddRepository("acme/other"))
	other.Installation++
	content := files{jobfile.Name: job("x")}
	elsewhere := must.Get(other.Push(1, must.Get(other.Commit("refs/heads/main", "", content)), content))
	r.send("pull_request", other.Payload(elsewhere))
	r.await(elsewhere, "queued")
	r.machines.release <- struct{}{}
	r.await(running, "completed")

	must.Equal(t, "both came before the flood was through", len(r.hub.Checks(flood.HeadSHA)) < 200, true)
	writes := strings.Count(fmt.Sprint(r.hub.Requests()[before:]), "Acme/app/check-runs")
	must.Equal(t, fmt.Sprint(writes, " requests are within the budget"), writes <= burst+1+int(time.Since(start).Seconds()), true)
}

func TestAHoldOutlastsARestartAndSupersededStatesAreDropped(t *testing.T) {
	r := newRig(t, "")
	first := r.open(1, "wait", "fail")
	r.await(first, "in_progress")
	r.failFirst(map[string][]fakegithub.Fault{"PATCH ": {{Status: 403, Header: http.Header{"Retry-After": {"3600"}}}}})
	r.machines.release <- struct{}{}
	must.Eventually(t, "the hold", func() bool { return len(must.Get(r.store.Holds(t.Context()))) == 1 })
	r.stop()
	r.github = must.Get(github.NewApp(r.config.GitHub, r.config.Egress.Uplink()))
	before := len(r.hub.Requests())
	r.start()
	for i := range 2 { // the operator's retries need git, and not the installation's API
		must.Do(t, r.store.Command(t.Context(), store.Retry, r.lastJob().ID))
		r.machines.release <- struct{}{}
		must.Eventually(t, "the run", func() bool { return len(r.jobs()) == i+2 && r.lastJob().State == store.Completed })
	}
	must.Lack(t, fmt.Sprint(r.hub.Requests()[before:]), "check-runs")

	r.github.Holds.Restore(fakegithub.InstallationID, time.Time{})
	r.expect(first.HeadSHA, "test=failure test=failure")
	last := r.check(first.HeadSHA, "test")
	must.Equal(t, "the last run's Check", fmt.Sprint(last.ExternalID, last.History), r.lastJob().ID+"[completed]")
}

func TestB14MissedDeliveriesAreFoundAtStartAndOnATimer(t *testing.T) {
	r := newStoppedRig(t, "  redeliver_every: 200ms")
	down, arrived := r.push(1, job("x")), r.push(2, job("x"))
	r.hub.Lose("pull_request", r.repo.Payload(down))
	must.Do(t, r.hub.Send("pull_request", r.repo.Payload(arrived)))
	const noise = 120 // more than a page, and of no interest
	for range noise {
		r.hub.Lose("check_run", r.repo.CheckPayload("created", fakegithub.Check{HeadSHA: r.base}, maintainer))
	}
	r.start()
	r.await(down, "completed")
	later := r.push(3, job("x"))
	r.hub.Lose("pull_request", r.repo.Payload(later))
	r.await(later, "completed")
	r.stop()
	asked := strings.Count(fmt.Sprint(r.hub.Requests()), "/attempts")
	must.Do(t, r.redeliver(t.Context()))
	must.Equal(t, "redeliveries in a round with nothing missing", strings.Count(fmt.Sprint(r.hub.Requests()), "/attempts"), asked)
	must.Equal(t, "the noise is not asked for", asked < noise, true)
	must.Equal(t, "tokens, for git and for the API", len(r.hub.Tokens()), 2)
}

func TestDeliveriesThatAreTooOldHoldUpNoOthers(t *testing.T) {
	r := newStoppedRig(t, "")
	for range maxRedeliveries {
		r.hub.Lose("push", []byte("{}"))
	}
	r.hub.Age(4 * 24 * time.Hour)
	pr := r.push(1, job("x"))
	r.hub.Lose("pull_request", r.repo.Payload(pr))
	r.hub.Age(24 * time.Hour)
	must.Do(t, r.redeliver(t.Context()))
	r.start()
	r.await(pr, "completed")
}

func TestRejectedAnnotationsDoNotCostTheReport(t *testing.T) {
	r := newRig(t, "")
	pr := r.open(1, "wait", "::error file="+jobfile.Name+"::wrong")
	r.await(pr, "in_progress")
	r.failFirst(map[string][]fakegithub.Fault{"PATCH ": {{Status: http.StatusUnprocessableEntity}}})
	r.machines.release <- struct{}{}
	must.Equal(t, "title", r.await(pr, "completed").Output.Title, "Passed")
}

func TestADeliveryThatKeepsFailingIsAskedForLessOften(t *testing.T) {
	now := time.Now()
	for attempts, wait := range map[int]time.Duration{2: time.Minute, 4: 4 * time.Minute, 30: 16 * time.Minute} {
		m := missed(slices.Repeat([]github.Delivery{{GUID: "a", Event: "push", DeliveredAt: now}}, attempts))[0]
		must.Equal(t, fmt.Sprint("due after ", attempts), fmt.Sprint(m.due(now.Add(wait-time.Second), time.Minute), m.due(now.Add(wait), time.Minute)), "false true")
	}
	must.Equal(t, "misses that we keep refusing", len(missed(slices.Repeat([]github.Delivery{{GUID: "a", Event: "push", StatusCode: 400}}, 3))), 0)
}
