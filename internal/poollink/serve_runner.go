package poollink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/actions"
	"github.com/firebreak-ci/firebreak/internal/actions/hosts"
	"github.com/firebreak-ci/firebreak/internal/event"
)

// A post is a worker's end of one runner's conversation.
type post struct {
	*conversation
	// lost is closed when control can be heard no more.
	lost <-chan struct{}

	// inOrder is held while an event joins unanswered and is sent, since the answers come in that order.
	inOrder    sync.Mutex
	mu         sync.Mutex
	unanswered []chan result
}

// emit is the VM's sink. It returns once control has the event on the record.
func (p *post) emit(e event.Event) error {
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	answer := make(chan result, 1)
	p.inOrder.Lock()
	p.mu.Lock()
	p.unanswered = append(p.unanswered, answer)
	p.mu.Unlock()
	if err = send(p.conversation, report{Event: data}); err != nil {
		p.abandon() // or this event would take the next one's answer
	}
	p.inOrder.Unlock()
	if err == nil {
		select {
		case r := <-answer:
			return r.err()
		case <-p.lost:
		}
	}
	return errors.New("the link to control was lost")
}

// listen passes on the orders, of which each kind comes once.
func (p *post) listen(orders chan<- order) {
	for {
		o, err := receive[order](p.conversation)
		if err != nil {
			return
		}
		if o.Recorded == nil {
			select {
			case orders <- o:
				continue
			default:
				return
			}
		}
		p.mu.Lock()
		if len(p.unanswered) > 0 {
			p.unanswered[0] <- *o.Recorded
			p.unanswered = p.unanswered[1:]
		}
		p.mu.Unlock()
	}
}

func (p *post) done(what step, err error) {
	_ = send(p.conversation, report{Done: what, result: resultOf(err)})
}

// runner keeps room, and then a VM, for as long as control keeps the conversation.
func (s *server) runner(ctx context.Context, c *conversation, want reservation) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p := &post{conversation: c, lost: ctx.Done()}
	slot, lacks := s.host.Reserve(want.Rights, want.Spare)
	if slot == nil {
		p.done(reserved, errors.New(lacks))
		return
	}
	defer slot.Release()
	// A worker that is draining leaves when its last room is free, and control must have heard all by then.
	defer func() { <-ctx.Done() }()
	orders := make(chan order, 4)
	go func() {
		defer close(orders)
		defer cancel()
		defer c.abandon()
		p.listen(orders)
	}()
	p.done(reserved, nil)
	first := <-orders
	if first.Boot == nil {
		cancel()
		return
	}
	vm, err := s.boot(ctx, slot, first, p.emit)
	if p.done(booted, err); err != nil {
		return
	}
	var beside sync.WaitGroup
	beside.Go(func() {
		for signal := range vm.Signals() {
			_ = send(c, report{Signal: &signal})
		}
	})
	ordered := false
	for o := range orders {
		if ordered = o.Destroy; ordered || ctx.Err() != nil {
			break
		} else if o.Start != nil {
			beside.Go(func() { p.done(started, vm.Start(ctx, *o.Start)) })
		} else if o.Admit {
			vm.Admit()
		}
	}
	log := s.log.WithField("pool", first.Boot.Pool)
	if !ordered {
		log.Warn("a runner's VM is destroyed, as its link to control has ended")
	}
	if err = vm.Destroy(); err != nil {
		err = vm.Destroy()
	}
	if err != nil {
		log.WithError(err).Error("the runner's VM was not wholly removed")
	}
	beside.Wait()
	p.done(destroyed, err)
}

func (s *server) boot(ctx context.Context, slot hosts.Slot, o order, sink event.Sink) (actions.Machine, error) {
	secrets, err := o.Secrets.Unpack()
	if err != nil {
		return nil, err
	}
	t := o.Boot.terms()
	s.mu.Lock()
	program, offered := s.drives[t.Program.Digest]
	s.mu.Unlock()
	if !offered {
		return nil, fmt.Errorf("this worker has not offered runner %s", t.Program.Version)
	}
	t.Program = program
	return slot.Boot(ctx, t, secrets, sink)
}
