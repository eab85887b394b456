package archive_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/retention"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/siem"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

func answers(t *testing.T, v *website.Visitor, path string, status int, texts ...string) {
	t.Helper()
	reply := v.Do(http.MethodGet, path, "")
	must.Equal(t, path+": "+reply.Body[:min(len(reply.Body), 200)], reply.Status, status)
	must.Contain(t, reply.Body, texts...)
}

func TestThePagesOfAnotherNodeFollowAJob(t *testing.T) {
	f := newFleet(t)
	site, writer := website.Start(t, website.Options{Config: f.Config("")}), f.node()
	site.Writer = writer.ledger
	job, anyone, operator := site.Add(site.Public, "test", "build"), site.Anonymous(), site.Bearer(site.Token(store.Operator))
	stream := anyone.Open(http.MethodGet, job.Path("/stream"), "")
	defer stream.Body.Close()
	defer time.AfterFunc(2*time.Minute, func() { _ = stream.Body.Close() }).Stop()
	lines := bufio.NewScanner(stream.Body)
	await := func(text string) {
		t.Helper()
		for lines.Scan() && !strings.Contains(lines.Text(), text) {
			continue
		}
		must.Contain(t, lines.Text(), text)
	}
	job.Start().Step(0).Print("one\n")
	await(`"lines":2`)
	answers(t, anyone, job.Path("/lines"), http.StatusOK, "one")
	job.Print("two\n")
	await(`"lines":3`)
	answers(t, anyone, job.Path("/log"), http.StatusOK, "==> build\none\ntwo\n")
	job.Emit(records.Blob(event.Artifacts, []byte(strings.Repeat("a", large)))...).Print("three\n").EndStep(0).Finish(event.Outcome{Conclusion: event.Success})
	answers(t, anyone, job.Path("/log"), http.StatusOK, "three")
	answers(t, operator, job.Path("/artifacts.tar"), http.StatusOK, "aaaa")
	job.Seal()
	writer.tidy()
	await(string(api.EndDone))
	answers(t, anyone, job.Path("/lines/search?q=three"), http.StatusOK, "4")
	answers(t, operator, job.Path("/events"), http.StatusOK, "teardown")
	must.Equal(t, "the verdict", website.Get[api.Record](operator, job.Path("/record")).Verdict.Status, record.Valid)
	answers(t, operator, job.Path("/record.tar.gz"), http.StatusOK)

	// A job turns private while its log is being fetched.
	secret := site.Add(site.Public, "secret", "build").Start()
	arrived, release := f.hold(http.MethodGet, "/live/"+secret.ID)
	var reading sync.WaitGroup
	reading.Go(func() {
		for _, path := range []string{"/log", "/lines"} {
			reply := anyone.Do(http.MethodGet, secret.Path(path), "")
			must.Equal(t, "it is served", reply.Status == http.StatusOK || strings.Contains(reply.Body, "a password"), false)
		}
	})
	<-arrived
	must.Do(t, writer.Flush(t.Context(), secret.SetPublic(false).Print("a password\n").ID, 1))
	release()
	reading.Wait()

	secret.End(0)
	f.edit(f.key(secret.ID, record.Logs, "pack.tar"), "a password", "A PASSWORD")
	f.refuse(http.MethodGet, "/")
	for _, path := range []string{"", "/log", "/lines", "/record", "/record.tar.gz"} {
		answers(t, operator, secret.Path(path), http.StatusServiceUnavailable, "storage")
	}
	f.Intercept(nil)
	answers(t, operator, secret.Path("/log"), http.StatusUnprocessableEntity, "not the one that was sealed")
	must.Equal(t, "the verdict", website.Get[api.Record](operator, secret.Path("/record")).Verdict.Status, record.Invalid)
}

func (n *node) index() *audit.Index {
	x := must.Get(audit.Open(n.t.Context(), n.config, n.ledger))
	n.t.Cleanup(func() { _ = x.Close() })
	return x
}

var evil = event.Event{Lookup: &event.Lookup{Host: "evil.example.test", Type: "A", Verdict: event.Denied, Reason: event.ReasonNoRule}}

func TestTheIndexWaitsForTheBucket(t *testing.T) {
	f := newFleet(t)
	writer, other := f.node(), f.node()
	other.store()
	x := other.index()
	writer.write("changed", evil)
	f.edit(f.key("changed", record.Events, "pack.tar"), "evil.example", "good.example")
	writer.write("j", evil, output("a needle\n"))
	f.refuse(http.MethodGet, "/j/")
	unavailable(t, "indexing", x.CatchUp(t.Context()))
	f.refuse(http.MethodGet, "/j/1/logs-")
	must.Do(t, x.CatchUp(t.Context()))
	_, err := x.Search(t.Context(), audit.Query{Text: "needle"})
	unavailable(t, "a search of logs", err)
	f.Intercept(nil)
	found := must.Get(x.Search(t.Context(), audit.Query{Host: "evil.example.test", Text: "needle"}))
	must.Equal(t, "rows", len(found.Rows), 1)
	must.Contain(t, fmt.Sprint(found.Coverage), string(audit.GapMismatch))
}

