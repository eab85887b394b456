package fakegithub

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// DefaultGroup is the id of the group that every organisation has. As at GitHub, it allows no public repository at first.
const DefaultGroup = 1

// Group is a runner group.
type Group struct {
	// Name is empty for the default group.
	Name         string
	AllowsPublic bool
	// Selected is nil for all of the organisation's repositories.
	Selected []*Repository

	id int64
}

// SetGroup adds a group, or changes the one of that name, and returns its id.
func (s *Server) SetGroup(org string, g Group) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.actions.announce()
	org, g.Name = strings.ToLower(org), cmp.Or(g.Name, "Default")
	groups := s.actions.groupsOf(org)
	i := slices.IndexFunc(groups, func(known Group) bool { return known.Name == g.Name })
	if i < 0 {
		i, groups = len(groups), append(groups, g)
	}
	g.id = DefaultGroup + int64(i)
	groups[i], s.actions.groups[org] = g, groups
	return g.id
}

// groupsOf gives a repository's scope, too, a default group.
func (a *actions) groupsOf(scope string) []Group {
	if groups := a.groups[scope]; groups != nil {
		return groups
	}
	return []Group{{Name: "Default", AllowsPublic: strings.Contains(scope, "/"), id: DefaultGroup}}
}

func (a *actions) group(scope string, id int64) (Group, bool) {
	groups := a.groupsOf(scope)
	if i := slices.IndexFunc(groups, func(g Group) bool { return g.id == id }); i >= 0 {
		return groups[i], true
	}
	return Group{}, false
}

func (s *Server) listGroups(r *http.Request, org string, _ []byte) (int, json.RawMessage, error) {
	return page(s, r, "runner_groups", s.actions.groupsOf(org), func(g Group) json.RawMessage {
		visibility := "all"
		if g.Selected != nil {
			visibility = "selected"
		}
		return fmt.Appendf(nil, `{"id":%d,"name":%s,"default":%t,"visibility":%q,"allows_public_repositories":%t}`,
			g.id, encode(g.Name), g.id == DefaultGroup, visibility, g.AllowsPublic)
	})
}

func (s *Server) listSelected(r *http.Request, org string, _ []byte) (int, json.RawMessage, error) {
	g, ok := s.actions.group(org, number(r, "runner_group_id"))
	if !ok {
		return 0, nil, errAbsent
	}
	return page(s, r, "repositories", g.Selected, (*Repository).minimal)
}

// minimal is how a repository appears within something else: without its visibility.
func (r *Repository) minimal() json.RawMessage {
	return fmt.Appendf(nil, `{"id":%d,"full_name":%s,"private":%t}`, r.ID, encode(r.FullName), r.Visibility() != Public)
}
