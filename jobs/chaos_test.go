package jobs

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// daemonVariable makes the test program a daemon with fake machines, so that a test can kill it.
const daemonVariable = "FIREBREAK_TEST_DAEMON"

func TestMain(m *testing.M) {
	if playFleetRole() {
		return
	}
	configFile := os.Getenv(daemonVariable)
	if configFile == "" {
		os.Exit(m.Run())
	}
	s := openSite(configFile, os.Stderr)
	s.progressEvery = 100 * time.Millisecond
	fmt.Println(httptest.NewServer(s.hook).URL)
	s.start()
	_, _ = os.Stdin.Read(make([]byte, 1)) // until the test has gone
}

// chaos plays a seeded history of several repositories, and knows what each commit deserves.
type chaos struct {
	t      *testing.T
	random *rand.Rand
	hub    *fakegithub.Server
	db     *store.Store
	config string
	daemon *exec.Cmd
	log    *os.File

	subjects []*subject
	commits  map[string]*truth
	// late holds reordered deliveries, under the number of the delivery that they follow.
	late  map[int][]func()
	tally map[string]int
}

// subject is a pull request, or with no number a branch.
type subject struct {
	repo *fakegithub.Repository
	base string
	pullRequest
}

type truth struct {
	// want is each job's conclusion, once it has run.
	want            map[string]string
	gated, approved bool
	reruns          int
}

const chaosAnnotations = 60

func chaosFile(build, test string) string {
	var annotations strings.Builder
	for line := range chaosAnnotations {
		fmt.Fprintf(&annotations, "::error file=%s,line=%d::wrong\n", jobfile.Name, line+1)
	}
	if test == "fail" {
		test = annotations.String() + "\x00fail"
	}
	return fmt.Sprintf(`jobs: {build: %s, test: {needs: build, %s, release: {on: {push: {tags: [v1]}}, steps: [{run: x}]}}`,
		steps("nap", build), steps(strings.Split(test, "\x00")...)[1:])
}

func (c *chaos) restart() {
	if c.daemon != nil {
		c.kill()
		c.tally["kills"]++
	}
	c.daemon = exec.CommandContext(context.Background(), must.Get(os.Executable()))
	c.daemon.Env, c.daemon.Stderr = append(os.Environ(), daemonVariable+"="+c.config), c.log
	must.Get(c.daemon.StdinPipe())
	out := must.Get(c.daemon.StdoutPipe())
	must.Do(c.t, c.daemon.Start())
	c.hub.SetHook(strings.TrimSpace(must.Get(bufio.NewReader(out).ReadString('\n'))))
}

func (c *chaos) kill() {
	_ = c.daemon.Process.Kill()
	_ = c.daemon.Wait()
}

// deliver loses, repeats or reorders one delivery in five.
func (c *chaos) deliver(name string, payload []byte) {
	send := func() { _ = c.hub.Send(name, payload) }
	c.tally["deliveries"]++
	now, later := c.tally["deliveries"], c.tally["deliveries"]+1+c.random.IntN(40)
	switch c.random.IntN(15) {
	case 0:
		c.tally["lost"]++
		c.hub.Lose(name, payload)
	case 1:
		c.tally["repeated"]++
		send()
		c.late[later] = append(c.late[later], send)
	case 2:
		c.tally["reordered"]++
		c.late[later] = append(c.late[later], send)
	default:
		send()
	}
	for _, send := range c.late[now] {
		send()
	}
	delete(c.late, now)
}

func (c *chaos) commit(s *subject, ref string) {
	build := []string{"x", "x", "x", "x", "fail", "fault"}[c.random.IntN(6)]
	test := []string{"x", "fail"}[c.random.IntN(2)]
	want := map[string]string{"build": "failure", "test": "cancelled"}
	if build == "x" {
		want = map[string]string{"build": "success", "test": map[string]string{"x": "success", "fail": "failure"}[test]}
	}
	if s.Number != 0 {
		want["release"] = "skipped"
	}
	s.HeadSHA = must.Get(s.repo.Commit(ref, s.base, files{jobfile.Name: chaosFile(build, test)}))
	c.commits[s.HeadSHA] = &truth{want: want, gated: s.Number != 0 && s.Author != maintainer}
}

