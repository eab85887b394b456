// Package records writes and seals jobs' records for tests, as control does, with no VM.
package records

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Open opens the ledger of a state folder until the test ends.
func Open(t testing.TB, stateDir string) *ledger.Ledger {
	t.Helper()
	l, err := ledger.Open(t.Context(), &config.Config{StateDir: stateDir})
	must.Do(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// KeySecretFile returns a new file for a fleet's audit.key_secret_file.
func KeySecretFile(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "key-secret")
	must.Do(t, os.WriteFile(path, []byte(rand.Text()+rand.Text()+"\n"), 0o600))
	return path
}

// Write makes a whole record and seals it. It adds the job's event, and a success and a confirmed teardown if
// those are absent. An event without a time gets that of the one before; the first gets job.Created, or the present.
func Write(t testing.TB, l *ledger.Ledger, stateDir string, job event.Job, events ...event.Event) ledger.Entry {
	t.Helper()
	events = slices.Clone(events)
	if !slices.ContainsFunc(events, func(e event.Event) bool { return e.Teardown != nil }) {
		events = append(events, event.Event{Teardown: &event.Teardown{Confirmed: true}})
	}
	if !slices.ContainsFunc(events, func(e event.Event) bool { return e.Finished != nil }) {
		events = slices.Insert(events, len(events)-1, event.Event{Finished: &event.Outcome{Conclusion: event.Success}})
	}
	Begin(t, stateDir, job, events...)
	entry, err := l.Seal(t.Context(), job, "")
	must.Do(t, err)
	return entry
}

// Begin writes the job's event and these, and no more: what a crash would leave.
func Begin(t testing.TB, stateDir string, job event.Job, events ...event.Event) joblog.Dir {
	t.Helper()
	dir := joblog.Of(stateDir, job.ID, job.Attempt)
	w, err := dir.Create(units.GiB)
	must.Do(t, err)
	if len(events) == 0 || events[0].Job == nil {
		events = append([]event.Event{{Job: &job}}, events...)
	}
	last := job.Created
	if last.IsZero() && len(events) > 1 {
		last = events[1].Time
	}
	last = cmp.Or(last, time.Now().UTC())
	for _, e := range events {
		e.Time = cmp.Or(e.Time, last)
		last = e.Time
		must.Do(t, w.Append(e))
	}
	must.Do(t, w.Close())
	return dir
}

// Blob returns the events by which a job's artifacts or JUnit files arrive.
func Blob(kind event.BlobKind, data []byte) []event.Event {
	sum := sha256.Sum256(data)
	return []event.Event{
		{Blob: &event.Blob{Kind: kind, Data: data}},
		{Collected: &event.Collected{Kind: kind, Size: int64(len(data)), SHA256: hex.EncodeToString(sum[:]), Files: 1}},
	}
}
