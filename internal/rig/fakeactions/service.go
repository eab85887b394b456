// Package fakeactions stands in for the service that GitHub's real runner talks to, with HTTPS on loopback.
//
// It speaks what github.com does: a session at the broker, a job from the run service, logs to the results service and its storage.
// Which runners and jobs there are is fakegithub's to say. Like that, it keeps a list of everything that a client got wrong.
package fakeactions

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

// The service's hosts. GitHubHost leads to fakegithub.
const (
	GitHubHost   = "github.example.test"
	StorageHost  = "results1.blob.example.test"
	archiveHost  = "codeload.example.test"
	tokenHost    = "token.actions.example.test"
	pipelineHost = "pipelines.actions.example.test"
	brokerHost   = "broker.actions.example.test"
	runHost      = "run.actions.example.test"
	launchHost   = "launch.actions.example.test"
	resultsHost  = "results.actions.example.test"
)

// Hosts returns all that a runner must reach, on port 443.
func Hosts() []string {
	return []string{GitHubHost, StorageHost, archiveHost, tokenHost, pipelineHost, brokerHost, runHost, launchHost, resultsHost}
}

// Service is the stand-in.
type Service struct {
	// CAFile has the authority of its certificate.
	CAFile string

	hub      *fakegithub.Server
	web      *outside.Web
	address  net.Addr
	outdated atomic.Bool

	mu         sync.Mutex
	runners    map[string]*runner // by client id
	tokens     map[string]*runner
	jobs       []*Job
	actions    map[string]action
	blobs      map[string]*blob // by signature
	violations []string
}

// Start serves on l, and keeps CAFile in dir. From then on hub's just-in-time configurations and its meta API lead here.
func Start(hub *fakegithub.Server, l net.Listener, dir string) (*Service, error) {
	s := &Service{
		CAFile: filepath.Join(dir, "actions-ca.pem"), hub: hub, web: outside.NewWeb("actions"), address: l.Addr(),
		runners: map[string]*runner{}, tokens: map[string]*runner{}, actions: map[string]action{}, blobs: map[string]*blob{},
	}
	certificate, err := outside.NewCertificate(Hosts()...)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(s.CAFile, certificate.PEM, 0o600); err != nil {
		return nil, err
	}
	hubURL, err := url.Parse(hub.URL)
	if err != nil {
		return nil, err
	}
	const receiver = "POST " + resultsHost + "/twirp/results.services.receiver.Receiver/"
	routes := map[string]handler{
		"POST " + tokenHost + "/oauth2/token":           s.issueToken,
		"GET " + pipelineHost + "/_apis/connectionData": s.describeConnection,
		"POST " + brokerHost + "/session":               s.asRunner(s.openSession),
		"DELETE " + brokerHost + "/session":             s.asRunner(s.closeSession),
		"GET " + brokerHost + "/message":                s.asRunner(s.nextMessage),
		"POST " + runHost + "/acquirejob":               s.asRunner(s.acquire),
		"POST " + runHost + "/renewjob":                 s.asJob(s.renew),
		"POST " + runHost + "/completejob":              s.asJob(s.complete),
		"GET " + archiveHost + "/{owner}/{repo}/{sha}":  s.serveArchive,
		"PUT " + StorageHost + "/logs":                  s.store,
		receiver + "GetStepLogsSignedBlobURL":           s.asJob(s.signLog),
		receiver + "GetJobLogsSignedBlobURL":            s.asJob(s.signLog),
		receiver + "CreateStepLogsMetadata":             s.asJob(s.finishLog),
		receiver + "CreateJobLogsMetadata":              s.asJob(s.finishLog),

		"POST " + resultsHost + "/twirp/github.actions.results.api.v1.WorkflowStepUpdateService/WorkflowStepsUpdate": s.asJob(s.updateSteps),
		"POST " + launchHost + "/actions/build/{plan}/jobs/{job}/runnerresolve/actions":                              s.asJob(s.resolveActions),
	}
	for _, host := range Hosts() {
		if host != GitHubHost {
			routes[host+"/"] = func(http.ResponseWriter, *http.Request) error { return refusal{http.StatusNotFound, "no such route"} }
		}
	}
	for pattern, handle := range routes {
		s.web.Mux.Handle(pattern, s.watch(handle))
	}
	s.web.Mux.Handle(GitHubHost+"/", httputil.NewSingleHostReverseProxy(hubURL))
	hub.SetJITConfig(s.configure)
	// GitHub lists wildcards too, and the one for storage covers anybody's account.
	hub.SetDomains(fakegithub.Domains{Actions: append(Hosts(), "*.actions.example.test", "*.blob.example.test")})
	s.web.Serve(l, certificate)
	return s, nil
}

// Close stops the service.
func (s *Service) Close() { s.web.Close() }

// Pins returns the entries of egress.resolve that lead here, without braces.
func (s *Service) Pins() string {
	var pins []string
	for _, host := range Hosts() {
		pins = append(pins, fmt.Sprintf("%s: %q", host, s.address))
	}
	return strings.Join(pins, ", ")
}

// RefuseVersion has the broker tell every runner that it is too old for a job, or stop that.
func (s *Service) RefuseVersion(refuse bool) { s.outdated.Store(refuse) }

// Violations returns what clients have got wrong.
func (s *Service) Violations() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.violations)
}

// refusal is an answer that shows the client to be at fault.
type refusal struct {
	status  int
	message string
}

func (r refusal) Error() string { return r.message }

type handler func(http.ResponseWriter, *http.Request) error

func (s *Service) watch(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// A VM can be destroyed in the middle of a request.
		if err := handle(w, r); err != nil && r.Context().Err() == nil {
			refused := refusal{status: http.StatusBadRequest}
			errors.As(err, &refused)
			s.mu.Lock()
			s.violations = append(s.violations, fmt.Sprintf("%s %s%s: %v", r.Method, r.Host, r.URL.Path, err))
			s.mu.Unlock()
			http.Error(w, err.Error(), refused.status)
		}
	}
}

// object is JSON that only the runner reads.
type object map[string]any

func reply(w http.ResponseWriter, status int, body object) error {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(encode(body))
	return nil
}

func encode(o object) []byte {
	data, err := json.Marshal(o)
	if err != nil {
		panic(err)
	}
	return data
}

func decode[T any](r *http.Request) (body T, err error) {
	err = json.NewDecoder(r.Body).Decode(&body)
	return body, err
}

func bearer(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}
