package ui_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/cache"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// scene is a site with a morning's worth of jobs. The story is a pull request whose new dependency calls home.
type scene struct {
	*website.Site
	story, live, gated *website.Job
}

// play feeds a job events on a clock of its own, so that they are spread out as a real job's are.
type play struct {
	*website.Job
	now time.Time
	ids int64
}

func (p *play) after(ms int64, events ...event.Event) {
	p.now = p.now.Add(time.Duration(ms) * time.Millisecond)
	for _, e := range events {
		e.Time = p.now
		p.Emit(e)
	}
}

func (p *play) phase(name event.PhaseName, ms int64) {
	p.after(ms, event.Event{Phase: &event.Phase{Name: name, DurationMS: ms}})
}

func (p *play) step(index, exitCode int, body func()) {
	p.after(5, event.Event{StepStarted: &event.StepStarted{Index: index, Name: p.Plan.Work.Steps[index].Name}})
	body()
	p.after(400, event.Event{StepFinished: &event.StepFinished{Index: index, ExitCode: exitCode}})
}

// connect is an allowed connection. With a package, as NAME@VERSION, it is inspected and fetches that.
func (p *play) connect(host string, ms, up, down int64, pkg string) {
	p.ids++
	p.after(150, event.Event{Connection: &event.Connection{ID: p.ids, Host: host, Port: 443, Verdict: event.Allowed, Reason: event.ReasonRule, Rule: host, Inspected: pkg != ""}})
	if name, version, ok := strings.Cut(pkg, "@"); ok {
		p.after(1,
			event.Event{Request: &event.Request{ID: p.ids, Connection: p.ids, Host: host, Port: 443, Method: "GET", Path: "/" + name, Verdict: event.Allowed, Reason: event.ReasonRule, Preset: "npm"}},
			event.Event{Package: &event.Package{Request: p.ids, Preset: "npm", Name: name, Version: version}},
			event.Event{Reply: &event.Reply{ID: p.ids, Status: 200, BytesUp: up, BytesDown: down}})
	}
	p.after(ms, event.Event{Closed: &event.Closed{ID: p.ids, Protocol: event.TLS, BytesUp: up, BytesDown: down}})
}

func denial(host string) event.Event {
	return event.Event{Lookup: &event.Lookup{Host: host, Type: "A", Verdict: event.Denied, Reason: event.ReasonNoRule}}
}

