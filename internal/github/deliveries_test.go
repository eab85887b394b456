package github

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// The next page is named by a cursor, ids are beyond float64, and success is a 202 that go-github calls an error.
func TestDeliveriesArePagedAndRedelivered(t *testing.T) {
	hub, app, _ := newApp(t)
	arrived := make(chan string, 1)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { arrived <- r.Header.Get("X-GitHub-Delivery") }))
	defer hook.Close()
	hub.SetHook(hook.URL)
	for range 250 {
		hub.Lose("push", []byte("{}"))
	}
	all := must.Get(app.Deliveries(t.Context(), time.Time{}))
	must.Equal(t, "listed", len(all), 250)
	must.Equal(t, "listed since a later time", len(must.Get(app.Deliveries(t.Context(), time.Now().Add(time.Minute)))), 0)
	must.Do(t, app.Redeliver(t.Context(), all[248].ID))
	must.Equal(t, "what came again", <-arrived, all[248].GUID)
	must.Equal(t, "violations", fmt.Sprint(hub.Violations()), "[]")
}

func TestA18WriteAccessGoesByNumericID(t *testing.T) {
	hub := must.Get(fakegithub.Start(t.TempDir()))
	t.Cleanup(hub.Close)
	there := must.Get(hub.AddRepository("acme/app"))
	app, repo := appOf(t, hub), Repository{there.Installation, there.ID, there.FullName}
	for permission, want := range map[string]bool{"admin": true, "write": true, "read": false, "none": false} {
		there.Grant(fakegithub.User{ID: 7, Login: "a/b[bot]"}, permission)
		must.Equal(t, permission, must.Get(app.CanWrite(t.Context(), repo, 7, "a/b[bot]")), want)
	}
	must.Equal(t, "another id with a maintainer's login", must.Get(app.CanWrite(t.Context(), repo, 8, fakegithub.Maintainer.Login)), false)
	must.Equal(t, "nobody", must.Get(app.CanWrite(t.Context(), repo, 8, "nobody")), false)

	there.Update(fakegithub.PullRequest{Number: 3, HeadSHA: "abc"})
	must.Equal(t, "a reply with a multi-select property", must.Get(app.PullRequest(t.Context(), repo, 3)).Head.SHA, "abc")
	must.Equal(t, "violations", fmt.Sprint(hub.Violations()), "[]")
}
