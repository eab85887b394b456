package source

import (
	"bytes"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// Each commit is tagged with its name. left and right have merged each other, and so have two merge bases.
const graph = `git init -q; c() { n=$1; shift; git tag $n $(git commit-tree -m $n $(for p; do echo -p $p; done) $(echo "100644 blob $(echo secret-$n | git hash-object -w --stdin)	f" | git mktree)); }
	c root; c old root; c side old; c fork old; c h1 fork; c head h1; c m fork side; c base m; c other base; c alone
	c x fork; c y fork; c left x y; c right y x`

func TestPackHoldsWhatIsWantedAndNoMore(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, graph, nil)
	git := history(func(stdin string, stdout io.Writer, args ...string) error {
		cmd := exec.CommandContext(t.Context(), "git", args...)
		cmd.Dir, cmd.Stdin = dir, strings.NewReader(stdin)
		return runGit(cmd, args[0], stdout, cmd.Run)
	})
	id := func(name string) string {
		return strings.TrimSpace(shell(t, dir, "test -z '"+name+"' || git rev-parse refs/tags/"+name, nil))
	}
	for want, commits := range map[Want]string{
		{"head", "", 0}:                      "head",
		{"head", "", 3}:                      "fork h1 head",
		{"base", "", 3}:                      "base fork m side",
		{"head", "", 99}:                     "fork h1 head old root",
		{"head", "base", 0}:                  "base fork h1 head m",
		{"head", "base", 4}:                  "base fork h1 head m old side",
		{"head", "base", jobfile.AllHistory}: "base fork h1 head m old root side",
		{"alone", "base", 0}:                 "alone base",
		{"left", "right", 0}:                 "fork left right x y",
		{"base", "base", 0}:                  "base",
	} {
		var pack bytes.Buffer
		must.Do(t, git.pack(Want{id(want.Commit), id(want.Merge), want.Depth}, &pack))
		got := strings.Fields(shell(t, t.TempDir(), "git init -q --bare; git index-pack --stdin >/dev/null; git cat-file --batch-all-objects --batch | sed -n s/^secret-//p", &pack))
		slices.Sort(got)
		must.Equal(t, "files for "+want.Commit+" "+want.Merge, strings.Join(got, " "), commits)
	}
	must.Fail(t, git.pack(Want{Commit: id("head"), Merge: "--all"}, io.Discard), "not a commit's id")
	must.Fail(t, git.pack(Want{Commit: id("head"), Merge: strings.Repeat("1", 40)}, io.Discard), "git merge-base")
}
