package archive_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/blob"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

func TestARecordIsReadOnAnotherNodeFromStartToEnd(t *testing.T) {
	f := newFleet(t)
	writer, other := f.node(), f.node()
	other.reads("j", record.LogFile, missing)
	r := writer.begin("j").emit(output("first\n"))
	must.Eventually(t, "the first line", func() bool { return must.Get(other.try("j", record.LogFile)) == "first\n" })
	must.Equal(t, "the writer's folder", must.Get(writer.Dir(t.Context(), "j", 1, record.LogFile)), writer.Own("j", 1))

	more, artifacts := strings.Repeat("a line\n", 400_000), strings.Repeat("a", large)
	r.emit(output(more)).emit(records.Blob(event.Artifacts, []byte(artifacts))...).emit(records.Blob(event.JUnit, []byte("junit"))...).finish()
	must.Write(t, writer.Own("j", 1).Path(joblog.AnnotationsFile), "annotations")
	must.Write(t, writer.Own("j", 1).Path(joblog.NewsFile), "news")
	r.flush()
	readAll := func(n *node) {
		t.Helper()
		for name, want := range map[record.Name]string{
			record.LogFile: "first\n" + more, record.ConsoleFile: "", record.ArtifactsFile: artifacts, record.JUnitFile: "junit",
			joblog.AnnotationsFile: "annotations", joblog.NewsFile: "news",
		} {
			n.reads("j", name, want)
		}
	}
	readAll(other)
	other.reads("j", record.EventsFile, must.Get(writer.try("j", record.EventsFile)))

	f.refuse(http.MethodPut, "artifacts.tar") // they are there already
	entry := must.Get(r.close().seal("j"))
	f.has("j", "artifacts:artifacts.tar artifacts:pack.tar events:pack.tar logs:log logs:pack.tar")
	must.Contain(t, f.key("j", record.Events, "pack.tar"), entry.Seal.Digest.Hex())
	must.Do(t, writer.Tidy(t.Context(), time.Hour))
	must.Equal(t, "the own folder, which a reader may just have been given", writer.keeps("first\n"), true)
	writer.tidy()
	must.Equal(t, "what the writer keeps", len(must.Get(os.ReadDir(writer.config.StateDir+"/jobs"))), 0)
	must.Equal(t, "pieces", len(f.keys("live")), 0)
	for _, n := range []*node{writer, other} {
		readAll(n)
		must.Equal(t, "the verdict", n.verdict("j"), "valid: ")
	}
	must.Equal(t, "the check", other.health(), "1 whole, 0 incomplete, 0 removed")
}

func TestAShortJobTakesFewRequests(t *testing.T) {
	f := newFleet(t)
	writer, other := f.node(), f.node()
	r := &running{writer, jobOf("j"), must.Get(writer.Own("j", 1).Create(1 << 20))}
	r.emit(event.Event{Job: &r.job}, output("short\n")).finish()
	must.Write(t, writer.Own("j", 1).Path(joblog.AnnotationsFile), "{}")
	before := f.Requests()
	writer.Follow("j", 1, func(error) {})
	must.Get(r.flush().close().seal("j"))
	must.Equal(t, "requests to write it", f.Requests()-before, 3)
	for range 3 {
		must.Get(other.Dir(t.Context(), "j", 1, append(record.Covered[:5:5], joblog.AnnotationsFile, joblog.NewsFile)...))
	}
	must.Equal(t, "and to read it", f.Requests()-before, 3+2)
}

func TestAPieceWhoseAnswerWasLostIsNotChanged(t *testing.T) {
	f := newFleet(t)
	writer, other := f.node(), f.node()
	f.Intercept(func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
		if r.Method == http.MethodPut {
			pass.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusInsufficientStorage)
		} else {
			pass.ServeHTTP(w, r)
		}
	})
	r := writer.begin("j").emit(output("one\n"))
	must.Eventually(t, "the piece", func() bool { return must.Get(other.try("j", record.LogFile)) == "one\n" })
	r.emit(output("two\n"))
	f.Intercept(nil)
	r.flush()
	other.reads("j", record.LogFile, "one\ntwo\n")
}

