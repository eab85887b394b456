package egress

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

func TestA13EachRequestIsJudged(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, "", inspecting("allowed.test GET HEAD /pub/**", "allowed.test POST /inbox"))
		g := r.guest(http2)
		for _, scheme := range []string{"https", "http"} {
			for request, want := range map[string]string{
				"GET /pub/a?q=1": "200", "HEAD /pub/a": "200", "POST /inbox": "200",
				"PUT /pub/a": "method_not_allowed", "get /pub/a": "method_not_allowed", "TRACE /pub/a": "method_not_allowed",
				"POST /pub/a": "path_not_allowed", "GET /inbox": "path_not_allowed", "GET /PUB/a": "path_not_allowed", "GET /pub%2fa": "path_not_allowed",
				"GET /pub/../a": "ambiguous_path", "GET /pub/%2e%2e/a": "ambiguous_path", "GET /pub/..%2fa": "ambiguous_path", "GET //pub/a": "ambiguous_path",
			} {
				method, path, _ := strings.Cut(request, " ")
				must.Equal(t, request, g.do(method+" "+scheme+"://allowed.test"+path).verdict, want)
				arrives := ""
				if want == "200" {
					arrives = method + " allowed.test " + path
				}
				must.Equal(t, "what arrived of "+request, r.arrived(), arrives)
			}
		}
		must.Equal(t, "HTTP/2 was spoken", g.do("GET https://allowed.test/pub/a").proto == "HTTP/2.0", http2)
		must.Contain(t, g.do("PUT https://allowed.test/pub/a").body, "PUT allowed.test/pub/a was denied: no rule allows this method")
		must.Contain(t, r.requests(), "GET allowed.test/pub/a rule", "PUT allowed.test/pub/a method_not_allowed")
		must.Lack(t, string(must.Get(json.Marshal(r.events.All()))), "q=1")
	})
}

func TestA13AReadOnlyRuleCarriesNoUpload(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, "", inspecting("allowed.test GET"))
		r.echo("/echo")
		g := r.guest(http2)
		must.Equal(t, "a GET with a body", g.upload("GET https://allowed.test/a", strings.NewReader("secret")).verdict, "body_not_allowed")
		must.Equal(t, "one of unknown length", g.upload("GET https://allowed.test/a", io.MultiReader(strings.NewReader("secret"))).verdict, "body_not_allowed")
		must.Equal(t, "a WebSocket", r.guest(false).do("GET https://allowed.test/a", "Upgrade: websocket", "Connection: Upgrade").verdict, "upgrade_not_allowed")
		must.Equal(t, "what arrived", r.arrived(), "")

		sent := g.do("GET https://allowed.test/echo", "X-HTTP-Method-Override: PUT", "X_Original_URL: /admin", "X-Forwarded-Host: other.test", "X-Kept: yes").body
		must.Equal(t, "the headers that arrived", strings.Count(sent, "\n"), 2)
		must.Contain(t, sent, "X-Kept: yes", "User-Agent: Go-http-client")
		must.Lack(t, r.guest(false).do("GET http://allowed.test/echo", "Upgrade: h2c", "Connection: Upgrade").body, "h2c", "denied")
	})
}

func TestInspectionWinsOverAPlainRule(t *testing.T) {
	r := newRig(t, "*.cdn.test a.cdn.test a.cdn.test:8443", inspecting("a.cdn.test GET"))
	g := r.guest(false)
	must.Equal(t, "over TLS", g.do("PUT https://a.cdn.test/").verdict, "method_not_allowed")
	must.Equal(t, "in the clear", g.do("PUT http://a.cdn.test/").verdict, "method_not_allowed")
	must.Equal(t, "what arrived", r.arrived(), "")

	// Other names and ports show the server's own certificate.
	g.transport.TLSClientConfig.RootCAs = r.cert.Pool
	must.Equal(t, "another name", g.do("PUT https://b.cdn.test/").verdict, "200")
	must.Equal(t, "another port", g.do("PUT https://a.cdn.test:8443/").verdict, "200")
}

