package jobs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// life is a runner's, with a test in the place of its controller and its VM.
type life struct {
	*runnerRecord
	r          *rig
	registered github.Runner
	job        fakegithub.Job
}

func (r *rig) register() github.Runner {
	r.hub.EnableActions()
	added := r.hub.AddRunner(fakegithub.Runner{Name: fmt.Sprint("linux-", len(r.hub.Jobs())), Scope: "acme/app", Labels: []string{"firebreak"}, Online: true})
	return github.Runner{ID: added.ID, Name: added.Name}
}

func (r *rig) boot(credentials ...string) *life {
	rights := sized(2)
	rights.Egress = policy.Policy{must.Get(policy.ParseRule("api.example.test"))}
	terms := runner.Terms{
		Pool: "linux", Rights: rights, Service: policy.Policy{must.Get(policy.ParseRule("broker.example.test"))},
		Credentials: credentials, Program: program.Program{Version: "2.324.0"},
	}
	l := &life{runnerRecord: runnerRecords{r.Service}.Begin(actions.Target{}, terms, "").(*runnerRecord), r: r, registered: r.register()}
	l.emit(event.Event{Machine: &event.Machine{CPUs: 2}})
	return l
}

func (l *life) emit(e event.Event) { must.Do(l.r.t, event.Sink(l.Add).Emit(e)) }

func lookup(host string, verdict event.Verdict) event.Event {
	e := event.Event{Lookup: &event.Lookup{Host: host, Type: "A", Verdict: verdict, Reason: event.ReasonNoRule}}
	if verdict == event.Allowed {
		e.Lookup.Reason = event.ReasonRule
	}
	return e
}

// assign has GitHub give the runner a job, and returns what it then reports.
func (l *life) assign(job fakegithub.Job) actions.Job {
	r, ctx := l.r, l.r.t.Context()
	job.Labels = []string{"firebreak"}
	l.job = must.Get(r.hub.Assign(r.repo.Queue(job).ID, l.registered.ID))
	in := github.Repository{Installation: r.repo.Installation, ID: r.repo.ID, FullName: r.repo.FullName}
	return actions.Job{WorkflowJob: must.Get(r.github.WorkflowJob(ctx, in, l.job.ID)), Run: must.Get(r.github.WorkflowRun(ctx, in, l.job.RunID, l.job.Attempt))}
}

func (l *life) take(job fakegithub.Job) *life {
	must.Do(l.r.t, l.Name(l.r.t.Context(), l.registered, l.assign(job)))
	return l
}

func (l *life) ending(outcome *event.Outcome) actions.Ending {
	return actions.Ending{Runner: l.registered, Used: true, Outcome: outcome, Teardown: event.Teardown{Confirmed: true}}
}

func (l *life) close() *life {
	must.Do(l.r.t, l.Close(l.r.t.Context(), l.ending(nil)))
	return l
}

func (l *life) finish(conclusion, log string) *life {
	l.r.hub.Complete(l.job.ID, conclusion, log)
	return l.close()
}

func (l *life) row() store.Job  { return must.Get(l.r.store.Job(l.r.t.Context(), l.attempt.job.ID)) }
func (l *life) dir() joblog.Dir { return joblog.Of(l.r.config.StateDir, l.attempt.job.ID, 1) }
func (l *life) log() string     { return string(must.Get(os.ReadFile(l.dir().Log()))) }
func (l *life) fetched() event.Fetched {
	return *must.Get(l.r.archive.Report(l.r.t.Context(), l.row())).Fetched
}

// result returns how the job ended, on which the row and a seal of this status must agree.
func (l *life) result(want record.Status) string {
	l.r.t.Helper()
	p, _ := l.r.sealed(l.attempt.job.ID, 1, want)
	o := l.row().Outcome
	must.Equal(l.r.t, "the sealed outcome", fmt.Sprint(p.Outcome.Conclusion, p.Outcome.Cause), fmt.Sprint(o.Conclusion, o.Cause))
	return strings.TrimSpace(string(o.Conclusion) + " " + string(o.Cause))
}

