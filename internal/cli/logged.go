package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/owner"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// logAction enters in the audit log what the operator is about to do. There is no log where
// no daemon has run, and nothing to enter for a user who could not change the daemon's state.
func logAction(ctx context.Context, c *config.Config, verb ledger.Verb, target, detail string) error {
	if !store.Writable(c.Place()) {
		return nil
	}
	err := owner.Do(c, func() error {
		l, err := ledger.Open(ctx, c)
		if err != nil {
			return err
		}
		return errors.Join(l.Act(ctx, ledger.Action{Actor: ledger.LocalActor(), Verb: verb, Target: target, Detail: detail}), l.Close())
	})
	if err != nil {
		return fmt.Errorf("this cannot be entered in the audit log: %w", err)
	}
	return nil
}

// logRelief is logAction for what stops a job or frees space, which a full disk must not prevent.
func logRelief(ctx context.Context, c *config.Config, verb ledger.Verb, target string) {
	if err := logAction(ctx, c, verb, target, ""); err != nil {
		say("warning: %v", err)
	}
}
