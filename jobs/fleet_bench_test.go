package jobs

import (
	"cmp"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/database"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/bucket"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const jobsPerCommit = 5

func fleetSize(name string, otherwise int) int {
	return must.Get(strconv.Atoi(cmp.Or(os.Getenv("FLEET_"+name), strconv.Itoa(otherwise))))
}

// BenchmarkFleet has simulated workers empty a queue. Each control node is a process, and the workers share another.
func BenchmarkFleet(b *testing.B) {
	for _, nodes := range []int{2, 1} {
		if fleetSize("NODES", nodes) == nodes {
			b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) { benchFleet(b, nodes) })
		}
	}
}

// fleetBench is what one run has set up.
type fleetBench struct {
	*testing.B
	settings string
	config   *config.Config
	store    *store.Store
	ledger   *ledger.Ledger
	db       *sql.DB
	hub      *fakegithub.Server
	checks   atomic.Int64
	jobs     int
}

func newFleetBench(b *testing.B) *fleetBench {
	f := &fleetBench{B: b, hub: must.Get(fakegithub.Start(b.TempDir())), jobs: fleetSize("JOBS", 100_000) / jobsPerCommit * jobsPerCommit}
	b.Cleanup(f.hub.Close)
	s3 := bucket.New(b)
	s3.Storage.Endpoint = s3.Client.EndpointURL().String() // past the rig's relay
	f.settings = fmt.Sprintf("state_dir: .\nrepositories: [acme/*]\ndatabase: %q\n%saudit: {key_secret_file: %q}\n%s  requests_per_hour: %d\n",
		postgres.NewServer(b, postgres.Options{Listen: "127.0.0.1:0", Durable: true}).Database(b), s3.YAML(),
		records.KeySecretFile(b), f.takeChecks(), fleetSize("CHECKS_PER_HOUR", 3600))
	f.config = must.Get(config.Load(f.configFile()))
	f.store = must.Get(store.Create(b.Context(), f.config.Place()))
	f.ledger = must.Get(ledger.Open(b.Context(), f.config))
	f.db = must.Get(database.Connect(b.Context(), f.config.Place()))
	b.Cleanup(func() { _, _, _ = f.db.Close(), f.ledger.Close(), f.store.Close() })
	return f
}

func (f *fleetBench) configFile() string {
	return must.Write(f, f.TempDir()+"/firebreak.yml", f.settings)
}

// takeChecks answers writes of Checks in the stand-in's place, which starts git for each. It returns the "github" section.
func (f *fleetBench) takeChecks() string {
	rest := httputil.NewSingleHostReverseProxy(must.Get(url.Parse(f.hub.URL)))
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, id, ok := strings.Cut(r.URL.Path, "/check-runs"); ok && r.Method != http.MethodGet {
			fmt.Fprintf(w, `{"id": %s}`, cmp.Or(strings.TrimPrefix(id, "/"), fmt.Sprint(f.checks.Add(1))))
		} else {
			rest.ServeHTTP(w, r)
		}
	}))
	f.Cleanup(front.Close)
	return strings.ReplaceAll(f.hub.Config(), f.hub.URL, front.URL)
}

// fill queues the jobs as planning does, commit by commit.
func (f *fleetBench) fill() {
	var repositories []*fakegithub.Repository
	for i := range fleetSize("REPOSITORIES", 100) {
		repositories = append(repositories, f.hub.AddWithoutGit(fmt.Sprint("acme/app", i)))
	}
	authors, file := fleetSize("AUTHORS", 10), job("make deps", "make test")
	planned := decideOn(file, file)[0]
	fromClients(f.jobs/jobsPerCommit, func(i int) {
		repo, jobs := repositories[i%len(repositories)], make([]store.Job, jobsPerCommit)
		trigger := store.Trigger{
			Commit: store.Commit{RepositoryID: repo.ID, HeadSHA: fmt.Sprintf("%040x", i+1)}, Event: "pull_request", PullRequest: i + 1, DefaultBranch: "main",
			Installation: repo.Installation, Repository: repo.FullName, Author: int64(1 + i/len(repositories)%authors), Trust: store.Untrusted,
		}
		for n := range jobs {
			jobs[n] = planned
			jobs[n].Trigger, jobs[n].Name = trigger, fmt.Sprint("job ", n)
		}
		must.Get(f.store.Revise(f.Context(), trigger.Commit, store.QueueLimits{Repository: f.jobs, Author: f.jobs}, func([]store.Job) store.Revision { return store.Revision{Add: jobs} }))
	})
	must.Get(f.db.ExecContext(f.Context(), `ANALYZE`))
}

