package audit

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestHostsMatchHoweverTheyAreTyped(t *testing.T) {
	r := newRig(t)
	r.add("reached", opened(1, "api.example.test", false), closed(event.Closed{ID: 1, Protocol: event.TLS, Address: "192.0.2.7:443", BytesUp: 10, BytesDown: 20}))
	r.add("denied", deniedLookup("api.example.test"), deniedLookup("api.example.test"))
	r.add("deep", deniedLookup(`Da\032ta.x.Evil.test.`))
	r.add("lookalike", deniedLookup("notevil.test"), deniedLookup("evil.test.other.test"), deniedLookup("evil-x.test"), deniedLookup("api2.example.other"))
	r.add("idn", deniedLookup("xn--bcher-kva.test"))
	r.add("sni", one(event.Event{Connection: &event.Connection{Host: "cdn.test", Port: 443, Verdict: event.Denied, Reason: event.ReasonMismatch, Claimed: "Front.test"}}))
	r.add("header", one(event.Event{Request: &event.Request{Host: "cdn.test", Verdict: event.Denied, Reason: event.ReasonMismatch, Claimed: "front.test:8443"}}))
	r.add("later", opened(1, "cdn.test", false), closed(event.Closed{ID: 1, Refused: event.ReasonMismatch, Claimed: "front.test"}))
	r.add("packet", one(event.Event{Drop: &event.Drop{Protocol: "udp", Address: "2001:db8::1", Port: 53, Packets: 1}}))
	r.add("literal", one(event.Event{Connection: &event.Connection{Host: "192.0.2.7", Port: 80, Verdict: event.Denied, Reason: event.ReasonLiteral}}))

	for want, spellings := range map[string][]string{
		"denied reached": {
			"api.example.test", " API.Example.Test. ", "api.example.test:8443", "https://user:p@API.example.test.:443/a@b?c#d", "api.example.test/path",
			"*.example.test", ".example.test", "*.api.example.test", "hxxps://api[.]example[.]test", "ａｐｉ。example。test",
		},
		"deep":             {"*.evil.test", "*.x.evil.test", `da\032ta.x.evil.test`},
		"idn":              {"bücher.test", "BÜCHER.test.", "https://bu\u0308cher.test/", "xn--bcher-kva.test", "*.bücher.test"},
		"later header sni": {"front.test"},
		"packet":           {"2001:DB8:0::1", "[2001:db8::1]:53", "http://[2001:db8::1]/"},
		"literal reached":  {"192.0.2.7", "192.0.2.7:80", "::ffff:192.0.2.7"},
		"":                 {"example.test", "evil.test", "pi.example.test", "*.est", "*.api.example.other", "192.0.2.70"},
	} {
		for _, host := range spellings {
			r.expect(Query{Host: host}, want)
		}
	}
	r.expect(Query{Host: "*.test"}, "later header sni idn lookalike deep denied reached")
	r.expect(Query{Host: "api.example.test", Verdict: "Denied"}, "denied")
	r.expect(Query{Host: "*.example.test", Verdict: event.Allowed}, "reached")
	r.expect(Query{Verdict: event.Allowed}, "later reached")
	rows := r.search(Query{Host: "api.example.test"}).Rows
	must.Equal(t, "the denied", fmt.Sprint(rows[0].Hosts[0].Denied, rows[0].Hosts[0].Reasons, rows[0].Hosts[0].Seen, rows[0].Hosts[0].Seq), "2 [no_rule] [lookup] 2")
	must.Equal(t, "the reached", fmt.Sprint(rows[1].Hosts[0].Ports, rows[1].Hosts[0].BytesUp, rows[1].Hosts[0].BytesDown, rows[1].BytesUp), "[443] 10 20 10")
	must.Contain(t, fmt.Sprint(r.search(Query{Host: "evil.test"}).Coverage.Notes), "(1 of them)", "*.evil.test")
}

func TestAFloodOfNamesHidesNone(t *testing.T) {
	r := newRig(t)
	var flood []event.Event
	for i := range 300 {
		flood = append(flood, deniedLookup(fmt.Sprintf("n%d.noise.test", i))...)
	}
	r.add("flood", flood, deniedLookup("zz.test"))
	r.expect(Query{Host: "zz.test"}, "flood")
	row := r.search(Query{Host: "*.noise.test"}).Rows[0]
	must.Equal(t, "the row's hosts", fmt.Sprint(len(row.Hosts), row.MoreHosts, row.Denials), "20 true 301")
	must.Contain(t, row.HostList(), "and more")
}

