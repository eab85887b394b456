package metrics

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/health"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/siem"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/webhook"
)

func scrapeText(m *Metrics) string {
	w := httptest.NewRecorder()
	m.Handler().ServeHTTP(w, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/metrics", nil))
	return w.Body.String()
}

// sources has one of everything.
func sources(t *testing.T) Sources {
	db := must.Get(store.Create(t.Context(), config.In(t.TempDir())))
	t.Cleanup(func() { _ = db.Close() })
	must.Do(t, db.SetPools(t.Context(), []store.PoolStatus{{Name: "small", State: store.PoolHealthy, Busy: 3, ProgramExpires: time.Unix(2e9, 0)}}))
	must.Do(t, db.SetHold(t.Context(), store.Hold{Installation: 7, Until: time.Now().Add(time.Hour)}))
	stored := disk.Usage{Budget: 100, Stores: []disk.Store{{Kind: disk.Images, Bytes: 60}}}
	return Sources{
		Store:       db,
		Unready:     func(context.Context) []health.Reason { return []health.Reason{health.Bucket} },
		Disk:        func() (Disk, error) { return Disk{Free: 5, Floor: 2, Stored: stored}, nil },
		RateLimit:   func() (int, int) { return 40, 5000 },
		Certificate: func() time.Time { return time.Unix(2e9, 0) },
		SIEM: func(context.Context) ([]siem.Status, error) {
			return []siem.Status{{Name: "soc", Behind: 4, Waiting: time.Now().Add(-time.Hour)}, {Name: "level"}}, nil
		},
		Workers: func(context.Context) ([]Worker, error) {
			status := store.WorkerStatus{CPUs: 8, Stored: stored, Pools: []store.WaitingVMs{{Warm: 1}, {Warm: 2}}}
			return []Worker{{"w1", true, status, 2}, {"w2", false, status, 0}}, nil
		},
	}
}

func populated(t *testing.T) *Metrics {
	m := New("1.2.3")
	m.Watch(sources(t))
	now := time.Now()
	m.Claimed(store.Job{Attempt: 1, Created: now.Add(-3 * time.Second), Started: now}, store.WantCPUs)
	m.Claimed(store.Job{Attempt: 2, Created: now.Add(-time.Hour), Started: now}, store.WantCPUs)
	m.Event(&event.Event{Phase: &event.Phase{Name: event.PhaseBoot, DurationMS: 250}})
	return m
}

// everything returns the values of each label of each metric that is served.
func everything(t *testing.T) map[string]map[string]map[string]bool {
	served := map[string]map[string]map[string]bool{}
	for _, s := range regexp.MustCompile(`(?m)^`+selector.String()).FindAllStringSubmatch(scrapeText(populated(t)), -1) {
		if served[s[1]] == nil {
			served[s[1]] = map[string]map[string]bool{}
		}
		for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
			if served[s[1]][m[1]] == nil {
				served[s[1]][m[1]] = map[string]bool{}
			}
			served[s[1]][m[1]][m[2]] = true
		}
	}
	return served
}

func TestFigures(t *testing.T) {
	m := populated(t)
	m.Event(&event.Event{Phase: &event.Phase{Name: event.PhaseBoot, DurationMS: math.MaxInt64}})
	m.Event(&event.Event{Phase: &event.Phase{Name: event.PhaseBoot, DurationMS: -1000}})
	m.Event(&event.Event{Connection: &event.Connection{Verdict: event.Allowed}})
	m.Event(&event.Event{Closed: &event.Closed{Refused: event.ReasonPrivate}})
	m.Event(&event.Event{Lookup: &event.Lookup{Verdict: event.Denied, Reason: event.ReasonNoRule, Probe: true}})
	m.Reloaded(errors.New("a bad file"))
	got := scrapeText(m)
	must.Contain(t, got, `build_info{version="1.2.3"} 1`, `queue_wait_seconds_sum{reason="cpus"} 3`+"\n", `phase_seconds_sum{phase="boot"} 0.25`+"\n",
		`{reason="rule",verdict="allowed"} 1`, `{reason="private_address",verdict="denied"} 1`, `{reason="no_rule",verdict="denied"} 0`,
		`unready{reason="bucket"} 1`, `unready{reason="disk"} 0`, "github_holds 1", `pool_runners{pool="small",state="busy"} 3`,
		`worker_pool_vms{state="warm",worker="w1"} 3`, `worker_up{worker="w2"} 0`, `siem_lag_seconds{siem="soc"} 360`, `siem_lag_seconds{siem="level"} 0`,
		"config_reload_failed 1")
	must.Lack(t, got, `cpus{worker="w2"}`)
	m.Reloaded(nil)
	must.Contain(t, scrapeText(m), "config_reload_failed 0", `reloads_total{result="applied"} 1`, `reloads_total{result="refused"} 1`)
}

