package github

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/text"
)

// repositoryGroup is the id that GitHub wants for a repository's own runners.
const repositoryGroup = 1

type installation struct {
	ID          int64             `json:"id"`
	Target      string            `json:"target_type"`
	Suspended   string            `json:"suspended_at"`
	Permissions map[string]string `json:"permissions"`
}

// Scope finds the App's installation on "org" or "owner/name", and checks that it has the permissions for a pool there.
func (a *App) Scope(ctx context.Context, name string) (Scope, error) {
	owner, repository, isRepository := strings.Cut(name, "/")
	path := "orgs/" + url.PathEscape(owner)
	if isRepository {
		path = "repos/" + url.PathEscape(owner) + "/" + url.PathEscape(repository)
	}
	in, err := a.installation(ctx, path)
	absent := status(err) == http.StatusNotFound
	if absent && !isRepository {
		in, _ = a.installation(ctx, "users/"+url.PathEscape(owner)) // only to say why
	}
	switch {
	case !isRepository && in.Target == "User":
		return Scope{}, fmt.Errorf(`%s is a user's account, which has no runners of its own; give the pool "repository: %[1]s/NAME" in place of "org"`, name)
	case absent:
		return Scope{}, fmt.Errorf(`%s: %w, because it is not installed there; check the name, and add it under "Install App" in the App's settings`, name, ErrNoAccess)
	case err != nil:
		return Scope{}, fmt.Errorf("find the App's installation on %s: %w", name, err)
	case in.Suspended != "":
		return Scope{}, fmt.Errorf("%s: %w, because its installation is suspended; unsuspend it in the settings of %s", name, ErrNoAccess, owner)
	}
	needed, _ := actionsRights(!isRepository, isRepository)
	if err := (Registration{Permissions: in.Permissions}).check(needed, nil); err != nil {
		return Scope{}, fmt.Errorf("%s: %w to runners: %w", name, ErrNoAccess, err)
	}
	scope := Scope{Installation: in.ID, Name: name}
	if !isRepository {
		return scope, nil
	}
	found, err := read[Listed](ctx, a.metadata(scope), path)
	if err != nil {
		return Scope{}, err
	}
	if scope.RepositoryID = found.ID; found.ID <= 0 || !strings.EqualFold(found.FullName, name) {
		return Scope{}, fmt.Errorf("GitHub now calls %s %q; write that in the pool", name, found.FullName)
	}
	return scope, nil
}

func (a *App) installation(ctx context.Context, of string) (installation, error) {
	client, err := a.asApp()
	if err != nil {
		return installation{}, err
	}
	in, err := fetch[installation](ctx, client, of+"/installation")
	if err == nil && in.ID <= 0 {
		err = errors.New("GitHub's answer names no installation; check github.api_url")
	}
	return in, explainJWT(err)
}

func (s Scope) isOrg() bool { return s.RepositoryID == 0 }

// holder is what the scope's tokens are narrowed to.
func (s Scope) holder() Repository {
	if s.isOrg() {
		return Repository{s.Installation, everyRepository, s.Name}
	}
	return Repository{s.Installation, s.RepositoryID, s.Name}
}

func (s Scope) path(rest string) string {
	if s.isOrg() {
		return "orgs/" + s.Name + "/actions/" + rest
	}
	return "repos/" + s.Name + "/actions/" + rest
}

func (a *App) metadata(s Scope) caller { return caller{a, s.holder(), listRepositories} }

func (a *App) runners(s Scope) caller {
	if s.isOrg() {
		return caller{a, s.holder(), orgRunners}
	}
	return caller{a, s.holder(), repositoryRunners}
}

func (l Listed) id() int64 { return l.ID }

// mayBePublic is false only where GitHub clearly says so. It does not always give the visibility.
func (l Listed) mayBePublic() bool {
	return !l.Private || !slices.Contains([]string{"", "private", "internal"}, l.Visibility)
}

// ScopeRepositories returns those in the scope that the App is installed on.
func (a *App) ScopeRepositories(ctx context.Context, s Scope) (repositories []Repository, err error) {
	listed, err := a.installedIn(ctx, s)
	for _, l := range listed {
		repositories = append(repositories, Repository{s.Installation, l.ID, l.FullName})
	}
	return repositories, err
}

func (a *App) installedIn(ctx context.Context, s Scope) ([]Listed, error) {
	listed, _, err := readAll[Listed](ctx, a.metadata(s), "installation/repositories", nil)
	return slices.DeleteFunc(listed, func(l Listed) bool {
		owner, _, _ := strings.Cut(l.FullName, "/")
		return l.ID != s.RepositoryID && (!s.isOrg() || !strings.EqualFold(owner, s.Name))
	}), err
}

type groupReply struct {
	ID      int64  `json:"id"`
	Name    string `json:"name"`
	Default bool   `json:"default"`
	// Inherited marks an enterprise's group, which has a default of its own.
	Inherited    bool   `json:"inherited"`
	Visibility   string `json:"visibility"`
	AllowsPublic *bool  `json:"allows_public_repositories"`
}

func (g groupReply) id() int64 { return g.ID }

// Group returns the runner group of this name, or for "" the default one.
// Each of its repositories is Public unless GitHub clearly says that it is not.
func (a *App) Group(ctx context.Context, s Scope, name string) (g Group, err error) {
	if s.isOrg() {
		g, err = a.orgGroup(ctx, s, name)
	} else {
		g = Group{ID: repositoryGroup, Name: "Default", AllowsPublic: true, Selected: true}
		if g.Repositories, err = a.installedIn(ctx, s); err == nil && len(g.Repositories) == 0 {
			err = fmt.Errorf("%s: %w; add the repository to the App's installation", s.Name, ErrNoAccess)
		}
	}
	if err != nil {
		return Group{}, err
	}
	for i, l := range g.Repositories {
		if l.mayBePublic() {
			g.Repositories[i].Private, g.Repositories[i].Visibility = false, "public"
		}
	}
	return g, nil
}

func (a *App) orgGroup(ctx context.Context, s Scope, name string) (Group, error) {
	groups, _, err := readAll[groupReply](ctx, a.runners(s), s.path("runner-groups"), nil)
	if err != nil {
		return Group{}, err
	}
	i := slices.IndexFunc(groups, func(g groupReply) bool {
		return (name == "" && g.Default && !g.Inherited) || strings.EqualFold(g.Name, name)
	})
	if i < 0 {
		var names []string
		for _, g := range groups {
			names = append(names, g.Name)
		}
		return Group{}, fmt.Errorf(`%s has no runner group %q; create it in the organisation's settings, or set the pool's "group" to one of %s`,
			s.Name, name, text.Head(fmt.Sprintf("%q", names), 1000))
	}
	found := groups[i]
	g := Group{ID: found.ID, Name: found.Name, AllowsPublic: found.AllowsPublic == nil || *found.AllowsPublic}
	if found.Visibility != "selected" {
		return g, nil
	}
	selected, total, err := readAll[Listed](ctx, a.runners(s), s.path(fmt.Sprintf("runner-groups/%d/repositories", g.ID)), nil)
	// With some of them unseen, it may be for any.
	if len(selected) >= total {
		g.Selected, g.Repositories = true, selected
	}
	return g, err
}
