package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/health"
	"github.com/firebreak-ci/firebreak/internal/siem"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// readTime bounds a scrape, well within the ten seconds that Prometheus gives one.
const readTime = 5 * time.Second

// Sources are read at each scrape.
type Sources struct {
	Store   *store.Store
	Unready func(context.Context) []health.Reason
	SIEM    func(context.Context) ([]siem.Status, error)
	Workers func(context.Context) ([]Worker, error)
	// Disk is this node's.
	Disk func() (Disk, error)
	// RateLimit is that of the installation with the least of it left. The limit is 0 while none is known.
	RateLimit func() (left, limit int)
	// Certificate is when the one that is served expires, if there is one.
	Certificate func() time.Time
}

// Disk is the state folder's.
type Disk struct {
	// Floor is the least that must be free for a job to start.
	Free, Floor units.Size
	Stored      disk.Usage
}

// Worker is one that the operator has enrolled, or the node's own.
type Worker struct {
	Name string
	Up   bool
	// Status is its own word, and counts only while it is up.
	Status store.WorkerStatus
	Jobs   int
}

// Watch adds the gauges.
func (m *Metrics) Watch(s Sources) { m.registry.MustRegister(gauges{s}) }

type gauges struct{ Sources }

// Describe names none, which tells the registry that they vary.
func (gauges) Describe(chan<- *prometheus.Desc) {}

// Collect leaves out what it cannot read, rather than call it zero.
func (g gauges) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), readTime)
	defer cancel()
	s := scrape{out}
	g.node(ctx, s)
	for _, source := range []struct {
		name string
		read func(context.Context, scrape) error
	}{{"disk", g.disk}, {"queue", g.queue}, {"github", g.holds}, {"pools", g.pools}, {"workers", g.workers}, {"siem", g.siem}} {
		s.set("read_failed", "1 if these gauges could not be read, and are missing.", flag(source.read(ctx, s) != nil), label{"source", source.name})
	}
}

type scrape struct{ out chan<- prometheus.Metric }

type label struct{ name, value string }

func (s scrape) set(name, help string, value float64, labels ...label) {
	fixed := prometheus.Labels{}
	for _, l := range labels {
		fixed[l.name] = l.value
	}
	if gauge, err := prometheus.NewConstMetric(prometheus.NewDesc(prefix+name, help, nil, fixed), prometheus.GaugeValue, value); err == nil {
		s.out <- gauge
	}
}

func (g gauges) node(ctx context.Context, s scrape) {
	unready := map[health.Reason]bool{}
	for _, reason := range g.Unready(ctx) {
		unready[reason] = true
	}
	for _, reason := range health.Reasons {
		s.set("unready", "1 while /readyz gives this reason.", flag(unready[reason]), label{"reason", string(reason)})
	}
	if left, limit := g.RateLimit(); limit > 0 {
		s.set("github_requests_left", "Of the hour's requests, for the installation that has the smallest share left.", float64(left))
		s.set("github_requests_limit", "That installation's requests in an hour.", float64(limit))
	}
	if expires := g.Certificate(); !expires.IsZero() {
		s.set("certificate_expiry_timestamp_seconds", "When the TLS certificate expires.", float64(expires.Unix()))
	}
}

func (g gauges) disk(_ context.Context, s scrape) error {
	d, err := g.Disk()
	if err != nil {
		return err
	}
	s.set("disk_free_bytes", "What is free in the state folder.", float64(d.Free))
	s.set("disk_floor_bytes", "With less than this free, no job starts.", float64(d.Floor))
	s.stored("", d.Stored)
	return nil
}

// stored goes by its own list of kinds, since a worker may have sent u.
func (s scrape) stored(owner string, u disk.Usage, labels ...label) {
	if len(u.Stores) == 0 {
		return
	}
	s.set(owner+"disk_budget_bytes", "limits.disk_budget.", float64(u.Budget), labels...)
	sizes := map[disk.Kind]units.Size{}
	for _, part := range u.Stores {
		sizes[part.Kind] = part.Bytes
	}
	for _, kind := range disk.Kinds {
		if size, has := sizes[kind]; has {
			s.set(owner+"disk_stored_bytes", "What counts against the budget.", float64(size), append(labels, label{"kind", string(kind)})...)
		}
	}
}

