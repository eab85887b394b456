package fakegithub

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
)

// Visibility says who can see a repository.
type Visibility string

// The visibilities.
const (
	Public   Visibility = "public"
	Private  Visibility = "private"
	Internal Visibility = "internal"
)

// SetVisibility changes what the API and later payloads say.
func (r *Repository) SetVisibility(v Visibility) { r.visibility.Store(&v) }

// Visibility returns the present one.
func (r *Repository) Visibility() Visibility { return *r.visibility.Load() }

// Rename frees the repository's name for another. The old one leads nowhere.
func (r *Repository) Rename(fullName string) {
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	delete(r.server.repos, r.FullName)
	r.FullName, r.server.repos[fullName] = fullName, r
}

// repositories returns those that fit, by id. It runs under the server's lock.
func (s *Server) repositories(fits func(*Repository) bool) []*Repository {
	all := slices.SortedFunc(maps.Values(s.repos), func(a, b *Repository) int { return cmp.Compare(a.ID, b.ID) })
	return slices.DeleteFunc(all, func(r *Repository) bool { return !fits(r) })
}

// page answers with the part of a list that the request asks for.
func page[T any](s *Server, r *http.Request, field string, all []T, render func(T) json.RawMessage) (int, json.RawMessage, error) {
	size, _ := strconv.Atoi(cmp.Or(r.FormValue("per_page"), "30"))
	number, _ := strconv.Atoi(cmp.Or(r.FormValue("page"), "1"))
	if size < 1 || size > 100 || number < 1 {
		return 0, nil, fmt.Errorf("there is no such page: %s", r.URL.RawQuery)
	}
	items := []json.RawMessage{}
	for _, item := range all[min((number-1)*size, len(all)):min(number*size, len(all))] {
		items = append(items, render(item))
	}
	return http.StatusOK, s.spec.complete(r, fmt.Appendf(nil, `{"total_count":%d,%q:%s}`, len(all), field, encode(items))), nil
}

// summary describes a repository, with what an account in that role may do. A token of an installation has none.
func (r *Repository) summary(role string) json.RawMessage {
	rank := slices.Index([]string{"read", "triage", "write", "admin"}, role)
	return fmt.Appendf(nil, `{"id":%d,"full_name":%s,"private":%t,"visibility":%q,"default_branch":"`+DefaultBranch+`","permissions":{"pull":%t,"triage":%t,"push":%t,"admin":%t}}`,
		r.ID, encode(r.FullName), r.Visibility() != Public, r.Visibility(), rank >= 0, rank >= 1, rank >= 2, rank >= 3)
}

func (s *Server) listInstalled(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	g, ok := s.tokens[bearer(r)]
	if !ok {
		return 0, nil, refusal{http.StatusUnauthorized, "bad credentials"}
	}
	covered := s.repositories(func(repo *Repository) bool { return g.covers(repo) && repo.installed() })
	if len(covered) == 0 {
		return 0, nil, withdrawn{refusal{http.StatusUnauthorized, "the token has been revoked"}}
	}
	return page(s, r, "repositories", covered, func(repo *Repository) json.RawMessage { return repo.summary("") })
}
