package cli

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// poolSite is a configuration of the pools "small" and "large", and its state folder.
type poolSite struct {
	dir string
	db  *store.Store
}

func newPoolSite(t *testing.T, more string) poolSite {
	s := poolSite{dir: t.TempDir()}
	must.Write(t, s.dir+"/firebreak.yml", "state_dir: .\nimage_dir: images\nactions: {pools: [{org: acme, labels: [small], max: 1}, {org: acme, labels: [large], max: 1, group: Big, egress: {allow: ['*']}}]}\n"+more)
	s.db = must.Get(store.Create(t.Context(), config.In(s.dir)))
	t.Cleanup(func() { _ = s.db.Close() })
	return s
}

func (s poolSite) run(t *testing.T, args ...string) string {
	out, _ := exec.CommandContext(t.Context(), "firebreak", append(args, "--config", s.dir+"/firebreak.yml")...).CombinedOutput()
	return string(out)
}

func TestPoolsShowsOnlyWhatALiveDaemonSays(t *testing.T) {
	s := newPoolSite(t, "")
	must.Do(t, s.db.SetPools(t.Context(), []store.PoolStatus{{
		Name: "small", Scope: "acme", State: store.PoolUnhealthy, Reason: "a VM did not boot\x1b[2J", RetryAt: time.Now(), Busy: 3, Observing: true,
	}}))
	out := s.run(t, "pools")
	must.Contain(t, out, "small: the daemon is not running", "large: the daemon is not running")
	must.Lack(t, out, "unhealthy")

	defer must.Get(filelock.Try(s.dir + "/daemon.lock")).Close()
	out = s.run(t, "pools")
	must.Contain(t, out, "unhealthy", "small: a VM did not boot", "next try at", "small: it is observing", "large: the daemon is still starting, or needs a restart")
	must.Lack(t, out, "\x1b")
	must.Contain(t, s.run(t, "pools", "--json"), `"busy": 3`, `"state": "stopped"`)
}

func TestPoolsWarnsOfAWorkersProgram(t *testing.T) {
	s := newPoolSite(t, "")
	defer must.Get(filelock.Try(s.dir + "/daemon.lock")).Close()
	for days, warns := range map[int]bool{3: true, 30: false} {
		must.Do(t, s.db.SetPools(t.Context(), []store.PoolStatus{{Name: "small", Program: "2.400.0", ProgramExpires: time.Now().AddDate(0, 0, days)}}))
		must.Equal(t, "it warns", strings.Contains(s.run(t, "pools"), "a worker has runner 2.400.0, which expires around"), warns)
	}
}

func TestAllowlistComesFromThePoolsObservedJobs(t *testing.T) {
	s := newPoolSite(t, "")
	must.Contain(t, s.run(t, "pools", "allowlist", "small"), "has observed no job yet")
	must.Contain(t, s.run(t, "pools", "allowlist", "tiny"), `there is no pool "tiny"`)
	for host, about := range map[string]event.Actions{
		"wanted.test": {Pool: "small", Observing: true}, "enforced.test": {Pool: "small"}, "other.test": {Pool: "large", Observing: true},
	} {
		job := must.Get(s.db.AddActionsJob(t.Context(), store.Job{Trigger: store.Trigger{Trust: store.Trusted}, Plan: store.Planned{Actions: &about}}))
		w := must.Get(joblog.Of(s.dir, job.ID, 1).Create(units.MiB))
		for _, e := range []event.Event{
			{Job: &event.Job{Rules: []string{"*"}, Actions: &about}},
			{Connection: &event.Connection{ID: 1, Host: host, Port: 443, Verdict: event.Allowed, Rule: "*"}}, {Closed: &event.Closed{ID: 1}},
		} {
			must.Do(t, w.Append(e))
		}
		must.Do(t, w.Close())
		must.Do(t, s.db.Finish(t.Context(), store.Lease{Job: job.ID, Attempt: 1}, event.Outcome{Conclusion: event.Success}))
	}
	out := s.run(t, "pools", "allowlist", "Small")
	must.Contain(t, out, "jobs counted: 1", "egress:\n  allow:\n    - wanted.test\n")
	must.Lack(t, out, "enforced.test", "other.test")
}

func TestDoctorExaminesPools(t *testing.T) {
	hub := must.Get(fakegithub.Start(t.TempDir()))
	defer hub.Close()
	hub.AddWithoutGit("acme/app")
	s := newPoolSite(t, hub.Config())
	// Without the agent on PATH it boots no VM.
	path := must.Get(exec.LookPath("firebreak"))
	t.Setenv("PATH", filepath.Dir(path))
	must.Contain(t, s.run(t, "doctor"), "FAIL  App", "the event workflow_job")

	hub.EnableActions()
	out := s.run(t, "doctor")
	must.Contain(t, out, "small can register runners in acme", "allows no public repository", "FAIL  pool       large:", "none is stored yet")
	must.Lack(t, out, "FAIL  App")
}

func TestDoctorAndDaemonWarnOfAPoolsRules(t *testing.T) {
	hub := must.Get(fakegithub.Start(t.TempDir()))
	defer hub.Close()
	s := newPoolSite(t, hub.Config()+"\nrepositories: [acme/*]\n")
	// Without the agent on PATH, neither gets as far as a VM.
	t.Setenv("PATH", filepath.Dir(must.Get(exec.LookPath("firebreak"))))
	const warning = "this allows every public host"
	must.Contain(t, s.run(t, "doctor"), "warn  pool       large: ", "firebreak.yml:3:", warning)
	must.Contain(t, s.run(t, "serve"), "large", "firebreak.yml:3:", warning)
}
