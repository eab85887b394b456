package fakegithub

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
)

// Manifest describes an App that a browser asked to have registered.
type Manifest struct {
	Name        string `json:"name"`
	URL         string `json:"url"`
	Description string `json:"description"`
	Hook        struct {
		URL    string `json:"url"`
		Active bool   `json:"active"`
	} `json:"hook_attributes"`
	RedirectURL string            `json:"redirect_url"`
	Callbacks   []string          `json:"callback_urls"`
	Public      bool              `json:"public"`
	Permissions map[string]string `json:"default_permissions"`
	Events      []string          `json:"default_events"`
	// Owner is the organisation in the form's address, or else PersonalAccount.
	Owner string `json:"-"`
}

// PersonalAccount is who the browser is signed in as.
const PersonalAccount = "Maintainer"

type registration struct {
	Manifest
	code string // empty once it is spent
}

// eventNeeds is the permission without which an App cannot subscribe to each event.
var eventNeeds = map[string]string{
	"check_run": "checks", "check_suite": "checks", "merge_group": "merge_queues", "pull_request": "pull_requests", "push": "contents", "workflow_job": "actions",
}

// Manifests returns every manifest that has been accepted. Each gives the one App that the server knows.
func (s *Server) Manifests() (manifests []Manifest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.registrations {
		manifests = append(manifests, r.Manifest)
	}
	return manifests
}

// ExpireCodes does to every code what an hour does.
func (s *Server) ExpireCodes() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.registrations {
		s.registrations[i].code = ""
	}
}

// registerApp takes the browser's form, and acts as if the user had confirmed it.
func (s *Server) registerApp(w http.ResponseWriter, r *http.Request) {
	m, redirect, err := readManifest(r.PostFormValue("manifest"))
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.violations = append(s.violations, fmt.Sprintf("%s %s: %v", r.Method, r.URL.Path, err))
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		return
	}
	m.Owner = cmp.Or(r.PathValue("org"), PersonalAccount)
	code := rand.Text()
	s.registrations = append(s.registrations, registration{m, code})
	redirect.RawQuery = url.Values{"code": {code}, "state": {r.URL.Query().Get("state")}}.Encode()
	http.Redirect(w, r, redirect.String(), http.StatusFound)
}

func readManifest(field string) (m Manifest, redirect *url.URL, err error) {
	decoder := json.NewDecoder(bytes.NewReader([]byte(field)))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&m); err != nil {
		return m, nil, err
	}
	if m.URL == "" || m.Hook.URL == "" || m.RedirectURL == "" || len([]rune(m.Name)) > 34 {
		return m, nil, errors.New("the manifest lacks url, hook_attributes.url or redirect_url, or its name has over 34 characters")
	}
	for _, event := range m.Events {
		if m.Permissions[eventNeeds[event]] == "" {
			return m, nil, fmt.Errorf("the permissions do not cover the event %s", event)
		}
	}
	redirect, err = url.Parse(m.RedirectURL)
	return m, redirect, err
}

func (s *Server) convertManifest(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	if _, sent := r.Header["Authorization"]; sent {
		return 0, nil, refusal{http.StatusUnauthorized, "bad credentials"}
	}
	i := slices.IndexFunc(s.registrations, func(reg registration) bool { return reg.code == r.PathValue("code") })
	if i < 0 {
		return http.StatusNotFound, json.RawMessage(`{"message":"Not Found"}`), nil
	}
	s.registrations[i].code = ""
	m := s.registrations[i].Manifest
	s.oauth.callbacks, s.permissions, s.events = m.Callbacks, maps.Clone(m.Permissions), slices.Clone(m.Events)
	key, err := os.ReadFile(s.KeyFile())
	owner := fmt.Sprintf(`{"id":1,"node_id":"U","login":%s,"type":"User","site_admin":false,"gravatar_id":""`, encode(m.Owner))
	for _, link := range []string{"", "avatar_", "events_", "followers_", "following_", "gists_", "html_", "organizations_", "received_events_", "repos_", "starred_", "subscriptions_"} {
		owner += fmt.Sprintf(`,"%surl":%q`, link, s.URL)
	}
	return http.StatusCreated, fmt.Appendf(nil, `{"id":%d,"node_id":"A","slug":"firebreak","name":%s,"description":%s,"owner":%s},
		"external_url":%s,"html_url":%q,"created_at":"2026-01-01T00:00:00Z","updated_at":"2026-01-01T00:00:00Z","permissions":%s,"events":%s,
		"client_id":%q,"client_secret":%q,"webhook_secret":%q,"pem":%s}`,
		AppID, encode(m.Name), encode(m.Description), owner, encode(m.URL), s.URL+"/apps/firebreak",
		encode(m.Permissions), encode(m.Events), ClientID, ClientSecret, WebhookSecret, encode(string(key))), err
}