func (r *rig) index() *audit.Index {
	x := must.Get(audit.Open(r.t.Context(), r.config, r.sealer.ledger))
	r.t.Cleanup(func() { _ = x.Close() })
	return x
}

func TestA24AnActionsJobIsSealedWithGitHubsLog(t *testing.T) {
	r := newRig(t, "credentials: {deploy: {secret_file: s, host: api.example.test, methods: [GET], paths: [/**], repositories: [acme/lib]}}")
	must.Write(t, r.config.StateDir+"/s", "the-secret-at-first")
	r.repo.SetVisibility(fakegithub.Public)
	pr := r.open(1, "make") // so that there is a mirror, in which an annotation's file could be found
	r.settle()
	l := r.boot("deploy")
	early := lookup("broker.example.test", event.Allowed)
	early.Time = time.Now().UTC()
	must.Do(t, l.Add(early))
	early.Lookup.Host = "changed.example.test" // an event is its sender's again
	must.Equal(t, "jobs before it is named", len(r.jobs()), 1)

	l.take(fakegithub.Job{Name: "build\n\x1b[2J" + strings.Repeat("x", 5000), Attempt: 2, RunFacts: fakegithub.RunFacts{Fork: true, TriggeringActor: maintainer, HeadSHA: pr.HeadSHA}})
	l.emit(lookup("evil.example.test", event.Denied))
	must.Fail(t, l.Add(event.Event{Output: &event.Output{Data: []byte("forged")}}), "what GitHub sends")
	must.Write(t, r.config.StateDir+"/s", "the-secret-later")
	const command = "\ufeff::error file=" + jobfile.Name + ",line=1::wrong\r\n"
	const sent = command + "the-secret-at-first the-secret-later\nend"
	must.Equal(t, "the result", l.finish("success", sent).result(record.Valid), "success")
	must.Equal(t, "the log", l.log(), command+"******************* ****************\nend")
	must.Equal(t, "what was fetched", l.fetched(), event.Fetched{Size: int64(len(sent)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(sent)))})
	must.Fail(t, l.Add(early), "has ended")

	p, _ := r.sealed(l.row().ID, 1, record.Valid)
	j, a := p.Job, p.Job.Actions
	must.Equal(t, "the job", fmt.Sprintln(j.Repository, j.Commit, j.Trigger, j.Author, j.Trust, j.Rules, j.Policy == l.row().PolicyHash),
		fmt.Sprintln("Acme/app", pr.HeadSHA, "pull_request", stranger, "untrusted", "[api.example.test]", true))
	must.Equal(t, "what GitHub said of it", fmt.Sprintln(a.Pool, a.RunnerID, a.JobID, a.RunID, a.RunAttempt, a.Workflow, a.TriggeringActor, a.Fork, a.Service, a.Program),
		fmt.Sprintln("linux", l.registered.ID, l.job.ID, l.job.RunID, 2, "CI", maintainer, true, "[broker.example.test]", "2.324.0"))
	must.Equal(t, "its name is bounded and inert: "+j.Name, strings.HasPrefix(j.Name, `CI / build\n`) && len(j.Name) < 128 && !strings.Contains(j.Name, "\x1b"), true)
	for line, err := range l.dir().Lines() {
		if must.Do(t, err); line.Seq == 3 {
			must.Equal(t, "an event that was held", fmt.Sprint(line.Lookup.Host, line.Time), fmt.Sprint("broker.example.test", early.Time))
		}
	}
	for _, host := range []string{"broker.example.test", "evil.example.test"} {
		rows := must.Get(r.index().Search(t.Context(), audit.Query{Host: host, Repository: "acme/app"})).Rows
		must.Equal(t, "the jobs that asked for "+host, fmt.Sprint(len(rows), rows[0].Job, rows[0].Pool), "1"+j.ID+"linux")
	}

	var files []string
	for _, f := range must.Get(os.ReadDir(string(l.dir()))) {
		files = append(files, f.Name())
	}
	must.Equal(t, "its files, with no annotations", fmt.Sprint(files), "[console events.jsonl log seal.json]")
	must.Equal(t, "Checks", len(r.hub.Checks("")), 1)
	must.Equal(t, "it is public", r.isForAnyone(j.ID) || l.row().PublicAt != 0, false)
}

