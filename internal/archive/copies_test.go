package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// nothingSealed is an empty ledger.
type nothingSealed struct{}

func (nothingSealed) SealedAttempts(context.Context, []string) (map[string][]int, error) {
	return nil, nil
}

func (nothingSealed) Standing(context.Context, string, int) (Standing, error) { return Standing{}, nil }

func onFolder(t testing.TB, state, shared string) *Archive {
	c := config.Default()
	c.StateDir, c.Storage.Dir = state, shared
	a := must.Get(Open(c, nothingSealed{}))
	t.Cleanup(a.Close)
	must.Do(t, a.Check(t.Context()))
	return a
}

func TestCopiesGoLeastRecentlyUsedFirst(t *testing.T) {
	c := must.Get(newCopies(t.TempDir(), 3500))
	use := func(name string, ago time.Duration) {
		dir := must.Get(c.use(name, time.Minute, func(dir joblog.Dir) error {
			c.added(1000)
			return os.WriteFile(dir.Log(), make([]byte, 1000), 0o600)
		}))
		if ago > 0 {
			must.Do(t, os.Chtimes(string(dir), time.Time{}, time.Now().Add(-ago)))
		}
	}
	left := func() (names string) {
		for _, entry := range must.Get(os.ReadDir(c.root)) {
			names += entry.Name()
		}
		return names
	}
	use("a", 3*time.Hour)
	use("b", 2*time.Hour)
	use("c", time.Hour)
	use("a", 0)
	use("d", 0)
	must.Equal(t, "after one more", left(), "acd")
	use("e", 0)
	use("f", 0)
	must.Equal(t, "with all in use", left(), "adef")
	must.Get(c.use("a", time.Minute, func(joblog.Dir) error {
		c.limit = 0
		return c.trim(0)
	}))
	must.Equal(t, "while one is being filled", left(), "a")

	earlier := filepath.Join(c.top, "another boot")
	must.Do(t, errors.Join(os.Mkdir(earlier, 0o700), c.dropEarlier()))
	must.Equal(t, "from before a reboot", fmt.Sprint(exists(earlier), left()), "falsea")
}

// Several processes share one node's copies, which are thrown away now and then, while another node writes.
func TestACopyIsAlwaysAStartOfTheLog(t *testing.T) {
	shared, state := t.TempDir(), t.TempDir()
	writer := onFolder(t, t.TempDir(), shared)
	own := writer.Own("j", 1)
	must.Do(t, os.MkdirAll(string(own), 0o700))
	f := writer.newFollower(id{"j", 1}, own)
	var whole []byte
	for round := range 12 {
		whole = fmt.Appendf(whole, "%s\n", strings.Repeat(fmt.Sprint(round), 1+round%5*round%5*150_000))
		must.Do(t, errors.Join(os.WriteFile(own.Log(), whole, 0o600), f.send(t.Context())))
		var reading sync.WaitGroup
		for range 3 {
			reader := onFolder(t, state, shared)
			reading.Go(func() {
				got := must.Get(os.ReadFile(must.Get(reader.Dir(t.Context(), "j", 1, record.LogFile)).Log()))
				must.Equal(t, fmt.Sprint("the log in round ", round), bytes.Equal(got, whole), true)
			})
		}
		if reading.Wait(); round%5 == 4 {
			c := must.Get(newCopies(state, 0))
			must.Do(t, c.trim(0))
		}
	}
}

// Whoever can write to the bucket can put anything in a piece.
func TestNoPieceWritesOutsideItsRecord(t *testing.T) {
	a, top := onFolder(t, t.TempDir(), t.TempDir()), t.TempDir()
	dir := joblog.Dir(top + "/copy")
	must.Do(t, os.Mkdir(string(dir), 0o700))
	for _, name := range []string{"", "log", "seal.json", "news.json", "junit.tar", ".progress", "../log", "/log", "../junit.tar"} {
		for _, end := range []string{"", elsewhere, "@", "@0", "@3", "@-1", "@9999999", "@0" + elsewhere} {
			if err := a.apply(dir, []member{{name + end, []byte("abc")}}); err != nil && !errors.Is(err, ErrMismatch) {
				t.Errorf("%q: %v", name+end, err)
			}
		}
	}
	var written []string
	must.Do(t, fs.WalkDir(os.DirFS(top), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			written = append(written, fmt.Sprint(path, ":", must.Get(entry.Info()).Size()))
		}
		return err
	}))
	must.Equal(t, "written", strings.Join(written, " "), "copy/junit.tar:3 copy/junit.tar.elsewhere:3 copy/log:6 copy/news.json:3")
}

func TestAPackComesBackWholeOrBounded(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		members := rapid.SliceOfN(rapid.Custom(func(r *rapid.T) member {
			return member{rapid.StringMatching(`[a-z.@0-9]{1,120}`).Draw(r, "name"), rapid.SliceOf(rapid.Byte()).Draw(r, "data")}
		}), 1, 4).Draw(r, "members")
		data := must.Get(io.ReadAll(must.Get(pack(members))))
		if got := must.Get(unpack(data)); fmt.Sprint(got) != fmt.Sprint(members) {
			r.Fatalf("got %v", got)
		}
		data[rapid.IntRange(0, len(data)-1).Draw(r, "at")] = rapid.Byte().Draw(r, "damage")
		data = data[:rapid.IntRange(0, len(data)).Draw(r, "length")]
		left, _ := unpack(data)
		for _, m := range left {
			if len(m.data) > len(data) {
				r.Fatalf("%d bytes came out of %d", len(m.data), len(data))
			}
		}
	})
}
