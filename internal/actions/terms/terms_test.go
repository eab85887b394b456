package terms

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// rig is a Policy of one pool, and all that it asks.
type rig struct {
	*Policy
	pool    actions.Target
	logged  *logtest.Hook
	domains github.Domains
	metaErr error
	asked   int
}

func (r *rig) ActionsDomains(context.Context, github.Scope) (github.Domains, error) {
	r.asked++
	return r.domains, r.metaErr
}

// stored is a host with its own configuration.
type stored struct{ config *config.Config }

func (stored) Outdated(string) {}

func (s stored) Prepare(_ context.Context, _ actions.Target, t runner.Terms) (_ Offer, err error) {
	t.Registries, err = preset.Expand(t.Rights.Presets, s.config.Registries)
	return Offer{Registries: t.Registries, Private: Private(s.config.Egress, t), Program: program.Program{Version: "2.400.0"}}, err
}

const operator = `
repositories: [acme/app, acme/site]
github: {url: "https://git.example.test"}
registries: {npm: "https://npm.corp.example.test", go: "https://go.example.test"}
credentials: {deploy: {secret_file: s, host: api.example.test, methods: [GET], paths: [/**], repositories: [acme/app]}}
egress:
  resolve: {git.example.test: 10.0.0.1, db.example.test: 10.0.0.2}
  private: {"*.corp.example.test": 10.1.0.0/16}
`

// newRig takes more keys for the pool, and lines to go under the operator's "egress".
func newRig(t *testing.T, pool, egress string) *rig {
	dir := t.TempDir()
	must.Write(t, dir+"/s", "a secret for tests")
	c := must.Get(config.Parse("firebreak.yml", dir, fmt.Appendf(nil, "%s  %s\nactions: {hosts: [more.example.test], pools: [{org: acme, labels: [a], max: 1, %s}]}", operator, egress, pool)))
	logger, logged := logtest.NewNullLogger()
	r := &rig{logged: logged, pool: actions.Target{Pool: c.Actions.Pools[0], Group: github.Group{Name: "Default"}}}
	r.Policy = New(func() *config.Config { return c }, r, stored{c}, logrus.NewEntry(logger))
	return r
}

func (r *rig) terms() (runner.Terms, error) { return r.Terms(context.Background(), r.pool) }

func TestPresetHasOnlyExactHostsThatARunnerNeeds(t *testing.T) {
	r := newRig(t, "", "")
	r.domains = github.Domains{
		Actions: []string{"*.actions.example.test", "*.blob.example.test", "results7.blob.example.test", "Broker.Actions.example.test", "a*.blob.example.test"},
		Inbound: []string{
			"broker.actions.example.test", "codeload.example.test", "releases.example.test", "github-releases.example.test", "packages.example.test",
			"actions.example.test", "", "*", "10.0.0.1", "x.actions.example.test:22", "a.actions.example.test/b",
		},
	}
	must.Equal(t, "hosts", must.Get(r.terms()).Service.String(),
		"broker.actions.example.test, codeload.example.test, codeload.git.example.test:443, git.example.test:443, more.example.test, results7.blob.example.test")
}

func TestPresetIsRefreshedAndOutlastsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "", "")
		r.metaErr = errors.New("down")
		_, err := r.terms()
		must.Fail(t, err, "meta API")

		after := func(wait time.Duration, err error, names ...string) string {
			time.Sleep(wait)
			r.domains.Actions, r.metaErr = names, err
			return must.Get(r.terms()).Service.String()
		}
		must.Contain(t, after(0, nil, "one.blob.example.test"), "one.blob")
		must.Lack(t, after(time.Minute, nil, "two.blob.example.test"), "two.blob")
		must.Equal(t, "requests", r.asked, 2)
		hosts := after(time.Hour, nil, "two.blob.example.test")
		must.Contain(t, hosts, "two.blob")
		must.Lack(t, hosts, "one.blob")
		must.Equal(t, "after an error", after(time.Hour, errors.New("down")), hosts)
		must.Equal(t, "after an empty list", after(retryAfter, nil), hosts)
		must.Contain(t, r.logged.LastEntry().Message, "the last list stays")
		must.Contain(t, after(retryAfter, nil, "three.blob.example.test"), "three.blob")
	})
}

func TestA24PrivatePoolRefusesToStartWherePublicRepositoriesReachIt(t *testing.T) {
	const proxy = "proxy: proxy.example.test:3128"
	observing := "observe_until: " + time.Now().Add(time.Hour).Format(time.RFC3339)
	for _, c := range []struct{ pool, egress, want string }{
		{"", "", ""},
		{"egress: {allow: [api.example.test, git.example.test:443, preset: go]}", "", ""},
		{observing, "", ""},
		{"egress: {allow: [api.example.test]}", proxy, ""},
		{"credentials: [deploy]", "", "the credential deploy"},
		{"egress: {allow: [db.example.test:5432]}", "", "the pinned host db.example.test"},
		{"egress: {allow: [git.example.test:22]}", "", "the pinned host git.example.test"},
		{"egress: {allow: [{host: db.example.test, methods: [GET]}]}", "", "the pinned host db.example.test"},
		{"egress: {allow: [wiki.corp.example.test]}", "", "the private host wiki.corp.example.test"},
		{"egress: {allow: [preset: npm]}", "", "the private host npm.corp.example.test"},
		{"egress: {allow: ['*.example.test']}", "", "the private host *.corp.example.test"},
		{"egress: {allow: ['*']}", proxy, "egress.proxy"},
		{observing, proxy, "egress.proxy"},
	} {
		r := newRig(t, c.pool, c.egress)
		must.Equal(t, c.pool+": in a closed group", must.Get(r.terms()).Program.Version, "2.400.0")
		r.pool.Group.AllowsPublic = true
		if _, err := r.terms(); c.want == "" {
			must.Do(t, err)
		} else {
			must.Fail(t, err, c.want)
			must.Fail(t, err, "allow_public: true")
		}
		r.pool.AllowPublic = true
		must.Get(r.terms())
	}
}

