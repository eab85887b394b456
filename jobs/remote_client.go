package jobs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/actions/hosts"
	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/poollink"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	// retryPause is the wait after a call that may yet succeed.
	retryPause = 250 * time.Millisecond
	// renewTime leaves a lease several tries.
	renewTime = 6 * time.Second
	// recallTime is how long other nodes wait for one that may have granted a job. After that, it takes the job back.
	recallTime = 3 * time.Second
	// reportTime ends the tries to send a batch of events, or an outcome, to a node that renews the lease and yet does not take them.
	reportTime = 4 * store.LeaseTime
)

// remote is a control that is in other processes.
type remote struct {
	client   *link.Client
	config   *config.Config
	machines machines

	leases sync.Map // store.Lease to *remoteLease
	hints  chan []machine.Shape
	// listening starts the calls that wait for hints, which last as long as the first caller of expected.
	listening sync.Once
}

// remoteLease is a worker's side of one.
type remoteLease struct {
	lease link.Lease
	// node has granted it, and is the only one that knows of it.
	node *link.Node
	// ctx ends, with store.ErrStale, once the lease has run out or been refused. That ends every call about it.
	ctx    context.Context
	end    context.CancelCauseFunc
	expiry *time.Timer
	queue  eventQueue

	mu sync.Mutex
	// finishing says that a stale lease may be that of a job that has finished, and finished that it is.
	finishing, finished bool
}

func newRemote(client *link.Client, c *config.Config, m machines) *remote {
	return &remote{client: client, config: c, machines: m, hints: make(chan []machine.Shape)}
}

// newWorker returns one whose jobs' records take no room on its own disk.
func (r *remote) newWorker(log *logrus.Entry) *worker {
	return &worker{control: r, machines: r.machines, slots: r.config.Jobs.MaxRunning, log: log}
}

// WorkFor runs the jobs and runners that it gets from the client's control nodes on host. It takes none once admitting has ended,
// and returns when none is left. The end of ctx interrupts them, which puts them back into the queue, and must end admitting too.
func WorkFor(ctx, admitting context.Context, client *link.Client, host *machine.Host, log *logrus.Entry) {
	programs := new(poollink.Programs)
	keeper := program.NewKeeper(host.Config, programs, log)
	defer keeper.Close()
	newRemote(client, host.Config, realMachines{host}).workWithPools(ctx, admitting, hosts.Machines{Host: host, Programs: keeper}, programs, log)
}

func (r *remote) claim(ctx context.Context, free room) (assignment, error) {
	cpus, memory, err := r.machines.Capacity()
	if err != nil {
		return assignment{}, err
	}
	patient, cancel := context.WithTimeout(ctx, claimWait)
	defer cancel()
	node := r.client.Next(patient)
	if node == nil {
		return assignment{}, store.ErrNoJob // the client says why
	}
	c := link.Claim{
		ID: rand.Text(), Capacity: link.Capacity{CPUs: cpus, Memory: memory},
		Free: link.Room{Busy: free.busy, Slots: free.slots, CPUs: free.cpus, Memory: free.memory, Disk: free.disk},
	}
	patient, cancel = context.WithTimeout(ctx, 2*longestClaim)
	defer cancel()
	given, err := link.ClaimRoute.Call(patient, node, c)
	if err != nil && !errors.As(err, new(*link.Error)) {
		given, err = recall(ctx, node, c.ID)
	}
	switch {
	case link.CodeOf(err) == link.NoRoom:
		return assignment{}, errNoRoom
	case err != nil:
		return assignment{}, err
	}
	return r.accept(node, given)
}

// recall asks what became of a claim that was cut short, by the worker or by the network.
func recall(ctx context.Context, node *link.Node, id string) (given link.Assignment, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recallTime)
	defer cancel()
	err = persist(ctx, func() (err error) {
		given, err = link.RecallRoute.Call(ctx, node, link.Recall{ID: id})
		return err
	})
	return given, err
}

func (r *remote) accept(node *link.Node, given link.Assignment) (assignment, error) {
	secrets, err := given.Credentials.Unpack()
	if err != nil {
		return assignment{}, err
	}
	a := assignment{lease: store.Lease(given.Lease), spec: given.Spec, commit: given.Commit}
	a.spec.Cache.Scope, a.spec.Credentials = given.CacheScope, secrets.Names()
	a.spec.Handed = &jobfile.Handed{Credentials: secrets, Ceiling: given.Ceiling, GitHub: given.GitHub, Limits: given.Limits}
	l := &remoteLease{lease: given.Lease, node: node}
	l.ctx, l.end = context.WithCancelCause(context.Background())
	l.expiry = time.AfterFunc(store.LeaseTime, func() { l.end(fmt.Errorf("%w: control at %s has not renewed it", store.ErrStale, node.URL)) })
	l.queue.open(l)
	r.leases.Store(a.lease, l)
	return a, nil
}

func (r *remote) held(lease store.Lease) (*remoteLease, error) {
	l, known := r.leases.Load(lease)
	if !known {
		return nil, store.ErrStale
	}
	return l.(*remoteLease), context.Cause(l.(*remoteLease).ctx)
}

// persist repeats a call for as long as it may yet succeed.
func persist(ctx context.Context, call func() error) error {
	for {
		if err := call(); !link.Passing(err) || !sleep(ctx, retryPause) {
			return err
		}
	}
}

