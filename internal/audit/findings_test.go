package audit

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func (r *rig) findings(job string) string {
	var lines []string
	for _, f := range must.Get(r.Findings(r.t.Context(), job, 1)) {
		lines = append(lines, fmt.Sprint(f.Seq, " ", f.Kind, " ", f.Message))
	}
	return strings.Join(lines, "\n")
}

func TestFindings(t *testing.T) {
	r := newRig(t)
	r.config.Audit.Findings = config.Findings{Upload: 1024, FullCPU: time.Minute}
	twoCPUs := one(event.Event{Machine: &event.Machine{CPUs: 2}})
	busy := func(samples int, cpuMS int64) []event.Event {
		return slices.Repeat(one(event.Event{Usage: &event.Usage{IntervalMS: 10000, CPUMS: cpuMS}}), samples)
	}
	r.add("first", passedTLS("a.test", 1024), deniedLookup("evil.test"), deniedLookup("evil.test"),
		one(event.Event{Lookup: &event.Lookup{Host: "probe.test", Verdict: event.Denied, Probe: true}}),
		one(event.Event{Lookup: &event.Lookup{Host: "asked.test", Verdict: event.Allowed}}))
	r.add("upload", passedTLS("a.test", 1000), passedTLS("a.test", 1048), passedTLS("a.test", 1024))
	r.add("cap", limited("egress.upload_per_host"))
	other := r.job("other")
	other.Repository, other.RepositoryID = "acme/lib", 2
	r.addJob(other, passedTLS("a.test", 1))
	r.add("miner", twoCPUs, busy(2, 0), busy(3, 20000), busy(1, 14000), busy(4, 20000), busy(9, 0))
	r.add("build", twoCPUs, busy(5, 20000), busy(2, 0), busy(4, 20000), busy(30, 10000))

	for job, want := range map[string]string{
		"first": "2 first_seen_host acme/app reached a.test for the first time, and no other repository has\n" +
			"4 denied_egress evil.test was denied: no rule allows this host",
		"upload":  "5 upload_over_budget the job sent 3KiB, and the budget is 1KiB",
		"cap":     "2 upload_over_budget it was reached (egress.upload_per_host)",
		"other":   "2 first_seen_host acme/lib reached a.test for the first time",
		"miner":   "10 full_cpu the job kept all its CPUs (2) busy for 1m20s",
		"build":   "",
		"unknown": "",
	} {
		must.Equal(t, job, r.findings(job), want)
	}
	all := must.Get(r.SearchFindings(t.Context(), Query{})).Findings
	ids := map[string]bool{}
	for _, f := range all {
		ids[f.ID] = true
	}
	must.Equal(t, "distinct ids", len(ids), 6)
	must.Equal(t, "denials of one host", all[5].Count, 2)
	must.Do(t, r.Reindex(t.Context()))
	must.Equal(t, "after a rebuild", fmt.Sprint(must.Get(r.SearchFindings(t.Context(), Query{})).Findings), fmt.Sprint(all))

	r.remove("first", ledger.Events)
	r.add("again", passedTLS("a.test", 1))
	must.Equal(t, "a host that a kept record has reached", r.findings("again"), "")
}

func TestGitHubsOwnHostsAreNoFindingInAnActionsJob(t *testing.T) {
	r := newRig(t)
	job := r.job("workflow")
	job.Actions = &event.Actions{Service: []string{"storage7.test", "git.test:443"}}
	r.addJob(job, passedTLS("storage7.test", 1), passedTLS("git.test", 1), passedTLS("new.test", 1))
	must.Equal(t, "findings", r.findings("workflow"), "6 first_seen_host acme/app reached new.test for the first time, and no other repository has")
}

func TestFindingsAreBoundedFilteredAndPaged(t *testing.T) {
	r := newRig(t)
	var flood []event.Event
	for i := range 50 {
		flood = slices.Concat(flood, deniedLookup(fmt.Sprintf("d%d.test", i)), passedTLS(fmt.Sprintf("a%d.test", i), 1))
	}
	r.add("flood", flood)
	r.add("quiet", deniedLookup("d0.test"))
	must.Equal(t, "before indexing", gapsOf(must.Get(r.SearchFindings(t.Context(), Query{})).Coverage), "quiet[not_read] flood[not_read]")
	r.catchUp()
	list := func(q Query) (messages []string) {
		for q.Limit = 4; ; {
			page := must.Get(r.SearchFindings(t.Context(), q))
			for _, f := range page.Findings {
				messages = append(messages, f.Job+": "+f.Message)
			}
			if q.Cursor = page.Next; q.Cursor == "" {
				return messages
			}
		}
	}
	must.Equal(t, "all", len(slices.Compact(slices.Sorted(slices.Values(list(Query{}))))), 23)
	must.Equal(t, "none twice", len(list(Query{})), 23)
	must.Equal(t, "one kind", len(list(Query{Kind: FirstSeenHost})), 11)
	must.Equal(t, "one verdict", len(list(Query{Verdict: event.Denied, Commit: "0001"})), 11)
	must.Equal(t, "one host", len(list(Query{Host: "D0.test."})), 2)
	must.Equal(t, "a host past the share", fmt.Sprint(list(Query{Host: "d49.test"})), "[flood: further hosts were denied: 40]")
}
