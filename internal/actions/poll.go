package actions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/github"
)

const (
	// One round asks about roundRepositories, of which those with known jobs can take all but roundQuiet, and about roundVanished jobs.
	roundRepositories = 50
	roundQuiet        = 15
	roundVanished     = 20
	pollsAtOnce       = 4
	listEveryRounds   = 10
	listTimeout       = 2 * time.Minute
)

// scope is an organisation or a repository that has pools.
type scope struct {
	name     string
	sweepDue bell

	// repositories has those that the App is installed on, by their names in lower case.
	repositories map[string]github.Repository
	// untidy says that a registration may have been left since the last sweep began.
	untidy                bool
	pollError, sweepError string
}

func newScope(name string) *scope { return &scope{name: name, sweepDue: newBell()} }

// A poller repairs what deliveries say of one scope's jobs.
type poller struct {
	*Pools
	scope         *scope
	round, listed int
	// turns has the round in which each repository was last asked about.
	turns map[int64]int
}

func (p *Pools) keepPolling(ctx context.Context, s *scope) {
	for q := (poller{Pools: p, scope: s}); ctx.Err() == nil; {
		q.round++
		err := q.poll(ctx)
		p.noteTrouble(ctx, s, &s.pollError, "polling for jobs fails", err)
		sleep(ctx, max(p.o.Config.Actions.PollEvery, heldFor(err)))
	}
}

func (p *Pools) noteTrouble(ctx context.Context, s *scope, kept *string, what string, err error) {
	if ctx.Err() != nil {
		return
	}
	var message string
	if err != nil {
		message = sentence(what + ": " + err.Error())
	}
	p.mu.Lock()
	before := *kept
	*kept = message
	p.mu.Unlock()
	if before == "" && message != "" {
		p.o.Log.WithField("scope", s.name).Warn(message)
	}
}

func (q *poller) poll(ctx context.Context) error {
	listErr := q.list(ctx)
	if heldFor(listErr) > 0 {
		return listErr
	}
	due := q.due()
	failures := make([]error, len(due))
	group, round := errgroup.WithContext(ctx)
	group.SetLimit(pollsAtOnce)
	for i, repo := range due {
		group.Go(func() error {
			if failures[i] = round.Err(); failures[i] == nil {
				failures[i] = q.pollRepository(round, repo)
			}
			if heldFor(failures[i]) > 0 {
				return failures[i]
			}
			return nil
		})
	}
	held := group.Wait()
	for i, repo := range due {
		if held == nil || failures[i] == nil {
			q.turns[repo.ID] = q.round
		}
	}
	if held != nil {
		return held
	}
	return cmp.Or(q.traceVanished(ctx), listErr, cmp.Or(failures...))
}

// list is repeated sooner for a runner whose job is not known, as that may be in a new repository.
func (q *poller) list(ctx context.Context) error {
	q.mu.Lock()
	due := q.listed == 0 || q.round-q.listed >= listEveryRounds || q.seeking()
	q.mu.Unlock()
	if !due {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	s, err := q.o.GitHub.Scope(ctx, q.scope.name)
	if err != nil {
		return err
	}
	all, err := q.o.GitHub.ScopeRepositories(ctx, s)
	if err != nil {
		return err
	}
	byName := map[string]github.Repository{}
	for _, r := range all {
		byName[strings.ToLower(r.FullName)] = r
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.scope.repositories, q.listed = byName, q.round
	return nil
}

// seeking reports whether a runner of the scope has had a job that GitHub has not named.
func (q *poller) seeking() bool {
	for _, l := range q.lives {
		if l.pool.scope == q.scope && (l.phase == busy || l.phase == gone) && l.job.ID == 0 && len(l.claims) == 0 {
			return true
		}
	}
	return false
}

// due returns the repositories of this round. Of each kind, those go first that have waited longest.
func (q *poller) due() []github.Repository {
	q.mu.Lock()
	defer q.mu.Unlock()
	all, active := map[int64]github.Repository{}, map[int64]bool{}
	for _, r := range q.scope.repositories {
		all[r.ID] = r
	}
	for id, r := range q.demand.repositories {
		for _, job := range r.jobs {
			if job.status != vanished {
				all[id], active[id] = cmp.Or(all[id], r.Repository), true
				break
			}
		}
	}
	for _, l := range q.lives {
		active[l.job.Repository.ID] = true
	}
	turns := map[int64]int{}
	for id, r := range all {
		if q.o.Served(r.FullName) && slices.ContainsFunc(q.pools, func(pool *pool) bool { return pool.scope == q.scope && pool.isFor(r) }) {
			turns[id] = q.turns[id]
		}
	}
	q.turns = turns
	var first, quiet []github.Repository
	for _, id := range slices.SortedFunc(maps.Keys(turns), func(a, b int64) int { return cmp.Or(cmp.Compare(turns[a], turns[b]), cmp.Compare(a, b)) }) {
		if active[id] {
			first = append(first, all[id])
		} else {
			quiet = append(quiet, all[id])
		}
	}
	first = first[:min(len(first), roundRepositories-min(len(quiet), roundQuiet))]
	return append(first, quiet[:min(len(quiet), roundRepositories-len(first))]...)
}

func (q *poller) pollRepository(ctx context.Context, repo github.Repository) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	asked := time.Now()
	jobs, err := q.o.GitHub.OpenJobs(ctx, repo)
	// A job that can no longer be read could not be admitted either.
	if err == nil || isFinal(err) {
		q.mu.Lock()
		q.learnAll(repo, jobs, asked)
		q.mu.Unlock()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", repo.FullName, err)
	}
	return nil
}

// isFinal reports an answer of GitHub's that asking again will not change.
func isFinal(err error) bool {
	return errors.Is(err, github.ErrNoAccess) || errors.Is(err, github.ErrNotFound)
}

// traceVanished asks about the jobs whose runs ended unseen. One of our runners may have had one, or the lists may only be behind.
func (q *poller) traceVanished(ctx context.Context) error {
	type trace struct {
		repo  github.Repository
		id    int64
		heard time.Time
	}
	var traces []trace
	q.mu.Lock()
	for _, r := range q.demand.repositories {
		for id, job := range r.jobs {
			if job.status == vanished && slices.ContainsFunc(job.pools, func(pool *pool) bool { return pool.scope == q.scope }) {
				traces = append(traces, trace{r.Repository, id, job.heard})
			}
		}
	}
	q.mu.Unlock()
	slices.SortFunc(traces, func(a, b trace) int { return b.heard.Compare(a.heard) })
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	for _, t := range traces[:min(len(traces), roundVanished)] {
		if _, err := q.askJob(ctx, t.repo, t.id); heldFor(err) > 0 {
			return err
		}
	}
	return nil
}

// askJob looks a job up, and learns from the answer.
func (p *Pools) askJob(ctx context.Context, repo github.Repository, id int64) (github.WorkflowJob, error) {
	asked := time.Now()
	job, err := p.o.GitHub.WorkflowJob(ctx, repo, id)
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.learn(job, asked)
	}
	return job, err
}
