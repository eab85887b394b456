package bucket

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"
)

// relay stands before the server, so that a test can cut off or watch its own bucket alone.
type relay struct {
	cut      atomic.Bool
	requests atomic.Int64
	hook     atomic.Pointer[Hook]
}

// Hook has a request before the server does, and decides whether and when pass takes it there.
type Hook func(w http.ResponseWriter, r *http.Request, pass http.Handler)

func startRelay(t testing.TB, front net.Listener, to string) *relay {
	r, transport := &relay{}, &http.Transport{MaxIdleConnsPerHost: 128, DisableCompression: true}
	pass := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: to}) // which keeps the Host that was signed
	pass.Transport, pass.ErrorLog = transport, log.New(io.Discard, "", 0)
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.requests.Add(1)
		if hook := r.hook.Load(); r.cut.Load() {
			panic(http.ErrAbortHandler)
		} else if hook != nil && *hook != nil {
			(*hook)(w, request, pass)
		} else {
			pass.ServeHTTP(w, request)
		}
	})}
	go func() { _ = server.Serve(front) }()
	t.Cleanup(func() {
		_ = server.Close()
		transport.CloseIdleConnections()
	})
	return r
}

// Cut drops every request until Mend.
func (r *relay) Cut() { r.cut.Store(true) }

// Mend lets requests through again.
func (r *relay) Mend() { r.cut.Store(false) }

// Requests counts all so far.
func (r *relay) Requests() int64 { return r.requests.Load() }

// Intercept sets the hook, or with nil removes it.
func (r *relay) Intercept(hook Hook) { r.hook.Store(&hook) }
