package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"time"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/retention"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

type logFlags struct{ follow, raw, console bool }

func (v *jobsView) logs(ctx context.Context, job store.Job, f logFlags) error {
	name := record.LogFile
	if f.console {
		name = record.ConsoleFile
	} else if v.asJSON {
		name = record.EventsFile
	}
	if err := v.checkKept(ctx, job, name.Part()); err != nil {
		return err
	}
	records, done, err := ledger.OpenArchive(ctx, v.config)
	if err != nil {
		return err
	}
	defer done()
	pause := 100 * time.Millisecond
	if records.Shared() {
		pause = 500 * time.Millisecond // each look is a request to the bucket
	}
	signal.Reset() // there is nothing to clean up but copies, and a blocked write must not outlast Ctrl-C
	if job.Plan.Actions != nil && job.State != store.Completed && !f.console && !v.asJSON {
		say("the log of an Actions job comes from GitHub when the job has ended")
	}
	var out io.Writer = os.Stdout
	if !f.raw {
		// Even into a pipe: that mostly ends at a terminal too.
		plain := text.NewPlainWriter(os.Stdout)
		defer plain.Close()
		out = plain
	}
	var offset int64
	for attempt := job.Attempt; ; time.Sleep(pause) {
		if job.Attempt != attempt && offset > 0 {
			say("the job was interrupted, and has started again")
			offset = 0
		}
		attempt = job.Attempt
		dir, err := records.Dir(ctx, job.ID, job.Attempt, name)
		if err != nil {
			return err
		}
		n, err := copyFrom(out, dir.Path(name), offset)
		if offset += n; err != nil || !f.follow || job.State == store.Completed {
			return err
		}
		// The state is read before the next copy, so the last copy sees the whole log.
		if job, err = v.db.Job(ctx, job.ID); err != nil {
			return err
		}
	}
}

// checkKept says so if retention has taken a part of the job's last record.
func (v *jobsView) checkKept(ctx context.Context, job store.Job, part ledger.Part) error {
	gone, err := retention.Gone(ctx, v.db, job.ID, job.Attempt)
	if removed := gone.Of(part); removed != nil {
		return fmt.Errorf("job %s: %s", job.ID, removed)
	}
	return err
}

func copyFrom(w io.Writer, path string, offset int64) (int64, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil // the job has not started
	} else if err != nil {
		return 0, err
	}
	defer f.Close()
	if _, err := f.Seek(offset, io.SeekStart); err != nil {
		return 0, err
	}
	return io.Copy(w, f)
}
