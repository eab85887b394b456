package access

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// visibilityBudget returns how often a minute visitors can have an installation asked what is public: a quarter of
// what Checks may use. With the default, that leaves planning 500 of the 5,000 that GitHub allows an hour.
func visibilityBudget(checksPerHour int) int { return max(checksPerHour/4/60, 3) }

var errBudget = errors.New("visitors have used up their share of the rate limit; raise github.requests_per_hour if GitHub allows this installation more")

// visibility is what GitHub has said lately of which repositories are public.
type visibility struct {
	perMinute int
	// turnWait is how long a caller waits behind others' questions.
	turnWait time.Duration

	mu            sync.Mutex
	installations map[int64]*installation
}

type installation struct {
	// turn is held while GitHub is asked, and guards the fields down to mu.
	turn chan struct{}
	// budget is for all requests. Those about one repository come out of singles too, so that enough is left for the whole list.
	budget, singles *rate.Limiter
	// pages is how long the whole list was, and listed is when it was last asked for.
	pages          int
	listed, warned time.Time

	mu       sync.Mutex
	verdicts map[int64]verdict
}

type verdict struct {
	public bool
	until  time.Time
}

func (v *visibility) of(id int64) *installation {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.installations == nil {
		v.installations = map[int64]*installation{}
	}
	if v.installations[id] == nil {
		perMinute := func(n int) *rate.Limiter { return rate.NewLimiter(rate.Limit(n)/60, n) }
		v.installations[id] = &installation{turn: make(chan struct{}, 1), budget: perMinute(v.perMinute), singles: perMinute(v.perMinute / 3), verdicts: map[int64]verdict{}}
	}
	return v.installations[id]
}

func (in *installation) recall(id int64, now time.Time) (public, known bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	v := in.verdicts[id]
	known = now.Before(v.until)
	return known && v.public, known
}

func (in *installation) note(id int64, v verdict) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.verdicts[id] = v
}

// publicNow reports whether a repository is public. One that GitHub could not be asked about is not.
func (g *Gate) publicNow(ctx context.Context, r store.KnownRepository) (bool, error) {
	in := g.visibility.of(r.Installation)
	if public, known := in.recall(r.ID, g.Now()); known {
		return public, nil
	}
	select {
	case in.turn <- struct{}{}:
		defer func() { <-in.turn }()
	case <-time.After(g.visibility.turnWait):
		public, _ := in.recall(r.ID, g.Now())
		return public, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
	now := g.Now()
	if err := g.ask(ctx, in, r, now); err != nil {
		in.note(r.ID, verdict{until: g.Now().Add(retryAfter)})
		if now.Sub(in.warned) >= fresh {
			in.warned = now
			g.log.WithError(err).WithField("installation", r.Installation).Warn("public jobs need a sign-in until GitHub says that their repositories are still public")
		}
	}
	public, _ := in.recall(r.ID, now)
	return public, nil
}

// ask is about one repository while few are wanted, and then about all, at a request for each hundred.
func (g *Gate) ask(ctx context.Context, in *installation, r store.KnownRepository, now time.Time) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
	defer cancel()
	if _, known := in.recall(r.ID, now); !known && now.Sub(in.listed) >= fresh && !in.singles.AllowN(now, 1) {
		if err := g.askAll(ctx, r.Installation, in, now); err != nil {
			return err
		}
	}
	if _, known := in.recall(r.ID, now); known {
		return nil
	}
	return g.askOne(ctx, in, r, now)
}

func (g *Gate) askOne(ctx context.Context, in *installation, r store.KnownRepository, now time.Time) error {
	if !in.budget.AllowN(now, 1) {
		return errBudget
	}
	public, err := g.app.IsPublic(ctx, github.Repository{Installation: r.Installation, ID: r.ID, FullName: r.FullName})
	if err != nil && !errors.Is(err, github.ErrNoAccess) {
		return err
	}
	in.note(r.ID, verdict{public, now.Add(fresh)})
	return nil
}

// askAll reads an installation's whole list, unless that is longer than the budget allows.
func (g *Gate) askAll(ctx context.Context, id int64, in *installation, now time.Time) error {
	known, err := g.db.KnownRepositories(ctx)
	if err != nil {
		return err
	}
	in.listed = now
	public := map[int64]bool{}
	for number := 1; number <= max(in.pages, 1); number++ {
		if float64(in.pages-number+1) > in.budget.TokensAt(now) || !in.budget.AllowN(now, 1) {
			return nil
		}
		page, err := g.app.Installed(ctx, id, number)
		if errors.Is(err, github.ErrNoAccess) {
			break
		} else if err != nil {
			return err
		}
		in.pages = (page.Total + github.PageSize - 1) / github.PageSize
		for _, r := range page.Repositories {
			public[r.ID] = r.Public()
		}
	}
	for _, r := range known {
		if r.Installation == id {
			in.note(r.ID, verdict{public[r.ID], now.Add(fresh)})
		}
	}
	return nil
}
