package jobs

import (
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func placed(keys string) string { return `jobs: {test: {steps: [{run: x}], ` + keys + `}}` }

func TestAPullRequestCannotChooseItsWorker(t *testing.T) {
	job := decideOn(placed("labels: sandbox"), placed("arch: arm64, labels: [release]"))[0]
	must.Equal(t, "its workers", job.Plan.Rights.Worker(), "a worker with the label sandbox")
	must.Equal(t, "the difference", fmt.Sprint(job.Plan.Ask.Difference), "[arch: any -> arm64 labels: [sandbox] -> [release]]")
	must.Equal(t, "those of a new job", decideOn("", placed("arch: arm64, labels: release"))[0].Plan.Rights.Key(), "")

	fewer := decideOn(placed("arch: arm64, labels: sandbox"), placed(""))[0]
	must.Equal(t, "one that asks for less", fmt.Sprint(fewer.Plan.Rights.Key(), " ", fewer.Plan.Ask.OtherWorker), "arm64 sandbox false")
}

func TestANewCellTakesAfterOneWithItsArchitecture(t *testing.T) {
	file := func(n string) string {
		return placed("matrix: {a: [amd64, arm64], n: [" + n + "]}, arch: '${{ matrix.a }}'")
	}
	var got []string
	for _, job := range decideOn(file("1"), file("1, 2")) {
		got = append(got, fmt.Sprint(job.Plan.Rights.Arch, " ", job.Plan.Ask != nil))
	}
	must.Equal(t, "architectures and asks", fmt.Sprint(got), "[amd64 false amd64 false arm64 false arm64 false]")
}

func TestTheOperatorsArchitectureIsOnlyADefault(t *testing.T) {
	c := testConfig()
	c.Jobs.Defaults.Arch = jobfile.ARM64
	for keys, want := range map[string]jobfile.Arch{"": jobfile.ARM64, "arch: x64": jobfile.AMD64} {
		jobs, _ := decide(factsOf(placed(keys), placed(keys)), c)
		must.Equal(t, keys, jobs[0].Plan.Rights.Arch, want)
	}
}

func TestAJobIsNotGreenWithoutTheWorkerThatItAskedFor(t *testing.T) {
	r := newRig(t, "")
	pr := r.announce(r.push(1, placed("labels: gpu")), "opened")
	r.expect(pr.HeadSHA, "test=action_required+button")
	must.Contain(t, r.check(pr.HeadSHA, "test").Output.Summary, "without the architecture or the labels")
}
