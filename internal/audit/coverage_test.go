package audit

import (
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

func TestEachQuestionListsWhatCouldHideItsAnswer(t *testing.T) {
	r := newRig(t)
	r.add("clear", opened(1, "registry.test", true), exchange(event.Request{ID: 2, Connection: 1, Host: "registry.test", Preset: "npm"}, 5),
		closed(event.Closed{ID: 1, Protocol: event.TLS, ECH: true, BytesUp: 5}), opened(3, "down.test", false), closed(event.Closed{ID: 3, Error: "refused"}))
	r.add("tls", passedTLS("a.test", 1))
	r.add("ech", opened(1, "a.test", false), closed(event.Closed{ID: 1, Protocol: event.TLS, ECH: true, BytesUp: 1}))
	r.add("opaque", opened(1, "a.test", false), closed(event.Closed{ID: 1, Protocol: event.Opaque, BytesDown: 1}))
	r.add("http", opened(1, "a.test", false), closed(event.Closed{ID: 1, Protocol: event.HTTP, BytesDown: 1}))
	r.add("rule", exchange(event.Request{ID: 2, Host: "a.test", Rule: "a.test"}, 1))
	r.add("events", limited(event.NetworkEventsLimit))
	r.add("logcut", limited("limits.log"))
	r.add("loggone", printed("needle"))
	r.remove("loggone", ledger.Logs)
	r.add("long", deniedLookup(`\001\002…`))
	r.add("packets", one(event.Event{Drop: &event.Drop{Packets: 9}}))
	torn := r.job("torn")
	records.Begin(t, r.config.StateDir, torn, opened(1, "torn.test", false)...)
	must.Get(r.ledger.Seal(t.Context(), torn, "the daemon died"))

	for _, c := range []struct {
		Query
		want string
	}{
		{Query{}, ""},
		{Query{Conclusion: event.Error}, "torn[incomplete]"},
		{Query{Host: "x.test"}, "torn[incomplete fronting_possible] events[events_cut] long[name_cut] ech[ech fronting_possible] opaque[opaque_connection] tls[fronting_possible]"},
		{Query{Host: "x.test", Verdict: event.Denied}, "torn[incomplete] events[events_cut] long[name_cut]"},
		{Query{Host: "192.0.2.1"}, "torn[incomplete] events[events_cut] packets[packets_undescribed] " +
			"http[address_unknown] opaque[address_unknown] ech[address_unknown] tls[address_unknown] clear[address_unknown]"},
		{Query{Package: "x"}, "torn[incomplete tls_passed_through] events[events_cut] ech[tls_passed_through] tls[tls_passed_through] " +
			"opaque[opaque_connection] rule[download_without_preset] http[download_without_preset]"},
		{Query{Text: "needle"}, "torn[incomplete] loggone[log_removed] logcut[log_cut]"},
		{Query{Text: "needle", Verdict: event.Denied, Until: epoch.AddDate(0, 0, 10)}, "events[events_cut]"},
		{Query{Package: "x", Commit: "0002"}, "tls[tls_passed_through]"},
		{Query{Package: "x", Repository: "acme/other"}, ""},
	} {
		must.Equal(t, fmt.Sprintf("%+v", c.Query), gapsOf(r.search(c.Query).Coverage), c.want)
	}
	result := r.search(Query{Host: "torn.test"})
	must.Equal(t, "what an incomplete record does have", jobsOf(result), "torn")
	must.Contain(t, result.Coverage.Gaps[0].Detail, "the daemon died")
}

func TestGapsAreCappedAndCountedExactly(t *testing.T) {
	r := newRig(t)
	r.add("gravest", limited(event.NetworkEventsLimit), passedTLS("a.test", 1))
	var jobs []ledger.Unsealed
	for i := range maxGaps + 20 {
		job := r.job(fmt.Sprint(i))
		jobs = append(jobs, ledger.Unsealed{Job: job})
	}
	must.Get(r.ledger.SealAll(t.Context(), jobs))
	c := r.search(Query{Package: "x"}).Coverage
	must.Equal(t, "counts", fmt.Sprint(c.Records, c.Unseen, len(c.Gaps), len(c.Reasons), c.Reasons[0].Records), "71 71 50 3 70")
	must.Equal(t, "all of them", len(r.search(Query{Package: "x", AllGaps: true}).Coverage.Gaps), 71)
}

func TestA16ARecordThatDoesNotMatchItsSealIsNoAnswer(t *testing.T) {
	r := newRig(t)
	for _, job := range []string{"edited", "resealed", "gone", "emptied", "log", "whole"} {
		r.add(job, deniedLookup("evil.test"), printed("needle\n"))
	}
	r.edit(r.dir("edited").Events(), "evil.test", "good.test")
	r.add("donor", deniedLookup("good.test"))
	for _, name := range []record.Name{record.SealFile, record.EventsFile} {
		must.Write(t, r.dir("resealed").Path(name), string(must.Get(os.ReadFile(r.dir("donor").Path(name)))))
	}
	must.Do(t, os.RemoveAll(string(r.dir("gone"))))
	must.Do(t, os.Remove(r.dir("emptied").Events()))
	r.edit(r.dir("log").Log(), "needle", "noodle")

	const damaged = "resealed[seal_mismatch] edited[seal_mismatch] emptied[unreadable] gone[unreadable]"
	r.expect(Query{Host: "good.test"}, "donor")
	r.expect(Query{}, "donor whole log")
	must.Equal(t, "gaps", gapsOf(r.search(Query{Host: "evil.test"}).Coverage), damaged)
	must.Equal(t, "those that could be any repository's", gapsOf(r.search(Query{Repository: "acme/other"}).Coverage), "resealed[seal_mismatch] gone[unreadable]")
	text := r.search(Query{Text: "needle"})
	must.Equal(t, "by text", jobsOf(text)+"; "+gapsOf(text.Coverage), "whole; "+damaged+" log[log_mismatch]")
	must.Equal(t, "findings of the edited", r.findings("edited"),
		"0 damaged_record the record does not match its seal, so nothing in it was used: events.jsonl is not the file that was sealed")
}

func TestRecordsOutsideTheIndexAreReadFromTheirFiles(t *testing.T) {
	r := newRig(t)
	r.add("indexed", deniedLookup("a.test"))
	r.catchUp()
	job := r.start(deniedLookup("live.test"), fetched("npm", "a", "1.0.0"), printed("needle"))
	for _, q := range []Query{{Host: "*.live.test", Repository: "acme/app", Since: epoch.AddDate(0, 0, 5)}, {Package: "a@1.0.0"}, {Text: "needle"}} {
		result := r.search(q)
		must.Equal(t, "a running job", jobsOf(result)+" "+gapsOf(result.Coverage), job.ID+" "+job.ID+"[unsealed]")
	}
	must.Equal(t, "for another author", gapsOf(r.search(Query{Author: "other"}).Coverage), "")

	must.Get(r.ledger.Seal(t.Context(), job, "stopped"))
	must.Equal(t, "sealed and not indexed", jobsOf(must.Get(r.Search(t.Context(), Query{Host: "live.test"}))), job.ID)
	r.expect(Query{Host: "live.test"}, job.ID) // the database has yet to hear of the seal

	var backlog []ledger.Unsealed
	for i := range maxOutside + 2 {
		backlog = append(backlog, ledger.Unsealed{Job: r.job(fmt.Sprint("b", i))})
	}
	if !testing.Short() {
		must.Get(r.ledger.SealAll(t.Context(), backlog))
		must.Equal(t, "a backlog", gapsOf(must.Get(r.Search(t.Context(), Query{})).Coverage), "b1[not_read] b0[not_read]")
	}
}

func TestRecordsOfTheLastReleaseAreSearchedBeforeAnyUpgrade(t *testing.T) {
	r := newRig(t)
	job := r.start()
	must.Write(t, r.dir(job.ID).Events(), `{"time":"2026-03-01T12:00:00Z","lookup":{"host":"old.test","type":"A","verdict":"denied","reason":"no_rule"}}`+"\n")
	db := must.Get(sql.Open("sqlite", (&url.URL{Scheme: "file", Path: filepath.Join(r.config.StateDir, "firebreak.db")}).String()))
	must.Get(db.ExecContext(t.Context(), `DROP TABLE attempts; DELETE FROM goose_db_version WHERE version_id > 2`))
	must.Do(t, db.Close())
	r.expect(Query{Host: "old.test", Repository: "acme/app"}, job.ID)

	must.Get(r.ledger.Seal(t.Context(), job, "it is from before records were sealed"))
	result := r.search(Query{Host: "old.test", Author: "stranger"})
	must.Equal(t, "once sealed", jobsOf(result)+" "+gapsOf(result.Coverage), job.ID+" "+job.ID+"[incomplete]")
}

func TestRetentionLeavesOnlyACount(t *testing.T) {
	r := newRig(t)
	must.Equal(t, "the start of no records", r.search(Query{}).Coverage.From.IsZero(), true)
	for _, job := range []string{"a", "b"} {
		r.add(job, passedTLS("x.y.a.test", 1), deniedLookup(job+".test"), fetched("npm", "@a/b", "1.0.0"))
	}
	must.Equal(t, "from", r.search(Query{}).Coverage.From, epoch)
	r.remove("a", ledger.Logs)
	r.remove("a", ledger.Events)
	for range 2 {
		result := r.search(Query{Host: "*.test"})
		c := result.Coverage
		must.Equal(t, "what is left", fmt.Sprint(jobsOf(result), " ", c.From, c.Records, c.Removed, c.RemovedThrough.IsZero()), fmt.Sprint("b ", epoch.AddDate(0, 0, 1), 1, 1, false))
		must.Equal(t, "gaps", gapsOf(c), "b[fronting_possible]")
		must.Do(t, r.Reindex(t.Context()))
	}
	r.remove("b", ledger.Logs)
	r.remove("b", ledger.Events)
	r.catchUp()
	for _, table := range []string{"records", "terms", "uses", "findings", "reached"} {
		must.Equal(t, "rows of "+table, r.rows(table), 0)
	}
}
