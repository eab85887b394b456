package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// GitHub's limits.
const (
	maxLabels    = 100
	maxLabel     = 256
	maxRunners   = 10_000
	maxJobLength = 5 * 24 * time.Hour
)

const maxObservation = 31 * 24 * time.Hour

// Actions is the self-hosted runners for GitHub Actions. docs/actions.md describes each key.
type Actions struct {
	Pools []Pool
	// PollEvery is how often GitHub is asked for the jobs and runners that deliveries may have missed.
	PollEvery time.Duration
	// Hosts are more of GitHub's, for every runner.
	Hosts  policy.Policy
	Runner RunnerProgram
}

// RunnerProgram says which release of GitHub's runner the pools use.
type RunnerProgram struct {
	// Update takes each release that GitHub offers with a checksum. Without it the stored one stays.
	Update bool
	// WarnBefore is how long before a version expires the warnings begin.
	WarnBefore time.Duration
}

// Pool is a set of runners that are all alike.
type Pool struct {
	Name string
	// Exactly one of Org and Repository is set, in lower case.
	Org, Repository string
	// Labels are in lower case, since GitHub ignores it.
	Labels []string
	// Group is empty for the default one.
	Group string
	// Rights are whole: jobs.defaults has filled them in. No ceiling applies, as they are the operator's own.
	Rights       jobfile.Rights
	MinIdle, Max int
	// Workers says which may have its runners.
	Workers jobfile.Placement
	// StartTimeout is how long a runner has from its boot until it listens, and IdleTimeout how long one beyond MinIdle waits for a job.
	StartTimeout, IdleTimeout time.Duration
	Credentials               []string
	// AllowPublic lets public repositories reach the pool although it has credentials or private hosts.
	AllowPublic bool
	// ObserveUntil, while it is ahead, lets jobs reach every public host.
	ObserveUntil time.Time
	// Warnings are about egress rules that may not do what they seem to.
	Warnings []yamlfile.Problem
}

// Scope returns the organisation or the repository.
func (p Pool) Scope() string { return cmp.Or(p.Org, p.Repository) }

// Takes reports whether the pool's runners have all of a job's labels.
func (p Pool) Takes(labels []string) bool {
	return len(labels) > 0 && !slices.ContainsFunc(labels, func(l string) bool { return !slices.Contains(p.Labels, strings.ToLower(l)) })
}

// Covers reports whether a repository is within the pool's scope.
func (p Pool) Covers(fullName string) bool {
	fullName = strings.ToLower(fullName)
	return (p.Org == "" && fullName == p.Repository) || (p.Org != "" && strings.HasPrefix(fullName, p.Org+"/"))
}

// Pool returns the one of this name.
func (a Actions) Pool(name string) (Pool, bool) {
	if i := slices.IndexFunc(a.Pools, func(p Pool) bool { return strings.EqualFold(p.Name, name) }); i >= 0 {
		return a.Pools[i], true
	}
	return Pool{}, false
}

// check refuses what is wrong only by the clock, or only for the daemon.
func (a Actions) check(served Repositories) (err error) {
	for _, p := range a.Pools {
		if time.Until(p.ObserveUntil) > maxObservation {
			err = errors.Join(err, fmt.Errorf("the pool %s would have no allowlist for over 31 days; bring its observe_until forward", p.Name))
		}
		inOrg := func(pattern string) bool {
			owner, _, _ := strings.Cut(pattern, "/")
			return Repositories{owner}.Match(p.Org)
		}
		if !served.Match(p.Repository) && (p.Org == "" || !slices.ContainsFunc(served, inOrg)) {
			err = errors.Join(err, fmt.Errorf(`the pool %s would get no job, as nothing of %s is served; add %q to repositories`, p.Name, p.Scope(), cmp.Or(p.Repository, p.Org+"/*")))
		}
	}
	return err
}

func defaultActions() Actions {
	return Actions{PollEvery: time.Minute, Runner: RunnerProgram{Update: true, WarnBefore: 14 * 24 * time.Hour}}
}

