package uplink_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/source"
)

// Git fills a new mirror. Later commits are asked for by the daemon itself, which must take the same route.
func TestLaterFetchesShareOneConnectionThroughTheProxy(t *testing.T) {
	hub := must.Get(fakegithub.Start(t.TempDir()))
	defer hub.Close()
	repo, company := must.Get(hub.AddRepository("acme/app")), newCompany(t, frontOf(hub.URL))
	must.Write(t, company.login, "ann:"+password)
	settings := fmt.Sprintf("state_dir: state\negress: {%s, %s}\n%s", company.through, company.trusting, strings.ReplaceAll(hub.Config(), hub.URL, "https://"+name))
	c := must.Get(config.Load(must.Write(t, t.TempDir()+"/firebreak.yml", settings)))
	url, token, err := must.Get(github.NewApp(c.GitHub, c.Egress.Uplink())).Source(t.Context(), github.Repository{Installation: repo.Installation, ID: repo.ID, FullName: repo.FullName})
	must.Do(t, err)
	mirrors := source.MirrorsOf(c)
	mirrors.Warn = func(err error) { t.Error(err) }
	defer mirrors.Keep()()
	for i := range 4 {
		commit := must.Get(repo.Commit("refs/heads/main", "", fakegithub.Files{"a": fmt.Sprint(i)}))
		must.Do(t, mirrors.Of(repo.ID).FetchCommit(t.Context(), source.Remote{URL: url, Token: token}, commit, source.Head))
		if i == 0 {
			company.proxy.Take()
		}
	}
	must.Equal(t, "connections", strings.Count(fmt.Sprint(company.proxy.Take()), "CONNECT "+name+":443"), 1)
}
