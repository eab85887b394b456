package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/cache"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func (s *site) caches() (entries []cache.Entry) {
	must.Do(s.t, json.Unmarshal([]byte(s.command("cache list", "--json").start().expectExit(0).stdout.String()), &entries))
	return entries
}

// markingJob shows the markers that it finds in its cache, and leaves its own.
func markingJob(marker string) fakegithub.Files {
	return fakegithub.Files{jobfile.Name: fmt.Sprintf(`jobs: {test: {cache: [~/.cache/tool], steps: [{name: mark, run: %q}]}}`,
		`cd ~/.cache/tool; echo "found: [$(ls)]"; echo >`+marker+`; sync`)}
}

func TestA22OnlyTheDefaultBranchWritesTheCache(t *testing.T) {
	hub, secret := must.Get(fakegithub.Start(t.TempDir())), must.Write(t, t.TempDir()+"/secret", "a long secret\n")
	defer hub.Close()
	must.Do(t, os.Chmod(secret, 0o600))
	site := newSite(t, "", "repositories: [acme/*]\napproval: never\nlimits: {cache: 64MiB}\n"+hub.Config()+
		"credentials: {vault: {host: vault.test, methods: [GET], paths: [/**], repositories: [acme/closed], secret_file: "+secret+"}}")
	open := &service{site: site, hub: hub, repo: must.Get(hub.AddRepository("acme/open"))}
	closed := &service{site: site, hub: hub, repo: must.Get(hub.AddRepository("acme/closed"))}
	cached := testShape
	cached.Cache = 64 * units.MiB
	must.Do(t, site.host().Snapshot(t.Context(), cached))
	site.setVM("spare: 2")
	open.start()
	closed.daemon = open.daemon

	push := func(s *service, marker string) fakegithub.PullRequest {
		before := s.base
		s.base = must.Get(s.repo.Commit("refs/heads/main", before, markingJob(marker)))
		must.Do(t, fakegithub.Deliver(t.Context(), hookURL, "push", s.repo.PushPayload("refs/heads/main", before, fakegithub.Maintainer)))
		return fakegithub.PullRequest{HeadSHA: s.base}
	}
	fork := func(s *service, number int, marker string) fakegithub.PullRequest {
		pr := must.Get(s.repo.Push(number, s.base, markingJob(marker)))
		s.deliver(pr)
		return pr
	}
	expect := func(pr fakegithub.PullRequest, texts ...string) {
		t.Helper()
		open.expectCheck(pr, "success", append(texts, string(quickestStart())+" start")...)
	}

	first, private := push(open, "first"), push(closed, "private")
	expect(first, "found: []", "cache miss", "cache saved")
	expect(private, "found: []", "cache saved", "forks will not get it")
	poison, outsider := fork(open, 1, "a-poison"), fork(closed, 1, "outsider")
	expect(poison, "found: [first]", "cache hit", first.HeadSHA[:12])
	expect(outsider, "found: []", "cache withheld")
	// These two run together, so the fork may see the second marker too. The poison's would come before both.
	other, second := fork(open, 2, "other"), push(open, "second")
	expect(other, "found: [first")
	expect(second, "found: [first]", "cache saved")

	must.Contain(t, site.command("cache list").start().expectExit(0).stdout.String(), "acme/closed", "trusted jobs", "every job")
	site.command("cache remove", "acme/open", "acme/none").start().expectExit(1)
	site.command("cache remove", "Acme/Closed").start().expectExit(0)
	left := site.caches()
	must.Equal(t, "what is left", fmt.Sprint(len(left), left[0].Repository, left[0].Commit), fmt.Sprint(1, "acme/open", open.base))
	// The fork's bytes are not on the stored drive at all.
	searchFor("second", "a-poison").inFiles(t, site.stateDir+"/caches", func(path string) bool { return filepath.Ext(path) == ".img" }).expectOnly(t, "the cache", "second")

	if !testing.Short() {
		p := site.command("jobs replay", hub.Checks(open.base)[0].ExternalID).start().expectExit(0)
		must.Contain(t, p.stdout.String()+p.stderr.String(), "found: []", "a replay starts with an empty one")
		must.Equal(t, "saved after a replay", site.caches()[0].Saved, left[0].Saved)
	}
}

