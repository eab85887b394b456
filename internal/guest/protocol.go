// Package guest is the link between the host and the agent in a VM.
//
// The link is one byte stream. After a greeting it carries yamux, and the host
// opens one yamux stream for each request: a request frame, then any upload,
// answered by frames of output and of programs, and one result frame. A steered request
// has input frames in place of an upload, for as long as it runs. The guest never asks
// for anything. The job can replace the agent, so the host trusts none of its bytes.
package guest

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"time"
)

// Where the two ends find each other, and the job.
const (
	VsockPort = 1024
	// SerialArg on the kernel's command line tells the agent to use virtio-serial.
	SerialArg = "firebreak.link=serial"
	Workspace = "/workspace"
	// ProgramDir is where the files of a VM's program drive are, if it has one.
	ProgramDir = "/opt/actions-runner"
)

// Request is one thing that the host asks of the agent. Exactly one field before Steered is set.
type Request struct {
	Prepare *Prepare `json:"prepare,omitempty"`
	// Rehearse is Objects with a made-up commit, of which the guest keeps nothing but warm caches.
	Rehearse *Objects `json:"rehearse,omitempty"`
	Attach   *Attach  `json:"attach,omitempty"`
	Objects  *Objects `json:"objects,omitempty"`
	// Files says that a tar archive follows, to be unpacked in the workspace.
	Files      bool        `json:"files,omitempty"`
	Run        *Run        `json:"run,omitempty"`
	Collect    *Collect    `json:"collect,omitempty"`
	OpenCache  *OpenCache  `json:"open_cache,omitempty"`
	CloseCache *CloseCache `json:"close_cache,omitempty"`
	// MarkRoot comes right after Attach, in a VM whose root is to become an image.
	MarkRoot   bool        `json:"mark_root,omitempty"`
	ExportRoot *ExportRoot `json:"export_root,omitempty"`
	Services   *Services   `json:"services,omitempty"`
	// ServiceLogs asks for the end of these services' logs, on stderr.
	ServiceLogs []string `json:"service_logs,omitempty"`
	// Mount says that a tar archive follows, to be shown read-only under this name in MountDir.
	Mount   string   `json:"mount,omitempty"`
	Command *Command `json:"command,omitempty"`
	// Interrupt is the one request that is answered while another runs.
	Interrupt int      `json:"interrupt,omitempty"`
	File      *File    `json:"file,omitempty"`
	Changes   *Changes `json:"changes,omitempty"`
	// Steered says that Inputs follow.
	Steered bool `json:"steered,omitempty"`
}

// Prepare has a guest that has just booted mount its disks and set up its network. Nothing in it is a job's own.
type Prepare struct {
	ScratchLabel string       `json:"scratch_label"`
	Address      netip.Prefix `json:"address"`
	Gateway      netip.Addr   `json:"gateway"` // also the resolver
	// Tools is the DiskID of the drive that has Firebreak's own git, where that is not the job's image.
	Tools string `json:"tools,omitempty"`
	// Program is the DiskID of the drive for ProgramDir, if there is one.
	Program string `json:"program,omitempty"`
}

// Attach turns a VM that is prepared into a job's own.
type Attach struct {
	Time time.Time `json:"time"`
	Seed []byte    `json:"seed"`
	// Env is the image's environment, as NAME=value.
	Env []string `json:"env,omitempty"`
	// Authorities are certificates, in PEM, for the guest's programs to trust beside their own.
	Authorities string `json:"authorities,omitempty"`
	// Presets are the job's, by name.
	Presets []string `json:"presets,omitempty"`
	// Mirrors are the URLs, by preset, that the guest's clients must use in place of their own.
	Mirrors map[string][]string `json:"mirrors,omitempty"`
}

