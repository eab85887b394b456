package images

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
)

func layerOf(image v1.Image) string { return must.Get(image.Manifest()).Layers[0].Digest.String() }

func failure(t *testing.T, s Store, name string) error {
	_, err := s.Ensure(t.Context(), name, io.Discard)
	return err
}

func answer(status int) ocitest.Interceptor {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { http.Error(w, "internal detail", status) }
}

// hold makes requests whose path ends so wait until release is called.
func hold(t *testing.T, registry *ocitest.Registry, suffix string) (held *atomic.Int32, release func()) {
	held = new(atomic.Int32)
	released := make(chan struct{})
	registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, suffix) {
			held.Add(1)
			<-released
		}
		next.ServeHTTP(w, r)
	})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return held, release
}

func TestPullOnFirstUse(t *testing.T) {
	s, registry := withRegistry(t)
	source := saying("ours", "A=1")
	index := ocitest.Index(ocitest.ImageFor("s390x", nil, ocitest.Gzip(file("note", "theirs"))), source)
	name := registry.Push("team/app:1", index)
	image := ensure(t, s, name)
	must.Equal(t, "note, ENV and kernel", fmt.Sprint(note(t, s, image), image.Env, image.Kernel.Size), "ours[A=1] 6")
	must.Contain(t, registry.Take(), layerOf(source))
	must.Equal(t, "again", ensure(t, s, name).Root, image.Root)
	must.Equal(t, "requests for a stored image", registry.Take(), "")

	pinned := name + "@" + must.Get(index.Digest()).String()
	must.Equal(t, "by digest", ensure(t, s, pinned).Root, image.Root)
	must.Lack(t, registry.Take(), layerOf(source))
	s.Registries.Refresh = time.Nanosecond
	ensure(t, s, pinned)
	must.Equal(t, "requests for a stored digest", registry.Take(), "")
	ensure(t, s, registry.Push("other/app:1", source))
	must.Contain(t, registry.Take(), layerOf(source))

	must.Do(t, os.Remove(s.Path(image.Root)))
	must.Equal(t, "after damage", note(t, s, ensure(t, s, name)), "ours")
}

func TestMovingTag(t *testing.T) {
	s, registry := withRegistry(t)
	name := registry.Push("app:1", saying("first"))
	first := ensure(t, s, name)
	must.Get(s.ImportReference(t.Context(), registry.Push("app:pinned", saying("first")), "", io.Discard))
	registry.Push("app:1", saying("second"))
	pinned := registry.Push("app:pinned", saying("second"))
	must.Equal(t, "before it is due", note(t, s, ensure(t, s, name)), "first")

	s.Registries.Refresh = time.Nanosecond
	must.Equal(t, "once it is due", note(t, s, ensure(t, s, name)), "second")
	must.Equal(t, "an import", note(t, s, ensure(t, s, pinned)), "first")
	must.Equal(t, "by its root", note(t, s, ensure(t, s, first.Root.Digest)), "first")
	registry.Take()
	ensure(t, s, name)
	must.Equal(t, "requests when it has not moved", registry.Take(), "GET /v2/\nHEAD /v2/app/manifests/1")

	registry.Intercept(answer(http.StatusServiceUnavailable))
	var progress bytes.Buffer
	image, err := s.Ensure(t.Context(), name, &progress)
	must.Do(t, err)
	must.Equal(t, "with the registry down", note(t, s, image), "second")
	must.Contain(t, progress.String(), "using the stored copy", "503")
}