const cachedPathsJob = `jobs:
  test:
    user: runner
    cache: [~/.cache/deep/tool, /home/runner/.cache/deep/tool/inner, /etc/apt, /var/lock/a, /bin/cached, /etc/passwd, build/out, kept, src, dead]
    steps:
      - {run: sh script, user: root}
      - run: |
          echo "seen: $(cat ~/.cache/deep/tool/f /etc/apt/f /usr/bin/cached/f build/out/f kept/f 2>/dev/null | tr -d '\n')."
          for dir in ~/.cache/deep/tool /etc/apt /usr/bin/cached build/out kept; do echo -n x >>$dir/f; done
          mkdir ~/.cache/other; test -d /etc/apt/apt.conf.d; cat kept/.gitignore src/main.c
`

func TestACacheThroughItsLife(t *testing.T) {
	full(t)
	s, dir := newSite(t, "", "limits: {cache: 64MiB}"), t.TempDir()
	must.Write(t, dir+"/.firebreak.yml", cachedPathsJob)
	must.Write(t, dir+"/kept/.gitignore", "f\n")
	must.Write(t, dir+"/src/main.c", "the commit's\n")
	must.Do(t, os.Symlink("nowhere", dir+"/dead"))
	run := func(script string, status int, states string, texts []string, args ...string) {
		t.Helper()
		must.Write(t, dir+"/script", "set -e; cd build 2>/dev/null && cd out\n"+script)
		p := s.prepareRun(dir, args...).start().expectExit(status)
		var got []string
		for _, c := range p.report().Cache {
			got = append(got, string(c.State))
		}
		must.Equal(t, "the cache's events", strings.Join(got, " "), states)
		must.Contain(t, p.stdout.String()+p.stderr.String(), texts...)
	}
	expectSize := func(want units.Size) {
		t.Helper()
		if got := s.caches()[0].Bytes; got < want || got > want+2*units.MiB {
			t.Errorf("the stored cache takes %s, want about %s", got, want)
		}
	}

	// A process that is still writing does not keep the cache from being saved.
	run("head -c 20M /dev/urandom >large; sha256sum large >sum; (trap '' TERM; exec sleep 999) >>log 2>&1 &", 0, "miss saved", []string{
		"seen: .", "f\nthe commit's\n", "inner: it is kept already", "/var/lock/a: it leads to /run/lock/a", "/etc/passwd: it is a file",
		"src: the checkout has files there", "dead: the link /workspace/dead leads nowhere",
	})
	expectSize(20 * units.MiB)
	run("sha256sum -c sum; rm large; head -c 8M /dev/urandom >other; sync; rm other", 0, "hit saved", []string{"seen: xxxxx."})
	expectSize(0)
	run("echo -n failed >>f; exit 3", 3, "hit not_saved", []string{"did not pass"})
	run("", 0, "miss", []string{"seen: .", "--learn has to see"}, "--learn")
	run("cat f; cat /dev/zero >large || { sleep 1; rm large; exit 4; }", 4, "hit not_saved", []string{"xx", "limits.cache", "starts afresh"})
	must.Equal(t, "caches after a full one", len(s.caches()), 0)

	run("", 0, "miss saved", nil)
	drive := must.Get(os.OpenFile(must.Get(filepath.Glob(s.stateDir + "/caches/*.img"))[0], os.O_WRONLY, 0))
	defer drive.Close()
	must.Get(drive.WriteAt(make([]byte, 4096), 0))
	must.Write(t, dir+"/.firebreak.yml", strings.Split(cachedPathsJob, "      - run: |")[0])
	run("echo the job runs", 0, string(event.CacheOff), []string{"the job runs", "does not mount", "starts afresh"})
	must.Equal(t, "caches after a broken one", len(s.caches()), 0)
}
