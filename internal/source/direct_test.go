package source

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

type files = fakegithub.Files

// warm is a mirror that is being kept, and has the default branch. It is an error for it to need "git fetch" again.
type warm struct {
	Mirror
	t      *testing.T
	hub    *fakegithub.Server
	repo   *fakegithub.Repository
	remote Remote
	base   string
	stop   func()
}

func newWarm(t *testing.T, content files) *warm {
	w := &warm{t: t}
	w.hub, w.repo, w.Mirror, w.remote = newMirror(t)
	w.stop, w.Warn = w.Keep(), func(err error) { t.Error("the slow way was taken: ", err) }
	t.Cleanup(w.stop)
	w.base = must.Get(w.repo.Commit("refs/heads/main", must.Get(w.repo.Commit("refs/heads/main", "", files{"old": "history"})), content))
	must.Do(t, w.FetchCommit(t.Context(), w.remote, w.base, DefaultBranch))
	w.Prepare(t.Context())
	return w
}

func (w *warm) push(parent string, content files) string {
	return must.Get(w.repo.Commit("refs/pull/1/head", parent, content))
}

func (w *warm) fetch(commit string) error {
	return w.FetchCommit(w.t.Context(), w.remote, commit, Head)
}

func (w *warm) inspect(script string) string {
	return strings.TrimSpace(shell(w.t, w.dir, "export GIT_DIR=.; "+script, nil))
}

// objects lists those in the pack of a commit, which git must find sound.
func (w *warm) objects(commit string) string {
	var pack bytes.Buffer
	must.Do(w.t, w.Pack(w.t.Context(), Want{Commit: commit}, &pack))
	return shell(w.t, w.t.TempDir(), "git init -q --bare; git index-pack --stdin >/dev/null; git cat-file --batch-all-objects --batch-check='%(objectname)'", &pack)
}

// theirs is what objects should return.
func (w *warm) theirs(commit string) string {
	ids := strings.Fields(must.Get(w.repo.Git("rev-list", "--objects", "--no-object-names", "-1", commit)))
	slices.Sort(ids)
	return strings.Join(ids, "\n") + "\n"
}

func noise(size units.Size) string {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return "x" + string(data)
}

// gits waits until so many have started, and returns them.
func gits(t *testing.T, count int) (found []inventory.Process) {
	t.Helper()
	must.Eventually(t, fmt.Sprint(count, " gits"), func() bool {
		all := inventory.Descendants()
		found = slices.DeleteFunc(slices.Clone(all), func(p inventory.Process) bool { return !strings.HasPrefix(p.Command, "git -c core.fsmonitor=false ") })
		return len(found) == count && len(all) == count
	})
	return found
}

func TestANewCommitTakesOneRequestAndNoNewProcess(t *testing.T) {
	large := noise(100 * units.KiB)
	w := newWarm(t, files{"large": large})
	for _, p := range gits(t, 2) {
		if os.Geteuid() == 0 {
			must.Equal(t, "the user of "+p.Command, p.UID, gitUID)
			must.Equal(t, "the first of its namespace", strings.HasSuffix(p.Status("NSpid"), "\t1"), true)
		}
	}
	must.Do(t, w.repo.Prestart())
	commit := w.push(w.base, files{
		"large": large, jobfile.Name: "jobs", "empty": "", "a/b/c": "same", "a/d": "same", "x/b/c": "same",
		"link": fakegithub.Symlink + "/etc/passwd", "sub": fakegithub.Submodule + w.base, "run": fakegithub.Executable + "#!",
	})
	started, asked := w.standby.started.Load(), len(w.hub.Requests())
	must.Do(t, w.fetch(commit))
	must.Do(t, w.fetch(commit))
	must.Do(t, w.FetchCommit(t.Context(), w.remote, commit, Base))
	must.Equal(t, "the job file", string(must.Get(w.Files(t.Context(), commit)(jobfile.Name, units.KiB))), "jobs")
	must.Equal(t, "the pack", w.objects(commit), w.theirs(commit))
	must.Equal(t, "gits started", w.standby.started.Load()-started, 0)
	must.Equal(t, "requests", fmt.Sprint(w.hub.Requests()[asked:]), "[POST /acme/app.git/git-upload-pack]")

	must.Equal(t, "as git sees it", w.inspect("git fsck --no-dangling 2>&1 | grep -v ^notice || true; git rev-list refs/firebreak/base"), commit)
	must.Equal(t, "packs with the large file", w.inspect("find objects/pack -name '*.pack' -size +50k | wc -l"), "1")
	must.Equal(t, "files that git does not own", w.inspect("find . ! -uid $(stat -c %u .)"), "")
	w.stop()
	w.hub.Close()
	must.Equal(t, "processes left", fmt.Sprint(inventory.Descendants()), "[]")
}

