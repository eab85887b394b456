package preset

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

const (
	realm    = "https://auth.example.test/token"
	manifest = reg + "/v2/acme/app/manifests/1.0"
)

// guarded returns a registry that wants the token in *valid, with the repository's name after it.
func guarded(t *testing.T, challenge string) (w *world, valid *string) {
	w, valid = newWorld(t, "containers "+reg), new("t0ken")
	w.servers[realm] = func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(rw, `{"access_token":"%s-%s"}`, *valid, strings.Split(r.FormValue("scope"), ":")[1])
	}
	w.servers[""] = func(rw http.ResponseWriter, r *http.Request) {
		repository, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "+*valid+"-")
		switch {
		case !ok || !strings.HasPrefix(r.URL.Path, "/v2/"+repository+"/"):
			rw.Header().Set("Www-Authenticate", challenge)
			rw.WriteHeader(http.StatusUnauthorized)
		case strings.Contains(r.URL.Path, "/blobs/"):
			http.Redirect(rw, r, store+"/blob?sig=1", http.StatusTemporaryRedirect)
		case strings.HasSuffix(r.URL.Path, "/list"):
			rw.Header().Add("Link", `<list?next=opaque%3D>; rel="next"`)
		}
	}
	return w, valid
}

const challenge = `Basic realm="x", Bearer realm="` + realm + `?scope=a:b:push",service=registry,scope="repository:acme/app:pull,push"`

func TestA13HostGetsAPullTokenAndKeepsIt(t *testing.T) {
	w, valid := guarded(t, challenge)
	if got := w.get(reg + "/v2/"); got.status != http.StatusOK || got.body != "{}" || got.header.Get("Www-Authenticate") != "" {
		t.Errorf("the ping gave %+v", got)
	}
	got := w.get(manifest, "Authorization: Bearer mine")
	if got.status != http.StatusOK || len(got.sent) != 3 || strings.Contains(fmt.Sprint(got.header, got.body), *valid) {
		t.Fatalf("the pull gave %+v", got)
	}
	if s := got.sent[0]; s.Anonymous || s.Header.Get("Authorization") != "" {
		t.Errorf("the first try was %+v", s)
	}
	if s := got.sent[1]; s.url != realm+"?scope=repository%3Aacme%2Fapp%3Apull&service=registry" || s.Anonymous || !s.Link || !s.Plain || s.Package != nil {
		t.Errorf("the token was asked for with %+v", s)
	}
	if s := got.last; !s.Anonymous || s.release() != "acme/app 1.0" {
		t.Errorf("the second try was %+v", s)
	}
	w.wantRefused(notDownload, got.sent[1].url)

	if got := w.get(reg + "/v2/acme/app/blobs/sha256:" + sha256Hex); got.status != http.StatusTemporaryRedirect || len(got.sent) != 1 {
		t.Errorf("with a token at hand, a blob gave %+v", got)
	}
	if got := w.get(store + "/blob?sig=1"); len(got.sent) != 1 || !got.last.Anonymous || got.last.Header.Get("Authorization") != "" || got.header.Get("Www-Authenticate") != "" {
		t.Errorf("the store, which challenges too, gave %+v", got)
	}
	if got := w.get(reg + "/v2/acme/other/manifests/1"); got.status != http.StatusOK || got.sent[0].Header.Get("Authorization") != "" {
		t.Errorf("another repository gave %+v", got)
	}
	*valid = "renewed"
	if got := w.get(manifest); got.status != http.StatusOK {
		t.Errorf("after the token expired: %+v", got)
	}
}

func TestNextPageOfTagsHasTheToken(t *testing.T) {
	w, _ := guarded(t, challenge)
	const next = reg + "/v2/app/tags/list?next=opaque%3D"
	w.wantRefused(notDownload, next)
	w.get(reg + "/v2/app/tags/list")
	if got := w.get(next); got.status != http.StatusOK {
		t.Errorf("the next page gave %+v", got)
	}
	for _, elsewhere := range []string{store + "/v2/app/tags/list", reg + "/admin"} {
		w.serve(reg+"/v2/app/tags/list", http.StatusOK, "", "Link: <"+elsewhere+`>; rel="next"`)
		w.get(reg + "/v2/app/tags/list")
		w.wantRefused(notDownload, elsewhere)
	}
}

