package store

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/database"
)

const (
	// dutyPoll is how soon a duty that one node has dropped is taken up by another.
	dutyPoll = 500 * time.Millisecond
	// lockPoll is the same for any other lock.
	lockPoll = 20 * time.Millisecond
	// returnGrace is how long other nodes get to connect again, after this one has had to.
	returnGrace = 5 * time.Second
)

// Node is the random id of this daemon. It is empty for a command.
func (s *Store) Node() string { return s.node }

func nodeLock(node string) string { return "node " + node }

// NodeAlive reports whether the daemon with this id is connected to the database.
// Just after the database has been away, every node counts as alive.
func (s *Store) NodeAlive(ctx context.Context, node string) (bool, error) {
	if node == "" || node == s.node || !s.postgres {
		return node != "" && node == s.node, nil
	}
	if present, err := database.Present(ctx, s.reader, nodeLock(node)); err != nil || present {
		return present, err
	}
	_, returned, ok := s.session.Steady()
	return !ok || s.now().Sub(returned) < returnGrace, nil
}

// Duty is work that only one node may do at a time.
type Duty string

// Alone runs fn while this node has the duty. If that is lost, fn's context ends, and fn is run again once
// the duty is back. Alone returns when ctx has ended, or when fn has returned of its own accord.
func (s *Store) Alone(ctx context.Context, duty Duty, fn func(context.Context)) {
	for lost := true; lost; {
		held, unlock, err := s.waitFor(ctx, "duty "+string(duty), dutyPoll)
		if err != nil {
			return
		}
		func() {
			defer unlock()
			fn(held)
			lost = held.Err() != nil
		}()
	}
}

// TryLock takes a lock unless someone has it: in a fleet anyone, and on SQLite anyone with this Store.
// The context held ends with ctx, when the lock is lost, and at unlock.
func (s *Store) TryLock(ctx context.Context, name string) (held context.Context, unlock func(), ok bool, err error) {
	held, unlock, _, err = s.tryLock(ctx, "lock "+name)
	return held, unlock, held != nil, err
}

// Lock is TryLock that waits, for the database too. It fails only when ctx ends.
func (s *Store) Lock(ctx context.Context, name string) (held context.Context, unlock func(), err error) {
	return s.waitFor(ctx, "lock "+name, lockPoll)
}

func (s *Store) waitFor(ctx context.Context, name string, poll time.Duration) (context.Context, func(), error) {
	for {
		held, unlock, freed, err := s.tryLock(ctx, name)
		if held != nil {
			return held, unlock, nil
		}
		var again <-chan time.Time
		if freed == nil {
			again = time.After(poll/2 + rand.N(poll))
		}
		select {
		case <-ctx.Done():
			if errors.Is(err, ctx.Err()) {
				return nil, nil, err
			}
			return nil, nil, errors.Join(ctx.Err(), err)
		case <-freed:
		case <-again:
		}
	}
}

// tryLock returns no context if it fails. If the holder is in this process, freed is closed when it lets go.
func (s *Store) tryLock(ctx context.Context, name string) (held context.Context, unlock func(), freed <-chan struct{}, err error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, nil, err
	}
	s.locksMu.Lock()
	freed, taken := s.locks[name]
	if !taken {
		s.locks[name] = make(chan struct{})
	}
	s.locksMu.Unlock()
	if taken {
		return nil, nil, freed, nil
	}
	free := func() {
		s.locksMu.Lock()
		defer s.locksMu.Unlock()
		close(s.locks[name])
		delete(s.locks, name)
	}
	var release func()
	if s.postgres {
		held, release, _, err = s.session.TryLock(ctx, name)
	} else {
		own, cancel := context.WithCancel(ctx)
		held, release = own, cancel
	}
	if held == nil {
		free()
		return nil, nil, nil, err
	}
	return held, sync.OnceFunc(func() { release(); free() }), nil, nil
}
