package store

import (
	"database/sql"
	"errors"
	"io/fs"
	"testing"

	"github.com/pressly/goose/v3"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func pushedToMain(sha string) Job {
	return Job{Name: "test", Trigger: Trigger{Commit: Commit{5, sha}, Event: jobfile.Push, Branch: "main", DefaultBranch: "main", Trust: Trusted, Installation: 1}}
}

func TestBaselineIsTheDefaultBranchsLastPass(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r := rigAt(t, place)
		run := func(sha string, change func(*Job), outcome event.Outcome) Job {
			job := pushedToMain(sha)
			change(&job)
			if r.put(QueueLimits{100, 100}, job); job.Outcome == nil {
				must.Do(t, r.Finish(t.Context(), r.claim(), outcome))
			}
			return job
		}
		baseline := func() string { return must.Get(r.Baseline(t.Context(), pushedToMain("new"))).HeadSHA }
		_, err := r.Baseline(t.Context(), pushedToMain("new"))
		must.Equal(t, "with no run", errors.Is(err, ErrNoJob), true)

		run("older", func(*Job) {}, passed)
		run("last", func(*Job) {}, passed)
		failed := run("failed", func(*Job) {}, event.Outcome{Conclusion: event.Failure})
		feature := run("feature", func(j *Job) { j.Branch = "feature" }, passed)
		fork := run("fork", func(j *Job) { j.Trust = Untrusted }, passed)
		run("pull", func(j *Job) { j.Event = jobfile.PullRequest }, passed)
		run("other job", func(j *Job) { j.Name = "lint" }, passed)
		run("other repository", func(j *Job) { j.RepositoryID = 6 }, passed)
		run("never ran", func(j *Job) { j.Outcome = &passed }, passed)
		must.Equal(t, "baseline", baseline(), "last")

		for tip, want := range map[Trigger]string{failed.Trigger: "last", fork.Trigger: "last", feature.Trigger: "feature"} {
			must.Do(t, r.MoveHead(t.Context(), "refs/heads/main", tip, ""))
			must.Equal(t, "with the tip at "+tip.HeadSHA, baseline(), want)
		}
	})
}

func TestADatabaseOfTheFirstFormatIsUpgraded(t *testing.T) {
	dir := t.TempDir()
	db := must.Get(sql.Open("sqlite", dir+"/"+fileName))
	must.Get(must.Get(goose.NewProvider(goose.DialectSQLite3, db, must.Get(fs.Sub(migrations, "migrations")))).UpTo(t.Context(), 1))
	must.Get(db.ExecContext(t.Context(), `
		WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
		INSERT INTO jobs (id, origin, installation_id, repository_id, author_id, head_sha, name, trust, policy_hash, cpus, memory, disk,
			state, waits_for, attempt, created_at, outcome_json, needs_json, trigger_json, plan_json)
		SELECT 'job' || i, '', 1, 5, 1, 'sha' || i, 'test', 'trusted', '', 1, 1, 1, 'completed', '', 1, 0, '{"conclusion":"success","exit_code":0}', 'null',
			json_object('event', iif(i < 8, 'push', 'pull_request'), 'branch', 'main', 'default_branch', 'main'),
			'{"work":{"steps":[{"name":"make","run":"make"}]},"rights":{"image":"default","egress":["a.test"]}}' FROM n`))
	must.Do(t, db.Close())

	asItIs := must.Get(Open(t.Context(), config.In(dir)))
	must.Equal(t, "jobs before the upgrade", len(must.Get(asItIs.Jobs(t.Context(), 0))), 1000)
	must.Do(t, asItIs.Close())
	s := must.Get(Create(t.Context(), config.In(dir)))
	defer s.Close()
	job := must.Get(s.Baseline(t.Context(), pushedToMain("new")))
	must.Equal(t, "baseline", job.ID+" "+job.Plan.Rights.Summary(), "job7 a.test")
	must.Equal(t, "jobs", len(must.Get(s.Jobs(t.Context(), 0))), 1000)
}
