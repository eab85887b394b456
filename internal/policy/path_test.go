package policy

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"
	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func pathRule(patterns ...string) RequestRule {
	r := RequestRule{Host: Everything}
	for _, p := range patterns {
		r.Paths = append(r.Paths, must.Get(ParsePathPattern(p)))
	}
	return r
}

func TestPathPatterns(t *testing.T) {
	for pattern, paths := range map[string]struct{ in, out string }{
		"/pub/**":       {"/pub /pub/ /pub/a /pub/a/b/ /p%75b/a /pub/@s%2fn /pub/.a /pub/a..b /pub/100%25", "/ /public /PUB/a /a/pub/b /pub%2fa"},
		"/pub/*":        {"/pub/a /pub/", "/pub /pub/a/b /pub/a%2fb /pub/a/"},
		"/**/*.zip":     {"/a.zip /a/b/c.zip", "/a.ZIP /a.zip/b /a.zip%2fb"},
		"/@acme%2f*":    {"/@acme%2fa /%40acme%2Fa", "/@acme/a /@acme%2fa/b /@acme%2fa%2fb"},
		"/":             {"/", "/a"},
		"/café/a*b*c/x": {"/caf%C3%A9/abc/x /café/a-b-bc/x", "/cafe/abc/x /café/ab/c/x"},
	} {
		for p := range strings.FieldsSeq(paths.in) {
			must.Equal(t, pattern+" on "+p, pathRule(pattern).Judge("GET", p), event.ReasonRule)
		}
		for p := range strings.FieldsSeq(paths.out) {
			must.Equal(t, pattern+" on "+p, pathRule(pattern).Judge("GET", p), event.ReasonPath)
		}
	}
}

var ambiguous = strings.Fields(`/pub/../a /pub/./a /pub/.. /pub/%2e%2e/a /pub/.%2E/a /pub/..%2fa /pub/a%2f..%2f..%2fb //pub/a /pub//a /pub/%2fa /pub/..;/a /pub/..%20/a
	/pub/..\a /pub/..%5ca /pub/%252e%252e/a /pub/%25u002e /pub/a%00 /pub/a%0d%0a /pub/%c0%ae%c0%ae/a /pub/%ef%bc%8e%ef%bc%8e/a /pub/a;.zip /pub/a%3f.zip /pub/a%23.zip /pub/%zz pub/a *`)

func TestAmbiguousPathsAreRefused(t *testing.T) {
	for _, p := range append(ambiguous, "", "/pub/"+strings.Repeat("a", maxPath)) {
		must.Equal(t, p, pathRule("/**").Judge("GET", p), event.ReasonAmbiguousPath)
	}
}

func TestMistakenPatternsNameTheirFix(t *testing.T) {
	for pattern, want := range map[string]string{
		"pub/**": "start it with a slash", "": "start it with a slash", "https://a.example.test/pub": "only the path", "/pub?a=1": "queries are not matched",
		"/pub**": "stands alone", "/{a,b}/**": "only wildcards", "/a, /b": "its own item", "/a/../b": "only dots", "/a//b": "two slashes", "/a%2A": "literal star",
	} {
		_, err := ParsePathPattern(pattern)
		must.Fail(t, err, want)
	}
}

