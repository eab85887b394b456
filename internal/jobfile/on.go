package jobfile

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/text"
)

// Event is a kind of thing that starts jobs.
type Event string

// The events, as GitHub names them.
const (
	PullRequest Event = "pull_request"
	Push        Event = "push"
	MergeGroup  Event = "merge_group"
)

var (
	allEvents  = []Event{PullRequest, Push, MergeGroup}
	eventNouns = map[Event]string{PullRequest: "pull requests", Push: "pushes", MergeGroup: "the merge queue"}
)

// maxPathSteps bounds the matching of one job's paths to a few milliseconds.
// A hundred ordinary patterns on 3,000 paths fit within it.
const maxPathSteps = 2_000_000

// Occasion is one event, as far as a filter can ask about it.
type Occasion struct {
	Event Event
	// Branch is the base of a pull request or merge group, or the branch that was pushed. A pushed tag sets Tag instead.
	Branch, Tag string
	Draft       bool
	// Changed counts only if ChangedKnown. Otherwise path filters pass.
	Changed      []string
	ChangedKnown bool
}

// On says when a job runs. The zero On runs on everything.
type On struct {
	events map[Event]trigger
}

type trigger struct {
	branches, tags, paths filter
	noDrafts              bool
}

// filter is a list of patterns, which either select names or, if ignore is set, leave them out.
type filter struct {
	patterns []pattern
	ignore   bool
}

func (f filter) set() bool { return len(f.patterns) > 0 }

func (f filter) passes(m *matcher, name string) bool {
	return !f.set() || m.selects(f.patterns, name) != f.ignore
}

func (f filter) key(name string) string {
	if f.ignore {
		return name + "-ignore"
	}
	return name
}

// filters returns the patterns under each key that is set.
func (t trigger) filters() map[string][]string {
	filters := map[string][]string{}
	for name, f := range map[string]filter{"branches": t.branches, "tags": t.tags, "paths": t.paths} {
		for _, p := range f.patterns {
			filters[f.key(name)] = append(filters[f.key(name)], p.source)
		}
	}
	return filters
}

func (o On) listed() []Event {
	return slices.DeleteFunc(slices.Clone(allEvents), func(e Event) bool {
		_, listed := o.events[e]
		return o.events != nil && !listed
	})
}

// String lists the events, each with the kinds of filter that it has.
func (o On) String() string {
	if o.events == nil {
		return "all"
	}
	var events []string
	for _, e := range o.listed() {
		keys := slices.Sorted(maps.Keys(o.events[e].filters()))
		if o.events[e].noDrafts {
			keys = append(keys, "drafts")
		}
		events = append(events, strings.TrimSuffix(fmt.Sprintf("%s[%s]", e, strings.Join(keys, ",")), "[]"))
	}
	return strings.Join(events, ", ")
}

// MarshalJSON shows each event that starts the job, with its filters. It is for people, and nothing reads it back.
func (o On) MarshalJSON() ([]byte, error) {
	type shown struct {
		Filters     map[string][]string `json:"filters,omitempty"`
		SkipsDrafts bool                `json:"skips_drafts,omitempty"`
	}
	events := map[Event]shown{}
	for _, e := range o.listed() {
		events[e] = shown{o.events[e].filters(), o.events[e].noDrafts}
	}
	return json.Marshal(events)
}

// Skips returns "" if the job runs on this occasion, or else a sentence that says why not.
func (o On) Skips(at Occasion) (why string) {
	if why := o.skipsWhateverChanged(at); why != "" {
		return why
	}
	paths := o.events[at.Event].paths
	if !paths.set() || at.Tag != "" || !at.ChangedKnown {
		return ""
	}
	var m matcher
	for _, path := range at.Changed {
		// A skipped job satisfies a required Check, so one that is too costly to decide runs.
		if paths.passes(&m, path) || m.steps > maxPathSteps {
			return ""
		}
	}
	if paths.ignore {
		return `No file changed outside this job's "paths-ignore".`
	}
	return `No changed file matches this job's "paths".`
}

// NeedsPaths reports whether the changed paths could alter what Skips says.
func (o On) NeedsPaths(at Occasion) bool {
	return at.Tag == "" && o.events[at.Event].paths.set() && o.skipsWhateverChanged(at) == ""
}

func (o On) skipsWhateverChanged(at Occasion) string {
	if o.events == nil {
		return ""
	}
	t, listed := o.events[at.Event]
	if !listed {
		return fmt.Sprintf("This job does not run for %s.", eventNouns[at.Event])
	}
	kind, kinds, name, own, other := "branch", "branches", at.Branch, t.branches, t.tags
	if at.Tag != "" {
		kind, kinds, name, own, other = "tag", "tags", at.Tag, t.tags, t.branches
	} else if at.Event != Push {
		kind = "base branch"
	}
	switch {
	case other.set() && !own.set():
		return fmt.Sprintf("This job does not run for %s.", kinds)
	case !own.passes(&matcher{}, name):
		return fmt.Sprintf("This job's %q leaves out the %s %s.", own.key(kinds), kind, text.Head(text.Line(name), maxPattern))
	case t.noDrafts && at.Draft:
		return "This job does not run for draft pull requests."
	}
	return ""
}
