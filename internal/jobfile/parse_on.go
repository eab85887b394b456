package jobfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

const (
	// maxFilePatterns bounds what aliases can make of a short list.
	maxFilePatterns = 4096

	otherEvent = "is not an event that Firebreak runs on; those are pull_request, push and merge_group"
)

var (
	eventHints = yamlfile.Hints{
		"pull_request_target": `is not needed; write "pull_request", whose rights already come from the default branch`,
		"workflow_dispatch":   otherEvent + ", and a Check has its own button to run it again",
		"release":             otherEvent + `; for a release, use "push" with "tags"`,
		"schedule":            otherEvent, "workflow_call": otherEvent, "workflow_run": otherEvent,
		"issues": otherEvent, "issue_comment": otherEvent, "create": otherEvent, "repository_dispatch": otherEvent,
		"branches": `belongs to an event; put it under "push:" or "pull_request:"`,
		"paths":    `belongs to an event; put it under "push:" or "pull_request:"`,
		"tags":     `belongs to an event; put it under "push:"`,
	}
	triggerHints = yamlfile.Hints{
		"types": `is not needed: a job runs whenever there is a new commit to test; remove it, and to leave out drafts write "drafts: false"`,
		"tags":  `belongs under "push:"`, "tags-ignore": `belongs under "push:"`,
		"drafts": `belongs under "pull_request:"`,
	}
)

func (p *parser) readOn(v yamlfile.Value) On {
	events := map[Event]trigger{}
	var empty bool
	if v.IsMap() {
		fields := yamlfile.Fields{}
		for _, e := range allEvents {
			fields[string(e)] = func(v yamlfile.Value) { events[e] = p.readTrigger(v, e) }
		}
		empty = v.Fields(fields, eventHints) && len(events) == 0
	} else {
		items := v.List()
		for _, item := range items {
			if item.IsMap() {
				item.Fail(`an event with filters is a key of "on"; remove the dashes before the events`)
			} else if e, ok := yamlfile.OneOf(item, "event", allEvents, eventHints); ok {
				events[e] = trigger{}
			}
		}
		empty = len(items) == 0
	}
	if empty {
		v.Fail(`"on" names no event; give pull_request, push or merge_group, or remove it to run on all three`)
	}
	// A skipped Check counts as passed, so the queue would otherwise merge what was never tested together.
	if t, ok := events[PullRequest]; ok {
		if _, own := events[MergeGroup]; !own {
			events[MergeGroup] = trigger{branches: t.branches, paths: t.paths}
		}
	}
	return On{events}
}

func (p *parser) readTrigger(v yamlfile.Value, e Event) trigger {
	var t trigger
	if !v.IsMap() && !v.IsNull() {
		v.Fail(fmt.Sprintf(`%s holds filters, as in "%[1]s: {branches: [main]}", or nothing`, e))
		return t
	}
	fields := yamlfile.Fields{}
	add := func(key string, f *filter) {
		fields[key] = func(v yamlfile.Value) { p.readFilter(v, key, f, false) }
		fields[key+"-ignore"] = func(v yamlfile.Value) { p.readFilter(v, key, f, true) }
	}
	add("branches", &t.branches)
	add("paths", &t.paths)
	if e == Push {
		add("tags", &t.tags)
	}
	if e == PullRequest {
		fields["drafts"] = func(v yamlfile.Value) { t.noDrafts = !v.Bool() }
	}
	v.Fields(fields, triggerHints)
	return t
}

func (p *parser) readFilter(v yamlfile.Value, key string, f *filter, ignore bool) {
	if f.set() {
		v.Fail(fmt.Sprintf(`an event takes %q or "%[1]s-ignore", not both; keep %[1]q, and start what it leaves out with !`, key))
		return
	}
	f.ignore = ignore
	items := v.List()
	p.patterns += len(items)
	switch {
	case len(items) == 0 && !v.IsMap():
		v.Fail(f.key(key) + " has no pattern; add one, or remove the key")
	case len(items) > maxPatterns:
		items[maxPatterns].Fail(fmt.Sprintf("a filter may have %d patterns; use wildcards", maxPatterns))
		return
	case p.patterns > maxFilePatterns:
		v.Fail(fmt.Sprintf(`a file may have %d patterns; use wildcards, or one "on" at the top of the file`, maxFilePatterns))
		return
	}
	for _, item := range items {
		if compiled, ok := yamlfile.Parse(item, func(s string) (pattern, error) { return parseFilterPattern(key, s) }); ok {
			f.patterns = append(f.patterns, compiled)
		}
	}
	if f.set() && len(f.patterns) == len(items) && !slices.ContainsFunc(f.patterns, func(p pattern) bool { return !p.negated }) {
		v.Fail(`a ! pattern only takes away from those before it, so these match nothing; put "**" first`)
	}
}

// parseFilterPattern also refuses spellings that can match nothing, since the job would be skipped for ever.
func parseFilterPattern(key, s string) (pattern, error) {
	body := strings.TrimPrefix(s, "!")
	switch {
	case strings.HasPrefix(body, "/") || strings.HasPrefix(body, "./"):
		return pattern{}, fmt.Errorf("%q would match nothing; remove the / or ./ at its start", s)
	case strings.HasSuffix(body, "/"):
		return pattern{}, fmt.Errorf("%q would match nothing; for all that is under it, write %q", s, s+"**")
	case key != "paths" && (strings.HasPrefix(body, "refs/heads/") || strings.HasPrefix(body, "refs/tags/")):
		return pattern{}, errors.New("give the name alone, without refs/heads/ or refs/tags/")
	case key != "paths" && strings.Contains(body, " "):
		return pattern{}, errors.New("no branch or tag has a space in its name; write several as a list, [a, b]")
	}
	return compilePattern(s)
}
