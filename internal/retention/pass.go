package retention

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

type pass struct {
	*Keeper
	Options
	now time.Time
	// next is the first entry of the ledger that has not been followed.
	next   int64
	result Result
	// stuck counts the parts whose files could not be deleted.
	stuck int
	// pretended has what a dry run would have taken by now.
	pretended map[store.PartKey]bool
	// overBudget is how much the budget took.
	overBudget units.Size
}

func (p *pass) warn(format string, args ...any) {
	p.result.Warnings = append(p.result.Warnings, text.Line(fmt.Sprintf(format, args...)))
}

func (p *pass) run(ctx context.Context) error {
	for _, step := range []func(context.Context) error{p.follow, p.finishEarlier, p.byAge, p.byBudget, p.bySpace} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// finishEarlier deletes what a crash, an error or a hold has left of earlier removals.
func (p *pass) finishEarlier(ctx context.Context) error {
	if p.DryRun {
		return nil
	}
	return p.exclusively(ctx, func(ctx context.Context) error {
		doomed, err := p.db.DoomedParts(ctx)
		if err != nil {
			return err
		}
		return p.deleteDoomed(ctx, doomed)
	})
}

// before returns the end before which a record has that age.
func (p *pass) before(age config.Age) time.Time {
	if age == config.Forever {
		return time.Time{}
	}
	return p.now.Add(-time.Duration(age))
}

func (k *Keeper) ageOf(part ledger.Part) config.Age {
	r := k.config.Audit.Retention
	return map[ledger.Part]config.Age{ledger.Events: r.Events, ledger.Logs: r.Logs, ledger.Artifacts: r.Artifacts}[part]
}

// byAge begins with whole records, so that one that is due in every part gets one entry.
func (p *pass) byAge(ctx context.Context) error {
	var sentTo []string
	for _, d := range p.config.Audit.SIEM {
		if d.Wants(config.EventLines, config.SealLines, config.FindingLines) {
			sentTo = append(sentTo, d.Name)
		}
	}
	for _, shelf := range []store.Shelf{
		{Part: string(ledger.Events), SentTo: sentTo}, {Part: string(ledger.Artifacts)}, {Part: string(ledger.Logs), Bulky: true}, {Part: string(ledger.Logs)},
	} {
		age := p.ageOf(ledger.Part(shelf.Part))
		shelf.Until = p.before(age)
		if err := p.clear(ctx, shelf, "older than "+age.String(), func() bool { return false }); err != nil {
			return err
		}
	}
	return nil
}

// clear takes a shelf's parts, oldest first, until it is empty or there is enough.
func (p *pass) clear(ctx context.Context, shelf store.Shelf, reason string, enough func() bool) error {
	for last := (store.RecordPart{}); !enough(); {
		parts, err := p.db.Shelved(ctx, shelf, last, page)
		if err != nil || len(parts) == 0 {
			return err
		}
		for _, last = range parts {
			if enough() {
				break
			}
			var taken *Taken
			err := p.exclusively(ctx, func(ctx context.Context) (err error) {
				taken, err = p.take(ctx, last.PartKey, reason)
				return err
			})
			if taken != nil {
				p.count(*taken)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *pass) count(t Taken) {
	p.result.Removals++
	p.result.Bytes += t.Bytes
	if p.Each != nil {
		p.Each(t)
	}
}

// take removes a part, and with the events all the others. It asks again about holds, as one may have come since the shelf was read.
func (p *pass) take(ctx context.Context, key store.PartKey, reason string) (*Taken, error) {
	parts, err := p.db.PartsOf(ctx, key.Job, key.Attempt)
	if err != nil {
		return nil, err
	}
	t := &Taken{Removal: ledger.Removal{Job: key.Job, Attempt: key.Attempt, Reason: reason}}
	for _, name := range partOrder {
		i := slices.IndexFunc(parts, func(part store.RecordPart) bool { return part.Part == string(name) })
		if i < 0 || parts[i].Held || !parts[i].Removed.IsZero() || p.pretended[parts[i].PartKey] {
			continue
		}
		if key.Part == string(name) || key.Part == string(ledger.Events) {
			t.Parts = append(t.Parts, name)
			t.Bytes += p.present(parts[i])
			if p.DryRun {
				p.pretended[parts[i].PartKey] = true
			}
		}
	}
	switch {
	case len(t.Parts) == 0:
		return nil, nil
	case p.DryRun:
		return t, nil
	}
	if err := p.ledger.LogRemoval(ctx, t.Removal); err != nil {
		return nil, fmt.Errorf("log the removal from job %s: %w", key.Job, err)
	}
	if err = p.follow(ctx); err == nil {
		parts, err = p.db.PartsOf(ctx, key.Job, key.Attempt)
	}
	if err != nil {
		return t, err
	}
	return t, p.deleteDoomed(ctx, parts)
}
