package egress

import (
	"context"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/netns"
)

// Drops tells of the packets that a namespace discards.
type Drops interface {
	ReadDrops() ([]netns.Drop, error)
	DropsWaiting() bool
	SetDropDeadline(time.Time) error
	Dropped() (int64, error)
}

// recordDrops describes the drops that it can, and ends with a count of the rest.
func (g *Gateway) recordDrops() {
	source := g.Inside.Drops
	var read, recorded int64
	readOnce := func() bool {
		drops, err := source.ReadDrops()
		for _, d := range drops {
			drop := event.Drop{Protocol: d.Protocol, Port: d.To.Port(), Packets: 1}
			if d.To.Addr().IsValid() {
				drop.Address = d.To.Addr().String()
			}
			if read++; g.record(event.Event{Drop: &drop}) {
				recorded++
			}
		}
		return err == nil
	}
	stopped := make(chan struct{})
	context.AfterFunc(g.running, func() {
		_ = source.SetDropDeadline(time.Now())
		close(stopped)
	})
	for more := true; more; {
		more = readOnce()
	}
	<-stopped

	total, err := source.Dropped()
	if err != nil {
		return
	}
	_ = source.SetDropDeadline(time.Time{})
	for more := true; more && read < total && source.DropsWaiting(); {
		more = readOnce()
	}
	if total > recorded {
		_ = g.Sink.Emit(event.Event{Drop: &event.Drop{Packets: total - recorded}})
	}
}
