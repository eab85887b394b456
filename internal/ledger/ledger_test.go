package ledger_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

var (
	ending = []event.Event{{Finished: &event.Outcome{Conclusion: event.Success}}, {Teardown: &event.Teardown{Confirmed: true}}}
	cancel = ledger.Action{Actor: "unix:op", Verb: "job.cancel", Target: "job"}
)

func TestEveryRecordVerifiesInEveryLaterTree(t *testing.T) {
	h := newHost(t)
	for i := range 9 {
		entry := h.run(fmt.Sprint(i), 0)
		p, digest, err := h.dir(fmt.Sprint(i)).Predicate()
		must.Do(t, err)
		must.Equal(t, "entry", fmt.Sprint(entry.Index, entry.Seal.Digest), fmt.Sprint(p.Ledger.Size, digest))
		for j := range i + 1 {
			v := must.Get(h.Verify(t.Context(), fmt.Sprint(j), 1))
			is(t, v, record.Valid, "")
			must.Equal(t, "verdict", fmt.Sprint(v.TeardownConfirmed, v.Ledger.Size, len(v.Files), len(v.Warnings)), fmt.Sprint(true, i+1, 5, 0))
		}
	}
	page := must.Get(h.Page(t.Context(), 7, 5))
	must.Equal(t, "page", fmt.Sprint(page.Size, len(page.Entries), page.Entries[0].Index, must.Get(page.Checkpoint.Open(h.key())).Size), "9 2 7 9")
}

func TestAnUnconfirmedTeardownIsValidAndSaysSo(t *testing.T) {
	h := newHost(t)
	records.Write(t, h.Ledger, h.state, jobOf("job"), event.Event{Teardown: &event.Teardown{Error: "the VMM lives"}})
	v := verify(h.export("job"), h.key())
	is(t, v, record.Valid, "")
	must.Equal(t, "confirmed", v.TeardownConfirmed, false)
}

func TestWhatIsNotWholeIsSealedAsIncomplete(t *testing.T) {
	h := newHost(t)
	whole := func(id string) { records.Begin(t, h.state, jobOf(id), append(activity(id, 0), ending...)...) }
	for lack, leave := range map[string]func(id string){
		"there are no events": func(string) {},
		"without an outcome":  func(id string) { records.Begin(t, h.state, jobOf(id), ending[1]) },
		"without a teardown":  func(id string) { records.Begin(t, h.state, jobOf(id), ending[0]) },
		"does not name this job": func(id string) {
			records.Begin(t, h.state, jobOf(id), event.Event{Job: new(jobOf("other"))}, ending[0], ending[1])
		},
		"log is missing":                      func(id string) { whole(id); must.Do(t, os.Remove(h.dir(id).Log())) },
		"artifacts.tar is missing":            func(id string) { whole(id); must.Do(t, os.Remove(h.dir(id).Artifacts())) },
		"junit.tar is not what was collected": func(id string) { whole(id); must.Write(t, h.dir(id).JUnit(), "other") },
		"event 9 comes after the teardown": func(id string) {
			whole(id)
			lines := linesOf(must.Get(os.ReadFile(h.dir(id).Events())))
			must.Write(t, h.dir(id).Events(), string(rechain(append(lines, lines[1]))))
		},
		"event 4 does not follow": func(id string) {
			whole(id)
			must.Write(t, h.dir(id).Events(), strings.Replace(string(must.Get(os.ReadFile(h.dir(id).Events()))), `"index":0`, `"index":1`, 1))
		},
	} {
		id := record.DigestOf([]byte(lack)).Hex()[:12]
		leave(id)
		must.Get(h.Seal(t.Context(), jobOf(id), "the daemon died"))
		v := verify(h.export(id), h.key())
		is(t, v, record.Incomplete, lack)
		must.Contain(t, v.Problem, "the daemon died; ")
		must.Equal(t, "job", v.Predicate.Job.ID, id)
		must.Equal(t, "began", v.Predicate.Began, created)
	}
	must.Equal(t, "incomplete records", must.Get(h.Check(t.Context())).Incomplete, 9)
}

