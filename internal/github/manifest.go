package github

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

// All that Firebreak asks of GitHub for its own jobs.
var (
	neededPermissions = map[string]string{"checks": "write", "contents": "read", "merge_queues": "read", "metadata": "read", "pull_requests": "read"}
	neededEvents      = []string{"check_run", "check_suite", "merge_group", "pull_request", "push"}
)

// Manifest describes an App for GitHub to register.
type Manifest struct {
	Name string
	// Organisation is empty for the account that the browser is signed in to.
	Organisation           string
	PublicURL, RedirectURL string
	// Public lets any account install the App.
	Public bool
	// OrgPools and RepoPools add what Actions pools of each kind need.
	OrgPools, RepoPools bool
}

// Form returns where a browser must post, and the value of its field "manifest".
func (m Manifest) Form(c config.GitHub, state string) (action, manifest string, err error) {
	type hook struct {
		URL    string `json:"url"`
		Active bool   `json:"active"`
	}
	permissions, events := actionsRights(m.OrgPools, m.RepoPools)
	maps.Copy(permissions, neededPermissions)
	data, err := json.Marshal(struct {
		Name        string            `json:"name"`
		URL         string            `json:"url"`
		Description string            `json:"description"`
		Hook        hook              `json:"hook_attributes"`
		RedirectURL string            `json:"redirect_url"`
		Callbacks   []string          `json:"callback_urls"`
		Public      bool              `json:"public"`
		Permissions map[string]string `json:"default_permissions"`
		Events      []string          `json:"default_events"`
	}{
		m.Name, m.PublicURL, "Runs each CI job in its own microVM.", hook{m.PublicURL + "/webhook", true}, m.RedirectURL,
		[]string{m.PublicURL + CallbackPath}, m.Public, permissions, slices.Concat(neededEvents, events),
	})
	action = c.URL
	if m.Organisation != "" {
		action += "/organizations/" + url.PathEscape(m.Organisation)
	}
	return action + "/settings/apps/new?state=" + url.QueryEscape(state), string(data), err
}

// Registration is what GitHub says of an App.
type Registration struct {
	ID   int64  `json:"id"`
	Name string `json:"name"`
	Page string `json:"html_url"`
	// ClientID is left out by older servers.
	ClientID string `json:"client_id"`
	Owner    struct {
		Login string `json:"login"`
	} `json:"owner"`
	Permissions map[string]string `json:"permissions"`
	Events      []string          `json:"events"`
}

// InstallURL returns the page on which the App is added to repositories.
func (r Registration) InstallURL() string { return r.Page + "/installations/new" }

// CheckRights names each permission and event that Firebreak needs and the App lacks.
func (r Registration) CheckRights() error {
	return r.check(neededPermissions, neededEvents)
}

// CheckActionsRights is CheckRights for what pools of organisations and of repositories need besides.
func (r Registration) CheckActionsRights(orgPools, repoPools bool) error {
	return r.check(actionsRights(orgPools, repoPools))
}

func actionsRights(orgPools, repoPools bool) (permissions map[string]string, events []string) {
	if !orgPools && !repoPools {
		return map[string]string{}, nil
	}
	permissions = map[string]string{"actions": "read"}
	if orgPools {
		permissions["organization_self_hosted_runners"] = "write"
	}
	if repoPools {
		permissions["administration"] = "write"
	}
	return permissions, []string{"workflow_job"}
}

func (r Registration) check(permissions map[string]string, events []string) error {
	levels := []string{"read", "write", "admin"}
	var missing []string
	for _, name := range slices.Sorted(maps.Keys(permissions)) {
		if level := permissions[name]; slices.Index(levels, r.Permissions[name]) < slices.Index(levels, level) {
			missing = append(missing, fmt.Sprintf("the permission %s: %s", name, level))
		}
	}
	for _, name := range events {
		if !slices.Contains(r.Events, name) {
			missing = append(missing, "the event "+name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf(`the App lacks %s; change that under "Permissions & events" in its settings, and accept the change on each installation`, strings.Join(missing, ", "))
}

// Registration asks GitHub about this App, which also shows that it knows the key.
func (a *App) Registration(ctx context.Context) (r Registration, err error) {
	client, err := a.asApp()
	if err != nil {
		return r, err
	}
	request, err := client.NewRequest(http.MethodGet, "app", nil)
	if err != nil {
		return r, err
	}
	_, err = client.Do(repeatable(ctx), request, &r)
	return r, explainJWT(err)
}

// Credentials are a new App's secrets, which GitHub gives out once.
type Credentials struct {
	Registration
	Key           string `json:"pem"`
	WebhookSecret string `json:"webhook_secret"`
	ClientSecret  string `json:"client_secret"`
}

// After any other error from Convert, GitHub may have spent the code.
var (
	ErrCodeUnsent  = errors.New("the code has not been sent")
	ErrCodeUnknown = errors.New("GitHub does not know that code: it is mistyped, already used, or over an hour old")
)

var codePattern = lazy.MustCompile(`^[A-Za-z0-9_-]{16,200}$`)

// IsCode reports whether s has the form of a manifest's code.
func IsCode(s string) bool { return codePattern().MatchString(s) }

// Convert trades a manifest's code for the App's secrets, in a single attempt.
// Its errors never hold the code, which is why go-github, whose errors quote the URL, is not used.
func Convert(ctx context.Context, c config.GitHub, route uplink.Route, code string) (Credentials, error) {
	if !IsCode(code) {
		return Credentials{}, fmt.Errorf("%w: it is malformed", ErrCodeUnsent)
	}
	var connected atomic.Bool
	credentials, err := convert(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}), c, route, code)
	if err == nil || errors.Is(err, ErrCodeUnknown) {
		return credentials, err
	}
	cause := text.Head(strings.ReplaceAll(err.Error(), code, "CODE"), 500)
	if !connected.Load() {
		return Credentials{}, fmt.Errorf("%w: %s", ErrCodeUnsent, cause)
	}
	return Credentials{}, errors.New(cause)
}

func convert(ctx context.Context, c config.GitHub, route uplink.Route, code string) (credentials Credentials, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.APIURL+"/app-manifests/"+code+"/conversions", nil)
	if err != nil {
		return credentials, err
	}
	request.Header.Set("Accept", "application/vnd.github+json")
	request.Header.Set("User-Agent", "firebreak")
	// net/http may repeat a request by itself, but only on a connection that it has used before.
	transport := &http.Transport{DisableKeepAlives: true}
	if err := route.Apply(transport); err != nil {
		return credentials, err
	}
	client := &http.Client{
		Transport: transport,
		Timeout:   requestTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(request)
	if err != nil {
		return credentials, err
	}
	defer resp.Body.Close()
	reply := json.NewDecoder(io.LimitReader(resp.Body, 1<<20))
	switch resp.StatusCode {
	case http.StatusCreated:
		if err := reply.Decode(&credentials); err != nil || credentials.ID <= 0 || credentials.Key == "" {
			return Credentials{}, errors.Join(errors.New("GitHub's answer lacks the App's id or key"), err)
		}
		return credentials, nil
	case http.StatusNotFound:
		return credentials, ErrCodeUnknown
	default:
		var refusal struct {
			Message string `json:"message"`
		}
		_ = reply.Decode(&refusal)
		return credentials, errors.New(strings.TrimSpace("GitHub answered " + resp.Status + " " + refusal.Message))
	}
}
