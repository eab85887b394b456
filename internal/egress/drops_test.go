package egress

import (
	"os"
	"sync"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/netns"
)

// lateDrops is a namespace whose descriptions are still queued when the gateway closes.
type lateDrops struct {
	t       *testing.T
	queued  int
	total   int64
	stopped chan struct{}
	stop    sync.Once
	resumed bool
}

func (d *lateDrops) ReadDrops() ([]netns.Drop, error) {
	if !d.resumed {
		<-d.stopped
		d.resumed = true
		return nil, os.ErrDeadlineExceeded
	} else if d.queued == 0 {
		d.t.Error("Close waits for a description that will never come")
		return nil, os.ErrDeadlineExceeded
	}
	d.queued--
	return []netns.Drop{{Protocol: "udp"}}, nil
}

func (d *lateDrops) SetDropDeadline(time.Time) error {
	d.stop.Do(func() { close(d.stopped) })
	return nil
}

func (d *lateDrops) DropsWaiting() bool      { return d.queued > 0 }
func (d *lateDrops) Dropped() (int64, error) { return d.total, nil }

func TestA15CloseRecordsEveryDropWithoutWaiting(t *testing.T) {
	r := newRig(t, "", func(c *Config) { c.Inside.Drops = &lateDrops{t: t, queued: 3, total: 10, stopped: make(chan struct{})} })
	r.Close()
	for want, count := range map[event.Drop]int{{Protocol: "udp", Packets: 1}: 3, {Packets: 7}: 1} {
		must.Equal(t, "events", r.events.Count(func(e event.Event) bool { return e.Drop != nil && *e.Drop == want }), count)
	}
}
