package audit

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

const (
	searchTarget = 200 * time.Millisecond
	benchRounds  = 11
	// benchRunning jobs have no seal, so each search reads their files.
	benchRunning = 8
	benchDays    = 400
)

func sizeFrom(variable string, otherwise int) int {
	return must.Get(strconv.Atoi(cmp.Or(os.Getenv(variable), strconv.Itoa(otherwise))))
}

// fleet makes up jobs. Repositories, authors, hosts and packages follow Zipf's law. A repository keeps to one
// ecosystem and mostly to its own dependencies, whose versions move on. One job in a thousand floods with names.
type fleet struct {
	random                                 *rand.Rand
	repositories, authors, hosts, packages *rand.Zipf
	jobs, eventsEach, made, events         int
}

func newFleet(jobs, eventsEach int) *fleet {
	r := rand.New(rand.NewPCG(1, 2))
	zipf := func(n uint64) *rand.Zipf { return rand.NewZipf(r, 1.1, 1, n) }
	return &fleet{random: r, repositories: zipf(500), authors: zipf(20000), hosts: zipf(20000), packages: zipf(50000), jobs: jobs, eventsEach: eventsEach}
}

func benchPackage(kind string, n uint64) string {
	switch {
	case kind == "go":
		return fmt.Sprintf("code.example.test/org%d/module%d", n%300, n)
	case kind == "npm" && n%3 == 1:
		return fmt.Sprintf("@scope%d/package%d", n%200, n)
	default:
		return fmt.Sprint("package", n)
	}
}

func (f *fleet) next() (job event.Job, events []event.Event) {
	n, repository, author := f.made, f.repositories.Uint64(), f.authors.Uint64()
	f.made++
	job = event.Job{
		ID: fmt.Sprintf("%012x", f.random.Uint64()>>16), Attempt: 1, Name: "test", Repository: fmt.Sprint("acme/r", repository), RepositoryID: int64(repository + 1),
		Commit: fmt.Sprintf("%016x%024d", f.random.Uint64(), n), Author: event.Account{ID: int64(author + 1), Login: fmt.Sprint("user", author)}, Trust: "untrusted",
		Created: epoch.AddDate(0, 0, -benchDays).Add(benchDays * 24 * time.Hour / time.Duration(f.jobs) * time.Duration(n)),
	}
	kind := []string{"npm", "go", "pip"}[repository%3]
	registry := kind + ".mirror.example.test"
	events = slices.Concat(one(event.Event{Job: &job}), one(event.Event{Machine: &event.Machine{CPUs: 2}}), opened(1, registry, true))
	if n%2 == 0 {
		events = append(events, passedTLS("api.example.test", 900)...)
	}
	if n%5 == 0 {
		events = append(events, deniedLookup(fmt.Sprintf("t%d.tracker.test", f.hosts.Uint64()))...)
	}
	for i := 0; n%1000 == 999 && i < 2000; i++ {
		events = append(events, deniedLookup(fmt.Sprintf("%x.x%d.flood.test", f.random.Uint64(), n))...)
	}
	if n%(f.jobs/3+1) == 1 {
		events = slices.Concat(events, deniedLookup("rare.test"), fetched("npm", "rare", "1.0.0"))
	}
	for range f.random.IntN(4) {
		host := f.hosts.Uint64()
		events = append(events, passedTLS(fmt.Sprintf("h%d.site%d.example.test", host, host%50), 900)...)
	}
	// Short jobs make up for long ones, so that the events come to their number.
	length := min(int(f.random.ExpFloat64()*float64(f.eventsEach)), 20*f.eventsEach) + (f.made*f.eventsEach-f.events)/10
	own := rand.NewZipf(rand.New(rand.NewPCG(repository, 0)), 1.1, 8, 50000)
	for id := int64(2); len(events) < length || (f.made == f.jobs && f.events+len(events) < f.jobs*f.eventsEach); id++ {
		p := own.Uint64()
		if id%4 == 0 {
			p = f.packages.Uint64()
		}
		version := fmt.Sprintf("1.%d.0", (uint64(n*benchDays/f.jobs)+p*7)/90%50)
		request := exchange(event.Request{ID: id, Connection: 1, Host: registry, Preset: kind}, 300)
		events = append(events, request[0], fetched(kind, benchPackage(kind, p), version)[0], request[1], event.Event{Usage: &event.Usage{IntervalMS: 10000, CPUMS: 9000}})
	}
	events = append(events, closed(event.Closed{ID: 1, Protocol: event.TLS, Address: "192.0.2.1:443"})...)
	f.events += len(events)
	return job, events
}

