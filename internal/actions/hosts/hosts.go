// Package hosts is where pools' runners go: the workers that a control node has, in its own process or at the end of a link.
package hosts

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Host is all that the controller asks of one worker.
type Host interface {
	// Prepare gets a pool's image and the runner program, which GitHub offers in scope. It is quick once it has them.
	Prepare(ctx context.Context, scope github.Scope, t runner.Terms) (terms.Offer, error)
	// Outdated says that GitHub has refused a version of the program.
	Outdated(version string)
	// Status does not wait.
	Status() Status
	// Reserve is as that of actions.Room.
	Reserve(r jobfile.Rights, spare bool) (_ Slot, lacks string)
}

// Slot is the room for one VM.
type Slot interface {
	// Boot is called at most once, with the secrets that the terms name. After an error nothing is left.
	Boot(context.Context, runner.Terms, credential.Set, event.Sink) (actions.Machine, error)
	Release()
}

// Status says which host to ask first. It promises nothing.
type Status struct {
	// Slots, CPUs and Memory are what is free, and AllMemory is what it has for all jobs.
	Slots, CPUs       int
	Memory, AllMemory units.Size
	// Wanted says that a native job is waiting for room there.
	Wanted   bool
	Draining bool
}

// Set is an actions.Room and a terms.Hosts.
type Set struct {
	secrets func(names []string) (credential.Set, error)

	mu      sync.Mutex
	members []*member
	// changed is closed and replaced when a member comes, goes or answers.
	changed chan struct{}
	// joined is closed and replaced when one comes.
	joined chan struct{}
	// waitedSince is when the first pool was prepared.
	waitedSince time.Time
}

type member struct {
	Host
	// worker returns it as it is now, since its labels can change.
	worker func() store.Worker
	life   context.Context //nolint:containedctx // its preparations outlast whoever asked for them
	asking sync.WaitGroup

	// These are under the Set's lock.
	pools  map[string]*readiness
	places int
	// refused has the versions of the program that it says GitHub has turned away.
	refused map[string]bool
	// shunned is until when others go first, as it has failed to boot or has refused what seemed to fit.
	shunned time.Time
}

// NewSet returns an empty one. secrets loads a pool's credentials.
func NewSet(secrets func(names []string) (credential.Set, error)) *Set {
	return &Set{secrets: secrets, changed: make(chan struct{}), joined: make(chan struct{})}
}

// Add offers a worker's host to the pools, until remove is called. The places that it has given outlast that.
func (s *Set) Add(worker func() store.Worker, h Host) (remove func()) {
	life, cancel := context.WithCancel(context.Background())
	m := &member{Host: h, worker: worker, life: life, pools: map[string]*readiness{}, refused: map[string]bool{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.members = append(s.members, m)
	announce(&s.changed)
	announce(&s.joined)
	return func() {
		s.mu.Lock()
		s.members = slices.DeleteFunc(s.members, func(other *member) bool { return other == m })
		announce(&s.changed)
		s.mu.Unlock()
		cancel()
		m.asking.Wait()
	}
}

// Joined returns a channel that is closed when the next worker is added.
func (s *Set) Joined() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.joined
}

func announce(c *chan struct{}) {
	close(*c)
	*c = make(chan struct{})
}

func (s *Set) all() []*member {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.members)
}

// about says which worker a sentence is about, unless that is the one in this process.
func (m *member) about(sentence string) string {
	if name := m.worker().Name; name != "" {
		return "on the worker " + name + ": " + sentence
	}
	return sentence
}
