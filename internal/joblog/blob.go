package joblog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// partial starts the name of a blob until it is known to be whole.
const partial = ".firebreak-partial-"

// Artifacts returns the path of the job's artifacts: a tar stream as the guest
// sent it, and so hostile. The file is absent if there is none, or it is not whole.
func (d Dir) Artifacts() string { return d.blob(event.Artifacts) }

// JUnit is like Artifacts, for the job's JUnit files.
func (d Dir) JUnit() string { return d.blob(event.JUnit) }

func (d Dir) blob(kind event.BlobKind) string { return string(d) + "/" + string(kind) + ".tar" }

// Blob receives one blob. Its path appears only once it is whole.
type Blob struct {
	Path string
	// Mode, if set, is for a blob that others may read.
	Mode fs.FileMode

	file *os.File
	size int64
}

// Append takes the next piece.
func (b *Blob) Append(data []byte) (err error) {
	if b.file == nil {
		if b.file, err = os.CreateTemp(filepath.Dir(b.Path), partial); err != nil {
			return err
		}
	}
	n, err := b.file.Write(data)
	b.size += int64(n)
	return err
}

// End gives the blob its name if c says that it is to be kept, and otherwise removes it.
func (b *Blob) End(c event.Collected) error {
	defer b.Discard()
	switch {
	case !c.Kept():
		return nil
	case b.file == nil || b.size != c.Size:
		return fmt.Errorf("%d of the %d bytes of the %s arrived", b.size, c.Size, c.Kind)
	}
	if err := errors.Join(b.file.Chmod(b.Mode|0o600), b.file.Sync()); err != nil {
		return err
	}
	return os.Rename(b.file.Name(), b.Path)
}

// Discard removes what has arrived of a blob that has not ended.
func (b *Blob) Discard() {
	if b.file != nil {
		_, _ = b.file.Close(), os.Remove(b.file.Name())
		b.file, b.size = nil, 0
	}
}

func (w *Writer) appendBlob(e event.Event) error {
	switch {
	case e.Blob != nil && w.blobs[e.Blob.Kind] != nil:
		return w.blobs[e.Blob.Kind].Append(e.Blob.Data)
	case e.Collected != nil && w.blobs[e.Collected.Kind] != nil:
		if err := w.blobs[e.Collected.Kind].End(*e.Collected); err != nil {
			return err
		}
		return w.appendEvent(e)
	default:
		return errors.New("a blob of an unknown kind")
	}
}