func TestARecordFromBeforeTheChainIsSealedWithItsOutcome(t *testing.T) {
	h := newHost(t)
	old := `{"time":"2026-01-02T03:04:05Z","machine":{"id":"vm","backend":"qemu"}}
{"time":"2026-01-02T03:04:06Z","lookup":{"host":"a.example.test","type":"A","verdict":"denied","reason":"no_rule"}}
{"time":"2026-01-02T03:04:09Z","finished":{"conclusion":"failure","cause":"exit_status","exit_code":3}}
`
	must.Write(t, h.dir("old").Events(), old)
	must.Get(h.Seal(t.Context(), jobOf("old"), ""))
	must.Equal(t, "the file", string(must.Get(os.ReadFile(h.dir("old").Events()))), old)
	v := verify(h.export("old"), h.key())
	is(t, v, record.Incomplete, "not chained")
	p := v.Predicate
	must.Equal(t, "predicate", fmt.Sprintf("%s %s %d %s", p.Job.Repository, p.Machine.ID, p.Outcome.ExitCode, p.Ended.Sub(p.Began)), "acme/app vm 3 4s")
	f := unpack(h.export("old"))
	f[record.EventsFile] = []byte(strings.Replace(old, "denied", "allowed", 1))
	is(t, verify(f.pack(), h.key()), record.Invalid, "event 2 is not the one")
}

func TestSealingIsDoneOnceWhereverItWasCutShort(t *testing.T) {
	h := newHost(t)
	records.Begin(t, h.state, jobOf("job"), ending...)

	// A crash before the commit leaves a seal that is in no ledger.
	lost := h.clone()
	defer lost.Close()
	must.Get(lost.Seal(t.Context(), jobOf("job"), ""))
	must.Write(t, h.dir("job").Seal(), string(must.Get(os.ReadFile(lost.dir("job").Seal()))))
	must.Write(t, h.dir("job").Seal()+".partial", "torn")
	must.Contain(t, h.problems(), "job job, attempt 1 has a seal that is not in the ledger")
	must.Equal(t, "exported", errors.Is(h.Export(t.Context(), io.Discard, "job", 1), ledger.ErrNotSealed), true)
	must.Do(t, h.Act(t.Context(), cancel))

	other := h.again().Ledger
	var wg sync.WaitGroup
	entries := make([]ledger.Entry, 6)
	for i := range entries {
		wg.Go(func() {
			entries[i] = must.Get([]*ledger.Ledger{h.Ledger, other}[i%2].Seal(t.Context(), jobOf("job"), ""))
		})
	}
	wg.Wait()
	for _, e := range entries {
		must.Equal(t, "seal", *e.Seal, *entries[0].Seal)
	}
	must.Equal(t, "entries", must.Get(h.Size(t.Context())), 2)
	must.Equal(t, "problems", h.problems(), "")

	// What has changed since is not sealed over.
	must.Write(t, h.dir("job").Log(), "changed")
	must.Do(t, os.Remove(h.dir("job").Seal()))
	must.Equal(t, "seal", *must.Get(h.Seal(t.Context(), jobOf("job"), "")).Seal, *entries[0].Seal)
	must.Contain(t, h.problems(), "the seal is missing")
}

func TestNoEntryWithoutItsSeal(t *testing.T) {
	h := newHost(t)
	var all []ledger.Unsealed
	for i := range 70 {
		all = append(all, ledger.Unsealed{Job: jobOf(fmt.Sprint(i))})
	}
	must.Write(t, h.dir("3").Seal()+"/in the way", "")
	must.Write(t, filepath.Dir(string(h.dir("5"))), "a file where the folder should be")
	all[7].Job.ID = "../7"
	entries, err := h.SealAll(t.Context(), all)
	must.Fail(t, err, "seal.json")
	must.Equal(t, "entries returned", len(entries), 67)
	for i, r := range slices.Concat(all[:3], all[4:5], all[6:7], all[8:]) {
		must.Equal(t, "sealed", entries[i].Seal.Job, r.Job.ID)
	}
	must.Equal(t, "entries", must.Get(h.Size(t.Context())), 67)
	must.Equal(t, "incomplete records", must.Get(h.Check(t.Context())).Incomplete, 67)
}