func (g gauges) queue(ctx context.Context, s scrape) error {
	f, err := g.Store.Figures(ctx)
	if err != nil {
		return err
	}
	queued := map[string]store.Backlog{waitReason(""): {}}
	for _, want := range wants {
		queued[waitReason(want)] = store.Backlog{}
	}
	for want, b := range f.Queued {
		sum := queued[waitReason(want)]
		queued[waitReason(want)] = store.Backlog{Count: sum.Count + b.Count, Oldest: max(sum.Oldest, b.Oldest)}
	}
	for reason, b := range queued {
		s.set("jobs_queued", "Jobs in the queue, by what they wait for.", float64(b.Count), label{"reason", reason})
		s.set("queue_oldest_seconds", "The age of the oldest of them.", b.Oldest.Seconds(), label{"reason", reason})
	}
	s.set("jobs_running", "Jobs that run, those of pools too.", float64(f.Running))
	s.set("plans_pending", "Deliveries and commands that are yet to be planned.", float64(f.Tasks))
	s.set("checks_pending", "Updates of Checks that are due, or have failed.", float64(f.Checks))
	s.set("checks_failing", "Those of them that have failed.", float64(f.FailingChecks))
	s.set("records_unsealed", "Records of ended jobs that have no seal yet.", float64(f.Unsealed.Count))
	s.set("records_unsealed_oldest_seconds", "How long ago the first of those jobs ended.", f.Unsealed.Oldest.Seconds())
	return nil
}

func (g gauges) holds(ctx context.Context, s scrape) error {
	holds, err := g.Store.Holds(ctx)
	if err == nil {
		s.set("github_holds", "Installations that GitHub has told to wait.", float64(len(holds)))
	}
	return err
}

func (g gauges) pools(ctx context.Context, s scrape) error {
	pools, err := g.Store.Pools(ctx)
	for _, p := range pools {
		name := label{"pool", p.Name}
		s.set("pool_healthy", "1 while an Actions pool can start runners.", flag(p.State == store.PoolHealthy), name)
		s.set("pool_queued_jobs", "Jobs that GitHub has queued for it.", float64(p.Queued), name)
		for state, count := range map[string]int{"starting": p.Starting, "idle": p.Idle, "busy": p.Busy} {
			s.set("pool_runners", "Its runners.", float64(count), name, label{"state", state})
		}
		if !p.ProgramExpires.IsZero() {
			s.set("runner_expiry_timestamp_seconds", "When GitHub will refuse its runner program.", float64(p.ProgramExpires.Unix()), name)
		}
	}
	return err
}

func (g gauges) workers(ctx context.Context, s scrape) error {
	workers, err := g.Workers(ctx)
	for _, w := range workers {
		name := label{"worker", w.Name}
		s.set("worker_jobs", "The jobs that it runs.", float64(w.Jobs), name)
		if s.set("worker_up", "1 while a worker is heard from.", flag(w.Up), name); !w.Up {
			continue
		}
		s.set("worker_slots", "How many jobs it runs at most.", float64(w.Status.Slots), name)
		s.set("worker_cpus", "The CPUs that it has for all jobs.", float64(w.Status.CPUs), name)
		s.set("worker_memory_bytes", "The memory that it has for all jobs.", float64(w.Status.Memory), name)
		s.set("worker_disk_room_bytes", "How large a disk its next VM could have.", float64(w.Status.Room), name)
		s.set("worker_disk_full", "1 while it could not start a job of the default size even if none ran.", flag(w.Status.Full), name)
		var warm, spare, starting float64
		for _, p := range w.Status.Pools {
			warm, spare, starting = warm+float64(p.Warm), spare+float64(p.Spare), starting+float64(p.Starting)
		}
		for state, count := range map[string]float64{"warm": warm, "spare": spare, "starting": starting} {
			s.set("worker_pool_vms", "Its VMs that no job has had yet.", count, name, label{"state", state})
		}
		s.stored("worker_", w.Status.Stored, name)
	}
	return err
}

func (g gauges) siem(ctx context.Context, s scrape) error {
	all, err := g.SIEM(ctx)
	for _, d := range all {
		name, lag := label{"siem", d.Name}, time.Duration(0)
		if d.Behind > 0 {
			lag = max(time.Since(d.Waiting), 0)
		}
		s.set("siem_behind_entries", "Entries of the ledger that a SIEM has not had.", float64(d.Behind), name)
		s.set("siem_lag_seconds", "The age of the first of them.", lag.Seconds(), name)
	}
	return err
}
