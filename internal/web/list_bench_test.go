package web_test

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

const listTarget = 50 * time.Millisecond

func commitOf(n int) string { return fmt.Sprintf("%.20x", sha256.Sum256(fmt.Append(nil, n))) }

// fill adds jobs as planning does. Half have the common value of each field, and only the three oldest have the rare one.
func fill(b *testing.B, site *website.Site, count int) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(kinds int) int { return random.IntN(2) * (1 + random.IntN(kinds)) }
	var batch []store.Job
	for n := range count {
		repository, name, branch, author := pick(200), pick(30), pick(5000), pick(2000)
		j := store.Job{Name: fmt.Sprint("job", name), Outcome: &event.Outcome{Conclusion: event.Success}, Trigger: store.Trigger{
			Commit: store.Commit{RepositoryID: int64(1 + repository), HeadSHA: commitOf(n / 4)}, Event: jobfile.PullRequest, Installation: 1, Trust: store.Untrusted,
			Repository: fmt.Sprint("acme/r", repository), PullRequest: 1 + pick(5000), Branch: fmt.Sprint("b", branch), Author: int64(author), AuthorLogin: fmt.Sprint("a", author),
		}}
		switch {
		case n < 3:
			j.RepositoryID, j.Repository, j.Name, j.Branch, j.AuthorLogin, j.PullRequest = 999, "acme/rare", "rare", "rare", "rare", 99999
			j.HeadSHA, j.Outcome.Conclusion = fmt.Sprintf("fedcba98%032d", n), event.TimedOut
		case n >= count-500:
			j.Outcome = nil
		case name != 0 && random.IntN(2) == 0: // so job0 never fails
			j.Outcome.Conclusion = event.Failure
		}
		for range 6 {
			j.Plan.Work.Steps = append(j.Plan.Work.Steps, jobfile.Step{Name: "a step of the usual length", Run: strings.Repeat("make check; ", 10)})
		}
		if batch = append(batch, j); len(batch) == 2000 || n == count-1 {
			must.Get(site.DB.Revise(b.Context(), store.Commit{}, store.QueueLimits{Repository: count, Author: count}, func([]store.Job) store.Revision { return store.Revision{Add: batch} }))
			batch = nil
		}
	}
	queued, _, err := site.DB.List(b.Context(), store.Filter{AllVisible: true, State: store.Queued}, 8)
	must.Do(b, err)
	for _, j := range queued {
		must.Get(site.DB.Claim(b.Context(), j.ID))
	}
}

// BenchmarkRatioList asks the real server, over loopback, for the first page of the list.
func BenchmarkRatioList(b *testing.B) {
	type callers map[string]*website.Visitor
	var sizes []callers
	for _, count := range []int{100_000, 10_000} {
		site := website.Start(b, website.Options{})
		fill(b, site, count)
		sizes = append(sizes, callers{
			"": site.Bearer(site.Token(store.Auditor)), "3 small repositories": site.Bearer(site.Token(store.Reader, "999", "7", "8")),
			"2 repositories, one large": site.Bearer(site.Token(store.Reader, "1", "7")), "1 old repository": site.Bearer(site.Token(store.Reader, "999")),
		})
	}
	type question struct {
		caller, query string
		// least is how many it must find, or with 0, that it must find none.
		least int
	}
	questions := []question{
		{"", "", 50}, {"", "cursor=5000", 50}, {"", "state=completed", 50}, {"", "state=queued", 50}, {"", "state=running", 8},
		{"", "name=job0&conclusion=failure", 0}, {"", "repository=acme/r0&name=job0&branch=b0&author=a0&pull_request=1&conclusion=failure", 0},
		{"", "name=job0&state=running&conclusion=success", 0}, {"", "conclusion=success&author=a7", 1},
		{"3 small repositories", "", 40}, {"3 small repositories", "conclusion=error", 0}, {"1 old repository", "", 3},
		{"2 repositories, one large", "", 50}, {"2 repositories, one large", "name=job0&conclusion=failure", 0},
	}
	for _, f := range [][4]string{
		{"repository", "acme/r0", "acme/rare", "acme/none"}, {"conclusion", "success", "timed_out", "error"}, {"name", "job0", "rare", "none"},
		{"branch", "b0", "rare", "none"}, {"pull_request", "1", "99999", "88888"}, {"author", "a0", "rare", "none"}, {"commit", "a", "fedcba98", "00000000"},
	} {
		questions = append(questions, question{"", f[0] + "=" + f[1], 50}, question{"", f[0] + "=" + f[2], 3}, question{"", f[0] + "=" + f[3], 0})
	}
	var rows []ratio.Comparison
	for i, q := range questions {
		side := func(name string, all callers) *ratio.Side {
			return &ratio.Side{Name: name, Run: func() ratio.Sample {
				began := time.Now()
				reply := all[q.caller].Do(get, "/api/v1/jobs?"+q.query, "")
				took, list := time.Since(began), api.JobList{}
				if json.Unmarshal([]byte(reply.Body), &list) != nil || reply.Status != http.StatusOK || len(list.Jobs) < q.least || (q.least == 0 && len(list.Jobs) > 0) {
					b.Fatalf("%+v of %s: %d jobs in %.200s", q, name, len(list.Jobs), reply.Body)
				}
				return ratio.Sample{Value: took.Seconds()}
			}}
		}
		measure := fmt.Sprintf("`jobs?%s`, which finds %s", q.query, map[int]string{0: "none", 1: "some", 3: "the 3 oldest", 8: "8", 40: "some", 50: "many"}[q.least])
		if q.caller != "" {
			measure += ", for a reader of " + q.caller
		}
		rows = append(rows, ratio.Comparison{
			ID: fmt.Sprint("list-", i), Measure: measure, Unit: ratio.Seconds, Ours: side("100,000 jobs", sizes[0]), Rival: side("10,000 jobs", sizes[1]),
		})
	}
	results := ratio.Run(b, 21, rows...)
	slowest := slices.MaxFunc(results, func(a, b ratio.Result) int { return cmp.Compare(a.Ours.Value, b.Ours.Value) })
	fmt.Printf("\n%s\nThe slowest of 100,000 jobs is %s: %.1f ms, against a target of %s.\n", ratio.Table(results), slowest.Measure, 1000*slowest.Ours.Value, listTarget)
	if slowest.Ours.Value > listTarget.Seconds() {
		b.Error("the target is missed")
	}
}