func TestOnlyGitHubsSuccessIsAPass(t *testing.T) {
	r := newRig(t, "")
	r.reportWait = 50 * time.Millisecond
	for conclusion, want := range map[string]string{
		"failure": "failure exit_status", "cancelled": "cancelled cancelled", "timed_out": "timed_out timeout", "skipped": "skipped", "neutral": "error unreported",
	} {
		l := r.boot().take(fakegithub.Job{}).finish(conclusion, "log")
		must.Equal(t, "after "+conclusion, l.result(record.Valid), want)
		must.Equal(t, "trust", l.row().Trust, store.Trusted)
	}

	silent := r.boot().take(fakegithub.Job{})
	must.Do(t, silent.Close(t.Context(), silent.ending(&event.Outcome{Conclusion: event.Success})))
	must.Equal(t, "with no conclusion", silent.result(record.Valid), "error unreported")
	must.Contain(t, silent.fetched().Error, "GitHub had none")
	must.Contain(t, fmt.Sprint(must.Get(r.sealer.ledger.Verify(t.Context(), silent.row().ID, 1)).Warnings), "GitHub had none")

	passedOver := r.boot().take(fakegithub.Job{})
	must.Get(r.hub.Assign(r.hub.Requeue(passedOver.job.ID).ID, r.register().ID))
	must.Equal(t, "where another runner ran it", passedOver.finish("success", "another's").result(record.Valid)+passedOver.log(), "error unreported")

	killed := r.boot().take(fakegithub.Job{})
	r.hub.Complete(killed.job.ID, "success", "log")
	must.Do(t, killed.Close(t.Context(), killed.ending(new(event.Fault(event.CauseVMLost, "gone")))))
	must.Equal(t, "where the host saw its VM die", killed.result(record.Valid)+" "+killed.log(), "error vm_lost log")

	shutdown, cancel := context.WithCancel(t.Context())
	cancel()
	late := r.boot().take(fakegithub.Job{})
	must.Do(t, late.Close(shutdown, late.ending(nil)))
	must.Equal(t, "at a shutdown", late.result(record.Valid)+": "+late.fetched().Error, "error interrupted: the runner was shut down first")
	must.Equal(t, "native runs", len(r.machines.specs()), 0)
}

func TestALateLogIsWaitedForAndOneThatBreaksOffIsResumed(t *testing.T) {
	r := newRig(t, "limits: {log: 1MiB}")
	r.reportWait = 16 * time.Second
	l := r.boot().take(fakegithub.Job{})
	gone := time.Now().Add(time.Millisecond).Truncate(time.Millisecond).UTC()
	must.Do(t, l.Add(event.Event{Time: gone, Phase: &event.Phase{Name: event.PhaseDestroy}}))
	sent := strings.Repeat("0123456789\n", 100_000)
	broken := func(body string) fakegithub.Fault {
		storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(sent)))
			_, _ = w.Write([]byte(body))
		}))
		t.Cleanup(storage.Close)
		return fakegithub.Fault{Status: http.StatusFound, Header: http.Header{"Location": {storage.URL}}}
	}
	stored := func(l *life) string { return fmt.Sprint("GET ", fakegithub.LogsPath, l.job.ID) }
	other := r.boot().take(fakegithub.Job{})
	r.failFirst(map[string][]fakegithub.Fault{stored(l): {{Status: http.StatusNotFound}, broken(sent[:5000])}, stored(other): {broken("one log")}})

	closed := make(chan error)
	go func() { closed <- l.Close(t.Context(), l.ending(nil)) }()
	must.Eventually(t, "its end to be noted", func() bool { return !l.row().HasVM() })
	must.Equal(t, "its state meanwhile", l.row().State, store.Running)
	r.hub.Complete(l.job.ID, "success", sent)
	must.Do(t, <-closed)
	must.Equal(t, "another log the second time", other.finish("success", "another log").fetched().Error+": "+other.log(), errLogChanged.Error()+": one log")

	must.Equal(t, "the result", l.result(record.Valid), "success")
	must.Equal(t, "what was fetched", l.fetched(), event.Fetched{Size: int64(len(sent)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(sent)))})
	must.Equal(t, "the log is cut", l.log() == sent[:1<<20]+"\n[firebreak: the log was cut at 1MiB (limits.log)]\n", true)
	p, _ := r.sealed(l.row().ID, 1, record.Valid)
	must.Equal(t, "its end, in the row and in the seal", fmt.Sprint(l.row().Finished, p.Ended), fmt.Sprint(gone, gone))
}

