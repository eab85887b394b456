// Package retention removes the parts of sealed records that are too old, or that there is no room for.
//
// It follows the ledger, and keeps a row for each part of each sealed record, so a pass reads no folder.
// To remove something it only adds an entry to the ledger. Files go when it meets that entry as it follows,
// which is also how a removal is finished after a crash. docs/audit-keeping.md has the rules.
package retention

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	passEvery = time.Minute
	// remindEvery keeps a lasting trouble from filling the daemon's log.
	remindEvery = time.Hour
)

// Keeper applies one configuration to one state_dir. Several processes may each have one.
type Keeper struct {
	config *config.Config
	db     *store.Store
	ledger *ledger.Ledger

	clock clock
	free  func(dir string) (units.Size, error)
	owed  debt
}

// New returns a Keeper. Its passes are for one goroutine.
func New(c *config.Config, db *store.Store, l *ledger.Ledger) *Keeper {
	return &Keeper{config: c, db: db, ledger: l, clock: systemClock(), free: freeSpace}
}

// Run makes a pass every minute until ctx ends.
func Run(ctx context.Context, c *config.Config, db *store.Store, l *ledger.Ledger, log *logrus.Entry) {
	k := New(c, db, l)
	var reminded time.Time
	for {
		result, err := k.Pass(ctx, Options{})
		if result.Removals > 0 {
			log.WithFields(logrus.Fields{"removals": result.Removals, "size": units.Size(result.Bytes).String()}).Info("retention has removed parts of records")
		}
		if err != nil && ctx.Err() == nil {
			log.WithError(err).Error("retention has failed, and will try again")
		}
		if len(result.Warnings) > 0 && time.Since(reminded) > remindEvery {
			reminded = time.Now()
			for _, warning := range result.Warnings {
				log.Warn(warning)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(passEvery):
		}
	}
}

// Options are for a pass by hand.
type Options struct {
	// DryRun removes nothing, and reports what would go.
	DryRun bool
	// TrustClock takes the system's time as it is, however far it has leapt.
	TrustClock bool
	// Each, if set, is told of every removal.
	Each func(Taken)
}

// Taken is one removal.
type Taken struct {
	ledger.Removal
	Bytes int64 `json:"bytes"`
}

// PartNames lists what was taken.
func (t Taken) PartNames() string {
	names := make([]string, len(t.Parts))
	for i, part := range t.Parts {
		names[i] = string(part)
	}
	return strings.Join(names, ", ")
}

// Result sums up a pass, even one that failed.
type Result struct {
	Removals int      `json:"removals"`
	Bytes    int64    `json:"bytes"`
	Warnings []string `json:"warnings"`
}

// Pass removes what is due. It waits for any other process's pass.
func (k *Keeper) Pass(ctx context.Context, o Options) (Result, error) {
	p := &pass{Keeper: k, Options: o, result: Result{Warnings: []string{}}, pretended: map[store.PartKey]bool{}}
	ctx, unlock, err := k.lock(ctx, passLock)
	if err != nil {
		return p.result, err
	}
	defer unlock()
	if !k.config.Fleet() { // whose removals are not written down on this disk
		SpendReserve(k.config.StateDir)
		defer keepReserve(k.config.StateDir)
	}
	state, err := k.db.RetentionState(ctx)
	if err != nil {
		return p.result, err
	}
	size, err := k.ledger.Size(ctx)
	if err != nil {
		return p.result, err
	} else if state.NextEntry > size { // the ledger has been restored from a backup
		state.NextEntry = 0
	}
	p.next, p.now = state.NextEntry, p.believe(state.Clock)
	err = p.run(ctx)
	if !o.DryRun {
		warnings := p.result.Warnings
		if err != nil && ctx.Err() == nil {
			warnings = append([]string{"the last pass failed: " + err.Error()}, warnings...)
		}
		err = errors.Join(err, k.db.NotePass(context.WithoutCancel(ctx), p.now, warnings))
	}
	return p.result, err
}

// ownFile is beside the ledger, whose folder is there once that is open.
func ownFile(stateDir, name string) string {
	return filepath.Join(stateDir, "audit", "retention-"+name)
}
