package jobs

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// grant compares what the cells of one key ask for with what the default branch gives them. One approval covers them all.
type grant struct {
	config *config.Config
	known  []jobfile.Job
	// hash identifies the approval, and difference is all of it that is not given.
	hash       string
	difference []string
}

// terms is what a cell runs with, and what its author should know of that.
type terms struct {
	jobfile.Spec
	notes []string
}

func newGrant(cells, known []jobfile.Job, c *config.Config) *grant {
	g := &grant{config: c, known: known}
	asked := map[string]string{}
	listed := map[string]bool{}
	for _, cell := range cells {
		wanted := g.asked(cell)
		asked[cell.Name] = wanted.Rights.Hash()
		for _, line := range difference(g.given(cell).Spec, wanted.Spec) {
			if !listed[line] {
				listed[line], g.difference = true, append(g.difference, line)
			}
		}
	}
	// With the difference in it, an approval lapses when the default branch takes away something that was not shown.
	g.hash = hashOf("rights "+strings.Join(g.difference, "\n"), asked)
	return g
}

func (g *grant) asked(cell jobfile.Job) terms { return g.bounded(cell.Work, cell.Rights) }

func (g *grant) given(cell jobfile.Job) terms {
	// The cells of a key differ only in image and env, so a new cell takes after one with its image.
	var like jobfile.Job
	for _, known := range slices.Backward(g.known) {
		if known.Name == cell.Name {
			like = known
			break
		} else if like.Key == "" || like.Rights.Image != cell.Rights.Image {
			like = known
		}
	}
	return g.bounded(keepCut(cell.Work, like.Work), like.Rights)
}

func (g *grant) bounded(work jobfile.Work, rights jobfile.Rights) terms {
	rights, notes := rights.Or(g.config.Jobs.Defaults).Under(g.config.Ceiling())
	return terms{jobfile.Spec{Work: work, Rights: rights}, notes}
}

func (g *grant) job(cell jobfile.Job, approval func(hash string) (by string, ok bool)) (job store.Job) {
	asked, t := g.asked(cell), g.given(cell)
	job.PolicyHash = t.Rights.Hash()
	differs := len(difference(t.Spec, asked.Spec)) > 0
	switch by, approved := approval(g.hash); {
	case differs && approved:
		t, job.PolicyHash = asked, g.hash
		t.notes = append(t.notes, "The job has the rights that this commit asks for, as "+by+" has approved.")
	case differs:
		job.Plan.Ask = &store.Ask{Hash: g.hash, Difference: g.difference, OtherImage: t.Rights.Image != asked.Rights.Image}
		t.notes = append(slices.Compact(slices.Concat(t.notes, asked.notes)), g.withheldNote())
	}
	job.Plan.Spec, job.Plan.Notes = t.Spec, t.notes

	switch {
	case !g.config.Images.Allows(asked.Rights.Image):
		job.Plan.Ask = nil
		job.Outcome = &event.Outcome{Conclusion: event.Failure, Cause: event.CauseImage, ExitCode: 1, Message: notAllowed(asked.Rights.Image)}
	case !g.config.Images.Allows(t.Rights.Image):
		job.Outcome = &event.Outcome{Conclusion: event.ActionRequired, Cause: event.CauseApproval, Message: notAllowed(t.Rights.Image)}
	}
	return job
}

func notAllowed(image string) string {
	return fmt.Sprintf("the operator does not allow the image %s; choose another, or ask for a pattern in images.allow", image)
}

func (g *grant) withheldNote() string {
	if len(g.known) == 0 {
		return "The default branch has no job with this key, so until that is approved the job has the default image and size, and no egress."
	}
	return "This commit asks for other rights. Until that is approved, the job runs with the default branch's."
}

// difference lists all that the second has otherwise than the first.
func difference(given, asked jobfile.Spec) (lines []string) {
	changed := func(key, from, to string) {
		if from != to {
			lines = append(lines, fmt.Sprintf("%s: %s -> %s", key, from, to))
		}
	}
	g, a := given.Rights, asked.Rights
	changed("image", g.Image, a.Image)
	changed("cpus", fmt.Sprint(g.CPUs), fmt.Sprint(a.CPUs))
	changed("memory", g.Memory.String(), a.Memory.String())
	changed("disk", g.Disk.String(), a.Disk.String())
	changed("timeout", units.Duration(g.Timeout), units.Duration(a.Timeout))
	for _, rule := range a.Egress {
		if !slices.Contains(g.Egress, rule) {
			lines = append(lines, "egress: + "+rule.String())
		}
	}
	for _, rule := range g.Egress {
		if !slices.Contains(a.Egress, rule) {
			lines = append(lines, "egress: - "+rule.String())
		}
	}
	changed("network", networkTime(given.Work), networkTime(asked.Work))
	changed("checkout.submodules", fmt.Sprint(given.Work.Checkout.Submodules), fmt.Sprint(asked.Work.Checkout.Submodules))
	changed("checkout.lfs", fmt.Sprint(given.Work.Checkout.LFS), fmt.Sprint(asked.Work.Checkout.LFS))
	return lines
}

func networkTime(w jobfile.Work) string {
	if w.Cut() < 0 {
		return "on for every step"
	}
	return fmt.Sprint("off from step ", w.Cut()+1)
}

// keepCut stops a commit from gaining network time. Where the default branch
// cuts the network, only its own checkout and its own steps before the cut run online.
func keepCut(asked, granted jobfile.Work) jobfile.Work {
	cut := granted.Cut()
	if cut < 0 {
		return asked
	}
	asked.Checkout.Submodules = asked.Checkout.Submodules && granted.Checkout.Submodules
	asked.Checkout.LFS = asked.Checkout.LFS && granted.Checkout.LFS
	online := 0
	if maps.Equal(asked.Env, granted.Env) {
		for online < min(cut, len(asked.Steps)) && sameCommand(asked.Steps[online], granted.Steps[online]) {
			online++
		}
	}
	if own := asked.Cut(); online < len(asked.Steps) && (own < 0 || own > online) {
		asked.Steps = slices.Clone(asked.Steps)
		asked.Steps[online].Offline = true
	}
	return asked
}

func sameCommand(a, b jobfile.Step) bool {
	a.Name, a.Offline, a.Timeout = b.Name, b.Offline, b.Timeout
	return reflect.DeepEqual(a, b)
}
