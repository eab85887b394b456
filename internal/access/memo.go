package access

import (
	"context"
	"maps"
	"sync"
	"time"
)

// memo remembers answers and failures for as long as each says, and asks one question at a time for a key.
type memo[K comparable, V any] struct {
	mu      sync.Mutex
	answers map[K]*answer[V]
	swept   time.Time
}

type answer[V any] struct {
	done  chan struct{}
	value V
	err   error
	// until is zero while the question is open.
	until time.Time
}

func (a *answer[V]) stale(now time.Time) bool { return !a.until.IsZero() && !now.Before(a.until) }

func (m *memo[K, V]) get(ctx context.Context, key K, clock func() time.Time, ask func(context.Context) (V, time.Duration, error)) (value V, err error) {
	m.mu.Lock()
	now := clock()
	if now.Sub(m.swept) > fresh {
		m.swept = now
		maps.DeleteFunc(m.answers, func(_ K, a *answer[V]) bool { return a.stale(now) })
	}
	if a := m.answers[key]; a != nil && !a.stale(now) {
		m.mu.Unlock()
		select {
		case <-a.done:
			return a.value, a.err
		case <-ctx.Done():
			return value, ctx.Err()
		}
	}
	if m.answers == nil {
		m.answers = map[K]*answer[V]{}
	}
	a := &answer[V]{done: make(chan struct{})}
	m.answers[key] = a
	m.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
	defer cancel()
	value, lasts, err := ask(ctx)
	if err != nil {
		now = clock()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	a.value, a.err, a.until = value, err, now.Add(lasts)
	close(a.done)
	return value, err
}
