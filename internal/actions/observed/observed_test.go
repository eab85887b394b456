package observed

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func pool(allow string) config.Pool {
	return must.Get(config.Parse("firebreak.yml", "/", []byte("actions: {pools: [{org: acme, labels: [a], max: 1, egress: {allow: ["+allow+"]}}]}"))).Actions.Pools[0]
}

// connection has the same id in every job, as real ones do.
func connection(host string, port uint16, rule string, end event.Closed) []event.Event {
	end.ID = 1
	return []event.Event{
		{Lookup: &event.Lookup{Host: host, Verdict: event.Allowed, Rule: rule}},
		{Connection: &event.Connection{ID: 1, Host: host, Port: port, Verdict: event.Allowed, Rule: rule}}, {Closed: &end},
	}
}

func recorded(t *testing.T, dir, id string, trust store.Trust, traffic ...[]event.Event) store.Job {
	w := must.Get(joblog.Of(dir, id, 1).Create(units.MiB))
	defer w.Close()
	must.Do(t, w.Append(event.Event{Job: &event.Job{
		Rules: []string{"used.test", "unused.test", "github.test", "*"}, Actions: &event.Actions{Service: []string{"github.test"}},
	}}))
	for _, events := range traffic {
		for _, e := range events {
			must.Do(t, w.Append(e))
		}
	}
	return store.Job{ID: id, Attempt: 1, Trigger: store.Trigger{Trust: trust}}
}

func TestSmallestAllowlist(t *testing.T) {
	dir, ok := t.TempDir(), event.Closed{}
	download := []event.Event{
		{Access: &event.Access{Registries: []event.Registry{{Preset: "npm", URL: "https://npm.test"}, {Preset: "go", URL: "https://go.test"}}}},
		{Connection: &event.Connection{ID: 2, Host: "npm.test", Port: 443, Verdict: event.Allowed, Rule: "npm.test:443", Inspected: true}},
		{Request: &event.Request{ID: 1, Host: "npm.test", Port: 443, Method: "GET", Path: "/left-pad", Verdict: event.Allowed, Preset: "npm"}},
		{Reply: &event.Reply{ID: 1, Status: 200}}, {Closed: &event.Closed{ID: 2}},
	}
	jobs := []store.Job{
		recorded(t, dir, "one", store.Trusted, download, connection("used.test", 443, "used.test", ok), connection("new.test", 443, "*", ok),
			connection("github.test", 443, "github.test", ok), connection("from-jit.test", 443, "from-jit.test:443", ok)),
		recorded(t, dir, "two", store.Trusted, connection("db.test", 5432, "*", ok), connection("inside.test", 443, "*", event.Closed{Refused: event.ReasonPrivate})),
		recorded(t, dir, "fork", store.Untrusted, connection("stranger.test", 443, "*", ok)),
		recorded(t, dir, "gone", store.Trusted, connection("old.test", 443, "*", ok)),
	}
	must.Do(t, os.RemoveAll(string(joblog.Of(dir, "gone", 1))))
	p := pool("used.test, unused.test, github.test, preset: npm, preset: go")

	network, notes, err := Allowlist(t.Context(), archive.In(dir), p, jobs, false)
	must.Do(t, err)
	must.Equal(t, "the list", network.Summary(), "{preset: npm}, db.test:5432, new.test, used.test")
	must.Contain(t, strings.Join(notes, "\n"), "left out: 1; --forks", "have been removed: 1", "jobs counted: 2")
	must.Lack(t, fmt.Sprint(notes), "github.test", "from-jit.test")

	network, _, err = Allowlist(t.Context(), archive.In(dir), p, jobs, true)
	must.Do(t, err)
	must.Equal(t, "with forks", network.Summary(), "{preset: npm}, db.test:5432, new.test, stranger.test, used.test")

	for want, some := range map[string][]store.Job{"observed no job yet": nil, "only jobs of forks": jobs[2:3], "have been removed": jobs[3:]} {
		_, _, err := Allowlist(t.Context(), archive.In(dir), p, some, false)
		must.Fail(t, err, want)
	}
}