var (
	poolName = lazy.MustCompile(`^[a-z0-9][a-z0-9._-]{0,31}$`)
	orgName  = lazy.MustCompile(`^[a-z0-9][a-z0-9_-]{0,99}$`)
	repoName = lazy.MustCompile(`^[a-z0-9][a-z0-9_-]{0,99}/[a-z0-9._-]{1,100}$`)

	poolHints = yamlfile.Hints{
		"organization": `is called "org"`, "organisation": `is called "org"`, "owner": `is called "org"`,
		"repo": `is called "repository"`, "repositories": `is called "repository", and takes one; for several, use "org" and a runner group`,
		"enterprise": "is not a scope that a GitHub App can register runners in; add a pool for each org",
		"label":      `is called "labels"`, "runs-on": `is called "labels"`, "runs_on": `is called "labels"`,
		"runner_group": `is called "group"`, "runnerGroup": `is called "group"`,
		"min": `is called "min_idle"`, "minRunners": `is called "min_idle"`, "maxRunners": `is called "max"`,
		"allow":   `goes under "egress"`,
		"observe": `is called "observe_until", and takes the date on which it ends`,
	}
)

// readActions returns what is left to do once the rest of the file has been read.
func (c *Config) readActions(v value) (finish func()) {
	a := &c.Actions
	var items []value
	v.Fields(fields{
		"pools":      func(v value) { items = v.List() },
		"hosts":      list(&a.Hosts, parseServiceHost),
		"poll_every": func(v value) { a.PollEvery = v.Duration() },
		"runner": section(fields{
			"update":      func(v value) { a.Runner.Update = v.Bool() },
			"warn_before": parsed(&a.Runner.WarnBefore, parseDays),
		}),
	}, yamlfile.Hints{"pool": `is called "pools", and takes a list`})
	return func() {
		for _, item := range items {
			if p, ok := c.readPool(item); ok {
				a.Pools = append(a.Pools, p)
			}
		}
	}
}

func (c *Config) readPool(v value) (p Pool, ok bool) {
	p = Pool{StartTimeout: 5 * time.Minute, IdleTimeout: 5 * time.Minute}
	keys := fields{
		"name":          parsed(&p.Name, matching(poolName(), "a pool's name; write up to 32 letters, digits, dots, hyphens and underscores")),
		"org":           parsed(&p.Org, matching(orgName(), `an organisation; write its login alone, as in "acme"`)),
		"repository":    parsed(&p.Repository, matching(repoName(), `a repository; write "owner/name"`)),
		"labels":        list(&p.Labels, parseLabel),
		"group":         func(v value) { p.Group = strings.TrimSpace(v.Text()) },
		"image":         parsed(&p.Rights.Image, func(s string) (string, error) { return s, images.CheckName(s) }),
		"arch":          parsed(&p.Workers.Arch, jobfile.ParseArch),
		"worker_labels": func(v value) { p.Workers.Labels = jobfile.ReadLabels(v) },
		"min_idle":      func(v value) { p.MinIdle = v.Int(0, maxRunners) },
		"max":           func(v value) { p.Max = v.Int(1, maxRunners) },
		"start_timeout": func(v value) { p.StartTimeout = v.Duration() },
		"idle_timeout":  func(v value) { p.IdleTimeout = v.Duration() },
		"egress":        func(v value) { p.Rights.Network, p.Warnings = jobfile.ReadEgress(v) },
		"credentials":   list(&p.Credentials, c.Credentials.named),
		"allow_public":  func(v value) { p.AllowPublic = v.Bool() },
		"observe_until": parsed(&p.ObserveUntil, parseMoment),
	}
	if maps.Copy(keys, sizeFields(&p.Rights)); !v.Fields(keys, poolHints) {
		return p, false
	}
	written := map[string]bool{}
	for _, e := range v.Entries() {
		written[e.Name] = !e.Value.IsNull()
	}
	if len(p.Labels) > 0 && !written["name"] {
		p.Name = p.Labels[max(slices.IndexFunc(p.Labels, isOwnLabel), 0)]
	}
	p.Labels = slices.Compact(slices.Sorted(slices.Values(p.Labels)))
	// A workflow's own timeout-minutes is six hours unless it says otherwise, and its jobs expect GitHub's sizes.
	d := c.Jobs.Defaults
	p.Rights = p.Rights.Or(jobfile.Rights{Image: images.Actions, CPUs: d.CPUs, Memory: max(d.Memory, 4*units.GiB), Disk: max(d.Disk, 16*units.GiB), Timeout: 6 * time.Hour})
	if problem := c.poolProblem(p, written); problem != "" {
		v.Fail(problem)
	}
	return p, true
}

