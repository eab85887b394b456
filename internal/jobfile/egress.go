package jobfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// These count over one job. Every request may be held against every path.
const (
	maxRules        = 1024
	maxPaths        = 512
	maxRepositories = 256
)

const (
	minUpload  = units.KiB
	inBrackets = "was read as a key; put the methods in brackets, as in methods: [GET, HEAD]"
	inARule    = `belongs to an item of "allow:", beside its "host"`
	asAnItem   = `is written as an item of "allow:", one for each, as in "- preset: go"`
	operators  = "is the operator's to set, and never a job file's; remove it"
)

var (
	egressHints = yamlfile.Hints{
		"deny":   "is not needed: whatever is not allowed is denied",
		"preset": asAnItem, "presets": asAnItem, "methods": inARule, "paths": inARule,
		"credentials": operators, "registries": operators,
	}
	ruleHints = yamlfile.Hints{
		"presets": `is called "preset"; give each its own item, as in "- preset: go"`,
		"hosts":   `is called "host"; give each its own item`,
		"method":  `is called "methods", as in methods: [GET, HEAD]`,
		"path":    `is called "paths", as in paths: [/pub/**]`,
		"port":    `goes into the host, as in host: "files.example.test:8443"`,
		"url":     `is written in two parts, "host" and "paths"`,
		"repo":    `is called "repositories"`, "repos": `is called "repositories"`, "repository": `is called "repositories"`,
		"credential": operators, "credentials": operators,
		"GET": inBrackets, "HEAD": inBrackets, "POST": inBrackets, "PUT": inBrackets, "PATCH": inBrackets, "DELETE": inBrackets, "OPTIONS": inBrackets,
	}
	presetHints = hintsFor(map[preset.Kind][]string{
		preset.Go:         {"golang", "gomod", "goproxy"},
		preset.NPM:        {"node", "nodejs", "yarn", "pnpm"},
		preset.Pip:        {"pypi", "PyPI", "python", "pip3", "uv", "poetry"},
		preset.Cargo:      {"rust", "crates"},
		preset.Apt:        {"apt-get", "deb", "debian", "ubuntu"},
		preset.Containers: {"docker", "podman", "oci"},
		preset.Git:        {"github", "gitlab"},
	})
)

func hintsFor(otherNames map[preset.Kind][]string) yamlfile.Hints {
	hints := yamlfile.Hints{}
	for kind, names := range otherNames {
		for _, name := range names {
			hints[name] = fmt.Sprintf(`is not a preset; write "preset: %s"`, kind)
		}
	}
	return hints
}

// egressReader gathers one job's "egress".
type egressReader struct {
	Network
	// plainAt and requestAt say where each of Egress and Requests was written.
	plainAt, requestAt  []yamlfile.Value
	paths, repositories int
}

// ReadEgress reads an "egress" key that stands outside a job file, with the warnings about its rules.
func ReadEgress(v yamlfile.Value) (Network, []yamlfile.Problem) {
	var p parser
	network := p.readEgress(v)
	return network, p.warnings
}

func (p *parser) readEgress(v yamlfile.Value) Network {
	if !v.IsMap() && !v.IsNull() {
		v.Fail(`egress holds "allow:" and under it the list of hosts; leave egress out for no network`)
		return Network{}
	}
	var r egressReader
	v.Fields(yamlfile.Fields{
		"allow":           r.readAllow,
		"upload":          func(v yamlfile.Value) { r.Upload = v.Size(minUpload) },
		"upload_per_host": func(v yamlfile.Value) { r.UploadPerHost = v.Size(minUpload) },
		"on_denied":       func(v yamlfile.Value) { r.FailOnDenied, _ = yamlfile.Parse(v, parseOnDenied) },
	}, egressHints)
	r.warn(p)
	return r.Network
}

func parseOnDenied(s string) (fail bool, err error) {
	fail, ok := map[string]bool{"fail": true, "continue": false}[strings.ToLower(s)]
	if !ok {
		return false, fmt.Errorf("%q must be fail or continue", s)
	}
	return fail, nil
}

func (r *egressReader) readAllow(v yamlfile.Value) {
	for i, item := range v.List() {
		switch {
		case i == maxRules:
			item.Fail(fmt.Sprintf("a job may have %d rules; use a wildcard", maxRules))
			return
		case item.IsMap():
			r.readItem(item)
		default:
			r.readPlain(item)
		}
	}
}

func (r *egressReader) readPlain(v yamlfile.Value) {
	if rule, ok := yamlfile.Parse(v, parseHostRule); ok {
		r.Egress, r.plainAt = append(r.Egress, rule), append(r.plainAt, v)
	}
}

