package retention

import "time"

// maxLeap is how far the system's time may move between two passes and be believed at once. It covers a weekend's outage.
const maxLeap = 3 * 24 * time.Hour

// clock has the system's time, which can be wrong, and the time since the process began, which cannot be set.
type clock struct {
	wall     func() time.Time
	uptime   func() time.Duration
	lastRead time.Duration
}

func systemClock() clock {
	began := time.Now()
	return clock{wall: func() time.Time { return time.Now().UTC() }, uptime: func() time.Duration { return time.Since(began) }}
}

// believe returns the time by which ages are told, given the last such. A leap ahead may be a long outage or a wrong clock,
// so it is made up at the pace at which time really passes: a day of a wrong clock costs one day of records.
func (p *pass) believe(last time.Time) time.Time {
	wall, uptime := p.clock.wall(), p.clock.uptime()
	passed := uptime - p.clock.lastRead
	p.clock.lastRead = uptime
	if p.TrustClock || last.IsZero() || wall.Before(last.Add(passed+maxLeap)) {
		return wall
	}
	now := last.Add(min(2*passed, passed+maxLeap))
	p.warn("the clock says %s, which is a leap, so retention goes by %s for now; correct the clock, or if it is right run `firebreak audit prune --trust-clock`",
		wall.Format(time.DateOnly), now.Format(time.DateOnly))
	return now
}