func TestPullTellsRefusalsFromOutages(t *testing.T) {
	s, registry := withRegistry(t)
	source := saying("x")
	name := registry.Push("app:1", source)
	s.MaxSize = 1 << 20
	expectUnusable(t, failure(t, s, registry.Host+"/app:2"), "no such image or tag")
	expectUnusable(t, failure(t, s, registry.Push("app:arch", ocitest.Index(ocitest.ImageFor("s390x", nil)))), "linux/s390x")
	expectUnusable(t, failure(t, s, registry.Push("app:escape", ocitest.Image(nil, ocitest.Gzip(file("../x", ""))))), "escapes")
	expectUnusable(t, failure(t, s, registry.Push("app:bomb", saying(strings.Repeat("x", 2<<20)))), "limits.image")
	for _, path := range []string{s.Dir, "./image.tar", "../names/default"} {
		expectUnusable(t, failure(t, s, path), "not an image's name")
	}

	small := s
	small.MaxSize = 10
	registry.Take()
	expectUnusable(t, failure(t, small, name), "limits.image")
	must.Lack(t, registry.Take(), layerOf(source))

	for status, want := range map[int]string{500: "answered 500", 429: "answered 429"} {
		registry.Intercept(answer(status))
		err := failure(t, s, name)
		expectTransient(t, err, want)
		must.Lack(t, err.Error(), "internal detail")
	}
	registry.Intercept(answer(http.StatusForbidden))
	expectUnusable(t, failure(t, s, name), "denied access")

	digest := must.Get(source.Digest()).String()
	for _, part := range []string{layerOf(source), must.Get(source.ConfigName()).String(), digest} {
		registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if strings.HasSuffix(r.URL.Path, part) {
				_, _ = io.WriteString(w, "{}")
			} else {
				next.ServeHTTP(w, r)
			}
		})
		expectTransient(t, failure(t, s, name+"@"+digest), part+" does not match")
	}

	hold(t, registry, layerOf(source))
	s.Registries.Timeout = 200 * time.Millisecond
	expectTransient(t, failure(t, s, name), "images.pull_timeout")
	must.Equal(t, "names", names(s), Default)
	must.Equal(t, "blobs", len(must.Get(s.files("blobs"))), 3)
	must.Lack(t, snapshot(s.Dir), busyPrefix)
}

func TestBrokenDownloadIsTriedAgain(t *testing.T) {
	s, registry := withRegistry(t)
	source := saying("whole")
	var broken atomic.Bool
	registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, layerOf(source)) && !broken.Swap(true) {
			w.Header().Set("Content-Length", "100")
			_, _ = io.WriteString(w, "cut")
		} else {
			next.ServeHTTP(w, r)
		}
	})
	must.Equal(t, "note", note(t, s, ensure(t, s, registry.Push("app:1", source))), "whole")
	must.Equal(t, "broken once", broken.Load(), true)
}

func TestSlowPullBlocksNothingElseAndHappensOnce(t *testing.T) {
	s, registry := withRegistry(t)
	slow := saying("slow")
	fresh, moved := registry.Push("fresh:1", slow), registry.Push("moved:1", saying("before"))
	ensure(t, s, moved)
	registry.Push("moved:1", slow)
	held, release := hold(t, registry, layerOf(slow))

	due := s
	due.Registries.Refresh = time.Nanosecond
	var pulls sync.WaitGroup
	pulls.Go(func() { must.Equal(t, "error", failure(t, due, moved), nil) })
	for range 4 {
		pulls.Go(func() { must.Equal(t, "error", failure(t, s, fresh), nil) })
	}
	must.Eventually(t, "both pulls", func() bool { return held.Load() >= 2 })

	must.Equal(t, "a tag that is being refreshed", note(t, s, ensure(t, due, moved)), "before")
	must.Equal(t, "another pull", note(t, s, ensure(t, s, registry.Push("other:1", saying("other")))), "other")
	must.Get(importBytes(t, s, save(moved, saying("imported")), ""))
	must.Get(s.Prune())
	release()
	pulls.Wait()
	must.Equal(t, "downloads, for two names", held.Load(), 2)
	must.Equal(t, "the pull", note(t, s, ensure(t, s, fresh)), "slow")
	must.Equal(t, "an import during a pull of its name", note(t, s, ensure(t, s, moved)), "imported")
}

