package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func newStore(t *testing.T, limit int64) Store {
	must.BeRoot(t)
	return Store{Dir: t.TempDir() + "/snapshots", Limit: limit}
}

// publish stores a snapshot with 1 MiB of memory in a file of 1 GiB.
func publish(t *testing.T, s Store, key Key) Snapshot {
	t.Helper()
	d := must.Get(s.Begin(t.Context()))
	must.Do(t, errors.Join(os.WriteFile(d.Memory(), []byte(strings.Repeat("x", 1<<20)), 0), os.Truncate(d.Memory(), 1<<30), d.Publish(key), d.Close()))
	return must.Get(s.Find(key))
}

func stored(s Store, keys ...Key) (found string) {
	for _, key := range keys {
		if _, err := s.Find(key); err == nil {
			found += string(key)
		}
	}
	return found
}

func overwrite(path string, offset int64) error {
	before := must.Get(os.Stat(path))
	time.Sleep(20 * time.Millisecond) // a file's times are coarse
	f := must.Get(os.OpenFile(path, os.O_WRONLY, 0))
	_, err := f.WriteAt([]byte("y"), offset)
	return errors.Join(err, f.Close(), os.Chtimes(path, time.Time{}, before.ModTime()))
}

func TestDamageIsFound(t *testing.T) {
	for name, damage := range map[string]func(Snapshot) error{
		"a write that hides its time": func(s Snapshot) error { return overwrite(s.Memory(), 5) },
		"a short file":                func(s Snapshot) error { return os.Truncate(s.Memory(), 5) },
		"a missing file":              func(s Snapshot) error { return os.Remove(s.Scratch()) },
		"a torn manifest":             func(s Snapshot) error { return os.Truncate(s.manifest(), 5) },
		"a folder that others write":  func(s Snapshot) error { return os.Chmod(string(s.Files), 0o777) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t, 1<<30)
			must.Do(t, damage(publish(t, s, "a")))
			_, err := s.Find("a")
			must.Equal(t, "found, or taken for missing", err == nil || errors.Is(err, fs.ErrNotExist), false)
			must.Do(t, publish(t, s, "a").Verify())
		})
	}
}

func TestVerifyReadsDataAndHolesAlike(t *testing.T) {
	for _, offset := range []int64{5, 1 << 29} {
		found := publish(t, newStore(t, 1<<30), "a")
		f := must.Get(os.OpenFile(found.Memory(), os.O_WRONLY, 0))
		must.Get(f.WriteAt(make([]byte, 8192), 1<<28))
		must.Do(t, errors.Join(f.Close(), found.Verify())) // zeros in place of a hole are no damage
		must.Do(t, overwrite(found.Memory(), offset))
		must.Fail(t, found.Verify(), "checksum")
	}
}

func TestDiscardSparesASuccessor(t *testing.T) {
	s := newStore(t, 1<<30)
	old := publish(t, s, "a")
	current := publish(t, s, "a")
	must.Fail(t, old.Check(), "changed")
	must.Do(t, old.Discard())
	must.Equal(t, "stored", stored(s, "a"), "a")
	must.Do(t, current.Discard())
	must.Equal(t, "stored", stored(s, "a"), "")
}

func TestTheLeastRecentlyUsedGoesFirst(t *testing.T) {
	s := newStore(t, 5<<19)
	age := func(found Snapshot, d time.Duration) {
		must.Do(t, os.Chtimes(string(found.Files), time.Time{}, time.Now().Add(-d)))
	}
	a := publish(t, s, "a")
	age(a, 2*time.Hour)
	age(publish(t, s, "b"), time.Hour)
	a.MarkUsed()
	publish(t, s, "c")
	must.Equal(t, "stored", stored(s, "a", "b", "c"), "ac")

	s.Limit = 1 << 30
	age(a, maxIdle+time.Hour)
	publish(t, s, "d")
	must.Equal(t, "stored after long disuse", stored(s, "a", "c", "d"), "cd")
	s.Limit = 1
	publish(t, s, "e")
	must.Equal(t, "stored under a limit that none fits", stored(s, "c", "d", "e"), "e")
}

func TestOneDraftAtATimeAndNoneIsLeft(t *testing.T) {
	s := newStore(t, 1<<30)
	first := must.Get(s.Begin(t.Context()))
	must.Write(t, first.State(), "half")
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := s.Begin(ctx)
	must.Fail(t, err, "deadline")

	must.Do(t, first.lock.Close()) // as if its process had died
	second := must.Get(s.Begin(t.Context()))
	must.Equal(t, "what the next draft starts with", len(must.Get(os.ReadFile(second.State()))), 0)
	must.Do(t, second.Close())
	must.Equal(t, "files beside the lock", len(must.Get(os.ReadDir(s.Dir))), 1)
}
