package source

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/confine"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func needLandlock(t *testing.T) {
	if err := confine.Check(); err != nil {
		t.Skip(err)
	}
}

// prying returns a state folder with a key beside the mirrors, and what a stand-in for git reads there.
func prying(t *testing.T) (c *config.Config, read func() (string, error)) {
	c = config.Default()
	c.StateDir = must.Get(os.MkdirTemp("", "firebreak-"))
	programs := must.Get(os.MkdirTemp("", "firebreak-"))
	t.Cleanup(func() { _, _ = os.RemoveAll(c.StateDir), os.RemoveAll(programs) })
	must.Write(t, c.StateDir+"/app.pem", "the key\n")
	must.Write(t, c.StateDir+"/mirrors/1.git/HEAD", "its own\n")
	must.Write(t, c.StateDir+"/mirrors/2.git/HEAD", "another mirror\n")
	must.Write(t, programs+"/bin/git", "#!/bin/sh\nid -u\ncat HEAD ../2.git/HEAD ../../app.pem\nexit 0\n")
	shell(t, programs, "chmod -R a+rx .", nil)
	t.Setenv("PATH", programs+"/bin:"+os.Getenv("PATH"))
	return c, func() (string, error) {
		var out strings.Builder
		err := MirrorsOf(c).Of(1).git(t.Context(), call{args: []string{"pry"}}, &out)
		return out.String(), err
	}
}

func TestWithoutRootGitReadsOnlyItsMirror(t *testing.T) {
	if needLandlock(t); !must.Unprivileged(t) {
		return
	}
	c, read := prying(t)
	var warnings []error
	warn := func(err error) { warnings = append(warnings, err) }
	must.Do(t, Guard(c, warn))
	must.Equal(t, "dumpable", must.Get(unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)), 0)
	for _, c.AllowUnconfinedGit = range []bool{true, false} {
		must.Contain(t, must.Get(read()), "its own")
		must.Lack(t, must.Get(read()), "the key", "another mirror")
	}

	kernelConfines = func() error { return errors.New("no Landlock") }
	defer func() { kernelConfines = confine.Check }()
	must.Fail(t, Guard(c, warn), "git.allow_unconfined")
	_, err := read()
	must.Fail(t, err, "git.allow_unconfined")
	must.Equal(t, "warnings", len(warnings), 0)

	c.AllowUnconfinedGit = true
	must.Do(t, Guard(c, warn))
	must.Fail(t, errors.Join(warnings...), "git is not confined")
	must.Contain(t, must.Get(read()), "the key", "another mirror")
}

func TestRootRunsGitAsTheMirrorsOwner(t *testing.T) {
	needLandlock(t)
	must.BeRoot(t)
	c, read := prying(t)
	shell(t, c.StateDir, "chown -R 1899999999 . && chmod -R go= .", nil)
	must.Equal(t, "what it read", must.Get(read()), "1899999999\nits own\n")
}

func TestWithoutRootGitStillFetchesAndPacks(t *testing.T) {
	if needLandlock(t); !must.Unprivileged(t) {
		return
	}
	must.Do(t, Guard(config.Default(), nil))
	_, repo, mirror, remote := newMirror(t)
	mirror.Warn = func(err error) { t.Error(err) }
	defer mirror.Keep()()
	remote.URL = strings.Replace(remote.URL, "127.0.0.1", "localhost", 1)
	tip := must.Get(repo.Commit("refs/heads/main", "", fakegithub.Files{"a": "first"}))
	must.Equal(t, "tip", must.Get(mirror.FetchRef(t.Context(), remote, "refs/heads/main", DefaultBranch)), tip)
	mirror.Prepare(t.Context())
	head := must.Get(repo.Push(1, tip, fakegithub.Files{"b": "second"})).HeadSHA
	must.Do(t, mirror.FetchCommit(t.Context(), remote, head, Head))
	must.Do(t, mirror.FetchHistory(t.Context(), remote, tip, head))
	var pack bytes.Buffer
	must.Do(t, mirror.Pack(t.Context(), Want{Commit: head, Merge: tip}, &pack))
	must.Contain(t, shell(t, t.TempDir(), "git init -q --bare; git index-pack --stdin; git cat-file --batch-all-objects --batch", &pack), "second")
}
