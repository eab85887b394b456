package jobs

import (
	"cmp"
	"context"
	"time"

	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	fleetPatience = 2 * time.Second
	// explainBatch is how many queued jobs are looked at in a second, and so bounds the Checks that then change.
	explainBatch = 500
	// gathering is how many times patience the workers get to connect to a node that has started.
	gathering   = 5
	explainLock = "explaining the queue"
)

// promise keeps a job next until it starts. Among several workers, later jobs start while it waits, and could cost it its turn for ever.
type promise struct {
	number int64
	made   time.Time
}

func (d *dispatcher) promise(l *line) *promise {
	p := d.promises[l.ID]
	if p == nil {
		d.promised++
		p = &promise{d.promised, time.Now()}
		d.promises[l.ID] = p
	}
	l.promised = p.number
	return p
}

// keepPromises follows a reading of the queue. Those of other nodes are known by what the jobs say that they wait for.
func (d *dispatcher) keepPromises(alone bool) {
	kept := map[string]*promise{}
	for _, l := range d.turns.lines {
		if !alone && (d.promises[l.ID] != nil || l.WaitsFor.IsRoom()) {
			kept[l.ID] = d.promise(l)
		}
	}
	d.promises = kept
}

// tellWants has the jobs that are next say what they lack. Among several workers each says so once, whatever each of them lacks later.
func (s *Service) tellWants(ctx context.Context, all []blocked, alone bool) error {
	d := &s.dispatcher
	var changes []store.WantChange
	for _, b := range all {
		switch {
		case !b.next:
		case alone && b.want != b.WaitsFor:
			d.stale = true // the others have lost what they said
			b.WaitsFor = b.want
			return s.store.SetWant(ctx, b.ID, b.want)
		case alone:
			return nil
		case time.Since(d.promise(b.line).made) >= d.patience && !b.WaitsFor.IsRoom():
			changes = append(changes, store.WantChange{Job: b.ID, From: b.WaitsFor, To: b.want})
			b.WaitsFor = b.want
		}
	}
	return s.store.ChangeWants(ctx, changes)
}

// explainer goes round the queue, and has each job that no worker could take say why.
type explainer struct {
	*Service
	started time.Time
	after   store.Contender
	// held is set while this node is the one that explains.
	held   context.Context
	unlock func()
	// unclaimedFor counts the passes in a row at which no other node was.
	unclaimedFor int
}

// explainQueue runs until ctx ends.
func (s *Service) explainQueue(ctx context.Context) {
	e := explainer{Service: s, started: time.Now(), unlock: func() {}}
	defer func() { e.unlock() }()
	for ok := true; ok; ok = sleep(ctx, s.dispatcher.patience/2) {
		s.rush.giveWay(ctx)
		if err := e.pass(ctx); err != nil && ctx.Err() == nil {
			s.log.WithError(err).Warn("queued jobs may not say why they wait")
		}
	}
}

func (e *explainer) pass(ctx context.Context) error {
	if err := e.learnWorkers(ctx); err != nil {
		return err
	}
	d, now := &e.dispatcher, time.Now()
	d.mu.Lock()
	workers, refusal := d.roster(), cmp.Or(d.refusals[:]...)
	d.mu.Unlock()
	if ours, err := e.ours(ctx, refusal != ""); !ours {
		return err
	}
	if refusal == "" && workers.connected(now) == 0 && now.Sub(e.started) < gathering*d.patience {
		return nil
	}
	jobs, err := e.store.Ready(ctx, e.after, explainBatch)
	if e.after = (store.Contender{}); len(jobs) == explainBatch {
		e.after = jobs[len(jobs)-1]
	}
	if err != nil {
		return err
	}
	var changes []store.WantChange
	wants := map[store.Contender]store.Want{}
	for _, job := range jobs {
		want, known := wants[job.Demand()]
		if refusal != "" {
			want = store.Paused(refusal)
		} else if !known {
			want = workers.stranded(workers.rate(demandOf(job)), now)
			wants[job.Demand()] = want
		}
		// Nodes that refuse for different reasons would overwrite each other.
		same := want == job.WaitsFor || (e.config.Fleet() && want.Kind() == job.WaitsFor.Kind())
		if !same && (want != "" || !job.WaitsFor.IsRoom()) {
			changes = append(changes, store.WantChange{Job: job.ID, From: job.WaitsFor, To: want})
		}
	}
	return e.store.ChangeWants(ctx, changes)
}

// ours reports whether this node is to explain. One that refuses claims does so only while no other is left that does not.
func (e *explainer) ours(ctx context.Context, refusing bool) (ok bool, err error) {
	if !e.config.Fleet() {
		return true, nil
	}
	if e.held == nil || e.held.Err() != nil {
		e.unlock()
		held, unlock, ok, err := e.store.TryLock(ctx, explainLock)
		if !ok {
			e.held, e.unclaimedFor = nil, 0
			return false, err
		}
		e.held, e.unlock = held, unlock
	}
	if !refusing {
		e.unclaimedFor = 0
		return true, nil
	}
	e.unlock()
	e.unclaimedFor++
	return e.unclaimedFor > gathering, nil
}
