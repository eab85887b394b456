package agent

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// maxNamed bounds the files that one message names.
const maxNamed = 20

// trustEveryCheckout is needed because steps may run as different users, and git distrusts a checkout that is another's.
func trustEveryCheckout() {
	_ = appendFile("/etc/gitconfig", "\n[safe]\n\tdirectory = *\n") // the image need not have git at all
}

// checkOut makes the workspace a clone, from the pack that the host sends.
func (a *agent) checkOut(o guest.Objects, pack io.Reader) error {
	r := repository{agent: a, dir: guest.Workspace}
	if err := r.create(o.Commit, o.Origin); err != nil {
		return err
	}
	if err := r.pipe(pack, io.Discard, "index-pack", "--stdin"); err != nil {
		return err
	}
	if err := r.arrangeHistory(o); err != nil {
		return err
	}
	if o.IndexOnly {
		_, err := r.git("read-tree", "HEAD")
		return err
	}
	if err := r.fillWorkTree(); err != nil {
		return blame(guest.BlameCheckout, "the commit cannot be checked out: %w", err)
	}
	if o.Submodules || o.LFS {
		a.trustInTools()
	}
	return r.complete(o.Origin, o.Checkout)
}

func (r repository) fillWorkTree() error {
	_, err := r.git("read-tree", "--reset", "-u", "HEAD")
	return err
}

// arrangeHistory makes the merge, if there is one, and tells git where the history ends.
func (r repository) arrangeHistory(o guest.Objects) (err error) {
	merging := o.Merge != "" && o.Merge != o.Commit
	shallow := []string{o.Commit}
	if merging || (o.Depth != 0 && o.Depth != 1) {
		var commits map[string]commit
		if commits, err = r.commits(); err != nil {
			return err
		}
		var grafts string
		if shallow, grafts = edge(commits); merging {
			err = r.merge(o.Commit, o.Merge, max(commits[o.Commit].time, commits[o.Merge].time), grafts)
		}
	}
	if err != nil || len(shallow) == 0 {
		return err
	}
	return os.WriteFile(r.file("shallow"), []byte(strings.Join(shallow, "\n")+"\n"), 0o644)
}

type commit struct {
	time    int64
	parents []string
}

// commits returns all that the pack held.
func (r repository) commits() (map[string]commit, error) {
	// The list of all objects can be larger than the VM's memory.
	list, err := os.Create(r.file("all-objects"))
	if err != nil {
		return nil, err
	}
	defer func() { _, _ = list.Close(), os.Remove(list.Name()) }()
	err = r.pipe(strings.NewReader(""), list, "cat-file", "--batch-all-objects", "--unordered", "--buffer", "--batch-check=%(objecttype) %(objectname)")
	if _, seekErr := list.Seek(0, io.SeekStart); err != nil || seekErr != nil {
		return nil, errors.Join(err, seekErr)
	}
	var ids, out strings.Builder
	for lines := bufio.NewScanner(list); lines.Scan(); {
		if id, ok := strings.CutPrefix(lines.Text(), "commit "); ok {
			ids.WriteString(id + "\n")
		}
	}
	err = r.pipe(strings.NewReader(ids.String()), &out, "rev-list", "--no-walk=unsorted", "--timestamp", "--parents", "--stdin")
	commits := map[string]commit{}
	for line := range strings.Lines(out.String()) {
		if fields := strings.Fields(line); len(fields) >= 2 {
			time, _ := strconv.ParseInt(fields[0], 10, 64)
			commits[fields[1]] = commit{time, fields[2:]}
		}
	}
	return commits, err
}

// edge returns the commits that lack a parent, and a graft file that gives each the parents that it does have.
func edge(commits map[string]commit) (shallow []string, grafts string) {
	var file strings.Builder
	for id, c := range commits {
		present := slices.DeleteFunc(slices.Clone(c.parents), func(p string) bool { _, ok := commits[p]; return !ok })
		if len(present) < len(c.parents) {
			shallow = append(shallow, id)
			file.WriteString(strings.Join(append([]string{id}, present...), " ") + "\n")
		}
	}
	slices.Sort(shallow)
	return shallow, file.String()
}

// merge makes HEAD a merge of head into base. Its id depends on those two alone.
// It goes by grafts, because a shallow commit has no parents at all, and one of them may lead to the merge base.
func (r repository) merge(head, base string, time int64, grafts string) error {
	file := r.file("merge-grafts")
	if err := os.WriteFile(file, []byte(grafts), 0o644); err != nil {
		return err
	}
	defer os.Remove(file)
	r = r.with("GIT_GRAFT_FILE=" + file)
	out, err := r.git("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", base, head)
	fields := strings.Split(strings.TrimRight(out, "\x00"), "\x00")
	var failed *gitError
	switch {
	case errors.As(err, &failed) && failed.status == 1 && out != "":
		return blame(guest.BlameConflict, "the commit conflicts with its base %.12s in %s; merge or rebase, and push again", base, some(fields[1:]))
	case failed != nil && strings.Contains(failed.said, "unrelated histories"):
		return blame(guest.BlameConflict, "the commit has no history in common with its base %.12s; rebase it, and push again", base)
	case err != nil:
		return err
	}
	for _, role := range []string{"GIT_AUTHOR", "GIT_COMMITTER"} {
		r = r.with(role+"_NAME=Firebreak", role+"_EMAIL=merge@firebreak.invalid", fmt.Sprintf("%s_DATE=@%d +0000", role, time))
	}
	merged, err := r.git("commit-tree", "-p", base, "-p", head, "-m", "Merge "+head+" into "+base, fields[0])
	if err != nil {
		return err
	}
	return r.setHead(merged)
}

// some lists the first few of many files.
func some(files []string) string {
	switch {
	case len(files) == 0:
		return "how folders were renamed"
	case len(files) > maxNamed:
		return fmt.Sprintf("%s and %d more", strings.Join(files[:maxNamed], ", "), len(files)-maxNamed)
	default:
		return strings.Join(files, ", ")
	}
}