func TestA24AWorkersOwnSettingsCanMakeAPoolPrivate(t *testing.T) {
	observing := "observe_until: " + time.Now().Add(time.Hour).Format(time.RFC3339)
	for _, c := range []struct{ pool, worker, want string }{
		{"egress: {allow: [api.example.test]}", "egress: {resolve: {api.example.test: 10.0.0.3}}", "the pinned host api.example.test"},
		{"egress: {allow: [preset: pip]}", "registries: {pip: 'https://pip.lan.example.test'}\negress: {private: {'*.lan.example.test': 10.2.0.0/16}}", "the private host pip.lan"},
		{observing, "egress: {proxy: 'proxy.example.test:3128'}", "egress.proxy"},
	} {
		r := newRig(t, c.pool, "")
		r.hosts = stored{must.Get(config.Parse("worker.yml", "/", []byte(c.worker)))}
		job := actions.Job{Run: github.WorkflowRun{Public: true}}
		job.Repository.FullName = "acme/app"
		must.Fail(t, r.Admit(r.pool, must.Get(r.terms()), job), "the repository is public")
		r.pool.Group.AllowsPublic = true
		_, err := r.terms()
		must.Fail(t, err, c.want)
	}
}

func TestA24OnlyTheGroupsOwnRepositoriesCount(t *testing.T) {
	r := newRig(t, "credentials: [deploy]", "")
	r.pool.Group = github.Group{Name: "Deploys", AllowsPublic: true, Selected: true, Repositories: []github.Listed{{FullName: "acme/app", Private: true}}}
	must.Get(r.terms())
	r.pool.Group.Repositories = append(r.pool.Group.Repositories, github.Listed{FullName: "acme/site"})
	_, err := r.terms()
	must.Fail(t, err, `"Deploys" has the public repository acme/site`)
	r.pool.Org, r.pool.Repository = "", "acme/site"
	_, err = r.terms()
	must.Fail(t, err, "acme/site is public")
}

func TestA24JobIsJudgedAgainAsItStarts(t *testing.T) {
	for _, c := range []struct {
		pool, repository string
		public           bool
		want             string
	}{
		{"", "acme/site", true, ""},
		{"credentials: [deploy]", "acme/app", false, ""},
		{"credentials: [deploy]", "acme/app", true, "the repository is public"},
		{"credentials: [deploy], allow_public: true", "acme/app", true, ""},
		{"", "acme/unserved", false, "not among the repositories that are served"},
		{"", "other/app", false, "outside acme"},
	} {
		r := newRig(t, c.pool, "")
		job := actions.Job{Run: github.WorkflowRun{Public: c.public}}
		job.Repository.FullName = c.repository
		if err := r.Admit(r.pool, must.Get(r.terms()), job); c.want == "" {
			must.Do(t, err)
		} else {
			must.Fail(t, err, c.want)
		}
	}
}

func TestObservingEndsByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "egress: {allow: [api.example.test]}, observe_until: "+time.Now().Add(time.Hour).Format(time.RFC3339), "")
		describe := func() string {
			got := must.Get(r.terms())
			return fmt.Sprint(got.Observing, "; ", got.Rights.Egress, "; ", got.Rights.Trial)
		}
		must.Equal(t, "while it lasts", describe(), "true; api.example.test, *; *")
		early, job := must.Get(r.terms()), actions.Job{WorkflowJob: github.WorkflowJob{Repository: github.Repository{FullName: "acme/app"}}}
		time.Sleep(time.Hour - time.Second)
		must.Equal(t, "in its last second", strings.HasPrefix(describe(), "true"), true)
		time.Sleep(time.Second)
		must.Equal(t, "afterwards", describe(), "false; api.example.test; none")
		describe()
		must.Equal(t, "warnings", len(r.logged.AllEntries()), 2)
		must.Contain(t, r.logged.LastEntry().Message, "firebreak pools allowlist a")
		must.Do(t, r.Admit(r.pool, early, job))
		time.Sleep(observeGrace + time.Second)
		must.Fail(t, r.Admit(r.pool, early, job), "before the pool's observation ended")
		must.Do(t, r.Admit(r.pool, must.Get(r.terms()), job))
	})
}

func TestPoolWithACredentialForGitHubHasNoTerms(t *testing.T) {
	r := newRig(t, "credentials: [deploy]", "")
	r.domains.Actions = []string{"api.example.test"}
	_, err := r.terms()
	must.Fail(t, err, "the credential deploy is bound to api.example.test")
}
