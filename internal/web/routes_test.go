package web_test

import (
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web"
)

func hasSafetyHeaders(t *testing.T, path string, h http.Header) {
	t.Helper()
	policy, caching := h.Get("Content-Security-Policy"), "no-store"
	if must.Contain(t, policy, "default-src 'none'", "frame-ancestors 'none'"); !strings.HasPrefix(policy, "sandbox;") {
		must.Contain(t, policy, "script-src 'self';", "require-trusted-types-for 'script'")
	}
	must.Lack(t, policy, "unsafe", "*")
	if !strings.HasPrefix(path, "/api/") && h.Get("ETag") != "" {
		caching = "no-cache"
	}
	for name, want := range map[string]string{
		"X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer", "Cross-Origin-Opener-Policy": "same-origin",
		"Cross-Origin-Resource-Policy": "same-origin", "Cache-Control": caching, "Access-Control-Allow-Origin": "",
	} {
		must.Equal(t, path+": "+name, h.Get(name), want)
	}
}

func TestEveryRouteAnswersAsItsDescriptionSaysAndWithTheSafetyHeaders(t *testing.T) {
	site := start(t, website.Options{})
	operator := site.Bearer(site.Token(store.Operator))
	operator.Client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	described, err := openapi3.NewLoader().LoadFromData(website.Get[json.RawMessage](operator, "/api/v1/openapi.json"))
	must.Do(t, err)
	must.Do(t, described.Validate(t.Context()))
	for _, schema := range described.Components.Schemas {
		schema.Value.AdditionalProperties.Has = new(false)
	}
	ids := []string{busy(site).End(0).ID, asking(site).Seal().ID, site.Add(site.Public, "queued").ID, "none"}
	queries := map[string]string{"lines/search": "?q=e", "artifacts/file": "?index=0", "audit/exposure": "?package=left-pad@1.3.0"}
	manual := string(must.Get(os.ReadFile("../../docs/api.md")))
	for _, route := range web.Routes() {
		name, succeeded := strings.TrimPrefix(strings.TrimPrefix(route.Path, "/api/v1/"), "jobs/{id}/"), false
		for _, id := range ids {
			if name == "stream" && id == ids[2] {
				continue // it would not end
			}
			path := strings.NewReplacer("{id}", id, "{$}", "", "{file...}", "icon.svg").Replace(route.Path) + queries[name]
			reply := operator.Do(route.Method, path, map[string]string{post: `{"policy_hash":"seen"}`}[route.Method])
			hasSafetyHeaders(t, path, reply.Header)
			if succeeded = succeeded || reply.Status < 400; name == route.Path {
				break
			}
			content := described.Paths.Find(route.Path).GetOperation(route.Method).Responses.Default().Value.Content
			if reply.Status < 400 {
				content = described.Paths.Find(route.Path).GetOperation(route.Method).Responses.Status(reply.Status).Value.Content
			}
			if media := content.Get(reply.Header.Get("Content-Type")); media == nil || reply.Status >= 500 {
				t.Errorf("%s: %d, as %s: %.200s", path, reply.Status, reply.Header.Get("Content-Type"), reply.Body)
			} else if value := any(nil); media.Schema != nil {
				must.Do(t, json.Unmarshal([]byte(reply.Body), &value))
				if err := media.Schema.Value.VisitJSON(value); err != nil {
					t.Errorf("%s: %.300s", path, err)
				}
			}
			if !route.Need.AboutJob() {
				break
			}
		}
		must.Equal(t, route.Path+" has worked", succeeded, true)
		if rest, ok := strings.CutPrefix(route.Path, "/api/v1/"); ok {
			must.Contain(t, manual, "`"+route.Method+" "+strings.Replace(rest, "{id}", "ID", 1)+"`")
		}
	}
	for _, path := range []string{"/nothing", "/static/nothing.js", "//jobs", "/api/v1/jobs/x/cancel"} {
		hasSafetyHeaders(t, path, operator.Do(get, path, "").Header)
	}
}
