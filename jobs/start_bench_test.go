package jobs

import (
	"context"
	"database/sql"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
)

const (
	usualHistory = 10_000
	// smallRepository is in files, of about 2 KiB each.
	smallRepository = 50
)

// BenchmarkRatioHostShare times a delivery from its arrival until its job's first step is sent, with a machine that is ready at once.
func BenchmarkRatioHostShare(b *testing.B) {
	const measure = "The host's own share: delivery received to first step sent, "
	var comparisons []ratio.Comparison
	for _, c := range []struct {
		id, what  string
		files     int
		pull, nap bool
	}{
		{"host-push", "a push", smallRepository, false, false},
		{"host-pull", "a pull request", smallRepository, true, false},
		{"host-idle", "a push after a long pause, with no git waiting", smallRepository, false, true},
		{"host-larger", "a push to a repository of 1,000 files", 1000, false, false},
	} {
		if ratio.Chosen(b, c.id) {
			t := newTrack(b, c.files, c.pull)
			t.idle = c.nap
			comparison := ratio.Comparison{
				ID: c.id, Measure: measure + c.what, Unit: ratio.Seconds,
				Ours: &ratio.Side{Name: "the daemon", Run: t.deliver}, Rival: &ratio.Side{Name: "`git fetch` of that commit alone", Run: t.newFetcher()},
			}
			if c.files == smallRepository && !c.nap {
				comparison.Target = ratio.AtMost(1.5)
			}
			comparisons = append(comparisons, comparison)
		}
	}
	ratio.Run(b, 31, comparisons...)
}

// BenchmarkRatioHistory is the same time for a pull request, on two daemons that have run more and fewer jobs.
func BenchmarkRatioHistory(b *testing.B) {
	if !ratio.Chosen(b, "history") {
		return
	}
	side := func(name string, jobs int) *ratio.Side {
		t := newTrack(b, smallRepository, true)
		t.age(jobs)
		return &ratio.Side{Name: name, Run: t.deliver}
	}
	ratio.Run(b, 61, ratio.Comparison{
		ID: "history", Measure: "Start time with 10x the job history", Unit: ratio.Seconds, Target: ratio.AtMost(1.1),
		Ours: side("100,000 jobs", 10*usualHistory), Rival: side("10,000 finished jobs, with their deliveries, tasks, folders and commits", usualHistory),
		Note: "the host's own share, without a VM",
	})
}

// stopwatch keeps the first time that each phase ended.
type stopwatch struct {
	mu    sync.Mutex
	marks map[string]time.Time
}

func (s *stopwatch) mark(phase string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, marked := s.marks[phase]; !marked && s.marks != nil {
		s.marks[phase] = time.Now()
	}
}

func (s *stopwatch) reset() (marks map[string]time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	marks, s.marks = s.marks, map[string]time.Time{}
	return marks
}

const (
	received, stored, woken, planned = "received", "store", "wake", "ask, fetch and plan"
	claimed, packed, sent            = "claim", "pack", "record"
)

func (*stopwatch) Levels() []logrus.Level { return []logrus.Level{logrus.InfoLevel} }

func (s *stopwatch) Fire(e *logrus.Entry) error {
	if phase := map[string]string{"delivery accepted": stored, "job planned": planned}[e.Message]; phase != "" {
		s.mark(phase)
	}
	return nil
}

// readyMachines take the whole pack and emit what a real one does, in no time.
type readyMachines struct {
	*fakeMachines
	watch *stopwatch
	// packs gets the size of each.
	packs chan int
}

func (m readyMachines) execute(ctx context.Context, spec jobfile.Spec, source machine.Source, sink event.Sink) (event.Outcome, teardown) {
	m.watch.mark(claimed)
	phase := func(name event.PhaseName) { _ = sink.Emit(event.Event{Phase: &event.Phase{Name: name}}) }
	_ = sink.Emit(event.Event{Machine: &event.Machine{}})
	phase(event.PhaseBoot)
	phase(event.PhaseAttach)
	var pack strings.Builder
	if err := source.Pack(ctx, &pack); err != nil {
		pack.Reset()
	}
	m.watch.mark(packed)
	phase(event.PhaseCheckout)
	_ = sink.Emit(event.Event{StepStarted: &event.StepStarted{Name: spec.Work.Steps[0].Name}})
	m.watch.mark(sent)
	_ = sink.Emit(event.Event{StepFinished: &event.StepFinished{}})
	m.packs <- pack.Len()
	return event.Outcome{Conclusion: event.Success}, nothingLeft
}

