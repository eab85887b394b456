package jobs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	// longestClaim and longestHint bound how long those calls wait for something to say.
	longestClaim, longestHint = 5 * time.Second, 20 * time.Second
	// storeTime bounds work in the database that goes on although its caller has left.
	storeTime = 20 * time.Second
	// maxClaimID is far above what a worker makes.
	maxClaimID = 64
)

// desk is control's side of the link. It knows which worker holds which lease, and lets no other near it.
type desk struct {
	*Service
	server *link.Server
	// pickupTime is how long a job waits for its worker's first word.
	pickupTime time.Duration

	mu       sync.Mutex
	accounts map[string]*account
}

// account is one worker's.
type account struct {
	// claiming is held during a claim or a recall, so that the bound on leases holds. It guards the two below.
	claiming chan struct{}
	// last is the id of the latest of those, and answer the error that it ended with.
	last   string
	answer error
	// held is guarded by the desk's lock.
	held map[store.Lease]*holding
}

// ServeWorkers has server answer workers' calls about jobs. Until ctx ends, watch takes back the leases that they have lost.
func (s *Service) ServeWorkers(server *link.Server) (watch func(ctx context.Context)) {
	s.servePools(server)
	return s.newDesk(server).watch
}

func (s *Service) newDesk(server *link.Server) *desk {
	d := &desk{Service: s, server: server, pickupTime: store.LeaseTime / 2, accounts: map[string]*account{}}
	link.ClaimRoute.Serve(server, d.answerClaim)
	link.RecallRoute.Serve(server, d.answerRecall)
	link.ExpectedRoute.Serve(server, d.answerExpected)
	link.RenewRoute.Serve(server, d.answerRenew)
	link.SourceRoute.Serve(server, d.answerSource)
	link.EventsRoute.Serve(server, d.answerEvents)
	link.FinishRoute.Serve(server, d.answerFinish)
	link.ReleaseRoute.Serve(server, d.answerRelease)
	return d
}

// turnOf waits for the worker's last claim to end.
func (d *desk) turnOf(ctx context.Context, worker, claim string) (_ *account, done func(), err error) {
	if claim == "" || len(claim) > maxClaimID {
		return nil, nil, link.Errorf(link.Refused, "a claim needs an id of up to %d bytes", maxClaimID)
	}
	d.mu.Lock()
	a := d.accounts[worker]
	if a == nil {
		a = &account{claiming: make(chan struct{}, 1), held: map[store.Lease]*holding{}}
		d.accounts[worker] = a
	}
	d.mu.Unlock()
	select {
	case a.claiming <- struct{}{}:
		return a, func() { <-a.claiming }, nil
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
}

// spare returns how many more leases a worker may have. A job that has finished makes room before its record is closed.
func (d *desk) spare(a *account) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	var running, open int
	for _, h := range a.held {
		if h.stage < heldFinished {
			running++
		}
		if h.stage < heldReleased {
			open++
		}
	}
	most := d.config.Jobs.MaxRunning
	return min(most-running, 2*most-open)
}

func (d *desk) answerClaim(ctx context.Context, who store.Worker, c link.Claim) (_ link.Assignment, err error) {
	account, done, err := d.turnOf(ctx, who.Name, c.ID)
	if err != nil {
		return link.Assignment{}, err
	}
	defer done()
	if account.last == c.ID {
		return link.Assignment{}, store.ErrNoJob // its recall has overtaken it
	}
	defer func() { account.last, account.answer = c.ID, err }()
	who.CPUs, who.Memory = c.Capacity.CPUs, c.Capacity.Memory
	free := room{busy: c.Free.Busy, slots: c.Free.Slots, cpus: c.Free.CPUs, memory: c.Free.Memory, disk: c.Free.Disk}
	if d.spare(account) <= 0 {
		free.busy, free.slots = true, 0
	}
	patient, cancel := context.WithTimeout(ctx, longestClaim)
	defer cancel()
	a, err := d.claimFor(patient, who, free)
	if errors.Is(err, errNoRoom) {
		return link.Assignment{}, link.Errorf(link.NoRoom, "%v", err)
	} else if err != nil {
		return link.Assignment{}, err
	}
	return d.hand(ctx, account, who.Name, c.ID, a)
}