func TestADeadNodesRecordIsSealedAsIncompleteAndStaysSo(t *testing.T) {
	f := newFleet(t)
	dead, heir := f.node(), f.node()
	artifacts := strings.Repeat("a", large)
	r := dead.begin("j").emit(output("sent\n")).emit(records.Blob(event.Artifacts, []byte(artifacts))...).flush()
	dead.Unfollow("j", 1)
	r.emit(output("never sent\n"))
	heir.tidy() // which must leave the pieces
	entry := must.Get(heir.seal("j"))
	must.Contain(t, heir.verdict("j"), "incomplete: ", "its node died")
	heir.reads("j", record.ArtifactsFile, artifacts)

	// It comes back.
	dead.Follow("j", 1, func(error) {})
	must.Equal(t, "its seal", *must.Get(r.finish().flush().close().seal("j")).Seal, *entry.Seal)
	for _, n := range []*node{dead, heir, f.node()} {
		n.reads("j", record.LogFile, "sent\n")
	}
	dead.tidy()
	must.Equal(t, "what it keeps", dead.keeps("never sent"), false)
	must.Equal(t, "pieces", len(f.keys("live")), 0)

	must.Get(heir.seal("silent"))
	must.Contain(t, dead.verdict("silent"), "incomplete: ", "there are no events")
	must.Equal(t, "the check", dead.health(), "0 whole, 2 incomplete, 0 removed")
}

func TestAdoptionEndsAtADamagedPiece(t *testing.T) {
	f := newFleet(t)
	dead, heir := f.node(), f.node()
	dead.begin("j").emit(output("one\n")).flush().emit(output("two\n")).flush().Unfollow("j", 1)
	pieces := f.keys("live")
	must.Do(t, f.objects.Put(t.Context(), pieces[len(pieces)-1], blob.Bytes([]byte("no piece"))))
	must.Get(heir.seal("j"))
	dead.reads("j", record.LogFile, "one\n")
}

func TestTheSlowerOfTwoSealersChangesNothing(t *testing.T) {
	f := newFleet(t)
	slow, quick := f.node(), f.node()
	sent := strings.Repeat("s", large)
	r := slow.begin("j").emit(output(sent)).flush().finish()
	r.close()
	must.Write(t, slow.Own("j", 1).Log(), sent+"more")
	must.Write(t, slow.Own("j", 1).Console(), "more")
	arrived, release := f.hold(http.MethodPut, "-log")
	var late ledger.Entry
	var sealing sync.WaitGroup
	sealing.Go(func() { late = must.Get(slow.seal("j")) })
	<-arrived
	// This would wait for ever if the upload had the ledger's lock.
	first := must.Get(quick.seal("j"))
	release()
	sealing.Wait()
	must.Equal(t, "the slower one's entry", *late.Seal, *first.Seal)
	f.has("j", "events:pack.tar logs:log logs:log logs:pack.tar logs:pack.tar")
	slow.reads("j", record.LogFile, sent)
	slow.reads("j", record.ConsoleFile, "")
	slow.tidy()
	f.has("j", "events:pack.tar logs:log logs:pack.tar")
	must.Equal(t, "the check", f.node().health(), "0 whole, 1 incomplete, 0 removed")
}

func TestManySealAtOnce(t *testing.T) {
	f := newFleet(t)
	nodes := []*node{f.node(), f.node(), f.node()}
	var all []ledger.Unsealed
	for i := range 6 {
		r := nodes[i%3].begin(fmt.Sprint("j", i)).emit(output("sent\n")).flush()
		r.Unfollow(r.job.ID, 1)
		r.emit(output("kept\n")).finish().close()
		all = append(all, ledger.Unsealed{Job: r.job})
	}
	seals := make([]string, len(nodes))
	var sealing sync.WaitGroup
	for i, n := range nodes {
		sealing.Go(func() {
			for _, e := range must.Get(n.ledger.SealAll(t.Context(), all)) {
				seals[i] += string(e.Seal.Digest)
			}
		})
	}
	sealing.Wait()
	for i, n := range nodes {
		must.Equal(t, "the seals", seals[i], seals[0])
		n.tidy()
	}
	must.Equal(t, "objects", len(f.keys("records")), 2*len(all))
	must.Equal(t, "the check", nodes[0].health(), "2 whole, 4 incomplete, 0 removed")
}

