package fakeactions

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Result is what the runner has reported of a job so far.
type Result struct {
	// Acquired says that the runner has fetched the job.
	Acquired bool
	// Conclusion is in the REST API's words, and empty until the job is complete.
	Conclusion string
	Steps      []StepResult
	// Log is the whole job's, once that has been uploaded.
	Log string
}

// StepResult is one step, the runner's own and its hooks included.
type StepResult struct {
	Name string
	// Conclusion is empty until the step has ended, and Log until it has been uploaded.
	Conclusion, Log string

	id     string
	number int
}

// Result returns what is known now.
func (j *Job) Result() Result {
	j.service.mu.Lock()
	defer j.service.mu.Unlock()
	result := j.result
	result.Steps, result.Log = slices.Clone(result.Steps), j.logs[""].finished()
	for i, step := range result.Steps {
		result.Steps[i].Log = j.logs[step.id].finished()
	}
	slices.SortFunc(result.Steps, func(a, b StepResult) int { return a.number - b.number })
	return result
}

// Summary lists the steps, as in "Set up job: success, build: failure".
func (r Result) Summary() string {
	var steps []string
	for _, step := range r.Steps {
		steps = append(steps, step.Name+": "+step.Conclusion)
	}
	return strings.Join(steps, ", ")
}

// Step returns the first of this name, or the zero value.
func (r Result) Step(name string) StepResult {
	if i := slices.IndexFunc(r.Steps, func(s StepResult) bool { return s.Name == name }); i >= 0 {
		return r.Steps[i]
	}
	return StepResult{}
}

func (s *Service) acquire(w http.ResponseWriter, r *http.Request, caller *runner) error {
	request, err := decode[struct{ JobMessageID string }](r)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	job := caller.job
	switch {
	case job == nil || job.id != request.JobMessageID:
		return refusal{http.StatusNotFound, "that job was not offered to this runner"}
	case job.result.Acquired:
		return refusal{http.StatusConflict, "the job has been acquired already"}
	}
	job.result.Acquired = true
	return reply(w, http.StatusOK, job.message())
}

func (s *Service) asJob(handle func(http.ResponseWriter, *http.Request, *Job) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		job := s.findJob(func(j *Job) bool { return j.token == bearer(r) })
		if job == nil {
			return refusal{http.StatusUnauthorized, "that is no job's token"}
		}
		return handle(w, r, job)
	}
}

func (s *Service) findJob(match func(*Job) bool) *Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.jobs, match); i >= 0 {
		return s.jobs[i]
	}
	return nil
}

func (j *Job) is(plan, id string) error {
	if plan != j.plan || id != j.id {
		return refusal{http.StatusForbidden, "the token is another job's"}
	}
	return nil
}

func (*Service) renew(w http.ResponseWriter, r *http.Request, job *Job) error {
	request, err := decode[struct{ PlanID, JobID string }](r)
	if err := errors.Join(err, job.is(request.PlanID, request.JobID)); err != nil {
		return err
	}
	return reply(w, http.StatusOK, object{"lockedUntil": time.Now().UTC().Add(10 * time.Minute)})
}

var jobConclusions = map[string]string{"succeeded": "success", "succeededWithIssues": "success", "failed": "failure", "canceled": "cancelled"}

func (s *Service) complete(_ http.ResponseWriter, r *http.Request, job *Job) error {
	request, err := decode[struct{ PlanID, JobID, Conclusion string }](r)
	if err := errors.Join(err, job.is(request.PlanID, request.JobID)); err != nil {
		return err
	}
	conclusion, before := jobConclusions[request.Conclusion], job.Result()
	switch {
	case conclusion == "":
		return fmt.Errorf("%q is no conclusion", request.Conclusion)
	case before.Conclusion != "":
		return refusal{http.StatusConflict, "the job is complete already"}
	}
	completed := s.hub.Complete(job.Queued.ID, conclusion, before.Log)
	s.mu.Lock()
	job.result.Conclusion = conclusion
	s.mu.Unlock()
	s.deliver(completed)
	return nil
}
