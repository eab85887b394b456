package rootfs

import (
	"errors"
	"io"
	"os"

	"github.com/firebreak-ci/firebreak/internal/sparse"
	"golang.org/x/sys/unix"
)

// Copy gives dst, in place, the size and content of src. It clones where the file
// system can, and otherwise copies all but the holes. It moves both files' offsets.
func Copy(dst, src *os.File) error {
	info, err := src.Stat()
	if err != nil {
		return err
	}
	if err := errors.Join(dst.Truncate(0), dst.Truncate(info.Size())); err != nil {
		return err
	}
	if unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) == nil {
		return nil
	}
	return sparse.Walk(src, func(offset, length int64) error {
		_, err := dst.Seek(offset, io.SeekStart)
		if err == nil {
			_, err = io.CopyN(dst, src, length) // in the kernel, where it can
		}
		return err
	})
}
