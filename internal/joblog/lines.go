package joblog

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"

	"github.com/firebreak-ci/firebreak/internal/record"
)

// Lines returns the events, without checking their chain. Those from before there was one are numbered too.
// A missing file has no lines, and a torn last line is left out. After a line that is no event, the rest still follow.
func (d Dir) Lines() iter.Seq2[record.Line, error] {
	return func(yield func(record.Line, error) bool) {
		f, err := os.Open(d.Events())
		if err != nil {
			if !errors.Is(err, fs.ErrNotExist) {
				yield(record.Line{}, err)
			}
			return
		}
		defer f.Close()
		record.Lines(f)(yield)
	}
}

// Statement returns what the seal says and its digest, without checking it. Without a seal the error is fs.ErrNotExist.
func (d Dir) Statement() (record.Statement, record.Digest, error) {
	seal, err := os.ReadFile(d.Seal())
	if err != nil {
		return record.Statement{}, "", err
	}
	s, err := record.ReadSeal(seal)
	if err != nil {
		return s, "", fmt.Errorf("%s: %w", d.Seal(), err)
	}
	return s, record.DigestOf(seal), nil
}

// Predicate is Statement without the files.
func (d Dir) Predicate() (record.Predicate, record.Digest, error) {
	s, digest, err := d.Statement()
	return s.Predicate, digest, err
}
