package link

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/semaphore"

	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	// rosterEvery is how soon a revocation or a new label takes effect.
	rosterEvery = time.Second
	// rosterPause bounds the queries that strangers can cause.
	rosterPause = 25 * time.Millisecond
	// rosterWait is how long a new connection waits for the database, before it goes by what was last read.
	rosterWait = 2 * time.Second
	// rosterLife is how long that is believed. By then every lease has run out.
	rosterLife = 2 * store.LeaseTime

	// maxStreams and maxUnderWay bound one worker's connections, and the bytes of its requests that are being answered.
	maxStreams  = 16
	maxUnderWay = 32 << 20
)

var (
	errUnknown = Errorf(Unknown, "control knows no worker with this token; put the one that `firebreak workers add` printed in worker.token_file")
	errBlind   = Errorf(Unavailable, "control cannot check this worker, as its database does not answer")
)

func errRevoked(name string) error {
	return Errorf(Revoked, "the worker %s has been revoked; `firebreak workers rotate --restore %[1]s` lets it in again", name)
}

type peerKey struct{}

// peer is one stream of a worker's.
type peer struct {
	upgraded
	name, arch string
	// hash is that of the token that opened it, and nil for root on the socket.
	hash []byte
	*presence
	leave func()
}

func (p *peer) Close() error {
	p.leave()
	return p.upgraded.Close()
}

// presence is what the streams of one worker share.
type presence struct {
	memory *semaphore.Weighted
	peers  []*peer
	// reported is when its status was last stored.
	reported time.Time
}

// roster is this node's copy of the workers, so that no call waits for the database to know its caller.
type roster struct {
	db    *store.Store
	log   logrus.FieldLogger
	woken chan struct{}

	mu      sync.RWMutex
	byName  map[string]store.Identity
	byHash  map[string]string
	read    time.Time
	present map[string]*presence
	stopped bool
	// next is closed once a reading has ended that has not begun yet.
	next chan struct{}
}

func newRoster(db *store.Store, log logrus.FieldLogger) *roster {
	return &roster{db: db, log: log, woken: make(chan struct{}, 1), present: map[string]*presence{}, next: make(chan struct{})}
}

// keep reads the database for each new connection, and regularly while there is any.
func (r *roster) keep(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-r.woken:
			r.refresh(ctx)
			sleep(ctx, rosterPause)
		case <-time.After(rosterEvery):
			if len(r.peers()) > 0 {
				r.refresh(ctx)
			}
		}
	}
	r.mu.Lock()
	r.stopped = true
	r.mu.Unlock()
	for _, p := range r.peers() {
		_ = p.Close()
	}
}

func (r *roster) peers() (all []*peer) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, w := range r.present {
		all = append(all, w.peers...)
	}
	return all
}

func (r *roster) refresh(ctx context.Context) {
	r.mu.Lock()
	done := r.next
	r.next = make(chan struct{})
	r.mu.Unlock()
	defer close(done)
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	if all, err := r.db.Identities(ctx); err == nil {
		byName, byHash := map[string]store.Identity{}, map[string]string{}
		for _, id := range all {
			byName[id.Name], byHash[string(id.Hash)] = id, id.Name
		}
		r.mu.Lock()
		r.byName, r.byHash, r.read = byName, byHash, time.Now()
		r.mu.Unlock()
	}
	for _, p := range r.peers() {
		if _, err := r.vouch(p); err != nil {
			r.log.WithField("worker", p.name).WithError(err).Warn("a worker's connection is closed")
			go p.Close() // TLS says goodbye, which can wait for a peer that does not read
		}
	}
}

// refreshed reports whether the roster was read after this call began.
func (r *roster) refreshed(ctx context.Context) bool {
	began := time.Now()
	r.mu.RLock()
	next := r.next
	r.mu.RUnlock()
	select {
	case r.woken <- struct{}{}:
	default:
	}
	select {
	case <-next:
	case <-ctx.Done():
	case <-time.After(rosterWait):
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.read.After(began)
}

func (r *roster) named(name string) store.Identity {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byName[name]
}

// bearer returns the name of the worker that has a token.
func (r *roster) bearer(ctx context.Context, token string) (string, error) {
	if !strings.HasPrefix(token, TokenPrefix) {
		return "", errUnknown
	}
	fresh := r.refreshed(ctx)
	r.mu.RLock()
	defer r.mu.RUnlock()
	name, known := r.byHash[string(hashOf(token))]
	switch {
	case known:
		return name, nil
	case fresh:
		return "", errUnknown
	default:
		return "", errBlind
	}
}

// local lists the socket's worker when it first comes.
func (r *roster) local(ctx context.Context, name string) (string, error) {
	if r.refreshed(ctx) && r.named(name).Name == "" {
		if _, err := r.db.AddWorker(ctx, store.Identity{Name: name}); err != nil {
			return "", err
		}
		r.refreshed(ctx)
	}
	return name, nil
}

// vouch returns the worker of a stream as it is now, or why it is none any more.
func (r *roster) vouch(p *peer) (store.Worker, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	id, known := r.byName[p.name]
	switch {
	case !id.Revoked.IsZero():
		return store.Worker{}, errRevoked(p.name)
	case !known || time.Since(r.read) > rosterLife:
		return store.Worker{}, errBlind
	case p.hash != nil && !bytes.Equal(p.hash, id.Hash):
		return store.Worker{}, errUnknown
	}
	return store.Worker{Name: id.Name, Labels: id.Labels, Arch: p.arch}, nil
}

// enter counts a stream as its worker's, until it is closed.
func (r *roster) enter(p *peer) (store.Worker, error) {
	who, err := r.vouch(p)
	if err != nil {
		return who, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.presence = r.present[p.name]; p.presence == nil {
		p.presence = &presence{memory: semaphore.NewWeighted(maxUnderWay)}
		r.present[p.name] = p.presence
	}
	if r.stopped {
		return who, Errorf(Unavailable, "control is shutting down")
	} else if len(p.peers) >= maxStreams {
		return who, Errorf(Unavailable, "the worker %s already has %d connections to this node; give each host a token of its own", p.name, maxStreams)
	}
	p.peers = append(p.peers, p)
	p.leave = func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		p.peers = slices.DeleteFunc(p.peers, func(other *peer) bool { return other == p })
	}
	return who, nil
}

// mayReport keeps a worker from writing to the database as fast as it can.
func (r *roster) mayReport(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.present[name]
	if time.Since(w.reported) < time.Second {
		return false
	}
	w.reported = time.Now()
	return true
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