func TestAnIdleRunnersHoursAreNotItsJobs(t *testing.T) {
	r := newRig(t, "")
	use := func(l *life, length time.Duration, share int64) {
		for range length / (10 * time.Second) {
			l.emit(event.Event{Usage: &event.Usage{IntervalMS: 10_000, CPUMS: 20_000 * share}})
		}
	}
	for busyBefore, want := range map[int64]string{1: "", 0: "busy for 21m"} {
		l := r.boot()
		use(l, 200*time.Hour, busyBefore)
		use(l.take(fakegithub.Job{}), 21*time.Minute-time.Duration(busyBefore)*2*time.Minute, 1)
		l.finish("success", "log").result(record.Valid)
		var found string
		for _, f := range must.Get(r.index().Findings(t.Context(), l.row().ID, 1)) {
			found += strings.TrimPrefix(f.Message, "the job kept all its CPUs (2) ")
		}
		must.Equal(t, "findings", found, want)
	}
}

func TestARunnerThatHasLostAnEventGetsNoJob(t *testing.T) {
	r := newRig(t, "")
	l, held := r.boot(), 0
	for ; l.Add(lookup("broker.example.test", event.Allowed)) == nil; held++ {
		if held == 100_000 {
			t.Fatal("there is no bound")
		}
	}
	must.Equal(t, "it lasts a day at ten events a minute", held > 24*60*10, true)
	must.Equal(t, "it is to be stopped", (<-l.Stops()).Cause, event.CauseRecord)
	job := l.assign(fakegithub.Job{})
	must.Fail(t, l.Name(t.Context(), l.registered, job), "4MiB of events")
	must.Fail(t, l.Name(t.Context(), l.registered, job), "lost an event")
	must.Equal(t, "the result", l.finish("success", "log").result(record.Incomplete), "error record")
}

func TestNamingCanBeTriedAgain(t *testing.T) {
	r := newRig(t, "")
	must.Write(t, r.config.StateDir+"/jobs", "in the way")
	l := r.boot()
	job := l.assign(fakegithub.Job{})
	must.Fail(t, l.Name(t.Context(), l.registered, job), "not a directory")
	must.Do(t, os.Remove(r.config.StateDir+"/jobs"))
	must.Fail(t, l.Name(t.Context(), l.registered, actions.Job{WorkflowJob: github.WorkflowJob{ID: 1}}), "is that of GitHub's job")
	must.Do(t, l.Name(t.Context(), l.registered, job))
	must.Equal(t, "the result", l.finish("success", "log").result(record.Valid), "success")
	must.Equal(t, "jobs", len(r.jobs()), 1)
}

func TestARunnerThatWasNeverNamedIsRecordedOnlyIfItWasUsed(t *testing.T) {
	r := newRig(t, "")
	must.Do(t, r.boot().Close(t.Context(), actions.Ending{}))
	must.Equal(t, "jobs of an idle runner", len(r.jobs()), 0)

	l := r.boot()
	l.emit(lookup("evil.example.test", event.Denied))
	must.Equal(t, "the result", l.close().result(record.Valid), "error unreported")
	row := l.row()
	must.Equal(t, "the job", fmt.Sprintln(row.Name, row.RepositoryID, row.Trust, row.Plan.Actions.RunnerID, row.Notes()), fmt.Sprintln(unnamedJob, 0, "untrusted", l.registered.ID, []string{unnamedNote}))
	must.Equal(t, "a search finds", must.Get(r.index().Search(t.Context(), audit.Query{Host: "evil.example.test"})).Rows[0].Job, row.ID)
}