func TestA9NamesMustAgreeInsideTLS(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, "", inspecting("allowed.test GET", "other.test GET"))
		g := r.guest(http2)
		must.Equal(t, "the first request", g.do("GET https://allowed.test/", "Host: ALLOWED.test.:443").body, "web for allowed.test")
		must.Equal(t, "the second", g.do("GET https://allowed.test/", "Host: other.test").verdict, "name_mismatch")
		must.Equal(t, "what arrived", r.arrived(), "GET allowed.test /")
		must.Equal(t, "connections", r.events.Count(func(e event.Event) bool { return e.Connection != nil && e.Connection.Inspected }), 1)
		r.expect("the claimed name", func(e event.Event) bool { return e.Request != nil && e.Request.Claimed == "other.test" })
	})

	r := newRig(t, "", inspecting("allowed.test GET OPTIONS", "allowed.test:8443 GET"))
	inTLS := func(name, request string) string {
		return exchange(r.secure(r.connect("allowed.test", 443), name), request)
	}
	must.Equal(t, "another server name", inTLS("other.test", "GET / HTTP/1.1\r\nHost: allowed.test\r\n\r\n"), "")
	must.Contain(t, inTLS("allowed.test", "GET https://other.test/ HTTP/1.1\r\nHost: allowed.test\r\n\r\n"), "was denied")
	must.Contain(t, inTLS("allowed.test", "CONNECT allowed.test:22 HTTP/1.1\r\nHost: allowed.test\r\n\r\n"), "was denied")
	must.Contain(t, inTLS("allowed.test", "OPTIONS * HTTP/1.1\r\nHost: allowed.test\r\n\r\n"), "was denied")
	must.Contain(t, exchange(r.connect("allowed.test", 8443), "SSH-2.0-client\r\n\r\n"), "400 Bad Request")
	r.expect("the refusal of what is not HTTP", func(e event.Event) bool { return e.Closed != nil && e.Closed.Refused == event.ReasonProtocol })
	r.expectNothingLeft()
	must.Equal(t, "a whole URL", inTLS("allowed.test", "GET https://allowed.test/a?b HTTP/1.1\r\nHost: other.test\r\n\r\n"), "web for allowed.test")
	must.Equal(t, "what arrived", r.arrived(), "GET allowed.test /a?b")
}

func TestTheServersCertificateIsVerified(t *testing.T) {
	for name, roots := range map[string]*x509.CertPool{"allowed.test": must.Get(outside.NewCertificate("allowed.test")).Pool, "unnamed.test": nil} {
		r := newRig(t, "", inspecting(name+" GET"), func(c *Config) {
			if roots != nil {
				c.Outside.Roots = roots
			}
		})
		must.Equal(t, name, r.guest(true).do("GET https://"+name+"/").verdict, "bad_certificate")
		must.Equal(t, "what arrived", r.arrived(), "")
		r.expectRefusal(event.ReasonCertificate)
	}
}

func TestB8TheJobsCertificatesAreCompleteAndItsOwn(t *testing.T) {
	r, other := newRig(t, "", inspecting("allowed.test GET")), newRig(t, "", inspecting("allowed.test GET"))
	conn := r.secure(r.connect("allowed.test", 443), "allowed.test").(*tls.Conn)
	must.Do(t, conn.HandshakeContext(t.Context()))
	leaf, root := conn.ConnectionState().PeerCertificates[0], r.Authority.root
	must.Equal(t, "names", fmt.Sprint(leaf.DNSNames, leaf.IsCA), "[allowed.test] false")
	must.Equal(t, "key identifiers", len(leaf.SubjectKeyId) > 0 && len(root.SubjectKeyId) > 0 && bytes.Equal(leaf.AuthorityKeyId, root.SubjectKeyId), true)

	g := r.guest(false)
	g.transport.TLSClientConfig = other.guest(false).transport.TLSClientConfig
	must.Contain(t, g.do("GET https://allowed.test/").body, "unknown authority")
	must.Contain(t, r.lastClosed().Error, "trust the job's certificate authority")
}