func TestWhatCannotBeReadIsMissingAndSaysSo(t *testing.T) {
	m, s := New(""), sources(t)
	m.Watch(s)
	must.Contain(t, scrapeText(m), `read_failed{source="queue"} 0`, "firebreak_jobs_running 0")
	must.Do(t, s.Store.Close())
	got := scrapeText(m)
	must.Contain(t, got, `read_failed{source="queue"} 1`, "firebreak_disk_free_bytes 5")
	must.Lack(t, got, "jobs_running", "github_holds")
}

func TestNothingThatIsSentBecomesALabel(t *testing.T) {
	const mark = "zzz"
	m, s := New(""), sources(t)
	var status store.WorkerStatus
	s.Workers = func(context.Context) ([]Worker, error) { return []Worker{{"w1", true, status, 2}}, nil }
	m.Watch(s)
	hook := m.Deliveries(must.Get(webhook.New(webhook.Options{Secret: []byte("s"), MaxBody: 100, Memory: 1 << 20})))
	rapid.Check(t, func(t *rapid.T) {
		w := rapid.String().Draw(t, "word") + mark
		for _, e := range []event.Event{
			{Phase: &event.Phase{Name: event.PhaseName(w)}},
			{Machine: &event.Machine{Start: event.Start(w), Backend: w}},
			{Lookup: &event.Lookup{Host: w, Verdict: event.Denied, Reason: event.Reason(w)}},
			{Request: &event.Request{Verdict: event.Allowed, Reason: event.Reason(w)}},
			{Connection: &event.Connection{Verdict: event.Verdict(w)}},
			{Reply: &event.Reply{Refused: event.Reason(w)}},
		} {
			m.Event(&e)
		}
		m.Ended(event.Outcome{Conclusion: event.Conclusion(w), Cause: event.Cause(w), Message: w})
		m.Claimed(store.Job{Name: w, Attempt: 1}, store.Want(w))
		status = store.WorkerStatus{Host: w, Release: w, Pools: []store.WaitingVMs{{Image: w}}, Stored: disk.Usage{Stores: []disk.Store{{Kind: disk.Kind(w)}}}}
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/webhook", strings.NewReader("{}"))
		request.Header.Set("X-GitHub-Event", w)
		hook.ServeHTTP(httptest.NewRecorder(), request)
	})
	got := scrapeText(m)
	must.Lack(t, got, mark, `deliveries_total{result="unauthorized"} 0`)
	must.Contain(t, got, `{cause="other",conclusion="other"}`, `{start="other"}`, `{phase="other"}`, `{reason="other",verdict="denied"}`, `_count{reason="other"}`)
}

// A new constant would otherwise be counted as "other" for ever.
func TestTheListsHaveEveryConstant(t *testing.T) {
	for kind, list := range map[string]string{
		"event Start": fmt.Sprint(starts), "event PhaseName": fmt.Sprint(phases), "event Conclusion": fmt.Sprint(conclusions),
		"event Cause": fmt.Sprint(causes), "store Want": fmt.Sprint(wants),
	} {
		folder, name, _ := strings.Cut(kind, " ")
		var declared []string
		for _, path := range must.Get(filepath.Glob("../" + folder + "/*.go")) {
			for _, m := range regexp.MustCompile(`\w +`+name+` = "(\w+)"`).FindAllSubmatch(must.Get(os.ReadFile(path)), -1) {
				declared = append(declared, string(m[1]))
			}
		}
		must.Equal(t, kind, fmt.Sprint(slices.Sorted(strings.FieldsSeq(strings.Trim(list, "[]")))), fmt.Sprint(slices.Sorted(slices.Values(declared))))
	}
}

func BenchmarkEvent(b *testing.B) {
	m, e := New(""), event.Event{Connection: &event.Connection{Verdict: event.Denied, Reason: event.ReasonNoRule}}
	for b.Loop() {
		m.Event(&e)
	}
}
