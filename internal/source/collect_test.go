package source

import (
	"io"
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/owner"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func (w *warm) age() { must.Do(w.t, os.Chtimes(w.dir, time.Time{}, time.Now().Add(-time.Hour))) }

// offer lists the one mirror as a command would, which shares no memory with the daemon.
func (w *warm) offer(needs ...disk.Need) disk.Item {
	w.age()
	return must.Get((&Mirrors{Dir: w.Dir}).Shelf().List(needs))[0]
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestAMirrorInUseStays(t *testing.T) {
	w := newWarm(t, files{"a": "a"})
	must.Equal(t, "offered with a job queued", w.offer(disk.Need{Repository: w.repo.ID}).Remove != nil, false)
	offered, tries := w.offer(disk.Need{Repository: w.repo.ID + 1}), 0
	try := func(when string) {
		tries++
		if w.age(); must.Get(offered.Remove(t.Context())) {
			t.Error("removed during " + when)
		}
	}
	w.hub.SetFault(func(*http.Request) fakegithub.Fault {
		try("a fetch")
		return fakegithub.Fault{}
	})
	commit := w.push(w.base, files{"b": "b"})
	must.Do(t, w.fetch(commit))
	must.Get(w.FetchRef(t.Context(), w.remote, "refs/heads/main", DefaultBranch))
	w.hub.SetFault(nil)
	must.Do(t, w.Pack(t.Context(), Want{Commit: commit}, writerFunc(func(p []byte) (int, error) {
		try("a pack")
		return len(p), nil
	})))
	must.Equal(t, "tried during each", tries >= 3, true)
	must.Equal(t, "removed just after a use", must.Get(offered.Remove(t.Context())), false)
}

func TestARemovedMirrorLeavesNothingAndIsFilledAgain(t *testing.T) {
	w := newWarm(t, files{"a": "a"})
	for _, byDaemon := range []bool{true, false} {
		must.Do(t, w.FetchHistory(t.Context(), w.remote, w.base, w.base))
		w.Prepare(t.Context())
		item := w.offer()
		if byDaemon {
			item = must.Get(w.Shelf().List(nil))[0]
		}
		must.Equal(t, "has a size", item.Bytes > 0, true)
		must.Equal(t, "removed", must.Get(item.Remove(t.Context())), true)
		if !byDaemon {
			must.Write(t, w.dir+leaving+"/objects/pack/left by a crash", "x")
			must.Equal(t, "listed", len(must.Get(w.Shelf().List(nil))), 0)
		}
		must.Equal(t, "files left", len(must.Get(os.ReadDir(w.Dir))), 0)
		must.Equal(t, "gits that still wait", len(w.standby.remove(func(*process) bool { return true })), 0)

		must.Do(t, w.fetch(w.base))
		must.Do(t, w.Pack(t.Context(), Want{Commit: w.base}, io.Discard))
	}
}

func TestAHoldTouchesNothingThroughAnotherUsersLink(t *testing.T) {
	ms, then := &Mirrors{Dir: t.TempDir(), owner: &owner.User{UID: must.PlainUID}}, time.Unix(1e9, 0)
	target := must.Write(t, t.TempDir()+"/file", "")
	must.Do(t, os.Chtimes(target, then, then))
	must.Do(t, os.Symlink(target, ms.Of(1).dir))
	ms.Of(1).hold()()
	must.Equal(t, "the time of the link's target", must.Get(os.Stat(target)).ModTime().Unix(), then.Unix())
}

func TestAHoldOpensNothingButAFolder(t *testing.T) {
	ms := &Mirrors{Dir: t.TempDir() + "/mirrors"}
	must.Do(t, os.Symlink(must.Write(t, t.TempDir()+"/file", ""), ms.Dir))
	must.Fail(t, ms.locked(syscall.LOCK_SH, func() error { return nil }), "not a directory")
	defer disk.Hold(ms.folder(), 1)()
	must.Equal(t, "the link's target is held", disk.Held(ms.Dir, 1), false)
}
