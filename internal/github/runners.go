package github

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/lazy"
)

type runnerReply struct {
	ID     int64  `json:"id"`
	Name   string `json:"name"`
	Status string `json:"status"`
	Busy   bool   `json:"busy"`
}

func (r runnerReply) id() int64 { return r.ID }

func (r runnerReply) runner() Runner {
	return Runner{ID: r.ID, Name: r.Name, Online: r.Status == "online", Busy: r.Busy}
}

// Register adds a runner for one job, in a single attempt. Unless HadNoEffect, an error may have left a registration of this name.
func (a *App) Register(ctx context.Context, s Scope, name string, group int64, labels []string) (JIT, error) {
	request := struct {
		Name   string   `json:"name"`
		Group  int64    `json:"runner_group_id"`
		Labels []string `json:"labels"`
	}{name, group, labels}
	var reply struct {
		Runner  runnerReply `json:"runner"`
		Encoded string      `json:"encoded_jit_config"`
	}
	_, err := a.runners(s).do(ctx, http.MethodPost, s.path("runners/generate-jitconfig"), nil, request, &reply)
	if err == nil && (reply.Runner.ID <= 0 || reply.Encoded == "") {
		err = errors.New("GitHub's answer lacks its id or its configuration")
	}
	if err != nil {
		return JIT{}, fmt.Errorf("register a runner in %s: %w", s.Name, err)
	}
	return JIT{RunnerID: reply.Runner.ID, Encoded: reply.Encoded}, nil
}

// Runners lists the scope's registrations, whoever made them. A list of over one page can miss one while others go: Runner is certain.
func (a *App) Runners(ctx context.Context, s Scope) (runners []Runner, err error) {
	all, _, err := readAll[runnerReply](ctx, a.runners(s), s.path("runners"), nil)
	for _, r := range all {
		runners = append(runners, r.runner())
	}
	return runners, err
}

// Runner looks one registration up.
func (a *App) Runner(ctx context.Context, s Scope, id int64) (r Runner, found bool, err error) {
	reply, err := read[runnerReply](ctx, a.runners(s), s.path(fmt.Sprint("runners/", id)))
	if errors.Is(err, ErrNotFound) {
		return Runner{}, false, nil
	}
	return reply.runner(), err == nil, err
}

// Deregister returns nil once the runner is gone and can get no job, and ErrBusy if it has one.
func (a *App) Deregister(ctx context.Context, s Scope, id int64) error {
	_, err := a.runners(s).do(repeatable(ctx), http.MethodDelete, s.path(fmt.Sprint("runners/", id)), nil, nil, nil)
	switch {
	case errors.Is(err, ErrNotFound):
		return nil
	case status(err) == http.StatusUnprocessableEntity:
		return ErrBusy
	default:
		return err
	}
}

var (
	archivePattern  = lazy.MustCompile(`^actions-runner-linux-[a-z0-9]+-(\d{1,9}\.\d{1,9}\.\d{1,9})\.tar\.gz$`)
	checksumPattern = lazy.MustCompile(`^([0-9a-fA-F]{64})?$`)
)

// RunnerDownload returns the release that GitHub offers for Linux on this architecture.
func (a *App) RunnerDownload(ctx context.Context, s Scope) (Download, error) {
	return a.RunnerDownloadFor(ctx, s, runtime.GOARCH)
}

// RunnerDownloadFor takes Go's name for an architecture.
func (a *App) RunnerDownloadFor(ctx context.Context, s Scope, arch string) (Download, error) {
	var offers []struct {
		OS           string `json:"os"`
		Architecture string `json:"architecture"`
		URL          string `json:"download_url"`
		File         string `json:"filename"`
		Token        string `json:"temp_download_token"`
		SHA256       string `json:"sha256_checksum"`
	}
	// Not conditional: the token in it is short-lived.
	if _, err := a.runners(s).do(repeatable(ctx), http.MethodGet, s.path("runners/downloads"), nil, nil, &offers); err != nil {
		return Download{}, err
	}
	architecture := cmp.Or(map[string]string{"amd64": "x64"}[arch], arch)
	for _, o := range offers {
		if o.OS != "linux" || o.Architecture != architecture {
			continue
		}
		version := archivePattern().FindStringSubmatch(o.File)
		if version == nil || o.URL == "" || !checksumPattern().MatchString(o.SHA256) {
			return Download{}, fmt.Errorf("GitHub offers the runner as %.100q, without a version, address or checksum that can be read; use `firebreak runner import`", o.File)
		}
		return Download{Version: version[1], URL: o.URL, SHA256: strings.ToLower(o.SHA256), Token: o.Token}, nil
	}
	return Download{}, fmt.Errorf("GitHub offers no runner for Linux on %s; use `firebreak runner import`", architecture)
}

// RunnerDeprecation says when a version stops working. It is zero where GitHub does not know.
func (a *App) RunnerDeprecation(ctx context.Context, s Scope, version string) (Deprecation, error) {
	reply, err := read[struct {
		Registration time.Time `json:"registration_deprecates_at"`
		Runtime      time.Time `json:"runtime_deprecates_at"`
	}](ctx, a.runners(s), s.path("runners/deprecations/"+url.PathEscape(version)))
	if errors.Is(err, ErrNotFound) { // also a server that is older than the route
		return Deprecation{}, nil
	}
	return Deprecation(reply), err
}

// ActionsDomains returns the names that GitHub lists for Actions. Enterprise Server lists none.
func (a *App) ActionsDomains(ctx context.Context, s Scope) (Domains, error) {
	reply, err := read[struct {
		Domains struct {
			Actions []string `json:"actions"`
			Inbound struct {
				Full      []string `json:"full_domains"`
				Wildcards []string `json:"wildcard_domains"`
			} `json:"actions_inbound"`
		} `json:"domains"`
	}](ctx, a.metadata(s), "meta")
	return Domains{Actions: reply.Domains.Actions, Inbound: slices.Concat(reply.Domains.Inbound.Full, reply.Domains.Inbound.Wildcards)}, err
}
