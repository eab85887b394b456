package retention

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const day = 24 * time.Hour

// rig has real folders, a real ledger and a real database. The test sets its clocks, and the size of its disk.
type rig struct {
	*Keeper
	t      testing.TB
	wall   time.Time
	uptime time.Duration
	// disk is what would be free without any record.
	disk  units.Size
	names map[string]string
	ids   map[string]string
}

// emptyDatabase is made once, as migrating is most of a test's time under the race detector.
var emptyDatabase = sync.OnceValue(func() string {
	dir := must.Get(os.MkdirTemp("", "firebreak-test"))
	defer os.RemoveAll(dir)
	_ = must.Get(store.Create(context.Background(), config.In(dir))).Close()
	return string(must.Get(os.ReadFile(dir + "/firebreak.db")))
})

func newRig(t testing.TB, settings string) *rig { return newRigIn(t, t.TempDir(), settings) }

func newRigIn(t testing.TB, dir, settings string) *rig {
	c := must.Get(config.Parse("test", dir, []byte("state_dir: .\n"+settings)))
	must.Write(t, dir+"/firebreak.db", emptyDatabase())
	db := must.Get(store.Open(t.Context(), config.In(dir)))
	t.Cleanup(func() { _ = db.Close() })
	r := &rig{Keeper: New(c, db, records.Open(t, dir)), t: t, wall: time.Now().UTC(), disk: units.TiB, names: map[string]string{}, ids: map[string]string{}}
	r.clock = clock{wall: func() time.Time { return r.wall }, uptime: func() time.Duration { return r.uptime }}
	r.free = func(string) (units.Size, error) {
		free := r.disk
		for name := range r.ids {
			free -= units.Size(sizeOf(r.dir(name), ledger.Events) + sizeOf(r.dir(name), ledger.Logs) + sizeOf(r.dir(name), ledger.Artifacts))
		}
		return free, nil
	}
	return r
}

// spec describes a record. Its sizes are 1 KiB unless they are set.
type spec struct {
	age            time.Duration
	log, artifacts units.Size
	repository     string
	repositoryID   int64
	trusted        bool
}

func (r *rig) describe(name string, s spec) (event.Job, []event.Event) {
	trigger := store.Trigger{Commit: store.Commit{RepositoryID: max(s.repositoryID, 1), HeadSHA: name}, Repository: "acme/app", Trust: store.Untrusted}
	if s.repository != "" {
		trigger.Repository = s.repository
	}
	if s.trusted {
		trigger.Trust = store.Trusted
	}
	id := must.Get(r.db.Revise(r.t.Context(), trigger.Commit, store.QueueLimits{Repository: 1000, Author: 1000}, func([]store.Job) store.Revision {
		return store.Revision{Add: []store.Job{{Trigger: trigger, Name: name}}}
	}))[0].ID
	r.ids[name], r.names[id] = id, name
	job := event.Job{ID: id, Attempt: 1, Name: name, Created: r.wall.Add(-s.age), Repository: trigger.Repository, RepositoryID: trigger.RepositoryID, Trust: string(trigger.Trust)}
	return job, append(records.Blob(event.Artifacts, make([]byte, max(s.artifacts, units.KiB))), event.Event{Output: &event.Output{Data: make([]byte, max(s.log, units.KiB))}})
}

func (r *rig) add(name string, s spec) ledger.Entry {
	job, events := r.describe(name, s)
	return records.Write(r.t, r.ledger, r.config.StateDir, job, events...)
}

func (r *rig) dir(name string) joblog.Dir { return joblog.Of(r.config.StateDir, r.ids[name], 1) }

func (r *rig) pass() Result { return must.Get(r.Pass(r.t.Context(), Options{})) }

func (r *rig) wait(d time.Duration) { r.wall, r.uptime = r.wall.Add(d), r.uptime+d }

// short leaves the disk that much under what retention aims for.
func (r *rig) short(by units.Size) { r.disk += r.config.KeepFree() - by - must.Get(r.free("")) }

func (r *rig) hold(scope store.HoldScope, target string) int64 {
	return must.Get(r.Hold(r.t.Context(), store.RecordHold{Scope: scope, Target: target, Reason: "a case", Actor: "unix:test"})).ID
}

// has checks which files are on the disk, written as "name:ELA" for events, log and artifacts.
func (r *rig) has(want string) {
	r.t.Helper()
	var got []string
	for name := range r.ids {
		dir, letters := r.dir(name), ""
		for i, path := range []string{dir.Events(), dir.Log(), dir.Artifacts()} {
			if _, err := os.Stat(path); err == nil {
				letters += "ELA"[i : i+1]
			}
		}
		got = append(got, name+":"+letters)
	}
	slices.Sort(got)
	must.Equal(r.t, "on the disk", strings.Join(got, " "), want)
}

// logged returns the ledger's removals, in order.
func (r *rig) logged() string {
	var all []string
	for _, e := range must.Get(r.ledger.Entries(r.t.Context(), 0, -1)) {
		if e.Removal != nil {
			all = append(all, fmt.Sprint(r.names[e.Removal.Job], e.Removal.Parts))
		}
	}
	return strings.Join(all, " ")
}

// stillVerifies checks every record that is left, where it lies and as an export.
func (r *rig) stillVerifies() {
	r.t.Helper()
	for name, id := range r.ids {
		verdict, err := r.ledger.Verify(r.t.Context(), id, 1)
		if _, there := os.Stat(filepath.Dir(string(r.dir(name)))); there != nil {
			must.Fail(r.t, err, "has been removed")
			continue
		}
		must.Do(r.t, err)
		must.Equal(r.t, name+": "+verdict.Problem, verdict.Status, record.Valid)
		var file bytes.Buffer
		must.Do(r.t, r.ledger.Export(r.t.Context(), &file, id, 1))
		verdict = must.Get(record.Verify(&file, record.Trust{Keys: []record.PublicKey{must.Get(r.ledger.PublicKeys(r.t.Context()))[0].Public}}))
		must.Equal(r.t, name+"'s export: "+verdict.Problem, verdict.Status, record.Valid)
	}
}