// step makes one thing happen on GitHub, and one delivery of it.
func (c *chaos) step() {
	s, roll := c.subjects[c.random.IntN(len(c.subjects))], c.random.IntN(10)
	announce := func(action string) {
		s.Action, s.Closed = action, action == "closed"
		s.pullRequest = s.repo.Update(s.pullRequest)
		c.deliver("pull_request", s.repo.Payload(s.pullRequest))
	}
	known := c.commits[s.HeadSHA]
	switch {
	case s.Closed:
		announce("reopened")
	case known != nil && known.gated && !known.approved && roll < 6:
		c.press(s, "requested_action", gateName, func() { known.approved = true })
	case known != nil && roll == 6:
		c.press(s, "rerequested", "build", func() { known.reruns++ })
	case known != nil && s.Number != 0 && roll == 7:
		announce("closed")
	case known != nil && s.Number != 0 && roll == 8:
		announce("ready_for_review")
	case s.Number != 0:
		c.commit(s, fmt.Sprintf("refs/pull/%d/head", s.Number))
		announce("synchronize")
	default:
		before := s.HeadSHA
		c.commit(s, branchPrefix+s.HeadBranch)
		c.deliver("push", s.repo.PushPayload(branchPrefix+s.HeadBranch, before, maintainer))
	}
}

// press has a maintainer act on a Check, if it is there to be acted on. Otherwise the delivery is a stranger's try.
func (c *chaos) press(s *subject, action, name string, done func()) {
	check, by := fakegithub.Check{HeadSHA: s.HeadSHA, ExternalID: "none", ID: int64(c.tally["deliveries"])}, stranger
	for _, candidate := range c.hub.Checks(s.HeadSHA) {
		if candidate.Name == name && candidate.Status == "completed" {
			check, by = candidate, maintainer
		}
	}
	if by == maintainer {
		done()
	}
	c.deliver("check_run", s.repo.CheckPayload(action, check, by))
}

