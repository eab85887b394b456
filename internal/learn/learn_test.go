package learn

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// script plays a run's events.
type script struct {
	*Run
	id int64
}

func start(egress, ceiling string) *script {
	file := must.Get(jobfile.Parse("", []byte("jobs: {a: {steps: [{run: x}], egress: {"+egress+"}}}"), jobfile.Limits{Size: units.MiB, Jobs: 1}))
	at := func(s string) []preset.Address { return []preset.Address{must.Get(preset.ParseAddress(s))} }
	known := preset.Addresses{preset.Go: at("https://mirror.test/go"), preset.NPM: at("https://mirror.test/npm"), preset.Pip: at("https://pip.test"), preset.Git: at("https://git.test")}
	return &script{Run: New(file.Jobs[0].Rights.Network, policy.Policy{must.Get(policy.ParseRule(ceiling))}, func(w preset.Want) []preset.Registry {
		registries, _ := preset.Expand([]preset.Want{w}, known)
		return registries
	})}
}

func (s *script) connect(host string, port uint16, inspected bool, end event.Closed) {
	s.id++
	end.ID = s.id
	s.Add(event.Event{Lookup: &event.Lookup{Host: host, Verdict: event.Allowed}})
	s.Add(event.Event{Connection: &event.Connection{ID: s.id, Host: host, Port: port, Verdict: event.Allowed, Inspected: inspected}})
	s.Add(event.Event{Closed: &end})
}

func (s *script) pass(host string, port uint16) { s.connect(host, port, false, event.Closed{}) }

// send makes a request on a connection of its own. q has only what is special about it.
func (s *script) send(method, to string, status int, q event.Request) {
	u := must.Get(url.Parse("https://" + to))
	s.connect(u.Host, 443, true, event.Closed{Private: strings.HasPrefix(to, "inside")})
	q.ID, q.Host, q.Port, q.Method, q.Path, q.Verdict = s.id, u.Host, 443, method, u.Path, event.Allowed
	if q.Reason != "" {
		q.Verdict = event.Denied
	}
	s.Add(event.Event{Request: &q})
	s.Add(event.Event{Reply: &event.Reply{ID: q.ID, Status: status}})
}

func (s *script) ask(method, to string)    { s.send(method, to, 200, event.Request{}) }
func (s *script) download(kind, to string) { s.send("GET", to, 200, event.Request{Preset: kind}) }
func (s *script) hangUp(host string)       { s.connect(host, 443, true, event.Closed{Error: "no TLS"}) }