func TestAnActionsJobIsCancelledByAPersonAndNeverPlanned(t *testing.T) {
	r := newRig(t, "")
	pr := r.open(1, "make")
	native := r.await(pr, "completed")
	r.settle()
	l := r.boot().take(fakegithub.Job{RunFacts: fakegithub.RunFacts{HeadSHA: pr.HeadSHA, Fork: true}})
	id := l.row().ID
	// A command finds jobs by their names, which a workflow's author chooses.
	twin := l.attempt.job
	twin.Name = "test"
	twin = must.Get(r.store.AddActionsJob(t.Context(), twin))
	must.Do(t, r.store.Finish(t.Context(), store.Lease{Job: twin.ID, Attempt: 1}, event.Outcome{Conclusion: event.Failure}))
	must.Do(t, r.store.Command(t.Context(), store.Retry, twin.ID))
	r.planned()
	native.ExternalID = twin.ID
	r.press("rerequested", native, maintainer)
	must.Equal(t, "jobs", len(r.jobs()), 3)

	r.announce(pr, "closed")
	must.Equal(t, "it is to be cancelled once its pull request is closed", l.row().Cancel, nil)
	must.Do(t, r.store.Cancel(t.Context(), id))
	stop := <-l.Stops()
	// The result does not wait for GitHub, which has yet to miss the runner.
	ctx, cancel := context.WithCancel(t.Context())
	closed := make(chan error)
	go func() { closed <- l.Close(ctx, l.ending(&stop)) }()
	must.Eventually(t, "the job to complete", func() bool { return l.row().State == store.Completed })
	cancel()
	must.Do(t, <-closed)
	must.Equal(t, "the result", l.result(record.Valid)+": "+l.row().Outcome.Message, "cancelled cancelled: the operator cancelled the job")
	must.Equal(t, "Checks", len(r.hub.Checks("")), 1)
}

func TestAfterACrashAnActionsJobIsInterruptedAndSealedAsIncomplete(t *testing.T) {
	r := newStoppedRig(t, "")
	l := r.boot()
	l.emit(lookup("broker.example.test", event.Allowed))
	l.take(fakegithub.Job{}).letGo()
	// All that the next daemon has is what is on the disk.
	r.Service = NewService(r.config, r.store, r.github, r.log)
	r.start()
	p, _ := r.sealed(l.row().ID, 1, record.Incomplete)
	row := l.row()
	must.Equal(t, "the job", fmt.Sprintln(row.Outcome.Cause, row.Attempt, p.Job.Actions.JobID, p.Events), fmt.Sprintln("interrupted", 1, l.job.ID, 3))
	must.Equal(t, "native runs and Checks", len(r.machines.specs())+len(r.hub.Checks("")), 0)
}

func TestALostLeaseStopsARunner(t *testing.T) {
	r := newRig(t, "")
	l := r.boot().take(fakegithub.Job{})
	r.loseLeases()
	must.Equal(t, "it is to be stopped", (<-l.Stops()).Cause, event.CauseInterrupted)
	must.Fail(t, l.Add(lookup("api.example.test", event.Allowed)), "no longer held")
	r.hub.Complete(l.job.ID, "success", "log")
	must.Fail(t, l.Close(t.Context(), l.ending(nil)), "no longer held")
	must.Equal(t, "the result", l.result(record.Incomplete), "error interrupted")
}

func TestRecordsThatAwaitGitHubHoldUpNoSeal(t *testing.T) {
	r := newStoppedRig(t, "jobs: {max_running: 1}")
	var last store.Job
	for i := range sealBatch + 2 {
		last = must.Get(r.store.AddActionsJob(t.Context(), store.Job{Plan: store.Planned{Actions: &event.Actions{}}}))
		if i <= sealBatch {
			r.attempts.Store(store.Lease{Job: last.ID, Attempt: 1}, &attempt{})
		}
	}
	must.Equal(t, "closed records", fmt.Sprint(must.Get(r.closedRecords(t.Context()))), fmt.Sprint([]store.Attempt{{Job: last.ID, Number: 1}}))
}