func parseHostRule(s string) (policy.Rule, error) {
	rule, err := policy.ParseRule(s)
	if kind := strings.TrimLeft(strings.TrimPrefix(s, "preset"), ":= "); err != nil && slices.Contains(preset.Kinds, preset.Kind(kind)) {
		return rule, fmt.Errorf(`%q is not a host; write "- preset: %s", with a space after the colon and no quotes`, s, kind)
	}
	return rule, err
}

func (r *egressReader) readItem(item yamlfile.Value) {
	var host, methods, paths, kind, repositories *yamlfile.Value
	keep := func(into **yamlfile.Value) func(yamlfile.Value) { return func(v yamlfile.Value) { *into = &v } }
	known := item.Fields(yamlfile.Fields{
		"host": keep(&host), "methods": keep(&methods), "paths": keep(&paths), "preset": keep(&kind), "repositories": keep(&repositories),
	}, ruleHints)
	switch {
	case !known:
	case kind != nil && host != nil:
		host.Fail("a preset has no host: its address comes from the image, or from the operator's registries; remove this, or give it an item of its own")
	case kind != nil && cmp.Or(methods, paths) != nil:
		cmp.Or(methods, paths).Fail(`a preset has its protocol's own methods and paths; for others, add an item with a "host"`)
	case kind != nil:
		r.readPreset(*kind, repositories)
	case repositories != nil:
		repositories.Fail(`repositories belong to "preset: git"; put the two in one item, with no host`)
	case host == nil:
		item.Fail(`this rule names no host; add "host", or remove its dash if it continues the rule above`)
	case methods == nil && paths == nil:
		r.readPlain(*host)
	default:
		r.readRequestRule(*host, methods, paths)
	}
}

func (r *egressReader) readRequestRule(host yamlfile.Value, methods, paths *yamlfile.Value) {
	name, ok := yamlfile.Parse(host, parseHostRule)
	rule := policy.RequestRule{Host: name}
	if methods != nil {
		rule.Methods = readSet(*methods, policy.ParseMethod, "methods is empty; list some, as in [GET, HEAD], or leave it out to allow any")
	}
	if paths != nil {
		rule.Paths = readSet(*paths, policy.ParsePathPattern, "paths is empty; list some, as in [/pub/**], or leave it out to allow any")
		if grew(&r.paths, len(rule.Paths), maxPaths) {
			paths.Fail(fmt.Sprintf("a job's rules may have %d paths in all; cover several with * or **", maxPaths))
		}
	}
	if ok {
		r.Requests, r.requestAt = append(r.Requests, rule), append(r.requestAt, host)
	}
}

func (r *egressReader) readPreset(v yamlfile.Value, repositories *yamlfile.Value) {
	const example = "as in repositories: [acme/lib]"
	if v.IsList() {
		v.Fail(`an item has one preset; give each its own, as in "- preset: go"`)
		return
	}
	kind, ok := yamlfile.OneOf(v, "preset", preset.Kinds, presetHints)
	var named []preset.Repository
	switch {
	case !ok:
		return
	case kind == preset.Git && repositories == nil:
		v.Fail("the git preset fetches only the repositories that it names; list them in the same item, " + example)
		return
	case kind == preset.Git:
		named = readSet(*repositories, preset.ParseRepository, "repositories is empty; list some, "+example)
		if grew(&r.repositories, len(named), maxRepositories) {
			repositories.Fail(fmt.Sprintf("a job may name %d repositories; for more, allow their host with a rule", maxRepositories))
		}
		if len(named) == 0 || r.repositories > maxRepositories {
			return
		}
	case repositories != nil:
		repositories.Fail(fmt.Sprintf("only the git preset takes repositories; remove them, as the %s preset reads all of its registry", kind))
	}
	r.AddPreset(preset.Want{Kind: kind, Repositories: named})
}

// grew adds n to count, and reports whether that took it past limit.
func grew(count *int, n, limit int) bool {
	*count += n
	return *count > limit && *count-n <= limit
}

// readSet reads a list whose order means nothing. An empty one is a mistake: it reads as "none", and would mean "any".
func readSet[T any](v yamlfile.Value, parse func(string) (T, error), whenEmpty string) (set []T) {
	items := v.List()
	if len(items) == 0 && !v.IsMap() {
		v.Fail(whenEmpty)
	}
	for _, item := range items {
		if parsed, ok := yamlfile.Parse(item, parse); ok {
			set = append(set, parsed)
		}
	}
	return sortedSet(set)
}

func (r *egressReader) warn(p *parser) {
	at := slices.Concat(r.plainAt, r.requestAt)
	for i, rule := range slices.Concat(r.Egress, r.Requests.Hosts()) {
		if warning := rule.Warning(); warning != "" {
			p.warn(at[i], warning)
		}
	}
	for i, rule := range r.Egress {
		if warning := r.Requests.Overrides(rule); warning != "" {
			p.warn(at[i], warning)
		}
	}
}