func TestWholeHistoriesStayWhole(t *testing.T) {
	w := newWarm(t, files{"a": "1"})
	// A commit from before the history came is cut off from its parent, which the server must be told.
	hidden := w.push(w.base, files{"hidden": "1"})
	cut := w.push(hidden, files{"a": "2"})
	must.Do(t, w.fetch(cut))
	must.Do(t, w.FetchHistory(t.Context(), w.remote, w.base))
	sibling := w.push(w.push(hidden, files{"hidden": "1", "a": "3"}), files{"hidden": "1", "a": "4"})
	must.Do(t, w.fetch(sibling))
	must.Equal(t, "history", w.inspect("git rev-list --objects "+sibling+" >/dev/null; git rev-list --count "+sibling), "5")

	asked := len(w.hub.Requests())
	must.Do(t, w.FetchHistory(t.Context(), w.remote, w.base, sibling, w.base))
	must.Equal(t, "requests for what is here", len(w.hub.Requests()), asked)
	must.Do(t, w.FetchHistory(t.Context(), w.remote, w.base, cut))
	must.Equal(t, "the history that was cut", w.inspect("test ! -e shallow; git rev-list --count "+cut), "4")
	absent := w.push(cut, nil)
	must.Do(t, w.FetchHistory(t.Context(), w.remote, w.base, absent))
	must.Equal(t, "that of a new commit", w.inspect("git rev-list --count "+absent), "5")
}

func TestTips(t *testing.T) {
	w := newWarm(t, files{"a": "1"})
	must.Get(w.repo.Commit("refs/heads/main-too", w.base, nil))
	must.Get(w.repo.Git("tag", "-am", "A tag", "v1", w.base))
	must.Equal(t, "tips", fmt.Sprint(w.Tips(t.Context(), w.remote, "refs/heads/main", "refs/heads/mai", "refs/tags/v1")),
		fmt.Sprintf("map[refs/heads/mai: refs/heads/main:%s refs/tags/v1:%[1]s]", w.base))
	must.Equal(t, "an odd name", w.Tips(t.Context(), w.remote, "refs/heads/main\n") == nil, true)
	must.Equal(t, "a refused token", w.Tips(t.Context(), Remote{w.remote.URL, "other"}, "refs/heads/main") == nil, true)
	must.Fail(t, w.fetch(must.Get(w.repo.Git("rev-parse", "v1"))), "is not a commit")
}

func TestTheShortWayKeepsTheLimits(t *testing.T) {
	w := newWarm(t, files{"a": "1"})
	asked := len(w.hub.Requests())
	must.Fail(t, w.fetch(w.push(w.base, files{"noise": noise(2 * units.MiB)})), "1MiB (limits.source)")
	w.Prepare(t.Context())
	gits(t, 2)
	// The git that waits was started while there was room.
	w.KeepFree = 1 << 60
	commit := w.push(w.base, files{"a": "2"})
	must.Fail(t, w.fetch(commit), "limits.free_disk")
	must.Equal(t, "requests", len(w.hub.Requests())-asked, 2)
	must.Equal(t, "leftovers", w.inspect("find . -name 'tmp_*'"), "")
	w.KeepFree = 0
	must.Do(t, w.fetch(commit))
	w.Limit = 100
	must.Fail(t, w.Pack(t.Context(), Want{Commit: commit}, io.Discard), "limits.source")
}

func TestGitTakesOverWhenTheShortWayFails(t *testing.T) {
	w := newWarm(t, files{"a": "1"})
	outside := must.Write(t, t.TempDir()+"/outside", "")
	var followed atomic.Bool
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { followed.Store(true) }))
	defer elsewhere.Close()
	once := func(fault fakegithub.Fault) func() {
		return func() {
			w.hub.SetFault(func(*http.Request) (f fakegithub.Fault) { f, fault = fault, f; return f })
		}
	}
	for why, spoil := range map[string]func(){
		"answered 307":       once(fakegithub.Fault{Status: 307, Header: http.Header{"Location": {elsewhere.URL}}}),
		"protocol version 2": once(fakegithub.Fault{Status: 200, Body: "<html>"}),
		"said: no":           once(fakegithub.Fault{Status: 200, Body: "000aERR no"}),
		"git index-pack":     once(fakegithub.Fault{Status: 200, Body: "000dpackfile\n0009\x01PACK0000"}),
		"exists":             func() { must.Do(t, os.Symlink(outside, w.dir+"/refs/firebreak/head.lock")) },
	} {
		var warned error
		w.Warn = func(err error) { warned = err }
		w.Prepare(t.Context())
		spoil()
		commit := w.push(w.base, files{"a": why})
		must.Do(t, w.fetch(commit))
		must.Fail(t, warned, why)
		must.Equal(t, "the pack", w.objects(commit), w.theirs(commit))
	}
	must.Equal(t, "a redirect was followed", followed.Load(), false)
	must.Equal(t, "written through a link", string(must.Get(os.ReadFile(outside))), "")

	w.Prepare(t.Context())
	for _, p := range gits(t, 2) {
		must.Do(t, syscall.Kill(p.PID, syscall.SIGKILL))
	}
	must.Do(t, w.fetch(w.push(w.base, files{"a": "after a kill"})))
	w.Prepare(t.Context())
	gits(t, 2)
	must.Do(t, os.RemoveAll(w.dir))
	must.Do(t, w.fetch(w.base))
	must.Equal(t, "the pack from a mirror that was made anew", w.objects(w.base), w.theirs(w.base))
}

