package store

import (
	"context"
	"errors"
)

const ranAndPassed = ` attempt > 0 AND trust = 'trusted' AND outcome_json ->> 'conclusion' = 'success' `

// Baseline returns the default branch's last run of a job that passed, or ErrNoJob. One that failed may have stopped before it used all that it needs.
func (s *Store) Baseline(ctx context.Context, of Job) (Job, error) {
	// The tip comes first: an older commit may have been run again since, and a commit that has run on another branch does not run again.
	job, err := scanJob(s.reader.QueryRowContext(ctx, `SELECT `+jobColumns+` FROM jobs`+s.indexedBy("jobs_current")+`
		WHERE current AND repository_id = ?1 AND name = ?2 AND`+ranAndPassed+`
		AND head_sha = (SELECT head_sha FROM heads WHERE repository_id = ?1 AND subject = ?3)`,
		of.RepositoryID, of.Name, "refs/heads/"+of.DefaultBranch).Scan)
	if !errors.Is(err, ErrNoJob) {
		return job, err
	}
	// INDEXED BY makes it an error, and not a search of every job, if these terms stop being those of the index.
	return scanJob(s.reader.QueryRowContext(ctx, `SELECT `+jobColumns+` FROM jobs`+s.indexedBy("jobs_passed_on_default")+`
		WHERE repository_id = ? AND name = ? AND`+ranAndPassed+`
		AND trigger_json ->> 'event' = 'push' AND trigger_json ->> 'branch' = trigger_json ->> 'default_branch' AND`+native+`
		ORDER BY seq DESC LIMIT 1`, of.RepositoryID, of.Name).Scan)
}
