// Package move takes a stopped single host's state to an empty fleet.
//
// The ledger frames it. First the fleet's is marked as arriving, so no control node starts, and the host's key is set aside, so its daemon
// does not. Tables and records follow, and are read back. The ledger itself comes last, in the transaction that takes the mark away.
// So after any interruption the move is simply made again.
package move

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// scratchFolder, in the host's state_dir, has an upgraded copy of its database, and the files that are being read back.
const scratchFolder = "moving"

// Options says what is moved where.
type Options struct {
	From, To *config.Config
	Actor    string
	// Say is told of each step, and of each record that was damaged before the move.
	Say func(format string, args ...any)
}

// Result counts what the fleet has.
type Result struct {
	Rows, Records, Damaged int64
	Checkpoint             record.Checkpoint
}

// Run moves the state. It returns ledger.ErrMoved if that has been done.
func Run(ctx context.Context, o Options) (r Result, err error) {
	if err := o.check(ctx); err != nil {
		return r, err
	}
	lock, err := filelock.Try(filepath.Join(o.From.StateDir, "daemon.lock"))
	if errors.Is(err, filelock.ErrHeld) {
		return r, fmt.Errorf("a daemon is using %s; stop it first", o.From.StateDir)
	} else if err != nil {
		return r, err
	}
	defer lock.Close()
	if err := joblog.CheckNoSandbox(o.From.StateDir); err != nil {
		return r, err
	}
	scratch := filepath.Join(o.From.StateDir, scratchFolder)
	if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o700)); err != nil {
		return r, err
	}
	defer os.RemoveAll(scratch)

	// Whatever can be found wrong shows before either side is changed.
	seals, inScratch := sealsOf{}, *o.To
	inScratch.StateDir = scratch
	bucket, err := archive.Open(&inScratch, seals)
	if err != nil {
		return r, err
	}
	defer bucket.Close()
	if err := bucket.Check(ctx); err != nil {
		return r, err
	}
	source, err := upgradedCopy(ctx, o.From.StateDir, scratch)
	if err != nil {
		return r, fmt.Errorf("copy the host's database: %w", err)
	}
	defer source.Close()
	l, err := ledger.Open(ctx, o.From)
	if err != nil {
		return r, err
	}
	defer l.Close()
	m, err := ledger.BeginMove(ctx, l, o.To, o.Actor)
	if err != nil {
		return r, err
	}
	defer m.Close()

	o.Say("copying the database")
	if r.Rows, err = copyTables(ctx, source, o.To.Place()); err == nil {
		err = seals.read(ctx, l, source)
	}
	if err == nil {
		o.Say("copying %d records", len(seals))
		r.Records, r.Damaged, err = o.copyRecords(ctx, bucket, seals)
	}
	if err == nil {
		o.Say("copying the ledger")
		r.Checkpoint, err = m.Finish(ctx)
	}
	if err != nil {
		err = fmt.Errorf("%w\nthe move has not ended, and neither side will start; run the same command again", err)
	}
	return r, err
}

func (o Options) check(ctx context.Context) error {
	from, _ := os.Stat(o.From.StateDir)
	to, _ := os.Stat(o.To.StateDir)
	switch {
	case o.From.Fleet():
		return errors.New("--from names a fleet's configuration; give it the single host's")
	case !o.To.Fleet() || !o.To.Storage.On():
		return errors.New("--config names no fleet; give it a configuration with database and storage")
	case os.SameFile(from, to):
		return fmt.Errorf("both configurations have the state_dir %s, which the move leaves as it is; give the fleet another, or rename this one and say so in the old configuration", o.From.StateDir)
	}
	db, err := store.Open(ctx, o.From.Place())
	if err != nil {
		return err
	}
	return db.Close()
}
