package website

import (
	"cmp"
	"crypto/sha1" //nolint:gosec // to look like a commit
	"fmt"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Job is one of a Site's. Its methods do to it what control and a worker would, and return it.
type Job struct {
	store.Job
	site       *Site
	repository *fakegithub.Repository
	writer     *joblog.Writer
	// step is the one that runs, and phaseStart is when the last phase ended.
	step       int
	phaseStart time.Time
}

// Add queues a job of a stranger's pull request, with these steps and a commit of its own.
func (s *Site) Add(repository *fakegithub.Repository, name string, steps ...string) *Job {
	s.t.Helper()
	return s.AddWith(repository, name, steps, func(*store.Job) {})
}

// AddWith lets change have the job first. One that it gives an Outcome ends without running, and can then be sealed.
func (s *Site) AddWith(repository *fakegithub.Repository, name string, steps []string, change func(*store.Job)) *Job {
	s.t.Helper()
	n := s.commits.Add(1)
	job := store.Job{Origin: fmt.Sprint("delivery:", n), Name: name, PolicyHash: fmt.Sprintf("%x", sha1.Sum([]byte(name))), Trigger: store.Trigger{ //nolint:gosec // as above
		Commit: store.Commit{RepositoryID: repository.ID, HeadSHA: fmt.Sprintf("%x", sha1.Sum(fmt.Append(nil, n)))}, //nolint:gosec // as above
		Event:  jobfile.PullRequest, Installation: repository.Installation, Repository: repository.FullName, PullRequest: int(n),
		DefaultBranch: fakegithub.DefaultBranch, BaseBranch: fakegithub.DefaultBranch, Branch: "feature",
		Author: fakegithub.Stranger.ID, AuthorLogin: fakegithub.Stranger.Login, Trust: store.Untrusted,
	}}
	if repository.Visibility() == fakegithub.Public {
		job.PublicAt = time.Now().UnixMilli()
	}
	job.Plan.Rights = jobfile.Rights{Image: "default", CPUs: 2, Memory: 2 * units.GiB, Disk: 10 * units.GiB, Timeout: 15 * time.Minute}
	for _, step := range steps {
		job.Plan.Work.Steps = append(job.Plan.Work.Steps, jobfile.Step{Name: step})
	}
	change(&job)
	added, err := s.DB.Revise(s.t.Context(), job.Commit, store.QueueLimits{Repository: 1 << 20, Author: 1 << 20}, func([]store.Job) store.Revision {
		return store.Revision{Add: []store.Job{job}}
	})
	must.Do(s.t, err)
	j := &Job{Job: added[0], site: s, repository: repository}
	s.t.Cleanup(j.closeRecord)
	return j.Reload()
}

// Reload reads the job from the store again.
func (j *Job) Reload() *Job {
	j.Job = must.Get(j.site.DB.Job(j.site.t.Context(), j.ID))
	return j
}

// Path returns that of one of the job's routes in the API, such as "/lines?from=3", or with "" the job's own.
func (j *Job) Path(rest string) string { return "/api/v1/jobs/" + j.ID + rest }

// Dir returns the folder of the present attempt.
func (j *Job) Dir() joblog.Dir { return j.site.Writer.Archive().Own(j.ID, j.Attempt) }

func (j *Job) opening() event.Job {
	return event.Job{
		ID: j.ID, Attempt: j.Attempt, Name: j.Name, Created: j.Created, Delivery: j.Origin, Trigger: string(j.Event), Repository: j.Repository,
		RepositoryID: j.RepositoryID, Commit: j.HeadSHA, PullRequest: j.PullRequest, Branch: j.Branch, Tag: j.Tag,
		Author: event.Account{ID: j.Author, Login: j.AuthorLogin}, Trust: string(j.Trust), Policy: j.PolicyHash, Actions: j.Plan.Actions,
	}
}

func (j *Job) openRecord() {
	j.writer, j.step, j.phaseStart = must.Get(j.Dir().Create(j.site.Config.Limits.Log)), -1, time.Now()
	j.Emit(event.Event{Job: new(j.opening())})
	j.site.Writer.Archive().Follow(j.ID, j.Attempt, func(error) {})
}

func (j *Job) closeRecord() {
	if j.writer != nil {
		j.site.Writer.Archive().Unfollow(j.ID, j.Attempt)
		must.Do(j.site.t, j.writer.Close())
		j.writer = nil
	}
}

// Claim begins an attempt, which is public if the repository is. Its record has the first event alone.
func (j *Job) Claim() *Job {
	j.Job = must.Get(j.site.DB.Claim(j.site.t.Context(), j.ID))
	j.SetPublic(j.repository.Visibility() == fakegithub.Public).openRecord()
	return j
}

// Start is Claim, and the events of a VM up to the first step.
func (j *Job) Start() *Job {
	vm := event.Machine{
		ID: "vm-" + j.ID, Backend: Host.Backend, Version: Host.Version, CPUs: j.Plan.Rights.CPUs, MemoryMiB: int64(j.Plan.Rights.Memory / units.MiB),
		Kernel: fmt.Sprintf("sha256:%064d", 1), Image: fmt.Sprintf("sha256:%064d", 2), Start: event.StartWarm,
	}
	return j.Claim().Emit(event.Event{Machine: &vm}).EndPhase(event.PhaseBoot).EndPhase(event.PhaseAttach).EndPhase(event.PhaseCheckout)
}

// SetPublic says whether the attempt is for anyone.
func (j *Job) SetPublic(public bool) *Job {
	must.Do(j.site.t, j.site.DB.SetPublic(j.site.t.Context(), j.ID, j.Attempt, public))
	return j
}

// Emit records events. One without a time gets the present.
func (j *Job) Emit(events ...event.Event) *Job {
	for _, e := range events {
		e.Time = cmp.Or(e.Time, time.Now().UTC())
		must.Do(j.site.t, j.writer.Append(e))
	}
	return j
}

// Print adds to the log.
func (j *Job) Print(output string) *Job {
	return j.Emit(event.Event{Output: &event.Output{Data: []byte(output)}})
}

// EndPhase ends the one that began when the last did.
func (j *Job) EndPhase(name event.PhaseName) *Job {
	length := time.Since(j.phaseStart)
	j.phaseStart = time.Now()
	return j.Emit(event.Event{Phase: &event.Phase{Name: name, DurationMS: length.Milliseconds()}})
}

// Step begins one. If another is running, that passes first.
func (j *Job) Step(index int) *Job {
	j.EndStep(0).step = index
	return j.Emit(event.Event{StepStarted: &event.StepStarted{Index: index, Name: j.Plan.Work.Steps[index].Name}})
}

// EndStep ends the one that runs, if one does.
func (j *Job) EndStep(exitCode int) *Job {
	if j.step >= 0 {
		j.Emit(event.Event{StepFinished: &event.StepFinished{Index: j.step, ExitCode: exitCode}})
		j.step = -1
	}
	return j
}

// Finish gives the attempt its outcome, after which it still has to be sealed. After the runner's first fault the job is queued again.
func (j *Job) Finish(outcome event.Outcome) *Job {
	j.Emit(event.Event{Finished: &outcome})
	must.Do(j.site.t, j.site.Writer.Archive().Flush(j.site.t.Context(), j.ID, j.Attempt))
	must.Do(j.site.t, j.site.DB.Finish(j.site.t.Context(), store.Lease{Job: j.ID, Attempt: j.Attempt}, outcome))
	return j.Reload()
}

// Seal confirms the teardown, seals the record and indexes it.
func (j *Job) Seal() *Job {
	t := j.site.t
	if j.Reload(); j.writer == nil {
		j.openRecord()
		j.Emit(event.Event{Finished: j.Outcome})
	}
	j.Emit(event.Event{Teardown: &event.Teardown{Confirmed: true}}).closeRecord()
	entry := must.Get(j.site.Writer.Seal(t.Context(), j.opening(), ""))
	must.Do(t, j.site.DB.SetSeal(t.Context(), j.ID, j.Attempt, string(entry.Seal.Digest)))
	must.Do(t, j.site.Index.CatchUp(t.Context()))
	return j
}

// End has the step that runs exit with a status, and finishes and seals the job.
func (j *Job) End(exitCode int) *Job {
	outcome := event.Outcome{Conclusion: event.Success}
	if exitCode != 0 {
		outcome = event.Outcome{Conclusion: event.Failure, Cause: event.CauseExitStatus, ExitCode: exitCode, Message: fmt.Sprint("a step exited with status ", exitCode)}
	}
	return j.EndStep(exitCode).EndPhase(event.PhaseSteps).EndPhase(event.PhaseDestroy).Finish(outcome).Seal()
}
