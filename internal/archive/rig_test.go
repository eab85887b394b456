package archive_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/blob"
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

// large is the size of a file that gets an object of its own.
const large = 100 << 10

// fleet has a real bucket and a real PostgreSQL. Its nodes each have a state folder.
type fleet struct {
	*records.Fleet
	t *testing.T
	// objects reads and changes the bucket behind the nodes' backs.
	objects blob.Store
}

// newFleet waits for its turn only once it has a bucket, so that all tests share one server.
func newFleet(t *testing.T) *fleet {
	f := &fleet{Fleet: records.NewFleet(t), t: t}
	f.objects = must.Get(blob.Open(f.Storage))
	t.Cleanup(f.objects.Close)
	t.Parallel()
	return f
}

type node struct {
	*archive.Archive
	t      *testing.T
	config *config.Config
	ledger *ledger.Ledger
}

func (f *fleet) node() *node { return f.nodeWith("") }

func (f *fleet) nodeWith(audit string) *node {
	c := must.Get(config.Parse("test", f.t.TempDir(), []byte("state_dir: .\n"+f.Config(audit))))
	l := must.Get(ledger.Open(f.t.Context(), c))
	f.t.Cleanup(func() { _ = l.Close() })
	return &node{l.Archive(), f.t, c, l}
}

func (n *node) store() *store.Store {
	db := must.Get(store.Create(n.t.Context(), n.config.Place()))
	n.t.Cleanup(func() { _ = db.Close() })
	return db
}

func (f *fleet) keys(folder string) []string {
	return slices.Sorted(slices.Values(must.Get(blob.Keys(f.t.Context(), f.objects, folder))))
}

var digests = regexp.MustCompile(`-[0-9a-f]{64}-`)

// has compares the names of a job's sealed objects, without their digests.
func (f *fleet) has(job, want string) {
	f.t.Helper()
	var names []string
	for _, key := range f.keys("records/" + job) {
		names = append(names, digests.ReplaceAllString(filepath.Base(key), ":"))
	}
	slices.Sort(names)
	must.Equal(f.t, "the objects of "+job, strings.Join(names, " "), want)
}

// key returns that of the job's one object whose name begins and ends so.
func (f *fleet) key(job string, part record.Part, name string) string {
	keys := slices.DeleteFunc(f.keys("records/"+job), func(key string) bool {
		return digests.ReplaceAllString(filepath.Base(key), ":") != string(part)+":"+name
	})
	must.Equal(f.t, "objects named "+name, len(keys), 1)
	return keys[0]
}

// edit replaces some bytes of an object.
func (f *fleet) edit(key, old, by string) {
	r := must.Get(f.objects.Get(f.t.Context(), key))
	defer r.Close()
	content := must.Get(io.ReadAll(r))
	must.Contain(f.t, string(content), old)
	must.Do(f.t, f.objects.Put(f.t.Context(), key, blob.Bytes(bytes.Replace(content, []byte(old), []byte(by), 1))))
}

// hold keeps the first request of a method whose path has this text from the server, until release.
func (f *fleet) hold(method, text string) (arrived <-chan struct{}, release func()) {
	var taken atomic.Bool
	came, released := make(chan struct{}), make(chan struct{})
	f.Intercept(func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
		if r.Method == method && strings.Contains(r.URL.Path, text) && !taken.Swap(true) {
			close(came)
			<-released
		}
		pass.ServeHTTP(w, r)
	})
	release = sync.OnceFunc(func() { close(released) })
	f.t.Cleanup(release)
	return came, release
}

// refuse answers for the server to the requests of a method whose path has this text.
func (f *fleet) refuse(method, text string) {
	f.Intercept(func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
		if r.Method == method && strings.Contains(r.URL.Path, text) {
			w.WriteHeader(http.StatusInsufficientStorage)
		} else {
			pass.ServeHTTP(w, r)
		}
	})
}

