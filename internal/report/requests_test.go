package report

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func refused(method, path string, reason event.Reason) event.Event {
	return event.Event{Request: &event.Request{Connection: 1, Host: "api.test", Port: 443, Method: method, Path: path, Verdict: event.Denied, Reason: reason}}
}

func fetched(name, version string) event.Event {
	return event.Event{Package: &event.Package{Preset: "npm", Name: name, Version: version}}
}

var withNPM = event.Event{Access: &event.Access{Registries: []event.Registry{{Preset: "npm", URL: "https://api.test"}}}}

func closed(id int64, protocol event.Protocol) event.Event {
	return event.Event{Closed: &event.Closed{ID: id, Address: "x", Protocol: protocol}}
}

func TestInspectedTrafficIsSummed(t *testing.T) {
	inspected := allowed(1, "api.test")
	inspected.Connection.Inspected = true
	sent := func(id int64, credential string) event.Event {
		return event.Event{Request: &event.Request{
			ID: id, Connection: 1, Host: "api.test", Port: 443, Method: "GET", Path: "/ok", Verdict: event.Allowed, Credential: credential, Stripped: credential == "",
		}}
	}
	r := fold(nil, event.Event{Access: &event.Access{Credentials: []string{"token", "idle"}}}, inspected,
		sent(2, "token"), event.Event{Reply: &event.Reply{ID: 2, Status: 200, Masked: true}},
		sent(3, "token"), event.Event{Reply: &event.Reply{ID: 3, Refused: event.ReasonUpload}}, sent(4, ""),
		refused("PUT", "/a", event.ReasonReadOnly), refused("PUT", "/a", event.ReasonReadOnly),
		fetched("left", "1.0"), fetched("left", "1.0"), closed(1, event.TLS),
		allowed(5, "tls.test"), closed(5, event.TLS), allowed(6, "http.test"), closed(6, event.HTTP),
		event.Event{Finished: &event.Outcome{Conclusion: event.Failure, Cause: event.CauseDenied, Message: "HOSTILE"}})

	must.Contain(t, string(must.Get(json.Marshal(r))),
		`{"host":"api.test","port":443,"verdict":"denied","reason":"read_only","inspected":true,"count":2,`,
		`"verdict":"allowed","reason":"rule","inspected":true,"count":1,"bytes_up":0,"bytes_down":0,"requests":3}`, `"unseen":true`,
		`"packages":[{"preset":"npm","name":"left","version":"1.0"}]`,
		`"credentials":[{"name":"token","requests":2,"masked":1},{"name":"idle","requests":0}]`,
		`"method":"GET","path":"/ok","reason":"upload_limit","count":1}`)
	const rule = `- {host: "api.test", methods: [PUT], paths: ["/a"]}`
	check := r.Check(Context{})
	must.Contain(t, check.Summary, "`api.test:443` | allowed and inspected (3 requests) |", "`tls.test:443` | allowed, not seen into |", "`http.test:443` | allowed |",
		"| `PUT api.test:443/a` | a preset only downloads | 2 |", rule, "token was added to 2 requests", "1 package fetched", "left out of 1 request")
	must.Contain(t, check.Text, "npm left 1.0")
	must.Equal(t, "title", check.Title, headlines[event.CauseDenied])
	must.Equal(t, "unseen", r.Unseen(), "passed through, not seen into: tls.test:443")
	must.Contain(t, strings.Join(r.Used(), "\n"), "packages fetched: npm left 1.0", "credential token")
	must.Contain(t, r.Troubles()[1], "PUT api.test:443/a was refused: a preset only downloads", rule)
	must.Equal(t, "troubles", len(r.Troubles()), 3)
}

func TestTheSuggestedRuleAllowsThatRequestAlone(t *testing.T) {
	for path, suggested := range map[string]bool{"/a/b.zip": true, `/"],x:[`: true, "/caf\u00e9\u202e": true, "/**": false, "/a/../b": false, "/" + strings.Repeat("a", 300): false} {
		lines := fold(nil, refused("POST", path, event.ReasonPath)).AllowLines()
		if must.Equal(t, "a rule for "+path, lines != "", suggested); lines == "" {
			continue
		}
		text := "jobs:\n a:\n  steps: [{run: x}]\n  " + strings.ReplaceAll(lines, "\n", "\n  ")
		rules := must.Get(jobfile.Parse(jobfile.Name, []byte(text), jobfile.Limits{Size: units.MiB, Jobs: 1})).Jobs[0].Rights.Requests
		must.Equal(t, path, fmt.Sprintln(len(rules), rules[0].Judge("POST", path), rules[0].Judge("PUT", path), rules[0].Judge("POST", path+"x")), "1 rule method_not_allowed path_not_allowed\n")
	}
	must.Equal(t, "what no rule allows", fold(nil, refused("GET", "/", event.ReasonUpgrade), refused("TRACE", "/", event.ReasonMethod), refused("get", "/", event.ReasonMethod)).AllowLines(), "")
}

func TestAJobCannotGrowItsReportWithRequests(t *testing.T) {
	r := New(nil)
	for i := range maxPackages + 7 {
		r.Add(refused("GET", fmt.Sprint("/", i), event.ReasonUpgrade))
		r.Add(fetched(fmt.Sprint(i), "1"))
	}
	must.Equal(t, "kept", fmt.Sprint(len(r.Refused), r.MoreRefused, len(r.Packages), r.MorePackages, len(r.Egress), r.Egress[0].Count), "1000 19007 20000 7 1 20007")
	news := r.Since(fold(nil, withNPM))
	must.Equal(t, "news", fmt.Sprint(len(news.Packages), news.More), "200 19800")
	r.Add(withNPM)
	must.Equal(t, "new since a list that was cut", len(fold(nil, fetched("other", "1")).Since(r).Packages), 0)
}

func TestNews(t *testing.T) {
	reached := func(host string, port uint16) []event.Event {
		c := allowed(1, host)
		c.Connection.Port = port
		return []event.Event{c, closed(1, event.TLS)}
	}
	then := fold(nil, append(reached("old.test", 80), withNPM, fetched("same", "1"), fetched("bumped", "1"), denied("tried.test", event.ReasonNoRule), denied("opened.test", event.ReasonNoRule))...)
	now := fold(nil, denied("tried.test", event.ReasonNoRule), denied("evil.test", event.ReasonNoRule), refused("PUT", "/", event.ReasonMethod),
		fetched("same", "1"), fetched("bumped", "2"), fetched("fresh", "1"), event.Event{Package: &event.Package{Preset: "go", Name: "unseen-then"}})
	for _, events := range [][]event.Event{reached("old.test", 443), reached("old.test", 22), reached("opened.test", 443), reached("api.test", 443)} {
		now.Add(events[0])
		now.Add(events[1])
	}
	must.Equal(t, "news", strings.Join(new(now.Since(then)).Lines(), "; "),
		"host api.test; host old.test:22; host opened.test; package npm fresh 1; version npm bumped 2 (was 1); host evil.test (denied)")
}
