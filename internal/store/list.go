package store

import (
	"context"
	"database/sql"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// fewJobs is how many are worth looking up one by one. Past that it is faster to pass over the whole list.
const fewJobs = 4000

// Filter chooses jobs. A field that is zero chooses all, but for the first two: the zero Filter finds nothing.
type Filter struct {
	// Visible has the repositories that may be listed, unless AllVisible is set.
	Visible    []int64
	AllVisible bool

	// Repository is any name that it has had. That and Author, a login, may be in any case.
	Repository, Author string
	State              State
	Conclusion         event.Conclusion
	Name               string
	// Ref is a branch or a tag.
	Ref         string
	PullRequest int
	// Commit is the start of one, in hex.
	Commit string
	// Before is the cursor that List returned for the page before.
	Before int64
}

// term is one condition on the table listed. Without an index of its own, it is only checked.
type term struct {
	condition, index string
	args             []any
	// ordered says that its index yields jobs in the order of their age.
	ordered bool
}

func (s *Store) terms(f Filter) (terms []term) {
	const running = `(SELECT seq FROM jobs WHERE state = 'running')`
	// PostgreSQL lists only the start of a long name.
	start := s.either(`?`, `left(?, 500)`)
	add := func(wanted bool, index, condition string, args ...any) {
		if wanted {
			terms = append(terms, term{condition, "INDEXED BY listed_by_" + index, args, true})
		}
	}
	if len(f.Visible) == 1 {
		add(!f.AllVisible, "repository", `repository_id = ?`, f.Visible[0])
	} else {
		add(!f.AllVisible, "repository", `repository_id IN (SELECT CAST(value AS BIGINT) FROM json_each(?))`, asJSON(&f.Visible))
	}
	add(f.Author != "", "author", `author = ?`, folded(f.Author))
	add(f.Conclusion != "", "conclusion", `conclusion = ?`, f.Conclusion)
	add(f.Name != "", "name", `name = `+start, f.Name)
	add(f.Ref != "", "ref", `ref = `+start+` AND ref != ''`, f.Ref)
	add(f.PullRequest != 0, "pull_request", `pull_request = ? AND pull_request != 0`, f.PullRequest)
	add(f.State == Queued, "conclusion", `conclusion = '' AND seq NOT IN `+running)
	switch f.State {
	case Running:
		terms = append(terms, term{condition: `seq IN ` + running, index: "NOT INDEXED", ordered: true})
	case Completed:
		terms = append(terms, term{condition: `conclusion != ''`})
	}
	if start := strings.ToLower(f.Commit); start != "" {
		terms = append(terms, term{condition: `head_sha >= ? AND head_sha < ?`, index: "INDEXED BY listed_by_commit", args: []any{start, start + "g"}})
	}
	return terms
}

// List returns up to limit jobs, newest first, and the cursor of the next page, or 0.
func (s *Store) List(ctx context.Context, f Filter, limit int) (jobs []Job, next int64, err error) {
	if f.Repository != "" {
		named, err := query(ctx, s.reader, column[int64], `SELECT id FROM listed_repositories WHERE name = ?`, folded(f.Repository))
		if err != nil {
			return nil, 0, err
		}
		named = slices.DeleteFunc(named, func(id int64) bool { return !f.AllVisible && !slices.Contains(f.Visible, id) })
		f.Visible, f.AllVisible = named, false
	}
	if !f.AllVisible && len(f.Visible) == 0 {
		return nil, 0, nil
	}
	if f.Before == 0 {
		f.Before = math.MaxInt64
	}
	terms := s.terms(f)
	index, err := s.narrowest(ctx, terms)
	if err != nil {
		return nil, 0, err
	}
	conditions, args := `seq < ?`, []any{f.Before}
	for _, t := range terms {
		conditions, args = conditions+` AND `+t.condition, append(args, t.args...)
	}
	found, err := query(ctx, s.reader, column[int64], `SELECT seq FROM listed `+index+` WHERE `+conditions+` ORDER BY seq DESC LIMIT ?`, append(args, limit+1)...)
	if err != nil || len(found) == 0 {
		return nil, 0, err
	}
	if len(found) > limit {
		found, next = found[:limit], found[limit-1]
	}
	jobs, err = query(ctx, s.reader, scanJob, `SELECT `+jobColumns+` FROM jobs WHERE seq IN (SELECT CAST(value AS BIGINT) FROM json_each(?)) ORDER BY seq DESC`, asJSON(&found))
	return jobs, next, err
}

// narrowest returns the index to use. SQLite would have to guess, and any filter can match nearly all jobs or nearly none.
func (s *Store) narrowest(ctx context.Context, terms []term) (index string, err error) {
	if s.postgres {
		return "", nil
	}
	if len(terms) == 1 && terms[0].ordered {
		return terms[0].index, nil
	}
	index, least := "NOT INDEXED", fewJobs
	for _, t := range terms {
		if t.index == "" {
			continue
		}
		var count int
		err := s.reader.QueryRowContext(ctx, `SELECT count(*) FROM (SELECT 1 FROM listed `+t.index+` WHERE `+t.condition+` LIMIT ?)`, append(t.args, least)...).Scan(&count)
		if err != nil {
			return "", err
		} else if count < least {
			index, least = t.index, count
		}
	}
	return index, nil
}

// Depth describes the queue.
type Depth struct {
	// Blocked counts those of the Queued that wait for other jobs.
	Queued, Blocked int
	Oldest          time.Time
}

// Depth measures the queue.
func (s *Store) Depth(ctx context.Context) (d Depth, err error) {
	var ready int
	var oldest sql.NullInt64
	// Without the + 0, PostgreSQL would go through all jobs from the oldest on.
	err = s.reader.QueryRowContext(ctx, `SELECT
		(SELECT count(*) FROM jobs WHERE state = 'queued'),
		(SELECT count(*) FROM jobs WHERE state = 'queued' AND waits_for != 'needs'),
		(SELECT created_at FROM jobs WHERE seq = (SELECT min(seq + 0) FROM jobs`+s.indexedBy("jobs_queued")+`WHERE state = 'queued'))`).Scan(&d.Queued, &ready, &oldest)
	d.Blocked, d.Oldest = d.Queued-ready, timeOf(oldest)
	return d, err
}
