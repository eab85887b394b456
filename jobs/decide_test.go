package jobs

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func testConfig() *config.Config {
	c := config.Default()
	c.Egress.Ceiling = policy.Policy{must.Get(policy.ParseRule("*.example.test"))}
	return c
}

// factsOf takes the text of two job files, with "" for none.
func factsOf(trusted, head string) facts {
	read := func(text string) (f commitFile) {
		if text != "" {
			var err error
			f.File, err = jobfile.Parse(jobfile.Name, []byte(text), config.Default().Limits.JobFile)
			errors.As(err, &f.problems)
		}
		return f
	}
	return facts{
		Trigger: store.Trigger{Event: jobfile.PullRequest}, trusted: read(trusted), head: read(head),
		occasion: jobfile.Occasion{Event: jobfile.PullRequest, Branch: "main"},
	}
}

func decideOn(trusted, head string) []store.Job {
	jobs, _ := decide(factsOf(trusted, head), testConfig())
	return jobs
}

const base = `jobs: {test: {memory: 1GiB, egress: {allow: [api.example.test]}, steps: [{run: make}]}}`

func TestA19PullRequestCannotRaiseItsOwnRights(t *testing.T) {
	want := decideOn(base, base)[0]
	must.Equal(t, "notes on an unchanged job", len(want.Plan.Notes), 0)
	jobs := decideOn(base, `jobs:
  test: {cpus: 8, memory: 16GiB, disk: 64GiB, timeout: 5h, egress: {allow: ["*"]}, steps: [{run: mine}]}
  extra: {memory: 16GiB, egress: {allow: [api.example.test]}, steps: [{run: mine}]}`)

	must.Equal(t, "policy", jobs[0].PolicyHash, want.PolicyHash)
	must.Equal(t, "egress", jobs[0].Plan.Rights.Egress.String(), "api.example.test")
	must.Equal(t, "memory", jobs[0].Plan.Rights.Memory, units.GiB)
	must.Equal(t, "steps", jobs[0].Plan.Work.Steps[0].Run, "mine")
	must.Contain(t, fmt.Sprint(jobs[0].Plan.Notes), "changes the job file", "runs with the default branch's")
	must.Equal(t, "the difference", strings.Join(jobs[0].Plan.Ask.Difference, "; "),
		"cpus: 2 -> 8; memory: 1GiB -> 16GiB; disk: 8GiB -> 64GiB; timeout: 30m -> 5h; egress: + *.example.test; egress: - api.example.test")

	must.Equal(t, "an unknown key's policy", jobs[1].PolicyHash, config.Default().Jobs.Defaults.Hash())
	must.Contain(t, fmt.Sprint(jobs[1].Plan.Notes), "no egress")

	for _, key := range []string{"secrets: [TOKEN]", "mounts: [/]", "devices: [/dev/sda]", "kernel_args: x"} {
		job := decideOn(base, `jobs: {test: {`+key+`, steps: [{run: x}]}}`)[0]
		must.Equal(t, key, job.Outcome != nil && job.Outcome.Cause == event.CauseJobFile, true)
	}
}

func TestDefaultBranchIsUnderTheCeiling(t *testing.T) {
	const greedy = `jobs: {test: {cpus: 32, memory: 1TiB, timeout: 99h, egress: {allow: ["*", elsewhere.test]}, steps: [{run: make}]}}`
	job := decideOn(greedy, greedy)[0]
	r := job.Plan.Rights
	must.Equal(t, "rights", fmt.Sprint(r.CPUs, r.Memory, r.Timeout, r.Egress), "8 16GiB 6h0m0s *.example.test")
	must.Contain(t, fmt.Sprint(job.Plan.Notes), "jobs.ceiling.cpus", "jobs.ceiling.memory", "jobs.ceiling.timeout", "egress.ceiling", "elsewhere.test")
}

func TestMissingAndBrokenFiles(t *testing.T) {
	must.Equal(t, "jobs with no file anywhere", len(decideOn("", "")), 0)
	must.Equal(t, "a deleted file", decideOn(base, "")[0].Plan.Work.Steps[0].Run, "make")
	must.Equal(t, "the first file", decideOn("", base)[0].Plan.Rights.Egress.String(), "none")

	repair := decideOn(base+"\nbroken: 1", base)[0]
	must.Equal(t, "A3: a broken policy", repair.Plan.Rights.Egress.String(), "none")
	must.Contain(t, fmt.Sprint(repair.Plan.Notes), ".firebreak.yml:2:1")

	for trusted, name := range map[string]string{base: "test", "": jobfile.Name} {
		job := decideOn(trusted, "jobs: [")[0]
		must.Equal(t, "the Check of a broken head", fmt.Sprint(job.Name, " ", job.Outcome.Conclusion), name+" failure")
	}
}

