package retention

import (
	"context"
	"math"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// briefly is how long artifacts and bulky logs are safe from a lack of space: enough for a Check to be written and a file fetched.
const briefly = config.Age(time.Hour)

var endOfTime = time.UnixMilli(math.MaxInt64 / 2)

// tier is a shelf that a lack of space may take.
type tier struct {
	store.Shelf
	// ripe is the size of the shelf, and fresh that of the same kind of part that is too new to be on it.
	ripe, fresh units.Size
}

// tiers returns them in the order in which they go. What a stranger can make large comes first.
// With spareOld, they leave out the records from before there was retention.
func (p *pass) tiers(ctx context.Context, spareOld bool) ([]tier, error) {
	spare := p.config.Audit.Retention.Spare
	spareBulky := min(spare, briefly) // which keeps Forever
	tiers := []tier{
		{Shelf: store.Shelf{Part: string(ledger.Artifacts), Until: p.before(briefly)}},
		{Shelf: store.Shelf{Part: string(ledger.Logs), Bulky: true, Until: p.before(spareBulky)}},
		{Shelf: store.Shelf{Part: string(ledger.Logs), Until: p.before(spare)}},
	}
	for i := range tiers {
		t := &tiers[i]
		t.Chained = spareOld
		t.From = p.before(p.ageOf(ledger.Part(t.Part))) // the older have just gone, or in a dry run would have
		ripe, err := p.db.ShelvedBytes(ctx, t.Shelf)
		if err != nil {
			return nil, err
		}
		rest := t.Shelf
		if rest.Until = endOfTime; t.Until.After(t.From) {
			rest.From = t.Until
		}
		fresh, err := p.db.ShelvedBytes(ctx, rest)
		if err != nil {
			return nil, err
		}
		t.ripe, t.fresh = units.Size(ripe), units.Size(fresh)
	}
	return tiers, nil
}

// soon returns how much more of a tier can go within the hour.
func (p *pass) soon(t tier) units.Size {
	if t.Until.Equal(p.before(briefly)) {
		return t.fresh
	}
	return 0
}

// makeRoom takes that much, or as much as it may. It does not go on to the next tier for room that this one will give
// within the hour, and so a flood of artifacts costs no log.
func (p *pass) makeRoom(ctx context.Context, tiers []tier, need units.Size, reason string) error {
	goal := p.result.Bytes + int64(need)
	for _, t := range tiers {
		if err := p.clear(ctx, t.Shelf, reason, func() bool { return p.result.Bytes >= goal }); err != nil {
			return err
		}
		goal -= int64(p.soon(t))
	}
	return nil
}

func (p *pass) reach(tiers []tier) (sum units.Size) {
	for _, t := range tiers {
		sum += t.ripe + p.soon(t)
	}
	return sum
}

func (p *pass) byBudget(ctx context.Context) error {
	budget := p.config.Audit.Retention.Budget
	if budget == 0 {
		return nil
	}
	tiers, err := p.tiers(ctx, false)
	if err != nil {
		return err
	}
	over := -budget
	for _, t := range tiers {
		over += t.ripe + t.fresh
	}
	if reach := p.reach(tiers); over > reach {
		p.warn("the logs that audit.retention.spare protects are %s over audit.retention.budget; raise the one or lower the other", over-reach)
	}
	before := p.result.Bytes
	err = p.makeRoom(ctx, tiers, over, "over the budget of "+budget.String())
	p.overBudget = units.Size(p.result.Bytes - before)
	return err
}

func (p *pass) bySpace(ctx context.Context) error {
	if p.ledger.Archive().Shared() { // to remove from the bucket would free nothing on this disk
		return nil
	}
	measured, err := p.free(p.config.StateDir)
	if err != nil {
		return err
	}
	free := measured + p.owed.settle(measured, p.clock.uptime())
	if p.DryRun {
		free += units.Size(p.result.Bytes)
	}
	goal := p.config.KeepFree()
	if p.owed.size > 0 && measured < goal {
		p.warn("deleting records has not freed the %s that they took; see whether snapshots of the file system hold on to them", p.owed.size)
	}
	if free >= goal {
		return nil
	}
	// An upgrade alone must not cost what was stored on the understanding that it stays.
	asked := p.config.Audit.Retention.KeepFree != 0 || p.config.Audit.Retention.Budget != 0
	tiers, err := p.tiers(ctx, !asked)
	if err != nil {
		return err
	}
	reach := p.reach(tiers)
	if p.DryRun {
		reach -= p.overBudget
	}
	if free+reach < goal {
		p.warn("%s has %s free, and retention aims for %s (audit.retention.keep_free) but may take only %s; free some space there, or release a hold",
			p.config.StateDir, measured, goal, reach)
		if !asked {
			if err := p.warnOfOld(ctx, free, reach); err != nil {
				return err
			}
		}
		// The lesser goal is worth logs. Anything short of it would lose them and still run no job.
		if goal = min(goal, p.config.RoomForAJob()); free+reach < goal {
			return nil
		}
	}
	before := p.result.Bytes
	if err := p.makeRoom(ctx, tiers, goal-free, "the disk was short of space"); err != nil || p.DryRun || p.result.Bytes == before {
		return err
	}
	after, err := p.free(p.config.StateDir)
	if err == nil {
		p.owed.note(units.Size(p.result.Bytes-before), measured, after, p.clock.uptime())
	}
	return err
}

// warnOfOld says so if the records that are spared stand between what can be freed and either goal.
func (p *pass) warnOfOld(ctx context.Context, free, reach units.Size) error {
	tiers, err := p.tiers(ctx, false)
	if err != nil {
		return err
	}
	all := p.reach(tiers)
	decides := func(goal units.Size) bool { return free+reach < goal && goal <= free+all }
	if decides(p.config.KeepFree()) || decides(p.config.RoomForAJob()) {
		p.warn("room cannot be made because %s of logs and artifacts are from before the upgrade, and go only by age; "+
			"to let them go for space, place any holds and then set audit.retention.keep_free or audit.retention.budget", all-reach)
	}
	return nil
}

// debt is space that was deleted and has not turned up as free. Some file systems free it later, and under a snapshot
// it never does. It counts as free for a day, or else each pass would take as much again.
type debt struct {
	size, lastFree units.Size
	since          time.Duration
}

func (d *debt) note(deleted, before, after units.Size, now time.Duration) {
	if gained := max(after-before, 0); gained < deleted/2 {
		d.size, d.since = d.size+deleted-gained, now
	}
	d.lastFree = after
}

func (d *debt) settle(free units.Size, now time.Duration) units.Size {
	d.size, d.lastFree = max(d.size-max(free-d.lastFree, 0), 0), free
	if now-d.since > 24*time.Hour {
		d.size = 0
	}
	return d.size
}
