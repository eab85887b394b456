package jobs

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/metrics"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestAJobsLifeIsCounted(t *testing.T) {
	r, m := newStoppedRig(t, "jobs: {max_running: 1}"), metrics.New("")
	r.Observe(m)
	r.start()
	first := r.open(1, `{"machine": {"start": "warm"}}`, `{"phase": {"name": "boot", "duration_ms": 1500}}`,
		`{"lookup": {"host": "a.example.test", "verdict": "denied", "reason": "no_rule"}}`, "wait")
	r.await(first, "in_progress")
	second := r.open(2, "fail")
	r.awaitSummary(second, "no place for another")
	f := must.Get(r.store.Figures(t.Context()))
	must.Equal(t, "running and waiting for a slot", [2]int{f.Running, f.Queued["slot"].Count}, [2]int{1, 1})
	r.machines.release <- struct{}{}
	r.expect(second.HeadSHA, "test=failure")

	r.await(r.open(3, "wait"), "in_progress")
	r.loseLeases()

	w := httptest.NewRecorder()
	m.Handler().ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	must.Contain(t, w.Body.String(), `vm_starts_total{start="warm"} 1`, `phase_seconds_sum{phase="boot"} 1.5`, `egress_total{reason="no_rule",verdict="denied"} 1`,
		`queue_wait_seconds_count{reason="slot"} 1`, `queue_wait_seconds_count{reason="turn"} 2`, "leases_lost_total 1",
		`attempts_total{cause="none",conclusion="success"} 1`, `attempts_total{cause="exit_status",conclusion="failure"} 1`)
}
