package backup_test

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/backup"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/released"
)

func TestEachReleasedStateIsBackedUpAndRestored(t *testing.T) {
	for _, format := range released.Formats() {
		t.Run(fmt.Sprint(format), func(t *testing.T) {
			t.Parallel()
			c := released.Host(t, format)
			before := must.Get(os.ReadFile(c.StateDir + "/firebreak.db"))
			archive := save(t, c)
			must.Equal(t, "the database is as it was", bytes.Equal(must.Get(os.ReadFile(c.StateDir+"/firebreak.db")), before), true)
			h := restored(t, archive)
			h.check(record.Anchor{Name: "the host's", Checkpoint: must.Get(open(t, c).ledger.Checkpoint(t.Context()))})
			must.Equal(t, "what there is", released.Describe(t, h.config), released.Describe(t, c))
		})
	}
}

func TestAReleasedBackupIsRestored(t *testing.T) {
	t.Parallel()
	h := restored(t, released.Backup(1))
	must.Equal(t, "whole records", h.check().Whole, 4)
	must.Equal(t, "what there is", released.Describe(t, h.config), released.Describe(t, open(t, released.Host(t, 7)).config))
}

func TestWhatABackupHolds(t *testing.T) {
	t.Parallel()
	c := released.Host(t, 7)
	record := must.Get(filepath.Glob(c.StateDir + "/jobs/*/2"))[0]
	for _, name := range []string{"mirrors/1.git/HEAD", "caches/a", "images/names/default", "acme/a", "vms/a", "audit/index.db", "audit/retention-reserve"} {
		must.Write(t, filepath.Join(c.StateDir, name), "made again")
	}
	must.Write(t, record+"/.firebreak-partial-1", "made again")
	must.Write(t, record+"/seal.json.partial", "made again")
	must.Write(t, record+"/news.json", strings.Repeat("{}", 1<<20))
	archive := save(t, c)
	members := unpack(archive)
	must.Contain(t, string(members[0].data), `"format":1`, "holds the key that signs")
	for _, m := range members {
		must.Lack(t, m.Name+string(m.data), "made again", "annotations.json")
	}
	h := restored(t, archive)
	must.Equal(t, "size of the news", must.Get(os.Stat(must.Get(filepath.Glob(h.config.StateDir + "/jobs/*/2/news.json"))[0])).Size(), 2<<20)
	for _, name := range strings.Fields(filesIn(t, h.config.StateDir) + " . jobs audit") {
		must.Equal(t, "what others may do to "+name, must.Get(os.Stat(filepath.Join(h.config.StateDir, name))).Mode()&0o077, 0)
	}
	entries := must.Get(h.ledger.Entries(t.Context(), 0, -1))
	made, undone := entries[len(entries)-2].Action, entries[len(entries)-1].Action
	must.Equal(t, "entries", fmt.Sprint(made.Verb, " ", made.Actor, " ", undone.Verb, " ", undone.Actor), "state.backup unix:op state.restore unix:op")
	must.Equal(t, "the backup that is named", undone.Target, digestOf(archive))
}

func digestOf(data []byte) string { return string(record.DigestOf(data)) }

// hooked calls first before anything is written, which is just after the backup's moment.
type hooked struct {
	bytes.Buffer
	first func()
}

func (w *hooked) Write(p []byte) (int, error) {
	w.first()
	return w.Buffer.Write(p)
}

func TestWhatHappensDuringABackupLeavesItWhole(t *testing.T) {
	t.Parallel()
	h := open(t, released.Host(t, 7))
	old, older, running, queued, cancelled := h.claim(h.queue("old")), h.claim(h.queue("older")), h.claim(h.queue("running")), h.queue("queued"), h.queue("cancelled")
	h.finish(old)
	h.finish(older)
	key := must.Get(h.ledger.PublicKeys(t.Context()))[0].ID
	out := &hooked{first: sync.OnceFunc(func() {
		h.finish(running)
		h.finish(h.claim(queued))
		h.finish(h.claim(h.queue("new")))
		must.Write(t, joblog.Of(h.config.StateDir, cancelled, 0).Events(), "")
		must.Get(h.ledger.Rotate(t.Context(), "unix:op", false))
		must.Do(t, h.ledger.LogRemovals(t.Context(), []ledger.Removal{
			{Job: old.ID, Attempt: 1, Parts: []ledger.Part{ledger.Logs}}, {Job: older.ID, Attempt: 1, Parts: []ledger.Part{ledger.Events}},
			{Job: queued, Attempt: 1, Parts: []ledger.Part{ledger.Events}},
		}))
		must.Do(t, os.Remove(joblog.Of(h.config.StateDir, old.ID, 1).Log()))
		must.Do(t, os.RemoveAll(string(joblog.Of(h.config.StateDir, older.ID, 1))))
	})}
	must.Get(backup.Write(t.Context(), h.config, "unix:op", out))

	r := restored(t, out.Bytes())
	must.Equal(t, "removed", r.check().Removed, 1)
	must.Equal(t, "key", must.Get(r.ledger.PublicKeys(t.Context()))[0].ID, key)
	must.Get(r.db.ExpireLeases(t.Context(), true))
	must.Get(r.ledger.Seal(t.Context(), running, "the daemon died"))
	r.finish(r.claim(running.ID))
	r.finish(r.claim(queued))
	health := r.check()
	must.Equal(t, "whole and removed records", fmt.Sprint(health.Whole, health.Removed), "8 1")
}

