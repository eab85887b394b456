package config

import (
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestAReloadTakesPolicyAndNothingElse(t *testing.T) {
	dir := t.TempDir()
	must.Write(t, dir+"/secret", "a secret that is long enough")
	const app = "github: {app_id: 1, private_key_file: secret, webhook_secret_file: secret}\n"
	const pool = "actions: {pools: [{org: acme, labels: [a], max: 1, credentials: [key]}]}\n"
	const key = "credentials: {key: {host: a.test, methods: [GET], paths: [/**], secret_file: secret, repositories: [acme/*]}}\n"
	parse := func(text string) *Config { return must.Get(Parse("f", dir, []byte(app+text))) }
	c := parse("repositories: [acme/*]\n" + pool + key)
	c.AllowReloads()

	change := must.Get(c.Prepare(parse("repositories: [acme/*, b/*]\napproval: forks\negress: {ceiling: [a.test]}\nweb: {operators: [7]}\n"+pool+key), Both))
	must.Equal(t, "the policy before it is applied", c.Now(), c)
	change.Apply()
	now := c.Now()
	must.Equal(t, "the policy", fmt.Sprintln(now.Repositories, now.Approval, now.Egress.Ceiling, now.Web.Operators, change.NeedsRestart), "[acme/* b/*] forks a.test [7] false\n")

	change = must.Get(c.Prepare(parse("repositories: [acme/*]\nlisten: 127.0.0.1:1\negress: {resolve: {a.test: 10.0.0.1}}\n"+pool+key), Both))
	change.Apply()
	must.Equal(t, "what takes a restart", fmt.Sprintln(c.Now().Listen, len(c.Now().Egress.Resolve), change.NeedsRestart), "127.0.0.1:8080 0 true\n")
	must.Equal(t, "the policy through an older one", now.Now().Approval, ApproveFirstTime)

	for text, want := range map[string]string{
		pool + key:                        "has no repositories",
		"repositories: [acme/*]\n":        "the running pool",
		"repositories: [other/*]\n" + key: "acme",
	} {
		_, err := c.Prepare(parse(text), Both)
		must.Fail(t, err, want)
	}
	// A worker's file names no App, and it may not open control's secrets.
	must.Get(c.Prepare(must.Get(Parse("f", dir, nil)), Roles{Worker: true}))
}
