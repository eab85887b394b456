package website

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// Visitor is a client of a Site.
type Visitor struct {
	Client *http.Client
	// Header goes with each request.
	Header http.Header
	site   *Site
}

// Anonymous returns one with no session and no token.
func (s *Site) Anonymous() *Visitor {
	transport := &http.Transport{}
	s.t.Cleanup(transport.CloseIdleConnections)
	return &Visitor{&http.Client{Transport: transport, Jar: must.Get(cookiejar.New(nil))}, http.Header{}, s}
}

// Bearer returns one that sends a token.
func (s *Site) Bearer(token string) *Visitor {
	v := s.Anonymous()
	v.Header.Set("Authorization", "Bearer "+token)
	return v
}

// SignIn returns one that has signed in through GitHub, and sends its session's CSRF token.
func (s *Site) SignIn(u fakegithub.User) *Visitor {
	s.t.Helper()
	v := s.Anonymous()
	v.Do(http.MethodGet, "/auth/github", "", fakegithub.UserHeader, fmt.Sprintf("%s#%d", u.Login, u.ID))
	me := Get[access.Me](v, "/api/v1/me")
	must.Equal(s.t, "who has signed in", me.Name, u.Login)
	v.Header.Set(access.CSRFHeader, me.CSRFToken)
	return v
}

// Open sends a request, with more headers as names and values. The response is closed when the test ends.
func (v *Visitor) Open(method, path, body string, header ...string) *http.Response {
	t := v.site.t
	t.Helper()
	r := must.Get(http.NewRequestWithContext(t.Context(), method, v.site.URL+path, strings.NewReader(body)))
	r.Header = v.Header.Clone()
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	response, err := v.Client.Do(r)
	must.Do(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

// Reply is a whole response.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Do is Open, and reads the response.
func (v *Visitor) Do(method, path, body string, header ...string) Reply {
	v.site.t.Helper()
	response := v.Open(method, path, body, header...)
	defer response.Body.Close()
	read, err := io.ReadAll(response.Body)
	must.Do(v.site.t, err)
	return Reply{response.StatusCode, response.Header, string(read)}
}

// Get returns the JSON of a route, and fails the test unless the status is 200.
func Get[T any](v *Visitor, path string) (value T) {
	t := v.site.t
	t.Helper()
	reply := v.Do(http.MethodGet, path, "")
	if reply.Status != http.StatusOK {
		t.Fatalf("GET %s: %d %s", path, reply.Status, reply.Body)
	}
	must.Do(t, json.Unmarshal([]byte(reply.Body), &value))
	return value
}
