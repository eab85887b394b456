package jobs

import (
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// grant compares what the cells of one key ask for with what the default branch gives them. One approval covers them all.
type grant struct {
	config *config.Config
	known  []jobfile.Job
	// cells goes by name.
	cells map[string]comparison
	// hash identifies the approval, and difference is all of it that is not given.
	hash       string
	difference []string
}

// comparison is what one cell asks for, and what it has without an approval.
type comparison struct {
	asked, given terms
	differs      bool
}

// terms is what a cell runs with, and what its author should know of that.
type terms struct {
	jobfile.Spec
	// hash is that of the rights.
	hash  string
	notes []string
}

func newGrant(cells, known []jobfile.Job, c *config.Config) *grant {
	g := &grant{config: c, known: known, cells: map[string]comparison{}}
	hashes := map[string]string{}
	listed := map[string]bool{}
	for _, cell := range cells {
		asked, given := g.bounded(cell.Work, cell.Rights), g.given(cell)
		lines := difference(given.Spec, asked.Spec)
		g.cells[cell.Name], hashes[cell.Name] = comparison{asked, given, len(lines) > 0}, asked.hash
		for _, line := range lines {
			if !listed[line] {
				listed[line], g.difference = true, append(g.difference, line)
			}
		}
	}
	// With the difference in it, an approval lapses when the default branch takes away something that was not shown.
	g.hash = hashOf("rights "+strings.Join(g.difference, "\n"), hashes)
	return g
}

func (g *grant) given(cell jobfile.Job) terms {
	// The cells of a key differ only in image, architecture and env, so a new cell takes after the one that is most like it.
	likeness := func(j jobfile.Job) (score int) {
		if j.Rights.Image == cell.Rights.Image {
			score += 2
		}
		if j.Rights.Arch == cell.Rights.Arch {
			score++
		}
		return score
	}
	var like jobfile.Job
	for _, known := range slices.Backward(g.known) {
		if known.Name == cell.Name {
			like = known
			break
		} else if like.Key == "" || likeness(known) >= likeness(like) {
			like = known
		}
	}
	work, notes := keepCut(cell.Work, like.Work)
	t := g.bounded(work, like.Rights)
	t.notes = append(notes, t.notes...)
	return t
}

func (g *grant) bounded(work jobfile.Work, rights jobfile.Rights) terms {
	rights, notes := rights.Or(g.config.Jobs.Defaults).Under(g.config.Ceiling())
	return terms{jobfile.Spec{Work: work, Rights: rights}, rights.Hash(), notes}
}

func (g *grant) job(name string, approval func(hash string) (by string, ok bool)) (job store.Job) {
	cell := g.cells[name]
	asked, t := cell.asked, cell.given
	job.PolicyHash = t.hash
	switch by, approved := approval(g.hash); {
	case cell.differs && approved:
		t, job.PolicyHash = asked, g.hash
		t.notes = append(t.notes, "The job has the rights that this commit asks for, as "+by+" has approved.")
	case cell.differs:
		job.Plan.Ask = &store.Ask{Hash: g.hash, Difference: g.difference, OtherImage: t.Rights.Image != asked.Rights.Image}
		job.Plan.Ask.OtherServices = len(serviceDifference(t.Work.Services, asked.Work.Services)) > 0
		job.Plan.Ask.OtherWorker = !asked.Rights.Admits(t.Rights.Arch, t.Rights.Labels)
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