// rawCommits returns how many transactions of one small row PostgreSQL commits in a second.
func (f *fleetBench) rawCommits() float64 {
	const commits = 5000
	must.Get(f.db.ExecContext(f.Context(), `CREATE TABLE raw (n BIGINT PRIMARY KEY)`))
	start := time.Now()
	fromClients(commits, func(i int) { must.Get(f.db.ExecContext(f.Context(), `INSERT INTO raw VALUES (?)`, i)) })
	return commits / time.Since(start).Seconds()
}

func (f *fleetBench) number(statement string) (n int) {
	must.Do(f, f.db.QueryRowContext(f.Context(), statement).Scan(&n))
	return n
}

// await polls with a query that an index answers at its first row.
func (f *fleetBench) await(rows string) {
	for f.number(`SELECT count(*) FROM (`+rows+` LIMIT 1) AS one`) > 0 {
		time.Sleep(200 * time.Millisecond)
	}
}

func benchFleet(b *testing.B, nodes int) {
	f := newFleetBench(b)
	f.fill()
	raw := f.rawCommits()
	processes := map[string][]int{"postgres": {processOf(f.number(`SELECT pg_backend_pid()`)).parent}, "s3": {childNamed("weed")}}
	var controls []*fleetProcess
	var urls []string
	for i := range nodes {
		p := startFleetRole(b, controlRole, f.configFile(), fmt.Sprint(b.Name(), "-control", i))
		controls, urls, processes["control"] = append(controls, p), append(urls, p.line()), append(processes["control"], p.pid())
	}
	dir := b.TempDir()
	for i := range fleetSize("WORKERS", 200) {
		name := fmt.Sprint("worker", i)
		must.Write(b, filepath.Join(dir, name, "token"), must.Get(link.Registry{DB: f.store, Ledger: f.ledger, Actor: "benchmark"}.Add(b.Context(), name, nil)))
		must.Write(b, filepath.Join(dir, name, "firebreak.yml"),
			fmt.Sprintf("worker: {token_file: token, control: [%s]}\njobs: {max_running: %d}", strings.Join(urls, ", "), fleetSize("SLOTS", 2)))
	}
	workers := startFleetRole(b, workersRole, dir, b.Name()+"-workers")
	processes["workers"] = []int{workers.pid()}

	before, start := cpuOf(processes), time.Now()
	f.await(`SELECT 1 FROM jobs WHERE state = 'queued' AND waits_for != 'needs' ORDER BY repository_id`)
	f.await(`SELECT 1 FROM jobs WHERE state != 'completed' ORDER BY repository_id`)
	ran := workers.stop() // which waits for the last release
	delete(processes, "workers")
	dispatched, between := time.Since(start), cpuOf(processes)
	between["workers"] = workers.cmd.ProcessState.UserTime() + workers.cmd.ProcessState.SystemTime()
	unsealed, owed := f.number(`SELECT count(*) FROM attempts WHERE seal = ''`), f.number(`SELECT count(*) FROM outbox`)
	f.await(`SELECT 1 FROM attempts WHERE seal = ''`)
	sealed, after := time.Since(start), cpuOf(processes)
	after["workers"] = between["workers"]
	for _, p := range controls {
		p.stop()
	}
	f.verify(ran)

	rate := float64(f.jobs) / dispatched.Seconds()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rate, "dispatched/s")
	b.ReportMetric(float64(f.jobs)/sealed.Seconds(), "sealed/s")
	b.ReportMetric(float64(unsealed), "unsealed-at-end")
	b.ReportMetric((sealed - dispatched).Seconds(), "seal-lag-s")
	b.ReportMetric(float64(owed), "checks-owed")
	b.ReportMetric(raw, "raw-commits/s")
	b.ReportMetric(raw/rate, "raw-commits/job")
	for name := range after {
		b.ReportMetric((between[name]-before[name]).Seconds()*1000/float64(f.jobs), name+"-cpu-ms/dispatched")
		b.ReportMetric((after[name]-before[name]).Seconds()*1000/float64(f.jobs), name+"-cpu-ms/sealed")
	}
}

// verify wants each job to have run once, by the workers' word and by the database's, and some of the records to verify.
func (f *fleetBench) verify(ran []string) {
	var ids []string
	for i, job := range must.Get(f.store.Jobs(f.Context(), 0)) {
		must.Equal(f, "the attempts and the end of "+job.ID, fmt.Sprint(job.Attempt, " ", job.Outcome.Conclusion), "1 "+string(event.Success))
		if ids = append(ids, job.ID); i%(f.jobs/100+1) == 0 {
			must.Equal(f, "the record of "+job.ID, must.Get(f.ledger.Verify(f.Context(), job.ID, 1)).Status, record.Valid)
		}
	}
	slices.Sort(ids)
	slices.Sort(ran)
	must.Equal(f, "jobs", len(ids), f.jobs)
	must.Equal(f, "the workers ran each job once", slices.Equal(ran, ids), true)
}