func TestNoEntryIsWithoutItsFiles(t *testing.T) {
	f := newFleet(t)
	n := f.node()
	n.begin("j").emit(output(strings.Repeat("l", large))).emit(records.Blob(event.JUnit, []byte("junit"))...).finish().close()
	for _, object := range []string{"-log", "/logs-", "/artifacts-", "/events-"} {
		f.refuse(http.MethodPut, object)
		_, err := n.seal("j")
		unavailable(t, "a seal without "+object, err)
		must.Equal(t, "entries", must.Get(n.ledger.Size(t.Context())), 0)
		f.Intercept(nil)
		n.tidy() // which must leave the own folder
	}
	must.Get(n.seal("j"))
	must.Equal(t, "the check", f.node().health(), "1 whole, 0 incomplete, 0 removed")
}

func TestAReaderThatMeetsTheSealingMissesNothing(t *testing.T) {
	f := newFleet(t)
	writer, other := f.node(), f.node()
	r := writer.begin("j").emit(output("all\n")).finish().flush().close()
	arrived, release := f.hold(http.MethodGet, "/live/")
	var reading sync.WaitGroup
	reading.Go(func() { other.reads("j", record.LogFile, "all\n") })
	<-arrived
	must.Get(r.seal("j"))
	writer.tidy()
	release()
	reading.Wait()
}

func TestABucketThatIsDownLosesNothing(t *testing.T) {
	f := newFleet(t)
	writer, other := f.node(), f.node()
	writer.write("sealed", output("sealed\n"))
	writer.begin("dead").emit(output("dead\n")).flush().Unfollow("dead", 1)
	f.Cut()
	r := writer.begin("j").emit(output("meanwhile\n")).finish()
	unavailable(t, "a flush", writer.Flush(briefly(t), "j", 1))
	writer.reads("j", record.LogFile, "meanwhile\n")
	var trying sync.WaitGroup
	for what, try := range map[string]func() error{
		"a live log":   func() error { _, err := other.try("j", record.LogFile); return err },
		"a sealed log": func() error { _, err := other.try("sealed", record.LogFile); return err },
		"a verdict":    func() error { _, err := other.ledger.Verify(t.Context(), "sealed", 1); return err },
		"the check":    func() error { _, err := other.ledger.Check(t.Context()); return err },
		"an adoption":  func() error { _, err := other.seal("dead"); return err },
		"a start":      func() error { return other.Check(t.Context()) },
	} {
		trying.Go(func() { unavailable(t, what, try()) })
	}
	trying.Wait()
	f.Mend()
	must.Eventually(t, "the log", func() bool { return must.Get(other.try("j", record.LogFile)) == "meanwhile\n" })
	must.Get(r.close().seal("j"))
	must.Get(other.seal("dead"))
	other.reads("dead", record.LogFile, "dead\n")
	must.Equal(t, "the check", other.health(), "2 whole, 1 incomplete, 0 removed")

	// Neither is a download that breaks off, or a failure for one record alone.
	writer.write("cut", output(strings.Repeat("l", large)))
	f.Intercept(func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
		whole := httptest.NewRecorder()
		pass.ServeHTTP(whole, r)
		maps.Copy(w.Header(), whole.Header())
		if w.WriteHeader(whole.Code); strings.HasSuffix(r.URL.Path, "-log") {
			whole.Body.Truncate(large / 2)
		}
		_, _ = whole.Body.WriteTo(w)
	})
	_, err := other.try("cut", record.LogFile)
	unavailable(t, "half a log", err)
	_, err = other.ledger.Check(t.Context())
	unavailable(t, "a check with half a log", err)
}

