package jobs

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	// A queue of up to smallQueue lines is read again after every change. A larger one rests for
	// restPerLine in between, up to longestRest, so that reading it takes a small share of the time.
	smallQueue  = 64
	restPerLine = time.Millisecond
	longestRest = 2 * time.Second
	// missRest is the least rest after a job could not be claimed.
	missRest = 10 * time.Millisecond
	// readAheadJobs is how many jobs of a line are read at once, when its first has gone.
	readAheadJobs = 16
)

// dispatcher is where a node's claims wait. While any does, one goroutine reads the queue for all of them.
type dispatcher struct {
	woken chan struct{}
	// patience is how long a job of a fleet waits before it says what for, as another node may be about to start it.
	patience time.Duration

	mu      sync.Mutex
	claims  []*waitingClaim
	running bool
	// refusals has why no job is to start. It changes under Service.claiming too.
	refusals [bars]string
	// members has the workers by name, and changes counts what could give a job other workers.
	members map[string]*member
	changes int
	// own is the worker in this process.
	own   store.Worker
	hints map[string]chan []machine.Shape

	// The rest belongs to the goroutine.
	turns turns
	// read is when turns last saw the database, and stale says that it has changed since.
	read  time.Time
	rest  time.Duration
	stale bool
	// reads counts those times, and changesSeen is changes as the round began.
	reads, changesSeen int
	// promises has, by job, those that stay next until they start.
	promises map[string]*promise
	promised int64
}

func (d *dispatcher) init(c *config.Config) {
	d.woken, d.patience = make(chan struct{}, 1), fleetPatience
	d.members, d.hints = map[string]*member{}, map[string]chan []machine.Shape{}
	d.own = store.Worker{Arch: string(jobfile.HostArch), Labels: c.Worker.Labels}
}

// measureOwn learns the size of the worker in this process.
func (d *dispatcher) measureOwn(m machines) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if cpus, memory, err := m.Capacity(); err == nil {
		d.own.CPUs, d.own.Memory = cpus, memory
	}
}

func (d *dispatcher) ownWorker() store.Worker {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.own
}

// waitingClaim is a claim that has not been answered. The dispatcher's lock guards it.
type waitingClaim struct {
	who  store.Worker
	free room
	// answer is the latest, and final once done is closed.
	answer answer
	done   chan struct{}
	// tried says that it has been through a round, and busy that it is in one. One that is leaving is answered after that.
	tried, busy, leaving bool
	// settled is the state of the queue and the workers in which it had no hope. It is not tried again in the same.
	settled int
}

type answer struct {
	attempt *attempt
	err     error
}

// await returns after at least one look at the queue, and not in the middle of another.
func (s *Service) await(ctx context.Context, who store.Worker, free room) answer {
	d := &s.dispatcher
	c := &waitingClaim{who: who, free: free, answer: answer{err: store.ErrNoJob}, done: make(chan struct{})}
	d.mu.Lock()
	for _, older := range slices.Clone(d.claims) {
		if older.who.Name == who.Name {
			// Both would count the same room.
			older.tried = true
			d.leave(older)
		}
	}
	d.claims = append(d.claims, c)
	d.meet(who).free = free
	if !d.running {
		d.running = true
		go s.dispatch(context.Background()) // it serves every claim, and ends with the last
	}
	d.mu.Unlock()
	d.wake()

	select {
	case <-c.done:
		return c.answer
	case <-ctx.Done():
	case <-time.After(s.claimWait):
	}
	d.mu.Lock()
	d.leave(c)
	d.mu.Unlock()
	<-c.done
	return c.answer
}

func (d *dispatcher) wake() {
	select {
	case d.woken <- struct{}{}:
	default:
	}
}

// leave answers a claim as soon as it can be.
func (d *dispatcher) leave(c *waitingClaim) {
	if c.leaving = true; c.busy || !c.tried {
		return
	}
	if i := slices.Index(d.claims, c); i >= 0 {
		d.claims = slices.Delete(d.claims, i, i+1)
		close(c.done)
	}
	if len(d.claims) == 0 {
		d.wake()
	}
}

// meet notes that a worker is claiming.
func (d *dispatcher) meet(who store.Worker) *member {
	m, now := d.know(who), time.Now()
	if !m.claiming(now) {
		d.changes++
	}
	m.claimed = now
	return m
}

func (d *dispatcher) know(w store.Worker) *member {
	m := d.members[w.Name]
	if m == nil {
		m = &member{}
		d.members[w.Name] = m
	} else if m.Arch == w.Arch && m.CPUs == w.CPUs && m.Memory == w.Memory && slices.Equal(m.Labels, w.Labels) {
		return m
	}
	m.Worker = w
	d.changes++
	return m
}

// roster runs under the lock.
func (d *dispatcher) roster() roster {
	for _, c := range d.claims {
		d.meet(c.who)
	}
	all := make(roster, 0, len(d.members))
	for m := range maps.Values(d.members) {
		all = append(all, *m)
	}
	return all
}

// bar is one of the things that can keep jobs from starting, whatever the others say.
type bar int

const (
	mainBar bar = iota
	diskBar
	bars
)

// refuseClaims starts no job on this node from its return on, and has queued ones say why. An empty reason lifts that.
// The reason is shown on Checks, as in "no job starts for now: the runner's disk is full", so it must be one of a few, and name no path.
func (s *Service) refuseClaims(why string) { s.refuseClaimsAt(mainBar, why) }

func (s *Service) refuseClaimsAt(b bar, why string) {
	s.claiming.Lock()
	defer s.claiming.Unlock()
	d := &s.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.refusals[b] != why {
		d.refusals[b] = why
		d.changes++
		d.wake()
	}
}

func (d *dispatcher) refused() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return cmp.Or(d.refusals[:]...)
}

// dispatch runs rounds until no claim is left.
func (s *Service) dispatch(ctx context.Context) {
	d := &s.dispatcher
	for {
		claims, workers := d.begin()
		if claims == nil {
			return
		}
		again := s.round(ctx, claims, workers)
		d.end(claims)
		if again {
			continue
		}
		changed, rested := s.store.QueueChanged(), (<-chan time.Time)(nil)
		if d.stale && d.refused() == "" {
			changed, rested = nil, time.After(d.rest-time.Since(d.read))
		}
		select {
		case <-d.woken:
		case <-rested:
		case <-changed:
			d.stale = true
		}
	}
}

// begin takes the waiting claims into a round. If there is none, the goroutine must end.
func (d *dispatcher) begin() (claims []*waitingClaim, workers roster) {
	d.mu.Lock()
	defer d.mu.Unlock()
	select {
	case <-d.woken:
	default:
	}
	if d.running = len(d.claims) > 0; !d.running {
		return nil, nil
	}
	for _, c := range d.claims {
		c.busy = true
	}
	workers = d.roster()
	d.changesSeen = d.changes
	return slices.Clone(d.claims), workers
}

func (d *dispatcher) end(claims []*waitingClaim) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range claims {
		if c.busy, c.tried = false, true; c.leaving || !c.answer.waits() {
			d.leave(c)
		}
	}
}
