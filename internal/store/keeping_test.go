package store

import (
	"errors"
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestPartsAreShelvedUnlessHeldOrUnsent(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r, ctx := rigAt(t, place, "test"), t.Context()
		old := r.claim().Job
		must.Get(r.db.ExecContext(ctx, `UPDATE attempts SET unchained = TRUE`))
		part := func(job string, entry int64, repository string) RecordPart {
			return RecordPart{PartKey: PartKey{job, 1, "log"}, Entry: entry, Repository: repository, RepositoryID: entry, Ended: moment(10 + entry/3), Bytes: 1 << 32}
		}
		parts := []RecordPart{part("B", 1, "Acme/A"), part("a", 2, "acme/b"), part("c", 3, "acme/c"), part(old, 6, "acme/d"), part("bulky", 7, "acme/e")}
		parts[4].Bulky = true
		must.Do(t, errors.Join(r.NoteParts(ctx, parts, nil, 7), r.NoteParts(ctx, parts[:1], nil, 8), r.NotePass(ctx, moment(5), []string{"x", "y"})))
		same(t, "state", must.Get(r.RetentionState(ctx)), fmt.Sprint(RetentionState{8, moment(5), []string{"x", "y"}}))
		same(t, "a record's", must.Get(r.PartsOf(ctx, "bulky", 1)), fmt.Sprint(parts[4:]))
		must.Equal(t, "a repository known only from them", must.Get(r.RepositoryNamed(ctx, "acme/a")), 1)

		shelved := func(what string, shelf Shelf, want string) {
			t.Helper()
			shelf.Part, shelf.Until = "log", moment(99)
			var entries []int64
			for page := must.Get(r.Shelved(ctx, shelf, RecordPart{}, 1)); len(page) > 0; page = must.Get(r.Shelved(ctx, shelf, page[0], 1)) {
				entries = append(entries, page[0].Entry)
			}
			same(t, what, entries, want)
			must.Equal(t, what+", in bytes", must.Get(r.ShelvedBytes(ctx, shelf)), int64(len(entries))<<32)
		}
		shelved("all", Shelf{}, "[1 2 3 6]")
		shelved("bulky", Shelf{Bulky: true}, "[7]")
		shelved("later", Shelf{From: moment(11)}, "[3 6]")
		shelved("chained", Shelf{Chained: true}, "[1 2 3]")
		must.Do(t, errors.Join(r.BeginSIEM(ctx, "s", 0), r.AdvanceSIEM(ctx, SIEMCursor{Name: "s", SIEMPlace: SIEMPlace{Entry: 6}}, true, []SIEMGap{{Entry: 2}})))
		shelved("sent", Shelf{SentTo: []string{"s"}}, "[1 3]")
		shelved("sent to one that has not begun", Shelf{SentTo: []string{"s", "new"}}, "[]")

		var holds []RecordHold
		for i, h := range []RecordHold{
			{Scope: HoldRepository, Target: "acme/a"}, {Scope: HoldRepository, Target: "renamed", RepositoryID: 2}, {Scope: HoldJob, Target: "c", RepositoryID: 1 << 40}, {Scope: HoldAll, Reason: "why", Actor: "who"},
		} {
			holds = append(holds, must.Get(r.AddRecordHold(ctx, h)))
			shelved(fmt.Sprint("under ", h), Shelf{}, fmt.Sprint([]int{2, 3, 6}[i:]))
		}
		must.Do(t, r.DropRecordHold(ctx, holds[3].ID))
		same(t, "holds", must.Get(r.RecordHolds(ctx)), fmt.Sprint(holds[:3]))

		gone := []RecordPart{{PartKey: PartKey{"bulky", 1, "log"}, Removed: moment(20), Reason: "age"}, {PartKey: PartKey{"bulky", 1, "artifacts"}, Removed: moment(20), Reason: "age"}}
		must.Do(t, errors.Join(r.NoteParts(ctx, nil, gone, 9), r.NoteDeleted(ctx, gone[0].PartKey), r.NoteParts(ctx, nil, gone, 9)))
		same(t, "doomed", must.Get(r.DoomedParts(ctx)), fmt.Sprint([]RecordPart{{gone[1].PartKey, 7, "acme/e", 7, moment(12), 0, false, moment(20), "age", true, false}}))
		same(t, "totals", must.Get(r.PartTotals(ctx)), fmt.Sprint([]PartTotal{{"log", 4, 4 << 32, 3, moment(10)}}))
	})
}

func TestASIEMsCursorAndGaps(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		cursor := func() (SIEMCursor, string) {
			c, begun, err := s.SIEMCursor(ctx, "s")
			must.Do(t, err)
			return c, fmt.Sprint(begun, c.SIEMPlace, c.Rewinds, !c.Sent.IsZero(), !c.FailingSince.IsZero(), " ", c.LastError)
		}
		expect := func(what, want string, errs ...error) SIEMCursor {
			t.Helper()
			must.Do(t, errors.Join(errs...))
			c, got := cursor()
			must.Equal(t, what, got, want)
			return c
		}
		expect("at first", "false {0 0} 0 false false ")
		c := expect("failing", "true {3 0} 0 false true down", s.BeginSIEM(ctx, "s", 3), s.BeginSIEM(ctx, "s", 4), s.NoteSIEMError(ctx, "s", "down"))
		c.SIEMPlace = SIEMPlace{9, 2}
		expect("with nothing sent", "true {9 2} 0 false true down", s.AdvanceSIEM(ctx, c, false, []SIEMGap{{7, "7.1", "long"}, {5, "5.1", "lost"}, {5, "5.2", "other"}}))
		expect("sent", "true {9 2} 0 true false ", s.AdvanceSIEM(ctx, c, true, nil))
		expect("an error that has passed", "true {9 2} 0 true false ", s.NoteSIEMError(ctx, "s", "down"), s.NoteSIEMError(ctx, "s", ""))
		must.Equal(t, "gaps", fmt.Sprint(s.SIEMGaps(ctx, "s")), "2 {5 5.1 lost} <nil>")
		expect("rewound", "true {6 0} 2 true false ", s.RewindSIEM(ctx, "s", 6), s.RewindSIEM(ctx, "s", 8))
		is(t, "an advance from before", s.AdvanceSIEM(ctx, c, true, nil), ErrRewound)
		must.Equal(t, "gaps before that", fmt.Sprint(s.SIEMGaps(ctx, "s")), "1 {5 5.1 lost} <nil>")
		must.Do(t, s.ForgetSIEMGaps(ctx, "s"))
		must.Equal(t, "gaps forgotten", fmt.Sprint(s.SIEMGaps(ctx, "s")), "0 {0  } <nil>")
	})
}