func TestWhatIsChangedInTheBucketIsNotServed(t *testing.T) {
	f := newFleet(t)
	writer := f.node()
	denied := event.Event{Lookup: &event.Lookup{Host: "evil.example.test", Verdict: event.Denied}}
	for _, c := range []struct {
		job, log string
		part     record.Part
		object   string
		old      string
		file     record.Name
	}{
		{"small", "the log", record.Logs, "pack.tar", "the log", record.LogFile},
		{"large", "the log" + strings.Repeat("l", large), record.Logs, "log", "the log", record.LogFile},
		{"events", "", record.Events, "pack.tar", "evil.example", record.EventsFile},
		{"seal", "", record.Events, "pack.tar", `"keyid"`, record.SealFile},
	} {
		writer.write(c.job, output(c.log), denied, event.Event{Console: &event.Console{Data: []byte("console")}})
		f.edit(f.key(c.job, c.part, c.object), c.old, strings.ToUpper(c.old))
		for range 2 {
			_, err := writer.try(c.job, c.file)
			must.Equal(t, fmt.Sprint(c.job, ": a mismatch: ", err), errors.Is(err, archive.ErrMismatch) && !errors.Is(err, archive.ErrUnavailable), true)
		}
		must.Contain(t, writer.verdict(c.job), "invalid: ")
		if c.file != record.SealFile {
			writer.reads(c.job, record.ConsoleFile, "console")
		}
	}
	must.Contain(t, writer.health(), "0 whole", "job small", "job large", "job events", "job seal")
}

func TestTheCheckGoesByTheBucketAndNotByCopies(t *testing.T) {
	f := newFleet(t)
	n := f.node()
	n.write("j", output("the log"))
	must.Equal(t, "the verdict", n.verdict("j"), "valid: ")
	must.Do(t, f.objects.Delete(t.Context(), f.key("j", record.Logs, "pack.tar")))
	must.Do(t, f.objects.Put(t.Context(), strings.Replace(f.key("j", record.Events, "pack.tar"), "/j/", "/stray/", 1), blob.Bytes(nil)))
	must.Contain(t, n.health(), "0 whole", "job j, attempt 1: ", "missing", "job stray, attempt 1 has a seal that is not in the ledger")
}

func TestAnOwnFolderStaysIfTheBucketHasLostTheSeal(t *testing.T) {
	f := newFleet(t)
	back, heir := f.node(), f.node()
	back.begin("j").emit(output("the only copy")).close()
	must.Get(heir.seal("j"))
	must.Do(t, f.objects.Delete(t.Context(), f.key("j", record.Events, "pack.tar")))
	must.Fail(t, back.Tidy(t.Context(), 0), "is kept")
	must.Equal(t, "kept", back.keeps("the only copy"), true)
}

func TestNoJobsNameLeadsOutside(t *testing.T) {
	n := newFleet(t).node()
	for _, job := range []string{"..", "../x", "a/b", "", "."} {
		_, err := n.try(job, record.LogFile)
		for _, err := range []error{err, n.Adopt(t.Context(), job, 1), n.Remove(t.Context(), job, 1, record.Events), n.Upload(t.Context(), "", job, 1, "")} {
			must.Fail(t, err, "there can be no attempt")
		}
	}
}

// A single host's records are read here through its own ledger, which a move copies.
func TestASingleHostsRecordsAreUploaded(t *testing.T) {
	f := newFleet(t)
	state, big := t.TempDir(), strings.Repeat("b", large)
	l := records.Open(t, state)
	c := *f.node().config
	moved := &node{Archive: must.Get(archive.Open(&c, l)), t: t}
	defer moved.Close()
	upload := func(id string) error {
		return moved.Upload(t.Context(), joblog.Of(state, id, 1), id, 1, must.Get(l.Standing(t.Context(), id, 1)).Seal)
	}
	for _, id := range []string{"whole", "partly", "gone", "changed"} {
		records.Write(t, l, state, jobOf(id), append(records.Blob(event.Artifacts, []byte(big)), output("log"))...)
	}
	records.Begin(t, state, jobOf("open"), append(records.Blob(event.Artifacts, []byte(big)), output("log"))...)
	must.Do(t, errors.Join(os.Remove(joblog.Of(state, "partly", 1).Artifacts()), os.RemoveAll(filepath.Join(state, "jobs", "gone"))))
	must.Write(t, joblog.Of(state, "changed", 1).Log(), "LOG")
	for range 2 {
		must.Do(t, errors.Join(upload("whole"), upload("partly"), upload("gone"), upload("open"), upload("never")))
		must.Equal(t, "a changed record is a mismatch", errors.Is(upload("changed"), archive.ErrMismatch), true)
	}
	for id, want := range map[string][2]string{
		"whole": {"log", big}, "open": {"log", big}, "partly": {"log", missing}, "changed": {missing, big}, "gone": {missing, missing},
	} {
		moved.reads(id, record.LogFile, want[0])
		moved.reads(id, record.ArtifactsFile, want[1])
	}
}
