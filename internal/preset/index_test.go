package preset

import (
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
)

const (
	packument = `{"name":"@acme/lib","readme":"see ` + store + `/readme \"tarball\":\u0022","homepage":"` + store + `/home",
"dist":{"tarball":"` + store + `/top"},"versions":{
"1.0.0":{"dependencies":{"tarball":"` + store + `/dependency"},"config":{"dist":{"tarball":"` + store + `/nested"}},
  "dist":{"signatures":[{"tarball":"` + store + `/signature"}],"tarball":"https:\/\/store.example.test\/1.tgz?a=1\u0026b=2"}},
"2.0.0":{"dist":{"tarball":"` + reg + `/files/by/id/2"}},
"3.0.0":{"dist":[{"tarball":"` + store + `/array"}]},
"no version":{"dist":{"tarball":"` + store + `/unversioned"}}}}`

	projectHTML = `<!DOCTYPE html><!-- <a href="` + store + `/my_lib-0.1.zip"> --><link href="` + store + `/my_lib-0.2.zip">
<a rel="homepage" href="` + store + `/my_lib-0.3.zip">x</a><a href="` + store + `/other-0.4.zip">x</a><a href="` + store + `/home">x</a>
<A HREF='../../+f/My.Lib-1.0.tar.gz#sha256=00' rel=internal>x</A>
<a data-core-metadata="sha256=00" href="` + store + `/my_lib-2.0-py3-none-any.whl?a=1&amp;b=2#sha256=00">x</a>`

	projectJSON = `{"meta":{"url":"` + store + `/my_lib-0.1.zip"},"files":[
{"core-metadata":{"sha256":"00"},"url":"` + store + `/my_lib-2.0-py3-none-any.whl?a=1&b=2","hashes":{"url":"` + store + `/my_lib-0.2.zip"}},
{"url":"../../+f/My.Lib-1.0.tar.gz","core-metadata":false,"yanked":"` + store + `/my_lib-0.3.zip"},
{"url":"` + store + `/other-0.4.zip"},{"url":"` + store + `/home"}]}`

	crateLines = `{"name":"MyCrate","vers":"1.0.0+b","deps":[{"name":"dep","vers":"9.0.0","registry":"` + store + `"}],"cksum":"00ff"}
{"name":"other","vers":"1.0.0","cksum":"00"}
{"name":"MyCrate","vers":"2/../../x","cksum":"00"}
`
)

func TestB6PackumentLinksOnlyTarballs(t *testing.T) {
	w := newWorld(t, "npm "+reg)
	w.serve(reg+"/@acme%2flib", http.StatusOK, packument, "Content-Length: 1")
	if got := w.get(reg + "/@acme%2flib"); got.body != packument || got.header.Get("Content-Length") != "" {
		t.Errorf("the guest got %v, %q", got.header, got.body)
	}
	w.wantLink(store+"/1.tgz?a=1&b=2", "@acme/lib 1.0.0", true)
	w.wantLink(reg+"/files/by/id/2", "@acme/lib 2.0.0", false)
	for _, name := range strings.Fields("readme home top dependency nested signature array unversioned") {
		w.wantRefused(notLinked, store+"/"+name)
	}

	w.serve(reg+"/tool/latest", http.StatusOK, `{"dist":{"tarball":"`+store+`/tool.tgz"},"versions":{"1":{"dist":{"tarball":"`+store+`/own"}}},"version":"4.0.0"}`)
	w.get(reg + "/tool/latest")
	w.wantLink(store+"/tool.tgz", "tool 4.0.0", true)
	w.wantRefused(notLinked, store+"/own")
}

