package egress

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const (
	moduleZip = "GET https://allowed.test/example.test/lib/@v/v1.2.3.zip"
	storedZip = "https://files.cdn.test/blob?signature=1"
)

// redirectingRegistry is a Go proxy that keeps its files under another name.
func redirectingRegistry(t *testing.T, rules string, adjust ...func(*Config)) *rig {
	r := newRig(t, rules, adjust...)
	r.web.Mux.Handle("allowed.test/example.test/", http.RedirectHandler(storedZip, http.StatusFound))
	r.echo("files.cdn.test/blob")
	return r
}

func goPreset(c *Config) {
	c.Registries = []preset.Registry{{Kind: preset.Go, Address: must.Get(preset.ParseAddress("https://allowed.test"))}}
}

func pinning(names ...string) func(*Config) {
	return func(c *Config) {
		c.Pins = policy.Pins{}
		for _, name := range names {
			c.Pins[must.Get(policy.ParseHost(name))] = netip.MustParseAddrPort("10.0.0.1:0")
		}
	}
}

func TestB6APresetFollowsARedirectToThatURLAlone(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		r := redirectingRegistry(t, "", goPreset, bound("files.cdn.test GET /**"))
		g := r.guest(http2)
		must.Equal(t, "the storage name resolves beforehand", r.lookup("files.cdn.test").IsValid(), false)
		must.Equal(t, "the redirect", g.do(moduleZip).header.Get("Location"), storedZip)
		file := g.do("GET "+storedZip, "Authorization: Bearer the-jobs", "X-Data: the-jobs")
		must.Equal(t, "the file", file.verdict, "200")
		must.Lack(t, file.body, "Authorization", "the-jobs")
		r.arrived()

		for request, want := range map[string]string{
			"GET https://files.cdn.test/blob?signature=2": "not_linked", "GET https://files.cdn.test/other": "not_linked", "PUT " + storedZip: "read_only",
			"GET https://files.cdn.test:8443/blob?signature=1": "broken", "GET http://files.cdn.test/blob?signature=1": "broken",
			strings.Replace(moduleZip, "GET", "PUT", 1): "read_only",
		} {
			must.Equal(t, request, g.do(request).verdict, want)
		}
		must.Equal(t, "what arrived", r.arrived(), "")
		var packages []string
		for _, e := range r.events.All() {
			if p := e.Package; p != nil {
				packages = append(packages, fmt.Sprint(p.Preset, " ", p.Name, " ", p.Version))
			}
		}
		must.Equal(t, "packages", fmt.Sprint(packages), "[go example.test/lib v1.2.3]")
		r.expect("the link", func(e event.Event) bool { return e.Request != nil && e.Request.Link && e.Request.Stripped })
	})
}

func TestB6UnderARuleARedirectGrantsNothing(t *testing.T) {
	r := redirectingRegistry(t, "", inspecting("allowed.test GET"))
	must.Equal(t, "the redirect", r.guest(true).do(moduleZip).header.Get("Location"), storedZip)
	must.Contain(t, r.guest(true).do("GET "+storedZip).body, "does not resolve")
	r.expect("the missing host", func(e event.Event) bool { return e.Denial() == event.ReasonNoRule && e.Lookup.Host == "files.cdn.test" })

	r = redirectingRegistry(t, "", inspecting("allowed.test GET", "files.cdn.test GET"))
	must.Equal(t, "with both listed", r.guest(true).do("GET "+r.guest(true).do(moduleZip).header.Get("Location")).verdict, "200")
}

func TestA10ALinkIsAddressChecked(t *testing.T) {
	for name, c := range map[string]struct {
		pins          []string
		storage, want string
	}{
		"a name that resolves inside":                    {nil, "10.0.0.1", "private_address"},
		"a public registry's link to an operator's name": {[]string{"files.cdn.test"}, public, "private_address"},
		"a private registry's link to one":               {[]string{"files.cdn.test", "allowed.test"}, public, "200"},
	} {
		r := redirectingRegistry(t, "", goPreset, pinning(c.pins...))
		r.resolving(map[string]string{"allowed.test": public, "files.cdn.test": c.storage})
		must.Equal(t, "the redirect", r.guest(true).do(moduleZip).verdict, "302")
		must.Equal(t, name, r.guest(true).do("GET "+storedZip).verdict, c.want)
		must.Equal(t, name+" was reached", strings.Contains(r.arrived(), "files.cdn.test"), c.want == "200")
	}
}

func TestA10APublicRegistrysLinkDoesNotWidenARuleForAPrivateName(t *testing.T) {
	for rule, want := range map[string]string{"files.cdn.test GET /pub/**": "private_address", "files.cdn.test GET /blob": "200"} {
		g := redirectingRegistry(t, "", goPreset, pinning("files.cdn.test"), inspecting(rule)).guest(true)
		must.Equal(t, rule, g.do("GET "+g.do(moduleZip).header.Get("Location")).verdict, want)
	}
}

func TestA13APlainRuleDoesNotWidenAPreset(t *testing.T) {
	must.Equal(t, "beside a plain rule", newRig(t, "allowed.test", goPreset).guest(true).do("PUT https://allowed.test/a").verdict, "read_only")
	must.Equal(t, "beside a request rule", newRig(t, "", goPreset, inspecting("allowed.test PUT")).guest(true).do("PUT https://allowed.test/a").verdict, "200")
}

func TestA14OnlyItsOwnRegistryGetsATokenThatASecretYields(t *testing.T) {
	for tokenFor, want := range map[string]string{"allowed.test": "private", "a.cdn.test": "public", "": "public"} {
		r := newRig(t, "", inspecting("other.test GET"), bound("other.test GET /token"), func(c *Config) {
			c.Registries = []preset.Registry{{Kind: preset.Containers, Address: must.Get(preset.ParseAddress("https://allowed.test"))}}
			if tokenFor != "" {
				c.Credentials[0].TokenFor = must.Get(policy.ParseRule(tokenFor))
			}
		})
		r.web.Mux.HandleFunc("other.test/token", func(w http.ResponseWriter, req *http.Request) {
			_, _ = fmt.Fprintf(w, `{"token": %q}`, map[bool]string{true: "private", false: "public"}[req.Header.Get("Authorization") == "Bearer "+marker])
		})
		r.web.Mux.HandleFunc("allowed.test/v2/", func(w http.ResponseWriter, req *http.Request) {
			if req.Header.Get("Authorization") == "" {
				w.Header().Set("Www-Authenticate", `Bearer realm="https://other.test/token"`)
				w.WriteHeader(http.StatusUnauthorized)
			}
			_, _ = fmt.Fprint(w, req.Header.Get("Authorization"))
		})
		must.Equal(t, "the registry's token with token_for "+tokenFor, r.guest(true).do("GET https://allowed.test/v2/app/manifests/1").body, "Bearer "+want)
		must.Equal(t, "the job can get a private one with token_for "+tokenFor, strings.Contains(r.guest(true).do("GET https://other.test/token").body, "private"), tokenFor == "")
	}
}

func TestA15TheEventLimitCountsAsADenial(t *testing.T) {
	r := newRig(t, "allowed.test", func(c *Config) { c.Limits.Events = 1 })
	r.lookup("allowed.test")
	r.lookup("other.test")
	must.Equal(t, "denials", r.events.Count(func(e event.Event) bool { return e.Denial() != "" }), 1)
}