func TestWhatGitPutInPlaceOfShallowIsNotRead(t *testing.T) {
	outside := must.Write(t, t.TempDir()+"/outside", strings.Repeat("a", 40)+"\n")
	for why, put := range map[string]func(path string) error{
		"escapes":    func(path string) error { return os.Symlink(outside, path) },
		"no regular": func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"damaged":    func(path string) error { return os.WriteFile(path, []byte("done\n"), 0o600) },
		"too large":  func(path string) error { return os.Truncate(must.Write(t, path, ""), int64(maxShallow)+1) },
	} {
		root := must.Get(os.OpenRoot(t.TempDir()))
		must.Do(t, put(filepath.Join(root.Name(), "shallow")))
		_, err := readShallow(root)
		must.Fail(t, err, why)
		must.Do(t, root.Close())
	}
}

func TestA21LargeAndOddObjectsAreLeftToGit(t *testing.T) {
	w := newWarm(t, files{"a": "1"})
	many := files{jobfile.Name: "jobs"}
	for i := range maxSmallObjects {
		many[fmt.Sprint("d/", i)] = fmt.Sprint(i)
	}
	for _, content := range []files{many, {jobfile.Name: "jobs" + strings.Repeat("#", int(readBudget))}} {
		commit := w.push(w.base, content)
		must.Do(t, w.fetch(commit))
		must.Equal(t, "held in memory", w.read(t.Context(), func(r *reader) error { _, err := r.smallPack(commit); return err }), errOverBudget)
		must.Equal(t, "the job file", string(must.Get(w.Files(t.Context(), commit)(jobfile.Name, 4))), "jobs")
		must.Equal(t, "the pack", w.objects(commit), w.theirs(commit))
	}

	// What is remembered from one commit counts against the next one's budget.
	half := files{"folder/a": noise(readBudget * 2 / 3)}
	for _, want := range []error{nil, errOverBudget} {
		commit := w.push(w.base, half)
		must.Do(t, w.fetch(commit))
		must.Equal(t, "a growing commit", w.read(t.Context(), func(r *reader) error { _, err := r.smallPack(commit); return err }), want)
		half["b"] = noise(readBudget * 2 / 3)
	}

	// A tree that calls another commit's tree a file.
	id := w.inspect(`printf '100644 f\0' >entry; git rev-parse ` + w.base + `^{tree} | tr a-f A-F | basenc -d --base16 >>entry
		git commit-tree -m odd $(git hash-object -w -t tree --literally entry); rm entry; chmod -R a+rX objects`)
	must.Equal(t, "an entry of the wrong type", w.read(t.Context(), func(r *reader) error { _, err := r.smallPack(id); return err }), errOddObject)
	_, err := w.Files(t.Context(), w.base+"\n"+w.base)(jobfile.Name, 4)
	must.Fail(t, err, "not a commit's id")
}

func TestSmallPacksAreMergedAndNoCommitIsLost(t *testing.T) {
	w := newWarm(t, files{"large": noise(100 * units.KiB)})
	first := w.inspect("ls objects/pack/*.pack")
	commits, objects := []string{w.base}, "git cat-file --batch-all-objects --batch-check"
	for i := range maxSmallPacks {
		commits = append(commits, w.push(w.push(w.base, nil), files{"a": fmt.Sprint(i)}))
		w.Prepare(t.Context())
		must.Do(t, w.fetch(commits[i+1]))
	}
	before := w.inspect(objects)
	w.Prepare(t.Context())
	packs := strings.Fields(w.inspect("ls objects/pack/*.pack"))
	must.Equal(t, "the large pack stays, and one other", len(packs) == 2 && slices.Contains(packs, first), true)
	must.Equal(t, "objects", w.inspect(objects), before)
	must.Equal(t, "a pack", w.objects(commits[1]), w.theirs(commits[1]))
	slices.Sort(commits)
	must.Equal(t, "where histories end", w.inspect("git fsck >/dev/null 2>&1; cat shallow"), strings.Join(commits, "\n"))
}

