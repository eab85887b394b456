package fakegithub

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// actions is the state of GitHub Actions. The server's lock guards it.
type actions struct {
	users     []string
	groups    map[string][]Group
	runners   []*Runner
	jobs      []*Job
	runs      []*run
	lastID    int64
	configure func(Runner) string
	changed   chan struct{}

	release      *Release
	deprecations map[string]Deprecation
	domains      Domains
}

func newActions() actions {
	return actions{
		groups: map[string][]Group{}, lastID: 6_000_000_000, configure: exampleConfig,
		changed: make(chan struct{}), deprecations: map[string]Deprecation{},
	}
}

func (a *actions) nextID() int64 {
	a.lastID++
	return a.lastID
}

// Changed returns a channel that is closed when a runner or a job next changes. Take it before looking at them.
func (s *Server) Changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.actions.changed
}

func (a *actions) announce() {
	close(a.changed)
	a.changed = make(chan struct{})
}

// SetUserAccount makes an owner a person. Every other owner of a repository is an organisation.
func (s *Server) SetUserAccount(login string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.actions.users = append(s.actions.users, strings.ToLower(login))
}

var errAbsent = withdrawn{refusal{http.StatusNotFound, "Not Found"}}

func number(r *http.Request, name string) int64 {
	n, _ := strconv.ParseInt(r.PathValue(name), 10, 64)
	return n
}

func (s *Server) routeActions(api *http.ServeMux) {
	const org, repo = "/orgs/{org}", "/repos/{owner}/{repo}"
	for _, scope := range []string{org, repo} {
		for pattern, handle := range map[string]scopeHandler{
			"POST %s/generate-jitconfig":    s.registerRunner,
			"GET %s":                        s.listRunners,
			"GET %s/{runner_id}":            s.getRunner,
			"DELETE %s/{runner_id}":         s.deleteRunner,
			"GET %s/downloads":              s.listDownloads,
			"GET %s/deprecations/{version}": s.getDeprecation,
		} {
			api.Handle(fmt.Sprintf(pattern, scope+"/actions/runners"), s.api(s.inScope(handle)))
		}
		api.Handle("POST "+scope+"/actions/runners/registration-token", s.api(func(*http.Request, []byte) (int, json.RawMessage, error) {
			return 0, nil, errors.New("a registration token can enrol any number of runners")
		}))
	}
	for pattern, handle := range map[string]apiHandler{
		"GET /meta":                             s.getMeta,
		"GET /users/{username}/installation":    s.getInstallation,
		"GET " + org + "/installation":          s.getInstallation,
		"GET " + repo + "/installation":         s.getInstallation,
		"GET " + repo:                           s.getRepository,
		"GET " + org + "/actions/runner-groups": s.inScope(s.listGroups),
		"GET " + org + "/actions/runner-groups/{runner_group_id}/repositories": s.inScope(s.listSelected),
	} {
		api.Handle(pattern, s.api(handle))
	}
	for path, handle := range map[string]runHandler{
		"runs":          s.listRuns,
		"runs/{run_id}": s.getRun,
		"runs/{run_id}/attempts/{attempt_number}":      s.getRun,
		"runs/{run_id}/jobs":                           s.listJobs,
		"runs/{run_id}/attempts/{attempt_number}/jobs": s.listJobs,
		"jobs/{job_id}":                                s.getJob,
	} {
		api.Handle("GET "+repo+"/actions/"+path, s.api(s.readingActions(handle)))
	}
	api.HandleFunc("GET "+repo+"/actions/jobs/{job_id}/logs", s.redirectToLog)
}

func (r *Repository) owner() string {
	owner, _, _ := strings.Cut(strings.ToLower(r.FullName), "/")
	return owner
}

// scopeHandler gets "org" or "owner/name", in lower case.
type scopeHandler func(r *http.Request, scope string, body []byte) (int, json.RawMessage, error)

func (s *Server) inScope(handle scopeHandler) apiHandler {
	return func(r *http.Request, body []byte) (int, json.RawMessage, error) {
		org := strings.ToLower(r.PathValue("org"))
		if org == "" {
			repo, err := s.authorize(r, bearer(r), "administration", "write")
			if err != nil {
				return 0, nil, err
			}
			return handle(r, strings.ToLower(repo.FullName), body)
		}
		g, ok := s.tokens[bearer(r)]
		owned := s.repositories(func(repo *Repository) bool { return repo.owner() == org && repo.Installation == g.installation })
		switch {
		case !ok:
			return 0, nil, refusal{http.StatusUnauthorized, "bad credentials"}
		case len(owned) == 0 || slices.Contains(s.actions.users, org):
			return 0, nil, refusal{http.StatusNotFound, "the token is not for this organisation"}
		case g.Permissions[orgRunners] != "write":
			return 0, nil, refusal{http.StatusForbidden, "the token lacks " + orgRunners + ": write"}
		case s.permissions[orgRunners] == "" || !slices.ContainsFunc(owned, (*Repository).installed):
			return 0, nil, withdrawn{refusal{http.StatusUnauthorized, "the token has been revoked"}}
		}
		return handle(r, org, body)
	}
}

func (s *Server) getInstallation(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	if err := s.checkJWT(r); err != nil {
		return 0, nil, err
	}
	account, named := strings.ToLower(r.PathValue("org")+r.PathValue("username")), s.named(r)
	found := s.repositories(func(repo *Repository) bool {
		return (repo == named && repo.access != Removed || repo.owner() == account) && repo.access != Uninstalled
	})
	if len(found) == 0 {
		return 0, nil, errAbsent
	}
	kind, suspended := "Organization", "null"
	if slices.Contains(s.actions.users, found[0].owner()) {
		if kind = "User"; r.PathValue("org") != "" {
			return 0, nil, errAbsent
		}
	}
	if found[0].access == Suspended {
		suspended = `"2026-01-01T00:00:00Z"`
	}
	return s.ok(r, fmt.Appendf(nil, `{"id":%d,"target_type":%q,"suspended_at":%s,"permissions":%s,"events":%s}`,
		found[0].Installation, kind, suspended, s.granted(), encode(s.events)))
}

func (s *Server) getRepository(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	g, ok := s.tokens[bearer(r)]
	switch repo := s.named(r); {
	case !ok:
		return 0, nil, refusal{http.StatusUnauthorized, "bad credentials"}
	case repo == nil || !g.covers(repo) || !repo.installed():
		return 0, nil, errAbsent
	default:
		return s.ok(r, repo.summary(""))
	}
}

func (s *Server) ok(r *http.Request, reply json.RawMessage) (int, json.RawMessage, error) {
	return http.StatusOK, s.spec.complete(r, reply), nil
}
