package audit

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/store"
)

var epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// rig is an index over real records and a real ledger. Each job runs a day after the one before.
type rig struct {
	*Index
	t      testing.TB
	ledger *ledger.Ledger
	jobs   int
}

func newRig(t testing.TB) *rig {
	c := config.Default()
	c.StateDir = t.TempDir() + "/odd ?#% name"
	must.Do(t, os.Mkdir(c.StateDir, 0o700))
	r := &rig{t: t, Index: &Index{config: c}, ledger: records.Open(t, c.StateDir)}
	r.Index = r.another()
	return r
}

// another opens the index again, as another process would.
func (r *rig) another() *Index {
	x, err := Open(r.t.Context(), r.config, r.ledger)
	must.Do(r.t, err)
	r.t.Cleanup(func() { _ = x.Close() })
	return x
}

func (r *rig) job(id string) event.Job {
	r.jobs++
	return event.Job{
		ID: id, Attempt: 1, Name: "test", Created: epoch.AddDate(0, 0, r.jobs-1), Repository: "acme/app", RepositoryID: 1,
		Commit: fmt.Sprintf("%04d%036d", r.jobs, 0), Author: event.Account{ID: 7, Login: "stranger"}, Trust: "untrusted",
	}
}

func (r *rig) add(id string, parts ...[]event.Event) { r.addJob(r.job(id), parts...) }

func (r *rig) addJob(job event.Job, parts ...[]event.Event) {
	records.Write(r.t, r.ledger, r.config.StateDir, job, slices.Concat(parts...)...)
}

// start has the database run a job, whose record has no seal.
func (r *rig) start(parts ...[]event.Event) event.Job {
	ctx, job := r.t.Context(), r.job("")
	db := must.Get(store.Create(ctx, r.config.Place()))
	defer db.Close()
	row := store.Job{Name: job.Name, Trigger: store.Trigger{
		Commit: store.Commit{RepositoryID: job.RepositoryID, HeadSHA: job.Commit}, Installation: 1, Repository: job.Repository,
		Author: job.Author.ID, AuthorLogin: job.Author.Login, Trust: store.Untrusted,
	}}
	added := must.Get(db.Revise(ctx, row.Commit, store.QueueLimits{Repository: 99, Author: 99}, func([]store.Job) store.Revision {
		return store.Revision{Add: []store.Job{row}}
	}))
	job.ID = must.Get(db.Claim(ctx, added[0].ID)).ID
	records.Begin(r.t, r.config.StateDir, job, slices.Concat(parts...)...)
	return job
}

func (r *rig) dir(job string) joblog.Dir { return joblog.Of(r.config.StateDir, job, 1) }

// remove does what retention does.
func (r *rig) remove(job string, part ledger.Part) {
	must.Do(r.t, r.ledger.LogRemoval(r.t.Context(), ledger.Removal{Job: job, Attempt: 1, Parts: []ledger.Part{part}, Reason: "age"}))
	must.Do(r.t, os.RemoveAll(map[ledger.Part]string{ledger.Events: string(r.dir(job)), ledger.Logs: r.dir(job).Log(), ledger.Artifacts: r.dir(job).Artifacts()}[part]))
}

func (r *rig) edit(path, from, to string) {
	was := string(must.Get(os.ReadFile(path)))
	must.Contain(r.t, was, from)
	must.Write(r.t, path, strings.ReplaceAll(was, from, to))
}

func (r *rig) catchUp() { r.t.Helper(); must.Do(r.t, r.CatchUp(r.t.Context())) }

func (r *rig) search(q Query) Result {
	r.t.Helper()
	r.catchUp()
	result, err := r.Search(r.t.Context(), q)
	must.Do(r.t, err)
	return result
}

// expect checks the jobs that a query finds, newest first. One whose first package is in doubt ends in "?".
func (r *rig) expect(q Query, want string) {
	r.t.Helper()
	must.Equal(r.t, fmt.Sprintf("%+v", q), jobsOf(r.search(q)), want)
}

func jobsOf(r Result) string {
	var ids []string
	for _, row := range r.Rows {
		if len(row.Packages) > 0 && row.Packages[0].Doubt != "" {
			row.Job += "?"
		}
		ids = append(ids, row.Job)
	}
	return strings.Join(ids, " ")
}

func gapsOf(c Coverage) string {
	var gaps []string
	for _, g := range c.Gaps {
		gaps = append(gaps, fmt.Sprint(g.Job, g.Reasons))
	}
	return strings.Join(gaps, " ")
}

func (r *rig) rows(table string) (n int) {
	must.Do(r.t, r.reader.QueryRowContext(r.t.Context(), "SELECT count(*) FROM "+table).Scan(&n))
	return n
}

func one(e event.Event) []event.Event { return []event.Event{e} }

func deniedLookup(host string) []event.Event {
	return one(event.Event{Lookup: &event.Lookup{Host: host, Type: "A", Verdict: event.Denied, Reason: event.ReasonNoRule}})
}

func opened(id int64, host string, inspected bool) []event.Event {
	return one(event.Event{Connection: &event.Connection{ID: id, Host: host, Port: 443, Verdict: event.Allowed, Reason: event.ReasonRule, Inspected: inspected}})
}

func closed(end event.Closed) []event.Event { return one(event.Event{Closed: &end}) }

// passedTLS is a connection under a plain rule.
func passedTLS(host string, up int64) []event.Event {
	return append(opened(1, host, false), closed(event.Closed{ID: 1, Protocol: event.TLS, BytesUp: up, BytesDown: 1})...)
}

// exchange is an allowed request on an open connection, and its reply.
func exchange(r event.Request, up int64) []event.Event {
	r.Verdict, r.Reason, r.Port = event.Allowed, event.ReasonRule, 443
	return []event.Event{{Request: &r}, {Reply: &event.Reply{ID: r.ID, Status: 200, BytesUp: up}}}
}

func fetched(preset, name, version string) []event.Event {
	return one(event.Event{Package: &event.Package{Preset: preset, Name: name, Version: version}})
}

func printed(text string) []event.Event {
	return one(event.Event{Output: &event.Output{Data: []byte(text)}})
}

func limited(setting string) []event.Event {
	return one(event.Event{Limit: &event.Limit{Setting: setting, Message: "it was reached"}})
}
