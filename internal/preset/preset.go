// Package preset knows the read-only part of each package protocol.
//
// It has no list of hosts. A preset's addresses come from the image's own clients
// or from the operator, and all else that it reaches is an exact URL that one of
// those has named. It opens no socket: requests go out through the caller's Sender.
package preset

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/policy"
)

// Kind names a protocol.
type Kind string

// The kinds.
const (
	Go         Kind = "go"
	NPM        Kind = "npm"
	Pip        Kind = "pip"
	Cargo      Kind = "cargo"
	Apt        Kind = "apt"
	Containers Kind = "containers"
	Git        Kind = "git"
)

// Kinds lists them all.
var Kinds = []Kind{Go, NPM, Pip, Cargo, Apt, Containers, Git}

// Want is a preset as a job file names it.
type Want struct {
	Kind Kind `json:"preset"`
	// Repositories are those that the git preset may fetch.
	Repositories []Repository `json:"repositories,omitempty"`
}

// String writes the preset as an item of a job file's egress.allow.
func (w Want) String() string {
	if len(w.Repositories) == 0 {
		return fmt.Sprintf("{preset: %s}", w.Kind)
	}
	quoted := make([]string, len(w.Repositories))
	for i, r := range w.Repositories {
		quoted[i] = strconv.Quote(string(r))
	}
	return fmt.Sprintf("{preset: %s, repositories: [%s]}", w.Kind, strings.Join(quoted, ", "))
}

// Repository is a git repository's URL, or its path under the git preset's address, such as acme/lib.
type Repository string

// ParseRepository reads a Repository that a person typed.
func ParseRepository(s string) (Repository, error) {
	s = strings.TrimSuffix(strings.TrimRight(strings.TrimSpace(s), "/"), ".git")
	full := s
	if !strings.Contains(s, "://") {
		full = "https://git.example.test/" + s
	}
	a, err := ParseAddress(full)
	if err != nil || a.URL().Path == "" || strings.ContainsAny(a.URL().Path, "*:@, ") || !endsInName(s, a) {
		return "", fmt.Errorf("%q is not a repository; write owner/name, or a URL like https://git.example.test/owner/name", s)
	}
	return Repository(s), nil
}

// endsInName reports whether nothing is left at the end of a repository that a second reading would take off.
func endsInName(s string, a Address) bool {
	path := a.URL().Path
	return s == strings.TrimSpace(s) && !strings.ContainsAny(s, "?#") &&
		!strings.HasSuffix(s, "/") && !strings.HasSuffix(path, "/") && !strings.HasSuffix(path, ".git")
}

// Addresses says where each kind of registry is.
type Addresses map[Kind][]Address

// Registry is a preset at one address. For git, the address is that of one repository, without ".git".
type Registry struct {
	Kind    Kind
	Address Address
}

// NoAddress reports a preset for which nothing says where its registry is.
type NoAddress struct{ Kind Kind }

func (e NoAddress) Error() string { return fmt.Sprintf("the preset %s has no address", e.Kind) }

// Expand returns the registries that presets stand for. The error, if any, is NoAddress.
func Expand(wants []Want, known Addresses) (registries []Registry, err error) {
	add := func(kind Kind, address string) {
		if a, err := ParseAddress(address); err == nil && !slices.Contains(registries, Registry{kind, a}) {
			registries = append(registries, Registry{kind, a})
		}
	}
	for _, w := range wants {
		bases := known[w.Kind]
		if w.Kind != Git {
			if len(bases) == 0 {
				return nil, NoAddress{w.Kind}
			}
			for _, base := range bases {
				add(w.Kind, base.String())
			}
			continue
		}
		for _, r := range w.Repositories {
			switch {
			case strings.Contains(string(r), "://"):
				add(Git, string(r))
			case len(bases) == 0:
				return nil, NoAddress{Git}
			default:
				add(Git, bases[0].String()+"/"+string(r))
			}
		}
	}
	return registries, nil
}

// Hosts returns the names and ports of registries.
func Hosts(registries []Registry) policy.Policy {
	hosts := make(policy.Policy, len(registries))
	for i, r := range registries {
		hosts[i] = r.Address.Rule()
	}
	return hosts
}