func jobOf(id string) event.Job {
	return event.Job{ID: id, Attempt: 1, Name: "test", Repository: "acme/app", RepositoryID: 1, Created: time.Now().UTC().Truncate(time.Second)}
}

func output(text string) event.Event { return event.Event{Output: &event.Output{Data: []byte(text)}} }

// write makes and seals a whole record.
func (n *node) write(id string, events ...event.Event) {
	records.Write(n.t, n.ledger, n.config.StateDir, jobOf(id), events...)
}

// running is a record that its node writes, as control does.
type running struct {
	*node
	job    event.Job
	writer *joblog.Writer
}

func (n *node) begin(id string) *running {
	r := &running{n, jobOf(id), must.Get(n.Own(id, 1).Create(units.GiB))}
	n.t.Cleanup(func() { _ = r.writer.Close() })
	r.emit(event.Event{Job: &r.job})
	n.Follow(id, 1, func(error) {})
	return r
}

func (r *running) emit(events ...event.Event) *running {
	for _, e := range events {
		e.Time = time.Now().UTC()
		must.Do(r.t, r.writer.Append(e))
	}
	return r
}

func (r *running) flush() *running {
	must.Do(r.t, r.Flush(r.t.Context(), r.job.ID, 1))
	return r
}

func (r *running) finish() *running {
	return r.emit(event.Event{Finished: &event.Outcome{Conclusion: event.Success}})
}

func (r *running) close() *running {
	r.Unfollow(r.job.ID, 1)
	return r.emit(event.Event{Teardown: &event.Teardown{Confirmed: true}})
}

func (n *node) seal(id string) (ledger.Entry, error) {
	return n.ledger.Seal(n.t.Context(), jobOf(id), "its node died")
}

const missing = "(missing)"

func (n *node) try(job string, name record.Name) (string, error) {
	dir, err := n.Dir(n.t.Context(), job, 1, name)
	if err != nil {
		return "", err
	}
	content, err := os.ReadFile(dir.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return missing, nil
	}
	return string(content), err
}

func (n *node) reads(job string, name record.Name, want string) {
	n.t.Helper()
	got, err := n.try(job, name)
	if must.Do(n.t, err); got != want {
		n.t.Errorf("%s of %s is %.60q (%d bytes), want %.60q (%d)", name, job, got, len(got), want, len(want))
	}
}

// verdict is that on an export, and must be the node's own too.
func (n *node) verdict(job string) string {
	n.t.Helper()
	var file bytes.Buffer
	must.Do(n.t, n.ledger.ExportWith(n.t.Context(), &file, job, 1, ledger.ExportOptions{Artifacts: true}))
	v := must.Get(record.Verify(&file, record.Trust{Keys: []record.PublicKey{must.Get(n.ledger.PublicKeys(n.t.Context()))[0].Public}}))
	must.Equal(n.t, "the node's own verdict", must.Get(n.ledger.Verify(n.t.Context(), job, 1)).Status, v.Status)
	return string(v.Status) + ": " + v.Problem
}

func (n *node) health() string {
	h := must.Get(n.ledger.Check(n.t.Context()))
	return fmt.Sprintf("%d whole, %d incomplete, %d removed%s", h.Whole, h.Incomplete, h.Removed, strings.Join(append([]string{""}, h.Problems...), "; "))
}

func (n *node) tidy() { must.Do(n.t, n.Tidy(n.t.Context(), 0)) }

// keeps reports whether any file of the node's has this text.
func (n *node) keeps(text string) (found bool) {
	must.Do(n.t, filepath.WalkDir(n.config.StateDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found = found || bytes.Contains(must.Get(os.ReadFile(path)), []byte(text))
		}
		return err
	}))
	return found
}

func unavailable(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, archive.ErrUnavailable) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, archive.ErrMismatch) {
		t.Errorf("%s: the error is %v, want only that the storage is unavailable", what, err)
	}
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 600*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}
