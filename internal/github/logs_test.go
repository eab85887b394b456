package github

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

func (p pools) log(t *testing.T, id int64) (string, error) {
	log, err := p.JobLog(t.Context(), p.repo, id)
	if err != nil {
		must.Lack(t, err.Error(), fakegithub.Signature)
		return "", err
	}
	defer log.Close()
	text, err := io.ReadAll(log)
	return string(text), err
}

func redirect(status int, to string) fakegithub.Fault {
	return fakegithub.Fault{Status: status, Header: http.Header{"Location": {to}}}
}

func serve(t *testing.T, start func(http.Handler) *httptest.Server, handle http.HandlerFunc) *httptest.Server {
	server := start(handle)
	t.Cleanup(server.Close)
	return server
}

func TestALogComesLateAndItsAddressIsInNoError(t *testing.T) {
	p := newPools(t)
	id := p.stored.Queue(fakegithub.Job{}).ID
	_, err := p.log(t, id)
	must.Equal(t, "before there is one", errors.Is(err, ErrNotFound), true)
	p.hub.SetLog(id, "the log")
	must.Equal(t, "after", must.Get(p.log(t, id)), "the log")

	stored := fmt.Sprint(fakegithub.LogsPath, id)
	p.on(stored, fakegithub.Fault{Status: http.StatusNotFound})
	_, err = p.log(t, id)
	must.Equal(t, "before storage has it", errors.Is(err, ErrNotFound), true)
	for says, fault := range map[string]fakegithub.Fault{
		"503": {Status: 503, Body: fakegithub.Signature}, "EOF": {LoseReply: true}, "too many redirects": redirect(302, stored+"?sig="+fakegithub.Signature),
	} {
		p.on(stored, fault)
		_, err = p.log(t, id)
		must.Fail(t, err, says)
	}

	p.repo.FullName = "acme/old"
	p.on(fmt.Sprintf("/old/actions/jobs/%d/logs", id), redirect(301, fmt.Sprintf("%srepos/acme/app/actions/jobs/%d/logs", p.api, id)))
	must.Equal(t, "after a renaming", must.Get(p.log(t, id)), "the log")
}

func TestStorageGetsNoTokenEvenOnTheAPIsHost(t *testing.T) {
	p := newPools(t)
	var seen []string
	p.hub.SetFault(func(r *http.Request) fakegithub.Fault {
		switch {
		case strings.HasSuffix(r.URL.Path, "/logs"):
			return redirect(302, "/storage/first?sig="+fakegithub.Signature)
		case strings.HasPrefix(r.URL.Path, "/storage/"):
			if seen = append(seen, r.Header.Get("Authorization")+r.Referer()); r.URL.Path == "/storage/first" {
				return redirect(307, "/storage/second")
			}
			return fakegithub.Fault{Status: 200, Body: "the log"}
		}
		return fakegithub.Fault{}
	})
	must.Equal(t, "log", must.Get(p.log(t, 1)), "the log\n")
	p.hub.SetFault(nil)
	must.Equal(t, "credentials that storage saw", fmt.Sprintf("%q", seen), `["" ""]`)
}

func TestALogTakesTheUplink(t *testing.T) {
	p := newPools(t)
	proxy := serve(t, httptest.NewServer, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "from ", r.URL.Host) })
	c := must.Get(config.Load(must.Write(t, t.TempDir()+"/c.yml", p.hub.Config())))
	p.App = must.Get(NewApp(c.GitHub, uplink.Route{Proxy: func() (*url.URL, error) { return url.Parse(proxy.URL) }}))
	p.on("/logs", redirect(302, "http://storage.example.test/log"))
	must.Equal(t, "log", must.Get(p.log(t, 1)), "from storage.example.test")
}

func TestALogIsNeverFetchedWithoutTLSAfterTLS(t *testing.T) {
	p := newPools(t)
	plain := serve(t, httptest.NewServer, func(http.ResponseWriter, *http.Request) { t.Error("the plain server was reached") })
	hub := httputil.NewSingleHostReverseProxy(must.Get(url.Parse(p.hub.URL)))
	secure := serve(t, httptest.NewTLSServer, hub.ServeHTTP)
	p.api.Scheme, p.api.Host, p.http = "https", secure.Listener.Addr().String(), secure.Client().Transport
	p.storage.TLSClientConfig = &tls.Config{RootCAs: secure.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	for _, first := range []string{plain.URL, secure.URL + "/storage"} {
		p.hub.SetFault(func(r *http.Request) fakegithub.Fault {
			return map[string]fakegithub.Fault{"logs": redirect(302, first), "storage": redirect(302, plain.URL)}[r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]]
		})
		_, err := p.log(t, 1)
		must.Fail(t, err, "refusing a redirect from https to http")
	}
}

func TestALogMayBeSlowButNotStall(t *testing.T) {
	const lines = 10
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer far.Close()
		go func() {
			must.Get(http.ReadRequest(bufio.NewReader(far)))
			fmt.Fprint(far, "HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\n")
			for range lines {
				time.Sleep(requestTimeout - time.Second)
				fmt.Fprintln(far, "line")
			}
		}()
		address := &url.URL{Scheme: "http", Host: "storage.example.test"}
		app := &App{api: address, storage: &http.Transport{
			ResponseHeaderTimeout: requestTimeout, DialContext: func(context.Context, string, string) (net.Conn, error) { return near, nil },
		}}
		log := must.Get(app.openStored(t.Context(), address, ""))
		defer log.Close()
		text, err := io.ReadAll(log)
		must.Equal(t, "log", string(text), strings.Repeat("line\n", lines))
		must.Fail(t, err, "sent nothing for 30s")
	})
}
