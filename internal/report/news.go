package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// maxNews bounds each list of News.
const maxNews = 200

// News is what a job used that an earlier run of it did not.
type News struct {
	// Job and Commit are the earlier run's.
	Job      string       `json:"job"`
	Commit   string       `json:"commit"`
	Hosts    []NewHost    `json:"hosts"`
	Packages []NewPackage `json:"packages"`
	// More counts what the lists had no room for.
	More int `json:"left_out,omitempty"`
}

// NewHost is a name, with its port unless that is 80 or 443.
type NewHost struct {
	Host    string        `json:"host"`
	Verdict event.Verdict `json:"verdict"`
}

// NewPackage has a new name, or else Was is a version that the earlier run had.
type NewPackage struct {
	Package
	Was string `json:"was,omitempty"`
}

// Since compares r with an earlier run. What says most comes first, so that a job
// cannot bury a host that it reached under denials, or a new name under new versions.
func (r *Report) Since(earlier *Report) News {
	hosts, packages := r.hostsSince(earlier), r.packagesSince(earlier)
	n := News{Hosts: hosts[:min(len(hosts), maxNews)], Packages: packages[:min(len(packages), maxNews)]}
	n.More = len(hosts) + len(packages) - len(n.Hosts) - len(n.Packages)
	return n
}

func (r *Report) hostsSince(earlier *Report) []NewHost {
	seen := map[NewHost]bool{}
	for _, h := range earlier.hosts() {
		seen[h] = true
	}
	news := []NewHost{}
	for _, h := range r.hosts() {
		if !seen[h] && !seen[NewHost{h.Host, event.Allowed}] {
			seen[h], news = true, append(news, h)
		}
	}
	return news
}

// hosts returns the names that were reached, and then those that were denied.
func (r *Report) hosts() (hosts []NewHost) {
	for _, e := range r.Egress {
		if host, err := policy.ParseHost(e.Host); err == nil {
			hosts = append(hosts, NewHost{policy.RuleFor(host, e.Port).String(), e.Verdict})
		}
	}
	slices.SortFunc(hosts, func(a, b NewHost) int {
		return cmp.Or(cmp.Compare(a.Verdict, b.Verdict), cmp.Compare(a.Host, b.Host))
	})
	return hosts
}

// packagesSince passes over what the earlier run may have fetched unseen: it lacked the preset, or its list is not whole.
func (r *Report) packagesSince(earlier *Report) []NewPackage {
	versions := map[Package]string{}
	for _, p := range earlier.Packages {
		versions[Package{Preset: p.Preset, Name: p.Name}] = p.Version
	}
	seenInto := map[string]bool{}
	for _, registry := range earlier.Registries {
		seenInto[registry.Preset] = earlier.MorePackages == 0
	}
	names, updates := []NewPackage{}, []NewPackage{}
	for _, p := range r.sortedPackages() {
		switch was, known := versions[Package{Preset: p.Preset, Name: p.Name}]; {
		case !seenInto[p.Preset] || earlier.packages[p]:
		case known:
			updates = append(updates, NewPackage{p, was})
		default:
			names = append(names, NewPackage{Package: p})
		}
	}
	return append(names, updates...)
}

func (r *Report) sortedPackages() []Package {
	return slices.SortedFunc(slices.Values(r.Packages), func(a, b Package) int {
		return cmp.Or(strings.Compare(a.Preset, b.Preset), strings.Compare(a.Name, b.Name), strings.Compare(a.Version, b.Version))
	})
}

// Lines returns each piece of news as a line that is safe to print.
func (n *News) Lines() (lines []string) {
	if n == nil {
		return nil
	}
	var denied []string
	for _, h := range n.Hosts {
		if h.Verdict == event.Allowed {
			lines = append(lines, text.Line("host "+h.Host))
		} else {
			denied = append(denied, text.Line("host "+h.Host+" (denied)"))
		}
	}
	for _, p := range n.Packages {
		if p.Was == "" {
			lines = append(lines, "package "+p.String())
		} else {
			lines = append(lines, fmt.Sprintf("version %s (was %s)", p, text.Line(p.Was)))
		}
	}
	if lines = append(lines, denied...); n.More > 0 {
		lines = append(lines, fmt.Sprintf("and %d others", n.More))
	}
	return lines
}
