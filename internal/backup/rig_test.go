package backup_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/backup"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// host is a state folder that is open as the daemon has it.
type host struct {
	t      *testing.T
	config *config.Config
	db     *store.Store
	ledger *ledger.Ledger
}

func open(t *testing.T, c *config.Config) host {
	db := must.Get(store.Create(t.Context(), c.Place()))
	t.Cleanup(func() { _ = db.Close() })
	return host{t, c, db, records.Open(t, c.StateDir)}
}

func empty(t *testing.T) *config.Config {
	c := config.Default()
	c.StateDir = filepath.Join(t.TempDir(), "state")
	return c
}

func save(t *testing.T, c *config.Config) []byte {
	t.Helper()
	var archive bytes.Buffer
	made, err := backup.Write(t.Context(), c, "unix:op", &archive)
	must.Do(t, err)
	must.Equal(t, "digest", made.Digest, record.DigestOf(archive.Bytes()))
	return archive.Bytes()
}

func restore(t *testing.T, c *config.Config, archive []byte) error {
	_, err := backup.Restore(t.Context(), c, "unix:op", bytes.NewReader(archive))
	return err
}

func restored(t *testing.T, archive []byte) host {
	t.Helper()
	c := empty(t)
	must.Do(t, restore(t, c, archive))
	return open(t, c)
}

// queue adds a job.
func (h host) queue(name string) string {
	job := store.Job{Trigger: store.Trigger{Commit: store.Commit{RepositoryID: 5, HeadSHA: name}, Trust: store.Untrusted}, Name: name}
	return must.Get(h.db.Revise(h.t.Context(), job.Commit, store.QueueLimits{Repository: 99, Author: 99}, func([]store.Job) store.Revision {
		return store.Revision{Add: []store.Job{job}}
	}))[0].ID
}

func (h host) claim(id string) event.Job {
	return event.Job{ID: id, Attempt: must.Get(h.db.Claim(h.t.Context(), id)).Attempt}
}

// finish ends an attempt, and seals it.
func (h host) finish(job event.Job) {
	must.Do(h.t, h.db.Finish(h.t.Context(), store.Lease{Job: job.ID, Attempt: job.Attempt}, event.Outcome{Conclusion: event.Success}))
	e := records.Write(h.t, h.ledger, h.config.StateDir, job, event.Event{Output: &event.Output{Data: []byte("log of " + job.ID)}})
	must.Do(h.t, h.db.SetSeal(h.t.Context(), job.ID, job.Attempt, string(e.Seal.Digest)))
}

// check is `audit check`, and also finds a record of an attempt that the database has yet to begin.
func (h host) check(anchors ...record.Anchor) ledger.Health {
	h.t.Helper()
	for _, a := range must.Get(h.db.Sealed(h.t.Context())) {
		anchors = append(anchors, record.Anchor{Name: a.Job, Seal: record.Digest(a.Seal), Local: true})
	}
	health := must.Get(h.ledger.Check(h.t.Context(), anchors...))
	must.Equal(h.t, "problems", strings.Join(health.Problems, "\n"), "")
	for _, folder := range must.Get(filepath.Glob(h.config.StateDir + "/jobs/*/*")) {
		attempts := must.Get(h.db.Attempts(h.t.Context(), filepath.Base(filepath.Dir(folder))))
		must.Equal(h.t, "the database has "+folder, slices.ContainsFunc(attempts, func(a store.Attempt) bool { return fmt.Sprint(a.Number) == filepath.Base(folder) }), true)
	}
	return health
}

// filesIn lists all but the daemon's lock.
func filesIn(t *testing.T, dir string) string {
	var names []string
	must.Do(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() && d.Name() != "daemon.lock" {
			names = append(names, path)
		}
		return err
	}))
	return strings.Join(names, " ")
}

type member struct {
	tar.Header
	data []byte
}

func unpack(archive []byte) (all []member) {
	for r := tar.NewReader(must.Get(gzip.NewReader(bytes.NewReader(archive)))); ; {
		h, err := r.Next()
		if err != nil {
			return all
		}
		all = append(all, member{*h, must.Get(io.ReadAll(r))})
	}
}

func pack(members []member) []byte {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	w := tar.NewWriter(zipped)
	for _, m := range members {
		m.Size, m.Format = int64(len(m.data)), tar.FormatUnknown
		if w.WriteHeader(&m.Header) != nil {
			panic(m.Name)
		}
		must.Get(w.Write(m.data))
	}
	_, _ = w.Close(), zipped.Close()
	return archive.Bytes()
}

// relist makes the manifest agree with the members, so that only some other guard can refuse them.
func relist(members []member) []member {
	type file struct {
		Name   string        `json:"name"`
		Size   int           `json:"size"`
		Digest record.Digest `json:"digest"`
	}
	var files []file
	last := len(members) - 1
	for _, m := range members[:last] {
		files = append(files, file{m.Name, len(m.data), record.DigestOf(m.data)})
	}
	members[last].data = fmt.Appendf(nil, `{"format":1,"files":%s}`, must.Get(json.Marshal(files)))
	return members
}
