package actions

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/github"
)

var (
	app       = github.Repository{Installation: 1, ID: 1, FullName: "acme/app"}
	lib       = github.Repository{Installation: 1, ID: 2, FullName: "acme/lib"}
	errServer = errors.New("502 Bad Gateway")
)

// hub is a GitHub in memory, for tests in virtual time.
type hub struct {
	sync.Mutex
	repositories []github.Repository
	public       map[int64]bool
	groups       map[string]github.Group
	jobs         map[int64]*github.WorkflowJob
	runners      map[int64]*registration
	lastID       int64
	calls        map[string]int

	// before and after run around each request, without the lock. An error of after's loses the reply.
	before, after func(ctx context.Context, method string, id int64) error
	// deliver is given each change of a job, under the lock.
	deliver func(github.WorkflowJob)
}

type registration struct {
	github.Runner
	scope  string
	labels []string
	job    int64
}

func newHub() *hub {
	return &hub{
		repositories: []github.Repository{app, lib}, public: map[int64]bool{}, groups: map[string]github.Group{"": {ID: 1}},
		jobs: map[int64]*github.WorkflowJob{}, runners: map[int64]*registration{}, calls: map[string]int{},
	}
}

func (h *hub) with(change func()) {
	h.Lock()
	defer h.Unlock()
	change()
}

func (h *hub) count(method string) (n int) {
	h.with(func() { n = h.calls[method] })
	return n
}

func request[T any](ctx context.Context, h *hub, method string, id int64, answer func() (T, error)) (reply T, err error) {
	h.Lock()
	h.calls[method]++
	before, after := h.before, h.after
	h.Unlock()
	if err = ctx.Err(); err == nil && before != nil {
		err = before(ctx, method, id)
	}
	if err != nil {
		return reply, err
	}
	h.with(func() { reply, err = answer() })
	if after != nil {
		if lost := after(ctx, method, id); lost != nil {
			return *new(T), lost
		}
	}
	return reply, err
}

func (h *hub) Scope(ctx context.Context, name string) (github.Scope, error) {
	return request(ctx, h, "Scope", 0, func() (github.Scope, error) { return github.Scope{Installation: 1, Name: name}, nil })
}

func (h *hub) Group(ctx context.Context, _ github.Scope, name string) (github.Group, error) {
	return request(ctx, h, "Group", 0, func() (github.Group, error) {
		if group, ok := h.groups[name]; ok {
			return group, nil
		}
		return github.Group{}, fmt.Errorf("there is no runner group %q", name)
	})
}

func (h *hub) Register(ctx context.Context, s github.Scope, name string, _ int64, labels []string) (github.JIT, error) {
	return request(ctx, h, "Register", 0, func() (github.JIT, error) {
		if len(name) > 64 {
			return github.JIT{}, github.ErrRejected
		}
		return github.JIT{RunnerID: h.register(s.Name, name, labels), Encoded: "key"}, nil
	})
}

func (h *hub) Runners(ctx context.Context, s github.Scope) ([]github.Runner, error) {
	return request(ctx, h, "Runners", 0, func() (all []github.Runner, _ error) {
		for _, r := range h.runners {
			if r.scope == s.Name {
				all = append(all, r.Runner)
			}
		}
		return all, nil
	})
}

func (h *hub) Runner(ctx context.Context, _ github.Scope, id int64) (github.Runner, bool, error) {
	r, err := request(ctx, h, "Runner", id, func() (r github.Runner, _ error) {
		if found := h.runners[id]; found != nil {
			r = found.Runner
		}
		return r, nil
	})
	return r, r.ID != 0, err
}

func (h *hub) Deregister(ctx context.Context, _ github.Scope, id int64) error {
	_, err := request(ctx, h, "Deregister", id, func() (bool, error) {
		if r := h.runners[id]; r != nil && r.Busy {
			return false, github.ErrBusy
		}
		delete(h.runners, id)
		return true, nil
	})
	return err
}