func (c *Config) poolProblem(p Pool, written map[string]bool) string {
	_, taken := c.Actions.Pool(p.Name)
	switch {
	case written["org"] == written["repository"]:
		return `a pool has either "org" or "repository"; give it exactly one`
	case len(p.Labels) == 0:
		return `this pool has no labels; list those that "runs-on" names, as in labels: [firebreak]`
	case len(p.Labels) > maxLabels:
		return fmt.Sprintf("GitHub allows a runner %d labels; remove some", maxLabels)
	case !written["max"]:
		return `this pool has no "max"; set it to the most runners that it may have at once`
	case p.Max > 0 && p.MinIdle > p.Max:
		return "min_idle is more than max; lower it"
	case written["repository"] && p.Group != "":
		return `only an organisation has runner groups; remove "group", or use "org"`
	case p.Rights.Timeout > maxJobLength:
		return "GitHub ends a job after five days; lower timeout"
	case p.Name != "" && !poolName().MatchString(p.Name):
		return `this pool's label cannot serve as its name; add a "name"`
	case p.Name != "" && taken:
		return fmt.Sprintf(`another pool is called %q; give this one a "name" of its own`, p.Name)
	}
	return ""
}

// isOwnLabel is false for those that self-hosted runners all have.
func isOwnLabel(label string) bool {
	return !slices.Contains([]string{"self-hosted", "linux", "x64", "arm64"}, label)
}

func matching(pattern *regexp.Regexp, what string) func(string) (string, error) {
	return func(s string) (string, error) {
		if lower := strings.ToLower(strings.TrimSpace(s)); pattern.MatchString(lower) {
			return lower, nil
		}
		return "", fmt.Errorf("%q is not %s", s, what)
	}
}

func parseLabel(s string) (string, error) {
	s = strings.TrimSpace(s)
	switch {
	case strings.Contains(s, ","):
		return "", errors.New("a label has no comma; put the list in brackets, as in labels: [self-hosted, firebreak]")
	case s == "" || len(s) > maxLabel || strings.ContainsFunc(s, unicode.IsControl):
		return "", fmt.Errorf("a label is 1 to %d characters on one line", maxLabel)
	}
	return strings.ToLower(s), nil
}

func parseServiceHost(s string) (policy.Rule, error) {
	r, err := policy.ParseRule(s)
	if err == nil && r.Wildcard() {
		err = fmt.Errorf("%q would be open to every job before it is known; write exact names, or put this in a pool's egress", s)
	}
	return r, err
}

func parseDays(s string) (time.Duration, error) {
	if age, err := parseAge(s); err == nil && age != Forever {
		return time.Duration(age), nil
	}
	return 0, fmt.Errorf("%q is not a number of hours, days or weeks; write it like 14d", s)
}

// parseMoment takes a date for its start in UTC.
func parseMoment(s string) (time.Time, error) {
	for _, layout := range []string{time.DateOnly, time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02 15:04:05Z07:00", time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if t, err := time.Parse(layout, strings.TrimSpace(s)); err == nil {
			return t.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a moment; write a date like 2031-01-15, or a time like 2031-01-15T18:00:00Z, so that a restart cannot extend it", s)
}
