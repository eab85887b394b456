package egress

import (
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestB6TheResultNamesTheHostThatARedirectLacks(t *testing.T) {
	r := redirectingRegistry(t, "", inspecting("allowed.test GET"))
	g := r.guest(true)
	g.do("GET " + g.do(moduleZip).header.Get("Location"))
	g.do("PUT https://allowed.test/up")
	result := report.New(nil)
	for _, e := range r.events.All() {
		result.Add(e)
	}
	const rule = `- {host: "allowed.test", methods: [PUT], paths: ["/up"]}`
	must.Contain(t, result.Check(report.Context{}).Summary, "| `files.cdn.test` | denied: no rule allows this host |", "allow:\n    - files.cdn.test\n    "+rule)
	must.Contain(t, strings.Join(result.Troubles(), "\n"), `add "- files.cdn.test" under egress.allow`, rule)
}

func TestALinkedHostIsInspectedOnlyUnderATrialRule(t *testing.T) {
	// The guest trusts the job's authority alone, so TLS that passes through breaks.
	for want, trial := range map[string]func(*Config){"200": func(c *Config) { c.Trial = c.Policy }, "broken": func(*Config) {}} {
		g := redirectingRegistry(t, "*", goPreset, trial).guest(true)
		must.Equal(t, "before the link", g.do("GET https://files.cdn.test/other").verdict, "broken")
		g.do(moduleZip)
		must.Equal(t, "the link", g.do("GET "+storedZip).verdict, want)
		must.Equal(t, "another URL there", g.do("GET https://files.cdn.test/other").verdict, want)
	}
}