func TestChallengesThatAreNotMet(t *testing.T) {
	for _, challenge := range []string{
		`Basic realm="` + realm + `"`, `Bearer service="x"`, `Bearer realm="http://auth.example.test/token"`,
		`Bearer realm="https://192.0.2.1/token"`, `Bearer realm="https://me@auth.example.test/token"`,
	} {
		w, _ := guarded(t, challenge)
		if got := w.get(manifest); got.status != http.StatusUnauthorized || len(got.sent) != 1 || got.header.Get("Www-Authenticate") != "" {
			t.Errorf("%s gave %+v", challenge, got)
		}
	}
}

func TestTokenServerThatFails(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{401, "t0ken", "bind a credential"},
		{302, "t0ken", "status 302"},
		{200, `{"token":t0ken}`, "no token"},
		{200, `{"token":"t0ken\r\nA: b"}`, "no token"},
		{200, `{"token":"` + strings.Repeat("t0ken", maxBearer) + `"}`, "no token"},
		{200, `{"token":"t0ken"}` + strings.Repeat(" ", maxSmallReply), "no token"},
	} {
		w, _ := guarded(t, challenge)
		w.serve(realm, c.status, c.body, "Location: "+store+"/token")
		got := w.get(manifest)
		if seen := fmt.Sprint(got.err, got.body); !strings.Contains(seen, c.want) || strings.Contains(seen, "t0ken") || len(got.sent) != 2 {
			t.Errorf("%d %.30s: the guest saw %q after %d requests", c.status, c.body, seen, len(got.sent))
		}
		w.wantRefused(notDownload, store+"/token")
	}
}

func TestTokensAreBounded(t *testing.T) {
	w, _ := guarded(t, challenge)
	for i := range 2 * maxTokens {
		if got := w.get(fmt.Sprintf("%s/v2/app%d/manifests/1", reg, i)); got.status != http.StatusOK {
			t.Fatalf("repository %d gave %+v", i, got)
		}
	}
	if n := len(w.set.sites[0].protocol.(*containers).tokens.held); n > maxTokens {
		t.Errorf("%d tokens are held", n)
	}
}

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) {
	reply, err := f(r)
	if err == nil {
		reply.Request = r
	}
	return reply, err
}

func TestA13RealClientPullsAndCannotPush(t *testing.T) {
	w, _ := guarded(t, challenge)
	guard, server := w.servers[""], registry.New(registry.Logger(log.New(io.Discard, "", 0))).ServeHTTP
	in := func(r *http.Request) Request {
		in := request(t, r.Method, r.URL.String())
		if in.Header = r.Header; r.Body != nil {
			body, _ := io.ReadAll(r.Body)
			in.Body, in.Length = strings.NewReader(string(body)), int64(len(body))
		}
		return in
	}
	direct := remote.WithTransport(transport(func(r *http.Request) (*http.Response, error) { return w.send(r.Context(), Outgoing{Request: in(r)}) }))
	preset := remote.WithTransport(transport(func(r *http.Request) (*http.Response, error) { return w.set.Admit(in(r)).Do(r.Context(), w.send) }))
	tag := name.MustParseReference("registry.example.test/acme/app:1.0")
	image, _ := random.Image(100, 2)
	w.servers[""] = server
	if err := remote.Write(tag, image, direct); err != nil {
		t.Fatal(err)
	}
	w.servers[""] = func(rw http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" {
			guard(rw, r)
		} else {
			server(rw, r)
		}
	}

	pulled, err := remote.Image(tag, preset)
	if err == nil {
		err = validate.Image(pulled)
	}
	if err != nil {
		t.Errorf("the pull gave %v", err)
	}
	image, _ = random.Image(100, 1)
	if err := remote.Write(tag, image, preset); !errors.Is(err, Refusal{readOnly}) {
		t.Errorf("the push gave %v", err)
	}
}
