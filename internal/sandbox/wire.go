package sandbox

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rootonly"
)

// A connection carries lines of JSON: one Call and then any guest.Inputs, answered by replies of which the last has a Result.
// A sandbox can outlast an upgrade, so fields are only ever added.

// SocketDir is the same for every configuration, so that an id is enough to find a sandbox.
const SocketDir = "/run/firebreak-sandboxes"

// maxLine bounds a line. Files go in pieces.
const maxLine, pieceSize = 16 << 20, 256 << 10

// Call is one thing that a client asks. Exactly one field is set.
type Call struct {
	Exec *Exec `json:"exec,omitempty"`
	Read *File `json:"read,omitempty"`
	// Write is followed by the content, and an End.
	Write   *File        `json:"write,omitempty"`
	Edit    *Edit        `json:"edit,omitempty"`
	Diff    bool         `json:"diff,omitempty"`
	OpenPR  *PullRequest `json:"open_pr,omitempty"`
	Status  bool         `json:"status,omitempty"`
	Destroy bool         `json:"destroy,omitempty"`
}

// Exec runs Script in the shell, or else Argv as it is.
type Exec struct {
	Script string   `json:"script,omitempty"`
	Argv   []string `json:"argv,omitempty"`
	Dir    string   `json:"dir,omitempty"`
	// Timeout counts if it is below the sandbox's own.
	Timeout  time.Duration `json:"timeout,omitempty"`
	Terminal *guest.Window `json:"terminal,omitempty"`
	Answer   Answer        `json:"answer,omitempty"`
}

// Answer is a person's, to the Question of an earlier try.
type Answer string

// The answers.
const (
	Approved Answer = "approved"
	Declined Answer = "declined"
)

// File names one by a path that is relative to the workspace, or begins with it.
type File struct {
	Path string `json:"path"`
}

// Edit replaces Old, which without All must be there only once.
type Edit struct {
	File
	Old string `json:"old"`
	New string `json:"new"`
	All bool   `json:"all,omitempty"`
}

// PullRequest is all that the agent may choose of one.
type PullRequest struct {
	Title string `json:"title"`
	Body  string `json:"body"`
}

// Result ends a call.
type Result struct {
	// Error says why it failed. Refused says that the host would not do it.
	Error   string `json:"error,omitempty"`
	Refused bool   `json:"refused,omitempty"`
	// Question says why a command has not run until a person has answered.
	Question string `json:"question,omitempty"`
	ExitCode int    `json:"exit_code,omitempty"`
	TimedOut bool   `json:"timed_out,omitempty"`
	// Note is what else the host has to say.
	Note     string        `json:"note,omitempty"`
	Replaced int           `json:"replaced,omitempty"`
	URL      string        `json:"url,omitempty"`
	Branch   string        `json:"branch,omitempty"`
	Status   *Status       `json:"status,omitempty"`
	Seal     record.Digest `json:"seal,omitempty"`
}

// Status is what `sandbox list --json` prints of one.
type Status struct {
	ID        string    `json:"id"`
	State     State     `json:"state"`
	Directory string    `json:"directory,omitempty"`
	Image     string    `json:"image,omitempty"`
	Created   time.Time `json:"created,omitzero"`
	// Expires is when it ends unless it is used.
	Expires time.Time `json:"expires,omitzero"`
	PID     int       `json:"pid,omitempty"`
}

// State is what a sandbox is doing.
type State string

// The states. One that is Dead has lost its owner, and is yet to be swept.
const (
	Idle State = "idle"
	Busy State = "busy"
	Dead State = "dead"
)

// reply is empty when it only shows that the client is still there.
type reply struct {
	Stdout  []byte  `json:"stdout,omitempty"`
	Stderr  []byte  `json:"stderr,omitempty"`
	Waiting bool    `json:"waiting,omitempty"`
	Started bool    `json:"started,omitempty"`
	Result  *Result `json:"result,omitempty"`
}

func linesOf(r io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	return lines
}

func next[T Call | guest.Input | reply](lines *bufio.Scanner) (message T, _ error) {
	if lines.Scan() {
		return message, json.Unmarshal(lines.Bytes(), &message)
	} else if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return message, fmt.Errorf("the call is over %d MiB", maxLine>>20)
	}
	return message, errors.Join(io.ErrUnexpectedEOF, lines.Err())
}

var idPattern = lazy.MustCompile(`^` + joblog.SandboxPrefix + `[a-z2-7]{10}$`)

func socketOf(id string) string { return filepath.Join(SocketDir, id) }

// listen returns a listener that removes its socket when it is closed.
func listen(id string, user int) (*net.UnixListener, error) {
	if err := os.Mkdir(SocketDir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	} else if err := rootonly.Check(SocketDir); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socketOf(id), Net: "unix"})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chmod(SocketDir, 0o755), os.Chmod(socketOf(id), 0o600), os.Chown(socketOf(id), user, -1)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// isFrom does not rely on the socket's mode, which a umask may have left open for a moment.
func isFrom(conn *net.UnixConn, user int) (is bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			is = err == nil && (peer.Uid == 0 || int(peer.Uid) == user)
		})
	}
	return is
}
