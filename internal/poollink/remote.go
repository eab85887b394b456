package poollink

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/firebreak-ci/firebreak/internal/actions/hosts"
	"github.com/firebreak-ci/firebreak/internal/actions/runner"
	"github.com/firebreak-ci/firebreak/internal/actions/terms"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
)

const (
	// reserveTime is the longest that one worker can hold up the controller. After that it is not asked for restTime.
	reserveTime, restTime = time.Second, 5 * time.Second
	// quietTime without a status makes a worker one that is not asked at all.
	quietTime = 6 * time.Second
)

// Options are what control knows of a worker, and what it gives it.
type Options struct {
	// Arch is Go's name for the worker's architecture.
	Arch   string
	GitHub GitHub
	// Limits bound each runner's events.
	Limits jobfile.RecordLimits
}

// Remote is a worker as control sees it: a hosts.Host.
type Remote struct {
	o       Options
	pace    pace
	session *yamux.Session
	// life ends with the link, and its cause says why.
	life context.Context //nolint:containedctx // it is the link's, and no call's
	end  context.CancelCauseFunc

	mu     sync.Mutex
	status hosts.Status
	// heard is when the status came, and slow when a reservation last took too long.
	heard, slow time.Time
	// scope is where GitHub is asked for the program. It is zero until a pool has been prepared.
	scope github.Scope
}

// Attend serves a worker's stream until that is lost or ctx ends, closes it, and says why. It passes the
// Remote to join once the worker has spoken, and at the end calls what that has returned.
func Attend(ctx context.Context, conn io.ReadWriteCloser, o Options, join func(*Remote) (leave func())) error {
	return usualPace.attend(ctx, conn, o, join)
}

func (p pace) attend(ctx context.Context, conn io.ReadWriteCloser, o Options, join func(*Remote) (leave func())) error {
	session, err := yamux.Client(guest.Passive(conn), muxConfig())
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	r := &Remote{o: o, pace: p, session: session}
	r.life, r.end = context.WithCancelCause(ctx)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	spoke := make(chan struct{})
	mute := time.AfterFunc(p.silence, func() { r.end(errors.New("it never spoke")) })
	tasks.Go(func() { r.end(r.watch(&tasks, sync.OnceFunc(func() { close(spoke) }))) })
	select {
	case <-spoke:
		mute.Stop()
		tasks.Go(func() { r.end(r.answerQuestions()) })
		defer join(r)()
		<-r.life.Done()
	case <-r.life.Done():
		mute.Stop()
	}
	_ = session.Close()
	return r.lost(nil)
}

func (r *Remote) open(first opening, limit int64) (*conversation, error) {
	stream, err := r.session.OpenStream()
	if err != nil {
		return nil, err
	}
	c := &conversation{Stream: stream, limit: limit}
	if err := send(c, first); err != nil {
		c.abandon()
		return nil, err
	}
	return c, nil
}

func (r *Remote) watch(tasks *sync.WaitGroup, spoke func()) error {
	c, err := r.open(opening{Watch: true}, maxText)
	if err != nil {
		return err
	}
	tasks.Go(func() {
		for ok := true; ok; {
			ok = sleep(r.life, r.pace.beat) && send(c, beat{}) == nil
		}
	})
	for {
		status, err := hear[hosts.Status](c, r.pace.silence)
		if err != nil {
			return err
		}
		r.mu.Lock()
		r.status, r.heard = status, time.Now()
		r.mu.Unlock()
		spoke()
	}
}

// Status shows no room on a worker that does not answer.
func (r *Remote) Status() hosts.Status {
	status, _ := r.answering()
	return status
}

func (r *Remote) answering() (_ hosts.Status, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.life.Err() != nil || time.Since(r.heard) > quietTime || time.Since(r.slow) < restTime {
		return hosts.Status{Draining: r.status.Draining}, false
	}
	return r.status, true
}

// Prepare waits for as long as the link lasts, since an image can take long to build.
func (r *Remote) Prepare(ctx context.Context, scope github.Scope, t runner.Terms) (terms.Offer, error) {
	r.mu.Lock()
	r.scope = scope
	r.mu.Unlock()
	c, err := r.open(opening{Prepare: toWire(t)}, maxMessage)
	if err != nil {
		return terms.Offer{}, r.lost(err)
	}
	defer c.abandon()
	defer context.AfterFunc(ctx, c.abandon)()
	reply, err := receive[prepared](c)
	if err != nil {
		return terms.Offer{}, r.lost(err)
	}
	if err := reply.err(); err != nil {
		return terms.Offer{}, err
	}
	return checkOffer(reply.Offer)
}

// lost prefers why the link has ended to what that has led to.
func (r *Remote) lost(err error) error {
	if cause := context.Cause(r.life); cause != nil {
		err = cause
	}
	if errors.Is(err, io.EOF) || errors.Is(err, yamux.ErrSessionShutdown) || errors.Is(err, context.Canceled) {
		return errClosed
	}
	return err
}

// Outdated does not wait.
func (r *Remote) Outdated(version string) {
	go func() {
		if c, err := r.open(opening{Outdated: version}, 0); err == nil {
			_ = c.Close()
		}
	}()
}

// Reserve waits for at most reserveTime.
func (r *Remote) Reserve(rights jobfile.Rights, spare bool) (_ hosts.Slot, lacks string) {
	const mute = "it does not answer"
	if _, ok := r.answering(); !ok {
		return nil, mute
	}
	ctx, cancel := context.WithTimeout(r.life, reserveTime)
	defer cancel()
	s := r.newSlot(reservation{jobfile.Rights{CPUs: rights.CPUs, Memory: rights.Memory, Disk: rights.Disk}, spare})
	refusal, err := s.await(ctx, reserved)
	if err == nil && refusal.Error == "" {
		return s, ""
	}
	if s.giveUp(errReleased); err == nil {
		return nil, inert(refusal.Error)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.slow = time.Now()
	return nil, mute
}