// artifacts returns the events of an archive with files of these names.
func artifacts(t *testing.T, names ...string) []event.Event {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for i, name := range names {
		content := bytes.Repeat([]byte("x"), 1500+9000*i)
		must.Do(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		must.Get(w.Write(content))
	}
	must.Do(t, w.Close())
	return []event.Event{
		{Blob: &event.Blob{Kind: event.Artifacts, Data: archive.Bytes()}},
		{Collected: &event.Collected{Kind: event.Artifacts, Size: int64(archive.Len()), SHA256: fmt.Sprintf("%x", sha256.Sum256(archive.Bytes())), Files: len(names)}},
	}
}

func claim(processes ...event.Process) event.Event {
	return event.Event{GuestClaim: &event.GuestClaim{Method: event.ByConnector, Processes: processes}}
}

func process(id, parent int64, command string) event.Process {
	return event.Process{ID: id, Parent: parent, PID: 200 + 7*int(id), Command: strings.Fields(command)}
}

var colours = strings.NewReplacer("<g>", "\x1b[32m", "<r>", "\x1b[31m", "<y>", "\x1b[33m", "<c>", "\x1b[36m", "<d>", "\x1b[2m", "<b>", "\x1b[1m", "<R>", "\x1b[1;41m", "</>", "\x1b[0m")

const testOutput = `<d>$ npm test</>

 <g>✓</> test/parse.test.js <d>(42 tests)</> <y>118ms</>
 <g>✓</> test/render.test.js <d>(31 tests)</> <y>264ms</>
 <g>✓</> test/theme.test.js <d>(12 tests)</> <y>41ms</>
 <r>✗</> test/palette.test.js <d>(9 tests |</> <r>1 failed</><d>)</> <y>3012ms</>

<R> FAIL </> test/palette.test.js <d>›</> loads the default palette
<r><b>Error</><r>: getaddrinfo ENOTFOUND collect.example.test</>
    <d>at</> report <c>node_modules/tiny-hue/lib/setup.js</><d>:14:9</>
    <d>at</> loadPalette <c>src/palette.js</><d>:27:3</>

 <d>Test files</>  <r><b>1 failed</> <d>|</> <g><b>3 passed</> <d>(4)</>
      <d>Tests</>  <r><b>1 failed</> <d>|</> <g><b>93 passed</> <d>(94)</>
`

func tellStory(t *testing.T, job *website.Job) {
	digest := func(of string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(of))) }
	p := &play{Job: job.Claim(), now: time.Now().UTC()}
	p.Emit(event.Event{Machine: &event.Machine{ID: "vm", Backend: "firecracker", Kernel: digest("kernel"), Image: digest("image"), CPUs: 2, MemoryMiB: 2048, Start: event.StartWarm}},
		event.Event{Console: &event.Console{Data: []byte("[    0.000000] Linux version 6.1.0\n[    0.104211] virtio_blk virtio0: [vda] 2097152 512-byte logical blocks\n[    0.161870] Run /init as init process\n")}})
	p.phase(event.PhaseBoot, 140)
	p.phase(event.PhaseAttach, 60)
	p.phase(event.PhaseCheckout, 900)
	began := p.now
	p.step(0, 0, func() {
		for i, pkg := range []string{"widget-core@4.2.0", "widget-bundler@7.0.3", "tiny-hue@1.4.2", "widget-lint@2.11.0"} {
			p.connect("packages.example.test", 1100+int64(i%2)*1900, 2100, 90_000+int64(i%2)*7_400_000, pkg)
			p.Print("added " + pkg + "\n")
		}
		p.after(700, denial("collect.example.test"), claim(process(1, 0, "bash -c npm ci"), process(2, 1, "npm ci"), process(3, 2, "node node_modules/tiny-hue/lib/setup.js")))
		p.connect("files.example.test", 2600, 900, 21_000_000, "")
	})
	p.step(1, 0, func() { p.Print("Checked 148 files. No problems.\n"); p.after(3800) })
	p.step(2, 0, func() {
		p.Print("dist/widgets.js  48.1 kB\n")
		p.connect("files.example.test", 700, 800, 310_000, "")
		p.after(7300)
	})
	p.step(3, 1, func() {
		p.after(4100, denial("collect.example.test"), claim(process(4, 0, "bash -c npm test"), process(5, 4, "npm test"), process(6, 5, "node test/palette.test.js")))
		p.after(3000, denial("collect.example.test"))
		p.Print(colours.Replace(testOutput))
	})
	p.after(0, event.Event{Phase: &event.Phase{Name: event.PhaseSteps, DurationMS: p.now.Sub(began).Milliseconds()}})
	p.after(0, artifacts(t, "coverage/index.html", "coverage/lcov.info", "dist/widgets.js")...)
	p.phase(event.PhaseCollect, 600)
	p.phase(event.PhaseDestroy, 90)
	p.Finish(event.Outcome{Conclusion: event.Failure, Cause: event.CauseExitStatus, ExitCode: 1, Message: `step "Test" exited with status 1`}).Seal()
}

func gate(j *store.Job) {
	j.Plan.Ask = &store.Ask{Hash: "0123abcd", Difference: []string{"egress: + api.example.test", "memory: 2GiB -> 8GiB"}}
	j.Outcome = &event.Outcome{Conclusion: event.ActionRequired, Cause: event.CauseApproval, Message: "a first-time contributor's job waits for someone with write access"}
}

const destinations = `audit:
  siem:
    alerts: {url: "tls://logs.example.test:6514"}
    archive: {url: "https://archive.example.test/in"}
    collector: {url: "https://siem.example.test/in"}
    fresh: {url: "https://fresh.example.test/in"}
`

// spread has a release fetch a package, use a credential and save a cache, from which a later one starts.
// It also gives each of the destinations another state.
func (s scene) spread(t *testing.T) (fetcher *website.Job, cacheID string) {
	ctx := t.Context()
	drive := must.Get(os.Create(filepath.Join(t.TempDir(), "drive")))
	defer drive.Close()
	must.Get(drive.Write(bytes.Repeat([]byte("x"), 1<<20)))
	saved := must.Get(machine.Caches(s.Config).Save(ctx, cache.Entry{Key: cache.Key{RepositoryID: s.Private.ID, Job: "publish"}}, cache.Drive{File: drive, Size: 1 << 20}))
	cached := func(state event.CacheState) event.Event {
		return event.Event{Cache: &event.Cache{State: state, Generation: saved.Generation(), Bytes: 1 << 20}}
	}

	p := &play{Job: s.Add(s.Private, "publish", "Publish").Start().Step(0), now: time.Now().UTC()}
	p.after(0, event.Event{Access: &event.Access{Credentials: []string{"registry-token", "deploy-key"}}})
	p.connect("packages.example.test", 300, 2100, 90_000, "tiny-hue@1.4.2")
	p.after(100,
		event.Event{Connection: &event.Connection{ID: 9, Host: "api.example.test", Port: 443, Verdict: event.Allowed, Reason: event.ReasonRule, Inspected: true}},
		event.Event{Request: &event.Request{ID: 9, Connection: 9, Host: "api.example.test", Port: 443, Method: "PUT", Path: "/widgets", Verdict: event.Allowed, Credential: "registry-token"}},
		event.Event{Reply: &event.Reply{ID: 9, Status: 201, BytesUp: 48_000}},
		event.Event{Closed: &event.Closed{ID: 9, Protocol: event.TLS, BytesUp: 48_000, BytesDown: 300}},
		cached(event.CacheSaved))
	p.End(0)
	s.Add(s.Private, "publish", "Publish").Start().Emit(cached(event.CacheHit)).Step(0).End(0)

	end := store.SIEMPlace{Entry: must.Get(s.Ledger.Size(ctx))}
	for name, gaps := range map[string][]store.SIEMGap{"alerts": nil, "collector": nil, "archive": {{Entry: 2, Line: "2-0", Reason: "the record cannot be read"}}} {
		must.Do(t, s.DB.BeginSIEM(ctx, name, 0))
		if name != "alerts" {
			must.Do(t, s.DB.AdvanceSIEM(ctx, store.SIEMCursor{Name: name, SIEMPlace: end}, true, gaps))
		}
	}
	must.Do(t, s.DB.NoteSIEMError(ctx, "alerts", "tls: failed to verify certificate: x509: certificate signed by unknown authority"))
	return p.Job, saved.ID()
}

