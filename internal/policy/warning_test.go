package policy

import (
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestWarnings(t *testing.T) {
	const resolver, shared, wildcard = "public DNS resolver", "shared storage", "this wildcard"
	for rule, want := range map[string]string{
		"family.cloudflare-dns.com": resolver, "dns.google:853": resolver, "*.dns.nextdns.io": resolver,
		"s3.amazonaws.com": shared, "bucket.s3.eu-west-1.amazonaws.com": shared, "*.cloudfront.net": shared, "acme.github.io": shared,
		"a.blob.core.windows.net": shared, "pastebin.com:443": shared, "*.github.com": shared,
		"*.example.test": wildcard, "*.a.example.test:8443": wildcard, "*:443": "every public host",
		"example.test": "", "example.co.uk": "", "github.com": "", "notpastebin.com": "", "mirror": "",
	} {
		if got := must.Get(ParseRule(rule)).Warning(); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: %q", rule, got)
		}
	}
}

func TestOverrides(t *testing.T) {
	requests := Requests{{Host: must.Get(ParseRule("a.example.test:443"))}, {Host: must.Get(ParseRule("*.b.test"))}}
	for rule, want := range map[string]string{
		"x.b.test": "remove one", "a.example.test:443": "remove one", "a.example.test": "nothing on a.example.test:443,", "*.test": "nothing on a.example.test:443,",
		"b.test": "", "a.example.test:22": "",
	} {
		if got := requests.Overrides(must.Get(ParseRule(rule))); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: %q", rule, got)
		}
	}
}

func TestPatternForMatchesOnePath(t *testing.T) {
	for path, want := range map[string]string{
		"/": "/", "/a/b.zip": "/a/b.zip", "/@s%2fn": "/@s%2fn", "/a[1],/{b}": "/a%5B1%5D%2C/%7Bb%7D",
		"/**": "", "/%2a": "", "/a/../b": "", "a": "", "/" + strings.Repeat("a", 255): "",
	} {
		if got, ok := PatternFor(path); ok != (want != "") || (ok && got.String() != want) {
			t.Errorf("%s: %q, %v", path, got, ok)
		}
	}
}
