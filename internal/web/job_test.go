package web_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/logview"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

const get, post = http.MethodGet, http.MethodPost

func start(t *testing.T, o website.Options) *website.Site {
	t.Helper()
	t.Parallel()
	return website.Start(t, o)
}

// refused checks that a reply is an error with this status, whose message has the texts.
func refused(t *testing.T, reply website.Reply, status int, texts ...string) {
	t.Helper()
	var e api.Error
	if err := json.Unmarshal([]byte(reply.Body), &e); err != nil || reply.Status != status || e.Code == "" {
		t.Fatalf("got %d %.300s, want an error with the status %d", reply.Status, reply.Body, status)
	}
	must.Contain(t, e.Message, texts...)
}

func textOf(lines []logview.Line) string {
	var whole strings.Builder
	for _, l := range lines {
		for _, s := range l.Spans {
			whole.WriteString(s.Text)
		}
		whole.WriteString("|")
	}
	return whole.String()
}

func outline(a api.Attempt) (s string) {
	for _, p := range a.Phases {
		s += string(p.Name) + map[bool]string{true: "… ", false: " "}[p.Running]
	}
	for _, step := range a.Steps {
		s += fmt.Sprintf("[%s %s @%d]", step.Name, step.State, step.FirstLine)
	}
	return s
}

func TestAJobIsShownThroughItsLife(t *testing.T) {
	site := start(t, website.Options{})
	job, v := site.Add(site.Public, "test", "build", "check", "publish"), site.Anonymous()
	shown := website.Get[api.Job](v, job.Path(""))
	must.Contain(t, shown.Waiting, "its turn has not come")
	must.Equal(t, "waiting", outline(shown.Shown), "queued… [build pending @0][check pending @0][publish pending @0]")
	must.Equal(t, "the link", shown.Links.PullRequest, site.GitHub.URL+"/acme/widgets/pull/1")
	must.Equal(t, "its lines", website.Get[api.Lines](v, job.Path("/lines")).Total, 0)

	// The job forges the next step's heading, and ends within a line.
	job.Start().Step(0).Print("one\n==> check\n\x1b[31mtwo").Step(1).Print("10%\r99%")
	shown = website.Get[api.Job](v, job.Path(""))
	must.Equal(t, "running", outline(shown.Shown), "queued boot attach checkout steps… [build success @1][check running @5][publish pending @0]")
	lines := website.Get[api.Lines](v, job.Path("/lines?from=4&count=5"))
	if textOf(lines.Lines) != "two|==> check|99%|" || lines.Total != 6 || lines.Lines[0].Spans[0].Foreground != "1" || !lines.Lines[2].Open {
		t.Errorf("the lines are %+v", lines)
	}
	found := website.Get[logview.Found](v, job.Path("/lines/search?q=CHECK&limit=1"))
	must.Equal(t, "what was found", fmt.Sprint(found), "{[{3 ==> check}] 4}")

	shown = website.Get[api.Job](v, job.End(3).Path(""))
	must.Equal(t, "ended", outline(shown.Shown), "queued boot attach checkout steps destroy [build success @1][check failure @5][publish skipped @0]")
	must.Equal(t, "the headline", shown.Shown.Headline, "Failed: a step exited with status 3")
	if _, seal, _ := job.Dir().Predicate(); shown.Shown.Seal != string(seal) || seal == "" || !*shown.Shown.TornDown || *shown.Shown.Steps[1].ExitCode != 3 {
		t.Errorf("the attempt is %+v", shown.Shown)
	}
}

func TestEachAttemptHasItsOwnRecord(t *testing.T) {
	site := start(t, website.Options{})
	job, v := site.Add(site.Private, "test", "build"), site.SignIn(fakegithub.Maintainer)
	job.Start().Step(0).Print("first\n").Finish(event.Fault(event.CauseVMLost, "the VM went away")).Seal().Start().Step(0).Print("second\n")
	first, second := website.Get[api.Job](v, job.Path("?attempt=1")), website.Get[api.Job](v, job.Path(""))
	must.Equal(t, "the first", fmt.Sprintln(first.Attempts, first.State, first.Shown.Outcome.Message, first.Shown.Steps[0].State), "[1 2] running the VM went away error\n")
	if second.Shown.Number != 2 || second.Shown.Outcome != nil || second.Shown.Seal != "" || !second.Shown.Phases[0].StartedAt.After(first.Shown.Steps[0].StartedAt) {
		t.Errorf("the second is %+v", second.Shown)
	}
	must.Contain(t, second.Notes[0], "The runner itself has failed 1")
	must.Equal(t, "its log", v.Do(get, job.Path("/log?attempt=1"), "").Body, "==> build\nfirst\n")
	refused(t, v.Do(get, job.Path("/log?attempt=3"), ""), http.StatusNotFound, "has had 2 attempts")
}

