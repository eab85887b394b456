package siem

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// rig has a real ledger, index and database, and one destination, "main". No wait takes longer than 10 ms.
type rig struct {
	Options
	pace
	t     testing.TB
	dir   string
	heard *test.Hook
	// want has the ids of the events and seals that have been written.
	want []string

	mu    sync.Mutex
	waits []time.Duration
}

// emptyDatabase is made once, as migrating is most of a test's time under the race detector.
var emptyDatabase = sync.OnceValue(func() string {
	dir := must.Get(os.MkdirTemp("", "firebreak-test"))
	defer os.RemoveAll(dir)
	_ = must.Get(store.Create(context.Background(), config.In(dir))).Close()
	return string(must.Get(os.ReadFile(dir + "/firebreak.db")))
})

func newRig(t testing.TB, destination string) *rig {
	r := &rig{t: t, dir: t.TempDir(), pace: usualPace}
	r.configure("audit: {siem: {main: {" + destination + "}}}")
	must.Write(t, r.dir+"/firebreak.db", emptyDatabase())
	r.DB, r.Ledger = must.Get(store.Open(t.Context(), config.In(r.dir))), records.Open(t, r.dir)
	r.Index = must.Get(audit.Open(t.Context(), r.Config, r.Ledger))
	t.Cleanup(func() { _, _ = r.Index.Close(), r.DB.Close() })
	logger, heard := test.NewNullLogger()
	r.Log, r.heard = logrus.NewEntry(logger), heard
	r.poll, r.sleep = 0, func(ctx context.Context, d time.Duration) error {
		if r.mu.Lock(); d > 100*time.Millisecond {
			r.waits = append(r.waits, d)
		}
		r.mu.Unlock()
		return sleep(ctx, 10*time.Millisecond)
	}
	return r
}

func (r *rig) configure(text string) {
	r.Config = must.Get(config.Parse("test", r.dir, []byte("state_dir: .\n"+text)))
}

// start returns what stops delivery, at whatever point it has reached.
func (r *rig) start() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	o, p := r.Options, r.pace
	running.Go(func() { run(ctx, o, p) })
	stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(stop)
	return stop
}

func (r *rig) status() Status { return must.Get(Statuses(r.t.Context(), r.Config, r.DB, r.Ledger))[0] }

func (r *rig) awaitAll() {
	r.t.Helper()
	must.Eventually(r.t, "delivery", func() bool { s := r.status(); return s.Behind == 0 && s.Error == "" })
}

func (r *rig) awaitError(text string) {
	r.t.Helper()
	must.Eventually(r.t, "the error "+text, func() bool { return strings.Contains(r.status().Error, text) })
}

func (r *rig) deliver() {
	r.t.Helper()
	defer r.start()()
	r.awaitAll()
}

func (r *rig) logged() (all string) {
	for _, e := range r.heard.AllEntries() {
		all += must.Get(e.String())
	}
	return all
}

func (r *rig) seal(id string, events ...event.Event) ledger.Entry {
	job := event.Job{
		ID: id, Attempt: 1, Name: "test", Repository: "acme/app", RepositoryID: 1, Commit: "abc", Author: event.Account{ID: 9, Login: "octo"}, Trust: "untrusted",
	}
	for n := range len(events) + 3 {
		r.want = append(r.want, fmt.Sprintf("%s/1/%d", id, n+1))
	}
	r.want = append(r.want, id+"/1/seal", id+"/1/envelope")
	return records.Write(r.t, r.Ledger, r.dir, job, events...)
}

func (r *rig) write(id string, events ...event.Event) ledger.Entry {
	e := r.seal(id, events...)
	must.Do(r.t, r.Index.CatchUp(r.t.Context()))
	return e
}

func denied(host string) event.Event {
	return event.Event{Lookup: &event.Lookup{Host: host, Type: "A", Verdict: event.Denied, Reason: event.ReasonNoRule}}
}

func seeds() uint64 {
	if testing.Short() {
		return 1
	}
	return 8
}

func many(n int) []event.Event { return slices.Repeat([]event.Event{{Usage: &event.Usage{}}}, n) }

func saying(text string) event.Event { return event.Event{Limit: &event.Limit{Message: text}} }

// inbox is what a destination has stored. It puts pieces together as the manual says.
type inbox struct {
	mu     sync.Mutex
	lines  []line
	pieces map[string]map[int][]byte
}

func (in *inbox) store(t testing.TB, data []byte) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for data != nil {
		var l line
		if err := json.Unmarshal(data, &l); err != nil || l.Version != 1 || l.ID == "" {
			t.Errorf("not a line: %v: %.300q", err, data)
		}
		if data = nil; l.Piece == nil {
			in.lines = append(in.lines, l)
		} else {
			data = in.join(*l.Piece)
		}
	}
}

func (in *inbox) join(p piece) (whole []byte) {
	if in.pieces == nil {
		in.pieces = map[string]map[int][]byte{}
	}
	if in.pieces[p.Of] == nil {
		in.pieces[p.Of] = map[int][]byte{}
	}
	in.pieces[p.Of][p.Offset] = p.Data
	for len(whole) < p.Total {
		next := in.pieces[p.Of][len(whole)]
		if len(next) == 0 {
			return nil
		}
		whole = append(whole, next...)
	}
	return whole
}

func (in *inbox) of(kinds ...config.LineKind) []line {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(in.lines), func(l line) bool { return len(kinds) > 0 && !slices.Contains(kinds, l.Kind) })
}

// lacks returns those of the ids that have not arrived.
func (in *inbox) lacks(ids []string) string {
	has := map[string]bool{}
	for _, l := range in.of() {
		has[l.ID] = true
	}
	return strings.Join(slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return has[id] }), " ")
}

// collector is an HTTP server on loopback. It stores a body unless answer, which gets one request at a time, returns another status than 200.
type collector struct {
	inbox
	*httptest.Server
}

func newCollector(t testing.TB, answer func(w http.ResponseWriter, r *http.Request, body []byte) int) *collector {
	c := unstartedCollector(t, answer)
	c.Start()
	return c
}

func unstartedCollector(t testing.TB, answer func(w http.ResponseWriter, r *http.Request, body []byte) int) *collector {
	c := &collector{}
	var one sync.Mutex
	c.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		one.Lock()
		defer one.Unlock()
		if answer != nil {
			if status := answer(w, r, body); status != http.StatusOK {
				http.Error(w, fmt.Sprint(r.Header), status)
				return
			}
		}
		c.take(t, body)
	}))
	c.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(c.Close)
	return c
}

func (c *collector) take(t testing.TB, body []byte) {
	for l := range bytes.Lines(body) {
		c.store(t, l)
	}
}

func (c *collector) key() string { return "url: '" + c.URL + "/in', " }