func TestOnlyANamedRegistryMayBePrivate(t *testing.T) {
	s, registry := withRegistry(t)
	name := registry.Push("app:1", saying("x"))
	var connections atomic.Int32
	other := httptest.NewUnstartedServer(nil)
	other.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
	other.Start()
	defer other.Close()

	for _, trusted := range []Patterns{nil, {"*"}, {registry.Host + "/another"}} {
		s.Registries.Trusted = trusted
		expectUnusable(t, failure(t, s, name), "private address")
		expectUnusable(t, failure(t, s, other.Listener.Addr().String()+"/app"), "private address")
	}
	must.Equal(t, "what arrived", fmt.Sprint(registry.Take(), connections.Load()), "0")
	s.Registries.Trusted = Patterns{"127.0.0.1:*/app"}
	ensure(t, s, name)
	expectUnusable(t, failure(t, s, other.Listener.Addr().String()+"/app"), "no such image")
	must.Equal(t, "connections once it is named", connections.Load() > 0, true)
}

func TestPlainHTTPNeedsLoopbackOrTheOperatorsWord(t *testing.T) {
	r := Registries{Trusted: Patterns{"10.0.0.5:*/*", "localhost/*", "[::1]:5000/*"}, PlainHTTP: []string{"10.0.0.5:5000", "plain.example.test"}}
	for name, want := range map[string]bool{
		"10.0.0.5:5000/a": true, "localhost/a": true, "[::1]:5000/a": true, "10.0.0.5:5001/a": false, "plain.example.test/a": false, "127.0.0.1/a": false,
	} {
		must.Equal(t, name, must.Get(r.remote(must.Get(parseName(name)), false)).PlainHTTP, want)
	}
}

func TestLogins(t *testing.T) {
	s, registry := withRegistry(t)
	name := registry.Push("private/app:1", saying("x"))
	registry.RequireLogin("ci", "s3cret")
	logins := fmt.Sprintf("{\"auths\": {\"https://%s/v1/\": {\"auth\": %q}}}\r\n", registry.Host, base64.StdEncoding.EncodeToString([]byte("ci:s3cret")))
	ambient := t.TempDir()
	must.Write(t, ambient+"/config.json", logins)
	t.Setenv("DOCKER_CONFIG", ambient)

	expectUnusable(t, failure(t, s, name), "images.credentials_file")
	must.Get(s.ImportReference(t.Context(), name, "mine", io.Discard))

	s.Registries.CredentialsFile = t.TempDir() + "/logins.json"
	for content, want := range map[string]string{
		`s3cret`: "not JSON like", `{"auths": {"` + registry.Host + `": {}}}`: "credential helper",
		strings.Replace(logins, registry.Host, "other.example.test", 1): "denied access",
	} {
		must.Write(t, s.Registries.CredentialsFile, content)
		err := failure(t, s, name)
		must.Fail(t, err, want)
		must.Lack(t, fmt.Sprint(err), "s3cret")
	}
	must.Write(t, s.Registries.CredentialsFile, "\ufeff"+logins)
	ensure(t, s, name)

	s.Registries.Trusted = Patterns{"*"}
	must.Equal(t, `login under "*"`, must.Get(s.Registries.remote(must.Get(parseName(name)), false)).Auth, authn.Anonymous)
}

func TestMirrorStandsInForTheDefaultRegistry(t *testing.T) {
	s, registry := withRegistry(t)
	registry.Push("cache/library/golang:1.26", saying("mirrored"))
	s.Registries = Registries{Mirror: "http://" + registry.Host + "/cache"}
	// Checked first, so that a fault here cannot send the test anywhere else.
	if remote := must.Get(s.Registries.remote(must.Get(parseName("golang:1.26")), false)); remote.Host != registry.Host {
		t.Fatal("the mirror is not used")
	}
	must.Equal(t, "note", note(t, s, ensure(t, s, "golang:1.26")), "mirrored")
	must.Equal(t, "names", names(s), "default golang:1.26")
	must.Equal(t, "another registry", must.Get(s.Registries.remote(must.Get(parseName("r.example.test/a")), false)).Host, "r.example.test")
}