// hand reads the job's secrets, and makes the lease the worker's.
func (d *desk) hand(ctx context.Context, account *account, worker, claim string, a assignment) (link.Assignment, error) {
	attempt, err := d.attempt(a.lease)
	if err != nil {
		return link.Assignment{}, store.ErrNoJob
	}
	c := d.config.Now()
	secrets, err := c.Credentials.Load(a.spec.Credentials)
	if err != nil {
		d.takeBack(ctx, attempt, event.Fault(event.CauseSetup, err.Error()), &event.Teardown{Confirmed: true})
		return link.Assignment{}, store.ErrNoJob
	}
	given := link.Assignment{
		Lease: link.Lease(a.lease), Commit: a.commit, Spec: a.spec, CacheScope: a.spec.Cache.Scope,
		Credentials: link.Pack(secrets), Ceiling: c.Egress.Ceiling, GitHub: c.GitHub.URL, Limits: c.Limits.Record(),
	}
	h := newHolding(attempt, worker, claim, given)
	d.mu.Lock()
	defer d.mu.Unlock()
	account.held[a.lease] = h
	return given, nil
}

func (d *desk) answerRecall(ctx context.Context, who store.Worker, r link.Recall) (link.Assignment, error) {
	account, done, err := d.turnOf(ctx, who.Name, r.ID)
	if err != nil {
		return link.Assignment{}, err
	}
	defer done()
	if account.last != r.ID {
		account.last, account.answer = r.ID, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, h := range account.held {
		if h.claim == r.ID && h.stage == heldOffered && h.ctx.Err() == nil {
			return *h.offer, nil
		}
	}
	return link.Assignment{}, cmp.Or(account.answer, store.ErrNoJob)
}

func (d *desk) answerExpected(ctx context.Context, who store.Worker, _ link.None) (shapes []link.Shape, err error) {
	ctx, cancel := context.WithTimeout(ctx, longestHint)
	defer cancel()
	expected, _ := d.expectedFor(ctx, who) // it fails only by waiting in vain
	for _, s := range expected {
		shapes = append(shapes, link.Shape{Image: s.Image, CPUs: s.CPUs, Memory: s.Memory, Disk: s.Disk, Cache: s.Cache})
	}
	return shapes, nil
}

// holding is the one way from a worker's request to a job. It refuses a lease that has gone further than a stage.
func (d *desk) holding(who store.Worker, l link.Lease, until stage) (*holding, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var h *holding
	if account := d.accounts[who.Name]; account != nil {
		h = account.held[store.Lease(l)]
	}
	if h == nil || d.lost(h) {
		return nil, store.ErrStale
	}
	h.heard.set(time.Now())
	if h.offer, h.stage = nil, max(h.stage, heldRunning); h.stage > until {
		return nil, store.ErrStale
	}
	return h, nil
}

// lost runs under the desk's lock. A lease that has run out is lost at once, however long the database takes to notice.
func (d *desk) lost(h *holding) bool {
	if h.stage == heldReleased {
		return false
	}
	_, closed := d.attempt(h.lease())
	return closed != nil || h.ctx.Err() != nil || time.Now().After(h.latest) || (h.stage < heldFinished && h.renewed.since(h.claimed) > d.leaseTime)
}

func (d *desk) advance(h *holding, to stage) {
	d.mu.Lock()
	defer d.mu.Unlock()
	h.stage = max(h.stage, to)
}

func (d *desk) stageOf(h *holding) stage {
	d.mu.Lock()
	defer d.mu.Unlock()
	return h.stage
}

func detached(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), storeTime)
}

func (d *desk) answerRenew(ctx context.Context, who store.Worker, l link.Lease) (link.Renewal, error) {
	h, err := d.holding(who, l, heldFinishing)
	if err != nil {
		return link.Renewal{}, err
	}
	ctx, cancel := detached(ctx)
	defer cancel()
	cancelled, err := d.renew(ctx, h.lease())
	return link.Renewal{Cancel: cancelled}, err
}

func (d *desk) answerSource(ctx context.Context, who store.Worker, l link.Lease, w io.Writer, abort func()) error {
	h, err := d.holding(who, l, heldRunning)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.needsSource, func() {
		cancel()
		abort()
	})()
	select {
	case h.packing <- struct{}{}:
		defer func() { <-h.packing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err = d.source(ctx, h.lease(), w); link.Passing(err) && ctx.Err() == nil {
		return link.Errorf(link.Failed, "%v", err) // git would say the same again
	}
	return err
}

func (d *desk) holdings() (all []*holding) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, account := range d.accounts {
		all = slices.AppendSeq(all, maps.Values(account.held))
	}
	return all
}