// track is a daemon with one repository, which gets a commit that changes one file in each round.
type track struct {
	*site
	b          *testing.B
	hub        *fakegithub.Server
	repo       *fakegithub.Repository
	url        string
	machines   readyMachines
	content    files
	pull, idle bool
	commits    []string
	delivered  int
}

func newTrack(b *testing.B, size int, pull bool) *track {
	t := &track{b: b, hub: must.Get(fakegithub.Start(b.TempDir())), content: files{jobfile.Name: job("make")}}
	t.repo = must.Get(t.hub.AddRepository("acme/app"))
	for i := range size {
		var text strings.Builder
		for line := range 50 {
			fmt.Fprintf(&text, "const value%d = %d // of file %d\n", line, (i+1)*(line+1)*2654435761, i)
		}
		t.content[fmt.Sprintf("folder%d/file%d", i/10, i)] = text.String()
	}
	t.commits = []string{must.Get(t.repo.Commit("refs/heads/main", "", t.content))}
	must.Get(t.repo.Git("repack", "-adq"))
	t.site = openSite(configure(b, t.hub, ""), must.Get(os.Create(b.TempDir()+"/log")))
	t.machines = readyMachines{t.site.machines, &stopwatch{}, make(chan int, 1)}
	t.log.Logger.AddHook(t.machines.watch)
	t.hub.SetFault(func(*http.Request) fakegithub.Fault {
		t.machines.watch.mark(woken)
		return fakegithub.Fault{}
	})
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.machines.watch.mark(received)
		t.hook.ServeHTTP(w, r)
	}))
	t.url = hook.URL
	t.startWith(t.machines)
	b.Cleanup(func() {
		t.stop()
		hook.Close()
		t.hub.Close()
		must.Do(b, t.store.Close())
	})
	t.run("push", t.repo.PushPayload("refs/heads/main", "", maintainer))
	t.pull = pull
	return t
}

// commit returns that of a round, which the first side to ask for it makes.
func (t *track) commit(round int) string {
	if round == len(t.commits) {
		ref, content := "refs/heads/main", maps.Clone(t.content)
		if t.pull {
			ref = "refs/pull/1/head"
		}
		content["folder0/file0"] += fmt.Sprintln("round", round)
		t.commits = append(t.commits, must.Get(t.repo.Commit(ref, t.commits[round-1], content)))
	}
	return t.commits[round]
}

func (t *track) deliver() ratio.Sample {
	t.delivered++
	commit := t.commit(t.delivered)
	if t.idle {
		t.mirrors.Keep()() // ends those that wait
		t.mirrors.Keep()
	}
	if !t.pull {
		return t.run("push", t.repo.PushPayload("refs/heads/main", t.commits[t.delivered-1], maintainer))
	}
	// From a branch of the repository, which costs a question about its author.
	pr := pullRequest{Number: 1, Action: "synchronize", HeadSHA: commit, BaseSHA: t.commits[0], Head: fakegithub.SameRepository, Author: maintainer}
	return t.run("pull_request", t.repo.Payload(t.repo.Update(pr)))
}

func (t *track) run(name string, payload []byte) ratio.Sample {
	t.machines.watch.reset()
	must.Do(t.b, fakegithub.Deliver(t.b.Context(), t.url, name, payload))
	select {
	case size := <-t.machines.packs:
		must.Equal(t.b, "the pack has every file", size > 100*len(t.content), true)
	case <-time.After(time.Minute):
		t.b.Fatal("the job has not started")
	}
	at := t.machines.watch.reset()
	// What follows the job must not fall into the other side's time.
	must.Eventually(t.b, "the Check", func() bool {
		_, jobs, letters, err := t.store.Pending(t.b.Context())
		return err == nil && jobs+letters == 0
	})
	time.Sleep(30 * time.Millisecond)

	phases := []string{stored, woken, planned, claimed, packed, sent}
	marks, next := make([]ratio.Mark, len(phases)), at[sent]
	for i := len(phases) - 1; i >= 0; i-- {
		// A log line can come after the work that it set off.
		if ended, ok := at[phases[i]]; ok && ended.Before(next) {
			next = ended
		}
		marks[i] = ratio.Mark{Phase: phases[i], At: next}
	}
	return ratio.Between(at[received], marks...)
}

