package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// maxCommits bounds the memory that choosing a part of a history takes.
	maxCommits = 1 << 20
	// maxBaseSearches bounds the work on a history of merges that cross. Past it, all of the history is sent.
	maxBaseSearches = 32
)

// Want says which objects a job gets.
type Want struct {
	Commit string
	// Merge, if set, is the commit that the guest will merge Commit into.
	Merge string
	// Depth counts commits from each of the two, as "git clone --depth" does. Zero is one, and jobfile.AllHistory is all.
	Depth int
}

// WantOf returns what a job of this commit needs.
func WantOf(commit string, spec jobfile.Spec) Want {
	return Want{Commit: commit, Merge: spec.Merge, Depth: spec.Work.Checkout.Depth}
}

// History returns the commits whose whole histories the mirror must have, if any.
func (w Want) History() []string {
	switch {
	case w.Merge != "":
		return []string{w.Commit, w.Merge}
	case w.Depth != 0 && w.Depth != 1:
		return []string{w.Commit}
	default:
		return nil
	}
}

// Pack writes the objects that are wanted, and nothing else that the mirror holds.
// For a merge or a depth, the mirror must have the whole history of each commit.
func (m Mirror) Pack(ctx context.Context, want Want, w io.Writer) error {
	defer m.hold()()
	w = &limitWriter{w: w, limit: m.Limit}
	if !m.standby.isKeeping() {
		return m.makePack(ctx, want, w)
	}
	return m.packs.write(ctx, m.dir, want, w, func(w io.Writer) error { return m.makePack(ctx, want, w) })
}

func (m Mirror) makePack(ctx context.Context, want Want, w io.Writer) error {
	alone := want.History() == nil && isID(want.Commit)
	if alone && !m.large.Load() {
		var pack []byte
		err := m.read(ctx, func(r *reader) (err error) {
			pack, err = r.smallPack(want.Commit)
			return err
		})
		if err == nil {
			_, err = w.Write(pack)
			return err
		}
		m.large.Store(errors.Is(err, errOverBudget))
	}
	git := history(func(stdin string, stdout io.Writer, args ...string) error {
		if alone {
			return m.packAlone(ctx, stdin, stdout)
		}
		return m.git(ctx, call{args: args, stdin: stdin}, stdout)
	})
	return git.pack(want, w)
}

func (m Mirror) packAlone(ctx context.Context, revisions string, w io.Writer) error {
	git, err := m.take(packing, 0)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, git.kill)()
	_, _ = io.WriteString(git.in, revisions) // if this fails, git says why
	_ = git.in.Close()
	size, err := io.Copy(w, git.out)
	if err != nil {
		_ = git.stop()
		return err
	}
	// One large commit must not slow down a small repository for good.
	if units.Size(size) < readBudget/32 {
		m.large.Store(false)
	}
	return git.wait()
}

var packObjects = []string{"pack-objects", "--quiet", "--revs", "--stdout", "--delta-base-offset"}

// Has reports whether the mirror holds a commit.
func (m Mirror) Has(ctx context.Context, commit string) bool {
	defer m.hold()()
	return isID(commit) && m.git(ctx, call{args: []string{"cat-file", "-e", commit + "^{commit}"}}, io.Discard) == nil
}

// history runs git in one repository.
type history func(stdin string, stdout io.Writer, args ...string) error

type commitSet map[string]bool

var errTangled = errors.New("too many merge bases")

func (git history) pack(want Want, w io.Writer) error {
	tips := []string{want.Commit}
	if want.Merge != "" {
		tips = append(tips, want.Merge)
	}
	for _, tip := range tips {
		if !isID(tip) {
			return fmt.Errorf("%q is not a commit's id", tip)
		}
	}
	revisions, err := git.revisions(tips, want.Depth)
	if err != nil {
		return err
	}
	return git(revisions, w, packObjects...)
}

// revisions returns the input for "git pack-objects".
func (git history) revisions(tips []string, depth int) (string, error) {
	whole := strings.Join(tips, "\n") + "\n"
	if depth == jobfile.AllHistory {
		return whole, nil
	}
	set, err := git.within(tips, depth)
	if err == nil && len(tips) > 1 {
		searches := maxBaseSearches
		if err = git.addBases(set, tips, &searches); errors.Is(err, errTangled) {
			return whole, nil
		} else if err == nil {
			err = git.addDescendants(set, tips)
		}
	}
	// Each commit is named, and none leads git on to its parents.
	commits := slices.Sorted(maps.Keys(set))
	return "--shallow " + strings.Join(commits, "\n--shallow ") + "\n" + strings.Join(commits, "\n") + "\n", err
}

// within returns the commits that are fewer than depth steps from a tip.
func (git history) within(tips []string, depth int) (commitSet, error) {
	set, distance := commitSet{}, map[string]int{}
	for _, tip := range tips {
		set[tip], distance[tip] = true, 1
	}
	if depth <= 1 {
		return set, nil
	}
	return set, git.walk(set, tips, func(commit string, parents []string) {
		if d := distance[commit]; d > 0 && d < depth {
			for _, parent := range parents {
				set[parent], distance[parent] = true, min(cmp.Or(distance[parent], depth), d+1)
			}
		}
	})
}

// addBases adds every commit that a merge of these consults: where there are several merge bases, git first merges those.
func (git history) addBases(set commitSet, commits []string, searches *int) error {
	for i := 1; i < len(commits); i++ {
		if *searches--; *searches < 0 {
			return errTangled
		}
		var out bytes.Buffer
		err := git("", &headKeeper{&out, 64 << 10}, append([]string{"merge-base", "--all", commits[i]}, commits[:i]...)...)
		if exit := (&exec.ExitError{}); errors.As(err, &exit) && exit.ExitCode() == 1 {
			continue // there is none, which is for the guest to report
		} else if err != nil {
			return err
		}
		bases := strings.Fields(out.String())
		for _, base := range bases {
			set[base] = true
		}
		if err := git.addBases(set, bases, searches); err != nil {
			return err
		}
	}
	return nil
}

// addDescendants fills in all that lies between the set and the tips. The guest then sees
// which commit descends from which just as the host does, and so finds the same merge bases.
func (git history) addDescendants(set commitSet, tips []string) error {
	return git.walk(set, append([]string{"--reverse"}, tips...), func(commit string, parents []string) {
		if slices.ContainsFunc(parents, func(parent string) bool { return set[parent] }) {
			set[commit] = true
		}
	})
}

// walk visits each commit before its parents, or with "--reverse" after them, for as long as set is not too large.
func (git history) walk(set commitSet, args []string, visit func(commit string, parents []string)) error {
	return git("", &lineWriter{line: func(line string) error {
		ids := strings.Split(line, " ")
		if visit(ids[0], ids[1:]); len(set) > maxCommits {
			return fmt.Errorf(`%w: the checkout takes over %d commits; lower "depth", or make it "all"`, ErrTooLarge, maxCommits)
		}
		return nil
	}}, slices.Concat([]string{"rev-list", "--parents", "--topo-order"}, args, []string{"--"})...)
}

// lineWriter passes on each whole line.
type lineWriter struct {
	line    func(string) error
	partial []byte
}

func (l *lineWriter) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		if l.partial = append(l.partial, piece...); len(l.partial) > maxCommits {
			return 0, fmt.Errorf("%w: a commit has too many parents", ErrTooLarge)
		}
		if line, whole := bytes.CutSuffix(l.partial, []byte("\n")); whole {
			if err := l.line(string(line)); err != nil {
				return 0, err
			}
			l.partial = l.partial[:0]
		}
	}
	return len(p), nil
}
