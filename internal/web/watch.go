package web

import (
	"context"
	"fmt"
	"hash/fnv"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web/api"
	"github.com/firebreak-ci/firebreak/internal/web/summary"
)

// A job is looked at this often while it runs. There can be many more that wait.
const lookRunning, lookWaiting = 200 * time.Millisecond, 700 * time.Millisecond

// sight is a job as it was at one moment.
type sight struct {
	api.Progress
	// done says that nothing more will happen to the attempt.
	done bool
}

// look describes an attempt, or with -1 the latest. It reads the files last, so that they are whole if the database has said so.
func (s *server) look(ctx context.Context, files reader, id string, attempt int) (seen sight, err error) {
	job, err := s.Reader.Job(ctx, id)
	if err != nil {
		return seen, err
	}
	attempts, err := s.Reader.Attempts(ctx, id)
	if err != nil {
		return seen, err
	}
	if seen.State, seen.Attempt = job.State, attempt; attempt < 0 {
		seen.Attempt = job.Attempt
	}
	if job.Outcome != nil {
		seen.Conclusion = job.Outcome.Conclusion
	}
	for _, a := range attempts {
		seen.Sealed = seen.Sealed || (a.Number == seen.Attempt && a.Seal != "")
	}
	seen.done = seen.Sealed && (job.State == store.Completed || seen.Attempt < job.Attempt)
	dir, err := s.Ledger.Archive().Dir(ctx, id, seen.Attempt, record.EventsFile, record.LogFile)
	if err != nil {
		return seen, err
	}
	var revision int64
	err = files.summarise(ctx, &job, dir, func(s *summary.Summary, _ file) error {
		revision, seen.Network = s.Revisions()
		return nil
	})
	if err != nil {
		return seen, err
	}
	l, _, err := files.openLog(ctx, dir.Log())
	if err != nil {
		return seen, err
	}
	l.close()
	hash := fnv.New64a()
	_, _ = fmt.Fprintln(hash, job.State, seen.Conclusion, job.WaitsFor, job.Cancel != nil, job.Current, job.HasVM(), job.Check.ID, attempts, revision)
	seen.Lines, seen.Bytes, seen.Revision = l.Lines(), l.Bytes(), fmt.Sprintf("%x", hash.Sum64())
	return seen, nil
}

// watchers has one for each job that has a stream, however many that has.
type watchers struct {
	look func(ctx context.Context, id string) (sight, error)

	mu    sync.Mutex
	byJob map[string]*watcher
}

type watcher struct {
	// viewers is under the lock of the watchers.
	viewers int
	stop    context.CancelFunc
	stopped chan struct{}

	mu   sync.Mutex
	last *view
}

// view is what a watcher has seen. One that is neither ready nor has an error is from before its first look.
type view struct {
	sight
	ready bool
	err   error
	// outdated is closed once there is a newer.
	outdated chan struct{}
}

func (ws *watchers) join(id string) (w *watcher, leave func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w = ws.byJob[id]; w == nil {
		ctx, stop := context.WithCancel(context.Background())
		w = &watcher{stop: stop, stopped: make(chan struct{}), last: &view{outdated: make(chan struct{})}}
		ws.byJob[id] = w
		go w.run(ctx, func() (sight, error) { return ws.look(ctx, id) })
	}
	w.viewers++
	return w, func() {
		ws.mu.Lock()
		w.viewers--
		last := w.viewers == 0
		if last {
			delete(ws.byJob, id)
		}
		ws.mu.Unlock()
		if last {
			w.stop()
			<-w.stopped
		}
	}
}

func (w *watcher) run(ctx context.Context, look func() (sight, error)) {
	defer close(w.stopped)
	for {
		seen, err := look()
		if before := w.view(); !before.ready || seen != before.sight || err != nil {
			w.mu.Lock()
			w.last = &view{seen, err == nil, err, make(chan struct{})}
			w.mu.Unlock()
			close(before.outdated)
		}
		pause := lookRunning
		if seen.State == store.Queued || err != nil {
			pause = lookWaiting
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (w *watcher) view() *view {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.last
}
