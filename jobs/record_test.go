package jobs

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// sealed returns what an attempt's seal says, once the record has verified with this status.
func (r *rig) sealed(job string, attempt int, want record.Status) (record.Predicate, string) {
	r.t.Helper()
	r.settle()
	verdict := must.Get(r.sealer.ledger.Verify(r.t.Context(), job, attempt))
	must.Equal(r.t, fmt.Sprintf("the verdict %+v", verdict), verdict.Status, want)
	p, digest, err := joblog.Of(r.config.StateDir, job, attempt).Predicate()
	must.Do(r.t, err)
	return p, string(digest)
}

func (r *rig) entries() []ledger.Entry {
	return must.Get(r.sealer.ledger.Entries(r.t.Context(), 0, 10_000))
}

func TestA16ARecordSaysWhoCausedTheJobAndItsCheckShowsTheSeal(t *testing.T) {
	r := newRig(t, "approval: forks\npublic_url: https://ci.example.test")
	r.setDefault("jobs: {test: {egress: {allow: [a.test]}, steps: [{run: make}]}}")
	pr := r.announce(r.push(7, "jobs: {test: {egress: {allow: [b.test]}, steps: [{run: make}]}}"), "opened")
	r.settle()
	gate := r.check(pr.HeadSHA, gateName)
	p, digest := r.sealed(gate.ExternalID, 0, record.Valid)
	must.Equal(t, "the outcome of a job that never ran", p.Outcome.Conclusion, event.ActionRequired)
	must.Contain(t, gate.Output.Summary, digest)
	must.Equal(t, "writes to its Check", gate.Writes, 1)

	payload := r.repo.CheckPayload("requested_action", gate, maintainer)
	r.send("check_run", payload)
	r.settle()
	check := r.check(pr.HeadSHA, "test")
	p, digest = r.sealed(check.ExternalID, 1, record.Valid)
	must.Contain(t, check.Output.Summary, "sealed as `"+digest+"`", "(<https://ci.example.test/jobs/"+check.ExternalID+">)")
	must.Equal(t, "the Check's link", check.DetailsURL, "https://ci.example.test/jobs/"+check.ExternalID)
	about := p.Job
	must.Equal(t, "the job", fmt.Sprintln(about.Repository, about.Commit, about.PullRequest, about.Author, about.Trust, about.Approver, about.Grantor, about.Rules, about.Policy),
		fmt.Sprintln("Acme/app", pr.HeadSHA, 7, stranger, "untrusted", &maintainer, nil, "[a.test]", r.lastJob().PolicyHash))
	must.Equal(t, "the delivery", about.DeliverySHA256, fmt.Sprintf("%x", sha256.Sum256(payload)))
	must.Equal(t, "it has a GUID", about.Delivery != "", true)
	below := Service{config: new(*r.config), log: r.log}
	below.config.PublicURL += "/ci"
	must.Equal(t, "the link where there are no pages", below.checkOf(r.lastJob(), joblog.Dir(t.TempDir()), "", 0).DetailsURL, "")
	must.Equal(t, "the end", fmt.Sprint(p.Outcome.Conclusion, *p.Teardown), "success{true }")
	var resolved []string
	for _, e := range r.entries() {
		if e.Action != nil && e.Action.Verb == "job.resolve" {
			resolved = append(resolved, e.Action.Target+" "+e.Action.Detail)
		}
	}
	must.Equal(t, "later outcomes", fmt.Sprint(resolved), "["+gate.ExternalID+" success: maintainer has approved running the jobs of this commit]")

	must.Do(t, r.store.CommandBy(t.Context(), store.Approve, check.ExternalID, event.Account{ID: 9, Login: "lead"}))
	r.settle()
	p, _ = r.sealed(r.lastJob().ID, 1, record.Valid)
	must.Equal(t, "the job with more rights", fmt.Sprintln(p.Job.Grantor, p.Job.Rules, p.Job.Command != "", p.Job.Delivery), "&{9 lead} [b.test] true \n")
}

func TestTheSealWaitsForTheTeardownAndTheResultDoesNot(t *testing.T) {
	r := newRig(t, "")
	pr := r.open(1, "linger")
	check := r.await(pr, "completed")
	must.Lack(t, check.Output.Summary, "sealed")
	must.Equal(t, "records ready for a seal", len(must.Get(r.closedRecords(t.Context()))), 0)
	close(r.machines.release)
	_, digest := r.sealed(check.ExternalID, 1, record.Valid)
	must.Contain(t, r.check(pr.HeadSHA, "test").Output.Summary, digest)
}

// stuckMachines cannot remove their VMs.
type stuckMachines struct{ *fakeMachines }

func (m stuckMachines) execute(ctx context.Context, spec jobfile.Spec, _ machine.Source, sink event.Sink) (event.Outcome, teardown) {
	return m.runSteps(ctx, spec, sink), func() error { return errors.New("the cgroup is busy") }
}

func TestATeardownThatFailsIsNotConfirmed(t *testing.T) {
	r := newStoppedRig(t, "")
	r.startWith(stuckMachines{r.machines})
	p, _ := r.sealed(r.await(r.open(1, "make"), "completed").ExternalID, 1, record.Valid)
	must.Equal(t, "the teardown", *p.Teardown, event.Teardown{Error: "the cgroup is busy"})
}

