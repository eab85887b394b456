package preset

import (
	"fmt"
	"net/url"
	"strings"
)

const maxURL = 8192

// target is a URL as it goes on the wire.
type target struct {
	Origin
	path, query string
}

// resolve reads a reference that a server wrote.
func resolve(base *url.URL, reference string) (target, bool) {
	reference, _, _ = strings.Cut(strings.TrimSpace(reference), "#")
	if reference == "" || len(reference) > maxURL {
		return target{}, false
	}
	u, err := base.Parse(escapeUnsafe(reference))
	if err != nil || u.User != nil || u.Opaque != "" {
		return target{}, false
	}
	origin, err := OriginOf(u)
	to := target{origin, u.EscapedPath(), u.RawQuery}
	if to.path == "" {
		to.path = "/"
	}
	return to, err == nil && len(to.path)+len(to.query) <= maxURL
}

// escapeUnsafe encodes what a request line cannot hold. It leaves control characters, for the parser to refuse.
func escapeUnsafe(s string) string {
	unsafe := func(r rune) bool { return r > 0x7f || strings.ContainsRune(" \"<>\\^`{|}", r) }
	if !strings.ContainsFunc(s, unsafe) {
		return s
	}
	var b strings.Builder
	for _, c := range []byte(s) {
		if unsafe(rune(c)) {
			fmt.Fprintf(&b, "%%%02X", c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String()
}

func (t target) url() *url.URL {
	u := t.URL()
	u.Path, u.RawPath, u.RawQuery = unescape(t.path), t.path, t.query
	return u
}

func (t target) request(method string) Request {
	return Request{Origin: t.Origin, Method: method, Path: t.path, Query: t.query}
}

// fileName returns the last part of the path, decoded.
func (t target) fileName() string {
	path := unescape(t.path)
	return path[strings.LastIndexByte(path, '/')+1:]
}

func unescape(s string) string {
	if decoded, err := url.PathUnescape(s); err == nil {
		return decoded
	}
	return s
}
