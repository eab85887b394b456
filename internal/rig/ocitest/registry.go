package ocitest

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// Registry serves images over plain HTTP on loopback.
type Registry struct {
	// Host has the port too.
	Host string

	t        testing.TB
	handler  http.Handler
	mu       sync.Mutex
	requests []string
	before   Interceptor
}

// Interceptor sees each request first, and passes it to next to have it answered as usual.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

// NewRegistry starts an empty registry.
func NewRegistry(t testing.TB) *Registry {
	r := &Registry{t: t, handler: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		r.requests = append(r.requests, request.Method+" "+request.URL.Path)
		before := r.before
		r.mu.Unlock()
		if before == nil {
			r.handler.ServeHTTP(w, request)
		} else {
			before(w, request, r.handler)
		}
	}))
	t.Cleanup(server.Close)
	r.Host = server.Listener.Addr().String()
	return r
}

// RoundTrip is how Push gets in, unrecorded and past any interceptor.
func (r *Registry) RoundTrip(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	if request = request.Clone(request.Context()); request.Body == nil {
		request.Body = http.NoBody
	}
	r.handler.ServeHTTP(recorder, request)
	response := recorder.Result()
	response.Request = request
	return response, nil
}

// Push stores an image or an index as "repository:tag", and returns its full name.
func (r *Registry) Push(repositoryAndTag string, image remote.Taggable) string {
	full := r.Host + "/" + repositoryAndTag
	must.Do(r.t, remote.Push(must.Get(name.ParseReference(full)), image, remote.WithTransport(r)))
	return full
}

// Intercept replaces the interceptor. nil removes it.
func (r *Registry) Intercept(before Interceptor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.before = before
}

// Take returns the requests since the last call, a line each, such as "GET /v2/".
func (r *Registry) Take() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	requests := r.requests
	r.requests = nil
	return strings.Join(requests, "\n")
}

// RequireLogin makes the registry ask for a bearer token, which it gives for this login alone.
func (r *Registry) RequireLogin(user, password string) {
	r.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		gotUser, gotPassword, _ := request.BasicAuth()
		switch {
		case request.URL.Path == "/token" && gotUser == user && gotPassword == password:
			_, _ = io.WriteString(w, `{"token": "granted"}`)
		case request.Header.Get("Authorization") == "Bearer granted":
			next.ServeHTTP(w, request)
		default:
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
}
