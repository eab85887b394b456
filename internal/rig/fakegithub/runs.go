package fakegithub

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
)

// maxFiltered is the most runs that GitHub lists by their status.
const maxFiltered = 1000

// run is one attempt at a workflow run.
type run struct {
	RunFacts
	id         int64
	attempt    int
	repository *Repository
	jobs       []*Job
}

// run returns the latest for attempt 0, and nil if there is none.
func (a *actions) run(repo *Repository, id int64, attempt int) *run {
	for _, r := range slices.Backward(a.runs) {
		if r.repository == repo && r.id == id && (attempt == 0 || r.attempt == attempt) {
			return r
		}
	}
	return nil
}

func (r *run) status() JobStatus {
	count := map[JobStatus]int{}
	for _, j := range r.jobs {
		count[j.Status]++
	}
	switch {
	case count[Completed] == len(r.jobs):
		return Completed
	case count[Waiting] > 0:
		return Waiting
	case count[Queued] == len(r.jobs):
		return Queued
	default:
		return InProgress
	}
}

func (r *run) render() json.RawMessage {
	repo := r.repository
	head, pulls := repo.minimal(), ""
	switch {
	case r.ForkDeleted:
		head = json.RawMessage("null")
	case r.Fork:
		head = fmt.Appendf(nil, `{"id":%d,"full_name":%s,"fork":true}`, repo.ID+1_000_000_000, encode(r.Actor.Login+repo.FullName[len(repo.owner()):]))
	case r.PullRequest != 0:
		pulls = fmt.Sprintf(`{"number":%d,"base":{"repo":{"id":%d}}}`, r.PullRequest, repo.ID)
	}
	return fmt.Appendf(nil, `{"id":%d,"run_attempt":%d,"name":%s,"path":%s,"event":%s,"status":%q,"head_sha":%q,"head_branch":%s,`+
		`"actor":%s,"triggering_actor":%s,"repository":%s,"head_repository":%s,"pull_requests":[%s]}`,
		r.id, r.attempt, encode(r.Workflow), encode(r.Path), encode(r.Event), r.status(), r.HeadSHA, encode(r.HeadBranch),
		encode(r.Actor), encode(r.TriggeringActor), repo.minimal(), head, pulls)
}

type runHandler func(*http.Request, *Repository) (int, json.RawMessage, error)

func (s *Server) readingActions(handle runHandler) apiHandler {
	return func(r *http.Request, _ []byte) (int, json.RawMessage, error) {
		repo, err := s.authorize(r, bearer(r), "actions", "read")
		if err != nil {
			return 0, nil, err
		}
		return handle(r, repo)
	}
}

func (s *Server) listRuns(r *http.Request, repo *Repository) (int, json.RawMessage, error) {
	var listed []*run
	status, seen := JobStatus(r.FormValue("status")), map[int64]bool{}
	for _, one := range slices.Backward(s.actions.runs) {
		if one.repository == repo && !seen[one.id] && (status == "" || (one.status() == status && len(listed) < maxFiltered)) {
			listed = append(listed, one)
		}
		seen[one.id] = true
	}
	return page(s, r, "workflow_runs", listed, (*run).render)
}

func (s *Server) getRun(r *http.Request, repo *Repository) (int, json.RawMessage, error) {
	if one := s.actions.run(repo, number(r, "run_id"), int(number(r, "attempt_number"))); one != nil {
		return s.ok(r, one.render())
	}
	return 0, nil, errAbsent
}

func (s *Server) listJobs(r *http.Request, repo *Repository) (int, json.RawMessage, error) {
	if one := s.actions.run(repo, number(r, "run_id"), int(number(r, "attempt_number"))); one != nil {
		return page(s, r, "jobs", copies(one.jobs), Job.render)
	}
	return 0, nil, errAbsent
}

func (s *Server) getJob(r *http.Request, repo *Repository) (int, json.RawMessage, error) {
	if j := s.actions.job(number(r, "job_id")); j != nil && j.Repository == repo {
		return s.ok(r, j.render())
	}
	return 0, nil, errAbsent
}

func (s *Server) redirectToLog(w http.ResponseWriter, r *http.Request) {
	s.api(s.readingActions(func(r *http.Request, repo *Repository) (int, json.RawMessage, error) {
		j := s.actions.job(number(r, "job_id"))
		if j == nil || j.Repository != repo || j.Log == "" {
			return 0, nil, errAbsent
		}
		w.Header().Set("Location", fmt.Sprintf("%s%s%d?sig=%s", s.storage.URL, LogsPath, j.ID, Signature))
		return http.StatusFound, nil, nil
	}))(w, r)
}
