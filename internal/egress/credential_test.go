package egress

import (
	"compress/gzip"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

const marker = "Marker-5ecret/7c1f+Qz"

func bound(route string) func(*Config) {
	return func(c *Config) {
		b := credential.Binding{Name: "key", Route: requestRule(route), Header: "Authorization", Scheme: "Bearer"}
		c.Credentials = append(c.Credentials, must.Get(b.Bind(marker)))
	}
}

// watchMarker serves every path itself, since a ServeMux would answer an unclean one with a redirect.
func (r *rig) watchMarker(cert *outside.Certificate) (seen *atomic.Int32) {
	seen = new(atomic.Int32)
	server := &http.Server{ErrorLog: quiet, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if strings.Contains(fmt.Sprint(req.Header), marker) {
			seen.Add(1)
			must.Equal(r.t, "the header", fmt.Sprint(req.Header["Authorization"]), "[Bearer "+marker+"]")
		}
		if to := req.URL.Query().Get("to"); to != "" {
			http.Redirect(w, req, to, http.StatusFound)
		}
	})}
	plain, secure := listen(), listen()
	go func() { _ = server.Serve(plain) }()
	go func() {
		_ = server.Serve(tls.NewListener(secure, &tls.Config{Certificates: []tls.Certificate{cert.TLS}}))
	}()
	r.t.Cleanup(func() { _ = server.Close() })
	r.locked(func() {
		r.ports = map[uint16]string{80: plain.Addr().String(), 443: secure.Addr().String(), 8443: secure.Addr().String()}
	})
	return seen
}

func TestA14OnlyTheBoundRouteSeesACredential(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, "allowed.test", inspecting("other.test", "allowed.test:8443"), bound("allowed.test GET /api/**"))
		seen, g := r.watchMarker(r.cert), r.guest(http2)
		for _, c := range []struct {
			request, header, verdict string
			arrives                  int32
		}{
			{"GET https://allowed.test/api/a", "X: y", "200", 1},
			{"GET https://allowed.test/api/a", "Authorization: Bearer firebreak-placeholder-key", "200", 1},
			{"GET https://allowed.test/api/a?to=https://other.test/api/a", "X: y", "302", 1},
			{"GET https://allowed.test/api/a?to=/elsewhere", "X: y", "302", 1},
			{"GET https://allowed.test/elsewhere", "Authorization: Bearer firebreak-placeholder-key", "200", 0},
			{"POST https://allowed.test/api/a", "X: y", "200", 0},
			{"GET https://allowed.test/API/a", "X: y", "200", 0},
			{"GET https://allowed.test/api/../admin", "X: y", "200", 0},
			{"GET https://allowed.test/api/%2E%2E%2Fadmin", "X: y", "200", 0},
			{"GET https://allowed.test/api/..;/admin", "X: y", "200", 0},
			{"GET http://allowed.test/api/a", "X: y", "200", 0},
			{"GET https://allowed.test:8443/api/a", "X: y", "200", 0},
			{"GET https://other.test/api/a", "X: y", "200", 0},
			{"GET https://other.test/api/a", "Host: allowed.test", "name_mismatch", 0},
			{"GET https://allowed.test/api/a", "Host: other.test", "name_mismatch", 0},
		} {
			must.Equal(t, c.request, g.do(c.request, c.header).verdict, c.verdict)
			must.Equal(t, "times that the secret arrived for "+c.request, seen.Swap(0), c.arrives)
		}
		must.Equal(t, "recorded uses", strings.Count(r.requests(), " key"), 4)
		must.Lack(t, string(must.Get(json.Marshal(r.events.All()))), marker)

		seen = r.watchMarker(must.Get(outside.NewCertificate("allowed.test")))
		must.Equal(t, "an impostor", r.guest(http2).do("GET https://allowed.test/api/a").verdict, "bad_certificate")
		must.Equal(t, "times that the impostor got it", seen.Load(), 0)
	})
}

func TestACredentialGrantsNoReach(t *testing.T) {
	r := newRig(t, "", inspecting("other.test GET"), bound("allowed.test GET /**"), bound("other.test PUT /**"))
	must.Contain(t, r.guest(true).do("GET https://allowed.test/").body, "does not resolve")
	must.Equal(t, "a method that only the credential has", r.guest(true).do("PUT https://other.test/").verdict, "method_not_allowed")
	r.expectNothingLeft()
}

