package jobs

import (
	"errors"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/metrics"
)

// Observe has the Service count into m. It comes before Start.
func (s *Service) Observe(m *metrics.Metrics) { s.metrics = m }

// jobError is about one job, where the log is written by a caller that handles many.
type jobError struct {
	job string
	error
}

func (e jobError) Unwrap() error { return e.error }

func (s *Service) logOf(err error) *logrus.Entry {
	if about := (jobError{}); errors.As(err, &about) {
		return s.log.WithField("job", about.job).WithError(err)
	}
	return s.log.WithError(err)
}