func (h *hub) ScopeRepositories(ctx context.Context, s github.Scope) ([]github.Repository, error) {
	return request(ctx, h, "ScopeRepositories", 0, func() ([]github.Repository, error) {
		return slices.DeleteFunc(slices.Clone(h.repositories), func(r github.Repository) bool { return !within(s.Name, r) }), nil
	})
}

func within(scope string, r github.Repository) bool {
	return strings.HasPrefix(r.FullName+"/", scope+"/")
}

func (h *hub) IsPublic(ctx context.Context, r github.Repository) (bool, error) {
	return request(ctx, h, "IsPublic", r.ID, func() (bool, error) { return h.public[r.ID], nil })
}

func (h *hub) OpenJobs(ctx context.Context, r github.Repository) ([]github.WorkflowJob, error) {
	return request(ctx, h, "OpenJobs", r.ID, func() ([]github.WorkflowJob, error) {
		open := map[int64]bool{}
		for _, j := range h.jobs {
			if j.Status != github.JobCompleted {
				open[j.RunID] = true
			}
		}
		return h.jobsOf(r, open), nil
	})
}

func (h *hub) RunJobs(ctx context.Context, r github.Repository, run int64, _ int) ([]github.WorkflowJob, error) {
	return request(ctx, h, "RunJobs", r.ID, func() ([]github.WorkflowJob, error) { return h.jobsOf(r, map[int64]bool{run: true}), nil })
}

func (h *hub) WorkflowJob(ctx context.Context, _ github.Repository, id int64) (github.WorkflowJob, error) {
	return request(ctx, h, "WorkflowJob", id, func() (github.WorkflowJob, error) {
		if h.jobs[id] == nil {
			return github.WorkflowJob{}, github.ErrNotFound
		}
		return *h.jobs[id], nil
	})
}

func (h *hub) WorkflowRun(ctx context.Context, r github.Repository, id int64, attempt int) (github.WorkflowRun, error) {
	return request(ctx, h, "WorkflowRun", id, func() (github.WorkflowRun, error) {
		return github.WorkflowRun{ID: id, Attempt: attempt, Public: h.public[r.ID]}, nil
	})
}

// The rest is GitHub's own doing, and needs the lock.

func (h *hub) jobsOf(r github.Repository, runs map[int64]bool) (jobs []github.WorkflowJob) {
	for _, j := range h.jobs {
		if j.Repository == r && runs[j.RunID] {
			jobs = append(jobs, *j)
		}
	}
	return jobs
}

func (h *hub) register(scope, name string, labels []string) int64 {
	h.lastID++
	h.runners[h.lastID] = &registration{Runner: github.Runner{ID: h.lastID, Name: name}, scope: scope, labels: labels}
	return h.lastID
}

// add queues a job in a run, or for run 0 in one of its own.
func (h *hub) add(r github.Repository, run int64, labels ...string) int64 {
	h.lastID++
	if run == 0 {
		run = 1_000_000 + h.lastID
	}
	h.jobs[h.lastID] = &github.WorkflowJob{Repository: r, ID: h.lastID, RunID: run, RunAttempt: 1, Labels: labels, Created: time.Now()}
	h.move(h.lastID, github.JobQueued)
	return h.lastID
}

func (h *hub) move(id int64, status github.JobStatus) {
	job := h.jobs[id]
	if r := h.runners[job.RunnerID]; r != nil && status == github.JobCompleted {
		delete(h.runners, r.ID)
	} else if r != nil && status == github.JobQueued {
		r.Busy, r.job, job.RunnerID, job.RunnerName = false, 0, 0, ""
	}
	if job.Status = status; h.deliver != nil {
		h.deliver(*job)
	}
}

func (h *hub) assign(id, runner int64) {
	r := h.runners[runner]
	r.Busy, r.job, h.jobs[id].RunnerID, h.jobs[id].RunnerName = true, id, r.ID, r.Name
	h.move(id, github.JobInProgress)
}

func (h *hub) names() (names []string) {
	h.with(func() {
		for _, id := range slices.Sorted(maps.Keys(h.runners)) {
			names = append(names, h.runners[id].Name)
		}
	})
	return names
}