func TestARecordFromBeforeTheChainIsShown(t *testing.T) {
	site := start(t, website.Options{})
	job, v := site.Add(site.Public, "test", "build").Start().Step(0).Print("old\n").End(0), site.Bearer(site.Token(store.Auditor))
	must.Equal(t, "before", website.Get[api.Job](v, job.Path("")).Shown.Steps[0].FirstLine, 1)
	must.Do(t, os.Remove(job.Dir().Events()))
	must.Write(t, job.Dir().Events(), `{"time":"2026-01-01T00:00:00Z","step_started":{"index":0,"name":"build"}}
{"time":"2026-01-01T00:00:01Z","lookup":{"host":"a.example.test","type":"A","verdict":"denied","reason":"no_rule"}}
not an event
{"time":"2026-01-01T00:00:02Z","step_finished":{"index":-4,"exit_code":1}}
{"time":"2026-01-01T00:00:02Z","step_finished":{"index":0,"exit_code":0}}
{"time":"2026-01-01T00:00:03Z","pha`)
	shown := website.Get[api.Job](v, job.Path("")).Shown
	must.Equal(t, "the step", fmt.Sprint(outline(shown), shown.Steps[0].DurationMS), "queued [build success @0]2000")
	must.Equal(t, "the denial's steps", fmt.Sprint(website.Get[api.Network](v, job.Path("/network")).Hosts[0].Steps), "[0]")
	events := website.Get[api.Events](v, job.Path("/events?from=2")).Events
	must.Equal(t, "the events", fmt.Sprint(len(events), events[0].Seq, events[2].Seq), "3 2 5")
}

func TestAnAnonymousViewerLearnsNothingOfTheHost(t *testing.T) {
	site := start(t, website.Options{})
	const secret = "zzhost"
	failed := site.Add(site.Public, "failed", "build").Start().Step(0)
	failed.Finish(event.Outcome{Conclusion: event.Failure, Cause: event.CauseExitStatus, Message: "it exited with status 2\nAfter that, /var/" + secret + " broke"})
	job := site.AddWith(site.Public, "test", []string{"build"}, func(j *store.Job) {
		j.Plan.Rights.Image, j.Plan.Ask = secret+".example.test/go", &store.Ask{Difference: []string{secret}}
		j.Plan.Rights.Egress = policy.Policy{policy.RuleFor(must.Get(policy.ParseHost(secret+".example.test")), 443)}
	})
	job.Claim().Emit(
		event.Event{Machine: &event.Machine{ID: secret, Backend: secret, Version: secret, Kernel: secret, Image: secret, Agent: secret, CPUs: 2}},
		event.Event{Access: &event.Access{Registries: []event.Registry{{Preset: "go", URL: "https://" + secret}}, Credentials: []string{secret}, Authority: secret}},
		event.Event{Limit: &event.Limit{Setting: "egress.ceiling", Message: secret}},
		event.Event{Cache: &event.Cache{State: event.CacheOff, Reason: "open /var/" + secret, Generation: secret}},
		event.Event{Connection: &event.Connection{ID: 1, Host: "a.example.test", Port: 443, Verdict: event.Allowed, Rule: secret, Inspected: true}},
		event.Event{Request: &event.Request{ID: 1, Connection: 1, Verdict: event.Allowed, Credential: secret}},
		event.Event{Reply: &event.Reply{ID: 1, Error: secret}},
		event.Event{Closed: &event.Closed{ID: 1, Address: secret, Error: secret}},
		event.Event{Console: &event.Console{Data: []byte(secret)}},
	).Finish(event.Fault(event.CauseSetup, "mkdir /var/"+secret)).Seal()
	job.Claim().Finish(event.Outcome{Conclusion: event.Failure, Cause: event.CauseImage, Message: "pull from " + secret}).Seal()

	maintainer, outsiders := site.SignIn(fakegithub.Maintainer), []*website.Visitor{site.Anonymous(), site.SignIn(fakegithub.Stranger)}
	for _, path := range []string{job.Path(""), job.Path("?attempt=1"), job.Path("/network?attempt=1"), failed.Path("")} {
		must.Contain(t, maintainer.Do(get, path, "").Body, secret)
		for _, v := range outsiders {
			must.Lack(t, string(website.Get[json.RawMessage](v, path)), secret)
		}
	}
	must.Equal(t, "the job's own failure", website.Get[api.Job](outsiders[0], failed.Path("")).Shown.Outcome.Message, "it exited with status 2")

	const why = "the steps passed, but on node:22, and not on the image that this commit asks for"
	gated := site.Add(site.Public, "gated").Start().Finish(event.Outcome{Conclusion: event.ActionRequired, Cause: event.CauseApproval, Message: why})
	must.Equal(t, "why it needs approval", website.Get[api.Job](outsiders[0], gated.Path("")).Shown.Outcome.Message, why)
}