// misbehave has GitHub fail one request in twenty, git's included, and returns what it has done.
func (c *chaos) misbehave(seed uint64) (faults map[string]int) {
	random, faults := rand.New(rand.NewPCG(seed, 2)), map[string]int{}
	c.hub.SetFault(func(r *http.Request) (fault fakegithub.Fault) {
		switch roll, api := random.IntN(1000), strings.HasPrefix(r.URL.Path, "/api/"); {
		case roll < 25:
			fault.Status = []int{500, 502, 503}[roll%3]
		case roll < 44:
			fault.LoseReply = true
		case roll < 46 && api:
			fault.Status, fault.Header = http.StatusTooManyRequests, waitASecond
		case roll < 48 && api:
			fault.Status, fault.Header = http.StatusForbidden, waitASecond
		case roll < 49 && api:
			fault.Status, fault.Header = http.StatusForbidden, http.Header{"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {fmt.Sprint(time.Now().Unix() + 1)}}
		case roll < 50 && api:
			fault.Status, fault.Body = http.StatusForbidden, "Resource not accessible by integration"
		}
		if fault.LoseReply {
			faults["lost replies"]++
		} else if fault.Status != 0 {
			faults[strconv.Itoa(fault.Status)]++
		}
		return fault
	})
	return faults
}

func (c *chaos) pending() (tasks, all int) {
	tasks, jobs, letters, err := c.db.Pending(c.t.Context())
	must.Do(c.t, err)
	return tasks, tasks + jobs + letters
}

// With -short it stops at 200. FIREBREAK_SEED chooses another history.
// The seed fixes every draw, but what a maintainer finds to press, and which request meets a fault, depend on timing.
func TestB14AThousandDeliveriesThroughLossFaultsAndKills(t *testing.T) {
	seed := must.Get(strconv.ParseUint(cmp.Or(os.Getenv("FIREBREAK_SEED"), "1"), 10, 64))
	c := &chaos{
		t: t, random: rand.New(rand.NewPCG(seed, 1)), hub: must.Get(fakegithub.Start(t.TempDir())),
		commits: map[string]*truth{}, late: map[int][]func(){}, tally: map[string]int{},
	}
	defer c.hub.Close()
	for i := range 8 {
		repo := must.Get(c.hub.AddRepository(fmt.Sprint("acme/app", i)))
		repo.Installation += int64(i % 3)
		base := must.Get(repo.Commit("refs/heads/main", "", files{jobfile.Name: chaosFile("x", "x")}))
		for number, author := range []fakegithub.User{maintainer, maintainer, maintainer, stranger, stranger} {
			c.subjects = append(c.subjects, &subject{repo, base, pullRequest{Number: number, Author: author, HeadBranch: "feature", BaseSHA: base}})
		}
	}
	c.config = configure(t, c.hub, "  redeliver_every: 2s\napproval: forks")
	c.log = must.Get(os.Create(t.TempDir() + "/log"))
	faults := c.misbehave(seed)
	c.restart()
	defer c.kill()
	c.db = must.Get(store.Open(t.Context(), config.In(filepath.Dir(c.config))))
	defer c.db.Close()

	count := 1000
	if testing.Short() {
		count = 200
	}
	for kills := rand.New(rand.NewPCG(seed, 3)); c.tally["deliveries"] < count; {
		if c.step(); kills.IntN(50) == 0 {
			c.restart()
		}
		// Far ahead of the daemon, nearly every event would be overtaken and run nothing.
		must.Eventually(t, "planning to keep up", func() bool { tasks, _ := c.pending(); return tasks < 20 })
	}
	for _, sends := range c.late {
		for _, send := range sends {
			send()
		}
	}
	must.Eventually(t, "the missed deliveries", func() bool { return c.hub.Missed() == 0 })
	// A task that is unlucky several times in a row waits for minutes.
	for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		if _, all := c.pending(); all == 0 {
			break
		} else if time.Since(start) > 10*time.Minute {
			t.Fatalf("%d tasks, jobs and Checks are stuck", all)
		}
	}

	c.hub.SetFault(nil)
	c.judge()
	requests := strings.Count(fmt.Sprint(c.hub.Requests()), " /api/")
	t.Logf("seed %d: %v; GitHub's faults: %v; %d API requests", seed, c.tally, faults, requests)
	must.Equal(t, "at most 12 API requests a delivery", requests <= 12*c.tally["deliveries"], true)
	for _, kind := range []string{"lost", "repeated", "reordered", "kills", "success", "failure", "cancelled", "skipped", "action_required"} {
		must.Equal(t, "the history has some "+kind, c.tally[kind] > 0, true)
	}
	must.Equal(t, "GitHub has failed and limited", faults["500"] > 0 && faults["lost replies"] > 0 && faults["403"]+faults["429"] > 0, true)
	must.Equal(t, "what GitHub objected to", fmt.Sprint(c.hub.Violations()), "[]")
	must.Lack(t, string(must.Get(os.ReadFile(c.log.Name()))), "DATA RACE", "panic")
}

