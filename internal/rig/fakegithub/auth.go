package fakegithub

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// What the App has at first.
var (
	installed  = map[string]string{"contents": "read", "checks": "write", "merge_queues": "read", "metadata": "read", "pull_requests": "read"}
	subscribed = []string{"check_run", "check_suite", "merge_group", "pull_request", "push"}
)

const orgRunners = "organization_self_hosted_runners"

var forActions = map[string]string{"actions": "read", "administration": "write", orgRunners: "write"}

// EnableActions gives the App what pools of both kinds need. Until then, to ask for any of it is a violation.
func (s *Server) EnableActions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(s.permissions, forActions)
	s.events = append(s.events, "workflow_job")
}

// Revoke takes a permission from the App.
func (s *Server) Revoke(permission string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.permissions[permission] = ""
}

func (s *Server) granted() json.RawMessage {
	granted := maps.Clone(s.permissions)
	maps.DeleteFunc(granted, func(_, level string) bool { return level == "" })
	return encode(granted)
}

// Access is the state of the App's installation on a repository. Its value is the status that a request for a token gets.
type Access int

// The states.
const (
	Installed   Access = 0
	Suspended   Access = http.StatusForbidden
	Uninstalled Access = http.StatusNotFound
	Removed     Access = http.StatusUnprocessableEntity
)

// SetAccess takes the App's access away, or gives it back.
func (r *Repository) SetAccess(a Access) {
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	r.access = a
}

func bearer(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

type grant struct {
	RepositoryIDs []int64           `json:"repository_ids"`
	Permissions   map[string]string `json:"permissions"`
	installation  int64
}

func (g grant) covers(r *Repository) bool {
	return r.Installation == g.installation && (len(g.RepositoryIDs) == 0 || slices.Contains(g.RepositoryIDs, r.ID))
}

func (r *Repository) installed() bool { return r.access == Installed }

// Tokens returns every token that has been issued.
func (s *Server) Tokens() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.tokens))
}

func (s *Server) checkJWT(r *http.Request) error {
	var claims jwt.RegisteredClaims
	_, err := jwt.ParseWithClaims(bearer(r), &claims,
		func(*jwt.Token) (any, error) { return &s.key.PublicKey, nil },
		jwt.WithValidMethods([]string{"RS256"}), jwt.WithIssuer(strconv.Itoa(AppID)), jwt.WithExpirationRequired(), jwt.WithIssuedAt())
	if err != nil {
		return refusal{http.StatusUnauthorized, err.Error()}
	}
	if claims.IssuedAt == nil || time.Until(claims.ExpiresAt.Time) > 10*time.Minute {
		return refusal{http.StatusUnauthorized, "the JWT has no iat, or lasts over ten minutes"}
	}
	return nil
}

func (s *Server) getApp(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	const times = `"created_at":"2026-01-01T00:00:00Z","updated_at":"2026-01-01T00:00:00Z"`
	return http.StatusOK, fmt.Appendf(nil, `{"id":%d,"client_id":"`+ClientID+`","node_id":"A","name":"Firebreak","description":null,"external_url":%q,"html_url":%[2]q,%s,
		"owner":{"id":1,"node_id":"E","name":"Acme","slug":"acme","html_url":%[2]q,"avatar_url":%[2]q,%[3]s},"permissions":%s,"events":%s}`,
		AppID, s.URL, times, s.granted(), encode(s.events)), s.checkJWT(r)
}

func (s *Server) createToken(r *http.Request, body []byte) (int, json.RawMessage, error) {
	if err := s.checkJWT(r); err != nil {
		return 0, nil, err
	}
	var g grant
	err := json.Unmarshal(body, &g)
	forNoRepository := len(g.RepositoryIDs) == 0 && len(g.Permissions) == 1 && (g.Permissions["metadata"] == "read" || g.Permissions[orgRunners] != "")
	if err != nil || (len(g.RepositoryIDs) != 1 && !forNoRepository) || len(g.Permissions) == 0 {
		return 0, nil, fmt.Errorf("the token is not narrowed to one repository and named permissions, nor to metadata: %s", body)
	}
	g.installation, _ = strconv.ParseInt(r.PathValue("installation_id"), 10, 64)
	covered := s.repositories(g.covers)
	if len(covered) == 0 {
		return 0, nil, refusal{http.StatusNotFound, "no such repository in this installation"}
	} else if !slices.ContainsFunc(covered, (*Repository).installed) {
		return 0, nil, withdrawn{refusal{int(covered[0].access), "the App has lost its access"}}
	}
	for name, level := range g.Permissions {
		switch has, had := s.permissions[name]; {
		case had && has == "":
			return 0, nil, withdrawn{refusal{http.StatusUnprocessableEntity, "The permissions requested are not granted to this installation."}}
		case has != level && (level != "read" || has == ""):
			return 0, nil, fmt.Errorf("the installation lacks %s: %s", name, level)
		case forActions[name] != "" && len(g.Permissions) > 1:
			return 0, nil, fmt.Errorf("a token with %s is for other things too: %s", name, body)
		}
	}
	return http.StatusCreated, encode(map[string]string{"token": s.issue(g), "expires_at": time.Now().Add(time.Hour).UTC().Format(time.RFC3339)}), nil
}

// JobToken returns what a workflow has as GITHUB_TOKEN. It can fetch the repository.
func (r *Repository) JobToken() string {
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	return r.server.issue(grant{[]int64{r.ID}, map[string]string{"contents": "read"}, r.Installation})
}

func (s *Server) issue(g grant) string {
	// Long and dotted, as GitHub's newer tokens are.
	token := fmt.Sprintf("ghs_%d_%s.%s-_", AppID, rand.Text(), strings.Repeat(rand.Text(), 18))
	s.tokens[token] = g
	return token
}

// named returns the repository in a request's path, in whatever case that is written, or nil.
func (s *Server) named(r *http.Request) *Repository {
	name := r.PathValue("owner") + "/" + strings.TrimSuffix(r.PathValue("repo"), ".git")
	if repo := s.repos[name]; repo != nil {
		return repo
	}
	for known, repo := range s.repos {
		if strings.EqualFold(known, name) {
			return repo
		}
	}
	return nil
}

// authorize returns the request's repository if the token has the permission there.
func (s *Server) authorize(r *http.Request, token, permission, level string) (*Repository, error) {
	g, ok := s.tokens[token]
	repo := s.named(r)
	switch {
	case !ok:
		return nil, refusal{http.StatusUnauthorized, "bad credentials"}
	case repo == nil || !slices.Contains(g.RepositoryIDs, repo.ID):
		return nil, refusal{http.StatusNotFound, "the token is not for this repository"}
	case repo.access != Installed || s.permissions[permission] == "":
		return nil, withdrawn{refusal{http.StatusUnauthorized, "the token has been revoked"}}
	case g.Permissions[permission] != level:
		return nil, refusal{http.StatusForbidden, "the token lacks " + permission + ": " + level}
	}
	return repo, nil
}
