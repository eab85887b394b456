package audit

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestRecordsWithoutALoginAreGapsOfAQuestionByLogin(t *testing.T) {
	r := newRig(t)
	for i, author := range []event.Account{{ID: 7}, {ID: 8}, {ID: 7, Login: "stranger"}} {
		job := r.job(fmt.Sprint("j", i))
		job.Author = author
		r.addJob(job, bad)
	}
	for q, want := range map[Query]string{
		{Author: "mallory"}:                           "; j1[login_unknown] j0[login_unknown]",
		{Author: "stranger"}:                          "j2 j0; j1[login_unknown]",
		{Author: "8"}:                                 "j1; ",
		{Author: "mallory", Until: epoch}:             "; j0[login_unknown]",
		{Author: "mallory", Repository: "acme/other"}: "; ",
	} {
		result := r.search(q)
		must.Equal(t, fmt.Sprintf("%+v", q), jobsOf(result)+"; "+gapsOf(result.Coverage), want)
	}
	e := must.Get(r.SearchExposure(t.Context(), Query{Package: "bad", Author: "mallory"}))
	must.Equal(t, "exposure", fmt.Sprint(e.Total, e.Coverage.Records, " ", gapsOf(e.Coverage)), "0 2 j1[login_unknown] j0[login_unknown]")
	must.Contain(t, fmt.Sprint(e.Coverage.Reasons), "ask by the id")
}

// asked is a request through a preset. Without a status it has no reply.
func asked(preset, method, path string, status int) []event.Event {
	events := exchange(event.Request{ID: 2, Host: "r.test", Preset: preset, Method: method, Path: path}, 1)
	if events[1].Reply.Status = status; status == 0 {
		return events[:1]
	}
	return events
}

func TestPartsOfAPackageThatCameWithoutItsName(t *testing.T) {
	r := newRig(t)
	blob := "/v2/acme/b%61d/blobs/sha256:" + strings.Repeat("0", 64)
	r.add("blob", asked("containers", http.MethodGet, blob, 307), saved("g", "c"))
	r.add("heir", restored("g", "c"))
	r.add("unanswered", asked("containers", http.MethodGet, blob, 0))
	r.add("nothing", asked("containers", http.MethodHead, blob, 200), asked("containers", http.MethodGet, blob, 404),
		asked("go", http.MethodGet, "/bad/@v/v1.0.0.mod", 200), asked("apt", http.MethodGet, "/dists/bad/InRelease", 200))
	r.add("pull", fetched("containers", "acme/bad", "1.0"), asked("containers", http.MethodGet, blob, 200))
	r.add("source", asked("apt", http.MethodGet, "/pool/b/bad_1.0.orig.tar.xz", 200))
	r.add("lfs", asked("git", http.MethodPost, "/acme/bad.git/info/lfs/objects/batch", 200))
	r.add("path", asked("containers", http.MethodGet, "/v2/%61%61…", 200))
	r.add("name", fetched("apt", "aaa…", "1"))

	r.expect(Query{Package: "bad"}, "lfs? source? pull unanswered? blob?")
	r.expect(Query{Package: "acme/bad:2.0"}, "lfs? pull? unanswered? blob?")
	r.expect(Query{Package: "git:https://r.test/acme/bad"}, "lfs?")
	e := r.exposure("containers:acme/bad@1.0")
	must.Equal(t, "exposed", routes(e), "pull unanswered heir<blob<blob:1? blob")
	must.Equal(t, "an ordinary pull", fmt.Sprint(e.Jobs[0].Packages), "[containers:acme/bad@1.0]")
	must.Equal(t, "gaps", gapsOf(e.Coverage), "name[download_unnamed] path[download_unnamed]")
}

func TestConnectionsThatHideAnAddressOrAName(t *testing.T) {
	r := newRig(t)
	direct := closed(event.Closed{ID: 1, Protocol: event.HTTP, Address: "192.0.2.9:443", BytesUp: 1})
	r.add("direct", opened(1, "a.test", false), direct)
	r.add("proxied", opened(1, "a.test", true), closed(event.Closed{ID: 1, Protocol: event.TLS, BytesUp: 1}))
	r.add("token", opened(1, "a.test", true), exchange(event.Request{ID: 2, Connection: 1, Host: "auth.test"}, 1), direct)
	r.add("opaque", opened(1, "a.test", false), closed(event.Closed{ID: 1, Protocol: event.Opaque, Address: "192.0.2.9:443", BytesUp: 1}))
	for q, want := range map[Query]string{
		{Host: "192.0.2.1"}:                        "token[address_unknown] proxied[address_unknown]",
		{Host: "192.0.2.1", Verdict: event.Denied}: "",
		{Host: "x.test"}:                           "opaque[opaque_connection]",
		{Host: "x.test", Verdict: event.Denied}:    "",
	} {
		if got := gapsOf(r.search(q).Coverage); got != want {
			t.Errorf("%s %s: the gaps are %q, want %q", q.Host, q.Verdict, got, want)
		}
	}
}