func (c *chaos) judge() {
	t := c.t
	jobs := map[string]store.Job{}
	for _, job := range must.Get(c.db.Jobs(t.Context(), 0)) {
		jobs[job.ID] = job
		c.tally["jobs"]++
	}
	newest, results, seen := map[string]fakegithub.Check{}, map[string]int{}, map[string]bool{}
	for _, check := range c.hub.Checks("") {
		job, truth, key := jobs[check.ExternalID], c.commits[check.HeadSHA], check.HeadSHA+" "+check.Name
		c.tally["checks"]++
		c.tally[check.Conclusion]++
		if seen[job.ID] || job.Outcome == nil || check.Status != "completed" || check.Conclusion != string(cmp.Or(conclusions[job.Outcome.Conclusion], "failure")) {
			t.Fatalf("%s: the Check is a duplicate, is unfinished, or is not its job's result: %s %s, %+v", key, check.Status, check.Conclusion, job.Outcome)
		}
		seen[job.ID], newest[key] = true, check
		if check.Conclusion != "cancelled" {
			results[key]++
		}
		deserved := truth.want[check.Name]
		if check.Name == gateName && truth.approved {
			deserved = "success"
		}
		switch green := func(s string) bool { return (s == "success" || s == "skipped") && s != deserved }; {
		case slices.ContainsFunc(check.Conclusions, green):
			t.Errorf("%s was %v, and deserves %q", key, check.Conclusions, deserved)
		case truth.gated && !truth.approved && check.Name != gateName:
			t.Errorf("%s is there without approval", key)
		case results[key] > 1+truth.reruns:
			t.Errorf("%s has run %d times, with %d re-runs asked for", key, results[key], truth.reruns)
		case check.Name == "test" && job.EndedBy(event.CauseExitStatus) && len(check.Output.Annotations) != chaosAnnotations:
			t.Errorf("%s has %d annotations", key, len(check.Output.Annotations))
		}
	}
	c.judgeRecords(jobs)
	for _, job := range jobs {
		if job.Current && newest[job.HeadSHA+" "+job.Name].ExternalID != job.ID {
			t.Errorf("the newest Check for %s %s is not that of its latest job", job.HeadSHA, job.Name)
		}
	}
	// Whatever is still open has the right result on every Check, unless the daemon was killed twice under it.
	for _, s := range c.subjects {
		truth := c.commits[s.HeadSHA]
		if truth == nil {
			continue // nothing has happened to it
		}
		want := truth.want
		if truth.gated && !truth.approved {
			want = map[string]string{gateName: "action_required"}
		}
		killed := func(name string) bool {
			return jobs[newest[s.HeadSHA+" "+name].ExternalID].EndedBy(event.CauseInterrupted)
		}
		for name, conclusion := range want {
			if got := newest[s.HeadSHA+" "+name].Conclusion; !s.Closed && got != conclusion && !killed("build") && !killed(name) {
				t.Errorf("%s#%d at %s: %s is %q, and should be %s", s.repo.FullName, s.Number, s.HeadSHA, name, got, conclusion)
			}
		}
	}
}

// judgeRecords wants one seal for each attempt, whatever was killed when, and the last of them in the job's Check.
func (c *chaos) judgeRecords(jobs map[string]store.Job) {
	t := c.t
	l := must.Get(ledger.Open(t.Context(), &config.Config{StateDir: filepath.Dir(c.config)}))
	defer l.Close()
	seals, last := map[string]int{}, map[string]string{}
	for _, e := range must.Get(l.Entries(t.Context(), 0, 1_000_000)) {
		if e.Seal == nil {
			continue
		}
		verdict := must.Get(l.Verify(t.Context(), e.Seal.Job, e.Seal.Attempt))
		if c.tally[string(verdict.Status)+" records"]++; verdict.Status == record.Invalid {
			t.Errorf("the record of %s: %s", e.Seal.Job, verdict.Problem)
		}
		if seals[e.Seal.Job]++; e.Seal.Attempt == jobs[e.Seal.Job].Attempt {
			last[e.Seal.Job] = string(e.Seal.Digest)
		}
	}
	for id, job := range jobs {
		must.Equal(t, "seals of "+id, seals[id], max(job.Attempt, 1))
	}
	for _, check := range c.hub.Checks("") {
		must.Contain(t, check.Output.Summary, "`"+last[check.ExternalID]+"`")
	}
}
