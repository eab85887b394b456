package jobs

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	// checksDuty is that of the one node of a fleet that writes Checks, and does whatever else takes only one.
	checksDuty store.Duty = "checks"
	// fitEvery is how often that node sees whether it can still read records.
	fitEvery = time.Minute
	// standAside is long enough for any other node to take the duty.
	standAside = 5 * time.Second
)

func (s *Service) keepLeading(ctx context.Context) {
	for ok := true; ok; ok = sleep(ctx, standAside) {
		s.store.Alone(ctx, checksDuty, s.lead)
	}
}

// lead returns before ctx has ended if another node might do better.
func (s *Service) lead(ctx context.Context) {
	var duties sync.WaitGroup
	defer duties.Wait()
	ctx, resign := context.WithCancel(ctx)
	defer resign()
	if s.config.Fleet() {
		s.log.Info("this node now writes the Checks")
		if err := s.restoreHolds(ctx); err != nil {
			s.log.WithError(err).Warn("the rate limits that other nodes have met cannot be read")
		}
		duties.Go(func() { s.sealOrphans(ctx) })
		duties.Go(func() {
			for sleep(ctx, s.fitEvery) {
				if err := s.unfit(ctx); err != nil && ctx.Err() == nil {
					s.log.WithError(err).Warn("this node offers the Checks to another, as it cannot read records")
					resign()
				}
			}
		})
	}
	duties.Go(func() {
		s.every(ctx, time.Hour, "pruning the database", func(ctx context.Context) error { return s.store.Prune(ctx, redeliveryAge) })
	})
	duties.Go(func() { s.every(ctx, s.config.GitHub.RedeliverEvery, "asking for missed deliveries", s.redeliver) })
	s.sendChecks(ctx)
}

func (s *Service) unfit(ctx context.Context) error {
	if full, _ := s.lookAtDisk(); full {
		return errors.New("its disk is full")
	}
	ctx, cancel := context.WithTimeout(ctx, flushTime)
	defer cancel()
	return s.archive.Check(ctx)
}
