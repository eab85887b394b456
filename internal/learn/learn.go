// Package learn finds the smallest egress block that lets a trusted run through.
//
// The run may reach every name. It is inspected only where the job file asks for that, and at
// registries and their links, since only the requests show whether a preset is enough. Where
// inspection gets in the way, the host is learned as a plain one. The package opens no socket.
package learn

import (
	"slices"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

// Locate returns where a preset leads, or nothing if it has no address.
type Locate func(preset.Want) []preset.Registry

// Run is one run of a job. It is not safe for concurrent use.
type Run struct {
	// own is the job's egress, but for any rule that allows every name.
	own     jobfile.Network
	open    policy.Policy
	presets []candidate
	traffic
}

// candidate is a preset that the run has. Each git repository is one.
type candidate struct {
	preset.Want
	registries []preset.Registry
	// own says that the job file has it.
	own bool
}

func (c candidate) at(e endpoint) bool {
	return preset.Hosts(c.registries).Connect(e.host, e.port).Allowed()
}

// New prepares a run of a job that has own, under a ceiling.
func New(own jobfile.Network, ceiling policy.Policy, locate Locate) *Run {
	r := &Run{own: own, traffic: newTraffic()}
	r.own.Egress = nil
	for _, rule := range own.Egress {
		if rule.EveryName() {
			r.open = append(r.open, rule)
		} else {
			r.own.Egress = append(r.own.Egress, rule)
		}
	}
	r.open = slices.DeleteFunc(append(r.open, ceiling...), func(rule policy.Rule) bool { return slices.Contains(r.own.Egress, rule) })
	consider := func(want preset.Want, own bool) {
		c := candidate{want, slices.DeleteFunc(locate(want), func(at preset.Registry) bool { return !ceiling.Covers(at.Address.Rule()) }), own}
		if own || len(c.registries) > 0 {
			r.presets = append(r.presets, c)
		}
	}
	for _, want := range own.SinglePresets() {
		consider(want, true)
	}
	for _, kind := range preset.Kinds {
		// Git's repositories cannot be known beforehand, and their server has other uses.
		if kind != preset.Git && !slices.ContainsFunc(own.Presets, func(w preset.Want) bool { return w.Kind == kind }) {
			consider(preset.Want{Kind: kind}, false)
		}
	}
	return r
}

// passesThrough reports a preset that is not tried, because the job has a plain rule for its registry and may depend on that.
func (r *Run) passesThrough(c candidate) bool {
	return !c.own && slices.ContainsFunc(preset.Hosts(c.registries), r.own.Egress.Covers)
}

// given returns the presets that the run gets.
func (r *Run) given() []candidate { return slices.DeleteFunc(slices.Clone(r.presets), r.passesThrough) }

// Network returns what to run the job with. Its upload caps stay.
func (r *Run) Network() jobfile.Network {
	n := jobfile.Network{Egress: slices.Concat(r.own.Egress, r.open), Trial: r.open, Upload: r.own.Upload, UploadPerHost: r.own.UploadPerHost}
	inspected := r.own.Requests.Hosts()
	for _, c := range r.given() {
		n.AddPreset(c.Want)
		inspected = append(inspected, preset.Hosts(c.registries)...)
	}
	for _, host := range inspected {
		n.Requests = append(n.Requests, policy.RequestRule{Host: host})
	}
	return n
}

// Again returns a run that passes through the hosts where inspection, which the job did not ask for, got in its way. With none, it returns nil.
func (r *Run) Again() (next *Run, hosts policy.Policy) {
	for _, e := range r.endpoints() {
		rule := policy.RuleFor(e.host, e.port)
		asked := len(r.own.Requests.For(e.host, e.port)) > 0 || slices.ContainsFunc(r.presets, func(c candidate) bool { return c.own && c.at(e) })
		if u := r.used[e]; (u.hungUp || u.refused != "") && !asked && !r.own.Egress.Covers(rule) && !slices.Contains(hosts, rule) {
			hosts = append(hosts, rule)
		}
	}
	if hosts == nil {
		return nil, nil
	}
	next = &Run{own: r.own, presets: r.presets, traffic: newTraffic()}
	next.own.Egress = slices.Concat(r.own.Egress, hosts)
	next.open = slices.DeleteFunc(slices.Clone(r.open), func(rule policy.Rule) bool { return slices.Contains(hosts, rule) })
	return next, hosts
}
