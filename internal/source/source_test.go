package source

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

const gitUID = 1_900_000_000

func newMirror(t *testing.T) (*fakegithub.Server, *fakegithub.Repository, Mirror, Remote) {
	hub := must.Get(fakegithub.Start(t.TempDir()))
	t.Cleanup(hub.Close)
	repo := must.Get(hub.AddRepository("acme/app"))
	app := must.Get(github.NewApp(must.Get(config.Load(must.Write(t, t.TempDir()+"/c.yml", hub.Config()))).GitHub, uplink.Route{}))
	url, token, err := app.Source(t.Context(), github.Repository{Installation: fakegithub.InstallationID, ID: repo.ID, FullName: repo.FullName})
	must.Do(t, err)
	return hub, repo, (&Mirrors{Dir: t.TempDir(), UID: gitUID, Limit: units.MiB}).Of(repo.ID), Remote{url, token}
}

func shell(t *testing.T, dir, script string, stdin io.Reader) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Stdin = dir, stdin
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "EMAIL=test@example.test", "GIT_AUTHOR_NAME=Test", "GIT_COMMITTER_NAME=Test"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

func TestA21HostileRepositoryStaysObjects(t *testing.T) {
	hub, repo, mirror, remote := newMirror(t)
	parent := must.Get(repo.Commit("refs/heads/main", "", fakegithub.Files{"removed-secret": "history"}))
	pr := must.Get(repo.Push(1, parent, fakegithub.Files{
		jobfile.Name: fakegithub.Symlink + "/etc/passwd", jobfile.AltName: "jobs: {}",
		".gitattributes": "* filter=hostile diff=hostile\n", "hooks/post-checkout": fakegithub.Executable + "#!/bin/sh\n",
		".gitmodules": "[submodule \"sub\"]\n\tpath = sub\n\turl = " + hub.URL + "/other/repo.git\n", "sub": fakegithub.Submodule + strings.Repeat("1", 40),
	}))
	var processes []inventory.Process
	hub.SetFault(func(*http.Request) fakegithub.Fault {
		processes = append(processes, inventory.Descendants()...)
		return fakegithub.Fault{}
	})
	must.Equal(t, "tip", must.Get(mirror.FetchRef(t.Context(), remote, "refs/heads/main", DefaultBranch)), parent)
	must.Do(t, mirror.FetchCommit(t.Context(), remote, pr.HeadSHA, Head))
	hub.SetFault(nil)

	must.Do(t, filepath.WalkDir(mirror.Dir, func(path string, d fs.DirEntry, err error) error {
		must.Lack(t, path, "firebreak.y", "gitmodules", "hooks", "index", "sub")
		if content, _ := os.ReadFile(path); d.Type() == fs.ModeSymlink || bytes.Contains(content, []byte(remote.Token)) {
			t.Errorf("%s is a link or holds the token", path)
		}
		return err
	}))
	must.Lack(t, fmt.Sprint(hub.Requests()), "other/repo")
	must.Lack(t, fmt.Sprint(processes), remote.Token, "refs/heads/main")
	if os.Geteuid() == 0 {
		must.Equal(t, "git fetched as its own user", slices.ContainsFunc(processes, func(p inventory.Process) bool {
			return p.UID == gitUID && strings.Contains(p.Command, " fetch ")
		}), true)
	}

	read := mirror.Files(t.Context(), pr.HeadSHA)
	for name, want := range map[string]error{jobfile.Name: jobfile.ErrNotRegular, "hooks": jobfile.ErrNotRegular, "sub": jobfile.ErrNotRegular, "none": fs.ErrNotExist} {
		_, err := read(name, units.KiB)
		must.Equal(t, name, errors.Is(err, want), true)
	}
	must.Equal(t, "a bounded read", string(must.Get(read(jobfile.AltName, 4))), "jobs")

	// The guest gets this commit, and nothing of the other one that the mirror holds.
	var pack bytes.Buffer
	must.Do(t, mirror.Pack(t.Context(), Want{Commit: pr.HeadSHA}, &pack))
	objects := shell(t, t.TempDir(), "git init -q --bare; git index-pack --stdin; git cat-file --batch-all-objects --batch", &pack)
	must.Contain(t, objects, pr.HeadSHA+" commit", "filter=hostile")
	must.Lack(t, objects, parent+" commit", "history")
}

