package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/machine"
	state "github.com/firebreak-ci/firebreak/internal/owner"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rootonly"
)

// IntentDir has a file for each sandbox whose record is not sealed. Its owner keeps that locked.
var IntentDir = filepath.Join(filepath.Dir(machine.IntentDir), "sandboxes")

// intent is what it takes to seal a record whose owner has died.
type intent struct {
	ConfigFile string    `json:"config_file"`
	Job        event.Job `json:"job"`
}

// openRecord is a record like any job's, but for having no row in the database.
type openRecord struct {
	*joblog.Writer
	config *config.Config
	job    event.Job
	intent *os.File
}

// beginRecord fails unless the record could also be sealed. Nothing else may run meanwhile, as the process may have to be another user.
func beginRecord(c *config.Config, configFile string, job event.Job) (_ *openRecord, err error) {
	r := &openRecord{config: c, job: job}
	if err := errors.Join(os.MkdirAll(IntentDir, 0o700), rootonly.Check(IntentDir)); err != nil {
		return nil, err
	} else if r.intent, err = filelock.Try(filepath.Join(IntentDir, job.ID)); err != nil {
		return nil, err
	}
	if err = errors.Join(json.NewEncoder(r.intent).Encode(intent{configFile, job}), r.intent.Sync()); err == nil {
		err = withLedger(context.Background(), c, func(l *ledger.Ledger) (err error) {
			if err := errors.Join(l.Ready(context.Background()), l.Archive().Check(context.Background())); err != nil {
				return err
			} else if r.Writer, err = l.Archive().Own(job.ID, job.Attempt).Create(c.Limits.Log); err != nil {
				return err
			}
			return r.Append(event.Event{Time: job.Created, Job: &job})
		})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the sandbox could not be recorded: %w", err), release(r.intent))
	}
	return r, nil
}

func withLedger(ctx context.Context, c *config.Config, use func(*ledger.Ledger) error) error {
	return state.Do(c, func() error {
		l, err := ledger.Open(ctx, c)
		if err != nil {
			return err
		}
		return errors.Join(use(l), l.Close())
	})
}

// end comes once the VM is gone. If the record cannot be sealed, that is left to a later Sweep.
func (r *openRecord) end(ctx context.Context, artifacts []byte, outcome event.Outcome, teardown event.Teardown) (record.Digest, error) {
	now := time.Now().UTC()
	var unsaved error
	if artifacts != nil {
		unsaved = state.Do(r.config, func() error { // as this makes a file
			return errors.Join(r.Append(event.Event{Time: now, Blob: &event.Blob{Kind: event.Artifacts, Data: artifacts}}),
				r.Append(event.Event{Time: now, Collected: &event.Collected{Kind: event.Artifacts, Size: int64(len(artifacts)), SHA256: sumOf(artifacts), Files: 1}}))
		})
	}
	// After a failure here the seal says that the record is incomplete.
	incomplete := errors.Join(unsaved, r.Append(event.Event{Time: now, Finished: &outcome}), r.Append(event.Event{Time: now, Teardown: &teardown}), r.Close())
	digest, err := seal(ctx, r.config, r.job)
	if err != nil {
		return "", errors.Join(err, r.intent.Close())
	}
	return digest, errors.Join(incomplete, release(r.intent))
}

func seal(ctx context.Context, c *config.Config, job event.Job) (digest record.Digest, err error) {
	err = withLedger(ctx, c, func(l *ledger.Ledger) error {
		entry, err := l.Seal(ctx, job, "the sandbox's process died, or could not write, before the record was closed")
		if err == nil {
			digest = entry.Seal.Digest
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("the record of sandbox %s has no seal yet: %w", job.ID, err)
	}
	return digest, nil
}

func release(intent *os.File) error { return errors.Join(os.Remove(intent.Name()), intent.Close()) }

// Sweep seals the records of sandboxes whose owners have died, removes their sockets, and returns their ids.
// Their VMs are for machine.Sweep. Nothing else may run in the process meanwhile.
func Sweep(ctx context.Context) (swept []string, failed error) {
	entries, err := os.ReadDir(IntentDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		id := entry.Name()
		f, err := filelock.Try(filepath.Join(IntentDir, id))
		if errors.Is(err, filelock.ErrHeld) {
			continue
		} else if err == nil {
			_ = os.Remove(socketOf(id))
			err = sweep(ctx, f)
		}
		if failed = errors.Join(failed, err); err == nil {
			swept = append(swept, id)
		}
	}
	return swept, failed
}

func sweep(ctx context.Context, f *os.File) (err error) {
	var in intent
	// A torn file means that its owner died before making anything.
	if c := config.Default(); json.NewDecoder(f).Decode(&in) == nil {
		if in.ConfigFile != "" {
			c, err = config.Load(in.ConfigFile)
		}
		if err == nil {
			_, err = seal(ctx, c, in.Job)
		}
	}
	if err != nil {
		return errors.Join(fmt.Errorf("%w; to give up on sealing that record, remove %s", err, f.Name()), f.Close())
	}
	return release(f)
}
