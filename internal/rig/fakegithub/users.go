package fakegithub

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// What the App signs people in with.
const (
	ClientID     = "Iv1.0123456789abcdef"
	ClientSecret = "a client secret for tests"
)

// UserHeader on the request for GitHub's consent page says, as "LOGIN#ID", who is signed in there. It overrides SetBrowser.
const UserHeader = "X-Stand-In-User"

type oauth struct {
	callbacks []string
	browser   User
	codes     map[string]consent
	users     map[string]User
}

type consent struct {
	User
	redirect, challenge string
}

func newOAuth() oauth { return oauth{codes: map[string]consent{}, users: map[string]User{}} }

// SignInConfig registers a daemon's callback URL, and returns the lines that follow Config to set up sign-in.
func (s *Server) SignInConfig(publicURL string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.oauth.callbacks = append(s.oauth.callbacks, publicURL+"/auth/callback")
	return fmt.Sprintf("  client_id: %s\n  client_secret_file: %s\n", ClientID, filepath.Join(s.dir, "client-secret"))
}

// SetBrowser says who agrees on the consent page from now on. The zero User declines.
func (s *Server) SetBrowser(u User) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.oauth.browser = u
}

// UserTokens returns the users' tokens that still work.
func (s *Server) UserTokens() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.oauth.users))
}

// Deauthorize is a user taking back their consent.
func (s *Server) Deauthorize(u User) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.oauth.users, func(_ string, owner User) bool { return owner.ID == u.ID })
}

func (s *Server) askConsent(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := r.URL.Query()
	if q.Get("client_id") != ClientID || !slices.Contains(s.oauth.callbacks, q.Get("redirect_uri")) ||
		q.Get("state") == "" || len(q.Get("code_challenge")) != 43 || q.Get("code_challenge_method") != "S256" {
		s.violations = append(s.violations, "a sign-in lacks the client id, a registered callback, a state or an S256 challenge: "+r.URL.RawQuery)
		http.NotFound(w, r)
		return
	}
	user := s.oauth.browser
	if login, id, ok := strings.Cut(r.Header.Get(UserHeader), "#"); ok {
		user.Login = login
		user.ID, _ = strconv.ParseInt(id, 10, 64)
	}
	back := url.Values{"state": {q.Get("state")}}
	if user.ID == 0 {
		back.Set("error", "access_denied")
	} else {
		back.Set("code", rand.Text())
		s.oauth.codes[back.Get("code")] = consent{user, q.Get("redirect_uri"), q.Get("code_challenge")}
	}
	http.Redirect(w, r, q.Get("redirect_uri")+"?"+back.Encode(), http.StatusFound)
}

// exchangeCode answers as GitHub does: with status 200 even for an error, and as a form unless JSON is asked for.
func (s *Server) exchangeCode(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	given, ok := s.oauth.codes[r.PostFormValue("code")]
	delete(s.oauth.codes, r.PostFormValue("code"))
	proof := sha256.Sum256([]byte(r.PostFormValue("code_verifier")))
	reply := map[string]string{}
	switch {
	case r.PostFormValue("client_id") != ClientID || r.PostFormValue("client_secret") != ClientSecret:
		reply["error"] = "incorrect_client_credentials"
	case !ok || base64.RawURLEncoding.EncodeToString(proof[:]) != given.challenge:
		reply["error"] = "bad_verification_code"
	case r.PostFormValue("redirect_uri") != given.redirect:
		reply["error"] = "redirect_uri_mismatch"
	default:
		reply = map[string]string{"access_token": "ghu_" + rand.Text(), "expires_in": "28800", "refresh_token": "ghr_" + rand.Text(), "scope": "", "token_type": "bearer"}
		s.oauth.users[reply["access_token"]] = given.User
	}
	if r.Header.Get("Accept") == "application/json" {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(encode(reply))
		return
	}
	form := url.Values{}
	for name, value := range reply {
		form.Set(name, value)
	}
	w.Header().Set("Content-Type", "application/x-www-form-urlencoded; charset=utf-8")
	_, _ = w.Write([]byte(form.Encode()))
}

func (s *Server) user(r *http.Request) (User, error) {
	u, ok := s.oauth.users[bearer(r)]
	if !ok {
		return u, withdrawn{refusal{http.StatusUnauthorized, "Bad credentials"}}
	}
	return u, nil
}

func (s *Server) getUser(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	u, err := s.user(r)
	return http.StatusOK, s.spec.complete(r, fmt.Appendf(nil, `{"id":%d,"login":%s,"user_view_type":"public"}`, u.ID, encode(u.Login))), err
}

// role returns what an account has been granted, or "". That a repository is public grants nothing.
func (r *Repository) role(u User) string {
	for _, c := range r.people {
		if c.User.ID == u.ID && c.Permission != "none" && r.installed() {
			return c.Permission
		}
	}
	return ""
}

func (s *Server) listUserInstallations(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	u, err := s.user(r)
	if err != nil {
		return 0, nil, err
	}
	ids := map[int64]bool{}
	for _, repo := range s.repositories(func(repo *Repository) bool { return repo.role(u) != "" }) {
		ids[repo.Installation] = true
	}
	return page(s, r, "installations", slices.Sorted(maps.Keys(ids)), func(id int64) json.RawMessage {
		return fmt.Appendf(nil, `{"id":%d,"app_id":%d}`, id, AppID)
	})
}

func (s *Server) listUserRepositories(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	u, err := s.user(r)
	if err != nil {
		return 0, nil, err
	}
	granted := s.repositories(func(repo *Repository) bool {
		return repo.role(u) != "" && strconv.FormatInt(repo.Installation, 10) == r.PathValue("installation_id")
	})
	if len(granted) == 0 {
		return http.StatusNotFound, message("Not Found"), nil
	}
	return page(s, r, "repositories", granted, func(repo *Repository) json.RawMessage { return repo.summary(repo.role(u)) })
}

func (s *Server) revokeUserToken(r *http.Request, body []byte) (int, json.RawMessage, error) {
	var asked struct {
		Token string `json:"access_token"`
	}
	if id, secret, _ := r.BasicAuth(); id != ClientID || secret != ClientSecret || r.PathValue("client_id") != ClientID {
		return 0, nil, refusal{http.StatusNotFound, "Not Found"}
	}
	err := json.Unmarshal(body, &asked)
	delete(s.oauth.users, asked.Token)
	return http.StatusNoContent, nil, err
}
