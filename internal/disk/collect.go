package disk

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// Collector chooses what goes.
type Collector struct {
	Shelves []Shelf
	// Budget is given the size of the shelves' file systems together.
	Budget func(disk units.Size) units.Size
	Floors []Floor
	// Needs may be nil, for a worker that has no database.
	Needs func(context.Context) ([]Need, error)
}

// Floor is what should be free in a folder.
type Floor struct {
	Dir  string
	Free units.Size
	// ForVM marks the room for one more VM, whose drives are in Dir. Those that are there count as free, since a long queue
	// fills the disk with them by design. And a part of that room is of no use, so nothing goes unless that makes all of it.
	ForVM bool
	// Whole says that a part of the room is of no use, as with ForVM. Nothing goes unless that makes all of it.
	Whole bool
}

// lack returns how far the floor is from being met, and on which device.
func (f Floor) lack() (units.Size, uint64, error) {
	space, err := SpaceOf(f.Dir)
	lack := f.Free - space.Free
	if lack > 0 && f.ForVM {
		lack -= Size(f.Dir + "/")
	}
	return lack, space.device, err
}

// Usage is what the stores take.
type Usage struct {
	Budget units.Size `json:"budget_bytes"`
	Bytes  units.Size `json:"bytes"`
	Stores []Store    `json:"stores"`
}

// Store is one kind's part of a Usage. Kept is what cannot be removed at present.
type Store struct {
	Kind  Kind       `json:"kind"`
	Items int        `json:"items"`
	Bytes units.Size `json:"bytes"`
	Kept  units.Size `json:"kept_bytes"`
}

type candidate struct {
	Item
	device uint64
	// store is its place in the Usage.
	store int
}

// survey also returns what may go, the least recently used first. A shelf that cannot be listed offers nothing.
func (c *Collector) survey(ctx context.Context) (u Usage, candidates []candidate, err error) {
	var needs []Need
	if c.Needs != nil {
		if needs, err = c.Needs(ctx); err != nil {
			return u, nil, fmt.Errorf("find what the queued jobs need: %w", err)
		}
	}
	var total units.Size
	counted := map[uint64]bool{}
	for i, shelf := range c.Shelves {
		space, spaceErr := SpaceOf(shelf.Dir)
		if spaceErr != nil {
			return Usage{}, nil, spaceErr // the budget would come out too small
		} else if !counted[space.device] {
			total, counted[space.device] = total+space.Size, true
		}
		items, listErr := shelf.List(needs)
		if listErr != nil {
			items, err = nil, errors.Join(err, fmt.Errorf("list the %s: %w", shelf.Kind, listErr))
		}
		s := Store{Kind: shelf.Kind, Items: len(items)}
		for _, item := range items {
			if item.Kind, s.Bytes = shelf.Kind, s.Bytes+item.Bytes; item.Remove == nil || Recent(item.Used) {
				s.Kept += item.Bytes
			} else {
				candidates = append(candidates, candidate{item, space.device, i})
			}
		}
		u.Bytes, u.Stores = u.Bytes+s.Bytes, append(u.Stores, s)
	}
	u.Budget = c.Budget(total)
	slices.SortStableFunc(candidates, func(a, b candidate) int { return a.Used.Compare(b.Used) })
	return u, candidates, err
}

// Measure removes nothing.
func (c *Collector) Measure(ctx context.Context) (Usage, error) {
	u, _, err := c.survey(ctx)
	return u, err
}

// Collect removes the least recently used items until the rest is within the budget, and the floors are met.
// It returns what is left, and goes on after an error where it can.
func (c *Collector) Collect(ctx context.Context) (u Usage, removed []Item, err error) {
	u, candidates, err := c.survey(ctx)
	// free removes from the candidates that it may, until it has freed this much.
	free := func(amount units.Size, may func(candidate) bool) {
		candidates = slices.DeleteFunc(candidates, func(item candidate) bool {
			if amount <= 0 || ctx.Err() != nil || !may(item) {
				return false
			}
			if gone, removeErr := item.Remove(ctx); removeErr != nil {
				err = errors.Join(err, fmt.Errorf("remove %s from the %s: %w", item.Name, item.Kind, removeErr))
			} else if gone {
				s := &u.Stores[item.store]
				amount, u.Bytes, s.Bytes, s.Items = amount-item.Bytes, u.Bytes-item.Bytes, s.Bytes-item.Bytes, s.Items-1
				removed = append(removed, item.Item)
			}
			return true
		})
	}
	free(u.Bytes-u.Budget, func(candidate) bool { return true })
	for _, floor := range c.Floors {
		lack, device, lackErr := floor.lack()
		helps := func(item candidate) bool { return item.device == device }
		var most units.Size
		for _, item := range candidates {
			if helps(item) {
				most += item.Bytes
			}
		}
		if err = errors.Join(err, lackErr); lackErr == nil && (!floor.ForVM && !floor.Whole || most >= lack) {
			free(lack, helps)
		}
	}
	return u, removed, err
}
