package jobs

import (
	"context"
	"time"
)

const (
	drainPoll = 50 * time.Millisecond
	// lastWrites is how long a drain waits for the seals and Checks of the jobs that have ended. The next start has what is left.
	lastWrites = 10 * time.Second
)

// Drain starts no more jobs. It returns once those that this Service has started have ended and been reported, or ctx has ended.
func (s *Service) Drain(ctx context.Context) {
	s.refuseClaims("the runner is about to stop")
	s.stopAdmitting()
	pollUntil(ctx, func() bool { return !s.hasAttempts() })
	ctx, cancel := context.WithTimeout(ctx, lastWrites)
	defer cancel()
	pollUntil(ctx, func() bool { return s.reported(ctx) })
}

func pollUntil(ctx context.Context, done func() bool) {
	for more := true; more && !done(); {
		more = sleep(ctx, drainPoll)
	}
}

func (s *Service) hasAttempts() bool {
	for range s.attempts.Range {
		return true
	}
	return false
}

func (s *Service) reported(ctx context.Context) bool {
	unsealed, err := s.store.UnsealedBy(ctx, s.store.Node(), 1)
	if err != nil || (len(unsealed) > 0 && !unsealed[0].Unchained) {
		return false
	}
	owed, err := s.store.OwesResults(ctx)
	return err == nil && !owed
}
