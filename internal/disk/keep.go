package disk

import (
	"context"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
)

// A collection reads every mirror's folder. A look at the floors is a system call or two.
const (
	collectEvery = 5 * time.Minute
	lookEvery    = 30 * time.Second
)

// Keep collects now and then, and sooner when the disk is short, until ctx ends. It tells measured of each result.
func (c *Collector) Keep(ctx context.Context, log *logrus.Entry, measured func(Usage)) {
	c.keep(ctx, log, measured, lookEvery)
}

func (c *Collector) keep(ctx context.Context, log *logrus.Entry, measured func(Usage), look time.Duration) {
	var last time.Time
	var over bool
	for {
		if time.Since(last) >= collectEvery || c.short() {
			last = time.Now()
			u, removed, err := c.Collect(ctx)
			for _, item := range removed {
				log.WithFields(logrus.Fields{"kind": item.Kind, "name": item.Name, "size": item.Bytes.String()}).Info("removed to make room")
			}
			if ctx.Err() != nil {
				return
			} else if err != nil {
				log.WithError(err).Error("collecting the disk failed")
			}
			if u.Bytes > u.Budget && !over {
				log.WithFields(logrus.Fields{"size": u.Bytes.String(), "budget": u.Budget.String()}).Warn("more must be kept than limits.disk_budget allows; see `firebreak disk`")
			}
			if over = u.Bytes > u.Budget; u.Stores != nil {
				measured(u)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(look):
		}
	}
}

func (c *Collector) short() bool {
	return slices.ContainsFunc(c.Floors, func(f Floor) bool {
		lack, _, err := f.lack()
		return err == nil && lack > 0
	})
}
