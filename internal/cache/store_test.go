package cache

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const driveSize = 32 * units.MiB

func newDrive(dir string, size units.Size) Drive {
	f := must.Get(os.CreateTemp(dir, "drive"))
	if err := f.Truncate(int64(size)); err != nil {
		panic(err)
	}
	return Drive{f, size}
}

// save stores a drive that starts with the commit's name, and has 1 MiB of data.
func save(ctx context.Context, s Store, key Key, origin Origin) error {
	d := newDrive(filepath.Dir(s.Dir), driveSize)
	defer os.Remove(d.Name())
	defer d.Close()
	must.Get(d.WriteString(origin.Commit + "\n" + strings.Repeat("x", 1<<20)))
	_, err := s.Save(ctx, Entry{Key: key, Origin: origin}, d)
	return err
}

func newStore(t *testing.T, limit units.Size) Store {
	return Store{Dir: t.TempDir() + "/caches", Limit: limit}
}

func shared(job string) Key { return Key{RepositoryID: 1, Job: job} }

func firstLine(drive io.Reader) string {
	return strings.TrimSpace(must.Get(bufio.NewReader(drive).ReadString('\n')))
}

// content returns what save wrote, if the record agrees with the drive.
func content(s Store, key Key) string {
	e, drive, err := s.Open(key)
	if err != nil {
		return err.Error()
	}
	defer drive.Close()
	if line := firstLine(drive); line != e.Commit {
		return fmt.Sprintf("the drive of %s under the record of %s", line, e.Commit)
	}
	return e.Commit
}

// expect also checks that the folder has no file but the lock and those of the caches.
func expect(t *testing.T, s Store, jobs string) {
	t.Helper()
	var names []string
	for _, e := range must.Get(s.List()) {
		names = append(names, e.Job)
	}
	must.Equal(t, "caches", strings.Join(names, " "), jobs)
	must.Equal(t, "files", len(must.Get(os.ReadDir(s.Dir))), 2*len(names)+1)
}

func TestTheLeastRecentlyUsedGoFirst(t *testing.T) {
	s := newStore(t, 3*units.MiB+units.MiB/2)
	for _, job := range []string{"a", "b", "c"} {
		must.Do(t, save(t.Context(), s, shared(job), Origin{}))
	}
	s.Touch(shared("a"))
	must.Do(t, save(t.Context(), s, shared("d"), Origin{}))
	expect(t, s, "d a c")
	must.Do(t, save(t.Context(), s, shared("a"), Origin{}))
	expect(t, s, "a d c")

	for _, job := range []string{"w", "x", "y", "z"} {
		must.Do(t, save(t.Context(), s, Key{Checkout: "/src", Job: job}, Origin{}))
	}
	expect(t, s, "z y x a d c")

	must.Do(t, s.Release(t.Context(), units.GiB))
	expect(t, s, "z y x a d c")
	must.Do(t, s.Release(t.Context(), units.MiB+units.MiB/2))
	expect(t, s, "z y x a")

	s.Limit = units.MiB / 2
	must.Fail(t, save(t.Context(), s, shared("e"), Origin{}), "limits.all_caches")
	expect(t, s, "z y x a")
}

func TestA22AnOlderCommitDoesNotReplaceANewerOnesCache(t *testing.T) {
	s, key, now := newStore(t, units.GiB), shared("a"), time.Now()
	must.Do(t, save(t.Context(), s, key, Origin{Commit: "from a wrong clock", Planned: now.Add(24 * time.Hour)}))
	must.Do(t, save(t.Context(), s, key, Origin{Commit: "new", Planned: now}))
	must.Fail(t, save(t.Context(), s, key, Origin{Commit: "old", Planned: now.Add(-time.Second)}), "newer commit")
	must.Equal(t, "the cache", content(s, key), "new")

	stopped, stop := context.WithCancel(t.Context())
	stop()
	must.Fail(t, save(stopped, s, key, Origin{Commit: "cancelled", Planned: now}), "canceled")
	must.Equal(t, "the cache", content(s, key), "new")
	expect(t, s, "a")
}