func TestPackagesMatchAsTheirEcosystemsDo(t *testing.T) {
	r := newRig(t)
	digest := "sha256:" + strings.Repeat("ab", 32)
	r.add("pip", fetched("pip", "zope-interface", "6.0.0rc1"), fetched("pip", "torch", "2.1.0+cpu"))
	r.add("go", fetched("go", "example.test/Azure/sdk", "v2.3.4+incompatible"))
	r.add("scoped", fetched("npm", "@acme/ui", "1.2.3"))
	r.add("npm", fetched("npm", "left-pad", "1.2.30"), fetched("npm", "ui", "9.0.0"))
	r.add("cargo", fetched("cargo", "Left_Pad", "1.2.3+build"))
	r.add("apt", fetched("apt", "xz-utils", "5.6.0-0.2+b1"), fetched("apt", "libstdc++6", "1:12.2-14"), fetched("apt", "bare", ""))
	r.add("tag", fetched("containers", "library/golang", "1.26"))
	r.add("digest", fetched("containers", "mirror/library/golang", digest))
	r.add("git", fetched("git", "git.example.test/acme/Lib", strings.Repeat("c", 40)))

	for want, spellings := range map[string][]string{
		"pip": {
			"Zope.Interface", "zope__interface@6.0rc1", "pip:zope.interface==6.0.0.RC1", "zope-interface[test] == v6c1", "pkg:pypi/zope.interface@6.0.0-rc.1",
			"torch@2.1", "torch==2.1.0+CPU", "pypi:zope*",
		},
		"go": {
			"example.test/Azure/sdk", "example.test/!azure/sdk@v2.3.4", "go:example.test/Azure/sdk@2.3.4+incompatible", "example.test/Azure/sdk v2.3.4",
			"example.test/*", "example.test/azure/*", "pkg:golang/example.test/Azure/sdk@v2.3.4",
		},
		"go?":         {"example.test/azure/sdk", "example.test/Azure/sdk@v2.3", "example.test/Azure/sdk@latest"},
		"scoped":      {"@acme/ui", "@acme/ui@1.2.3", "npm:@acme/ui@v1.2.3", "@acme/*", "@acme/*@1.2.3", "@acme%2fui", "pkg:npm/%40acme/ui@1.2.3"},
		"npm":         {"npm:left-pad", "left-pad@1.2.30", "ui"},
		"cargo":       {"left_pad", "left-pad@1.2.3", "cargo:LEFT-PAD"},
		"cargo npm":   {"left-pad", "left*"},
		"apt":         {"xz-utils@5.6.0", "xz-utils=5.6.0-0.2", "xz-utils:amd64=2:5.6.0-0.2+b1", "libstdc++6@12.2-14", "apt:libstdc++6@1%3a12.2-14", "pkg:deb/debian/xz-utils@5.6.0?arch=amd64"},
		"apt?":        {"bare@1.0"},
		"digest tag":  {"golang", "library/golang", "registry.example.test:5000/library/golang", "containers:library/*"},
		"digest? tag": {"golang:1.26", "containers:golang@1.26", "docker:golang:1.26", "registry.example.test/golang:1.26"},
		"digest tag?": {"golang@" + digest, "golang@" + digest[:19], "golang:1.25@" + digest},
		"digest?":     {"golang:1.2"},
		"tag?":        {"golang@sha256:cd"},
		"git":         {"acme/lib", "https://git@git.example.test/acme/lib.git", "git:acme/Lib@CCCCCCC"},
		"git?":        {"acme/lib@v1.0.0"},
		"": {
			"zope-interface@6.0.0", "torch@2.1.0+gpu", "torch@2.10", "npm:torch", "@acme/ui@1.2.30", "@acme/u", "@acm/*", "npm:left_pad", "left-pad@1.2.4",
			"xz-utils@5.6", "xz-utils@5.6.0-0", "xz-utils@5.6.1", "other/golang", "lang", "example.test/Azure",
		},
	} {
		for _, spec := range spellings {
			r.expect(Query{Package: spec}, want)
		}
	}
	r.expect(Query{Package: "left-pad", Version: "1.2.3"}, "cargo")
}

func TestWhoAndWhen(t *testing.T) {
	r := newRig(t)
	r.add("a")
	renamed := r.job("b")
	renamed.Repository, renamed.Author.Login = "acme/Renamed", "Other-Name"
	r.addJob(renamed, one(event.Event{Time: renamed.Created.Add(13 * time.Hour), Finished: &event.Outcome{Conclusion: event.Failure}}))
	other := r.job("c")
	other.Repository, other.RepositoryID, other.Author, other.Commit = "acme2/app", 12, event.Account{ID: 71, Login: "bump[bot]"}, "abcdef"+other.Commit[6:]
	r.addJob(other)

	for query, want := range map[string]string{
		"":                           "c b a",
		"repository=ACME/app":        "b a",
		"repository=acme/renamed":    "b a",
		"repository=acme/*":          "b a",
		"repository=1":               "b a",
		"repository=acme/ap":         "",
		"author=@Stranger":           "b a",
		"author=7":                   "b a",
		"author=bump[bot]":           "c",
		"conclusion=error":           "",
		"commit=ABCD":                "c",
		"commit=0001&author=71":      "",
		"conclusion=failure":         "b",
		"since=2026-03-03":           "c b",
		"until=2026-03-02":           "b a",
		"until=2026-03-02+11:59":     "a",
		"since=2026-03-03T01:00:01Z": "c",
		"since=1h":                   "",
		"until=1h&host=&format=csv":  "c b a",

		"since=2026-03-03T02:00:00%2B01:00":                       "c b",
		"repository=https://git.example.test/acme2/app/pull/3":    "c",
		"repository=git@git.example.test:acme2/app.git&since=99w": "c",
	} {
		q, err := ParseQuery(must.Get(url.ParseQuery(query)))
		must.Do(t, err)
		if strings.Contains(query, "99w") {
			must.Equal(t, "99 weeks", time.Since(q.Since).Round(time.Hour), 99*7*24*time.Hour)
			q.Since = time.Time{}
		}
		r.expect(q, want)
	}
}

