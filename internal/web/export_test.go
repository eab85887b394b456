package web

import (
	"bytes"
	"context"
	"net/http"
	"runtime"
)

// HoldFile keeps everyone from a log or from events until release is called, as a long first reading would.
// It returns a function that counts the anonymous requests that are under way.
func HoldFile(h http.Handler, path string) (underWay func() int, release func()) {
	s, held, released := h.(*server), make(chan struct{}), make(chan struct{})
	hold := func() int64 {
		held <- struct{}{}
		<-released
		return 0
	}
	go func() {
		_ = s.indexes.with(context.Background(), path, func(*keptIndex) (int64, error) { return hold(), nil })
	}()
	go func() {
		_ = s.summaries.with(context.Background(), path, func(*keptSummary) (int64, error) { return hold(), nil })
	}()
	<-held
	<-held
	return func() int {
		q := s.anonymous.requests
		q.mu.Lock()
		defer q.mu.Unlock()
		return q.used
	}, func() { close(released) }
}

// HoldBacklog takes the anonymous callers' turn at large files.
func HoldBacklog(h http.Handler) (release func()) {
	backlog := h.(*server).anonymous.backlog
	backlog <- struct{}{}
	return func() { <-backlog }
}

// Waiting counts the goroutines that wait in a cache.
func Waiting() int { return within("(*cache[...]).with(") }

// InLine counts the goroutines that have a turn or wait for one.
func InLine() int { return within("web.turns.do(") }

// AwaitingControl counts the calls that wait for the gate to let them on.
func AwaitingControl() int { return within("(*call).stillAllowed(") }

func within(function string) int {
	stacks := make([]byte, 8<<20)
	return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte(function))
}

// Watchers counts them.
func Watchers(h http.Handler) int {
	ws := &h.(*server).watchers
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return len(ws.byJob)
}

// The bounds that tests fill.
const (
	MaxRequests, MaxRequestsEach, MaxKeptAlive = maxRequests, maxRequestsEach, maxKeptAlive
	SmallLog, FewEvents                        = smallLog, fewEvents
)
