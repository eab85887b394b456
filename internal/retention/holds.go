package retention

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// What the ledger calls the actions on holds.
const (
	VerbHold    ledger.Verb = "audit.hold"
	VerbRelease ledger.Verb = "audit.release"
)

// maxReason is small, as the ledger keeps it for ever.
const maxReason = 500

// Covers says in words what a hold is on.
func Covers(h store.RecordHold) string {
	if h.Scope == store.HoldAll {
		return "all records"
	}
	return string(h.Scope) + " " + h.Target
}

func checkReason(reason string) error {
	if len(reason) > maxReason || !utf8.ValidString(reason) {
		return fmt.Errorf("a reason is up to %d bytes of UTF-8; name a ticket that has the rest", maxReason)
	}
	return nil
}

// Hold places one, from its Scope, Target, Reason and Actor. Once it returns, nothing that the hold covers is removed,
// even by a pass that has begun. It refuses a target that has had no job, as a slip of the finger would protect nothing.
func (k *Keeper) Hold(ctx context.Context, h store.RecordHold) (store.RecordHold, error) {
	if h.Reason = strings.TrimSpace(h.Reason); h.Reason == "" {
		return h, errors.New("a hold needs a reason; give one with --reason")
	}
	if err := errors.Join(checkReason(h.Reason), k.resolve(ctx, &h)); err != nil {
		return h, err
	}
	err := k.exclusively(ctx, func(ctx context.Context) (err error) {
		if h, err = k.db.AddRecordHold(ctx, h); err != nil {
			return err
		}
		if err := k.ledger.Act(ctx, action(VerbHold, h, h.Actor, h.Reason)); err != nil {
			return fmt.Errorf("hold %d is in force, but could not be logged: %w", h.ID, err)
		}
		return nil
	})
	return h, err
}

func (k *Keeper) resolve(ctx context.Context, h *store.RecordHold) (err error) {
	switch h.Scope {
	case store.HoldJob:
		if strings.HasPrefix(h.Target, joblog.SandboxPrefix) {
			if entries, err := k.ledger.EntriesOf(ctx, h.Target); err != nil || len(entries) > 0 || joblog.IsOpenSandbox(k.config.StateDir, h.Target) {
				return err
			}
		}
		job, err := k.db.Job(ctx, h.Target)
		if errors.Is(err, store.ErrNoJob) {
			return fmt.Errorf("there is no job %q; `firebreak jobs list` shows the ids", h.Target)
		}
		h.Target = job.ID
		return err
	case store.HoldRepository:
		if h.RepositoryID, err = k.db.RepositoryNamed(ctx, h.Target); err == nil && h.RepositoryID == 0 {
			return fmt.Errorf("%q has had no job here; write one repository as owner/name, or hold everything with --all", h.Target)
		}
	}
	return err
}

// Release ends the hold with that ID. The reason may be empty.
func (k *Keeper) Release(ctx context.Context, id int64, actor, reason string) (h store.RecordHold, err error) {
	if err := checkReason(reason); err != nil {
		return h, err
	}
	err = k.exclusively(ctx, func(ctx context.Context) error {
		holds, err := k.db.RecordHolds(ctx)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(holds, func(h store.RecordHold) bool { return h.ID == id })
		if i < 0 {
			return fmt.Errorf("there is no hold %d; `firebreak audit hold --list` shows their numbers", id)
		}
		h = holds[i]
		// Unlike a hold, a release that cannot be logged does not happen.
		if err := k.ledger.Act(ctx, action(VerbRelease, h, actor, strings.TrimSpace(reason))); err != nil {
			return err
		}
		return k.db.DropRecordHold(ctx, id)
	})
	return h, err
}

func action(verb ledger.Verb, h store.RecordHold, actor, reason string) ledger.Action {
	detail := fmt.Sprintf("hold %d on %s", h.ID, Covers(h))
	if reason != "" {
		detail += ": " + reason
	}
	return ledger.Action{Actor: actor, Verb: verb, Target: h.Target, Detail: detail}
}
