package cli

import (
	"bufio"
	"io"
	"os/exec"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func TestCommandsReadTheRecordsOfAnotherNode(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a database and a bucket")
	}
	t.Parallel()
	f, ctx := records.NewFleet(t), t.Context()
	file := "state_dir: .\n" + f.Config("")
	writer := must.Get(config.Parse("writer", t.TempDir(), []byte(file)))
	db, l := must.Get(store.Create(ctx, writer.Place())), must.Get(ledger.Open(ctx, writer))
	defer db.Close()
	defer l.Close()
	row := store.Job{Trigger: store.Trigger{Commit: store.Commit{RepositoryID: 5, HeadSHA: "a"}, Trust: store.Untrusted}, Name: "test"}
	id := must.Get(db.Revise(ctx, row.Commit, store.QueueLimits{Repository: 9, Author: 9}, func([]store.Job) store.Revision {
		return store.Revision{Add: []store.Job{row}}
	}))[0].ID
	must.Get(db.Claim(ctx, id))
	job, w := event.Job{ID: id, Attempt: 1}, must.Get(l.Archive().Own(id, 1).Create(units.MiB))
	emit := func(events ...event.Event) {
		for _, e := range events {
			must.Do(t, w.Append(e))
		}
	}
	l.Archive().Follow(id, 1, func(err error) { t.Error(err) })
	emit(event.Event{Job: &job}, event.Event{Output: &event.Output{Data: []byte("one\n")}})

	other := &auditHost{t: t, dir: t.TempDir()}
	must.Write(t, other.path("firebreak.yml"), file)
	command := func(args ...string) *exec.Cmd {
		return exec.CommandContext(ctx, "firebreak", append(append([]string{"jobs"}, args...), id, "--config", other.path("firebreak.yml"))...)
	}
	following := command("logs", "--follow")
	following.Stderr = t.Output()
	out := bufio.NewReader(must.Get(following.StdoutPipe()))
	must.Do(t, following.Start())
	must.Equal(t, "while it runs", must.Get(out.ReadString('\n')), "one\n")
	must.Contain(t, other.audit(1, "export", id, "-o", "r.tar.gz"), "still running")

	outcome := event.Outcome{Conclusion: event.Success}
	emit(records.Blob(event.Artifacts, []byte("the artifacts"))...)
	emit(event.Event{Connection: &event.Connection{Host: "evil.example.test", Port: 443, Verdict: event.Denied}})
	emit(event.Event{Output: &event.Output{Data: []byte("two\n")}}, event.Event{Finished: &outcome})
	must.Do(t, l.Archive().Flush(ctx, id, 1))
	must.Do(t, db.Finish(ctx, store.Lease{Job: id, Attempt: 1}, outcome))
	l.Archive().Unfollow(id, 1)
	emit(event.Event{Teardown: &event.Teardown{Confirmed: true}})
	must.Get(l.Seal(ctx, job, ""))
	must.Do(t, l.Archive().Tidy(ctx, 0))
	must.Equal(t, "the rest", string(must.Get(io.ReadAll(out))), "two\n")
	must.Do(t, following.Wait())

	f.Cut()
	said, err := command("artifacts", "-o", "-").CombinedOutput()
	must.Fail(t, err, "exit status 1")
	must.Contain(t, string(said)+other.audit(1, "check"), "the storage is unavailable")
	must.Lack(t, string(said), "has no artifacts")
	f.Mend()
	must.Equal(t, "the artifacts", string(must.Get(command("artifacts", "-o", "-").Output())), "the artifacts")
	must.Contain(t, string(must.Get(command("show").Output())), "evil.example.test")
	must.Contain(t, other.audit(0, "export", id, "-o", "r.tar.gz"), "with seal")
	other.audit(0, "check")
	must.Contain(t, other.audit(0, "status"), "by age and budget alone")
}