func TestASIEMWaitsForTheBucket(t *testing.T) {
	f := newFleet(t)
	var mu sync.Mutex
	var got strings.Builder
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		_, _ = io.Copy(&got, r.Body)
	}))
	defer collector.Close()
	writer, other := f.node(), f.nodeWith("siem: {main: {url: '"+collector.URL+"', kinds: [event, seal]}}")
	log, _ := logtest.NewNullLogger()
	o := siem.Options{Config: other.config, DB: other.store(), Ledger: other.ledger, Index: other.index(), Log: logrus.NewEntry(log)}
	writer.write("j", evil)
	writer.write("changed", evil)
	f.edit(f.key("changed", record.Events, "pack.tar"), "evil.example", "good.example")
	f.refuse(http.MethodGet, "/")
	ctx, stop := context.WithCancel(t.Context())
	var sending sync.WaitGroup
	defer sending.Wait()
	defer stop()
	sending.Go(func() { siem.Run(ctx, o) })
	status := func() siem.Status { return must.Get(siem.Statuses(ctx, o.Config, o.DB, o.Ledger))[0] }
	must.Eventually(t, "the failure", func() bool { s := status(); return s.Error != "" || s.Behind == 0 })
	must.Contain(t, status().Error, "the storage is unavailable")
	f.Intercept(nil)
	must.Eventually(t, "delivery", func() bool { return status().Behind == 0 })
	mu.Lock()
	defer mu.Unlock()
	must.Contain(t, got.String(), `"j/1/2"`, "evil.example.test", `"j/1/envelope"`, "not those that were sealed")
	must.Lack(t, got.String(), "good.example", "cannot be read")
}

func (n *node) writeAged(id string, age time.Duration, log string) {
	job := jobOf(id)
	job.Created = job.Created.Add(-age)
	records.Write(n.t, n.ledger, n.config.StateDir, job, append(records.Blob(event.Artifacts, make([]byte, 400<<10)), output(log))...)
}

func TestRetentionRemovesFromTheBucketAndEveryNode(t *testing.T) {
	const day = 24 * time.Hour
	f := newFleet(t)
	// No disk has that much free, which must not count.
	writer, reader, remover := f.node(), f.node(), f.nodeWith("retention: {events: 30d, logs: 10d, artifacts: 10d, keep_free: 1000TiB, budget: 1MiB}")
	keeper := retention.New(remover.config, remover.store(), remover.ledger)
	for id, age := range map[string]time.Duration{"ancient": 40 * day, "old": 20 * day, "a": 3 * day, "b": 2 * day, "c": day} {
		writer.writeAged(id, age, "log of "+id)
		reader.reads(id, record.LogFile, "log of "+id)
	}
	f.refuse(http.MethodGet, "/")
	_, err := keeper.Pass(t.Context(), retention.Options{})
	unavailable(t, "a pass that cannot read", err)
	f.refuse(http.MethodPost, "/")
	_, err = keeper.Pass(t.Context(), retention.Options{})
	unavailable(t, "a pass that cannot delete", err)
	// The ledger's word is enough.
	reader.reads("ancient", record.LogFile, missing)
	f.Intercept(nil)
	must.Equal(t, "warnings", fmt.Sprint(must.Get(keeper.Pass(t.Context(), retention.Options{})).Warnings), "[]")
	f.has("ancient", "")
	f.has("old", "events:pack.tar")
	f.has("a", "events:pack.tar logs:pack.tar")
	f.has("b", "artifacts:artifacts.tar events:pack.tar logs:pack.tar")

	writer.reads("old", record.LogFile, missing)
	for _, n := range []*node{writer, reader} {
		n.tidy()
		must.Equal(t, "a removed log is kept", n.keeps("log of old") || n.keeps("log of ancient"), false)
		must.Equal(t, "the verdict", n.verdict("old"), "valid: ")
	}
	must.Equal(t, "another copy is kept", reader.keeps("log of b"), true)
	must.Equal(t, "the check", reader.health(), "4 whole, 0 incomplete, 1 removed")
}

func TestAHoldOnOneNodeWaitsForARemovalOnAnother(t *testing.T) {
	f := newFleet(t)
	remover, holder := f.nodeWith("retention: {events: 1d}"), f.node()
	removing, holding := retention.New(remover.config, remover.store(), remover.ledger), retention.New(holder.config, holder.store(), holder.ledger)
	remover.writeAged("j", 48*time.Hour, "log")
	arrived, release := f.hold(http.MethodPost, "/")
	var passing sync.WaitGroup
	passing.Go(func() { must.Get(removing.Pass(t.Context(), retention.Options{})) })
	<-arrived
	hold := store.RecordHold{Scope: store.HoldAll, Reason: "a case", Actor: ledger.LocalActor()}
	_, err := holding.Hold(briefly(t), hold)
	must.Fail(t, err, "deadline exceeded")
	_, err = holding.Pass(briefly(t), retention.Options{})
	must.Fail(t, err, "deadline exceeded")
	release()
	passing.Wait()
	must.Get(holding.Hold(t.Context(), hold))
}
