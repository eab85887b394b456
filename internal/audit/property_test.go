package audit

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

var (
	someHosts    = []string{"a.test", "b.a.test", "c.b.a.test", "d.c.b.a.test", "ba.test", "a-b.test", "bb.a.test", "cc.b.a.test", "a.test.other"}
	somePackages = []string{"a", "ab", "@s/a", "@s/b", "@st/a"}
	someVersions = []string{"1.0.0", "1.0.1", "1.0.10", "1.0.0-rc.1"}
)

var anyEvents = rapid.Custom(func(t *rapid.T) []event.Event {
	host := rapid.SampledFrom(someHosts).Draw(t, "host")
	return rapid.SampledFrom([][]event.Event{
		deniedLookup(host), passedTLS(host, 1), printed(host + "\n"),
		one(event.Event{Connection: &event.Connection{Host: "cdn.other", Verdict: event.Denied, Reason: event.ReasonMismatch, Claimed: host}}),
		fetched("npm", rapid.SampledFrom(somePackages).Draw(t, "name"), rapid.SampledFrom(someVersions).Draw(t, "version")),
	}).Draw(t, "events")
})

var anyQuery = rapid.Custom(func(t *rapid.T) Query {
	perhaps := func(values ...string) string {
		if rapid.IntRange(0, 3).Draw(t, "set") < 3 {
			return ""
		}
		return rapid.SampledFrom(values).Draw(t, "value")
	}
	q := Query{
		Host: perhaps(append([]string{"*.test", "*.a.test", "*.b.a.test", "*.c.b.a.test"}, someHosts...)...), Package: perhaps(append([]string{"@s/*", "a*"}, somePackages...)...),
		Repository: perhaps("acme/r1", "acme/r10", "acme/r2"), Author: perhaps("u1", "u10"), Commit: perhaps("0001", "0070"), Text: perhaps("b.a.test", "other"),
		Verdict: event.Verdict(perhaps("allowed", "denied")), Limit: rapid.IntRange(5, 60).Draw(t, "limit"),
	}
	if q.Package != "" {
		q.Version = perhaps(someVersions...)
	}
	if perhaps("period") != "" {
		q.Since = epoch.Add(time.Duration(rapid.IntRange(0, 320).Draw(t, "since")) * 6 * time.Hour)
		q.Until = q.Since.Add(time.Duration(rapid.IntRange(0, 320).Draw(t, "length")) * 6 * time.Hour)
	}
	return q
})

// scanned is a record as its files have it.
type scanned struct {
	job    event.Job
	events []event.Event
	log    string
}

func (s scanned) inScope(q Query) bool {
	return (q.Repository == "" || q.Repository == s.job.Repository) && (q.Author == "" || q.Author == s.job.Author.Login) && strings.HasPrefix(s.job.Commit, q.Commit) &&
		(q.Since.IsZero() || (!s.job.Created.Before(q.Since) && !s.job.Created.After(q.Until)))
}

// matches shares no code with the index.
func (s scanned) matches(q Query) bool {
	host := func(name string, verdict event.Verdict) bool {
		suffix, wild := strings.CutPrefix(q.Host, "*")
		return name != "" && (q.Verdict == "" || verdict == q.Verdict) && (q.Host == "" || name == q.Host || (wild && strings.HasSuffix("."+name, suffix)))
	}
	hasHost, hasPackage := q.Host == "" && q.Verdict == "", q.Package == ""
	for _, e := range s.events {
		switch stem, wild := strings.CutSuffix(q.Package, "*"); {
		case e.Lookup != nil:
			hasHost = hasHost || host(e.Lookup.Host, e.Lookup.Verdict)
		case e.Connection != nil:
			hasHost = hasHost || host(e.Connection.Host, e.Connection.Verdict) || host(e.Connection.Claimed, e.Connection.Verdict)
		case e.Package != nil && (q.Version == "" || q.Version == e.Package.Version):
			hasPackage = hasPackage || e.Package.Name == q.Package || (wild && strings.HasPrefix(e.Package.Name, stem))
		}
	}
	return s.inScope(q) && hasHost && hasPackage && strings.Contains(s.log, q.Text)
}

// The records fill more than one block. Some have been removed, and the last are not in the index.
func TestSearchAgreesWithAScanOfTheRecords(t *testing.T) {
	r := newRig(t)
	const jobs = 80
	for i := range jobs {
		job, repository, author := r.job(fmt.Sprintf("j%02d", i)), []int64{1, 1, 10, 2}[i%4], []int64{1, 10, 3}[i%3]
		job.Repository, job.RepositoryID, job.Author = fmt.Sprint("acme/r", repository), repository, event.Account{ID: author, Login: fmt.Sprint("u", author)}
		r.addJob(job, rapid.SliceOfN(anyEvents, 0, 12).Example(i)...)
		if i%9 == 8 && i < jobs-5 {
			r.remove(fmt.Sprintf("j%02d", i-7), ledger.Events)
		}
		if i%20 == 15 {
			r.catchUp()
		}
	}
	var all []scanned
	for i := jobs - 1; i >= 0; i-- {
		var s scanned
		dir := r.dir(fmt.Sprintf("j%02d", i))
		for line, err := range dir.Lines() {
			must.Do(t, err)
			s.events = append(s.events, line.Event)
		}
		if s.events != nil {
			s.job, s.log = *s.events[0].Job, string(must.Get(os.ReadFile(dir.Log())))
			all = append(all, s)
		}
	}
	agree := func(t rapid.TB, q Query) {
		var want, got []string
		var inScope, unseen int
		for _, s := range all {
			if s.matches(q) {
				want = append(want, s.job.ID)
			}
			if s.inScope(q) {
				hides := q.Package != "" || (q.Host != "" && q.Verdict != event.Denied)
				if inScope++; hides && slices.ContainsFunc(s.events, func(e event.Event) bool { return e.Closed != nil }) {
					unseen++
				}
			}
		}
		for {
			page := must.Get(r.Search(r.t.Context(), q))
			got = append(got, strings.Fields(jobsOf(page))...)
			if c := page.Coverage; c.Records != inScope || c.Unseen != unseen || len(page.Rows) > q.Limit || (q.Cursor != "" && len(page.Rows) == 0) {
				t.Fatalf("%d rows, %d records and %d unseen; a scan has %d and %d", len(page.Rows), c.Records, c.Unseen, inScope, unseen)
			}
			if q.Cursor = page.Next; q.Cursor == "" {
				break
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%+v found %v, and a scan finds %v", q, got, want)
		}
	}
	for _, host := range someHosts {
		agree(t, Query{Host: "*." + host, Limit: jobs})
	}
	rapid.Check(t, func(t *rapid.T) { agree(t, anyQuery.Draw(t, "query")) })
}
