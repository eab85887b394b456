package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// requestRule reads "HOST METHOD... /PATH...".
func requestRule(s string) policy.RequestRule {
	words := strings.Fields(s)
	r := policy.RequestRule{Host: must.Get(policy.ParseRule(words[0]))}
	for _, word := range words[1:] {
		if word[0] == '/' {
			r.Paths = append(r.Paths, must.Get(policy.ParsePathPattern(word)))
		} else {
			r.Methods = append(r.Methods, must.Get(policy.ParseMethod(word)))
		}
	}
	return r
}

func inspecting(rules ...string) func(*Config) {
	return func(c *Config) {
		for _, rule := range rules {
			c.Requests = append(c.Requests, requestRule(rule))
		}
	}
}

// guest is an HTTP client in the VM. It trusts the job's authority alone, and follows no redirect.
type guest struct {
	*rig
	transport *http.Transport
}

func (r *rig) guest(http2 bool) guest {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(r.Authority.PEM()))
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: http2, DisableCompression: true,
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			name, port, _ := net.SplitHostPort(address)
			addr := r.lookup(name)
			if !addr.IsValid() {
				return nil, fmt.Errorf("%s does not resolve", name)
			}
			return r.connectTo(addr, netip.MustParseAddrPort("0.0.0.0:"+port).Port()), nil
		},
	}
	r.t.Cleanup(transport.CloseIdleConnections)
	return guest{r, transport}
}

func inBothVersions(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
}

// answer is a whole reply. Its verdict is the proxy's reason for a refusal, the status, or "broken".
type answer struct {
	verdict, body, proto string
	header, trailer      http.Header
}

func (a answer) String() string { return fmt.Sprint(a.verdict, a.header, a.body, a.trailer) }

// request takes "METHOD URL", whose path is sent as it is, and "Name: value" headers.
func (g guest) request(line string, body io.Reader, headers ...string) *http.Request {
	method, address, _ := strings.Cut(line, " ")
	parts := strings.SplitN(address, "/", 4)
	r := must.Get(http.NewRequestWithContext(g.t.Context(), method, strings.Join(parts[:3], "/"), body))
	if r.URL.Opaque = "/" + parts[3]; strings.HasPrefix(parts[3], "/") {
		r.URL.Opaque, r.URL.Path = "", "/"+parts[3]
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if name == "Host" {
			r.Host = value
		} else {
			r.Header[name] = append(r.Header[name], value)
		}
	}
	return r
}

func (g guest) do(line string, headers ...string) answer { return g.upload(line, nil, headers...) }

func (g guest) upload(line string, body io.Reader, headers ...string) answer {
	reply, err := g.transport.RoundTrip(g.request(line, body, headers...))
	if err != nil {
		return answer{verdict: "broken", body: err.Error()}
	}
	defer reply.Body.Close()
	content, err := io.ReadAll(reply.Body)
	a := answer{verdict: reply.Header.Get("Firebreak-Denied"), body: string(content), proto: reply.Proto, header: reply.Header, trailer: reply.Trailer}
	if err != nil {
		a.verdict = "broken"
	} else if a.verdict == "" {
		a.verdict = fmt.Sprint(reply.StatusCode)
	}
	return a
}

// arrived returns the requests that the server has had since the last call.
func (r *rig) arrived() string {
	var requests []string
	for _, seen := range r.web.Take() {
		if seen != "connection" {
			requests = append(requests, seen)
		}
	}
	return strings.Join(requests, "\n")
}

// echo adds a route that answers with the request's headers.
func (r *rig) echo(pattern string) {
	r.web.Mux.HandleFunc(pattern, func(w http.ResponseWriter, req *http.Request) { _ = req.Header.Write(w) })
}

// requests returns the recorded verdicts, a line each.
func (r *rig) requests() string {
	var lines []string
	for _, e := range r.events.All() {
		if q := e.Request; q != nil {
			lines = append(lines, strings.TrimSpace(fmt.Sprint(q.Method, " ", q.Host, q.Path, " ", q.Reason, " ", q.Credential)))
		}
	}
	return strings.Join(lines, "\n")
}

func (r *rig) lastClosed() (end event.Closed) {
	r.t.Helper()
	r.expect("the end of a connection", func(e event.Event) bool {
		if e.Closed != nil {
			end = *e.Closed
		}
		return e.Closed != nil
	})
	return end
}
