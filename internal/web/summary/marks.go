package summary

import (
	"time"

	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// coarsest is a grain that puts a whole job into one or two stretches.
const coarsest = 30 * 24 * time.Hour

// marks is a timeline with a bounded number of them. Those that are alike, and start in the same
// stretch of time, are one. The stretches grow whenever there is no room for another mark.
type marks struct {
	most  int
	grain time.Duration
	list  []api.Mark
	index map[markKey]int
}

type markKey struct {
	host, step int
	kind       api.MarkKind
	stretch    int64
}

func newMarks(most int) *marks {
	return &marks{most: most, grain: time.Microsecond, index: map[markKey]int{}}
}

// add reports whether there was room.
func (t *marks) add(m api.Mark) bool {
	for !t.put(m) {
		if t.grain >= coarsest {
			return false
		}
		finer := t.list
		t.grain, t.list = 2*t.grain, nil
		clear(t.index)
		for _, old := range finer {
			t.put(old)
		}
	}
	return true
}

func (t *marks) put(m api.Mark) bool {
	key := markKey{m.Host, -1, m.Kind, m.StartedAt.UnixNano() / int64(t.grain)}
	if m.Step != nil {
		key.step = *m.Step
	}
	if i, ok := t.index[key]; ok {
		merge(&t.list[i], m)
	} else if len(t.list) < t.most {
		t.index[key], t.list = len(t.list), append(t.list, m)
	} else {
		return false
	}
	return true
}

func merge(into *api.Mark, m api.Mark) {
	if m.StartedAt.Before(into.StartedAt) {
		*into, m = m, *into
	}
	into.DurationMS = max(into.DurationMS, between(into.StartedAt, m.StartedAt)+m.DurationMS)
	into.Count, into.Requests, into.BytesUp, into.BytesDown = into.Count+m.Count, into.Requests+m.Requests, into.BytesUp+m.BytesUp, into.BytesDown+m.BytesDown
}
