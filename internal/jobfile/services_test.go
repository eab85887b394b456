package jobfile

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"
	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

//go:embed testdata/services.yml
var withServices string

func TestServicesAreReadAsGitHubWritesThem(t *testing.T) {
	const (
		postgres = `{"name":"postgres","image":"postgres:PG","env":{"POSTGRES_PASSWORD":"café","VERSION":"PG"},` +
			`"ports":[{"vm":5432,"container":5432},{"vm":22,"container":22}],` +
			`"health":{"command":"pg_isready -U postgres","interval_ns":10000000000,"timeout_ns":5000000000,"retries":5}}`
		dns = `{"name":"dns","image":"registry.example.test/dns","ports":[{"vm":53,"container":53},{"vm":1053,"container":53,"udp":true}],` +
			`"command":["serve","--zone","a b","$HOME;","x"],"health":{"command":"dig localhost","interval_ns":2000000000,"retries":60}}`
	)
	for _, text := range []string{withServices, "\ufeff" + strings.ReplaceAll(withServices, "\n", "\r\n")} {
		f := mustParse(t, text)
		must.Equal(t, "warnings", len(f.Warnings), 0)
		stored := func(i int) string { return string(must.Get(json.Marshal(f.Jobs[i].Work.Services))) }
		must.Equal(t, f.Jobs[0].Name, stored(0), "["+strings.ReplaceAll(postgres, "PG", "16")+","+dns+"]")
		must.Equal(t, f.Jobs[1].Name, stored(1), "["+strings.ReplaceAll(postgres, "PG", "17")+`,{"name":"cache","image":"redis:8"},`+dns+"]")
	}
}

func TestAJobWithoutServicesIsStoredAsBefore(t *testing.T) {
	work := mustParse(t, "jobs: {a: {services: {}, steps: [{run: x}]}}").Jobs[0].Work
	must.Equal(t, "the work", string(must.Get(json.Marshal(work))), `{"steps":[{"name":"x","run":"x"}]}`)
}

func TestServicesThatCannotStartAreWarnedOf(t *testing.T) {
	const noDocker, noPull = "image: default:actions", "- preset: containers"
	for keys, want := range map[string][]string{
		"": {noDocker, noPull},
		"egress: {allow: [{preset: containers}]}":                    {noDocker},
		"image: 'default:actions', egress: {allow: [{preset: npm}]}": {noPull},
		"image: own, egress: {allow: [registry.example.test]}":       nil,
	} {
		warnings := mustParse(t, "jobs: {a: {services: {db: pg}, steps: [{run: x}], "+keys+"}}").Warnings
		must.Equal(t, "warnings with "+keys, len(warnings), len(want))
		must.Contain(t, fmt.Sprint(warnings), want...)
	}
}

func TestServicesCountTowardsTheSizeOfAllCells(t *testing.T) {
	word := strings.Repeat("x", 16000)
	_, err := Parse(Name, []byte("jobs: {a: {matrix: {a: [1, 2, 3, 4, 5, 6]}, steps: [{run: x}], services: {db: {image: pg, command: [&w "+
		word+strings.Repeat(", *w", 200)+"]}}}}"), limits)
	must.Contain(t, fmt.Sprint(err), "with every cell written out")
}

func TestOptionsKeepAnyHealthCommand(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		command := "x" + rapid.StringOf(rapid.RuneFrom([]rune("a-= \t\n'\"\\$;é"))).Draw(t, "command")
		words := rapid.SampledFrom([][]string{{"--health-cmd", command}, {"--health-cmd=" + command}}).Draw(t, "words")
		got, err := parseOptions(shellquote.Join(append(words, "--health-interval", "1s")...))
		if want := (guest.Health{Command: command, Interval: time.Second}); err != nil || got != want {
			t.Fatalf("got %+v, %v", got, err)
		}
		_, _ = parseOptions(command) // must not panic
	})
}
