package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/advice"
	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/database"
	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/logging"
	"github.com/firebreak-ci/firebreak/internal/owner"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func (d *doctor) examineRoles(ctx context.Context, c *config.Config, roles config.Roles) error {
	if !roles.Worker {
		// As the daemon's user, so that a key that only root can read shows.
		return owner.Do(c, func() error {
			d.examineFiles(c, roles)
			d.examineTools(roles)
			d.check("git", "it is kept from the keys", source.Guard(c, func(err error) { d.warn("git", err.Error()) }))
			d.examineDaemon(ctx, c)
			return nil
		})
	}
	d.examineFiles(c, roles)
	d.examineTools(roles)
	d.examine(ctx, c, c.GitHub.AppID != 0 || !roles.Control)
	d.advise()
	if !roles.Control {
		d.examineProgram(c, nil)
		d.examineLink(ctx, c)
	} else if c.GitHub.AppID != 0 {
		d.examineDaemon(ctx, c)
	}
	return nil
}

// advise fails nothing, since a host that ignores all the advice still works.
func (d *doctor) advise() {
	for _, f := range advice.Check(os.DirFS("/"), runtime.GOARCH) {
		if f.Level == advice.Warn {
			d.warn(f.Subject, f.Text)
		} else {
			printFinding(string(f.Level), f.Subject, f.Text)
		}
	}
}

func (d *doctor) examineLink(ctx context.Context, c *config.Config) {
	client, err := link.NewClient(c, logging.New(c.Log, io.Discard))
	if err != nil {
		d.check("control", "", err)
		return
	}
	defer client.Close()
	for _, address := range client.URLs() {
		d.check("control", address+" answers, and takes this worker", client.Node(address).Check(ctx))
	}
}

// examineState reports whether the database can be read.
func (d *doctor) examineState(ctx context.Context, c *config.Config) bool {
	space, err := disk.SpaceOf(c.StateDir)
	if denied := unix.Faccessat(unix.AT_FDCWD, c.StateDir, unix.W_OK, unix.AT_EACCESS); denied != nil && !errors.Is(denied, fs.ErrNotExist) {
		err = fmt.Errorf("this user cannot write %s (%w); run this as the daemon's user, or give that user the folder", c.StateDir, denied)
	} else if need := c.Limits.RoomForARecord(); err == nil && space.Free < need {
		err = fmt.Errorf("a job's record needs %s in %s, which has %s free; free some space, or lower limits.artifacts and limits.log", need, c.StateDir, space.Free)
	}
	d.check("state", fmt.Sprintf("%s has %s free", c.StateDir, space.Free), err)
	if c.Storage.On() {
		d.check("bucket", "an object can be written, read and removed", checkBucket(ctx, c))
	}
	if !store.Exists(c.Place()) {
		return true // the daemon makes it
	}
	return d.check("database", "it answers", checkDatabase(ctx, c))
}

func checkBucket(ctx context.Context, c *config.Config) error {
	a, err := archive.Open(c, nil)
	if err != nil {
		return err
	}
	defer a.Close()
	return a.Check(ctx)
}

func checkDatabase(ctx context.Context, c *config.Config) error {
	if c.Fleet() { // it may still be empty
		db, err := database.Connect(ctx, c.Place())
		if err != nil {
			return err
		}
		return db.Close()
	}
	db, err := store.Open(ctx, c.Place())
	if err != nil {
		return err
	}
	return errors.Join(db.Ping(ctx), db.Close())
}