// persist gives up with ctx, or with the lease.
func (l *remoteLease) persist(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	err := persist(ctx, func() error { return call(ctx) })
	if err == nil {
		return nil
	}
	return cmp.Or(context.Cause(l.ctx), err)
}

func (r *remote) expected(ctx context.Context) ([]machine.Shape, error) {
	r.listening.Do(func() {
		for _, url := range r.client.URLs() {
			go r.listen(ctx, r.client.Node(url))
		}
	})
	select {
	case shapes := <-r.hints:
		return shapes, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// listen passes on a node's hints. Only the node that plans a commit knows what it expects.
func (r *remote) listen(ctx context.Context, node *link.Node) {
	for ctx.Err() == nil {
		expected, _ := link.ExpectedRoute.Call(ctx, node, link.None{})
		if len(expected) == 0 {
			sleep(ctx, retryPause)
			continue
		}
		var shapes []machine.Shape
		for _, s := range expected {
			shapes = append(shapes, machine.Shape{Image: s.Image, CPUs: s.CPUs, Memory: s.Memory, Disk: s.Disk, Cache: s.Cache})
		}
		select {
		case r.hints <- shapes:
		case <-ctx.Done():
		}
	}
}

func (r *remote) renew(ctx context.Context, lease store.Lease) (cancel bool, err error) {
	l, err := r.held(lease)
	if err != nil {
		return false, err
	}
	ctx, stop := context.WithTimeout(ctx, renewTime)
	defer stop()
	defer context.AfterFunc(l.ctx, stop)()
	asked := time.Now()
	renewal, err := link.RenewRoute.Call(ctx, l.node, l.lease)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch stale := errors.Is(err, store.ErrStale); {
	case err == nil && !l.finished:
		l.expiry.Reset(store.LeaseTime - time.Since(asked))
	case stale && l.finishing:
		return false, nil // the call has still told control to keep the record open
	case stale:
		l.end(err)
	}
	return renewal.Cancel, cmp.Or(context.Cause(l.ctx), err)
}

func (r *remote) source(ctx context.Context, lease store.Lease, w io.Writer) error {
	l, err := r.held(lease)
	if err != nil {
		return err
	}
	to := &resumed{to: w, sent: sha256.New()}
	return l.persist(ctx, func(ctx context.Context) error {
		to.behind, to.again = to.size, sha256.New()
		err := link.SourceRoute.Call(ctx, l.node, l.lease, to)
		if err == nil && to.behind > 0 {
			return errOtherPack
		}
		return err
	})
}

var errOtherPack = link.Errorf(link.Failed, "the connection to control was lost, and the source came in another order the second time")

// resumed passes on each byte of a stream once, however often that starts over. Git may not make the same pack twice, so it checks.
type resumed struct {
	to          io.Writer
	sent, again hash.Hash
	// behind is how many of the size that were passed on have yet to come again.
	size, behind int64
}

func (r *resumed) Write(p []byte) (int, error) {
	old := min(r.behind, int64(len(p)))
	r.again.Write(p[:old])
	if r.behind -= old; old > 0 && r.behind == 0 && !bytes.Equal(r.again.Sum(nil), r.sent.Sum(nil)) {
		return 0, errOtherPack
	}
	if fresh := p[old:]; len(fresh) > 0 {
		if _, err := r.to.Write(fresh); err != nil {
			return 0, errors.Join(err, link.Errorf(link.Failed, "the source's reader has gone"))
		}
		r.sent.Write(fresh)
		r.size += int64(len(fresh))
	}
	return len(p), nil
}

func (r *remote) events(ctx context.Context, lease store.Lease, events ...event.Event) error {
	l, err := r.held(lease)
	if err != nil {
		return err
	}
	return l.queue.add(ctx, r.config.Egress, events)
}

// finish returns store.ErrStale if it fails, as it has then tried for as long as the lease lasted.
func (r *remote) finish(ctx context.Context, lease store.Lease, outcome event.Outcome) error {
	l, err := r.held(lease)
	if err != nil {
		return err
	}
	count, err := l.queue.close(ctx)
	if err != nil && outcome.Conclusion == event.Success {
		outcome = unrecordedOutcome(err)
	}
	outcome.Message = text.Head(outcome.Message, link.MaxMessage/4) // JSON may spell a byte with three
	l.mu.Lock()
	l.finishing = true
	l.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, reportTime)
	defer cancel()
	err = l.persist(ctx, func(ctx context.Context) error {
		_, err := link.FinishRoute.Call(ctx, l.node, link.Finish{Lease: l.lease, Events: count, Outcome: outcome})
		return err
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.finished = err == nil; l.finished {
		l.expiry.Stop()
		return nil
	}
	return fmt.Errorf("%w: %w", store.ErrStale, err)
}

func (r *remote) release(ctx context.Context, lease store.Lease, teardown event.Teardown) error {
	l, err := r.held(lease)
	if l == nil {
		return err
	}
	defer func() {
		l.expiry.Stop()
		l.end(store.ErrStale)
		r.leases.Delete(lease)
	}()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, store.LeaseTime)
	defer cancel()
	teardown.Error = text.Head(teardown.Error, link.MaxMessage/4)
	return l.persist(ctx, func(ctx context.Context) error {
		_, err := link.ReleaseRoute.Call(ctx, l.node, link.Release{Lease: l.lease, Teardown: teardown})
		return err
	})
}
