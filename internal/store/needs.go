package store

import (
	"context"
	"database/sql"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// settle lets go the jobs of a commit whose needs have passed, and ends those with one that has not.
func (s *Store) settle(ctx context.Context, tx *sql.Tx, c Commit) error {
	jobs, err := query(ctx, tx, func(scan scanner) (*Job, error) {
		j := &Job{}
		return j, scan(&j.ID, &j.Name, &j.Trust, &j.WaitsFor, asJSON(&j.Needs), asJSON(&j.Outcome))
	}, `SELECT id, name, trust, waits_for, needs_json, outcome_json FROM jobs WHERE current AND repository_id = ? AND head_sha = ? ORDER BY name, trust`, c.RepositoryID, c.HeadSHA)
	for moved := true; moved && err == nil; {
		moved = false
		for _, j := range jobs {
			if j.WaitsFor != WantNeeds || err != nil {
				continue
			}
			switch pending, failed := needsOf(j, jobs); {
			case failed != "":
				// Not "skipped", which GitHub would count as a pass.
				j.Outcome = &event.Outcome{Conclusion: event.Cancelled, Cause: event.CauseNeeds, Message: "it needs " + failed + ", which did not pass"}
				j.WaitsFor, moved, err = "", true, s.setOutcome(ctx, tx, j.ID, *j.Outcome, Result)
			case !pending:
				j.WaitsFor, err = "", s.setWant(ctx, tx, j.ID, "")
			}
		}
	}
	return err
}

// needsOf counts a need that the filters left out as met. Otherwise a commit could have a required job skipped by making it need such a one.
func needsOf(job *Job, jobs []*Job) (pending bool, failed string) {
	for _, other := range jobs {
		switch {
		case other.Trust != job.Trust || !slices.Contains(job.Needs, other.Name):
		case other.Outcome == nil:
			pending = true
		case other.Outcome.Conclusion != event.Success && other.Outcome.Conclusion != event.Skipped:
			return false, other.Name
		}
	}
	return pending, ""
}