func TestHashingHoldsNoLock(t *testing.T) {
	h := newHost(t)
	must.Do(t, os.MkdirAll(string(h.dir("slow")), 0o700))
	must.Do(t, syscall.Mkfifo(h.dir("slow").Events(), 0o600))
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		_, err := h.Seal(ctx, jobOf("slow"), "")
		done <- err
	}()
	pipe := must.Get(os.OpenFile(h.dir("slow").Events(), os.O_WRONLY, 0)) // returns once the sealer reads
	defer pipe.Close()
	h.run("quick", 0)
	stop()
	_, _ = pipe.WriteString("more")
	must.Equal(t, "cancelled", errors.Is(<-done, context.Canceled), true)
}

// TestMain plays another process that uses the ledger until it is killed.
func TestMain(m *testing.M) {
	state, name, child := strings.Cut(os.Getenv("FIREBREAK_TEST_SEALER"), "|")
	if !child {
		m.Run()
		return
	}
	ctx := context.Background()
	l := must.Get(ledger.Open(ctx, &config.Config{StateDir: state}))
	for i := 0; ; i++ {
		fmt.Println(must.Get(l.Seal(ctx, jobOf(fmt.Sprint(name, i)), "")).Seal.Digest)
		if i%2 == 1 {
			must.Get(l.Rotate(ctx, "unix:"+name, false))
		}
	}
}

func TestProcessesThatAreKilledLoseNothing(t *testing.T) {
	state := t.TempDir()
	var told []record.Anchor
	for round := range 2 {
		var wg sync.WaitGroup
		var mu sync.Mutex
		for i, name := range []string{"a", "b"} {
			child := exec.CommandContext(t.Context(), os.Args[0])
			child.Env, child.Stderr = append(os.Environ(), "FIREBREAK_TEST_SEALER="+state+"|"+name), os.Stderr
			out := must.Get(child.StdoutPipe())
			must.Do(t, child.Start())
			wg.Go(func() {
				defer func() { _, _ = child.Process.Kill(), child.Wait() }()
				for range 3*round + i + 2 {
					var digest record.Digest
					if _, err := fmt.Fscanln(out, &digest); err != nil {
						t.Errorf("%s died: %v", name, err)
						return
					}
					mu.Lock()
					told = append(told, record.Anchor{Name: name, Seal: digest})
					mu.Unlock()
				}
			})
		}
		wg.Wait()
	}
	h := openHost(t, &config.Config{StateDir: state})
	for _, job := range must.Get(os.ReadDir(filepath.Join(state, "jobs"))) {
		must.Get(h.Seal(t.Context(), jobOf(job.Name()), "")) // as the daemon does at its start
	}
	must.Equal(t, "problems", h.problems(told...), "")
}

func TestRemovedPartsAreDeclaredAndCannotBeFaked(t *testing.T) {
	h := newHost(t)
	h.run("job", 0)
	h.run("other", 0)
	var small bytes.Buffer
	must.Do(t, h.Export(t.Context(), &small, "job", 1))
	states := func(v record.Verdict) (s string) {
		is(t, v, record.Valid, "")
		for _, file := range v.Files {
			s += " " + string(file.State)
		}
		return s
	}
	must.Equal(t, "by default", states(verify(small.Bytes(), h.key())), " verified verified verified left_out left_out")

	must.Do(t, os.Remove(h.dir("job").Artifacts()))
	must.Contain(t, h.problems(), "artifacts.tar is missing, and the ledger shows no removal")
	remove := func(id string, part ledger.Part) {
		must.Do(t, h.LogRemoval(t.Context(), ledger.Removal{Job: id, Attempt: 1, Parts: []ledger.Part{part}, Reason: "age"}))
	}
	remove("job", ledger.Artifacts)
	must.Do(t, os.Remove(h.dir("job").Log()))
	is(t, verify(h.export("job"), h.key()), record.Invalid, "log is missing, and the ledger shows no removal")

	// Another job's removal is in the ledger too, and excuses nothing.
	remove("other", ledger.Logs)
	f := unpack(h.export("job"))
	unpack(h.export("other")).editManifest(func(other *record.Manifest) {
		f.editManifest(func(m *record.Manifest) { m.Proofs[0].Entries[1] = other.Proofs[0].Entries[1] })
	})
	is(t, verify(f.pack(), h.key()), record.Invalid, "no removal from this record")
	f = unpack(h.export("job"))
	f.editManifest(func(m *record.Manifest) {
		m.Proofs[0].Entries[1].Leaf = strings.Replace(m.Proofs[0].Entries[1].Leaf, "artifacts", "logs", 1)
	})
	is(t, verify(f.pack(), h.key()), record.Invalid, "entry 2 is not in the ledger")

	remove("job", ledger.Logs)
	must.Equal(t, "after retention", states(verify(h.export("job"), h.key())), " verified removed removed removed removed")
	remove("job", ledger.Events)
	shown := must.Get(h.EntriesOf(t.Context(), "job"))[0].Seal.Digest
	must.Do(t, os.RemoveAll(string(h.dir("job"))))
	must.Equal(t, "exported", errors.Is(h.Export(t.Context(), io.Discard, "job", 1), ledger.ErrRemoved), true)
	health := must.Get(h.Check(t.Context(), record.Anchor{Seal: shown}))
	must.Equal(t, "health", fmt.Sprint(health.Problems, health.Whole, health.Removed), "[] 1 1")
	must.Contain(t, fmt.Sprint(health.Warnings), "no longer pins")
	must.Fail(t, h.LogRemoval(t.Context(), ledger.Removal{Job: "job", Parts: []ledger.Part{"all"}}), "cannot take")
}

