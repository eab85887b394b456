package jobs

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	getOnly = `{host: "api.example.test", methods: [GET], paths: ["/pub/**"]}`
	guarded = `jobs: {test: {steps: [{run: make}], egress: {upload: 2MiB, upload_per_host: 1MiB, on_denied: fail,
  allow: ["*.example.test", ` + getOnly + `, {preset: go}, {preset: git, repositories: [acme/a]}]}}}`
)

func TestA19EveryPartOfEgressIsTheDefaultBranchs(t *testing.T) {
	want := decideOn(guarded, guarded)[0]
	must.Equal(t, "an unchanged job asks", want.Plan.Ask, nil)
	changedFields := map[string]bool{}
	for _, c := range []struct{ from, to, difference string }{
		{`"*.example.test", `, ``, `egress: - *.example.test`},
		{getOnly + ", ", "", "egress: - " + getOnly},
		{"{preset: go}", "{preset: go}, {host: api.example.test, methods: PUT}", `egress: + {host: "api.example.test", methods: [PUT]}`},
		{"[GET]", "[GET, PUT]", `egress: + {host: "api.example.test", methods: [GET, PUT], paths: ["/pub/**"]}; egress: - ` + getOnly},
		{"/pub/**", "/**", `egress: + {host: "api.example.test", methods: [GET], paths: ["/**"]}; egress: - ` + getOnly},
		{"{preset: go}", "{preset: go}, {preset: npm}", "egress: + {preset: npm}"},
		{"{preset: go}, ", "", "egress: - {preset: go}"},
		{"[acme/a]", "[acme/a, evil/b]", `egress: + {preset: git, repositories: ["evil/b"]}`},
		{"upload: 2MiB", "upload: 3MiB", "egress.upload: 2MiB -> 3MiB"},
		{"upload: 2MiB", "upload: 2097153B", "egress.upload: 2MiB -> 2097153B"},
		{"upload: 2MiB", "upload: 1TiB", "egress.upload: 2MiB -> 8GiB"},
		{"upload_per_host: 1MiB,", "", "egress.upload_per_host: 1MiB -> the operator's limit"},
		{"on_denied: fail,", "", "egress.on_denied: fail -> continue"},
	} {
		f := factsOf(guarded, strings.Replace(guarded, c.from, c.to, 1))
		jobs, _ := decide(f, testConfig())
		must.Equal(t, c.difference, jobs[0].Plan.Rights.Hash(), want.Plan.Rights.Hash())
		if jobs[0].Plan.Ask == nil {
			t.Fatalf("%s: nothing is asked", c.difference)
		}
		must.Equal(t, "the difference", strings.Join(jobs[0].Plan.Ask.Difference, "; "), c.difference)

		f.approvals = []store.Approval{{PolicyHash: jobs[0].Plan.Ask.Hash}}
		jobs, _ = decide(f, testConfig())
		before, after := reflect.ValueOf(want.Plan.Rights.Network), reflect.ValueOf(jobs[0].Plan.Rights.Network)
		for i := range before.NumField() {
			if !reflect.DeepEqual(before.Field(i).Interface(), after.Field(i).Interface()) {
				changedFields[before.Type().Field(i).Name] = true
			}
		}
	}
	// A field that is added to Network needs a case above, and a line in the difference.
	for field := range reflect.TypeFor[jobfile.Network]().Fields() {
		must.Equal(t, "an approval changes "+field.Name, changedFields[field.Name], field.Tag.Get("json") != "-")
	}
	reordered := strings.NewReplacer("{preset: go}, ", "", `allow: [`, `allow: [{preset: go}, `).Replace(guarded)
	must.Equal(t, "another order asks", decideOn(guarded, reordered)[0].Plan.Ask, nil)
}

func TestChangingWhatRunsBeforeTheCutAsksForMore(t *testing.T) {
	const trusted = `jobs: {test: {user: runner, matrix: {v: [1]}, steps: [{run: fetch, timeout: 1m}, {run: test, network: off}]}}`
	for _, c := range []struct{ from, to, want string }{
		{", network: off", "", "off from step 2 -> on for every step"},
		{"run: fetch", "run: upload", "off from step 1 -> off from step 2"},
		{"run: fetch", "run: fetch, dir: sub", "off from step 1 -> off from step 2"},
		{"run: fetch", "run: fetch, user: root", "off from step 1 -> off from step 2"},
		{"user: runner, ", "", "off from step 1 -> off from step 2"},
		{"user: runner", "user: runner, env: {GOFLAGS: -x}", "off from step 1 -> off from step 2"},
		{", timeout: 1m", "", "off from step 1 -> off from step 2"},
		{"[1]", "[2, 1]", "off from step 1 -> off from step 2"},
		{"{run: test", "{run: more}, {run: test", "off from step 2 -> off from step 3"},
		{"run: fetch", "run: fetch, name: renamed, user: runner", ""},
		{"run: test", "run: other, user: root", ""},
	} {
		plan := decideOn(trusted, strings.Replace(trusted, c.from, c.to, 1))[0].Plan
		got := ""
		if plan.Ask != nil {
			got = strings.TrimPrefix(strings.Join(plan.Ask.Difference, "; "), "network: ")
			must.Contain(t, fmt.Sprint(plan.Notes), fmt.Sprintf("off from step %d, because", plan.Work.Cut()+1))
		}
		must.Equal(t, c.from+" to "+c.to, got, c.want)
	}
}

// These are what the first release stored.
func TestApprovalsThatUseNoNewKeyStillHold(t *testing.T) {
	jobs, gate := decide(factsOf(base, strings.NewReplacer("1GiB", "2GiB", "api.", "new.").Replace(base)), testConfig())
	must.Equal(t, "rights", jobs[0].Plan.Ask.Hash, "sha256:3e5ea7f4f003406b7116541fb7670c3a76405215d00c17c19d0ddb754af326da")
	must.Equal(t, "gate", gate.ask.Hash, "sha256:5bdaccd5fb0dfb3b31f489765a3e17ca4906427bc331aec9111358609905436d")
}
