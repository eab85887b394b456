package source

import (
	"context"
	"io"
)

// Pack writes the objects of one commit, and nothing else that the mirror holds.
func (m Mirror) Pack(ctx context.Context, commit string, w io.Writer) error {
	args, stdin := packCommit(commit)
	return m.git(ctx, call{args: args, stdin: stdin}, &limitWriter{w: w, limit: m.Limit})
}
