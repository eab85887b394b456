package preset

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/policy"
)

const moduleZip = reg + "/example.test/m/@v/v1.0.0.zip"

func host(t *testing.T, name string) policy.Host {
	h, err := policy.ParseHost(name)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func TestB6RedirectAdmitsExactlyItsURL(t *testing.T) {
	const signed = store + "/b//m+1.zip?sig=a%2Fb%3D&t=1"
	w, name := newWorld(t, "go "+reg), host(t, "store.example.test")
	w.serve(moduleZip, http.StatusFound, "", "Location: "+signed)
	w.wantRefused(notDownload, signed)
	if w.set.Linked(name, 0) {
		t.Error("the store is linked before anything named it")
	}
	if got := w.get(moduleZip); got.status != http.StatusFound || got.header.Get("Location") != signed || len(got.sent) != 1 {
		t.Fatalf("the redirect came as %+v", got)
	}
	if !w.set.Linked(name, 0) || !w.set.Linked(name, 443) || w.set.Linked(name, 80) || w.set.Linked(host(t, "a.store.example.test"), 0) {
		t.Error("more or less than the store's name and port is linked")
	}
	w.wantLink(signed, "example.test/m v1.0.0", true)
	w.wantRefused(notLinked, store+"/b//m+1.zip", signed+"&x=secret", signed+metadataSuffix, store+"/b/m+1.zip?sig=a%2Fb%3D&t=1", store+"/",
		store+"/b//m+1.zip%3Fsig=a%2Fb%3D&t=1", store+"/b//m+1.zipsig=a%2Fb%3D&t=1", strings.Replace(signed, store, "http://store.example.test:443", 1))
	if got := w.post(signed, "secret"); got.reason != readOnly {
		t.Errorf("POST: %s", got.reason)
	}
	if got := w.get(store + "/%62//m%2b1.zip?sig=a/b=&t=%31"); got.last.url != signed {
		t.Errorf("another spelling: %s, sent as %q", got.reason, got.last.url)
	}
	newWorld(t, "go "+reg).wantRefused(notDownload, signed)
}

func TestB6RedirectWithinTheRegistry(t *testing.T) {
	w := newWorld(t, "go "+reg)
	w.serve(moduleZip, http.StatusTemporaryRedirect, "", "Location: /blobs/a b#part")
	w.get(moduleZip)
	w.wantLink(reg+"/blobs/a%20b", "example.test/m v1.0.0", true)

	w.serve(moduleZip, http.StatusMovedPermanently, "", "Location: v1.0.1.zip")
	w.get(moduleZip)
	if s := w.get(reg + "/example.test/m/@v/v1.0.1.zip").last; s.Link || s.Anonymous || s.release() != "example.test/m v1.0.1" {
		t.Errorf("a path of the protocol went out as %+v", s)
	}
}

func TestB6SomeLocationsAdmitNothing(t *testing.T) {
	for _, c := range []struct {
		status   int
		location string
	}{
		{302, "https://192.0.2.1/a"}, {302, "https://[2001:db8::1]/a"}, {302, "https://3221225985/a"}, {302, "https://me:pw@store.example.test/a"},
		{302, "ftp://store.example.test/a"}, {302, "https://store.example.test:0/a"}, {302, store + "/a\x01"}, {302, store + "/" + strings.Repeat("a", maxURL)},
		{302, ""}, {200, store + "/a"}, {201, store + "/a"}, {404, store + "/a"},
	} {
		w := newWorld(t, "go "+reg)
		w.serve(moduleZip, c.status, "", "Location: "+c.location)
		if w.get(moduleZip); len(w.set.links.hosts) > 0 {
			t.Errorf("%d to %.60q made a link", c.status, c.location)
		}
	}
}

func TestB6ChainIsBounded(t *testing.T) {
	w := newWorld(t, "go "+reg)
	next := moduleZip
	for hop := range maxHops + 1 {
		from := next
		next = fmt.Sprintf("%s/%d", store, hop)
		w.serve(from, http.StatusFound, "", "Location: "+next)
		if got := w.get(from); got.last.release() != "example.test/m v1.0.0" {
			t.Fatalf("hop %d: %s, package %q", hop, got.reason, got.last.release())
		}
	}
	w.wantRefused(notLinked, next)
}

func TestB6RedirectedIndexIsRead(t *testing.T) {
	w := newWorld(t, "pip "+reg+"/simple")
	w.serve(reg+"/simple/lib/", http.StatusSeeOther, "", "Location: "+store+"/pages/lib/")
	w.serve(store+"/pages/lib/", http.StatusOK, `<a href="../lib-1.0.zip">`)
	w.get(reg + "/simple/lib/")
	if s := w.get(store+"/pages/lib/", "Range: bytes=0-1").last; !s.Plain || !s.Anonymous || s.Header.Get("Range") != "" {
		t.Errorf("the page was asked for as %+v", s)
	}
	w.wantLink(store+"/pages/lib-1.0.zip", "lib 1.0", true)
}

func TestLinkDoesNotOpenWhatIsReadOnly(t *testing.T) {
	w := newWorld(t, "npm "+reg)
	w.serve(reg+"/a", http.StatusOK, `{"versions":{"1.0.0":{"dist":{"tarball":"/-/npm/v1/tokens"}}}}`)
	w.get(reg + "/a")
	w.wantRefused(readOnly, reg+"/-/npm/v1/tokens")
}

func TestLinkedHostsAreBounded(t *testing.T) {
	w := newWorld(t, "go "+reg)
	for i := range maxLinkedHosts + 1 {
		name := fmt.Sprintf("s%d.example.test", i)
		w.serve(moduleZip, http.StatusFound, "", "Location: https://"+name+"/a")
		got := w.get(moduleZip).reason == allowed && w.get("https://"+name+"/a").reason == allowed
		if want := i < maxLinkedHosts; got != want || w.set.Linked(host(t, name), 0) != want {
			t.Fatalf("host %d: admitted %t", i, got)
		}
	}
}

func liveHeap() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestOldLinksAreForgottenWithinTheBudget(t *testing.T) {
	const budget = 4 << 20
	w := newWorld(t, "pip "+reg)
	w.set.links.files.budget = budget
	file := func(i int) string { return fmt.Sprintf("%s/%s/lib-1.%d-py3-none-any.whl", store, sha256Hex, i) }
	w.serve(reg+"/moved/", http.StatusFound, "", "Location: "+store+"/moved/")
	w.get(reg + "/moved/")
	before := liveHeap()
	for page := range 40 {
		w.servers[reg+"/lib/"] = func(rw http.ResponseWriter, _ *http.Request) {
			for i := range 1000 {
				fmt.Fprintf(rw, "<a href=%q>", file(page*1000+i))
			}
		}
		w.get(reg + "/lib/")
		w.wantLink(file(1), "lib 1.1", true) // in use, so it stays
	}
	if grown := liveHeap() - before; grown > budget {
		t.Errorf("links take %d bytes, and may take %d", grown, budget)
	}
	w.wantRefused(notLinked, file(0))
	w.wantLink(file(30000), "lib 1.30000", true)
	w.wantLink(store+"/moved/", "", true)
}

func TestSetIsSafeForConcurrentUse(t *testing.T) {
	w := newWorld(t, "pip "+reg)
	w.servers[""] = func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(rw, `<a href="%s/%s-1.zip">`, store, strings.Trim(r.URL.Path, "/"))
	}
	var wg sync.WaitGroup
	for i := range 32 {
		wg.Go(func() {
			client := &world{t: t, set: w.set, servers: w.servers}
			client.get(fmt.Sprintf("%s/p%d/", reg, i))
			client.wantLink(fmt.Sprintf("%s/p%d-1.zip", store, i), fmt.Sprintf("p%d 1", i), true)
		})
	}
	wg.Wait()
}
