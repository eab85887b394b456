package preset

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/policy"
)

const (
	// A file's link takes about 350 bytes, so this holds the latest 350,000 or so.
	fileBudget = 128 << 20
	// Redirects are kept apart, so that a large index cannot push one out before the client has followed it.
	redirectBudget = 8 << 20
	// linkOverhead is what a link takes beyond its text, with its share of a map.
	linkOverhead   = 200
	generations    = 8
	maxLinkedHosts = 256
	metadataSuffix = ".metadata"
)

// link is a URL that a registry has named.
type link struct {
	// wire is the path and the query, as the registry spelt them.
	wire    string
	site    *site
	release release
	more    *more
	// metadata says that the registry also has the file's core metadata, at the same URL with a suffix.
	metadata  bool
	anonymous bool
}

// more is what few links have.
type more struct {
	hops     int
	header   http.Header
	index    indexReader
	exchange exchange
}

func (l link) target(o Origin) target {
	path, query, _ := strings.Cut(l.wire, "?")
	return target{o, path, query}
}

func (l link) plan(to target) *plan {
	p := &plan{to: to, link: true, anonymous: l.anonymous, release: l.release}
	if m := l.more; m != nil {
		p.hops, p.header, p.index, p.exchange = m.hops, m.header, m.index, m.exchange
	}
	return p
}

func (l link) size() int {
	n := linkOverhead + len(l.wire) + len(l.release.name) + len(l.release.version)
	if l.more != nil {
		n += linkOverhead
		for name, values := range l.more.header {
			n += linkOverhead + len(name) + len(values[0])
		}
	}
	return n
}

// key is the same for URLs that differ only in what is percent-encoded, since clients do not agree on that.
// The spelling that goes out is the registry's, so the guest gains nothing by its own.
type key [16]byte

func keyOf(t target) key {
	path := unescape(t.path)
	sum := sha256.Sum256(fmt.Appendf(nil, "%t %s %d %d %s%s", t.TLS, t.Host, t.Port, len(path), path, unescape(t.query)))
	return key(sum[:])
}

// shelf keeps the links that were named or used last. It forgets a whole generation at a time.
type shelf struct {
	budget int
	// maps has the newest first, and used is the size of that one.
	maps []map[key]link
	used int
}

func (s *shelf) put(k key, l link) {
	if len(s.maps) == 0 || s.used+l.size() > s.budget/generations {
		s.maps, s.used = append([]map[key]link{{}}, s.maps[:min(len(s.maps), generations-1)]...), 0
	}
	if old, ok := s.maps[0][k]; ok {
		s.used -= old.size()
	}
	s.maps[0][k] = l
	s.used += l.size()
}

func (s *shelf) get(k key) (link, bool) {
	for age, m := range s.maps {
		if l, ok := m[k]; ok {
			if age > 0 {
				s.put(k, l)
			}
			return l, true
		}
	}
	return link{}, false
}

type linkedHost struct {
	host  policy.Host
	port  uint16
	namer *site
}

// links is all that one job's registries have named.
type links struct {
	mu               sync.Mutex
	files, redirects *shelf
	hosts            []linkedHost
}

func newLinks() *links {
	return &links{files: &shelf{budget: fileBudget}, redirects: &shelf{budget: redirectBudget}}
}

func (ls *links) add(into *shelf, to target, l link) {
	l.wire = to.path + "?" + to.query
	l.release.version = strings.Clone(l.release.version) // or it keeps the URL that it was cut from alive
	k := keyOf(to)
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.indexOf(to.Host, to.Port) < 0 {
		if len(ls.hosts) == maxLinkedHosts {
			return
		}
		ls.hosts = append(ls.hosts, linkedHost{to.Host, to.Port, l.site})
	}
	into.put(k, l)
}

// find returns the link that the guest means, and where it leads.
func (ls *links) find(asked target) (target, link, bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	k := keyOf(asked)
	for _, s := range []*shelf{ls.redirects, ls.files} {
		if l, ok := s.get(k); ok {
			return l.target(asked.Origin), l, true
		}
	}
	// pip puts the suffix after the query, if there is one, and uv before it.
	for _, part := range []func(*target) *string{func(t *target) *string { return &t.path }, func(t *target) *string { return &t.query }} {
		file := asked
		if *part(&file) = strings.TrimSuffix(*part(&file), metadataSuffix); file == asked {
			continue
		}
		if l, ok := ls.files.get(keyOf(file)); ok && l.metadata {
			to := l.target(asked.Origin)
			*part(&to) += metadataSuffix
			l.release = release{}
			return to, l, true
		}
	}
	return target{}, link{}, false
}

// namer returns the first site that named a URL on a host and port, or nil.
func (ls *links) namer(host policy.Host, port uint16) *site {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if i := ls.indexOf(host, port); i >= 0 {
		return ls.hosts[i].namer
	}
	return nil
}

func (ls *links) indexOf(host policy.Host, port uint16) int {
	return slices.IndexFunc(ls.hosts, func(h linkedHost) bool { return h.host == host && (port == 0 || h.port == port) })
}
