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

var installed = map[string]string{"contents": "read", "checks": "write", "merge_queues": "read", "metadata": "read", "pull_requests": "read"}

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
		"owner":{"id":1,"node_id":"E","name":"Acme","slug":"acme","html_url":%[2]q,"avatar_url":%[2]q,%[3]s},"permissions":%s,"events":["check_run","check_suite","merge_group","pull_request","push"]}`,
		AppID, s.URL, times, encode(installed)), s.checkJWT(r)
}

func (s *Server) createToken(r *http.Request, body []byte) (int, json.RawMessage, error) {
	if err := s.checkJWT(r); err != nil {
		return 0, nil, err
	}
	var g grant
	err := json.Unmarshal(body, &g)
	onlyLists := len(g.RepositoryIDs) == 0 && maps.Equal(g.Permissions, map[string]string{"metadata": "read"})
	if err != nil || (len(g.RepositoryIDs) != 1 && !onlyLists) || len(g.Permissions) == 0 {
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
		if installed[name] != level && (level != "read" || installed[name] == "") {
			return 0, nil, fmt.Errorf("the installation lacks %s: %s", name, level)
		}
	}
	// Long and dotted, as GitHub's newer tokens are.
	token := fmt.Sprintf("ghs_%d_%s.%s-_", AppID, rand.Text(), strings.Repeat(rand.Text(), 18))
	s.tokens[token] = g
	return http.StatusCreated, encode(map[string]string{"token": token, "expires_at": time.Now().Add(time.Hour).UTC().Format(time.RFC3339)}), nil
}

// authorize returns the request's repository if the token has the permission there.
func (s *Server) authorize(r *http.Request, token, permission, level string) (*Repository, error) {
	g, ok := s.tokens[token]
	repo := s.repos[r.PathValue("owner")+"/"+strings.TrimSuffix(r.PathValue("repo"), ".git")]
	switch {
	case !ok:
		return nil, refusal{http.StatusUnauthorized, "bad credentials"}
	case repo == nil || !slices.Contains(g.RepositoryIDs, repo.ID):
		return nil, refusal{http.StatusNotFound, "the token is not for this repository"}
	case repo.access != Installed:
		return nil, withdrawn{refusal{http.StatusUnauthorized, "the token has been revoked"}}
	case g.Permissions[permission] != level:
		return nil, refusal{http.StatusForbidden, "the token lacks " + permission + ": " + level}
	}
	return repo, nil
}
