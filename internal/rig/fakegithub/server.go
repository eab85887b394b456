// Package fakegithub stands in for GitHub in tests and in the demo: a real HTTP
// server on loopback, with real git behind it.
//
// It is stricter than GitHub. It checks JWTs, the scope of tokens and the
// documented limits, and keeps a list of everything that a client got wrong.
package fakegithub

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// The one App that the server knows, and the installation that a repository starts in.
const (
	AppID          = 7
	InstallationID = 4_000_000_001
	WebhookSecret  = "a secret for tests"
	apiPrefix      = "/api/v3"
)

// Fault is how one request goes wrong. The zero Fault is none.
type Fault struct {
	Delay time.Duration
	// Until, if set, has the request wait until it is closed.
	Until <-chan struct{}
	// Status, if set, is the answer, and the request has no effect.
	Status int
	Header http.Header
	Body   string
	// LoseReply lets the request take effect, and then hangs up.
	LoseReply bool
	// Late, if set, has the request answered with a 502 at once, and take effect when it is closed.
	Late <-chan struct{}
}

// Server is the stand-in.
type Server struct {
	URL string

	dir    string
	key    *rsa.PrivateKey
	server *httptest.Server
	// storage is where logs and downloads are: another host, which must never see a token.
	storage *httptest.Server
	spec    *spec
	// sending counts the redeliveries and the late requests that are under way.
	sending sync.WaitGroup

	mu         sync.Mutex
	fault      func(*http.Request) Fault
	repos      map[string]*Repository
	tokens     map[string]grant
	checks     []*Check
	requests   []string
	violations []string
	hook       string
	attempts   []*attempt
	clock      time.Time
	uploaders  []uploader

	registrations []registration
	oauth         oauth
	permissions   map[string]string
	events        []string
	spent         int
	actions       actions
}

var sharedKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })

// Start keeps its repositories and the App's secrets in dir. If the variable
// FIREBREAK_OPENAPI names GitHub's API description, all API traffic is checked against that.
func Start(dir string) (*Server, error) {
	s := &Server{dir: dir, clock: time.Now().UTC().Truncate(time.Second), repos: map[string]*Repository{}, tokens: map[string]grant{}, oauth: newOAuth()}
	s.permissions, s.events, s.actions = maps.Clone(installed), slices.Clone(subscribed), newActions()
	var err error
	if s.key, err = sharedKey(); err != nil {
		return nil, err
	}
	if s.spec, err = loadSpec(); err != nil {
		return nil, fmt.Errorf("FIREBREAK_OPENAPI: %w", err)
	}
	key := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(s.key)})
	err = errors.Join(os.WriteFile(s.KeyFile(), key, 0o600), os.WriteFile(filepath.Join(dir, "webhook-secret"), []byte(WebhookSecret+"\n"), 0o600),
		os.WriteFile(filepath.Join(dir, "client-secret"), []byte(ClientSecret+"\n"), 0o600))
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{owner}/{repo}/info/refs", s.serveGit)
	mux.HandleFunc("POST /{owner}/{repo}/git-upload-pack", s.serveGit)
	mux.HandleFunc("POST /settings/apps/new", s.registerApp)
	mux.HandleFunc("POST /organizations/{org}/settings/apps/new", s.registerApp)
	mux.HandleFunc("GET /login/oauth/authorize", s.askConsent)
	mux.HandleFunc("POST /login/oauth/access_token", s.exchangeCode)
	api := http.NewServeMux()
	api.Handle("POST /app-manifests/{code}/conversions", s.api(s.convertManifest))
	for pattern, handle := range map[string]apiHandler{
		"GET /app": s.getApp,
		"POST /app/installations/{installation_id}/access_tokens":       s.createToken,
		"POST /repos/{owner}/{repo}/check-runs":                         s.createCheck,
		"PATCH /repos/{owner}/{repo}/check-runs/{check_run_id}":         s.updateCheck,
		"GET /repos/{owner}/{repo}/commits/{ref}/check-runs":            s.listChecks,
		"GET /repos/{owner}/{repo}/check-runs/{check_run_id}":           s.getCheck,
		"GET /repos/{owner}/{repo}/pulls/{pull_number}":                 s.getPull,
		"GET /repos/{owner}/{repo}/collaborators/{username}/permission": s.getPermission,
		"POST /app/hook/deliveries/{delivery_id}/attempts":              s.redeliver,
		"GET /installation/repositories":                                s.listInstalled,
		"GET /user":                                                     s.getUser,
		"GET /user/installations":                                       s.listUserInstallations,
		"GET /user/installations/{installation_id}/repositories":        s.listUserRepositories,
		"DELETE /applications/{client_id}/token":                        s.revokeUserToken,
	} {
		api.Handle(pattern, s.api(handle))
	}
	s.routeActions(api)
	s.routeProposals(api)
	api.HandleFunc("GET /app/hook/deliveries", s.listDeliveries)
	api.HandleFunc("/", s.unknown)
	mux.HandleFunc("/", s.unknown)
	s.server = httptest.NewServer(s.withFaults(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, apiPrefix+"/") {
			http.StripPrefix(apiPrefix, api).ServeHTTP(w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	}))
	s.URL = s.server.URL
	s.storage = httptest.NewServer(s.withFaults(s.serveStorage))
	return s, nil
}

