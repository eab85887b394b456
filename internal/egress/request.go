package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	// maxInFlight bounds the requests that a job has at servers. Each can hold a buffer of the host's, and the rest wait.
	maxInFlight = 128
	// maxHeaders bounds the names in a request's head, since each takes far more memory than it does bytes.
	maxHeaders = 128
)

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

	body := &guestBody{source: r.Body, control: http.NewResponseController(w)}
	defer body.end()
	request := s.read(r, body)
	e := s.describe(request)
	defer s.pending.Add(-1)
	if refused := s.tooMuch(r, s.pending.Add(1)); refused != nil {
		_ = s.deny(e, refused)
		panic(http.ErrAbortHandler) // an answer could be left unread, and hold the request's memory
	}
	var reply *http.Response
	err := s.check(r, &request)
	if err == nil {
		if err = s.inFlight.Acquire(r.Context(), 1); err == nil {
			defer s.inFlight.Release(1)
			reply, err = s.answer(r.Context(), request, &e)
		}
	}
	if err != nil {
		body.end()
		s.refuse(w, e, err)
		return
	}
	defer reply.Body.Close()
	body.keepForReply(w, r)
	if writeReply(w, reply) != nil {
		panic(http.ErrAbortHandler) // a cut download must not look whole
	}
}

// read takes a request apart.
func (s *session) read(r *http.Request, body io.Reader) preset.Request {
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
		request.Body = body
	}
	removeNamed(request.Header, overrides...)
	return request
}

// tooMuch bounds what a job's requests hold of the host's memory.
func (s *session) tooMuch(r *http.Request, pending int64) *refusal {
	switch {
	case len(r.Header) > maxHeaders:
		return &refusal{reason: event.ReasonProtocol}
	case pending > int64(s.Limits.Connections):
		s.reportLimit("limits.connections", fmt.Sprintf("the job had %d requests open, and more were refused", s.Limits.Connections))
		return &refusal{reason: event.ReasonTooManyOpen}
	}
	return nil
}

// check refuses what no rule can allow.
func (s *session) check(r *http.Request, request *preset.Request) error {
	// HTTP/2 can carry a Host beside its :authority.
	for _, stated := range append([]string{r.Host}, r.Header.Values("Host")...) {
		if refused := checkName(s.origin.Host, withoutPort(stated)); refused != nil {
			return refused
		}
	}
	switch {
	case !strings.HasPrefix(request.Path, "/") || strings.ContainsAny(request.Path+request.Query, "# \t") || r.URL.User != nil:
		return &refusal{reason: event.ReasonProtocol}
	// Clients offer h2c in passing, and do as well without it.
	case slices.ContainsFunc(r.Header.Values("Upgrade"), func(to string) bool { return s.origin.TLS || to != "h2c" }):
		return &refusal{reason: event.ReasonUpgrade}
	case request.Body != nil && (r.Method == http.MethodGet || r.Method == http.MethodHead):
		// In HTTP/2 a request with no body can end after its headers.
		if n, _ := request.Body.Read(make([]byte, 1)); n > 0 || r.ContentLength > 0 {
			return &refusal{reason: event.ReasonBody}
		}
		request.Body, request.Length = nil, 0
	}
	return nil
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
			if s.leadsInside(fetch.Registry.Address.Origin, out.Request) {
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

// leadsInside reports a link from a public registry to one of the operator's private names, where no rule of the job's allows that request.
func (g *Gateway) leadsInside(registry preset.Origin, to preset.Request) bool {
	if !g.operators(to.Host, to.Port) || g.operators(registry.Host, registry.Port) {
		return false
	}
	_, reason := g.reachOf(to.Host, to.Port).requests.Judge(to.Method, to.Path)
	return reason != event.ReasonRule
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
