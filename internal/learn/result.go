package learn

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

// maxNamed bounds the hosts that one note lists.
const maxNamed = 10

// result is a block on its way to being complete.
type result struct {
	*Run
	// kept has the presets that go into the block, by their index in given.
	kept     map[int]candidate
	plain    policy.Policy
	requests policy.Requests
	notes    []string
}

// Result returns the smallest egress that lets the run through, and what its user should know of that.
func (r *Run) Result() (jobfile.Network, []string) {
	res := &result{Run: r, kept: map[int]candidate{}}
	for i, c := range r.given() {
		if res.keeps(i, c) {
			res.kept[i] = c
		}
	}
	for _, e := range r.endpoints() {
		res.cover(e, r.used[e])
	}
	n := jobfile.Network{Upload: r.own.Upload, UploadPerHost: r.own.UploadPerHost, FailOnDenied: r.own.FailOnDenied}
	everything := policy.Policy{policy.Everything}
	n.Egress, _ = res.plain.Under(everything)
	n.Requests, _ = res.requests.Under(everything)
	for _, i := range slices.Sorted(maps.Keys(res.kept)) {
		n.AddPreset(res.kept[i].Want)
	}
	res.noteUntried()
	res.noteLookups(n)
	return n, res.notes
}

// keeps reports whether a preset was of use, and hindered nothing at its registries.
func (res *result) keeps(i int, c candidate) bool {
	useful := res.served[i]
	for e, u := range res.used {
		if c.at(e) && u.hindrance() != "" {
			return false
		}
		useful = useful || (c.own && u.byPreset[i])
	}
	return useful
}

// cover adds what one endpoint needs beyond the presets.
func (res *result) cover(e endpoint, u *use) {
	registry, served := false, len(u.byPreset) > 0
	for _, c := range res.kept {
		registry = registry || c.at(e)
	}
	// dropped says that requests went through a preset that is not kept.
	dropped := false
	for i := range u.byPreset {
		_, kept := res.kept[i]
		dropped = dropped || !kept
	}
	own := res.own.Requests.For(e.host, e.port)
	switch {
	case u.hindrance() != "":
		res.notes = append(res.notes, fmt.Sprintf("%s is passed through, because inspection got in the job's way there: %s", policy.Exactly(e.host, e.port), u.hindrance()))
		res.addPlain(e)
	case registry || len(own) > 0:
		before := len(res.requests)
		res.addRequestRules(e, u, dropped)
		if !registry && !served && len(res.requests) == before {
			res.requests = append(res.requests, own[0]) // it connected, and asked for nothing
		}
	case served && !dropped && !u.unread && len(u.others) == 0 && !res.leadsInside(u):
		// The registry's links are enough.
	case u.reached || served:
		res.addPlain(e)
	}
}

// leadsInside reports a private host that a public registry has linked to, which takes a rule.
func (res *result) leadsInside(link *use) bool {
	for e, u := range res.used {
		for i := range link.byPreset {
			if link.private && res.kept[i].at(e) && u.reached && !u.private {
				return true
			}
		}
	}
	return false
}

// addPlain keeps a rule of the job's own if one fits, and a name rather than a wildcard.
func (res *result) addPlain(e endpoint) {
	rule, found := policy.RuleFor(e.host, e.port), false
	for _, own := range res.own.Egress {
		if own.Allows(e.host, e.port) && (!found || (rule.Wildcard() && !own.Wildcard())) {
			rule, found = own, true
		}
	}
	res.plain = append(res.plain, rule)
}

func (res *result) addRequestRules(e endpoint, u *use, anyDownload bool) {
	for i := range u.byRule {
		res.requests = append(res.requests, res.own.Requests[i])
	}
	others := maps.Clone(u.others)
	if anyDownload {
		others["GET"], others["HEAD"] = &paths{any: true}, &paths{any: true}
	}
	// Methods that have the same paths share a rule.
	byPaths := map[string]policy.RequestRule{}
	for _, method := range slices.Sorted(maps.Keys(others)) {
		list := slices.SortedFunc(slices.Values(others[method].list), func(a, b policy.PathPattern) int { return strings.Compare(a.String(), b.String()) })
		key := fmt.Sprint(list)
		byPaths[key] = policy.RequestRule{Host: policy.Exactly(e.host, e.port), Methods: append(byPaths[key].Methods, method), Paths: list}
	}
	res.requests = slices.AppendSeq(res.requests, maps.Values(byPaths))
}

func (res *result) noteUntried() {
	for _, c := range res.presets {
		if res.passesThrough(c) && slices.ContainsFunc(res.endpoints(), c.at) {
			res.notes = append(res.notes, fmt.Sprintf("the preset %s was not tried, because a plain rule covers its registry", c.Kind))
		}
	}
}

func (res *result) noteLookups(n jobfile.Network) {
	connected := map[policy.Host]bool{}
	for e := range res.used {
		connected[e.host] = true
	}
	var names []string
	for host := range res.lookedUp {
		if !connected[host] && !n.Egress.Lookup(host).Allowed() && !n.Requests.Hosts().Lookup(host).Allowed() {
			names = append(names, host.String())
		}
	}
	if slices.Sort(names); len(names) > maxNamed {
		names = append(names[:maxNamed], "and more")
	}
	if len(names) > 0 {
		res.notes = append(res.notes, "these names are left out, as the job only looked them up; with on_denied: fail they need rules: "+strings.Join(names, ", "))
	}
}
