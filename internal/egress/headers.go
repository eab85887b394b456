package egress

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// hopByHop headers are about one connection. Alt-Svc would send a client to QUIC, which is dropped.
var hopByHop = []string{
	"Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Te", "Trailer", "Transfer-Encoding",
	"Upgrade", "Http2-Settings", "Expect", "Host", "Max-Forwards", "Alt-Svc", "Alt-Used",
}

// overrides make some servers and front ends take another method, path or host than the request's own.
var overrides = []string{
	"X-Http-Method-Override", "X-Http-Method", "X-Method-Override",
	"X-Original-Url", "X-Original-Uri", "X-Rewrite-Url", "X-Forwarded-Uri", "X-Forwarded-Prefix",
	"X-Forwarded-Host", "X-Forwarded-Server", "X-Original-Host", "X-Http-Host-Override", "X-Host", "Forwarded",
}

// endToEnd returns a copy of h without what belongs to its connection.
func endToEnd(h http.Header) http.Header {
	kept := h.Clone()
	for _, list := range h.Values("Connection") {
		for name := range strings.SplitSeq(list, ",") {
			kept.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range hopByHop {
		kept.Del(name)
	}
	if httpguts.HeaderValuesContainsToken(h.Values("Te"), "trailers") {
		kept.Set("Te", "trailers") // gRPC servers insist on it
	}
	return kept
}

// isNamed also knows a header that is spelled with underscores, which some servers take for hyphens.
func isNamed(header string, names []string) bool {
	return slices.Contains(names, http.CanonicalHeaderKey(strings.ReplaceAll(header, "_", "-")))
}

func hasNamed(h http.Header, names ...string) bool {
	for header := range h {
		if isNamed(header, names) {
			return true
		}
	}
	return false
}

func removeNamed(h http.Header, names ...string) {
	maps.DeleteFunc(h, func(header string, _ []string) bool { return isNamed(header, names) })
}

// headSize is about what a head takes in HTTP/1.1.
func headSize(firstLine int, h http.Header) int {
	size := firstLine + len("  HTTP/1.1\r\n\r\n")
	for name, values := range h {
		for _, value := range values {
			size += len(name) + len(value) + len(": \r\n")
		}
	}
	return size
}
