package egress

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httputil"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// readRequest reads the head of the next request and checks where it is going.
func (c *client) readRequest() (*http.Request, *refusal) {
	c.budget.N = maxOpening
	r, err := http.ReadRequest(c.in)
	c.budget.N = math.MaxInt64
	if err != nil || r.ProtoMajor != 1 || strings.EqualFold(r.Method, http.MethodConnect) {
		return nil, &refusal{reason: event.ReasonProtocol}
	}
	for name := range r.Header {
		if !httpguts.ValidHeaderFieldName(name) {
			return nil, &refusal{reason: event.ReasonProtocol}
		}
	}
	// Host is that of the request's URL if it has one, and otherwise the header.
	if refused := checkName(c.host, withoutPort(r.Host)); refused != nil {
		return nil, refused
	}
	if r.URL.User != nil || r.URL.Opaque != "" {
		return nil, &refusal{reason: event.ReasonProtocol}
	}
	return r, nil
}

// sendRequests checks every request of a kept-alive connection.
func (c *client) sendRequests(server *flow) error {
	for r, first := c.request, true; ; first = false {
		// After an upgrade the proxy is blind. A WebSocket stays with its host, but
		// HTTP/2 could name another. Only a first answer is easy to find in the server's stream.
		upgrade := first && strings.EqualFold(r.Header.Get("Upgrade"), "websocket") && len(r.Header["Upgrade"]) == 1
		if !upgrade {
			r.Header.Del("Upgrade")
		}
		if err := writeRequest(server, r); err != nil {
			return err
		}
		if upgrade && <-c.switched {
			c.protocol = event.Opaque
			return c.sendRest(server)
		}
		if _, err := c.in.Peek(1); err != nil {
			return ignoreEnd(err)
		}
		var refused *refusal
		if r, refused = c.readRequest(); refused != nil {
			return refused
		}
	}
}

// writeRequest writes the request as it was understood, so that the server cannot
// find its end, or its host, anywhere else. The target goes on byte for byte.
func writeRequest(server io.Writer, r *http.Request) error {
	var head bytes.Buffer
	fmt.Fprintf(&head, "%s %s %s\r\nHost: %s\r\n", r.Method, r.RequestURI, r.Proto, r.Host)
	chunked := len(r.TransferEncoding) > 0
	if chunked {
		head.WriteString("Transfer-Encoding: chunked\r\n")
	}
	if err := endHeaders(server, &head, r.Header); err != nil {
		return err
	}
	if !chunked {
		_, err := io.Copy(server, r.Body)
		return err
	}
	chunks := httputil.NewChunkedWriter(server)
	if _, err := io.Copy(chunks, r.Body); err != nil {
		return err
	}
	r.Trailer.Del("Host")
	return errors.Join(chunks.Close(), endHeaders(server, &head, r.Trailer))
}

// endHeaders sends what is in buf, then the headers and the empty line.
func endHeaders(server io.Writer, buf *bytes.Buffer, headers http.Header) error {
	_ = headers.Write(buf)
	buf.WriteString("\r\n")
	_, err := buf.WriteTo(server)
	return err
}
