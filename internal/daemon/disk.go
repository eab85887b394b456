package daemon

import (
	"context"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// Collector returns the one for these roles' stores. Only control has mirrors, and db may be nil.
func Collector(c *config.Config, roles config.Roles, mirrors disk.Shelf, db *store.Store) *disk.Collector {
	collector := &disk.Collector{Budget: c.Limits.DiskBudget.Of}
	if db != nil {
		collector.Needs = db.Needs
	}
	if roles.Control {
		collector.Shelves, collector.Floors = []disk.Shelf{mirrors}, []disk.Floor{{Dir: c.StateDir, Free: c.Limits.RoomForARecord(), Whole: true}, {Dir: c.StateDir, Free: c.Limits.FreeDisk}}
	}
	if roles.Worker {
		collector.Shelves, collector.Floors = append(collector.Shelves, machine.Shelves(c)...), append(collector.Floors, machine.Floors(c)...)
	}
	return collector
}

// collect keeps the process's stores within the budget until ctx ends.
func (d *daemon) collect(ctx context.Context, mirrors disk.Shelf, db *store.Store) {
	Collector(d.Config, d.Roles, mirrors, db).Keep(ctx, d.Log, func(u disk.Usage) {
		if d.stored.Store(&u); d.host != nil {
			d.host.NoteStored(u)
		}
	})
}
