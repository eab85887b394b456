package audit

import (
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// maxGaps bounds Coverage.Gaps, unless the query lifts that.
const maxGaps = 50

var (
	// recordGaps can hide anything.
	recordGaps = append([]GapReason{GapUnsealed, GapNoLogin}, unusable...)
	// packageGaps can hide a download.
	packageGaps = []GapReason{GapIncomplete, GapPassedTLS, GapOpaque, GapNoPreset, GapUnnamed}
	logGaps     = []GapReason{GapLogMismatch, GapLogRemoved, GapLogMissing, GapLogCut}
)

// blindSpots returns the reasons that could hide a match from this question.
func (f *filter) blindSpots() []GapReason {
	reasons := slices.Clone(recordGaps)
	if len(f.did) > 0 || f.Text != "" {
		reasons = append(reasons, GapIncomplete)
	}
	if f.host != nil || f.pkg != nil || f.Verdict != "" {
		reasons = append(reasons, GapEventsCut)
	}
	if f.Text != "" {
		reasons = append(reasons, logGaps...)
	}
	if f.pkg != nil {
		reasons = append(reasons, packageGaps...)
	}
	if f.host == nil {
		return reasons
	}
	// What was refused was denied, and what hid inside a connection was allowed.
	switch address := isAddress(f.host.host); {
	case f.Verdict == event.Allowed:
	case address:
		reasons = append(reasons, GapPackets)
	default:
		reasons = append(reasons, GapNameCut)
	}
	switch {
	case f.Verdict == event.Denied:
	case isAddress(f.host.host):
		reasons = append(reasons, GapNoAddress)
	default:
		// Cleartext HTTP/2 is opaque, and can name any authority.
		reasons = append(reasons, GapECH, GapFronting, GapOpaque)
	}
	return reasons
}

// coverage lists the records in scope that have one of the reasons. A log's gap counts only for a candidate.
func (v *view) coverage(reasons []GapReason, candidates set) Coverage {
	scope := v.scope.or(v.found[GapNoLogin])
	c := Coverage{To: v.now, Records: scope.count(), Removed: v.state.removed, Reasons: []GapCount{}, Gaps: []Gap{}, Notes: v.notes}
	if c.Removed > 0 {
		c.RemovedThrough = time.UnixMilli(v.state.removedThrough).UTC()
	}
	if c.From = v.oldest(); !c.From.IsZero() && v.Since.After(c.From) {
		c.From = v.Since.UTC()
	}
	if !v.Until.IsZero() && v.Until.Before(c.To) {
		c.To = v.Until.UTC()
	}
	var unseen set
	var sets []set
	for _, known := range gapReasons {
		if !slices.Contains(reasons, known.reason) {
			continue
		}
		records := v.withGap(known.reason).and(scope)
		if slices.Contains(logGaps, known.reason) {
			records = records.and(candidates)
		}
		if n := records.count(); n > 0 {
			c.Reasons, sets = append(c.Reasons, GapCount{known.reason, known.explanation, n}), append(sets, records)
		}
	}
	for _, records := range sets {
		for id := range records.without(unseen).descending() {
			if (len(c.Gaps) == maxGaps && !v.AllGaps) || v.err != nil {
				break
			}
			h := v.header(id)
			gap := Gap{Job: h.Job, Attempt: h.Attempt.Attempt, Name: h.Name, Repository: h.Repository, Detail: h.Detail}
			for i, records := range sets {
				if records.has(id) {
					gap.Reasons = append(gap.Reasons, c.Reasons[i].Reason)
				}
			}
			c.Gaps = append(c.Gaps, gap)
		}
		unseen = unseen.or(records)
	}
	c.Unseen = unseen.count()
	return c
}

func (v *view) oldest() (began time.Time) {
	if v.top > 0 {
		began = v.tx.oldest()
	}
	for _, s := range v.outside {
		if !s.Began.IsZero() && (began.IsZero() || s.Began.Before(began)) {
			began = s.Began
		}
	}
	return began
}