func TestB8APathArrivesByteForByte(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, "", inspecting("allowed.test GET /npm/**", "other.test GET"))
		for _, target := range []string{"allowed.test /npm/@scope%2fname", "allowed.test /npm/%7Ea%2B+b|c?x=%2f&y=|", "other.test //allowed.test/a"} {
			r.guest(http2).do("GET https://" + strings.Replace(target, " ", "", 1))
			must.Equal(t, "what arrived", r.arrived(), "GET "+target)
		}
	})
}

func TestInspectedBodiesArriveWholeAndAreCounted(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, "", inspecting("allowed.test GET PUT"))
		data := bytes.Repeat([]byte("0123456789"), 300_000)
		r.web.Mux.HandleFunc("/big", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "X-Sum")
			_, _ = w.Write(data)
			w.Header().Set("X-Sum", "1")
		})
		r.web.Mux.HandleFunc("/cut", func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(data)
			panic(http.ErrAbortHandler)
		})
		g := r.guest(http2)
		big := g.do("GET https://allowed.test/big")
		must.Equal(t, "the download", big.body == string(data) && big.trailer.Get("X-Sum") == "1", true)
		for _, body := range []io.Reader{bytes.NewReader(data), io.MultiReader(bytes.NewReader(data))} {
			must.Equal(t, "the upload", g.upload("PUT https://allowed.test/", body).body, fmt.Sprintf("web for allowed.test %x", sha256.Sum256(data)))
		}
		g.transport.CloseIdleConnections()
		end := r.lastClosed()
		must.Equal(t, "the count", fmt.Sprint(end.BytesUp/1e6, end.BytesDown/1e6, " ", end.Address, " ", end.Protocol), "6 3 "+public+" tls")
		must.Equal(t, "a download that breaks off", g.do("GET https://allowed.test/cut").verdict, "broken")
	})
}

func TestA15AnUnrecordedRequestIsNotSent(t *testing.T) {
	r := newRig(t, "", inspecting("allowed.test GET"))
	g := r.guest(true)
	must.Equal(t, "at first", g.do("GET https://allowed.test/1").verdict, "200")
	r.events.Break(errors.New("the disk is full"))
	must.Equal(t, "then", g.do("GET https://allowed.test/2").verdict, "502")
	must.Equal(t, "what arrived", r.arrived(), "GET allowed.test /1")
}

func TestA10AnInspectedHostsAddressIsChecked(t *testing.T) {
	r := newRig(t, "", inspecting("allowed.test GET"))
	r.locked(func() { r.zone = func(name string) []string { return []string{name + " 1 A 10.0.0.1"} } })
	must.Equal(t, "verdict", r.guest(true).do("GET https://allowed.test/").verdict, "private_address")
	must.Equal(t, "dials", len(r.takeDialled()), 0)
}

func TestA13TheCutEndsInspectedConnections(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, "", inspecting("allowed.test PUT"))
		begun, got := make(chan bool), make(chan string, 1)
		r.web.Mux.HandleFunc("/up", func(_ http.ResponseWriter, req *http.Request) {
			first := make([]byte, len("before"))
			_, _ = io.ReadFull(req.Body, first)
			begun <- true
			rest, err := io.ReadAll(req.Body)
			got <- fmt.Sprint(string(first), string(rest), " ", err != nil)
		})
		g, ended := r.guest(http2), make(chan answer)
		body, feed := io.Pipe()
		go func() { ended <- g.upload("PUT https://allowed.test/up", body) }()
		_, _ = io.WriteString(feed, "before")
		<-begun
		r.Cut()
		go func() {
			_, _ = io.WriteString(feed, "after")
			_ = feed.Close()
		}()
		must.Equal(t, "what the server got, and whether it broke off", <-got, "before true")
		must.Equal(t, "the upload passed", (<-ended).verdict == "200", false)
		must.Equal(t, "a new request", g.do("PUT https://allowed.test/").verdict, "broken")
		_ = body.Close()
	})
}