func TestABusyHostIsBackedUpAtOneMoment(t *testing.T) {
	t.Parallel()
	h := open(t, released.Host(t, 7))
	ctx, stop := context.WithCancel(t.Context())
	var busy sync.WaitGroup
	for worker := range 3 {
		busy.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				job := h.claim(h.queue(fmt.Sprint(worker, "-", i)))
				h.finish(job)
				if worker == 0 {
					must.Get(h.ledger.Rotate(t.Context(), "unix:op", false))
				} else if h.ledger.LogRemoval(t.Context(), ledger.Removal{Job: job.ID, Attempt: 1, Parts: []ledger.Part{ledger.Logs}}) == nil {
					_ = os.Remove(joblog.Of(h.config.StateDir, job.ID, 1).Log())
				}
			}
		})
	}
	end := sync.OnceFunc(func() { stop(); busy.Wait() })
	defer end()
	archives := make([][]byte, 8)
	if testing.Short() {
		archives = archives[:2]
	}
	for i := range archives {
		archives[i] = save(t, h.config)
	}
	end()
	for _, archive := range archives {
		restored(t, archive).check()
	}
}

func TestAJobThatHadUsedItsRetryIsRetriedToo(t *testing.T) {
	t.Parallel()
	h := open(t, released.Host(t, 7))
	id := h.queue("flaky")
	h.claim(id)
	must.Get(h.db.ExpireLeases(t.Context(), true))
	h.claim(id)
	r := restored(t, save(t, h.config))
	must.Get(r.db.ExpireLeases(t.Context(), true))
	must.Equal(t, "its next attempt", r.claim(id).Attempt, 3)
}

func TestRestoreRefusesAndLeavesNothing(t *testing.T) {
	t.Parallel()
	at := func(all []member, name string) *member {
		return &all[slices.IndexFunc(all, func(m member) bool { return strings.HasSuffix(m.Name, name) })]
	}
	with := func(h tar.Header) func([]member) []member {
		return func(all []member) []member { return relist(slices.Insert(all, 5, member{Header: h})) }
	}
	named := func(name string) func([]member) []member { return with(tar.Header{Name: name, Typeflag: tar.TypeReg}) }
	const unsafe = "is not a plain file of a state folder"
	for _, c := range []struct {
		problem string
		change  func([]member) []member
	}{
		{unsafe, named("../outside")},
		{unsafe, named("jobs/../1/outside")},
		{unsafe, named("jobs/a/1/../../../../outside")},
		{unsafe, named("/jobs/a/1/log")},
		{unsafe, named("mirrors/1.git/config")},
		{unsafe, named("audit/ledger.db-wal")},
		{unsafe, with(tar.Header{Name: "jobs/a/1/log", Typeflag: tar.TypeSymlink, Linkname: "../../../audit/signing.key"})},
		{unsafe, with(tar.Header{Name: "jobs/a/1/log", Typeflag: tar.TypeLink, Linkname: "audit/signing.key"})},
		{"has audit/signing.key twice", named("audit/signing.key")},
		{"not a file that `firebreak backup` has made", func(all []member) []member { return all[1:] }},
		{"it has no manifest.json", func(all []member) []member { return all[:len(all)-1] }},
		{"does not end with manifest.json", func(all []member) []member { return append(all, all[5]) }},
		{"it has no audit/ledger.db", func(all []member) []member { return relist(slices.Delete(all, 2, 4)) }},
		{`it has no "jobs/`, func(all []member) []member { return slices.Delete(all, len(all)-2, len(all)-1) }},
		{"log is not what its manifest lists", func(all []member) []member { at(all, "/log").data[0]++; return all }},
		{"the backup has format 2, and this Firebreak knows up to 1", func(all []member) []member {
			all[0].data = []byte(`{"format":2,"created":[]}`)
			return all
		}},
		{"it has format 2, and this Firebreak knows up to 1", func(all []member) []member {
			binary.BigEndian.PutUint32(at(all, "ledger.db").data[60:], 2) // user_version
			return relist(all)
		}},
		{"it has format 999", func(all []member) []member {
			newer := released.Host(t, 7)
			released.MakeNewer(t, newer)
			at(all, "firebreak.db").data = must.Get(os.ReadFile(newer.StateDir + "/firebreak.db"))
			return relist(all)
		}},
		{"does not hold key", func(all []member) []member { at(all, "signing.key").data = nil; return relist(all) }},
	} {
		into := empty(t)
		must.Do(t, os.Mkdir(into.StateDir, 0o700))
		must.Fail(t, restore(t, into, pack(c.change(unpack(released.Backup(1))))), c.problem)
		must.Equal(t, "files after "+c.problem, filesIn(t, filepath.Dir(into.StateDir)), "")
		must.Do(t, backup.CheckWhole(into))
	}
	must.Do(t, restore(t, empty(t), pack(relist(unpack(released.Backup(1))))))
}

