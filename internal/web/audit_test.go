package web_test

import (
	"encoding/csv"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/retention"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// busy returns a running job with one of most things.
func busy(site *website.Site) *website.Job {
	return withArtifacts(site, archiveOf("out")).Print("\x1b[1mhello\n").Emit(
		event.Event{Connection: &event.Connection{ID: 1, Host: "mods.example.test", Port: 443, Verdict: event.Allowed, Reason: event.ReasonRule, Inspected: true}},
		event.Event{Request: &event.Request{ID: 1, Connection: 1, Host: "mods.example.test", Port: 443, Method: "GET", Verdict: event.Allowed, Preset: "npm"}},
		event.Event{Package: &event.Package{Request: 1, Preset: "npm", Name: "left-pad", Version: "1.3.0"}},
		event.Event{Reply: &event.Reply{ID: 1, Status: 200}},
		event.Event{Request: &event.Request{ID: 2, Connection: 1, Host: "mods.example.test", Port: 443, Method: "PUT", Path: "/x", Verdict: event.Denied, Reason: event.ReasonReadOnly}},
		event.Event{Closed: &event.Closed{ID: 1, Address: "192.0.2.1", BytesUp: 10, BytesDown: 900}},
		event.Event{Lookup: &event.Lookup{Host: "evil.example.test", Type: "A", Verdict: event.Denied, Reason: event.ReasonNoRule}},
		event.Event{GuestClaim: &event.GuestClaim{Method: event.ByPolling, Missed: 2, Processes: []event.Process{{ID: 1, PID: 7, Command: []string{"curl", "\x1b[2J"}}}}},
		event.Event{Console: &event.Console{Data: []byte("Linux\r\n")}},
	)
}

func TestARecordIsVerifiedWhenItIsAskedFor(t *testing.T) {
	site := start(t, website.Options{})
	job, v := busy(site), site.Bearer(site.Token(store.Reader))
	for _, path := range []string{"/record", "/record.tar.gz"} {
		refused(t, v.Do(get, job.Path(path), ""), http.StatusConflict, "not sealed yet")
	}
	claimed := website.Get[api.Processes](v, job.Path("/processes"))
	must.Equal(t, "the processes", fmt.Sprintln(claimed.Source, claimed.Method, claimed.Missed, claimed.Processes[0].Command, *claimed.Processes[0].Step), "guest_claim polling 2 [curl \\x1b[2J] 0\n")
	must.Equal(t, "the console", textOf(website.Get[api.Lines](v, job.Path("/console")).Lines), "Linux|")
	isDownload(t, v.Do(get, job.Path("/console.txt"), ""), job.ID+"-1-console.txt")

	r := website.Get[api.Record](v, job.End(0).Path("/record"))
	must.Equal(t, "the record", fmt.Sprintln(r.Verdict.Status, r.Predicate.Job.ID, r.Seal), fmt.Sprintln(record.Valid, job.ID, website.Get[api.Job](v, job.Path("")).Shown.Seal))
	must.Contain(t, fmt.Sprint(website.Get[api.Findings](v, job.Path("/findings"))), "denied_egress", "evil.example.test")
	var exported strings.Builder
	must.Do(t, site.Ledger.Export(t.Context(), &exported, job.ID, 1))
	download := v.Do(get, job.Path("/record.tar.gz"), "")
	isDownload(t, download, job.ID+"-1-record.tar.gz")
	must.Equal(t, "whether it is the export", download.Body == exported.String(), true)

	must.Do(t, os.WriteFile(job.Dir().Log(), []byte("swapped\n"), 0o600))
	must.Equal(t, "with another log", website.Get[api.Record](v, job.Path("/record")).Verdict.Status, record.Invalid)
}

func TestAuditorsAskAcrossJobs(t *testing.T) {
	site := start(t, website.Options{})
	exposed, v := busy(site).End(0), site.Bearer(site.Token(store.Auditor))
	site.Add(site.Private, "=cmd()").Start().End(0)
	result := website.Get[audit.Result](v, "/api/v1/audit/search?host=evil.example.test")
	must.Equal(t, "the search", fmt.Sprintln(len(result.Rows), result.Rows[0].Job, result.Coverage.Records), fmt.Sprintln(1, exposed.ID, 2))
	must.Equal(t, "the exposure", website.Get[audit.Exposure](v, "/api/v1/audit/exposure?package=left-pad@1.3.0").Jobs[0].Job, exposed.ID)
	must.Equal(t, "the finding", website.Get[audit.FindingList](v, "/api/v1/audit/findings?kind=denied_egress&host=evil.example.test").Findings[0].Job, exposed.ID)

	// A download has every row, however short its pages are.
	download := v.Do(get, "/api/v1/audit/search?format=csv&limit=1", "")
	must.Contain(t, download.Header.Get("Content-Disposition"), `attachment; filename="search-2`, `-0-unseen.csv"`)
	table := must.Get(csv.NewReader(strings.NewReader(download.Body)).ReadAll())
	must.Equal(t, "the table", fmt.Sprint(len(table), table[0][0], table[1][2], table[2][0]), "3job'=cmd()"+exposed.ID)
	must.Equal(t, "the lines", strings.Count(v.Do(get, "/api/v1/audit/search?format=jsonl&limit=1", "").Body, "}\n"), 2)

	first := website.Get[api.Ledger](v, "/api/v1/audit/log?limit=2")
	rest := website.Get[api.Ledger](v, fmt.Sprint("/api/v1/audit/log?before=", first.Next))
	if all := slices.Concat(first.Entries, rest.Entries); int64(len(all)) != first.Size || all[0].Index != first.Size-1 || all[len(all)-1].Index != 0 || rest.Next != 0 {
		t.Errorf("the ledger is %+v, and then %+v", first, rest)
	}
	must.Contain(t, website.Get[api.Keys](v, "/api/v1/audit/key").Keys[0].PEM, "BEGIN PUBLIC KEY")
}

func TestWhatRetentionHasTakenIsSaidToBeGone(t *testing.T) {
	site := start(t, website.Options{})
	job, v := busy(site).End(0), site.Bearer(site.Token(store.Auditor))
	c := *site.Config
	c.Audit.Retention.KeepFree = 1
	left := []string{"/artifacts", "/artifacts.tar", "/lines", "/lines/search?q=x", "/log", "/console", "/network", "/events", "/processes", "/record", "/record.tar.gz"}
	for i, part := range []struct {
		age    *config.Age
		routes int
	}{{&c.Audit.Retention.Artifacts, 2}, {&c.Audit.Retention.Logs, 4}, {&c.Audit.Retention.Events, 5}} {
		for _, path := range left {
			must.Equal(t, path, v.Do(get, job.Path(path), "").Status, http.StatusOK)
		}
		*part.age = 1
		must.Get(retention.New(&c, site.DB, site.Ledger).Pass(t.Context(), retention.Options{TrustClock: true}))
		for _, path := range left[:part.routes] {
			refused(t, v.Do(get, job.Path(path), ""), http.StatusGone, "retention")
		}
		left = left[part.routes:]
		shown := website.Get[api.Job](v, job.Path("")).Shown
		must.Equal(t, "the job", fmt.Sprint(len(shown.Removed), shown.Headline), fmt.Sprint(i+1, "Passed"))
	}
}

func TestHostsShowWhatRunsAndWaits(t *testing.T) {
	site := start(t, website.Options{Config: "audit:\n  siem:\n    soc: {url: \"https://siem.example.test\"}"})
	running := site.Add(site.Public, "one").Start()
	site.Add(site.Private, "two").Start()
	oldest := site.Add(site.Public, "three")
	site.AddWith(site.Public, "four", nil, func(j *store.Job) { j.Commit, j.Needs = running.Commit, []string{"one"} })
	all := website.Get[api.Hosts](site.Bearer(site.Token(store.Auditor)), "/api/v1/hosts")
	host := all.Hosts[0]
	must.Equal(t, "the host", fmt.Sprint(host.CPUs, host.Memory.Used>>30, host.Disk.Used>>30, host.Slots.Used, host.Pools[0].Warm, host.Running[1].ID), "{4 16} 4 180 2 2"+running.ID)
	must.Equal(t, "the SIEM", all.SIEM[0], api.Destination{Name: "soc", Behind: must.Get(site.Ledger.Size(t.Context()))})
	must.Equal(t, "the queue", all.Queue, api.Queue{Queued: 2, Blocked: 1, OldestAt: oldest.Created})
}

func TestHostsShowEveryWorkerAndNeedNoneOfTheirOwn(t *testing.T) {
	site, ctx := start(t, website.Options{Pages: func(o *web.Options) { o.Host = nil }}), t.Context()
	auditor := site.Bearer(site.Token(store.Auditor))
	must.Contain(t, auditor.Do(http.MethodGet, "/api/v1/hosts", "").Body, `"hosts":[]`)

	workers := link.Registry{DB: site.DB, Ledger: site.Ledger, Actor: "test"}
	token := must.Get(workers.Add(ctx, "busy", []string{"gpu"}))
	must.Get(workers.Add(ctx, "new", nil))
	must.Get(workers.Add(ctx, "revoked", nil))
	must.Do(t, site.DB.RevokeWorker(ctx, "revoked"))
	must.Do(t, site.DB.SetWorkerStatus(ctx, "busy", link.StatusOf(website.Host, "v1.2.3", 8)))
	job := site.Add(site.Public, "one")
	must.Get(site.DB.ClaimAll(ctx, map[string]string{job.ID: "busy"}))
	var got []string
	for _, h := range website.Get[api.Hosts](auditor, "/api/v1/hosts").Hosts {
		got = append(got, fmt.Sprintln(h.Name, h.Hostname, h.Labels, h.Release, h.Ready, h.Away, h.Slots, h.CPUs, len(h.Running)))
	}
	must.Equal(t, "hosts", strings.Join(got, ""), "busy runner-1 [gpu] v1.2.3 true false {1 8} {2 16} 1\nnew  []  false true {0 0} {0 0} 0\n")

	for _, path := range []string{"/api/v1/hosts", "/api/v1/jobs", job.Path(""), job.Path("/log")} {
		must.Equal(t, "a worker's token at "+path, site.Bearer(token).Do(http.MethodGet, path, "").Status, http.StatusUnauthorized)
	}
}