func TestAReaderKeepsWhatItOpened(t *testing.T) {
	s, key := newStore(t, units.GiB), shared("a")
	must.Do(t, save(t.Context(), s, key, Origin{Commit: "first"}))
	first, drive, err := s.Open(key)
	must.Do(t, err)
	defer drive.Close()
	must.Do(t, save(t.Context(), s, key, Origin{Commit: "second"}))
	must.Equal(t, "the open drive", firstLine(drive), "first")

	must.Do(t, s.Drop(t.Context(), first))
	must.Equal(t, "after dropping the one before", content(s, key), "second")
	must.Do(t, s.Drop(t.Context(), must.Get(s.List())[0]))
	expect(t, s, "")
}

func TestDamageIsAMissAndIsClearedAway(t *testing.T) {
	for what, damage := range map[string]func(record, drive string) error{
		"a torn record": func(record, _ string) error { return os.Truncate(record, 20) },
		"no drive":      func(_, drive string) error { return os.Remove(drive) },
		"another format": func(record, _ string) error {
			return os.WriteFile(record, bytes.Replace(must.Get(os.ReadFile(record)), []byte(`"format":1`), []byte(`"format":2`), 1), 0)
		},
		"another job's record": func(record, _ string) error {
			return os.WriteFile(record, bytes.Replace(must.Get(os.ReadFile(record)), []byte(`"job":"a"`), []byte(`"job":"b"`), 1), 0)
		},
	} {
		s, key := newStore(t, units.GiB), shared("a")
		must.Do(t, save(t.Context(), s, key, Origin{Commit: "first"}))
		must.Do(t, damage(s.path(key.ID()+recordSuffix), s.path(must.Get(s.List())[0].drive)))
		must.Equal(t, what, content(s, key), ErrNone.Error())
		must.Do(t, save(t.Context(), s, key, Origin{Commit: "second"}))
		must.Equal(t, "after "+what, content(s, key), "second")
		expect(t, s, "a")
	}
}

const saverVariable = "FIREBREAK_TEST_SAVER"

func TestMain(m *testing.M) {
	for i, dir := 0, os.Getenv(saverVariable); dir != ""; i++ {
		if err := save(context.Background(), Store{Dir: dir, Limit: units.GiB}, shared("a"), Origin{Commit: fmt.Sprint("commit ", os.Getpid(), " ", i)}); err != nil {
			panic(err)
		}
		fmt.Println("saved")
	}
	os.Exit(m.Run())
}

func TestSaversThatAreKilledLeaveAWholeCache(t *testing.T) {
	s, key := newStore(t, units.GiB), shared("a")
	must.Do(t, save(t.Context(), s, key, Origin{Commit: "commit"}))
	var savers sync.WaitGroup
	for first := range 2 {
		savers.Go(func() {
			for round := first; round < 8; round += 2 {
				cmd := exec.CommandContext(t.Context(), must.Get(os.Executable()))
				cmd.Env, cmd.Stderr = append(os.Environ(), saverVariable+"="+s.Dir), os.Stderr
				out := must.Get(cmd.StdoutPipe())
				if err := cmd.Start(); err != nil || firstLine(out) != "saved" {
					t.Error("the saver does not run: ", err)
					return
				}
				time.Sleep(time.Duration(round) * time.Millisecond) // each dies at another point of its next save
				_, _ = cmd.Process.Kill(), cmd.Wait()
			}
		})
	}
	done := make(chan struct{})
	go func() { savers.Wait(); close(done) }()
	for over := false; !over; time.Sleep(100 * time.Microsecond) {
		select {
		case <-done:
			over = true
		default:
		}
		if got := content(s, key); !strings.HasPrefix(got, "commit") {
			t.Error("a reader got: ", got)
			<-done
			return
		}
	}
	must.Write(t, s.path(key.ID()+".halfway.img"), "")
	must.Do(t, save(t.Context(), s, shared("b"), Origin{}))
	expect(t, s, "b a")
}

func TestAFolderThatOthersCanWriteIsRefused(t *testing.T) {
	must.BeRoot(t)
	s := newStore(t, units.GiB)
	must.Do(t, save(t.Context(), s, shared("a"), Origin{Commit: "first"}))
	must.Do(t, os.Chmod(s.Dir, 0o777))
	must.Fail(t, save(t.Context(), s, shared("a"), Origin{}), "only root can write")
	must.Contain(t, content(s, shared("a")), "only root can write")
}