// DiskID tells one read-only drive from another, by the block that holds its file system's own id.
func DiskID(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	hash := sha256.New()
	_, err = io.CopyN(hash, f, 4096)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Objects says that a git pack follows, holding Commit.
type Objects struct {
	Commit string `json:"commit"`
	// IndexOnly leaves the work tree empty, for a Files request to fill.
	IndexOnly bool `json:"index_only,omitempty"`
	Checkout
}

// Checkout is what a job asks for beyond one commit's files.
type Checkout struct {
	// Depth is that of the pack, and so of submodules. Zero is one, and less is all.
	Depth int `json:"depth,omitempty"`
	// Merge is a second commit in the pack, to merge the first into.
	Merge string `json:"merge,omitempty"`
	// Origin is where relative submodules and LFS start from.
	Origin     string `json:"origin,omitempty"`
	Submodules bool   `json:"submodules,omitempty"`
	LFS        bool   `json:"lfs,omitempty"`
}

// Run runs Script in a shell, or else Argv as it is.
type Run struct {
	Script string            `json:"script,omitempty"`
	Argv   []string          `json:"argv,omitempty"`
	Env    map[string]string `json:"env,omitempty"`
	User   string            `json:"user,omitempty"`
	// Dir is absolute, or relative to the workspace.
	Dir string `json:"dir,omitempty"`
	// Shell runs a shell that reads the Data of Inputs, in place of Script. With a Window it gets a terminal.
	Shell  bool    `json:"shell,omitempty"`
	Window *Window `json:"window,omitempty"`
	// Stdin gives the program the Data of Inputs to read. It then cannot be stopped.
	Stdin bool `json:"stdin,omitempty"`
	// Programs asks to be told of those that start, up to so many in the life of the VM.
	Programs uint32 `json:"programs,omitempty"`
}

// Window is the size of a terminal.
type Window struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// Collect asks for a tar archive of the files that match, on stdout.
type Collect struct {
	Patterns []string `json:"patterns"`
}

// Input steers a request that is under way. One field is set.
type Input struct {
	Data []byte `json:"data,omitempty"`
	// End says that there is no more Data.
	End    bool    `json:"end,omitempty"`
	Window *Window `json:"window,omitempty"`
	// Stop asks for the request to end early, with all that it started.
	Stop bool `json:"stop,omitempty"`
}

// Blame says what in a job's own making an error comes from.
type Blame string

// An error with none of these is the runner's.
const (
	BlameImage    Blame = "image"
	BlameCheckout Blame = "checkout"
	BlameConflict Blame = "conflict"
	BlameStep     Blame = "step"
	BlameService  Blame = "service"
	BlamePull     Blame = "pull"
)

// Result is the guest's claim of how a request ended.
type Result struct {
	ExitCode    int    `json:"exit_code"`
	Error       string `json:"error,omitempty"`
	Blame       Blame  `json:"blame,omitempty"`
	OutOfMemory bool   `json:"out_of_memory,omitempty"`
	DiskFull    bool   `json:"disk_full,omitempty"`
	// Files counts what a Collect sent. Unmatched has the index of each pattern that gave none.
	Files     int         `json:"files,omitempty"`
	Unmatched []int       `json:"unmatched,omitempty"`
	Cache     CacheResult `json:"cache,omitzero"`
}

type frameKind byte

const (
	frameRequest frameKind = iota + 1
	frameStdout
	frameStderr
	frameResult
	frameInput
	framePrograms
)

const (
	frameHeader = 5 // the kind, then the payload's length
	// maxReply bounds a frame from the guest, maxRequest one from the host.
	maxReply   = 64 << 10
	maxRequest = 32 << 20
)

// ErrProtocol reports bytes that a real agent would not send.
var ErrProtocol = errors.New("the guest broke the protocol")

func writeFrame(w io.Writer, kind frameKind, payload []byte) error {
	frame := make([]byte, frameHeader, frameHeader+len(payload))
	frame[0] = byte(kind)
	binary.BigEndian.PutUint32(frame[1:], uint32(len(payload)))
	_, err := w.Write(append(frame, payload...))
	return err
}

func writeJSON[T Request | Result | Input | Programs](w io.Writer, kind frameKind, message T) error {
	payload, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return writeFrame(w, kind, payload)
}

// frameReader reads frames into one buffer, which each frame overwrites.
type frameReader struct {
	r     io.Reader
	limit uint32
	buf   []byte
}

func (f *frameReader) next() (frameKind, []byte, error) {
	var header [frameHeader]byte
	if _, err := io.ReadFull(f.r, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > f.limit {
		return 0, nil, fmt.Errorf("%w: a frame of %d bytes", ErrProtocol, size)
	}
	if int(size) > len(f.buf) {
		f.buf = make([]byte, size)
	}
	_, err := io.ReadFull(f.r, f.buf[:size])
	return frameKind(header[0]), f.buf[:size], err
}

// readReply copies output frames until the result. A stream that ends first is an error, never a pass.
func readReply(r io.Reader, stdout, stderr io.Writer, programs func([]byte)) (Result, error) {
	frames := frameReader{r: r, limit: maxReply}
	for {
		kind, payload, err := frames.next()
		if err != nil {
			return Result{}, fmt.Errorf("no final status from the guest: %w", err)
		}
		switch kind {
		case frameStdout:
			_, err = stdout.Write(payload)
		case frameStderr:
			_, err = stderr.Write(payload)
		case framePrograms:
			if programs != nil {
				programs(payload)
			}
		case frameResult:
			result := Result{ExitCode: -1}
			if err := json.Unmarshal(payload, &result); err != nil || result.ExitCode < 0 || result.ExitCode > 255 {
				return Result{}, fmt.Errorf("%w: a malformed result", ErrProtocol)
			}
			return result, nil
		default:
			err = fmt.Errorf("%w: a frame of kind %d", ErrProtocol, kind)
		}
		if err != nil {
			return Result{}, err
		}
	}
}
