package policy

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// Method is an HTTP method, in upper case.
type Method string

// methods leaves out CONNECT, which opens a tunnel, and TRACE, which reflects a request.
var methods = []Method{
	http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions,
	"QUERY", "PROPFIND", "PROPPATCH", "REPORT", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK",
}

// ParseMethod reads a method that a person typed.
func ParseMethod(s string) (Method, error) {
	m := Method(strings.ToUpper(strings.TrimSpace(s)))
	if !slices.Contains(methods, m) {
		return "", fmt.Errorf("%q is not a method that can be allowed; list some of GET, HEAD, POST, PUT, PATCH, DELETE and OPTIONS, one to an item", s)
	}
	return m, nil
}

// RequestRule allows some requests to the names and ports of Host. An empty list leaves that part free.
type RequestRule struct {
	Host    Rule          `json:"host"`
	Methods []Method      `json:"methods,omitempty"`
	Paths   []PathPattern `json:"paths,omitempty"`
}

// Judge decides on a request to one of the rule's hosts. The method and the path are as the client sent them.
func (r RequestRule) Judge(method, rawPath string) event.Reason {
	if !slices.Contains(methods, Method(method)) || (len(r.Methods) > 0 && !slices.Contains(r.Methods, Method(method))) {
		return event.ReasonMethod
	}
	if len(r.Paths) == 0 {
		return event.ReasonRule
	}
	switch path, err := ParsePath(rawPath); {
	case err != nil:
		return event.ReasonAmbiguousPath
	case slices.ContainsFunc(r.Paths, func(t PathPattern) bool { return t.Match(path) }):
		return event.ReasonRule
	default:
		return event.ReasonPath
	}
}

// String writes the rule as an item of a job file's egress.allow.
func (r RequestRule) String() string {
	s := fmt.Sprintf("{host: %q", r.Host)
	if len(r.Methods) > 0 {
		s += ", methods: " + flowList("%s", r.Methods)
	}
	if len(r.Paths) > 0 {
		s += ", paths: " + flowList("%q", r.Paths)
	}
	return s + "}"
}

func flowList[T Method | PathPattern](verb string, items []T) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = fmt.Sprintf(verb, item)
	}
	return "[" + strings.Join(words, ", ") + "]"
}

// Requests are a job's request rules. A name and port that one of them covers is
// inspected, and no plain rule allows anything there.
type Requests []RequestRule

// Hosts returns the names and ports that are inspected.
func (rs Requests) Hosts() Policy {
	hosts := make(Policy, len(rs))
	for i, r := range rs {
		hosts[i] = r.Host
	}
	return hosts
}

// For returns the rules that cover a host and port.
func (rs Requests) For(host Host, port uint16) Requests {
	return slices.DeleteFunc(slices.Clone(rs), func(r RequestRule) bool { return !r.Host.Allows(host, port) })
}

// Judge returns the first rule that allows a request, or else the reason of the rule that came nearest.
func (rs Requests) Judge(method, rawPath string) (RequestRule, event.Reason) {
	nearest := event.ReasonMethod
	for _, r := range rs {
		switch reason := r.Judge(method, rawPath); reason {
		case event.ReasonRule:
			return r, reason
		case event.ReasonPath, event.ReasonAmbiguousPath:
			nearest = reason
		}
	}
	return RequestRule{}, nearest
}

// Under narrows each rule's hosts to the ceiling. It returns the result in a fixed order, and the hosts that lost something.
func (rs Requests) Under(ceiling Policy) (granted Requests, narrowed Policy) {
	byText := map[string]RequestRule{} // a rule's text can be long, and is made only once
	for _, r := range rs {
		hosts, lost := Policy{r.Host}.Under(ceiling)
		narrowed = append(narrowed, lost...)
		for _, r.Host = range hosts {
			byText[r.String()] = r
		}
	}
	for _, text := range slices.Sorted(maps.Keys(byText)) {
		granted = append(granted, byText[text])
	}
	return granted, narrowed
}