// Each of these would otherwise find nothing, and pass for a "no".
func TestAQuestionThatCannotBeAnsweredIsRefused(t *testing.T) {
	for query, want := range map[string]string{
		"hots=a.test":                       "hots: there is no such filter",
		"host=a.test&host=b.test":           "host: it is given 2 times",
		"host=a.test,b.test":                "not one host",
		"host=a*.test":                      "not one host",
		"host=*":                            "not one host",
		"host=https://":                     "not one host",
		"host=192.0.2.0/24":                 "is a network",
		"package=a@^1.2":                    "range of versions",
		"package=a>=1":                      "range of versions",
		"package=a~=1.2":                    "range of versions",
		"package=a@1.x":                     "range of versions",
		"package=a@1.*":                     "range of versions",
		"package=gem:rails@7":               "starts with no preset",
		"package=a,b":                       "not a package",
		"package=npm:":                      "not a package",
		"package=a@1&version=2":             "has a version already",
		"version=1":                         "needs a package",
		"repository=app":                    "write OWNER/NAME",
		"author=a+b":                        "neither a login nor an id",
		"commit=main":                       "first 4 digits",
		"verdict=failure":                   "is its conclusion",
		"conclusion=denied":                 "is none of",
		"kind=odd":                          "is none of",
		"since=yesterday":                   "is not a time",
		"since=7":                           "is not a time",
		"since=2026-02-30":                  "is not a time",
		"since=2026-03-02&until=2026-03-01": "before since",
		"text=a%0Ab":                        "one line",
		"limit=0":                           "from 1 to 10000",
		"limit=10001":                       "from 1 to 10000",
		"cursor=AAAA":                       "not one that a page ended with",
	} {
		_, err := ParseQuery(must.Get(url.ParseQuery(query)))
		must.Fail(t, err, want)
		must.Equal(t, query+" is the asker's mistake", errors.As(err, new(*QueryError)), true)
	}
}

func TestNoRecordSlipsBetweenPages(t *testing.T) {
	r := newRig(t)
	r.add("old", deniedLookup("a.test"))
	want := map[string]bool{"old": true}
	var running []event.Job
	for range 3 {
		running = append(running, r.start(deniedLookup("a.test")))
		want[running[len(running)-1].ID] = true
	}
	for q := (Query{Host: "a.test", Limit: 1}); ; {
		page := r.search(q)
		must.Equal(t, "the page's job is due", len(page.Rows) == 1 && want[page.Rows[0].Job], true)
		delete(want, page.Rows[0].Job)
		for _, job := range running {
			must.Get(r.ledger.Seal(t.Context(), job, "stopped"))
		}
		if q.Cursor = page.Next; q.Cursor == "" {
			break
		}
	}
	must.Equal(t, "jobs left out", len(want), 0)
}

// FuzzParseQuery also checks that the index's way to a host or a package is open for whatever matches it.
func FuzzParseQuery(f *testing.F) {
	f.Add("https://Bücher.test.:8/", "pip:a_b==1.0", "a-b", "1")
	f.Add("*.a.test", "r.test/a:1@sha256:ab", "x/a", "sha256:abc")
	f.Add("a", "s:1", "s", "")
	f.Add("a", "s", "ſ", "1")
	f.Add("[::1]:2", "@a/*", "@a/b", "1:2-3+b1")
	f.Fuzz(func(t *testing.T, host, spec, name, version string) {
		if p, err := parseHostPattern(host); err == nil && !p.keys().has(hostKey(p.host)) {
			t.Errorf("%q does not match itself", host)
		}
		_, _ = ParseQuery(url.Values{"repository": {host}, "since": {spec}, "cursor": {name}})
		p, err := parsePackage(spec, "")
		if err != nil || !utf8.ValidString(name+" "+version) || strings.Contains(name+version, separator) {
			return
		}
		keys, terms := p.spans()
		for _, kind := range preset.Kinds {
			u := PackageUse{Preset: string(kind), Name: name, Version: version}
			key := packageKey(u)
			indexed := slices.ContainsFunc(packageTerms(key, u), func(term string) bool {
				return slices.ContainsFunc(terms, func(s span) bool { return s.has(term) })
			})
			if matches, _ := p.match(u); matches && (!indexed || !slices.ContainsFunc(keys, func(s span) bool { return s.has(key) })) {
				t.Errorf("%q matches %v, and the index would not find it", spec, u)
			}
		}
	})
}