// benchIndex gives events to the summariser and the writer that CatchUp uses, and leaves out only the files and their seals.
func benchIndex(b *testing.B, jobs, eventsEach int) *rig {
	r, f, began := newRig(b), newFleet(jobs, eventsEach), time.Now()
	var batch []change
	var last ledger.Entry
	for id := range int64(jobs) {
		job, events := f.next()
		s := newSummariser(attemptOf(job), r.config.Audit.Findings)
		for i, e := range events {
			e.Time = job.Created
			s.add(record.Line{Seq: int64(i + 1), Event: e})
		}
		last = ledger.Entry{Index: id, Time: job.Created}
		if batch = append(batch, change{last, s.finish()}); len(batch) == batchEntries || f.made == jobs {
			must.Do(b, r.apply(b.Context(), must.Get(r.progress(b.Context())), batch))
			batch = nil
		}
	}
	for range benchRunning {
		r.start(slices.Repeat(fetched("npm", "running", "1.0.0"), eventsEach))
	}
	r.Index.ledger = endingIn{r.ledger, last}
	must.Get(r.db.ExecContext(b.Context(), `PRAGMA wal_checkpoint(TRUNCATE)`))
	fmt.Printf("%d jobs with %d events: indexed in %s, into %d MiB\n", jobs, f.events, time.Since(began).Round(time.Second), must.Get(os.Stat(indexPath(r.config.StateDir))).Size()>>20)
	return r
}

// endingIn is a ledger of which a search needs only the last entry. It still pays for a read of the real one.
type endingIn struct {
	*ledger.Ledger
	last ledger.Entry
}

func (l endingIn) Entries(ctx context.Context, from int64, limit int) ([]ledger.Entry, error) {
	_, err := l.Ledger.Entries(ctx, from, limit)
	return []ledger.Entry{l.last}[:l.last.Index+1-from], err
}

// BenchmarkSearch times a first page with its coverage. The two sizes take turns, and what is shown is the median.
func BenchmarkSearch(b *testing.B) {
	jobs := sizeFrom("AUDIT_JOBS", 100000)
	eventsEach := sizeFrom("AUDIT_EVENTS", 100*jobs) / jobs
	tenth, whole := benchIndex(b, jobs/10, eventsEach), benchIndex(b, jobs, eventsEach)
	month, year := epoch.AddDate(0, 0, -30), epoch.AddDate(-1, 0, 0)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SEARCH\tROWS\tUNSEEN\tMEDIAN\tSLOWEST\tA TENTH\tRATIO\tUNDER", searchTarget)
	var worst time.Duration
	for _, c := range []struct {
		name  string
		finds bool
		Query
	}{
		{"common host", true, Query{Host: "api.example.test"}},
		{"rare host", true, Query{Host: "rare.test"}},
		{"absent host", false, Query{Host: "absent.example.test"}},
		{"*.suffix of all hosts", true, Query{Host: "*.test"}},
		{"*.suffix of 400 hosts", true, Query{Host: "*.site1.example.test"}},
		{"*.suffix of the floods", jobs >= 1000, Query{Host: "*.flood.test"}},
		{"absent *.suffix", false, Query{Host: "*.absent.example.test"}},
		{"common host, never denied", false, Query{Host: "api.example.test", Verdict: event.Denied}},
		{"host, repository, author, 30 days", true, Query{Host: "*.example.test", Repository: "acme/r0", Author: "user0", Since: month}},
		{"common package", true, Query{Package: "package0"}},
		{"common package, one version", true, Query{Package: "package0@1.2.0"}},
		{"common package, absent version", false, Query{Package: "package0@9.9.9"}},
		{"rare package", true, Query{Package: "rare@1.0.0"}},
		{"absent package", false, Query{Package: "absent"}},
		{"package/* of a third of all", true, Query{Package: "code.example.test/*"}},
		{"package/* of one owner", true, Query{Package: "code.example.test/org1/*"}},
		{"package, host, owner, a year", true, Query{Package: "package0", Host: "api.example.test", Repository: "acme/*", Since: year}},
	} {
		var times [2][]time.Duration
		var result Result
		for range benchRounds {
			for i, r := range []*rig{tenth, whole} {
				began := time.Now()
				result = must.Get(r.Search(b.Context(), c.Query))
				times[i] = append(times[i], time.Since(began))
			}
		}
		must.Equal(b, c.name+" finds jobs", len(result.Rows) > 0, c.finds)
		small, median := slices.Sorted(slices.Values(times[0]))[benchRounds/2], slices.Sorted(slices.Values(times[1]))[benchRounds/2]
		worst = max(worst, median)
		ms := func(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%s\t%s\t%.1f\t%t\n", c.name, len(result.Rows), result.Coverage.Unseen,
			ms(median), ms(slices.Max(times[1])), ms(small), float64(median)/float64(small), median < searchTarget)
	}
	must.Do(b, table.Flush())
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(worst.Seconds()*1000, "worst-median-ms")
}

// BenchmarkCatchUp has the part that BenchmarkSearch leaves out: reading sealed records from their files.
func BenchmarkCatchUp(b *testing.B) {
	const jobs = 300
	r, f := newRig(b), newFleet(jobs, 100)
	for range jobs {
		job, events := f.next()
		records.Write(b, r.ledger, r.config.StateDir, job, events...)
	}
	began := time.Now()
	r.catchUp()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(jobs/time.Since(began).Seconds(), "records/s")
}
