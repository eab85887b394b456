package preset

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/go-json-experiment/json/jsontext"
)

func FuzzAdmit(f *testing.F) {
	for i, kind := range Kinds {
		for p := range downloads[kind] {
			p, query, _ := strings.Cut(p, "?")
			f.Add(uint8(i), http.MethodGet, "/base"+p, query)
		}
	}
	f.Add(uint8(6), http.MethodPost, "/base.git/git-upload-pack", "")
	f.Add(uint8(4), http.MethodGet, "/base/./%2e%2e/InRelease", "")
	f.Fuzz(func(t *testing.T, k uint8, method, rawPath, query string) {
		kind := Kinds[int(k)%len(Kinds)]
		r := request(t, method, reg+"/")
		r.Path, r.Query = rawPath, query
		fetch := newWorld(t, string(kind)+" "+reg+"/base").set.Admit(r)
		if (fetch.Reason == allowed) != (fetch.call != nil) || fetch.Reason == "" {
			t.Fatalf("the verdict is %+v", fetch)
		} else if fetch.call == nil {
			return
		}
		out := fetch.call.outgoing()
		// The most eager of servers decodes twice, and then resolves the dots.
		place := path.Clean(strings.ReplaceAll(unescape(unescape(out.Path)), `\`, "/")) + "/"
		under := map[Kind]string{Git: "/base.git/", Containers: "/v2/"}[kind]
		if !strings.HasPrefix(place, "/base/") && (under == "" || !strings.HasPrefix(place, under)) {
			t.Errorf("%q leads to %s", out.Path, place)
		}
		if !r.reads() && (kind != Git || method != http.MethodPost || (path.Base(place) != uploadPack && path.Base(place) != "batch")) {
			t.Errorf("%s %s is allowed", method, rawPath)
		}
		values, _ := url.ParseQuery(out.Query)
		for name := range values {
			if !slices.Contains([]string{"service", "n", "last", "artifactType"}, name) {
				t.Errorf("the query %q goes out", out.Query)
			}
		}
		if out.Origin != r.Origin || out.Link || strings.ContainsAny(out.Path+out.Query, " \r\n?#") {
			t.Errorf("it goes out as %+v", out)
		}
	})
}

// checkLinks holds for whatever a server has said.
func checkLinks(t *testing.T, s *Set) {
	for _, m := range slices.Concat(s.links.files.maps, s.links.redirects.maps) {
		for _, l := range m {
			if _, err := url.ParseRequestURI(l.wire); err != nil || strings.ContainsFunc(l.wire, func(r rune) bool { return r <= ' ' || r > '~' || r == '#' }) {
				t.Errorf("%q cannot go in a request line", l.wire)
			}
			if len(l.wire) > maxURL+1 || len(l.release.name) > maxName || len(l.release.version) > maxName {
				t.Errorf("%+v is too long", l)
			}
		}
	}
}

func FuzzIndex(f *testing.F) {
	indexes := [][3]string{
		{"npm", "/lib", ""}, {"pip", "/my-lib/", "text/html"}, {"pip", "/my-lib/", "application/json"},
		{"cargo", "/my/cr/mycrate", ""}, {"npm", "/lib/latest", ""},
	}
	for i, document := range []string{packument, projectHTML, projectJSON, crateLines, `{"version":"1","dist":{"tarball":"//a.example.test/é"}}`} {
		f.Add(uint8(i), document, `{"dl":"`+store+`/{crate}"}`)
	}
	f.Fuzz(func(t *testing.T, i uint8, document, config string) {
		index := indexes[int(i)%len(indexes)]
		w := newWorld(t, index[0]+" "+reg)
		w.serve(reg+"/config.json", http.StatusOK, config)
		w.serve(reg+index[1], http.StatusOK, document, "Content-Type: "+index[2])
		if got := w.get(reg + index[1]); got.body != document || got.err != nil {
			t.Errorf("the guest got %q, %v", got.body, got.err)
		}
		checkLinks(t, w.set)
	})
}

func FuzzReplies(f *testing.F) {
	f.Add(store+"/a b?c=%zz#d", challenge, lfsAnswer)
	f.Fuzz(func(t *testing.T, location, challenge, answer string) {
		w := newWorld(t, "go "+reg, "containers "+reg, "git "+repository)
		w.serve(moduleZip, http.StatusFound, "", "Location: "+location)
		w.serve(manifest, http.StatusUnauthorized, "", "Www-Authenticate: "+challenge)
		w.serve(batchURL, http.StatusOK, answer)
		w.get(moduleZip)
		if got := w.post(batchURL, lfsDownload); strings.Contains(got.body, `"header":`) {
			t.Errorf("the guest got %s", got.body)
		}
		checkLinks(t, w.set)
		if sent := w.get(manifest).sent; len(sent) > 1 {
			if query, _ := url.ParseQuery(sent[1].Query); !sent[1].TLS || !slices.Equal(query["scope"], []string{"repository:acme/app:pull"}) {
				t.Errorf("a token was asked for at %s", sent[1].url)
			}
		}
	})
}

// Clipping must leave a valid document valid, wherever in a string the cut falls.
func FuzzClipped(f *testing.F) {
	for before := range uint8(12) {
		f.Add(before, `\u00e9\\\"é`)
	}
	f.Fuzz(func(t *testing.T, before uint8, tail string) {
		document := `["` + strings.Repeat("a", maxToken-int(before)) + tail + `","end"]`
		if !json.Valid([]byte(document)) || strings.Count(tail, "[")+strings.Count(tail, "{") >= maxDepth {
			return
		}
		last := ""
		walkJSON(iotest.HalfReader(strings.NewReader(document)), 1, func(path []string, token jsontext.Token) {
			if isPath(path, element) {
				last = token.String()
			}
		})
		short, _ := io.ReadAll(&clipped{from: strings.NewReader(document)})
		if last != "end" || !json.Valid(short) {
			t.Errorf("the walk ended at %.20q", last)
		}
	})
}

func FuzzFetchRequest(f *testing.F) {
	f.Add(packets("want "+sha1Hex+" thin-pack agent=a", "deepen 1", "0000", "done"))
	f.Add(packets("command=ls-refs", "0001", "ref-prefix refs/", "0000"))
	f.Fuzz(func(t *testing.T, body string) {
		once, _, ok := checkedFetch([]byte(body))
		if twice, _, again := checkedFetch(once); ok && (!again || string(twice) != string(once) || len(once) > 2*len(body)) {
			t.Errorf("%q became %q, and then %q", body, once, twice)
		}
	})
}

func FuzzParseAddress(f *testing.F) {
	for _, s := range []string{reg, "sparse+" + reg + ":1/a%2Fb/", "http://bücher.example.test/a b", reg + "/a%2F"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		a, err := ParseAddress(s)
		if err != nil {
			return
		}
		if again, err := ParseAddress(a.String()); err != nil || again != a || !a.Rule().Allows(a.Host, a.Port) {
			t.Errorf("%q became %q, and then %q, %v", s, a, again, err)
		}
	})
}

func FuzzRepositoryExpands(f *testing.F) {
	for _, s := range []string{"acme/lib", "acme/lib.git/", store + "/a/b", "a?", "a#", "a/.git", "a.git.git", "/a", "sparse+" + store + "/a", "a%2F"} {
		f.Add(s)
	}
	base, _ := ParseAddress(reg + "/base")
	f.Fuzz(func(t *testing.T, s string) {
		r, err := ParseRepository(s)
		if err != nil {
			return
		}
		if again, err := ParseRepository(string(r)); err != nil || again != r {
			t.Errorf("%q became %q, and then %q, %v", s, r, again, err)
		}
		got, err := Expand([]Want{{Git, []Repository{r}}}, Addresses{Git: {base}})
		if err != nil || len(got) != 1 {
			t.Fatalf("%q expands to %v, %v", r, got, err)
		}
		address := got[0].Address.String()
		if !strings.Contains(s, "://") && !strings.HasPrefix(address, base.String()+"/") {
			t.Errorf("%q expands to %s", r, address)
		}
		for _, suffix := range []string{"", ".git"} {
			if fetch := NewSet(got).Admit(request(t, http.MethodGet, address+suffix+"/info/refs?service="+uploadPack)); fetch.Reason != allowed {
				t.Errorf("%s%s cannot be fetched: %s", address, suffix, fetch.Reason)
			}
		}
	})
}