func TestADamagedLedgerIsNotSignedAgain(t *testing.T) {
	honest := newHost(t)
	honest.run("job", 0)
	for range 2 {
		must.Do(t, honest.Act(t.Context(), cancel))
	}
	for statement, problem := range map[string]string{
		`DELETE FROM entries WHERE position = 2`:                              "it has 2 entries, and had 3",
		`UPDATE hashes SET hash = zeroblob(32) WHERE position = 2`:            "not the one that was last signed",
		`DELETE FROM hashes WHERE position = 3`:                               "hash 3 of its tree is missing",
		`UPDATE keys SET checkpoint = replace(checkpoint, '3', '2')`:          "the checkpoint is not",
		`UPDATE hashes SET hash = zeroblob(32) WHERE position = 1`:            "",
		`UPDATE entries SET job = 'other' WHERE position = 0`:                 "",
		`UPDATE entries SET leaf = unhex(replace(hex(leaf), '6F70', '6F71'))`: "",
	} {
		h := honest.clone()
		h.sql(statement)
		must.Equal(t, "the check passes after "+statement, h.problems() == "", false)
		if problem != "" {
			must.Fail(t, h.Act(t.Context(), cancel), problem)
		}
		must.Do(t, h.Close())
	}
}

func TestOpenRefusesANewerOrALostLedger(t *testing.T) {
	h := newHost(t)
	for _, name := range []string{"audit", "audit/ledger.db", "audit/ledger.db-wal", "audit/signing.key"} {
		must.Equal(t, "what others may do to "+name, must.Get(os.Stat(filepath.Join(h.state, name))).Mode()&0o077, 0)
	}
	h.sql(`PRAGMA user_version = 2`)
	must.Do(t, h.Close())
	_, err := ledger.Open(t.Context(), &config.Config{StateDir: h.state})
	must.Fail(t, err, "it has format 2, and this Firebreak knows up to 1")
	must.Do(t, os.Remove(filepath.Join(h.state, "audit", "ledger.db")))
	for range 2 {
		_, err = ledger.Open(t.Context(), &config.Config{StateDir: h.state})
		must.Fail(t, err, "restore it from a backup")
	}
}

func BenchmarkSealOnPostgreSQL(b *testing.B) { BenchmarkSeal(b) }

func BenchmarkSeal(b *testing.B) {
	for _, together := range []int{1, 1000} {
		b.Run(fmt.Sprint(together, "-at-once"), func(b *testing.B) {
			h, n := newHost(b), 0
			for b.Loop() {
				b.StopTimer()
				all := make([]ledger.Unsealed, together)
				for i := range all {
					n++
					all[i].Job = jobOf(fmt.Sprint(n))
					records.Begin(b, h.state, all[i].Job, append(activity("job", 92), ending...)...)
				}
				b.StartTimer()
				must.Get(h.SealAll(b.Context(), all))
			}
			b.ReportMetric(float64(n)/b.Elapsed().Seconds(), "seals/s")
		})
	}
}
