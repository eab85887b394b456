package guest

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
)

// MountDir has the copies of the host's folders.
const MountDir = "/mnt"

// Command is a Run for a sandbox. Its output is its own, it reads the Data of Inputs, and an Interrupt with its Number stops it.
// A Script goes to the shell's -c, and a Window gives it a terminal.
type Command struct {
	Run
	Number int `json:"number"`
}

// File asks for a file of the workspace on stdout, or with Write says that its content follows.
type File struct {
	// Path is relative to the workspace.
	Path  string `json:"path"`
	Write bool   `json:"write,omitempty"`
	// Size is that of the content, or the most that the host will read.
	Size int64 `json:"size,omitempty"`
}

// Changes says that a list of Originals follows, and asks on stdout for a tar archive
// of the files that differ from those, or that are new and not ignored.
type Changes struct {
	Limit int64 `json:"limit"`
}

// Deleted is the type of an entry for an Original that is gone.
const Deleted = tar.TypeChar

// Original is a file as the workspace first had it.
type Original struct {
	Path string
	// Mode is git's, and Sum that of the content or of a link's target.
	Mode uint32
	Sum  [sha256.Size]byte
}

// WriteOriginals does not use JSON, as a file's name need not be UTF-8.
func WriteOriginals(w io.Writer, all []Original) error {
	for _, o := range all {
		if _, err := fmt.Fprintf(w, "%06o%s%s\x00", o.Mode, o.Sum[:], o.Path); err != nil {
			return err
		}
	}
	return nil
}

// ReadOriginals reads to the end.
func ReadOriginals(r io.Reader) (all []Original, _ error) {
	for in := bufio.NewReader(r); ; {
		var head [6 + sha256.Size]byte
		if _, err := io.ReadFull(in, head[:]); errors.Is(err, io.EOF) {
			return all, nil
		}
		name, err := in.ReadString(0)
		if err != nil {
			return nil, err
		}
		o := Original{Path: strings.TrimSuffix(name, "\x00"), Sum: [sha256.Size]byte(head[6:])}
		for _, digit := range head[:6] {
			o.Mode = o.Mode<<3 | uint32(digit-'0')
		}
		all = append(all, o)
	}
}