func TestA16EachAttemptHasARecordAndALostOneIsIncomplete(t *testing.T) {
	r := newStoppedRig(t, "")
	stop := must.Get(r.Start(t.Context()))
	pr := r.open(1, "make")
	lease := must.Get(r.claim(t.Context(), room{})).lease
	must.Do(t, r.events(t.Context(), lease, event.Event{Output: &event.Output{Data: []byte("cut sh")}}))
	r.loseLeases()
	must.Fail(t, r.release(t.Context(), lease, event.Teardown{Confirmed: true}), "no longer held")
	stop()

	r.start()
	first, digest := r.sealed(lease.Job, 1, record.Incomplete)
	must.Equal(t, "a teardown of the lost attempt", first.Teardown, nil)
	second, shown := r.sealed(lease.Job, 2, record.Valid)
	must.Equal(t, "earlier seals", fmt.Sprint(second.Job.Earlier), "["+digest+"]")
	must.Contain(t, r.check(pr.HeadSHA, "test").Output.Summary, shown)
}

func TestAShutdownSealsTheJobsThatItEnds(t *testing.T) {
	r := newRig(t, "")
	id := r.await(r.open(1, "wait"), "in_progress").ExternalID
	r.stop()
	p, _, err := joblog.Of(r.config.StateDir, id, 1).Predicate()
	must.Do(t, err)
	must.Equal(t, "the record", fmt.Sprintln(p.Outcome.Cause, p.Teardown.Confirmed, p.Incomplete), "interrupted true \n")
}

func TestAJobWhoseRecordCannotBeWrittenDoesNotPass(t *testing.T) {
	r := newStoppedRig(t, "")
	must.Write(t, r.config.StateDir+"/jobs", "in the way")
	r.start()
	check := r.await(r.open(1, "make"), "completed")
	must.Equal(t, "conclusion", check.Conclusion, "failure")
	must.Lack(t, check.Output.Summary, "sealed")
	must.Do(t, os.Remove(r.config.StateDir+"/jobs"))
	r.sealer.wake()
	p, _ := r.sealed(check.ExternalID, 2, record.Incomplete)
	must.Equal(t, "the seal names the job", p.Job.Repository+" "+p.Job.Name, "Acme/app test")
	must.Equal(t, "the Check has the seal", strings.Contains(r.hub.Checks("")[0].Output.Summary, "sealed as"), true)
}

func TestA16ARecordThatHasLostAnEventIsIncomplete(t *testing.T) {
	r := newStoppedRig(t, "")
	defer must.Get(r.Start(t.Context()))()
	r.open(1, "make")
	lease := must.Get(r.claim(t.Context(), room{})).lease
	blocker := must.Write(t, r.config.StateDir+"/jobs", "in the way")
	must.Fail(t, r.events(t.Context(), lease, event.Event{Machine: &event.Machine{}}), "not a directory")
	must.Do(t, os.Remove(blocker))
	must.Do(t, r.finish(t.Context(), lease, event.Outcome{Conclusion: event.Failure}))
	must.Do(t, r.release(t.Context(), lease, event.Teardown{Confirmed: true}))
	r.sealed(lease.Job, 1, record.Incomplete)
}

func TestRecordsFromBeforeSealsAreSealedAsTheyAre(t *testing.T) {
	r := newRig(t, "")
	ran := r.await(r.open(1, "make"), "completed")
	r.announce(r.push(2, "jobs: ["), "opened")
	r.settle()
	r.stop()
	// This is what an upgrade finds.
	const events = `{"time":"2026-01-02T03:04:05Z","lookup":{"host":"old.test","type":"A","verdict":"denied","reason":"no_rule"}}
{"time":"2026-01-02T03:04:06Z","finished":{"conclusion":"success","exit_code":0}}
`
	dir := joblog.Of(r.config.StateDir, ran.ExternalID, 1)
	must.Do(t, errors.Join(os.RemoveAll(r.config.StateDir+"/audit"), os.RemoveAll(r.config.StateDir+"/jobs")))
	must.Write(t, dir.Events(), events)
	if !store.Exists(r.config.Place()) {
		t.Skip("PostgreSQL has no older format")
	}
	db := must.Get(sql.Open("sqlite", r.config.StateDir+"/firebreak.db"))
	must.Get(db.ExecContext(t.Context(), `UPDATE attempts SET unchained = 1, seal = '', public = 0`))
	must.Do(t, db.Close())
	writes := r.requests("check-runs")

	r.start()
	p, _ := r.sealed(ran.ExternalID, 1, record.Incomplete)
	must.Equal(t, "the seal", fmt.Sprintln(p.Job.Commit, p.Outcome.Conclusion, p.Ended.Year()), ran.HeadSHA+" success 2026\n")
	must.Contain(t, p.Incomplete, "from before")
	must.Equal(t, "the events", string(must.Get(os.ReadFile(dir.Events()))), events)
	r.sealed(r.lastJob().ID, 0, record.Incomplete)
	must.Equal(t, "requests about Checks", r.requests("check-runs"), writes)
}
