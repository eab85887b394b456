package jobs

import (
	"fmt"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestServicesAreTheCommitsOwn(t *testing.T) {
	job := decideOn(`jobs: {test: {steps: [{run: t}]}}`, `jobs: {test: {services: {db: pg}, steps: [{run: t}]}}`)[0]
	must.Equal(t, "what it asks", job.Plan.Ask, nil)
	must.Equal(t, "the service", job.Plan.Work.Services[0].Image, "pg")
}

func TestPullRequestCannotRunItsOwnServiceBeforeTheCut(t *testing.T) {
	const trusted = `jobs: {test: {services: {db: {image: pg}, web: nginx}, steps: [{run: t, network: off}]}}`
	for _, c := range []struct{ from, to, runs, asks string }{
		{"image: pg", "image: pg, command: upload", "db pg [], web nginx []", "services.db: other env, ports, command or health"},
		{"image: pg", "image: own", "db pg [], web nginx []", "services.db: pg -> own"},
		{"web: nginx", "web: nginx, more: own", "db pg [], web nginx []", "services: + more (own)"},
		{", web: nginx", "", "db pg []", ""},
		{"run: t", "run: other", "db pg [], web nginx []", ""},
	} {
		plan := decideOn(trusted, strings.Replace(trusted, c.from, c.to, 1))[0].Plan
		var runs []string
		for _, s := range plan.Work.Services {
			runs = append(runs, fmt.Sprint(s.Name, " ", s.Image, " ", s.Command))
		}
		must.Equal(t, "what runs with "+c.to, strings.Join(runs, ", "), c.runs)
		asks := ""
		if plan.Ask != nil {
			asks = strings.Join(plan.Ask.Difference, "; ")
			must.Contain(t, fmt.Sprint(plan.Notes), "the default branch's services")
		}
		must.Equal(t, "what is asked with "+c.to, asks, c.asks)
	}
}

func TestAJobIsNotGreenWithOtherServicesThanItAskedFor(t *testing.T) {
	const file = `jobs: {test: {services: {db: "pg:17"}, steps: [{run: t, network: off}]}}`
	r := newRig(t, "")
	r.setDefault(file)
	pr := r.announce(r.push(1, strings.Replace(file, "17", "18", 1)), "opened")
	r.expect(pr.HeadSHA, "test=action_required+button")
	must.Contain(t, r.check(pr.HeadSHA, "test").Output.Summary, "with the default branch's services")

	r.approveAs(maintainer, pr.HeadSHA, "test")
	r.expect(pr.HeadSHA, "test=action_required+button test=success")
	must.Equal(t, "the service", r.machines.specs()[1].Work.Services[0].Image, "pg:18")
}
