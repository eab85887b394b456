// Package patch writes changes to files as a patch for `git apply`.
//
// No patch that a guest made is ever passed on, since git might read it otherwise than a check of ours.
// The guest sends files, Check judges their paths, and Format writes what git gets to see.
package patch

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/diff"
)

// Mode is git's. Zero is that of a file which is not there.
type Mode uint32

// The modes.
const (
	Regular    Mode = 0o100644
	Executable Mode = 0o100755
	Symlink    Mode = 0o120000
)

func (m Mode) String() string { return fmt.Sprintf("%06o", uint32(m)) }

// Version is a file at one time. A link's Data is its target.
type Version struct {
	Mode Mode
	Data []byte
}

// Change is what has become of one path.
type Change struct {
	Path     string
	Old, New Version
}

// Target is the repository that a patch is for.
type Target struct {
	// Prefix goes before each path. It is empty, or ends in a slash.
	Prefix string
	SHA256 bool
}

// ID returns the id that the repository gives to a file's content.
func (t Target) ID(v Version) string {
	h := sha1.New()
	if t.SHA256 {
		h = sha256.New()
	}
	if v.Mode == 0 {
		return strings.Repeat("0", 2*h.Size())
	}
	fmt.Fprintf(h, "blob %d\x00", len(v.Data))
	h.Write(v.Data)
	return hex.EncodeToString(h.Sum(nil))
}

// maxText bounds the memory that comparing lines takes. A larger file is written as a binary one.
const maxText = 8 << 20

// IsText reports whether data can stand in a patch, or in JSON, as it is.
func IsText(data []byte) bool {
	return len(data) <= maxText && bytes.IndexByte(data, 0) < 0 && utf8.Valid(data)
}

// Format returns the patch, which is valid UTF-8. The changes must have passed Check.
func (t Target) Format(changes []Change) []byte {
	var out bytes.Buffer
	for _, c := range changes {
		if c.Old.Mode != 0 && c.New.Mode != 0 && (c.Old.Mode == Symlink) != (c.New.Mode == Symlink) {
			t.write(&out, Change{Path: c.Path, Old: c.Old})
			c.Old = Version{}
		}
		t.write(&out, c)
	}
	return out.Bytes()
}

func (t Target) write(out *bytes.Buffer, c Change) {
	from, to, mode := quote("a/"+t.Prefix+c.Path), quote("b/"+t.Prefix+c.Path), ""
	fmt.Fprintf(out, "diff --git %s %s\n", from, to)
	switch {
	case c.Old.Mode == 0:
		fmt.Fprintf(out, "new file mode %s\n", c.New.Mode)
		from = "/dev/null"
	case c.New.Mode == 0:
		fmt.Fprintf(out, "deleted file mode %s\n", c.Old.Mode)
		to = "/dev/null"
	case c.Old.Mode != c.New.Mode:
		fmt.Fprintf(out, "old mode %s\nnew mode %s\n", c.Old.Mode, c.New.Mode)
	default:
		mode = " " + c.New.Mode.String()
	}
	if oldID, newID := t.ID(c.Old), t.ID(c.New); oldID != newID {
		fmt.Fprintf(out, "index %s..%s%s\n", oldID, newID, mode)
	}
	var hunks []byte
	if IsText(c.Old.Data) && IsText(c.New.Data) {
		_, hunks, _ = bytes.Cut(diff.Diff(from, c.Old.Data, to, c.New.Data), []byte("\n"))
	}
	switch {
	case bytes.Equal(c.Old.Data, c.New.Data):
	case hunks != nil && !bytes.ContainsFunc(hunks, actsOnTerminal): // git's warnings quote lines as they are
		out.Write(hunks)
	default:
		out.WriteString("GIT binary patch\n")
		writeLiteral(out, c.New.Data)
		writeLiteral(out, c.Old.Data) // for `git apply --reverse`
	}
}

func actsOnTerminal(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune("\t\n\f\r", r) }

// quote leaves no byte in a name that could end it, or act on a terminal.
func quote(name string) string {
	if !strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' }) {
		return name
	}
	out := []byte{'"'}
	for _, b := range []byte(name) {
		if b < ' ' || b > '~' || b == '"' || b == '\\' {
			out = fmt.Appendf(out, `\%03o`, b)
		} else {
			out = append(out, b)
		}
	}
	return string(out) + `"`
}

// writeLiteral writes deflated data in git's base 85. Each line begins with a letter for its count of bytes.
func writeLiteral(out *bytes.Buffer, data []byte) {
	const (
		counts = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
		digits = "0123456789" + counts + "!#$%&()*+-;<=>?@^_`{|}~"
	)
	var deflated bytes.Buffer
	z := zlib.NewWriter(&deflated)
	_, _ = z.Write(data) // a buffer takes everything
	_ = z.Close()
	fmt.Fprintf(out, "literal %d\n", len(data))
	for line := range slices.Chunk(deflated.Bytes(), len(counts)) {
		out.WriteByte(counts[len(line)-1])
		for group := range slices.Chunk(line, 4) {
			var padded [4]byte
			var encoded [5]byte
			copy(padded[:], group)
			for i, n := len(encoded)-1, binary.BigEndian.Uint32(padded[:]); i >= 0; i, n = i-1, n/85 {
				encoded[i] = digits[n%85]
			}
			out.Write(encoded[:])
		}
		out.WriteByte('\n')
	}
	out.WriteByte('\n')
}
