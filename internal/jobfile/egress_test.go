package jobfile

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func withEgress(keys string) string { return "jobs: {a: {steps: [{run: x}], egress: {" + keys + "}}}" }

func network(t *testing.T, keys string) Network {
	t.Helper()
	return mustParse(t, withEgress(keys)).Jobs[0].Rights.Network
}

func TestEgressHasOneSpelling(t *testing.T) {
	const want = `{preset: git, repositories: ["a/b", "c/d"]}, {preset: go}, plain.test, ` +
		`{host: "a.test", methods: [GET, HEAD], paths: ["/a/**", "/b"]}, {host: "b.test:8443", methods: [PUT]}, {host: "*.c.test", paths: ["/c"]}; ` +
		`upload: 1.5MiB; upload_per_host: 1025B; on_denied: fail`
	got := network(t, `upload: 1536K, upload_per_host: 1025B, on_denied: fail, allow: [
  {preset: go}, {preset: git, repositories: c/d.git}, {host: plain.test}, {preset: go}, {preset: git, repositories: [c/d, a/b/]},
  {paths: [/b, /a/**, /b], methods: [head, GET, get], host: A.test}, {host: "b.test:8443", methods: put}, {host: "*.c.test", paths: /c}]`)
	must.Equal(t, "network", got.Summary(), want)
	must.Equal(t, "plain rules", got.Egress.String(), "plain.test")
	must.Equal(t, "the defaults", network(t, "on_denied: continue").Summary(), "none")
}

func TestEgressIsBounded(t *testing.T) {
	many := func(n int, format string) string {
		items := make([]string, n)
		for i := range items {
			items[i] = fmt.Sprintf(format, i)
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	twice := func(item string) string { return withEgress("allow: [" + item + ", " + item + "]") }
	long := "/" + strings.Repeat("p", 400)
	for want, text := range map[string]string{
		"1024 rules":       withEgress("allow: " + many(1025, "{host: h%d.test, methods: GET}")),
		"512 paths":        twice("{host: a.test, paths: " + many(257, "/%d") + "}"),
		"256 repositories": twice("{preset: git, repositories: " + many(129, "a/%d") + "}"),
		"every cell":       "jobs: {a: {steps: [{run: x}], matrix: {n: " + many(200, "%d") + "}, egress: {allow: [{host: a.test, paths: " + many(400, long+"%d") + "}]}}}",
	} {
		_, err := Parse(Name, []byte(text), limits)
		must.Fail(t, err, want)
	}
}

func TestUploadsAreLoweredToTheOperatorsLimits(t *testing.T) {
	ceiling := Rights{Network: Network{Upload: units.GiB, UploadPerHost: units.MiB}}
	granted, notes := Rights{Network: network(t, "upload: 2GiB, upload_per_host: 2MiB")}.Under(ceiling)
	must.Equal(t, "granted", granted.Summary(), "none; upload: 1GiB; upload_per_host: 1MiB")
	must.Contain(t, strings.Join(notes, "\n"), "egress.upload is lowered to 1GiB", "(limits.upload_per_host)")

	granted, notes = Rights{Network: network(t, "upload: 2MiB")}.Under(ceiling)
	must.Equal(t, "within the limit", fmt.Sprint(granted.Summary(), notes), "none; upload: 2MiB[]")
}

// Stored approvals and records hold these hashes.
func TestRightsWithNoNewKeyKeepTheirHash(t *testing.T) {
	sizes := Rights{Image: "default", CPUs: 2, Memory: 2 * units.GiB, Disk: 8 * units.GiB, Timeout: 30 * time.Minute}
	ceiling := sizes
	ceiling.Network = Network{Egress: policy.Policy{must.Get(policy.ParseRule("*"))}, Upload: units.GiB, UploadPerHost: units.MiB}
	granted, _ := Rights{Network: network(t, "allow: [b.test, {host: a.test}], on_denied: continue")}.Or(sizes).Under(ceiling)
	must.Equal(t, "hash", granted.Hash(), "sha256:01c27ad42f5a3781129bfc161515d5afbbc93937736cfdc090e48c6876bd5537")
}

func TestABlockReadsBackAsItsNetwork(t *testing.T) {
	host := rapid.StringMatching(`(\*|(\*\.)?(null|true|no|[a-z_][a-z0-9-]{0,3}\.test))(:\*|:8443)?`)
	rapid.Check(t, func(t *rapid.T) {
		var n Network
		for _, s := range rapid.SliceOfN(host, 0, 3).Draw(t, "plain") {
			n.Egress = append(n.Egress, must.Get(policy.ParseRule(s)))
		}
		for _, s := range rapid.SliceOfN(rapid.String(), 0, 3).Draw(t, "paths") {
			if path, ok := policy.PatternFor("/" + s); ok {
				n.Requests = append(n.Requests, policy.RequestRule{Host: must.Get(policy.ParseRule(host.Draw(t, "host"))), Paths: []policy.PathPattern{path}})
			}
		}
		if rapid.Bool().Draw(t, "more") {
			n.AddPreset(preset.Want{Kind: preset.Go})
			n.AddPreset(preset.Want{Kind: preset.Git, Repositories: []preset.Repository{"a/b"}})
			n.Upload, n.FailOnDenied = units.Size(rapid.Int64Range(1024, 1<<40).Draw(t, "upload")), true
		}
		f, err := Parse(Name, []byte("jobs:\n a:\n  steps: [{run: x}]\n  "+strings.ReplaceAll(n.Block(), "\n", "\n  ")), limits)
		if err != nil || !reflect.DeepEqual(f.Jobs[0].Rights.Network, n) {
			t.Fatalf("%s%v", n.Block(), err)
		}
	})
}
