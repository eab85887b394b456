package preset

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

// A protocol knows the requests that are its own. Without a plan, the reason says why there is none.
type protocol interface {
	judge(r Request) (*plan, event.Reason)
}

// site is a registry with what a job has learnt of it.
type site struct {
	Registry
	protocol
}

// precedence settles which of two presets at one address is asked first: the one whose paths are the more distinct.
var precedence = []Kind{Git, Containers, Go, Cargo, Apt, NPM, Pip}

func newProtocol(r Registry) protocol {
	base := r.Address.Base()
	switch r.Kind {
	case Go:
		return goProxy{base}
	case NPM:
		return npm{base}
	case Pip:
		return pip{base}
	case Cargo:
		return &cargo{address: r.Address}
	case Apt:
		return apt{base}
	case Containers:
		return newContainers(r.Address)
	case Git:
		return newGit(r.Address)
	default:
		return nil
	}
}

const maxBodies = 4

// Set is the presets of one job, with the links that they have seen. It is safe for concurrent use.
type Set struct {
	sites []*site
	links *links
	// bodies has a place for each request whose body is in memory.
	bodies *semaphore.Weighted
}

// NewSet returns a Set that has seen no link.
func NewSet(registries []Registry) *Set {
	s := &Set{links: newLinks(), bodies: semaphore.NewWeighted(maxBodies)}
	for _, r := range registries {
		if p := newProtocol(r); p != nil {
			s.sites = append(s.sites, &site{r, p})
		}
	}
	slices.SortStableFunc(s.sites, func(a, b *site) int {
		return cmp.Or(len(b.Address.path)-len(a.Address.path), slices.Index(precedence, a.Kind)-slices.Index(precedence, b.Kind))
	})
	return s
}

// Linked reports whether a registry has named a URL on this host and port. Port 0 stands for any.
func (s *Set) Linked(host policy.Host, port uint16) bool { return s.links.namer(host, port) != nil }

// Admit judges a request. It reads none of the body, and sends nothing.
func (s *Set) Admit(r Request) Fetch {
	at, own, reason := s.judge(r)
	if r.reads() && reason != event.ReasonReadOnly && (own == nil || own.loose) {
		if to, l, ok := s.links.find(target{r.Origin, r.Path, r.Query}); ok {
			return s.fetch(l.site, r, l.plan(to))
		}
	}
	if own != nil {
		return s.fetch(at, r, own)
	}
	if namer := s.links.namer(r.Host, r.Port); at == nil && namer != nil {
		at, reason = namer, event.ReasonNotLinked
	}
	if at == nil {
		return Fetch{Reason: event.ReasonNotDownload}
	}
	if !r.reads() && !strings.HasSuffix(r.Path, "/"+uploadPack) {
		reason = event.ReasonReadOnly
	}
	return Fetch{Registry: at.Registry, Reason: reason}
}

func (s *Set) fetch(at *site, r Request, p *plan) Fetch {
	return Fetch{Registry: at.Registry, Reason: event.ReasonRule, call: &call{plan: *p, set: s, site: at, guest: r}}
}

// judge asks the protocols at a request's origin. Without a plan, it returns the site that came nearest, if any is there.
func (s *Set) judge(r Request) (nearest *site, own *plan, reason event.Reason) {
	best := -1
	for _, at := range s.sites {
		if at.Address.Origin != r.Origin {
			continue
		}
		p, why := at.judge(r)
		// Each of these outweighs all that come before it.
		rank := 0
		for i, holds := range []bool{strings.HasPrefix(r.Path, at.Address.path), why == event.ReasonReadOnly, p != nil, p != nil && !p.loose} {
			if holds {
				rank |= 1 << i
			}
		}
		if rank > best {
			nearest, own, reason, best = at, p, why, rank
		}
	}
	if own != nil && own.to == (target{}) {
		own.to = target{r.Origin, r.Path, ""}
	}
	return nearest, own, reason
}

// below returns the parts of a GET or HEAD request's path under base. If the reason is not "", it is a refusal.
func below(r Request, base policy.Path) ([]string, event.Reason) {
	path, err := policy.ParsePath(r.Path)
	if err != nil {
		return nil, event.ReasonAmbiguousPath
	}
	parts, ok := path.Below(base)
	switch {
	case !ok:
		return nil, event.ReasonNotDownload
	case !r.reads():
		return nil, event.ReasonReadOnly
	}
	return parts, ""
}

// verdict is how a protocol with no queries ends: p is nil if the path is not its own.
func verdict(r Request, p *plan) (*plan, event.Reason) {
	if p == nil || r.Query != "" {
		return nil, event.ReasonNotDownload
	}
	return p, event.ReasonRule
}
