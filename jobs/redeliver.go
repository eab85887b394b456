package jobs

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/github"
)

const (
	// lateRows is how long after its time an attempt may first show in GitHub's list.
	lateRows = 15 * time.Minute
	// maxRedeliveries bounds one round, well inside GitHub's 900 points a minute.
	maxRedeliveries = 150
)

// redeliver asks GitHub to send again what has never arrived. GitHub does not do that by itself.
func (s *Service) redeliver(ctx context.Context) error {
	start := time.Now()
	since, err := s.store.Reconciled(ctx)
	if err != nil {
		return err
	}
	if oldest := start.Add(-redeliveryAge); since.Before(oldest) {
		since = oldest
	}
	attempts, listErr := s.github.Deliveries(ctx, since)
	until, asked := start.Add(-lateRows), 0
	for _, m := range missed(attempts) {
		if asked < maxRedeliveries && m.due(start, s.config.GitHub.RedeliverEvery) {
			asked++
			log := s.log.WithFields(logrus.Fields{"delivery": m.GUID, "event": m.Event, "status": m.Status})
			switch err := s.github.Redeliver(ctx, m.ID); {
			case errors.Is(err, github.ErrRejected):
				log.WithError(err).Error("a missed delivery is lost for good")
				continue
			case errors.As(err, &github.RateLimited{}) || ctx.Err() != nil:
				return err
			case err != nil:
				log.WithError(err).Warn("a missed delivery will be asked for again")
			default:
				log.Info("asked for a missed delivery")
			}
		}
		if m.first.Before(until) {
			until = m.first
		}
	}
	if listErr != nil || !until.After(since) {
		return listErr
	}
	return s.store.SetReconciled(ctx, until)
}

// miss is an event none of whose attempts succeeded. It has the latest of them.
type miss struct {
	github.Delivery
	first    time.Time
	attempts int
}

// due is at once for a first miss. After that the wait doubles, up to 16 rounds, for as long as the address does not work.
func (m miss) due(now time.Time, round time.Duration) bool {
	return m.attempts == 1 || now.Sub(m.DeliveredAt) >= round<<min(m.attempts-2, 4)
}

// missed takes attempts newest first, and returns oldest first the misses that could change a job.
func missed(attempts []github.Delivery) []*miss {
	var misses []*miss
	byGUID, settled := map[string]*miss{}, map[string]bool{}
	for _, a := range slices.Backward(attempts) {
		if byGUID[a.GUID] == nil {
			byGUID[a.GUID] = &miss{first: a.DeliveredAt}
			misses = append(misses, byGUID[a.GUID])
		}
		m := byGUID[a.GUID]
		m.Delivery, m.attempts = a, m.attempts+1
		// A body that has been refused three times would only keep the search reaching back to it.
		unreadable := slices.Contains([]int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType}, a.StatusCode)
		settled[a.GUID] = settled[a.GUID] || a.StatusCode/100 == 2 || (unreadable && m.attempts >= 3)
	}
	return slices.DeleteFunc(misses, func(m *miss) bool { return settled[m.GUID] || !slices.Contains(plannedActions[m.Event], m.Action) })
}