func TestResult(t *testing.T) {
	for _, c := range []struct {
		name, egress string
		run          func(*script)
		want, note   string
	}{
		{"nothing", "allow: [a.test, {preset: pip}], upload: 1MiB", func(*script) {}, "none; upload: 1MiB", ""},
		{"plain hosts", "allow: ['*']", func(s *script) {
			s.pass("b.test", 80)
			s.pass("b.test", 443)
			s.pass("a.test", 22)
			s.connect("down.test", 443, false, event.Closed{Error: "no such host"})
			s.connect("private.test", 443, false, event.Closed{Refused: event.ReasonPrivate})
			s.Add(event.Event{Lookup: &event.Lookup{Host: "asked.test", Verdict: event.Allowed}})
			s.Add(event.Event{Connection: &event.Connection{Host: "denied.test", Port: 443, Verdict: event.Denied}})
		}, "a.test:22, b.test, down.test", "need rules: asked.test"},
		{"own rules", "allow: ['*.cdn.test', '*.b.test', a.b.test:443, idle.test]", func(s *script) {
			s.pass("x.cdn.test", 443)
			s.pass("a.b.test", 443)
		}, "*.cdn.test, a.b.test:443", ""},
		{"a preset for a registry and its storage", "", func(s *script) {
			s.download("npm", "mirror.test/npm/a")
			s.download("npm", "store.test/a")
			s.hangUp("mirror.test")
		}, "{preset: npm}", ""},
		{"storage with another use", "", func(s *script) {
			s.pass("early.test", 443)
			for _, to := range []string{"pip.test/a", "early.test/a", "store.test/a", "inside.test/a"} {
				s.download("pip", to)
			}
			s.ask("GET", "store.test/other")
		}, "{preset: pip}, early.test, inside.test, store.test", ""},
		{"more than a preset covers", "", func(s *script) {
			s.download("pip", "pip.test/a")
			s.ask("POST", "pip.test/audit")
			s.ask("PUT", "pip.test/audit")
			s.ask("DELETE", "pip.test/**")
			for i := range maxPaths + 1 {
				s.ask("PATCH", fmt.Sprint("pip.test/", i))
			}
		}, `{preset: pip}, {host: "pip.test:443", methods: [DELETE, PATCH]}, {host: "pip.test:443", methods: [POST, PUT], paths: ["/audit"]}`, ""},
		{"a preset that served nothing", "", func(s *script) {
			s.send("GET", "pip.test/a", 404, event.Request{Preset: "pip"})
			s.send("GET", "mirror.test/go/a", 500, event.Request{Preset: "go"})
			s.download("npm", "mirror.test/npm/a")
		}, `{preset: npm}, pip.test, {host: "mirror.test:443", methods: [GET, HEAD]}`, ""},
		{"a pinned certificate", "", func(s *script) { s.hangUp("pip.test") }, "pip.test", "did not accept"},
		{"an upgrade", "", func(s *script) {
			s.download("pip", "pip.test/a")
			s.download("pip", "store.test/a")
			s.send("GET", "pip.test/socket", 0, event.Request{Reason: event.ReasonUpgrade})
		}, "pip.test, store.test", "another protocol"},
		{"the job's own credentials", "", func(s *script) {
			s.download("pip", "pip.test/a")
			s.send("GET", "pip.test/b", 401, event.Request{Preset: "pip", Stripped: true})
		}, "pip.test", "own credentials"},
		{"a plain rule for a registry", "allow: pip.test", func(s *script) { s.pass("pip.test", 443) }, "pip.test", "preset pip was not tried"},
		{"request rules", "allow: [api.test, {host: api.test, methods: GET}, {host: api.test, methods: PUT}, {host: quiet.test, methods: GET}]", func(s *script) {
			s.ask("GET", "api.test/a")
			s.ask("POST", "api.test/b")
			s.connect("quiet.test", 443, true, event.Closed{})
		}, `{host: "api.test", methods: [GET]}, {host: "api.test:443", methods: [POST], paths: ["/b"]}, {host: "quiet.test", methods: [GET]}`, ""},
		{"repositories", "allow: [{preset: git, repositories: [acme/lib, acme/lib2]}]", func(s *script) {
			s.download("git", "git.test/acme/lib2.git/info/refs")
		}, `{preset: git, repositories: ["acme/lib2"]}`, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := start(c.egress, "*")
			c.run(s)
			got, notes := s.Result()
			must.Equal(t, "egress", got.Summary(), c.want)
			must.Equal(t, fmt.Sprint(notes), len(notes) == 0, c.note == "")
			must.Contain(t, fmt.Sprint(notes), c.note)
		})
	}
}

func TestTheRunIsOpenButUnderTheCeiling(t *testing.T) {
	must.Equal(t, "with no ceiling", start("allow: [mirror.test, {host: a.test, methods: GET}], on_denied: fail, upload: 1MiB", "*").Network().Summary(),
		`{preset: pip}, mirror.test, *, {host: "a.test"}, {host: "pip.test:443"}; upload: 1MiB`)
	must.Equal(t, "under one", start("", "pip.test").Network().Summary(), `{preset: pip}, pip.test, {host: "pip.test:443"}`)
}

func TestAgainPassesThroughOnlyWhatLearningInspected(t *testing.T) {
	s := start("allow: [{host: a.test, methods: GET}]", "*")
	s.hangUp("a.test")
	next, _ := s.Again()
	must.Equal(t, "a run for the job's own rule", next, nil)

	s.download("npm", "mirror.test/npm/a")
	s.hangUp("mirror.test")
	next, hosts := s.Again()
	must.Equal(t, "hosts", hosts.String(), "mirror.test")
	must.Equal(t, "the next run", next.Network().Summary(), `{preset: pip}, mirror.test, *, {host: "a.test"}, {host: "pip.test:443"}`)
}
