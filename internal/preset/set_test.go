package preset

import (
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// downloads are paths under a registry's address, each with the package that it is, if any.
var downloads = map[Kind]map[string]string{
	Go: {
		"/example.test/m/@v/list":                                    "",
		"/example.test/m/@latest":                                    "",
		"/example.test/m/@v/main.info":                               "",
		"/example.test/m/@v/v1.0.0.mod":                              "",
		"/example.test/!acme/m/v2/@v/v2.0.0-!r!c1.zip":               "example.test/Acme/m/v2 v2.0.0-RC1",
		"/example.test/%21a/@v/v3.0.0+incompatible.zip":              "example.test/A v3.0.0+incompatible",
		"/example.test/toolchain/@v/v0.0.1-go1.26.0.linux-amd64.zip": "example.test/toolchain v0.0.1-go1.26.0.linux-amd64",
		"/sumdb/sum.example.test/supported":                          "",
		"/sumdb/sum.example.test/latest":                             "",
		"/sumdb/sum.example.test/lookup/example.test/!m@v1.0.0":      "",
		"/sumdb/sum.example.test/tile/8/0/x123/456.p/17":             "",
		"/lookup/example.test/m@v1.0.0":                              "",
		"/tile/8/1/003":                                              "",
	},
	NPM: {
		"/left":                                "",
		"/@acme%2flib":                         "",
		"/@acme%2Flib":                         "",
		"/%40acme/lib":                         "",
		"/left/latest":                         "",
		"/@acme/lib/1.0.0":                     "",
		"/-/npm/v1/keys":                       "",
		"/-/package/@acme%2flib/dist-tags":     "",
		"/-/npm/v1/attestations/left@1.0.0":    "",
		"/left-2/-/left-2-1.0.0-rc.1.tgz":      "left-2 1.0.0-rc.1",
		"/JSONish/-/JSONish-1.0.0.tgz":         "JSONish 1.0.0",
		"/@acme/lib/-/lib-1.0.0.tgz":           "@acme/lib 1.0.0",
		"/@acme%2flib/-/lib-1.0.0.tgz":         "@acme/lib 1.0.0",
		"/@acme/lib/-/@acme/lib-1.0.0.tgz":     "@acme/lib 1.0.0",
		"/download/@acme/lib/1.0.0/" + sha1Hex: "@acme/lib 1.0.0",
	},
	Pip: {
		"/":                                   "",
		"/my-lib/":                            "",
		"/My.Lib":                             "",
		"/my-lib/My_Lib-1.0-py3-none-any.whl": "my-lib 1.0",
		"/my-lib/my_lib-1.0-py3-none-any.whl.metadata": "",
		"/my-lib/my_lib-1.0%2Bcpu-1-cp3-abi3-any.whl":  "my-lib 1.0+cpu",
		"/lib-2to3/lib-2to3-1.0-beta.tar.gz":           "lib-2to3 1.0-beta",
	},
	Cargo: {"/config.json": "", "/1/a": "", "/2/ab": "", "/3/a/abc": "", "/my/_c/my_crate": ""},
	Apt: {
		"/dists/stable/InRelease":                                                             "",
		"/dists/stable/updates/Release.gpg":                                                   "",
		"/dists/stable/main/binary-amd64/Packages.xz":                                         "",
		"/dists/stable/main/binary-amd64/by-hash/SHA256/" + sha256Hex:                         "",
		"/dists/stable/main/binary-amd64/Packages.diff/Index":                                 "",
		"/dists/stable/main/source/Sources.diff/T-2026-01-02-0204.10-F-2026-01-01-0204.10.gz": "",
		"/dists/stable/main/i18n/Translation-pt_BR.bz2":                                       "",
		"/dists/stable/main/dep11/icons-64x64%402.tar.gz":                                     "",
		"/dists/stable/main/cnf/Commands-amd64.xz":                                            "",
		"/dists/stable/Contents-amd64.gz":                                                     "",
		"/Packages":                                                                           "",
		"/en.gz":                                                                              "",
		"/pool/main/g/g%2b%2b/g%2b%2b_1.2%7erc1-1%2bb1_amd64.deb":                             "g++ 1.2~rc1-1+b1",
		"/amd64/tool_2%253a1.0_all.deb":                                                       "tool 2:1.0",
		"/pool/main/t/tool/tool_1.0-1.dsc":                                                    "tool 1.0-1",
		"/pool/main/t/tool/tool_1.0.orig.tar.gz":                                              "",
	},
	Containers: {
		"/v2/":                       "",
		"/v2/acme/app/manifests/1.0": "acme/app 1.0",
		"/v2/a/blobs/manifests/sha256:" + sha256Hex:                                         "a/blobs sha256:" + sha256Hex,
		"/v2/acme/app/blobs/sha256:" + sha256Hex:                                            "",
		"/v2/acme/app/tags/list?last=1.0&n=50":                                              "",
		"/v2/app/referrers/sha256:" + sha256Hex + "?artifactType=application%2Fspdx%2Bjson": "",
	},
	Git: {"/info/refs?service=git-upload-pack": "", ".git/info/refs?service=git-upload-pack": ""},
}

func eachDownload(t *testing.T, check func(t *testing.T, w *world, kind Kind, url, release string)) {
	for _, kind := range Kinds {
		t.Run(string(kind), func(t *testing.T) {
			for _, base := range []string{reg, reg + ":8443/mirror/api/repo"} {
				if kind == Git {
					base += "/acme/lib"
				}
				for path, release := range downloads[kind] {
					check(t, newWorld(t, string(kind)+" "+base), kind, base+path, release)
				}
			}
		})
	}
}

func TestA13DownloadsGoOutAsTheyCame(t *testing.T) {
	eachDownload(t, func(t *testing.T, w *world, kind Kind, url, release string) {
		for _, method := range []string{http.MethodGet, http.MethodHead} {
			got := w.do(request(t, method, url))
			if s := got.last; got.reason != allowed || s.url != url || s.Method != method || s.Link || s.Anonymous || s.release() != release {
				t.Errorf("%s %s: %s, sent %+v, package %q; want package %q", method, url, got.reason, s, s.release(), release)
			} else if release != "" && s.Package.Preset != string(kind) {
				t.Errorf("%s is a package of %q", url, s.Package.Preset)
			}
		}
	})
}

func TestA13NoDownloadTakesAnotherMethodQueryOrServer(t *testing.T) {
	eachDownload(t, func(t *testing.T, w *world, _ Kind, url, _ string) {
		for _, method := range []string{"PUT", "POST", "PATCH", "DELETE", "OPTIONS", "get"} {
			if got := w.do(request(t, method, url)); got.reason != readOnly {
				t.Errorf("%s %s: %s", method, url, got.reason)
			}
		}
		joint := "?"
		if strings.Contains(url, "?") {
			joint = "&"
		}
		w.wantRefused(notDownload, url+joint+"token=secret", "http"+url[len("https"):], strings.Replace(url, "registry.", "other.", 1))
		if strings.Contains(url, "/mirror/") {
			w.wantRefused(notDownload, strings.Replace(url, "/repo", "/repo2", 1), strings.Replace(url, "/mirror", "/Mirror", 1), strings.Replace(url, "8443", "8444", 1))
			w.wantRefused(ambiguous, strings.Replace(url, "/repo", "/repo/../repo", 1), strings.Replace(url, "/repo", "//repo", 1))
		}
	})
}

func TestA13PublishingAndOtherPathsAreRefused(t *testing.T) {
	for _, c := range []struct {
		registry, request string
		want              event.Reason
	}{
		{"go /go", "PUT /go/example.test/m/@v/v1.0.0.zip", readOnly},
		{"go /go", "GET /go/example.test/M/@v/list", notDownload},
		{"go /go", "GET /go/example.test/m/@v/main.zip", notDownload},
		{"go /go", "GET /go/example.test/m/@v/v1.0.0.txt", notDownload},
		{"go /go", "GET /go/example.test/" + strings.Repeat("m", maxName) + "/@latest", notDownload},
		{"go /go", "GET /go/sumdb/10.0.0.1/latest", notDownload},
		{"go /go", "GET /go/sumdb/sum.example.test/other", notDownload},
		{"npm ", "PUT /-/user/org.couchdb.user:me", readOnly},
		{"npm ", "POST /-/npm/v1/security/advisories/bulk", readOnly},
		{"npm ", "GET /left?write=true", readOnly},
		{"npm ", "GET /-/whoami", readOnly},
		{"npm ", "GET /-/npm/v1/tokens", readOnly},
		{"npm ", "GET /-/v1/search", notDownload},
		{"npm ", "GET /left/-/right-1.0.0.tgz", notDownload},
		{"npm ", "GET /left/-rev/1", notDownload},
		{"npm /npm", "GET /npm/..%2fadmin", ambiguous},
		{"pip /simple", "POST /legacy/", readOnly},
		{"pip /simple", "GET /account/login/", notDownload},
		{"pip /simple", "GET /simple/lib/json", notDownload},
		{"pip /simple", "GET /simple/lib/other-1.0.tar.gz", notDownload},
		{"pip /simple", "GET /simple/lib/lib-1.0.tar.gz/x", notDownload},
		{"cargo /index", "PUT /api/v1/crates/new", readOnly},
		{"cargo /index", "GET /index/aa/bb/serde", notDownload},
		{"cargo /index", "GET /api/v1/crates/serde/1.0.0/download", notDownload},
		{"apt /debian", "PUT /debian/incoming/a_1_all.deb", readOnly},
		{"apt /debian", "GET /debian/dists/stable/secret", notDownload},
		{"apt /debian", "GET /debian/a=b/InRelease", notDownload},
		{"apt /debian", "GET /debian/./../InRelease", ambiguous},
		{"apt /debian", "GET /debian/%252e%252e/a_1%253a1_all.deb", ambiguous},
		{"containers ", "POST /v2/app/blobs/uploads/?mount=x", readOnly},
		{"containers ", "GET /v2/app/blobs/uploads/1", readOnly},
		{"containers ", "GET /v2/_catalog", notDownload},
		{"containers ", "GET /token?scope=repository:app:push", notDownload},
		{"containers ", "GET /v2/app/blobs/secret", notDownload},
		{"containers ", "GET /v2/app/tags/list?n=secret", notDownload},
		{"containers ", "GET /v2/app/tags/list?n=1&n=secret", notDownload},
		{"containers ", "GET /v2/app:push,pull/tags/list", notDownload},
		{"containers /team", "GET /v2/team2/app/tags/list", notDownload},
		{"containers /v2/team", "GET /v2/app/tags/list", notDownload},
		{"git /acme/lib", "GET /acme/lib.git/info/refs?service=git-receive-pack", readOnly},
		{"git /acme/lib", "POST /acme/lib.git/git-receive-pack", readOnly},
		{"git /acme/lib", "POST /acme/other.git/git-receive-pack", readOnly},
		{"git /acme/lib", "POST /acme/lib.git/info/lfs/locks", readOnly},
		{"git /acme/lib", "POST /acme/other.git/git-upload-pack", notDownload},
		{"git /acme/lib", "GET /acme/lib.wiki.git/info/refs?service=git-upload-pack", notDownload},
		{"git /acme/lib", "GET /acme/lib/sub/info/refs?service=git-upload-pack", notDownload},
		{"git /acme/lib", "GET /acme/lib/info/refs", notDownload},
		{"git /acme/lib", "GET /acme/lib/issues", notDownload},
	} {
		kind, base, _ := strings.Cut(c.registry, " ")
		method, path, _ := strings.Cut(c.request, " ")
		f := newWorld(t, kind+" "+reg+base).set.Admit(request(t, method, reg+path))
		if f.Reason != c.want || f.Registry.Kind != Kind(kind) {
			t.Errorf("%s: %s: %s by %q, want %s", c.registry, c.request, f.Reason, f.Registry.Kind, c.want)
		}
	}
}

func TestA13NothingThatTheJobMadeUpIsInAHeader(t *testing.T) {
	eachDownload(t, func(t *testing.T, w *world, _ Kind, url, _ string) {
		r := request(t, http.MethodGet, url)
		for _, name := range strings.Fields(`Authorization Proxy-Authorization Cookie X-Api-Key Private-Token Npm-Otp Referer User-Agent Accept
			Accept-Encoding Cache-Control Range If-Range If-None-Match If-Modified-Since Git-Protocol Content-Type X-Http-Method-Override`) {
			r.Header[name] = []string{"secret", "*/*;secret, gzip;q=secret, no-cache;secret"}
		}
		r.Body, r.Length = strings.NewReader("secret"), 6
		for _, s := range w.do(r).sent {
			var all strings.Builder
			if err := s.Header.Write(&all); err != nil || strings.Contains(all.String()+s.body, "secret") {
				t.Errorf("%s went out with %v and %q", url, s.Header, s.body)
			}
		}
	})
}

func TestHeadersThatDownloadsNeedGoOut(t *testing.T) {
	const date, file = "Mon, 02 Jan 2006 15:04:05 GMT", reg + "/a/-/a-1.0.0.tgz"
	for _, c := range []struct {
		url      string
		in, want []string
	}{
		{file, []string{"Range: bytes=5-", "If-Range: " + date}, []string{"Range: bytes=5-", "If-Range: " + date}},
		{file, []string{"Range: bytes=-100", "Accept-Encoding: gzip,x"}, []string{"Range: bytes=-100", "Accept-Encoding: gzip"}},
		{file, []string{"Range: bytes=5-", `If-Range: "tag"`}, nil},
		{file, []string{"Range: bytes=1-2,3-4"}, nil},
		{file, []string{"If-Modified-Since: " + date}, []string{"If-Modified-Since: " + date}},
		{file, []string{"If-Modified-Since: " + date, `If-None-Match: "tag"`}, nil},
		{reg + "/a", []string{"Range: bytes=5-", "If-Modified-Since: " + date, "Accept-Encoding: br"}, []string{"Accept-Encoding: gzip"}},
		{reg + "/a", []string{"Accept: application/vnd.npm.install-v1+json; q=1.0, application/json; q=0.8", "Accept: */*, */*"},
			[]string{"Accept: application/vnd.npm.install-v1+json;q=1.0, application/json;q=0.8, */*", "Accept-Encoding: gzip"}},
	} {
		got := newWorld(t, "npm "+reg).get(c.url, c.in...).last
		if want := header(append(c.want, "User-Agent: firebreak")...); !reflect.DeepEqual(got.Header, want) || got.Plain != (c.url != file) {
			t.Errorf("%q went out as %v, plain %t; want %v", c.in, got.Header, got.Plain, want)
		}
	}
}

func TestTheGuestGetsNoCookie(t *testing.T) {
	w := newWorld(t, "npm "+reg)
	w.serve(reg+"/a", http.StatusOK, "{}", "Set-Cookie: session=1", "Etag: 1")
	if got := w.get(reg + "/a").header; got.Get("Set-Cookie") != "" || got.Get("Etag") != "1" {
		t.Errorf("the guest got %v", got)
	}
}

func TestSomePathsAreRespelt(t *testing.T) {
	for _, c := range [][3]string{
		{"apt " + reg + "/flat", "/flat/./InRelease", "/flat/InRelease"},
		{"apt " + reg + "/flat", "/flat/././a_1_all.deb", "/flat/a_1_all.deb"},
		{"containers " + reg, "/v2/app/manifests/1?ns=secret.example.test", "/v2/app/manifests/1"},
		{"containers " + reg + "/team", "/v2/team/app/manifests/1", "/v2/team/app/manifests/1"},
		{"containers " + reg + "/v2/team", "/v2/team/app/manifests/1", "/v2/team/app/manifests/1"},
	} {
		if got := newWorld(t, c[0]).get(reg + c[1]); got.last.url != reg+c[2] {
			t.Errorf("%s: %s, sent as %q", c[1], got.reason, got.last.url)
		}
	}
}

func TestPresetsShareAHost(t *testing.T) {
	w := newWorld(t, "npm "+reg, "pip "+reg+"/simple", "cargo "+reg, "containers "+reg, "go "+reg, "apt "+reg, "git "+reg+"/acme/lib")
	w.serve(reg+"/simple/lib/", http.StatusOK, `<a href="/files/lib-1.0.zip">`)
	w.get(reg + "/simple/lib/")
	for path, want := range map[string]Kind{
		"/left": NPM, "/left/latest": NPM, "/simple/lib": Pip, "/files/lib-1.0.zip": Pip, "/config.json": Cargo, "/2/ab": Cargo, "/v2/": Containers,
		"/example.test/@latest": Go, "/dists/a/InRelease": Apt, "/acme/lib/info/refs?service=git-upload-pack": Git,
		// These are packages of npm's, whatever else they look like.
		"/latest": NPM, "/ms": NPM, "/qs": NPM,
	} {
		if f := w.set.Admit(request(t, http.MethodGet, reg+path)); f.Reason != allowed || f.Registry.Kind != want {
			t.Errorf("%s: %s by %q, want %s", path, f.Reason, f.Registry.Kind, want)
		}
	}
}