func TestFetchRefusesOddNamesAndOutlivesAKilledGit(t *testing.T) {
	_, repo, mirror, remote := newMirror(t)
	tip := must.Get(repo.Commit("refs/heads/-x'$(id)", "", fakegithub.Files{"a": "a"}))
	must.Equal(t, "tip", must.Get(mirror.FetchRef(t.Context(), remote, "refs/heads/-x'$(id)", DefaultBranch)), tip)
	_, err := mirror.FetchRef(t.Context(), remote, "refs/heads/main:refs/x\n+refs/*", DefaultBranch)
	must.Fail(t, err, "not a ref's name")
	must.Fail(t, mirror.FetchCommit(t.Context(), remote, "--upload-pack=x", Head), "not a commit's id")
	must.Fail(t, mirror.FetchCommit(t.Context(), remote, strings.Repeat("2", 40), Head), "git fetch")

	must.Write(t, mirror.dir+"/shallow.lock", "")
	must.Do(t, mirror.FetchCommit(t.Context(), remote, must.Get(repo.Push(1, tip, fakegithub.Files{"b": "b"})).HeadSHA, Head))
}

func archived(t *testing.T, dir string) string {
	t.Helper()
	var archive bytes.Buffer
	must.Do(t, must.Get(OpenCheckout(t.Context(), dir, units.MiB)).Files(t.Context(), &archive))
	var entries []string
	for r := tar.NewReader(&archive); ; {
		h, err := r.Next()
		if err != nil {
			slices.Sort(entries)
			return strings.Join(entries, " ")
		}
		entries = append(entries, h.Name+"="+h.Linkname+strings.TrimSpace(string(must.Get(io.ReadAll(r)))))
	}
}

func TestCheckoutHasTrackedAndUnignoredFiles(t *testing.T) {
	dir := t.TempDir()
	must.Write(t, dir+"/private/file", "secret")
	shell(t, dir, `git init -q repo; cd repo; mkdir moved src build
		echo old >edited; echo x >deleted; echo x >moved/file; echo s >src/s; echo t >tracked.log; git add .; git commit -qm first
		echo new >edited; rm -r deleted moved; ln -s ../private moved; echo n >'new
line'; echo x >ignored.log; echo b >build/b; printf '*.log\nbuild\n.gitignore\n' >.gitignore
		git init -q nested; echo y >nested/y
		git config core.fsmonitor 'touch ../ran; false'`, nil)
	must.Equal(t, "the repository", archived(t, dir+"/repo"), "edited=new moved=../private nested/y=y new\nline=n src/s=s tracked.log=t")
	must.Equal(t, "a folder of it", archived(t, dir+"/repo/src"), "s=s")
	must.Equal(t, "an ignored folder of it", archived(t, dir+"/repo/build"), "b=b")
	_, err := os.Stat(dir + "/ran")
	must.Equal(t, "the repository's own settings ran nothing", errors.Is(err, fs.ErrNotExist), true)
}

func TestPlainFolder(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "echo .env >.gitignore; echo secret >.env; echo a >a", nil)
	must.Equal(t, "files", archived(t, dir), ".gitignore=.env a=a")
	must.Fail(t, must.Get(OpenCheckout(t.Context(), dir, units.KiB)).Files(t.Context(), io.Discard), "limits.source")

	t.Setenv("HOME", dir)
	_, err := OpenCheckout(t.Context(), dir, units.MiB)
	must.Fail(t, err, "keys included")
	_, err = OpenCheckout(t.Context(), dir+"/a", units.MiB)
	must.Fail(t, err, "not a folder")
}

func TestOnlyARefusalIsPutDownToTheToken(t *testing.T) {
	hub, repo, mirror, remote := newMirror(t)
	commit := must.Get(repo.Commit("refs/heads/main", "", fakegithub.Files{"a": "b"}))
	for status, refused := range map[int]bool{401: true, 403: true, 404: true, 429: false, 500: false} {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			hub.SetFault(func(r *http.Request) (f fakegithub.Fault) {
				if r.Method == method {
					f.Status = status
				}
				return f
			})
			err := mirror.FetchCommit(t.Context(), remote, commit, Head)
			must.Equal(t, fmt.Sprint(status, " to ", method, ": ", err), err != nil && errors.Is(err, ErrTokenRefused) == refused, true)
		}
	}
	hub.SetFault(nil)
	err := mirror.FetchCommit(t.Context(), remote, strings.Repeat("1", 40), Head)
	must.Equal(t, fmt.Sprint("a missing commit: ", err), err != nil && !errors.Is(err, ErrTokenRefused), true)
}
