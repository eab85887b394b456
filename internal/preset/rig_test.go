package preset

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/firebreak-ci/firebreak/internal/event"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	reg   = "https://registry.example.test"
	store = "https://store.example.test"

	allowed     = event.ReasonRule
	readOnly    = event.ReasonReadOnly
	notDownload = event.ReasonNotDownload
	notLinked   = event.ReasonNotLinked
	ambiguous   = event.ReasonAmbiguousPath
)

var (
	sha1Hex   = strings.Repeat("ab", 20)
	sha256Hex = strings.Repeat("cd", 32)
)

// sent is a request that left the host.
type sent struct {
	Outgoing
	url, body string
}

func (s sent) release() string {
	if s.Package == nil {
		return ""
	}
	return s.Package.Name + " " + s.Package.Version
}

// world is one job's presets, and every server that they can reach.
type world struct {
	t   testing.TB
	set *Set
	// servers has a handler for each URL without its query. The one for "" takes the rest.
	servers map[string]http.HandlerFunc
	mu      sync.Mutex
	sent    []sent
}

// newWorld takes registries as "kind URL".
func newWorld(t testing.TB, registries ...string) *world {
	t.Helper()
	var parsed []Registry
	for _, r := range registries {
		kind, address, _ := strings.Cut(r, " ")
		a, err := ParseAddress(address)
		if err != nil {
			t.Fatal(err)
		}
		parsed = append(parsed, Registry{Kind(kind), a})
	}
	return &world{t: t, set: NewSet(parsed), servers: map[string]http.HandlerFunc{"": func(http.ResponseWriter, *http.Request) {}}}
}

// serve answers a URL with a status, a body, and headers as "Name: value".
func (w *world) serve(url string, status int, body string, headers ...string) {
	w.servers[url] = func(rw http.ResponseWriter, _ *http.Request) {
		for name, values := range header(headers...) {
			rw.Header()[name] = values
		}
		rw.WriteHeader(status)
		_, _ = io.WriteString(rw, body)
	}
}

func header(lines ...string) http.Header {
	h := http.Header{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		h.Add(name, value)
	}
	return h
}

func (w *world) send(ctx context.Context, out Outgoing) (*http.Response, error) {
	s := sent{Outgoing: out, url: out.URL().String() + out.Path}
	handler := w.servers[s.url]
	if handler == nil {
		handler = w.servers[""]
	}
	if out.Query != "" {
		s.url += "?" + out.Query
	}
	if out.Body != nil {
		body, _ := io.ReadAll(out.Body)
		if s.body = string(body); out.Length != int64(len(body)) {
			w.t.Errorf("%s has %d bytes, and says %d", s.url, len(body), out.Length)
		}
	}
	w.mu.Lock()
	w.sent = append(w.sent, s)
	w.mu.Unlock()
	r := httptest.NewRequestWithContext(ctx, out.Method, s.url, strings.NewReader(s.body))
	r.Header = out.Header
	recorder := httptest.NewRecorder()
	handler(recorder, r)
	return recorder.Result(), nil
}

// drain returns what was sent since the last call.
func (w *world) drain() (all []sent) {
	w.mu.Lock()
	defer w.mu.Unlock()
	all, w.sent = w.sent, nil
	return all
}

// request keeps the path and the query as they are typed.
func request(t testing.TB, method, rawURL string, headers ...string) Request {
	t.Helper()
	parts := strings.SplitN(rawURL, "/", 4)
	u, err := url.Parse(strings.Join(parts[:3], "/"))
	if err != nil {
		t.Fatal(err)
	}
	origin, err := OriginOf(u)
	if err != nil {
		t.Fatal(err)
	}
	path, query, _ := strings.Cut("/"+parts[3], "?")
	return Request{Origin: origin, Method: method, Path: path, Query: query, Header: header(headers...)}
}

// result is what came of one request of the guest's. last is the last request that it caused.
type result struct {
	reason event.Reason
	err    error
	status int
	header http.Header
	body   string
	sent   []sent
	last   sent
}

func (w *world) do(r Request) result {
	w.sent = nil
	f := w.set.Admit(r)
	got := result{reason: f.Reason}
	reply, err := f.Do(w.t.Context(), w.send)
	if refusal, ok := errors.AsType[Refusal](err); ok {
		if got.reason = refusal.Reason; len(w.sent) > 0 {
			w.t.Errorf("%s was refused, and %s was sent", r.Path, w.sent[0].url)
		}
	} else if got.err = err; err == nil {
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		got.status, got.header, got.body, got.err = reply.StatusCode, reply.Header, string(body), err
	}
	if got.sent = w.sent; len(w.sent) > 0 {
		got.last = w.sent[len(w.sent)-1]
	}
	return got
}

func (w *world) get(url string, headers ...string) result {
	w.t.Helper()
	return w.do(request(w.t, http.MethodGet, url, headers...))
}

func (w *world) post(url, body string, headers ...string) result {
	w.t.Helper()
	r := request(w.t, http.MethodPost, url, headers...)
	r.Body, r.Length = strings.NewReader(body), int64(len(body))
	return w.do(r)
}

// wantLink checks that a URL goes out as a link, spelt as it is here.
func (w *world) wantLink(url, release string, anonymous bool) {
	w.t.Helper()
	got := w.get(url)
	if s := got.last; got.reason != allowed || s.url != url || !s.Link || s.Anonymous != anonymous || s.release() != release {
		w.t.Errorf("%s: %s, sent as %q, link %t, anonymous %t, package %q; want a link, anonymous %t, package %q",
			url, got.reason, s.url, s.Link, s.Anonymous, s.release(), anonymous, release)
	}
}

func (w *world) wantRefused(reason event.Reason, urls ...string) {
	w.t.Helper()
	for _, url := range urls {
		if got := w.get(url); got.reason != reason {
			w.t.Errorf("%.200s: %s, want %s", url, got.reason, reason)
		}
	}
}

// proxy serves the presets as an HTTP proxy, for real clients. It returns the proxy's URL.
func (w *world) proxy() string {
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		in := request(w.t, r.Method, r.RequestURI)
		in.Header, in.Body, in.Length = r.Header, r.Body, r.ContentLength
		reply, err := w.set.Admit(in).Do(r.Context(), w.send)
		if err != nil {
			w.t.Logf("%s %s: %v", r.Method, r.RequestURI, err)
			http.Error(rw, err.Error(), http.StatusForbidden)
			return
		}
		defer reply.Body.Close()
		for name, values := range reply.Header {
			rw.Header()[name] = values
		}
		rw.WriteHeader(reply.StatusCode)
		_, _ = io.Copy(rw, reply.Body)
	}))
	w.t.Cleanup(server.Close)
	return server.URL
}