func TestAnyCutOrChangeIsRefused(t *testing.T) {
	t.Parallel()
	whole, into := released.Backup(1), empty(t)
	must.Do(t, os.Mkdir(into.StateDir, 0o700))
	try := func(archive []byte) bool { return restore(t, into, archive) != nil && filesIn(t, into.StateDir) == "" }
	for lost := 1; lost <= 8; lost++ {
		must.Equal(t, "refused without the end of gzip's trailer", try(whole[:len(whole)-lost]), true)
	}
	rapid.Check(t, func(r *rapid.T) {
		// The first ten bytes are gzip's header, most of which means nothing.
		archive, at := bytes.Clone(whole), rapid.IntRange(10, len(whole)-1).Draw(r, "byte")
		if archive[at] ^= 0xff; rapid.Bool().Draw(r, "cut there") {
			archive = archive[:at]
		}
		if !try(archive) {
			r.Fatalf("it was restored, or has left %s", filesIn(t, into.StateDir))
		}
	})
}

func TestRestoreReplacesNothing(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"firebreak.db", "firebreak.db-wal", "audit/index.db", "jobs/a/1/log"} {
		c := empty(t)
		must.Write(t, filepath.Join(c.StateDir, name), "precious")
		must.Fail(t, restore(t, c, released.Backup(1)), "a restore replaces nothing")
		must.Equal(t, "files", filesIn(t, c.StateDir), name)
	}
	c := empty(t)
	must.Write(t, c.StateDir+"/images/names/default", "")
	must.Do(t, os.Symlink(t.TempDir(), c.StateDir+"/jobs"))
	daemon := must.Get(filelock.Try(c.StateDir + "/daemon.lock"))
	must.Fail(t, restore(t, c, released.Backup(1)), "a daemon is using")
	must.Do(t, daemon.Close())
	must.Do(t, restore(t, c, released.Backup(1)))
	must.Equal(t, "whole records", open(t, c).check().Whole, 4)

	// A crash just after the last rename leaves the staging folder, which must not give the state away.
	must.Do(t, os.Mkdir(c.StateDir+"/restoring", 0o700))
	must.Fail(t, restore(t, c, released.Backup(1)), "a restore replaces nothing")
	must.Do(t, backup.CheckWhole(c))
	must.Equal(t, "whole records", open(t, c).check().Whole, 4)
}

func TestALeftoverStagingFolderCostsNoRecords(t *testing.T) {
	t.Parallel()
	c := empty(t)
	database := must.Write(t, c.StateDir+"/firebreak.db", "")
	must.Write(t, c.StateDir+"/jobs/a/1/log", "precious")
	must.Do(t, os.Mkdir(c.StateDir+"/restoring", 0o700))
	must.Do(t, backup.CheckWhole(c))
	must.Do(t, os.Remove(database))
	must.Fail(t, restore(t, c, released.Backup(1)), "a restore replaces nothing")
	must.Equal(t, "files", filesIn(t, c.StateDir), "jobs/a/1/log")
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestARestoreThatWasKilledIsMadeAgain(t *testing.T) {
	t.Parallel()
	whole, c, killed := released.Backup(1), empty(t), empty(t)
	_, err := backup.Restore(t.Context(), c, "unix:op", io.MultiReader(bytes.NewReader(whole[:len(whole)-9]), readerFunc(func([]byte) (int, error) {
		_ = os.CopyFS(killed.StateDir, os.DirFS(c.StateDir))
		return 0, io.EOF
	})))
	must.Fail(t, err, "cut short")
	must.Contain(t, filesIn(t, killed.StateDir), "audit/ledger.db")
	must.Fail(t, backup.CheckWhole(killed), "run `firebreak restore` again")
	must.Do(t, restore(t, killed, whole))
	must.Do(t, backup.CheckWhole(killed))
	must.Equal(t, "whole records", open(t, killed).check().Whole, 4)
}

func TestWhatCannotBeBackedUp(t *testing.T) {
	t.Parallel()
	fail := func(c *config.Config, problem string) {
		t.Helper()
		_, err := backup.Write(t.Context(), c, "unix:op", io.Discard)
		must.Fail(t, err, problem)
	}
	c := empty(t)
	fail(c, "there is no database")
	must.Equal(t, "a ledger was made", ledger.Exists(c), false)
	c.Database.URL = "postgres://db.example.test/firebreak"
	fail(c, "pg_dump")
	must.Fail(t, restore(t, c, released.Backup(1)), "pg_dump")
	c = released.Host(t, 7)
	must.Do(t, os.Remove(c.StateDir+"/audit/signing.key"))
	fail(c, "signing key is lost")
}