func TestPullRequestCannotGainNetworkTime(t *testing.T) {
	const trusted = `jobs: {test: {steps: [{run: fetch}, {run: test, network: off}]}}`
	for job, cut := range map[string]int{
		`steps: [{run: fetch, name: renamed}, {run: other, network: off}]`:  1,
		`steps: [{run: fetch}, {run: test}]`:                                1,
		`steps: [{run: fetch}, {run: upload}, {run: test, network: off}]`:   1,
		`steps: [{run: upload}, {run: test, network: off}]`:                 0,
		`steps: [{run: fetch, env: {BASH_ENV: x}}, {run: test}]`:            0,
		`env: {BASH_ENV: x}, steps: [{run: fetch}, {run: t, network: off}]`: 0,
		`steps: [{run: fetch, network: off}, {run: test}]`:                  0,
		`steps: [{run: fetch}]`:                                             -1,
	} {
		must.Equal(t, job, decideOn(trusted, `jobs: {test: {`+job+`}}`)[0].Plan.Work.Cut(), cut)
	}
}

func TestPullRequestCannotFetchMoreBeforeTheCut(t *testing.T) {
	job := decideOn(`jobs: {test: {steps: [{run: t, network: off}]}}`, `jobs: {test: {checkout: {submodules: true, lfs: true}, steps: [{run: t, network: off}]}}`)[0]
	must.Equal(t, "checkout", job.Plan.Work.Checkout, jobfile.Checkout{})
	must.Equal(t, "the difference", fmt.Sprint(job.Plan.Ask.Difference), "[checkout.submodules: false -> true checkout.lfs: false -> true]")
}

func TestMatrixCellsTakeTheirOwnImages(t *testing.T) {
	file := func(versions string) string {
		return `jobs: {test: {matrix: {v: [` + versions + `]}, image: "lang:${{ matrix.v }}", egress: {allow: [a.example.test]}, steps: [{run: x}]}}`
	}
	c := testConfig()
	c.Images.Allow = must.Get(config.Load(must.Write(t, t.TempDir()+"/c.yml", `images: {allow: ["lang:1", "lang:2", "lang:3", "lang:4"]}`))).Images.Allow
	var got []string
	jobs, _ := decide(factsOf(file("1, 2, 3"), file("2, 1, 4, 55")), c)
	for _, job := range jobs {
		line := fmt.Sprint(job.Name, " ", job.Plan.Rights.Image, " ", job.Plan.Rights.Egress, " ", job.Plan.Ask != nil && job.Plan.Ask.OtherImage)
		if job.Outcome != nil {
			line = fmt.Sprint(job.Name, " ", job.Outcome.Conclusion, " ", job.Outcome.Cause)
		}
		got = append(got, line)
	}
	must.Equal(t, "jobs", strings.Join(got, "\n"), `test (2) lang:2 a.example.test false
test (1) lang:1 a.example.test false
test (4) lang:1 a.example.test true
test (55) failure image
test (3) action_required removed`)
}

func TestABrokenDefaultBranchLetsNothingBeSkipped(t *testing.T) {
	const skipper = `jobs: {test: {on: push, steps: [{run: x}]}}`
	must.Equal(t, "as a new job", decideOn("", skipper)[0].EndedBy(event.CauseFilter), true)
	must.Equal(t, "beside a broken file", decideOn("jobs: [", skipper)[0].Outcome, nil)
}

func TestNobodyIsAskedToApproveWhatIsNotShown(t *testing.T) {
	var rules []string
	for i := range 1000 {
		rules = append(rules, fmt.Sprintf("host-%d.example.test", i))
	}
	for count, want := range map[int]bool{100: true, 1000: false} {
		job := decideOn(base, `jobs: {test: {egress: {allow: [`+strings.Join(rules[:count], ",")+`]}, steps: [{run: x}]}}`)[0]
		summary := report.New(nil).Check(report.Context{Difference: job.Plan.Ask.Difference}).Summary
		must.Equal(t, "shown", strings.Contains(summary, rules[0]) && strings.Contains(summary, rules[count-1]), want)
		must.Equal(t, "a button", hasButton(job), want)
	}
}