func TestA30AJobsRequestsAreBounded(t *testing.T) {
	r := newRig(t, "", inspecting("allowed.test GET"), func(c *Config) { c.Limits.Connections = 4 })
	begun, release := make(chan bool), make(chan struct{})
	r.web.Mux.HandleFunc("/slow", func(http.ResponseWriter, *http.Request) {
		begun <- true
		<-release
	})
	g := r.guest(true)
	var waiting sync.WaitGroup
	for range 4 {
		waiting.Go(func() { must.Equal(t, "a slow one", g.do("GET https://allowed.test/slow").verdict, "200") })
		<-begun
	}
	must.Equal(t, "one more", g.do("GET https://allowed.test/").verdict, "broken")
	r.expectRefusal(event.ReasonTooManyOpen)
	close(release)
	waiting.Wait()
	must.Eventually(t, "room", func() bool { return g.do("GET https://allowed.test/").verdict == "200" })
}

func TestA30UnfinishedRequestsCountToo(t *testing.T) {
	r := newRig(t, "", inspecting("allowed.test GET"), func(c *Config) { c.Limits.Connections = 2 })
	g := r.guest(true)
	var many []string
	for i := range maxHeaders + 1 {
		many = append(many, fmt.Sprintf("X-%d: 1", i))
	}
	must.Equal(t, "too many headers", g.do("GET https://allowed.test/", many...).verdict, "broken")
	r.expectRefusal(event.ReasonProtocol)

	body, feed := io.Pipe()
	var stalled sync.WaitGroup
	for range 3 {
		stalled.Go(func() {
			g.upload("GET https://allowed.test/", io.NopCloser(body))
		})
	}
	r.expectRefusal(event.ReasonTooManyOpen)
	_ = feed.Close()
	stalled.Wait()
}

func TestA30OnlySomeConnectionsSpeakHTTP2(t *testing.T) {
	r := newRig(t, "", inspecting("allowed.test GET"))
	for range maxHTTP2 {
		must.Equal(t, "a connection that does not use its place", r.guest(false).do("GET https://allowed.test/").proto, "HTTP/1.1")
		must.Equal(t, "one that does", r.guest(true).do("GET https://allowed.test/").proto, "HTTP/2.0")
	}
	must.Equal(t, "one more", r.guest(true).do("GET https://allowed.test/").proto, "HTTP/1.1")
}

func TestAnUploadGoesOnBesideAnEarlyReply(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, "", inspecting("allowed.test POST"))
		r.web.Mux.HandleFunc("/count", func(w http.ResponseWriter, req *http.Request) {
			control := http.NewResponseController(w)
			_, _ = control.EnableFullDuplex(), control.Flush()
			n, err := io.Copy(io.Discard, req.Body)
			_, _ = fmt.Fprint(w, n, err)
		})
		g := r.guest(http2)
		body, feed := io.Pipe()
		go func() { _, _ = feed.Write(make([]byte, 10_000)) }()
		reply, err := g.transport.RoundTrip(g.request("POST https://allowed.test/count", body))
		must.Do(t, err)
		defer reply.Body.Close()
		_, _ = feed.Write(make([]byte, 90_000))
		_ = feed.Close()
		must.Equal(t, "what the server got", string(must.Get(io.ReadAll(reply.Body))), "100000 <nil>")
	})
}

func TestOnlyAJobThatInspectsNeedsAnAuthority(t *testing.T) {
	c := Config{Policy: policy.Policy{must.Get(policy.ParseRule("other.test"))}}
	bound("allowed.test GET /**")(&c)
	must.Equal(t, "with a credential for a host that it cannot reach", c.Inspects(), false)
	c.Policy = policy.Policy{must.Get(policy.ParseRule("*.test"))}
	must.Equal(t, "with one for a host that it can", c.Inspects(), true)
}