func TestA25RepliesAreMasked(t *testing.T) {
	inBothVersions(t, func(t *testing.T, http2 bool) {
		r := newRig(t, "allowed.test", bound("allowed.test GET /api/**"))
		reflect := func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Link", "<"+marker+">")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Trailer", "X-Late")
			w.Header().Set("Set-Cookie", "session=1")
			w.Header().Set("X-"+fmt.Sprintf("%x", marker), "in a name")
			var body io.Writer = w
			if strings.Contains(req.Header.Get("Accept-Encoding"), "br") {
				w.Header().Set("Content-Encoding", "br")
			} else if req.Header.Get("Accept-Encoding") == "gzip" {
				w.Header().Set("Content-Encoding", "gzip")
				zipped := gzip.NewWriter(w)
				defer zipped.Close()
				body = zipped
			}
			for _, b := range []byte("<" + marker + "> " + base64.StdEncoding.EncodeToString([]byte("a"+marker))) {
				_, _ = body.Write([]byte{b})
				_ = http.NewResponseController(w).Flush()
			}
			w.Header().Set("X-Late", marker)
		}
		r.web.Mux.HandleFunc("/api/reflect", reflect)
		r.web.Mux.HandleFunc("/stored", reflect)
		stars := strings.Repeat("*", len(marker))
		for _, path := range []string{"/api/reflect", "/stored"} {
			for _, encodings := range []string{"identity", "br, gzip"} {
				a := r.guest(http2).do("GET https://allowed.test"+path, "Accept-Encoding: "+encodings)
				must.Contain(t, a.String(), "Link:[<"+stars+">]", "<"+stars+"> YU****", "X-Late:["+stars+"]")
				must.Lack(t, a.String(), "5ecret", "in a name", "Content-Encoding")
				must.Equal(t, "a cookie from "+path, a.header.Get("Set-Cookie") != "", path == "/stored")
			}
		}
		r.expect("the masking", func(e event.Event) bool { return e.Reply != nil && e.Reply.Masked })
	})
}

func TestA25ABoundRouteRefusesWhatCannotBeMasked(t *testing.T) {
	r := newRig(t, "allowed.test", bound("allowed.test GET /api/**"))
	odd := func(w http.ResponseWriter, req *http.Request) {
		maps.Copy(w.Header(), req.URL.Query())
		if req.URL.Query().Has("Content-Range") {
			w.WriteHeader(http.StatusPartialContent)
		}
		_, _ = io.WriteString(w, "5ecret")
	}
	r.web.Mux.HandleFunc("/api/odd", odd)
	r.web.Mux.HandleFunc("/odd", odd)
	g := r.guest(false)
	must.Equal(t, "a range", g.do("GET https://allowed.test/api/odd", "Range: bytes=0-3").verdict, "unmaskable")
	must.Equal(t, "an upgrade", g.do("GET https://allowed.test/api/odd", "Upgrade: websocket", "Connection: Upgrade").verdict, "upgrade_not_allowed")
	must.Equal(t, "what arrived", r.arrived(), "")
	for _, query := range []string{
		"Content-Encoding=br", "Content-Encoding=gzip&Content-Encoding=gzip", "Content-Range=bytes+0-5/20", "Content-Type=text/plain%3Bcharset=utf-16",
	} {
		a := g.do("GET https://allowed.test/api/odd?" + query)
		must.Equal(t, query, a.verdict, "unmaskable")
		must.Lack(t, a.String(), "5ecret")
		must.Equal(t, query+" on another route", g.do("GET https://allowed.test/odd?"+query, "Range: bytes=0-5").body, "5ecret")
	}
}

func TestA25AnErrorQuotesNothingOfTheServers(t *testing.T) {
	r := newRig(t, "allowed.test:8443", bound("allowed.test:8443 GET /**"))
	r.serveRaw(8443, func(conn net.Conn) {
		secure := tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{r.cert.TLS}})
		_, _ = secure.Read(make([]byte, 4096))
		_, _ = io.WriteString(secure, marker[:len(marker)-1]+"\r\n\r\n")
	})
	a := r.guest(false).do("GET https://allowed.test:8443/")
	must.Equal(t, "verdict", a.verdict, "502")
	must.Lack(t, a.String()+string(must.Get(json.Marshal(r.events.All()))), "5ecret")
}
