package retention

import (
	"context"
	"errors"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/store"
)

// Status is what is kept, as of the last pass.
type Status struct {
	Parts []PartStatus       `json:"parts"`
	Holds []store.RecordHold `json:"holds"`
	// Free counts what running VMs and stored caches have, as they will give it back.
	Free int64 `json:"free"`
	// KeepFree is 0 in a fleet, whose records are not on the disk.
	KeepFree int64    `json:"keep_free"`
	Warnings []string `json:"warnings"`
}

// PartStatus is one kind of part, with the age at which it goes.
type PartStatus struct {
	store.PartTotal
	Stays string `json:"stays"`
}

// Status changes nothing. It reads a row for each part that is kept, so it is not for every request.
func (k *Keeper) Status(ctx context.Context) (Status, error) {
	totals, totalsErr := k.db.PartTotals(ctx)
	holds, holdsErr := k.db.RecordHolds(ctx)
	state, stateErr := k.db.RetentionState(ctx)
	free, freeErr := k.free(k.config.StateDir)
	s := Status{
		Holds: append([]store.RecordHold{}, holds...), Free: int64(free), KeepFree: int64(k.config.KeepFree()), Warnings: append([]string{}, state.Warnings...),
	}
	if k.ledger.Archive().Shared() {
		s.KeepFree = 0
	}
	for _, part := range slices.Backward(partOrder) {
		p := PartStatus{store.PartTotal{Part: string(part)}, k.ageOf(part).String()}
		if i := slices.IndexFunc(totals, func(t store.PartTotal) bool { return t.Part == p.Part }); i >= 0 {
			p.PartTotal = totals[i]
		}
		s.Parts = append(s.Parts, p)
	}
	return s, errors.Join(totalsErr, holdsErr, stateErr, freeErr)
}
