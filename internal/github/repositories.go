package github

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	gh "github.com/google/go-github/v60/github"
)

// PageSize is the most that GitHub lists at once.
const PageSize = 100

// everyRepository stands for all of an installation's. No repository has this id, nor lacks one and so gets it.
const everyRepository = -1

// Listed is a repository in a list.
type Listed struct {
	ID         int64  `json:"id"`
	FullName   string `json:"full_name"`
	Private    bool   `json:"private"`
	Visibility string `json:"visibility"`
	// Permissions are those of the user who asked.
	Permissions struct {
		Pull   bool `json:"pull"`
		Triage bool `json:"triage"`
		Push   bool `json:"push"`
		Admin  bool `json:"admin"`
	} `json:"permissions"`
}

// Public reports whether it can be seen without an account, as an "internal" one cannot.
func (l Listed) Public() bool { return l.Visibility == "public" && !l.Private }

// Page is part of a list of repositories.
type Page struct {
	// Total counts those of all pages.
	Total        int      `json:"total_count"`
	Repositories []Listed `json:"repositories"`
}

// IsPublic asks whether a repository is public now. Its name plays no part, since another may have taken that.
func (a *App) IsPublic(ctx context.Context, r Repository) (bool, error) {
	// A token for one repository lists just that one.
	page, err := a.list(ctx, r, 1)
	return err == nil && slices.ContainsFunc(page.Repositories, func(l Listed) bool { return l.ID == r.ID && l.Public() }), err
}

// Installed returns a page of an installation's repositories, counting from 1.
func (a *App) Installed(ctx context.Context, installation int64, number int) (Page, error) {
	return a.list(ctx, Repository{installation, everyRepository, fmt.Sprint("installation ", installation)}, number)
}

func (a *App) list(ctx context.Context, r Repository, number int) (Page, error) {
	token, err := a.token(ctx, r, listRepositories)
	if err != nil {
		return Page{}, err
	}
	page, header, err := fetchWithHeader[Page](ctx, a.client(token, r.Installation), paged("installation/repositories", number))
	if code := status(err); code == http.StatusUnauthorized || code == http.StatusForbidden {
		a.Forget(r)
	}
	if i := slices.IndexFunc(page.Repositories, Listed.Public); i >= 0 && header.Get("X-GitHub-Enterprise-Version") != "" && !a.showsAnyone(ctx, page.Repositories[i]) {
		for i := range page.Repositories {
			page.Repositories[i].Private = true
		}
	}
	return page, err
}

// showsAnyone asks without a token. An Enterprise Server in private mode calls repositories public that need an account.
func (a *App) showsAnyone(ctx context.Context, l Listed) bool {
	seen, err := fetch[Listed](ctx, a.clientOver(a.http), "repos/"+l.FullName)
	return err == nil && seen.ID == l.ID
}

func paged(path string, number int) string {
	return fmt.Sprintf("%s?per_page=%d&page=%d", path, PageSize, number)
}

func fetch[Reply any](ctx context.Context, client *gh.Client, path string) (Reply, error) {
	reply, _, err := fetchWithHeader[Reply](ctx, client, path)
	return reply, err
}

func fetchWithHeader[Reply any](ctx context.Context, client *gh.Client, path string) (reply Reply, _ http.Header, err error) {
	request, err := client.NewRequest(http.MethodGet, path, nil)
	if err != nil {
		return reply, nil, err
	}
	response, err := client.Do(repeatable(ctx), request, &reply)
	if err != nil {
		return reply, nil, err
	}
	return reply, response.Header, nil
}