// Close stops the server.
func (s *Server) Close() {
	s.server.Close()
	s.storage.Close()
	s.sending.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, git := range s.uploaders {
		git.end()
	}
	s.uploaders = nil
}

// tick returns a time a second after the last. It runs under the server's lock.
func (s *Server) tick() time.Time {
	s.clock = s.clock.Add(time.Second)
	return s.clock
}

// KeyFile returns the path of the App's private key.
func (s *Server) KeyFile() string { return filepath.Join(s.dir, "app.pem") }

// Config returns the "github" section of a configuration that points here.
func (s *Server) Config() string {
	return fmt.Sprintf("github:\n  url: %s\n  api_url: %[1]s%s\n  app_id: %d\n  private_key_file: %s\n  webhook_secret_file: %s\n",
		s.URL, apiPrefix, AppID, s.KeyFile(), filepath.Join(s.dir, "webhook-secret"))
}

// SetFault decides the fate of each request from now on. Calls to it never overlap.
func (s *Server) SetFault(fault func(*http.Request) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// Requests returns the method and path of every request so far.
func (s *Server) Requests() []string { return snapshot(s, &s.requests) }

// Violations returns what clients have got wrong.
func (s *Server) Violations() []string { return snapshot(s, &s.violations) }

// Spent counts the API's answers that cost rate limit, which is all but "not modified".
func (s *Server) Spent() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.spent
}

func snapshot(s *Server, list *[]string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(*list)
}

func (s *Server) withFaults(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var fault Fault
		s.mu.Lock()
		if s.requests = append(s.requests, r.Method+" "+r.URL.Path); s.fault != nil {
			fault = s.fault(r)
		}
		s.mu.Unlock()
		time.Sleep(fault.Delay)
		if fault.Until != nil {
			<-fault.Until
		}
		switch {
		case fault.Status != 0:
			maps.Copy(w.Header(), fault.Header)
			http.Error(w, fault.Body, fault.Status)
		case fault.Late != nil:
			body, _ := io.ReadAll(r.Body)
			late := r.Clone(context.WithoutCancel(r.Context()))
			late.Body = io.NopCloser(bytes.NewReader(body))
			s.sending.Go(func() {
				<-fault.Late
				next(httptest.NewRecorder(), late)
			})
			w.WriteHeader(http.StatusBadGateway)
		case fault.LoseReply:
			next(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		default:
			next(w, r)
		}
	}
}

// refusal is an answer that shows the client to be at fault.
type refusal struct {
	status  int
	message string
}

func (r refusal) Error() string { return r.message }

// withdrawn is a refusal that the client could not have foreseen.
type withdrawn struct{ refusal }

func (w withdrawn) Unwrap() error { return w.refusal }

// apiHandler runs under the server's lock.
type apiHandler func(r *http.Request, body []byte) (status int, reply json.RawMessage, err error)

func (s *Server) api(handle apiHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.mu.Lock()
		defer s.mu.Unlock()
		status, reply, err := handle(r, body)
		if err == nil && r.Method == http.MethodGet && status == http.StatusOK {
			// As GitHub's, it changes with the token.
			etag := fmt.Sprintf(`W/"%x"`, sha256.Sum256(append([]byte(bearer(r)), reply...)))
			if w.Header().Set("ETag", etag); r.Header.Get("If-None-Match") == etag {
				w.WriteHeader(http.StatusNotModified)
				return
			}
		}
		if s.spent++; err == nil {
			r.Body = io.NopCloser(bytes.NewReader(body))
			err = s.spec.validate(r, status, reply)
		}
		if err != nil {
			refused := refusal{status: http.StatusUnprocessableEntity}
			if errors.As(err, &refused); !errors.As(err, &withdrawn{}) {
				s.violations = append(s.violations, fmt.Sprintf("%s %s: %v", r.Method, r.URL.Path, err))
			}
			status, reply = refused.status, message(err.Error())
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = w.Write(reply)
	}
}

func (s *Server) unknown(w http.ResponseWriter, r *http.Request) {
	s.api(func(*http.Request, []byte) (int, json.RawMessage, error) {
		return 0, nil, refusal{http.StatusNotFound, "no such route"}
	})(w, r)
}

func message(text string) json.RawMessage { return encode(map[string]string{"message": text}) }

func encode[T any](value T) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
