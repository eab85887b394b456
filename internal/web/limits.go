package web

import (
	"context"
	"net/http"
	"runtime"
	"sync"
	"time"
)

// Each request, download and stream holds one of the listener's connections, which deliveries need too.
const (
	// These are for anonymous callers, and once more for the signed-in.
	maxRequests, maxRequestsEach   = 48, 24
	maxDownloads, maxDownloadsEach = 16, 4
	// maxArriving is for requests whose caller is not known yet, and maxKeptAlive for idle connections.
	maxArriving, maxKeptAlive = 64, 96
	forDeliveries             = 224
	besideStreams             = 2*(maxRequests+maxDownloads) + maxArriving + maxKeptAlive + forDeliveries

	bodyTime = 5 * time.Second
	// idleTime is no less than the listener's.
	idleTime = 35 * time.Second
	// maxWait is how long a request waits for its turn at slow work.
	maxWait = 10 * time.Second
)

// quota bounds what is in use at once, in all and for each user of it.
type quota struct {
	total, each int

	mu   sync.Mutex
	used int
	by   map[string]int
}

func newQuota(total, each int) *quota { return &quota{total: total, each: each, by: map[string]int{}} }

// take returns nil if there is no room.
func (q *quota) take(who string) (release func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used >= q.total || q.by[who] >= q.each {
		return nil
	}
	q.used, q.by[who] = q.used+1, q.by[who]+1
	return sync.OnceFunc(func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.used, q.by[who] = q.used-1, q.by[who]-1; q.by[who] == 0 {
			delete(q.by, who)
		}
	})
}

// turns has callers wait for one of a few places.
type turns chan struct{}

func (t turns) do(ctx context.Context, work func() error) error {
	select {
	case t <- struct{}{}:
		defer func() { <-t }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(maxWait):
		return errBusy
	}
}

// share is what one class of callers may use, so that neither can crowd out the other.
type share struct {
	requests, downloads, streams *quota
	// slow is for work that can take seconds, such as a search. backlog is for the first reading of a large file.
	slow, backlog turns
	// drawing is for making lines and JSON, which is quick but would take every processor if a crowd asked at once.
	drawing turns
}

func newShare(streams, streamsEach, slow int) *share {
	return &share{
		requests: newQuota(maxRequests, maxRequestsEach), downloads: newQuota(maxDownloads, maxDownloadsEach), streams: newQuota(streams, streamsEach),
		slow: make(turns, slow), backlog: make(turns, 1), drawing: make(turns, max(runtime.GOMAXPROCS(0)/4, 1)),
	}
}

// keptAlive has the connections that may be idle, by their remote address, with when they were last used.
type keptAlive struct {
	mu   sync.Mutex
	used map[string]time.Time
}

// allow reports whether a connection may stay open after its response.
func (k *keptAlive) allow(connection string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	if _, known := k.used[connection]; !known && len(k.used) >= maxKeptAlive {
		for other, last := range k.used {
			if now.Sub(last) > idleTime {
				delete(k.used, other)
			}
		}
		if len(k.used) >= maxKeptAlive {
			return false
		}
	}
	k.used[connection] = now
	return true
}

const (
	// A client must take minRate bytes a second, and may fall behind that by Options.Patience.
	minRate = 32 << 10
	// maxPiece is the most that is written under one deadline.
	maxPiece = 256 << 10
)

// paced takes the place of the listener's time limit on a whole response, which would cut off streams and large downloads.
// Only the time that is spent waiting for the client counts against it.
type paced struct {
	http.ResponseWriter
	patience, credit time.Duration
	// begun says that the status has been sent.
	begun bool
}

func (p *paced) Unwrap() http.ResponseWriter { return p.ResponseWriter }

func (p *paced) WriteHeader(status int) {
	p.begun = true
	p.ResponseWriter.WriteHeader(status)
}

func (p *paced) Write(data []byte) (written int, err error) {
	for p.begun = true; len(data) > written && err == nil; {
		piece := data[written:min(len(data), written+maxPiece)]
		err = p.wait(len(piece), func() error {
			n, err := p.ResponseWriter.Write(piece)
			written += n
			return err
		})
	}
	return written, err
}

// FlushError is what http.ResponseController calls.
func (p *paced) FlushError() error {
	return p.wait(0, http.NewResponseController(p.ResponseWriter).Flush)
}

func (p *paced) wait(size int, write func() error) error {
	start := time.Now()
	p.credit = min(p.credit+time.Duration(size)*time.Second/minRate, p.patience)
	_ = http.NewResponseController(p.ResponseWriter).SetWriteDeadline(start.Add(p.credit))
	err := write()
	p.credit -= time.Since(start)
	return err
}
