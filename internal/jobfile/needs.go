package jobfile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// entry is one key under "jobs", with its cells.
type entry struct {
	key   string
	needs []need
	cells []Job
	hasOn bool
}

type need struct {
	key string
	at  yamlfile.Value
}

func readNeeds(v yamlfile.Value, own string, keys []string) []need {
	var needs []need
	for _, item := range v.List() {
		key, ok := yamlfile.OneOf(item, "job", keys, nil)
		switch {
		case !ok:
			return needs // looking for a likely key is too slow to do for every item of a hostile list
		case slices.ContainsFunc(needs, func(n need) bool { return n.key == key }):
		case key == own:
			item.Fail("a job cannot need itself; remove this")
		default:
			needs = append(needs, need{key, item})
		}
	}
	return needs
}

// inOrder returns the cells in the file's order, except that what a job needs is moved before it.
func inOrder(entries []entry) []Job {
	byKey := map[string]entry{}
	for _, e := range entries {
		byKey[e.key] = e
	}
	var jobs []Job
	done := map[string]bool{}
	var visit func(e entry, path []string)
	visit = func(e entry, path []string) {
		if done[e.key] {
			return
		}
		path = append(path, e.key)
		for _, n := range e.needs {
			if start := slices.Index(path, n.key); start >= 0 {
				n.at.Fail(fmt.Sprintf("these jobs would wait for each other; remove one link of: %s needs %s", e.key, strings.Join(path[start:], " needs ")))
				break
			}
			visit(byKey[n.key], path)
		}
		done[e.key] = true
		jobs = append(jobs, e.cells...)
	}
	for _, e := range entries {
		visit(e, nil)
	}
	return jobs
}
