// Package source gets a job's code: from a bare mirror of its repository, or
// from a working copy. The host only ever copies objects and bytes. It makes no
// work tree, runs no hook or filter, and follows no submodule.
package source

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// ErrTooLarge reports source that is over the limit.
var ErrTooLarge = errors.New("the source is too large")

func tooLarge(limit units.Size) error {
	return fmt.Errorf("%w: the limit is %s (limits.source)", ErrTooLarge, limit)
}

func isID(s string) bool {
	return (len(s) == 40 || len(s) == 64) && strings.Trim(s, "0123456789abcdef") == ""
}

func isRef(s string) bool {
	return strings.HasPrefix(s, "refs/") && !strings.ContainsAny(s, ":*\n\r\x00")
}

// inert keeps git from running a program or reaching a server that a repository's own settings name.
var inert = []string{"-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null", "-c", "protocol.allow=never"}

// runGit runs cmd through start, and puts the end of what git said into any error.
func runGit(cmd *exec.Cmd, name string, stdout io.Writer, start func() error) error {
	var stderr bytes.Buffer
	out := &errorKeeper{w: stdout}
	cmd.Stdout, cmd.Stderr = out, &headKeeper{&stderr, 64 << 10}
	if pipe, ok := stdout.(*os.File); ok {
		cmd.Stdout = pipe
	}
	err := start()
	switch {
	case out.err != nil:
		return out.err
	case errors.Is(err, exec.ErrNotFound):
		return fmt.Errorf("%w; install git and util-linux", err)
	case err != nil:
		return fmt.Errorf("git %s: %w: %s", name, err, text.Plain(text.Tail(strings.TrimSpace(stderr.String()), 1024)))
	}
	return nil
}

// errorKeeper remembers why a write failed, which os/exec would hide behind git's exit status.
type errorKeeper struct {
	w   io.Writer
	err error
}

func (e *errorKeeper) Write(p []byte) (n int, _ error) {
	n, e.err = e.w.Write(p)
	return n, e.err
}

// headKeeper discards what does not fit.
type headKeeper struct {
	buf   *bytes.Buffer
	limit int
}

func (h *headKeeper) Write(p []byte) (int, error) {
	h.buf.Write(p[:min(len(p), h.limit-h.buf.Len())])
	return len(p), nil
}

// limitWriter fails once more than limit has been written.
type limitWriter struct {
	w              io.Writer
	limit, written units.Size
}

func (l *limitWriter) Write(p []byte) (int, error) {
	if l.written += units.Size(len(p)); l.written > l.limit {
		return 0, tooLarge(l.limit)
	}
	return l.w.Write(p)
}
