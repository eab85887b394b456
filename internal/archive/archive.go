// Package archive is the one way to the files of a record.
//
// On a single host they lie in state_dir/jobs, and there is nothing more to it. In a fleet the node that writes a record
// has them there until it is sealed, and sends what grows to the bucket in pieces. A sealed record is in the bucket under
// names that follow from its ledger entry. All other nodes read through copies. docs/storage.md has the layout.
package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/blob"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
)

var (
	// ErrUnavailable says nothing about a record: the bucket, the ledger or this node's disk has failed, and may work at the next try.
	ErrUnavailable = errors.New("the storage is unavailable")
	// ErrMismatch says that a file is not what the ledger's entry covers.
	ErrMismatch = errors.New("it is not what was sealed")
)

// Standing is what the ledger says of a record.
type Standing struct {
	// Seal is empty until it is sealed.
	Seal    record.Digest
	Sealed  time.Time
	Removed []record.Part
}

func (s Standing) lacks(part record.Part) bool {
	return slices.Contains(s.Removed, part) || slices.Contains(s.Removed, record.Events)
}

// Ledger says which of the objects in the bucket count.
type Ledger interface {
	Standing(ctx context.Context, job string, attempt int) (Standing, error)
	// SealedAttempts answers for many jobs at once.
	SealedAttempts(ctx context.Context, jobs []string) (map[string][]int, error)
}

// Archive is safe for concurrent use, and several processes may each have one for the same state folder.
type Archive struct {
	stateDir string
	// The rest is for a fleet, whose store is not nil.
	store  blob.Store
	ledger Ledger
	copies *copies
	// grace is how long a folder stays after Dir has returned it, for its reader to open the files.
	grace time.Duration

	mu        sync.Mutex
	followers map[id]*follower
}

// In returns the archive of a single host.
func In(stateDir string) *Archive { return &Archive{stateDir: stateDir} }

// Open asks nothing of the bucket yet. Without a ledger, a fleet's archive can only Check and Upload.
func Open(c *config.Config, l Ledger) (_ *Archive, err error) {
	a := In(c.StateDir)
	if !c.Storage.On() {
		return a, nil
	}
	if a.store, err = blob.Open(c.Storage); err != nil {
		return nil, err
	}
	a.ledger, a.grace, a.followers = l, time.Minute, map[id]*follower{}
	a.copies, err = newCopies(c.StateDir, copiedRecords*int64(c.Limits.RecordSize()))
	return a, err
}

// Close stops following every record.
func (a *Archive) Close() {
	if !a.Shared() {
		return
	}
	a.mu.Lock()
	followers := a.followers
	a.followers = map[id]*follower{}
	a.mu.Unlock()
	for _, f := range followers {
		f.stop()
	}
	a.store.Close()
}

// Shared reports whether records are kept in a bucket.
func (a *Archive) Shared() bool { return a.store != nil }

// Check says why the bucket cannot be used, if that is so.
func (a *Archive) Check(ctx context.Context) error {
	if !a.Shared() {
		return nil
	}
	return a.failure(blob.Check(ctx, a.store))
}

// failure keeps a failure from passing for a fact about a record. It hides the cause's type, which may be fs.ErrNotExist.
func (a *Archive) failure(err error) error {
	if err == nil || errors.Is(err, ErrMismatch) || errors.Is(err, ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w (%s): %s", ErrUnavailable, a.store, err.Error())
}

// id names a record.
type id struct {
	job     string
	attempt int
}

func (r id) check() error {
	if !filepath.IsLocal(r.job) || r.job == "." || strings.ContainsAny(r.job, "/\x00") || r.attempt < 0 {
		return fmt.Errorf("there can be no attempt %d of a job %q", r.attempt, r.job)
	}
	return nil
}

// Own returns the folder in which this node writes a record.
func (a *Archive) Own(job string, attempt int) joblog.Dir { return joblog.Of(a.stateDir, job, attempt) }

func (a *Archive) owns(r id) (bool, error) {
	_, err := os.Stat(string(a.Own(r.job, r.attempt)))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Dir returns a folder in which the named files are as new as the bucket has them. One that is missing there was never
// written, or is gone from the record. Open them at once, and call Dir again for more: the folder may be another by then.
func (a *Archive) Dir(ctx context.Context, job string, attempt int, names ...record.Name) (joblog.Dir, error) {
	if !a.Shared() {
		return a.Own(job, attempt), nil
	}
	r := id{job, attempt}
	if err := r.check(); err != nil {
		return "", err
	}
	dir, err := a.find(ctx, r, names)
	if errors.Is(err, ErrMismatch) {
		err = fmt.Errorf("the record of job %s, attempt %d: %w; see `firebreak audit check`", job, attempt, err)
	}
	return dir, a.failure(err)
}

func (a *Archive) find(ctx context.Context, r id, names []record.Name) (joblog.Dir, error) {
	standing, err := a.ledger.Standing(ctx, r.job, r.attempt)
	if err != nil {
		return "", err
	}
	// Once there is a seal, even the own folder does not count: another node may have sealed less of it.
	if standing.Seal == "" {
		if own, err := a.owns(r); own || err != nil {
			return a.Own(r.job, r.attempt), err
		}
		dir, copyErr := a.copyLive(ctx, r, names)
		// The pieces go once there is a seal, and so what was found counts only if there is still none.
		if standing, err = a.ledger.Standing(ctx, r.job, r.attempt); err != nil || standing.Seal == "" {
			return dir, errors.Join(err, copyErr)
		}
	}
	return a.copySealed(ctx, r, standing, names)
}
