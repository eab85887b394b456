// Package metrics is what control tells Prometheus.
//
// A label's value is from a list here, or is a name that the operator chose. Nothing
// that a stranger, a guest or a worker says becomes one, so the number of series is bounded.
// The methods that count do nothing on a nil *Metrics, which is how they are turned off.
package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const prefix = "firebreak_"

// Metrics is one control node's.
type Metrics struct {
	registry *prometheus.Registry

	deliveries, starts, attempts, egress, reloads *prometheus.CounterVec
	waits, phases                                 *prometheus.HistogramVec
	leasesLost                                    prometheus.Counter
	reloadFailed                                  prometheus.Gauge
}

// New returns metrics in a registry of their own.
func New(version string) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return add.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	histogram := func(name, help, label string) *prometheus.HistogramVec {
		// From a warm start to the longest job.
		buckets := []float64{.01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15, 30, 60, 150, 300, 900, 1800, 3600, 21600}
		return add.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets}, []string{label})
	}
	add.NewGauge(prometheus.GaugeOpts{Name: prefix + "build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version}}).Set(1)
	m := &Metrics{
		registry:     registry,
		deliveries:   counter("deliveries_total", "Requests to the webhook.", "result"),
		starts:       counter("vm_starts_total", "VMs that jobs got.", "start"),
		attempts:     counter("attempts_total", "Attempts at jobs that have ended.", "conclusion", "cause"),
		egress:       counter("egress_total", "Verdicts on lookups, connections, requests and packets.", "verdict", "reason"),
		reloads:      counter("config_reloads_total", "Reloads of the configuration.", "result"),
		waits:        histogram("queue_wait_seconds", "From a job's planning to its first attempt, by what it last waited for.", "reason"),
		phases:       histogram("phase_seconds", "The phases of jobs.", "phase"),
		leasesLost:   add.NewCounter(prometheus.CounterOpts{Name: prefix + "leases_lost_total", Help: "Jobs taken back from a worker that went silent."}),
		reloadFailed: add.NewGauge(prometheus.GaugeOpts{Name: prefix + "config_reload_failed", Help: "1 if the last reload was refused."}),
	}
	m.zero()
	return m
}

// zero makes the series that alerts watch. Prometheus cannot see the first increase of one that was not there before.
func (m *Metrics) zero() {
	for _, result := range deliveryResults {
		m.deliveries.WithLabelValues(string(result))
	}
	for _, start := range starts {
		m.starts.WithLabelValues(string(start))
	}
	for _, cause := range causes {
		m.attempts.WithLabelValues(string(event.Error), string(cause))
	}
	m.attempts.WithLabelValues(string(event.Success), none)
	m.egress.WithLabelValues(string(event.Allowed), string(event.ReasonRule))
	m.egress.WithLabelValues(string(event.Denied), string(event.ReasonNoRule))
	m.reloads.WithLabelValues(reloadApplied)
	m.reloads.WithLabelValues(reloadRefused)
}

// Handler serves them.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4, ErrorHandling: promhttp.ContinueOnError})
}

// Claimed counts a job's wait, which was last for want. A later attempt has waited for more than the queue.
func (m *Metrics) Claimed(job store.Job, want store.Want) {
	if m == nil || job.Attempt != 1 {
		return
	}
	if want == "" && len(job.Needs) > 0 {
		want = store.WantNeeds
	}
	m.waits.WithLabelValues(waitReason(want)).Observe(max(job.Started.Sub(job.Created), 0).Seconds())
}

// longestPhase keeps one wild figure from a worker out of the sums.
const longestPhase = 30 * 24 * time.Hour

// Event counts one of a job's events.
func (m *Metrics) Event(e *event.Event) {
	switch {
	case m == nil || e.Output != nil:
	case e.Phase != nil:
		if ms := e.Phase.DurationMS; ms >= 0 && ms <= longestPhase.Milliseconds() {
			m.phases.WithLabelValues(oneOf(phases, e.Phase.Name)).Observe(float64(ms) / 1000)
		}
	case e.Machine != nil:
		m.starts.WithLabelValues(oneOf(starts, e.Machine.Start)).Inc()
	case e.Denial() != "":
		m.egress.WithLabelValues(string(event.Denied), egressReason(e.Denial())).Inc()
	case e.Lookup != nil && e.Lookup.Verdict == event.Allowed, e.Connection != nil && e.Connection.Verdict == event.Allowed,
		e.Request != nil && e.Request.Verdict == event.Allowed:
		m.egress.WithLabelValues(string(event.Allowed), string(event.ReasonRule)).Inc()
	}
}

// Ended counts the outcome of an attempt.
func (m *Metrics) Ended(o event.Outcome) {
	if m != nil {
		m.attempts.WithLabelValues(oneOf(conclusions, o.Conclusion), oneOf(causes, o.Cause)).Inc()
	}
}

// LeaseLost counts a job that was taken back.
func (m *Metrics) LeaseLost() {
	if m != nil {
		m.leasesLost.Inc()
	}
}

const reloadApplied, reloadRefused = "applied", "refused"

// Reloaded counts a reload, which err refused unless it is nil.
func (m *Metrics) Reloaded(err error) {
	if m == nil {
		return
	}
	result := reloadApplied
	if err != nil {
		result = reloadRefused
	}
	m.reloads.WithLabelValues(result).Inc()
	m.reloadFailed.Set(flag(err != nil))
}

func flag(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
