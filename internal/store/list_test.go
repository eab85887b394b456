package store

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/pressly/goose/v3"
	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
)

func listedJob(n int) Job {
	j := Job{Name: fmt.Sprint("job", n%3), Trigger: Trigger{
		Commit: Commit{int64(1 + n%4), fmt.Sprintf("%04x", n*7919%65536)}, Repository: fmt.Sprint("Acme/R", n%4), Trust: Untrusted,
		PullRequest: n % 5, Branch: []string{"", "main", "Main"}[n%7%3], AuthorLogin: fmt.Sprint("Who", n%2),
	}}
	if n%11 < 7 {
		j.Outcome = &event.Outcome{Conclusion: []event.Conclusion{event.Success, event.Failure}[n%11%2]}
	}
	return j
}

func addListed(t testing.TB, s *Store, from, to int) []Job {
	var jobs []Job
	for n := from; n < to; n++ {
		jobs = append(jobs, listedJob(n))
	}
	return must.Get(s.Revise(t.Context(), Commit{}, QueueLimits{1 << 20, 1 << 20}, func([]Job) Revision { return Revision{Add: jobs} }))
}

// createAt returns a database as it was at a format.
func createAt(t testing.TB, dir string, format int64) *Store {
	db := must.Get(openDB("file:" + dir + "/" + fileName))
	must.Get(must.Get(goose.NewProvider(goose.DialectSQLite3, db, must.Get(fs.Sub(migrations, "migrations")))).UpTo(t.Context(), format))
	must.Do(t, db.Close())
	return must.Get(Open(t.Context(), config.In(dir)))
}

func TestListFindsWhatAPassOverAllJobsWould(t *testing.T) {
	// On SQLite, half of the jobs are from before there was a list.
	t.Run("sqlite", func(t *testing.T) {
		dir := t.TempDir()
		s := createAt(t, dir, 3)
		added := addListed(t, s, 0, 30)
		must.Do(t, s.Close())
		checkList(t, daemonAt(t, config.In(dir)), added)
	})
	t.Run("postgres", func(t *testing.T) {
		s := daemonAt(t, placeAt(t, postgres.New(t)))
		checkList(t, s, addListed(t, s, 0, 30))
	})
}

func checkList(t *testing.T, s *Store, added []Job) {
	ctx := t.Context()
	for i, j := range append(added, addListed(t, s, 30, 60)...) {
		if j.Outcome == nil && i%3 > 0 {
			if must.Get(s.Claim(ctx, j.ID)); i%3 > 1 {
				must.Do(t, s.Finish(ctx, Lease{j.ID, 1}, event.Outcome{Conclusion: event.TimedOut}))
			}
		}
	}
	all := must.Get(s.Jobs(ctx, 0))
	rapid.Check(t, func(t *rapid.T) {
		sometimes := func(values ...string) string {
			if rapid.IntRange(0, 3).Draw(t, "filtered") < 3 {
				return ""
			}
			return rapid.SampledFrom(values).Draw(t, "value")
		}
		f := Filter{
			AllVisible: rapid.Bool().Draw(t, "all"), Visible: rapid.SliceOfN(rapid.Int64Range(1, 5), 0, 4).Draw(t, "visible"),
			Repository: sometimes("acme/r1", "ACME/R2", "acme"), Author: sometimes("who0", "WHO1", "%"), Name: sometimes("job0", "job1", "JOB1"),
			State: State(sometimes("queued", "running", "completed")), Conclusion: event.Conclusion(sometimes("success", "failure", "timed_out")),
			Ref: sometimes("main", "Main", "x"), PullRequest: len(sometimes("1", "22")), Commit: sometimes("F", "1e", all[5].HeadSHA),
		}
		var want, got []string
		for _, j := range all {
			if (f.AllVisible || slices.Contains(f.Visible, j.RepositoryID)) && strings.HasPrefix(j.HeadSHA, strings.ToLower(f.Commit)) &&
				(f.Repository == "" || strings.EqualFold(f.Repository, j.Repository)) && (f.Author == "" || strings.EqualFold(f.Author, j.AuthorLogin)) &&
				(f.Name == "" || f.Name == j.Name) && (f.State == "" || f.State == j.State) && (f.Ref == "" || f.Ref == j.Branch) &&
				(f.Conclusion == "" || (j.Outcome != nil && j.Outcome.Conclusion == f.Conclusion)) && (f.PullRequest == 0 || f.PullRequest == j.PullRequest) {
				want = append(want, j.ID)
			}
		}
		for limit, first := rapid.IntRange(7, 30).Draw(t, "limit"), true; first || f.Before != 0; first = false {
			page, next, err := s.List(ctx, f, limit)
			if f.Before = next; err != nil || (len(page) == 0 && !first) || len(page) > limit {
				t.Fatalf("a page of %d: %v", len(page), err)
			}
			for _, j := range page {
				got = append(got, j.ID)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%+v found %v, want %v", f, got, want)
		}
	})
}

// BenchmarkAddJob shows what the list costs a job: format 3 has none.
func BenchmarkAddJob(b *testing.B) {
	for _, format := range []int64{3, 4} {
		b.Run(fmt.Sprint("format-", format), func(b *testing.B) {
			s, n := createAt(b, b.TempDir(), format), 5000
			defer s.Close()
			for addListed(b, s, 0, n); b.Loop(); n++ {
				addListed(b, s, n, n+1)
			}
		})
	}
}
