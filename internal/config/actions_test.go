package config

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func pools(items string) string { return "actions: {pools: [" + items + "]}\n" }

func TestSmallestPool(t *testing.T) {
	c := must.Get(load(t, pools("{org: Acme, labels: [self-hosted, Firebreak, firebreak], max: 4}")+"jobs: {defaults: {cpus: 3}}"))
	p := c.Actions.Pools[0]
	must.Equal(t, "who", fmt.Sprint(p.Name, " ", p.Scope(), p.Labels), "firebreak acme[firebreak self-hosted]")
	r := p.Rights
	must.Equal(t, "rights", fmt.Sprintln(r.Image, r.CPUs, r.Memory, r.Disk, r.Timeout, r.Summary()), "default:actions 3 4GiB 16GiB 6h0m0s none\n")
	for labels, takes := range map[string]bool{"firebreak": true, "SELF-HOSTED firebreak": true, "self-hosted": true, "firebreak gpu": false, "": false} {
		must.Equal(t, labels, p.Takes(strings.Fields(labels)), takes)
	}
	for name, covers := range map[string]bool{"ACME/app": true, "acme-evil/app": false, "other/acme": false, "": false} {
		must.Equal(t, name, p.Covers(name), covers)
	}
}

func TestPoolMistakes(t *testing.T) {
	const ok = "org: acme, labels: [a], max: 2"
	for items, want := range map[string]string{
		"{labels: [a], max: 1}":                                `either "org" or "repository"`,
		"{repository: acme/app, " + ok + "}":                   "exactly one",
		"{org: acme/app, labels: [a], max: 1}":                 "its login alone",
		"{repository: 'acme/*', labels: [a], max: 1}":          `write "owner/name"`,
		"{repository: acme/app, group: g, labels: a, max: 1}":  "only an organisation",
		"{org: acme, max: 1}":                                  "no labels",
		"{org: acme, labels: 'a, b', max: 1}":                  "in brackets",
		"{org: acme, labels: ['Big Box'], max: 1}":             `add a "name"`,
		"{org: acme, labels: [a]}":                             `no "max"`,
		"{" + ok + ", min_idle: 3}":                            "more than max",
		"{" + ok + ", timeout: 200h}":                          "five days",
		"{" + ok + "}, {" + ok + "}":                           `another pool is called "a"`,
		"{" + ok + ", credentials: [deploy]}":                  `no credential "deploy"`,
		"{" + ok + ", observe: true}":                          "observe_until",
		"{" + ok + ", observe_until: 7d}":                      "a restart cannot extend it",
		"{" + ok + ", egress: [a.example.test]}":               `egress holds "allow:"`,
		"{" + ok + ", egress: {allow: [preset: docker]}}":      "preset: containers",
		"{" + ok + ", maxRunners: 3}":                          `is called "max"`,
		"{enterprise: acme, labels: [a], max: 1}":              "a pool for each org",
		"{" + ok + ", image: 'https://registry.example.test'}": "not an image's name",
	} {
		_, err := load(t, pools(items))
		must.Fail(t, err, want)
	}
	_, err := load(t, "actions: {runner: {warn_before: forever}}")
	must.Fail(t, err, "like 14d")
	_, err = load(t, "actions: {hosts: ['*.blob.example.test']}")
	must.Fail(t, err, "write exact names")
}

func TestCredentialOfAPoolAloneReachesNoNativeJob(t *testing.T) {
	c := must.Get(load(t, pools("{org: acme, labels: [a], max: 1, credentials: [deploy]}")+
		"credentials: {deploy: {secret_file: s, host: api.example.test, methods: [GET], paths: [/**]}}"))
	must.Equal(t, "the pool's", fmt.Sprint(c.Actions.Pools[0].Credentials), "[deploy]")
	must.Equal(t, "a native job's", len(c.Credentials.For("acme/app", TrustDefaultBranch)), 0)
}

func TestPoolsThatTheDaemonRefuses(t *testing.T) {
	in := func(days int) string {
		return ", observe_until: " + time.Now().AddDate(0, 0, days).Format(time.DateOnly)
	}
	for keys, want := range map[string]string{
		"org: acme" + in(30):     "",
		"org: acme" + in(-400):   "",
		"org: acme" + in(33):     "over 31 days",
		"org: team-a":            "",
		"org: other":             `add "other/*"`,
		"repository: acme/app":   "",
		"repository: acme/other": `add "acme/other"`,
	} {
		c := must.Get(load(t, "repositories: [acme/app, team-*/x]\n"+pools("{labels: [a], max: 1, "+keys+"}")))
		if err := c.Actions.check(c.Repositories); want == "" {
			must.Do(t, err)
		} else {
			must.Contain(t, fmt.Sprint(c.CheckServe()), want)
		}
	}
}

func TestActionsPagesAreTrue(t *testing.T) {
	for _, page := range []string{"actions", "migrating"} {
		examples := regexp.MustCompile("(?s)```yaml\n# firebreak.yml\n(.*?)```").FindAllStringSubmatch(string(must.Get(os.ReadFile("../../docs/"+page+".md"))), -1)
		must.Equal(t, page+" has examples", len(examples) > 0, true)
		for _, example := range examples {
			must.Equal(t, "it has a pool", len(must.Get(load(t, example[1])).Actions.Pools) > 0, true)
		}
	}
}

func FuzzPool(f *testing.F) {
	for _, seed := range []string{
		"{org: acme, labels: [a], max: 1}", "{repository: a/b, labels: [linux, X], max: 2, min_idle: 2, observe_until: 2031-01-15 10:00}",
		"{org: a, name: n, labels: b, max: 1, egress: {allow: [preset: go, '*']}}", "{org: , labels: , max: }", "~", "[]",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, items string) {
		c, err := Parse("firebreak.yml", "/", []byte(pools(items)))
		if err != nil {
			return
		}
		for _, p := range c.Actions.Pools {
			if (p.Org == "") == (p.Repository == "") || !poolName().MatchString(p.Name) || !p.Takes(p.Labels) || p.Max < max(p.MinIdle, 1) || p.Rights.CPUs < 1 {
				t.Errorf("%q gives %+v", items, p)
			}
		}
	})
}
