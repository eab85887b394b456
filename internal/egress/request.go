package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// maxInFlight bounds the requests that a job has at servers. Each can hold a buffer of the host's, and the rest wait.
const maxInFlight = 128

// errRecorded wraps an error that is already on the record.
type errRecorded struct{ error }

func (e errRecorded) Unwrap() error { return e.error }

// ServeHTTP judges one request, whichever version of HTTP it came in.
func (s *session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !s.handlers.TryRLock() {
		panic(http.ErrAbortHandler)
	}
	defer s.handlers.RUnlock()
	s.handled.Store(true)

	request, err := s.read(r)
	e := s.describe(request)
	var reply *http.Response
	if err == nil {
		var leave func()
		if leave, err = s.enter(r.Context()); err == nil {
			defer leave()
			reply, err = s.answer(r.Context(), request, &e)
		}
	}
	if err != nil {
		s.refuse(w, e, err)
		return
	}
	defer reply.Body.Close()
	if writeReply(w, reply) != nil {
		panic(http.ErrAbortHandler) // a cut download must not look whole
	}
}

// read takes a request apart, and refuses what no rule can allow.
func (s *session) read(r *http.Request) (preset.Request, error) {
	target := r.RequestURI
	if r.URL.IsAbs() {
		_, afterScheme, _ := strings.Cut(target, "://")
		if target = "/"; strings.Contains(afterScheme, "/") {
			target = afterScheme[strings.IndexAny(afterScheme, "/?"):]
		}
	}
	request := preset.Request{Origin: s.origin, Method: r.Method, Header: endToEnd(r.Header), Length: r.ContentLength}
	request.Path, request.Query, _ = strings.Cut(target, "?")
	if r.ContentLength != 0 {
		request.Body = r.Body
	}
	removeNamed(request.Header, overrides...)
	// HTTP/2 can carry a Host beside its :authority.
	for _, stated := range append([]string{r.Host}, r.Header.Values("Host")...) {
		if refused := checkName(s.origin.Host, withoutPort(stated)); refused != nil {
			return request, refused
		}
	}
	switch {
	case !strings.HasPrefix(request.Path, "/") || strings.ContainsAny(target, "# \t") || r.URL.User != nil:
		return request, &refusal{reason: event.ReasonProtocol}
	// Clients offer h2c in passing, and do as well without it.
	case slices.ContainsFunc(r.Header.Values("Upgrade"), func(to string) bool { return s.origin.TLS || to != "h2c" }):
		return request, &refusal{reason: event.ReasonUpgrade}
	case request.Body != nil && (r.Method == http.MethodGet || r.Method == http.MethodHead):
		// In HTTP/2 a request with no body can end after its headers.
		if n, _ := request.Body.Read(make([]byte, 1)); n > 0 || r.ContentLength > 0 {
			return request, &refusal{reason: event.ReasonBody}
		}
		request.Body, request.Length = nil, 0
	}
	return request, nil
}

func withoutPort(name string) string {
	if host, port, err := net.SplitHostPort(name); err == nil && strings.Trim(port, "0123456789") == "" {
		return host
	}
	return name
}

// describe starts a request's event. Until a rule allows it, it is denied.
func (s *session) describe(r preset.Request) event.Request {
	return event.Request{
		Connection: s.id, Host: r.Host.String(), Port: r.Port, Method: text.Head(quote(r.Method), 32), Path: quote(s.masker.String(r.Path)), Verdict: event.Denied,
	}
}

// enter waits for the job to have room for one more request.
func (g *Gateway) enter(ctx context.Context) (leave func(), err error) {
	if g.pending.Add(1) > int64(g.Limits.Connections) {
		g.pending.Add(-1)
		g.reportLimit("limits.connections", fmt.Sprintf("the job had %d requests open, and more were refused", g.Limits.Connections))
		return nil, &refusal{reason: event.ReasonTooManyOpen}
	}
	if err := g.inFlight.Acquire(ctx, 1); err != nil {
		g.pending.Add(-1)
		return nil, err
	}
	return func() {
		g.inFlight.Release(1)
		g.pending.Add(-1)
	}, nil
}

// answer asks the presets first, so that a download is recorded as a package even where a rule allows it too.
func (s *session) answer(ctx context.Context, r preset.Request, e *event.Request) (*http.Response, error) {
	fetch := s.presets.Admit(r)
	rule, reason := s.reach.requests.Judge(r.Method, r.Path)
	switch {
	case fetch.Reason == event.ReasonRule:
		e.Preset = string(fetch.Registry.Kind)
		return fetch.Do(ctx, func(ctx context.Context, out preset.Outgoing) (*http.Response, error) {
			sent := s.describe(out.Request)
			sent.Preset, sent.Link, sent.Stripped = e.Preset, out.Link, len(r.Header.Values("Authorization"))+len(r.Header.Values("Cookie")) > 0
			if s.leadsInside(fetch.Registry.Address.Origin, out.Origin) {
				return nil, s.deny(sent, &refusal{reason: event.ReasonPrivate})
			}
			return s.send(ctx, out, sent)
		})
	case reason == event.ReasonRule:
		e.Rule = rule.Host.String()
		return s.send(ctx, preset.Outgoing{Request: r}, *e)
	case len(s.reach.requests) == 0:
		e.Preset, reason = string(fetch.Registry.Kind), cmp.Or(fetch.Reason, event.ReasonNotDownload)
	}
	return nil, &refusal{reason: reason}
}

// leadsInside reports a link from a public registry to one of the operator's private names, for which the job has no rule.
func (g *Gateway) leadsInside(registry, to preset.Origin) bool {
	return g.operators(to.Host, to.Port) && !g.operators(registry.Host, registry.Port) && !g.ruled.Connect(to.Host, to.Port).Allowed()
}

// deny records a refusal.
func (s *session) deny(e event.Request, refused *refusal) error {
	e.ID, e.Verdict, e.Reason, e.Claimed, e.Credential = s.lastID.Add(1), event.Denied, refused.reason, refused.claimed, ""
	s.record(event.Event{Request: &e})
	return errRecorded{refused}
}

// refuse tells the client why it has no reply from the server.
func (s *session) refuse(w http.ResponseWriter, e event.Request, err error) {
	refused := new(refusal)
	if byPreset := (preset.Refusal{}); errors.As(err, &byPreset) {
		err = &refusal{reason: byPreset.Reason}
	}
	if !errors.As(err, &refused) {
		http.Error(w, fmt.Sprintf("firebreak: %s: %s", e.Host, s.masker.String(err.Error())), http.StatusBadGateway)
		return
	}
	if !errors.As(err, &errRecorded{}) {
		_ = s.deny(e, refused)
	}
	w.Header().Set("Firebreak-Denied", string(refused.reason))
	http.Error(w, fmt.Sprintf("firebreak: %s %s%s was denied: %s", e.Method, e.Host, e.Path, refused), http.StatusForbidden)
}