func TestB6ProjectPageLinksOnlyItsFiles(t *testing.T) {
	for contentType, page := range map[string]string{"text/html": projectHTML, "application/vnd.pypi.simple.v1+json; charset=utf-8": projectJSON} {
		w := newWorld(t, "pip "+reg+"/root/+simple")
		w.serve(reg+"/root/+simple/my-lib/", http.StatusOK, page, "Content-Type: "+contentType)
		if got := w.get(reg + "/root/+simple/my-lib/"); got.body != page {
			t.Errorf("the guest got %q", got.body)
		}
		const wheel = store + "/my_lib-2.0-py3-none-any.whl"
		w.wantLink(reg+"/root/+f/My.Lib-1.0.tar.gz", "my-lib 1.0", false)
		w.wantLink(wheel+"?a=1&b=2", "my-lib 2.0", true)
		w.wantLink(wheel+".metadata?a=1&b=2", "", true)
		w.wantLink(wheel+"?a=1&b=2.metadata", "", true)
		w.wantRefused(notDownload, reg+"/root/+f/My.Lib-1.0.tar.gz.metadata")
		w.wantRefused(notLinked, store+"/my_lib-0.1.zip", store+"/my_lib-0.2.zip", store+"/my_lib-0.3.zip", store+"/other-0.4.zip", store+"/home", wheel)
		if got := w.get(wheel+"?a=1&b=2", "Range: bytes=-8192").last; got.Header.Get("Range") != "bytes=-8192" {
			t.Errorf("a range went out as %v", got.Header)
		}
	}
}

func TestFirstBaseTagCounts(t *testing.T) {
	w := newWorld(t, "pip "+reg)
	w.serve(reg+"/lib/", http.StatusOK, `<base target=x><base href="`+store+`/a/"/><base href="/b/"><a href="lib-1.zip">`)
	w.get(reg + "/lib/")
	w.wantLink(store+"/a/lib-1.zip", "lib 1", true)
}

func TestB6CratesAreLinkedByTheTemplate(t *testing.T) {
	for template, want := range map[string]string{
		store + "/dl":   store + "/dl/MyCrate/1.0.0+b/download",
		reg + "/crates": reg + "/crates/MyCrate/1.0.0+b/download",
		store + "/{prefix}/{lowerprefix}/{crate}/{crate}-{version}.crate?sum={sha256-checksum}": store + "/My/Cr/my/cr/MyCrate/MyCrate-1.0.0+b.crate?sum=00ff",
	} {
		for _, cached := range []bool{false, true} {
			w := newWorld(t, "cargo sparse+"+reg+"/index/")
			w.serve(reg+"/index/config.json", http.StatusOK, `{"dl":"`+template+`","api":"https://api.example.test"}`)
			w.serve(reg+"/index/my/cr/mycrate", http.StatusOK, crateLines)
			if !cached {
				w.get(reg + "/index/config.json")
			}
			w.wantRefused(notDownload, want)
			if got := w.get(reg + "/index/my/cr/mycrate"); got.body != crateLines || (len(got.sent) == 2) != cached {
				t.Errorf("the index took %d requests, and came as %q", len(got.sent), got.body)
			}
			w.wantLink(want, "MyCrate 1.0.0+b", !strings.HasPrefix(want, reg))
			if n := len(w.set.links.files.maps[0]); n != 1 || len(w.set.links.hosts) != 1 {
				t.Errorf("%s made %d links, on %v", template, n, w.set.links.hosts)
			}
		}
	}
}

func TestOnlyAGoodReplyIsRead(t *testing.T) {
	w := newWorld(t, "pip "+reg)
	w.serve(reg+"/lib/", http.StatusNotFound, `<a href="`+store+`/lib-1.zip">`)
	w.get(reg + "/lib/")
	w.wantRefused(notDownload, store+"/lib-1.zip")
}

func gzipped(s string) string {
	var b strings.Builder
	z := gzip.NewWriter(&b)
	_, _ = io.WriteString(z, s)
	z.Close()
	return b.String()
}

func TestIndexThatComesCompressedIsRead(t *testing.T) {
	w := newWorld(t, "npm "+reg)
	w.serve(reg+"/a", http.StatusOK, gzipped(packument), "Content-Encoding: gzip")
	if got := w.get(reg + "/a"); got.body != gzipped(packument) {
		t.Errorf("the guest got %q", got.body)
	}
	w.wantLink(store+"/1.tgz?a=1&b=2", "a 1.0.0", true)
}

