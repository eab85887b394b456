package web_test

import (
	"database/sql"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

func asking(site *website.Site) *website.Job {
	return site.AddWith(site.Public, "test", nil, func(j *store.Job) {
		j.Plan.Ask = &store.Ask{Hash: "seen", Difference: []string{"allow a.example.test"}}
		j.Outcome = &event.Outcome{Conclusion: event.ActionRequired, Cause: event.CauseApproval}
	})
}

// actions returns those on jobs that the ledger has.
func actions(t *testing.T, site *website.Site) (all string) {
	for _, e := range must.Get(site.Ledger.Entries(t.Context(), 0, -1)) {
		if a := e.Action; a != nil && strings.HasPrefix(string(a.Verb), "job.") {
			all += fmt.Sprintln(a.Actor, a.Verb, a.Target, a.Detail)
		}
	}
	return all
}

// commands returns those that wait for the daemon.
func commands(t *testing.T, site *website.Site) (all string) {
	db := must.Get(sql.Open("sqlite", filepath.Join(site.Config.StateDir, "firebreak.db")))
	defer db.Close()
	must.Do(t, db.QueryRowContext(t.Context(), `SELECT coalesce(group_concat(concat_ws(' ', args ->> 'verb', args ->> 'job', args -> 'by' ->> 'id', args -> 'by' ->> 'login'), ', '), '') FROM river_job`).Scan(&all))
	return all
}

func TestActionsAreLoggedAndNameWhoTookThem(t *testing.T) {
	site := start(t, website.Options{})
	v, running, gated := site.SignIn(fakegithub.Maintainer), site.Add(site.Public, "test").Start(), asking(site)
	must.Equal(t, "of a running job", website.Get[api.Job](v, running.Path("")).May, api.May{Inspect: true, Cancel: true})
	must.Equal(t, "of one that asks", website.Get[api.Job](v, gated.Path("")).May, api.May{Inspect: true, Retry: true, Approve: true})
	must.Equal(t, "an auditor's", website.Get[api.Job](site.SignIn(website.Auditor), gated.Path("")).May, api.May{Inspect: true})
	must.Equal(t, "anyone's", website.Get[api.Job](site.Anonymous(), gated.Path("")).May, api.May{})

	refused(t, v.Do(post, running.Path("/cancel"), "", access.CSRFHeader, "guess"), http.StatusForbidden, "another site")
	refused(t, v.Do(post, running.Path("/cancel"), "", "Sec-Fetch-Site", "cross-site"), http.StatusForbidden, "another site")
	refused(t, v.Do(post, running.Path("/retry"), ""), http.StatusConflict, "already running")
	refused(t, v.Do(post, running.Path("/approve"), `{"policy_hash":"seen"}`), http.StatusConflict, "asks for nothing")
	refused(t, v.Do(post, gated.Path("/cancel"), ""), http.StatusConflict, "already completed")
	refused(t, v.Do(post, gated.Path("/approve"), `{"policy_hash":"other"}`), http.StatusConflict, "other than what you saw")
	for _, body := range []string{"", "{}", "seen", strings.Repeat(" ", 5000) + `{"policy_hash":"seen"}`} {
		refused(t, v.Do(post, gated.Path("/approve"), body), http.StatusBadRequest, "policy_hash")
	}
	must.Equal(t, "after those", actions(t, site)+commands(t, site), "")

	must.Contain(t, v.Do(post, running.Path("/cancel"), "").Body, "Cancelling;", `"cancelling":true`)
	must.Equal(t, "the outcome", running.Reload().Cancel.Message, "maintainer cancelled the job")
	must.Contain(t, v.Do(post, gated.Path("/approve"), `{"policy_hash":"seen"}`).Body, "Approved for commit "+gated.HeadSHA)
	must.Contain(t, site.Bearer(site.Token(store.Operator)).Do(post, gated.Path("/retry"), "").Body, "planned again")
	must.Equal(t, "the commands", commands(t, site), fmt.Sprintf("approve %s 1 maintainer, retry %[1]s", gated.ID))
	must.Contain(t, actions(t, site), "github:maintainer#1 job.cancel "+running.ID, "github:maintainer#1 job.approve "+gated.ID+" policy seen for commit "+gated.HeadSHA, "token:operator-", "job.retry "+gated.ID)

	again := site.AddWith(site.Public, "test", nil, func(j *store.Job) { j.Commit = gated.Commit })
	replaced := website.Get[api.Job](v, gated.Path(""))
	must.Equal(t, "once it is replaced", fmt.Sprint(replaced.ReplacedBy, replaced.May.Retry), again.ID+"false")
	refused(t, v.Do(post, gated.Path("/retry"), ""), http.StatusConflict, "already queued, as "+again.ID)
}

func TestWhatCannotBeLoggedIsNotDone(t *testing.T) {
	site := start(t, website.Options{})
	v, queued, gated := site.SignIn(fakegithub.Maintainer), site.Add(site.Public, "test"), asking(site)
	must.Do(t, site.Ledger.Close())
	for _, path := range []string{queued.Path("/cancel"), gated.Path("/retry"), gated.Path("/approve")} {
		refused(t, v.Do(post, path, `{"policy_hash":"seen"}`), http.StatusServiceUnavailable, "nothing was done")
	}
	must.Equal(t, "what became of them", string(queued.Reload().State)+commands(t, site), "queued")
}