// newFetcher has plain git fetch the commit of each round into a bare repository that has all the earlier ones.
func (t *track) newFetcher() func() ratio.Sample {
	dir, round := t.b.TempDir(), 0
	url, token, err := t.github.Source(t.b.Context(), github.Repository{Installation: t.repo.Installation, ID: t.repo.ID, FullName: t.repo.FullName})
	must.Do(t.b, err)
	git := func(args ...string) {
		cmd := exec.CommandContext(t.b.Context(), "git", args...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = dir, io.Discard, os.Stderr
		cmd.Env = []string{
			"PATH=" + os.Getenv("PATH"), "GIT_DIR=.", "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=http.extraHeader",
			"GIT_CONFIG_VALUE_0=Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("x-access-token:"+token)),
		}
		must.Do(t.b, cmd.Run())
	}
	fetch := func() ratio.Sample {
		commit := t.commit(round)
		round++
		return ratio.Timed(func() {
			git("fetch", "--quiet", "--depth=1", "--no-tags", "--no-auto-gc", "--no-write-fetch-head", url, "+"+commit+":refs/fetched")
		})()
	}
	git("init", "--quiet", "--bare", "--template=")
	fetch()
	return fetch
}

// age copies the first job, with all that it has left behind, until there are so many. Each copy is of another commit of the same repository.
func (t *track) age(jobs int) {
	must.Eventually(t.b, "the first task", func() bool {
		tasks, _, _, err := t.store.Pending(t.b.Context())
		return err == nil && tasks == 0
	})
	db := must.Get(sql.Open("sqlite", "file:"+t.config.StateDir+"/firebreak.db?_pragma=busy_timeout(10000)&_pragma=cache_size(-200000)"))
	defer db.Close()
	t.stop()
	const random = "lower(hex(randomblob(20)))"
	for table, changed := range map[string]map[string]string{
		"jobs":       {"seq": "NULL", "id": "substr(" + random + ", 1, 12)", "head_sha": random},
		"deliveries": {"id": "NULL", "digest": random, "payload": "iif(i % 10 = 0, payload, NULL)"}, // older payloads have been pruned
		"river_job":  {"id": "NULL"},
		"heads":      {"subject": "'pull/' || (i + 1)", "head_sha": random},
	} {
		var names string
		must.Do(t.b, db.QueryRowContext(t.b.Context(), `SELECT group_concat(name) FROM pragma_table_info(?)`, table).Scan(&names))
		values := strings.Split(names, ",")
		for i, name := range values {
			if value, ok := changed[name]; ok {
				values[i] = value
			}
		}
		added := must.Get(db.ExecContext(t.b.Context(), fmt.Sprintf(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
			INSERT INTO %s (%s) SELECT %s FROM n, (SELECT * FROM %[1]s LIMIT 1)`, table, names, strings.Join(values, ",")), jobs))
		must.Equal(t.b, "rows added to "+table, must.Get(added.RowsAffected()), int64(jobs))
	}
	must.Get(db.ExecContext(t.b.Context(), `PRAGMA wal_checkpoint(TRUNCATE)`))
	t.ageMirror(jobs)
	// Only the entries in the folder of all jobs can matter, and links are quickest to make and remove.
	for i := range jobs {
		must.Do(t.b, os.Symlink("none", strings.TrimSuffix(string(joblog.Of(t.config.StateDir, fmt.Sprintf("%012x", i), 1)), "/1")))
	}
	t.startWith(t.machines)
}

// ageMirror adds commits without parents, in one pack as if they had been merged.
func (t *track) ageMirror(commits int) {
	var stream strings.Builder
	for i := range commits {
		fmt.Fprintf(&stream, "reset refs/old\ncommit refs/old\ncommitter Test <test@example.test> %d +0000\ndata 0\n\n", i+1)
	}
	cmd := exec.CommandContext(t.b.Context(), "sh", "-ec", `git fast-import --quiet; git update-ref -d refs/old
		git cat-file --batch-all-objects --batch-check='%(objecttype) %(objectname)' | sed -n 's/^commit //p' >shallow; chown -R --reference=. .`)
	cmd.Dir, cmd.Stdin, cmd.Stderr = fmt.Sprintf("%s/%d.git", t.mirrors.Dir, t.repo.ID), strings.NewReader(stream.String()), os.Stderr
	// Without the setting, glibc gives back and asks again for zlib's memory with each commit.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_DIR=.", "GIT_CONFIG_NOSYSTEM=1", "MALLOC_TRIM_THRESHOLD_=100000000"}
	must.Do(t.b, cmd.Run())
}