type closer struct {
	io.Reader
	closed bool
}

func (c *closer) Close() error { c.closed = true; return nil }

// open returns the guest's side of an index that the registry sends as upstream.
func (w *world) open(upstream io.ReadCloser) io.ReadCloser {
	reply, err := w.set.Admit(request(w.t, http.MethodGet, reg+"/a")).Do(w.t.Context(), func(context.Context, Outgoing) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: upstream}, nil
	})
	if err != nil {
		w.t.Fatal(err)
	}
	return reply.Body
}

func TestLinkIsAdmittedBeforeTheLastByte(t *testing.T) {
	w := newWorld(t, "npm "+reg)
	body := w.open(io.NopCloser(iotest.OneByteReader(strings.NewReader(packument))))
	defer body.Close()
	if _, err := io.ReadFull(body, make([]byte, len(packument))); err != nil {
		t.Fatal(err)
	}
	w.wantLink(reg+"/files/by/id/2", "a 2.0.0", false)
}

func TestIndexThatEndsEarly(t *testing.T) {
	w, broken := newWorld(t, "npm "+reg), errors.New("broken")
	body := w.open(io.NopCloser(io.MultiReader(strings.NewReader(packument), iotest.ErrReader(broken))))
	if got, err := io.ReadAll(body); string(got) != packument || !errors.Is(err, broken) {
		t.Errorf("a broken reply gave %d bytes and %v", len(got), err)
	}
	body.Close()

	rest := strings.NewReader(strings.Repeat("[1]", chunkSize))
	upstream := &closer{Reader: rest}
	body = w.open(upstream)
	if _, err := body.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	if body.Close(); !upstream.closed || rest.Len() == 0 {
		t.Errorf("after the guest left: closed %t, %d bytes unread", upstream.closed, rest.Len())
	}
}

// filler repeats a text, and notes how large the heap is when it ends.
type filler struct {
	text     string
	left     int
	at, heap int
}

func (f *filler) Read(p []byte) (int, error) {
	if f.left == 0 {
		f.heap = liveHeap()
		return 0, io.EOF
	}
	n := min(len(p), f.left)
	for i := range n {
		p[i], f.at = f.text[f.at], (f.at+1)%len(f.text)
	}
	f.left -= n
	return n, nil
}

func TestLargeIndexIsReadInLittleMemory(t *testing.T) {
	const versions = `"versions":{"1":{"dist":{"tarball":"` + store + `/a-1.zip"}}}}`
	for name, c := range map[string]struct {
		kind             Kind
		head, text, tail string
		linked           bool
	}{
		"long string": {NPM, `{"readme":"`, `a\"\u00e9\\é`, `",` + versions, true},
		"many values": {NPM, `{"time":{`, `"1.0.0":[1,"a"],`, `"a":1},` + versions, true},
		"long number": {NPM, `{"a":`, "1", `,` + versions, false},
		"deep":        {NPM, `{"a":`, `{"` + strings.Repeat("n", 4000) + `":`, "", false},
		"long URL":    {NPM, `{"versions":{"1":{"dist":{"tarball":"` + store + `/a-1.zip?`, `\u0061`, `"}}}}`, false},
		"many tags":   {Pip, "", "<p>text</p>", `<a href="` + store + `/a-1.zip">`, true},
		"long tag":    {Pip, `<p title="`, "a", `">`, false},
	} {
		w := newWorld(t, string(c.kind)+" "+reg)
		size := (6 << 20) / len(c.text) * len(c.text)
		middle, before := &filler{text: c.text, left: size}, liveHeap()
		body := w.open(io.NopCloser(io.MultiReader(strings.NewReader(c.head), middle, strings.NewReader(c.tail))))
		n, err := io.Copy(io.Discard, body)
		body.Close()
		if linked := len(w.set.links.hosts) > 0; err != nil || int(n) != len(c.head)+size+len(c.tail) || linked != c.linked || middle.heap-before > 2<<20 {
			t.Errorf("%s: %d bytes, %v, linked %t, heap grew by %d", name, n, err, linked, middle.heap-before)
		}
	}
}
