package source

import (
	"bytes"
	"context"
	"errors"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// maxListing bounds a list of paths, at about 100,000 ordinary ones.
const maxListing = 8 * units.MiB

// Changed returns the paths that differ between two commits, with a renamed file under both names. With
// sinceFork it compares head with where it left base, as a pull request does, and needs both histories.
// Where there is no such place, or there are too many paths, known is false.
func (m Mirror) Changed(ctx context.Context, base, head string, sinceFork bool) (paths []string, known bool, err error) {
	args := []string{"diff-tree", "-r", "-z", "--name-only", "--no-renames"}
	if sinceFork {
		args = append(args, "--merge-base")
	}
	paths, err = m.list(ctx, append(args, base, head, "--")...)
	if err != nil && (errors.Is(err, ErrTooLarge) || strings.Contains(err.Error(), "merge base")) {
		return nil, false, nil
	}
	return paths, err == nil, err
}

// Paths returns the files of a commit, or as many as fit the bound.
func (m Mirror) Paths(ctx context.Context, commit string) ([]string, error) {
	paths, err := m.list(ctx, "ls-tree", "-r", "-z", "--name-only", commit)
	if errors.Is(err, ErrTooLarge) {
		return paths, nil
	}
	return paths, err
}

func (m Mirror) list(ctx context.Context, args ...string) ([]string, error) {
	var out bytes.Buffer
	err := m.git(ctx, call{args: args}, &limitWriter{w: &out, limit: maxListing})
	paths := strings.Split(out.String(), "\x00")
	return paths[:len(paths)-1], err
}