func TestOnlySoManyGitsWait(t *testing.T) {
	w := newWarm(t, files{"a": "1"})
	for i := range int64(maxIdle/2 + 2) {
		m := w.Of(i)
		must.Do(t, m.makeFit(t.Context()))
		m.Prepare(t.Context())
		m.Prepare(t.Context())
	}
	gits(t, maxIdle)
}

func TestJobsShareAPackAndNoneWaitsForAnothersGuest(t *testing.T) {
	for size, wantMade := range map[units.Size]int32{maxSharedSize: 1, maxSharedSize + 1: 3} {
		synctest.Test(t, func(t *testing.T) {
			var packs sharedPacks
			var made atomic.Int32
			write := func(dir string, w io.Writer) error {
				return packs.write(t.Context(), dir, Want{Commit: "c"}, w, func(w io.Writer) error {
					made.Add(1)
					_, err := w.Write(bytes.Repeat([]byte(dir), int(size)))
					return err
				})
			}
			whole := func(dir string) {
				var got bytes.Buffer
				must.Do(t, write(dir, &got))
				must.Equal(t, "bytes", bytes.Count(got.Bytes(), []byte(dir)), int(size))
			}
			stuck, to := io.Pipe()
			defer stuck.Close()
			go func() { _ = write("a", to) }()
			synctest.Wait()
			whole("a")
			whole("a")
			must.Equal(t, "packs made", made.Load(), wantMade)
			whole("b")
			time.Sleep(2 * sharedTime)
			synctest.Wait()
			must.Equal(t, "packs kept", len(packs.recent), 0)
		})
	}
}

func TestAReplyThatStallsIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		c := &counter{r: rand.Reader}
		go c.watch(ctx, cancel)
		for _, rate := range []int64{2 * leastRate, leastRate / 2} {
			must.Do(t, ctx.Err())
			for range 3 * stallTime / time.Second {
				must.Get(io.CopyN(io.Discard, c, rate))
				time.Sleep(time.Second)
			}
		}
		must.Equal(t, "the end", context.Cause(ctx), errStalled)
	})
}

func TestRepliesAreBoundedAndWhole(t *testing.T) {
	id := strings.Repeat("a", 40)
	for reply, why := range map[string]string{
		"000dpackfile\n0009\x01PACK":                              "protocol",
		"0035shallow " + strings.Repeat("b", 40) + "\n":           "protocol",
		"000dpackfile\n0009\x03\x1b[2J":                           "the server said",
		"000dpackfile\n" + strings.Repeat("0005\x01", 2<<20):      "besides the pack",
		strings.Repeat("0001", 3<<20) + "000dpackfile\n" + "0000": "besides the pack",
	} {
		_, err := newPackets(strings.NewReader(reply)).pack(id, io.Discard)
		must.Fail(t, err, why)
		must.Lack(t, err.Error(), "\x1b")
	}
}

func FuzzReplies(f *testing.F) {
	id := strings.Repeat("a", 40)
	f.Add([]byte("0011shallow-info\n0035shallow " + id + "\n0001000dpackfile\n0006\x02.0009\x01PACK0000"))
	f.Add(append(appendPacket(nil, id+" refs/heads/main peeled:"+id), flushPacket...))
	f.Fuzz(func(t *testing.T, reply []byte) {
		var pack bytes.Buffer
		if _, err := newPackets(bytes.NewReader(reply)).pack(id, &pack); pack.Len() > len(reply) || (err == nil && !bytes.Contains(reply, []byte(flushPacket))) {
			t.Errorf("%d bytes were taken for a pack", pack.Len())
		}
		tips, err := newPackets(bytes.NewReader(reply)).refs([]string{"refs/heads/main"})
		if tip := tips["refs/heads/main"]; err == nil && (len(tips) != 1 || (tip != "" && !isID(tip))) {
			t.Errorf("the tips are %q", tips)
		}
	})
}

func FuzzObjects(f *testing.F) {
	id := strings.Repeat("a", 40)
	f.Add([]byte(id + " tree 29\n100644 f\x00" + id[:20] + "\n"))
	f.Add([]byte(id + " tree 28\n100644 f\x00" + id[:19] + "\n"))
	f.Add([]byte(id + " blob 999999999999\n"))
	f.Fuzz(func(t *testing.T, answer []byte) {
		budget := units.KiB
		o, err := readObject(bufio.NewReader(bytes.NewReader(answer)), &budget)
		must.Equal(t, "within the budget", budget >= 0 && len(o.data) <= int(units.KiB), true)
		entries, odd := o.entries()
		if errors.Join(err, odd) != nil {
			return
		}
		size := 0
		for _, e := range entries {
			must.Equal(t, "an id", isID(e.id), true)
			size += len(e.mode) + len(e.name) + 2 + len(e.id)/2
		}
		must.Equal(t, "bytes accounted for", size, len(o.data))
	})
}