// quirks are what servers and front ends are known to do to a path, in some order, before they look for it.
var quirks = []func(string) string{
	decodeLeniently,
	func(p string) string { return strings.ReplaceAll(p, `\`, "/") },
	func(p string) string { return regexp.MustCompile(`;[^/]*`).ReplaceAllString(p, "") },
	func(p string) string { return p[:strings.IndexAny(p+"?", "?#\x00")] },
	func(p string) string { return regexp.MustCompile(`(/\.\.?)[. ]*(/|$)`).ReplaceAllString(p, "$1$2") },
	norm.NFKC.String,
	path.Clean,
}

var anyEscape = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)

func decodeLeniently(p string) string {
	return anyEscape.ReplaceAllStringFunc(p, func(e string) string { return must.Get(url.PathUnescape(e)) })
}

// checkStaysInside is independent of ParsePath: it does to the path what a server might, and looks where that ends up.
func checkStaysInside(t rapid.TB, raw string, server []byte) {
	found := raw
	for _, quirk := range server {
		found = quirks[int(quirk)%len(quirks)](found)
	}
	found = path.Clean(decodeLeniently(found))
	for pattern, inside := range map[string]*regexp.Regexp{"/pub/**": underPub, "/pub/*.zip": zipInPub} {
		if pathRule(pattern).Judge("GET", raw) == event.ReasonRule && !inside.MatchString(found) {
			t.Fatalf("%s allows %q, which a server can read as %q", pattern, raw, found)
		}
	}
}

var underPub, zipInPub = regexp.MustCompile(`^/pub(/|$)`), regexp.MustCompile(`^/pub/[^/]*\.zip$`)

func FuzzPathRule(f *testing.F) {
	for _, p := range append(ambiguous, "/pub/a.zip", "/PUB/a.zip", "/pub%2fa.zip", "/pub/a%2fb.zip", "/pub/@s%2fn") {
		f.Add(p, []byte{0, 5, 1, 2, 3, 4})
	}
	f.Fuzz(func(t *testing.T, raw string, server []byte) { checkStaysInside(t, raw, server[:min(len(server), 8)]) })
}

// Random bytes seldom spell a way out, so this one builds paths from the pieces of such ways.
func TestPathRulesHoldForEveryServer(t *testing.T) {
	piece := rapid.SampledFrom(strings.Split(`/|/|/|//|%2f|%2F|%252f|\|%5c|.|..|..|/../|%2e|%2E%2e|%252e%252e|．．|／|;|%3b|%3f|%00| |%20|pub|PUB|Pub|a|.zip|.ZIP|%|%25`, "|"))
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			raw := rapid.SampledFrom([]string{"/pub/", "/pub/", "/pub", "/"}).Draw(t, "start") + strings.Join(rapid.SliceOfN(piece, 0, 4).Draw(t, "pieces"), "")
			server := rapid.SliceOfN(rapid.ByteMax(byte(len(quirks)-1)), 0, 4).Draw(t, "server")
			checkStaysInside(t, raw, server)
			checkStaysInside(t, raw+".zip", server)
		}
	})
}

func TestWildcardsAgreeWithARegularExpression(t *testing.T) {
	parts := func(t *rapid.T, choices ...string) string {
		return "/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(choices), 1, 5).Draw(t, "parts"), "/")
	}
	rapid.Check(t, func(t *rapid.T) {
		pattern := parts(t, "**", "*", "a", "a*", "*b", "a*a*b")
		oracle := regexp.MustCompile("^" + strings.NewReplacer("/**", "(/[^/]*)*", "*", "[^/]*").Replace(pattern) + "$")
		for range 20 {
			if p := parts(t, "a", "b", "ab", "aab", "aba"); (pathRule(pattern).Judge("GET", p) == event.ReasonRule) != oracle.MatchString(p) {
				t.Fatalf("%s on %s", pattern, p)
			}
		}
	})
}

func TestRequestRulesUnderACeiling(t *testing.T) {
	rule := func(host string) RequestRule {
		return RequestRule{Host: must.Get(ParseRule(host)), Methods: []Method{"GET"}, Paths: pathRule("/a/**").Paths}
	}
	granted, narrowed := Requests{rule("*.example.test"), rule("other.test"), rule("a.example.test")}.Under(Policy{must.Get(ParseRule("a.example.test"))})
	must.Equal(t, "granted", fmt.Sprint(granted), `[{host: "a.example.test", methods: [GET], paths: ["/a/**"]}]`)
	must.Equal(t, "narrowed", narrowed.String(), "*.example.test, other.test")

	var stored Requests
	must.Do(t, json.Unmarshal(must.Get(json.Marshal(granted)), &stored))
	for p, want := range map[string]event.Reason{"/a/b": event.ReasonRule, "/b": event.ReasonPath} {
		_, reason := stored.Judge("GET", p)
		must.Equal(t, "a stored rule on "+p, reason, want)
	}
}