func newScene(t *testing.T) scene { return newSceneWith(t, website.Options{}) }

func newSceneWith(t *testing.T, o website.Options) scene {
	s := scene{Site: website.Start(t, o)}
	age := func(job *website.Job, minutes, seconds int64) {
		at := time.Now().Add(-time.Duration(minutes) * time.Minute).UnixMilli()
		alter(t, s.Site, `UPDATE jobs SET created_at = ?1, started_at = ?1, finished_at = iif(finished_at, ?1 + ?2, NULL) WHERE id = ?3`, at, 1000*seconds, job.ID)
	}
	push := func(j *store.Job) {
		j.Event, j.PullRequest, j.Branch, j.Trust = jobfile.Push, 0, "main", store.Trusted
		j.Author, j.AuthorLogin = fakegithub.Maintainer.ID, fakegithub.Maintainer.Login
	}
	pull := func(number int, branch string) func(*store.Job) {
		return func(j *store.Job) {
			j.PullRequest, j.Branch, j.Plan.Rights.Image = number, branch, "node:24"
			must.Do(t, json.Unmarshal([]byte(`["packages.example.test", "files.example.test"]`), &j.Plan.Rights.Egress))
		}
	}
	age(s.AddWith(s.Private, "release", []string{"Build"}, push).Start().Step(0).Print("done\n").End(0), 190, 252)
	age(s.AddWith(s.Public, "browser-tests", []string{"Test"}, pull(478, "faster-layout")).Start().Step(0).
		Finish(event.Outcome{Conclusion: event.TimedOut, Cause: event.CauseTimeout, Message: "the job took longer than 15m"}).Seal(), 64, 900)
	age(s.AddWith(s.Public, "lint", []string{"Lint"}, push).Start().Step(0).Print("ok\n").End(0), 26, 19)
	s.gated = s.AddWith(s.Public, "test", []string{"Test"}, func(j *store.Job) { pull(481, "remote-themes")(j); gate(j) }).Seal()

	s.story = s.AddWith(s.Public, "test", []string{"Install dependencies", "Lint", "Build", "Test"}, pull(482, "colour-palettes"))
	tellStory(t, s.story)
	alter(t, s.Site, `UPDATE jobs SET finished_at = started_at + 35000 WHERE id = ?`, s.story.ID)

	s.live = s.AddWith(s.Public, "build", []string{"Install dependencies", "Build", "Package"}, push).Start().Step(0).Print("added 312 packages\n").Step(1)
	for i := range 60 {
		s.live.Print(colours.Replace(fmt.Sprintf("<d>[%2d/96]</> <g>compiled</> src/widgets/part-%d.js\n", i+1, i+1)))
	}
	s.AddWith(s.Private, "deploy", []string{"Deploy"}, push)
	must.Do(t, s.Ledger.Act(t.Context(), ledger.Action{Actor: "unix:root", Verb: "job.retry", Target: s.story.ID}))
	return s
}

// views returns the address of everything that there is to look at, by name.
func (s scene) views() [][2]string {
	story := pageOf(s.story)
	return [][2]string{
		{"jobs", "/"}, {"log", story}, {"network", story + "?tab=network"}, {"timeline", story + "?tab=timeline"}, {"console", story + "?tab=console"},
		{"artifacts", story + "?tab=artifacts"}, {"record", story + "?tab=record"}, {"live", pageOf(s.live) + "#L50-L52"}, {"gated", pageOf(s.gated)},
		{"search", "/audit?host=*.example.test"}, {"exposure", "/audit?view=exposure&package=tiny-hue@1.4.2"}, {"findings", "/audit?view=findings"},
		{"ledger", "/audit?view=log"}, {"hosts", "/hosts"}, {"signin", "/signin"},
	}
}