func TestThoseWhoWatchedAJobWaitAreNotTurnedAwayAsItStarts(t *testing.T) {
	site := start(t, website.Options{Pages: func(o *web.Options) { o.Publishing = time.Hour }})
	job := site.Add(site.Public, "test")
	job.Job = must.Get(site.DB.Claim(t.Context(), job.ID))
	defer time.AfterFunc(150*time.Millisecond, func() { job.SetPublic(true) }).Stop()
	must.Equal(t, "the state", website.Get[api.Job](site.Anonymous(), job.Path("")).State, store.Running)
}

// It counts goroutines, and so runs alone.
func TestOnlyAJobThatCanStillBecomePublicIsWaitedFor(t *testing.T) {
	site := website.Start(t, website.Options{
		Config: "credentials: {deploy: {secret_file: s, host: api.example.test, methods: [GET], paths: [/**], repositories: [acme/widgets]}}",
		Pages:  func(o *web.Options) { o.Publishing, o.Confirming = 1, time.Hour },
	})
	v := site.Anonymous()
	add := func(change func(*store.Job)) *website.Job { return site.AddWith(site.Public, "test", nil, change) }
	old := func(j *store.Job) { j.PublicAt -= time.Minute.Milliseconds() }
	claim := func(job *website.Job) string {
		job.Job = must.Get(site.DB.Claim(t.Context(), job.ID))
		return job.Path("")
	}
	job := add(old)
	s := listen(t, v, job.Path("/stream"))
	refused(t, v.Do(get, claim(job), ""), http.StatusServiceUnavailable, "is starting")
	must.Eventually(t, "the stream waits", func() bool { return web.AwaitingControl() > 0 })
	job.SetPublic(true)
	s.until(func(p api.Progress) bool { return p.State == store.Running })
	must.Do(t, site.DB.Finish(t.Context(), store.Lease{Job: job.SetPublic(false).ID, Attempt: 1}, event.Outcome{Conclusion: event.Success}))
	must.Equal(t, "once it has stopped being public", s.end(), "denied")

	retried := add(old).Start().SetPublic(false).Finish(event.Fault(event.CauseVMLost, "gone")).Seal()
	for what, path := range map[string]string{
		"of which GitHub is not asked": claim(add(func(*store.Job) {})),
		"with a credential":            claim(add(func(j *store.Job) { old(j); j.Event, j.Branch, j.Trust = jobfile.Push, j.DefaultBranch, store.Trusted })),
		"that is sealed":               add(old).Start().SetPublic(false).End(0).Path(""),
		"whose attempt is over":        claim(retried) + "?attempt=1",
		"of a repository now private":  claim(site.AddWith(site.Private, "test", nil, func(j *store.Job) { j.PublicAt = 1 })),
	} {
		must.Equal(t, "a job "+what, v.Do(get, path, "").Status, http.StatusUnauthorized)
	}
}

func TestBadParametersAreNamed(t *testing.T) {
	site := start(t, website.Options{})
	job, v := site.Add(site.Public, "test"), site.Bearer(site.Token(store.Operator))
	for path, want := range map[string]string{
		job.Path("/lines?from=0"): "from: ", job.Path("/lines?count=2001"): "to 2000", job.Path("?attempt=x"): "attempt: ", job.Path("/lines?form=1"): "only attempt, from, count",
		job.Path("/lines?from=1&from=2"): "2 times", job.Path("/lines/search"): "q: ", job.Path("/lines/search?q=%ff"): "UTF-8", job.Path("/lines?from=%zz"): "percent-encode",
		job.Path("/artifacts/file"): "either the name", "/api/v1/jobs?state=done": "queued running completed", "/api/v1/jobs?commit=main": "in hex",
		"/api/v1/jobs?cursor=x": "leave it out", "/api/v1/jobs?conclusion=%1b[2J": `\x1b`, "/api/v1/hosts?x=1": "no parameter",
		"/api/v1/audit/search?since=never": "since: ", "/api/v1/audit/search?format=xml": "jsonl", "/api/v1/audit/exposure": "package",
	} {
		refused(t, v.Do(get, path, ""), http.StatusBadRequest, want)
	}
	refused(t, v.Do(get, "/api/v2/jobs", ""), http.StatusNotFound, "openapi.json")
	refused(t, v.Do(get, job.Path("/cancel"), ""), http.StatusMethodNotAllowed, "only POST")
	refused(t, v.Do(http.MethodDelete, job.Path(""), ""), http.StatusMethodNotAllowed, "GET, HEAD")
}

func TestAnErrorOfTheHostsGoesToItsLogAlone(t *testing.T) {
	site := start(t, website.Options{})
	job := site.Add(site.Public, "test").Start()
	must.Do(t, os.Remove(job.Dir().Log()))
	must.Do(t, os.Symlink("log", job.Dir().Log()))
	reply := site.Anonymous().Do(get, job.Path("/lines"), "")
	logged := site.Logged.LastEntry()
	refused(t, reply, http.StatusInternalServerError, logged.Data["mark"].(string))
	must.Lack(t, reply.Body, site.Config.StateDir)
	must.Contain(t, must.Get(logged.String()), job.Dir().Log())
}
