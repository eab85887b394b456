package rootfs

import (
	"errors"
	"io"
	"os"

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
	for end := int64(0); ; {
		start, err := src.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		} else if err != nil {
			return err
		}
		end, err = src.Seek(start, unix.SEEK_HOLE)
		_, srcErr := src.Seek(start, io.SeekStart)
		_, dstErr := dst.Seek(start, io.SeekStart)
		if err = errors.Join(err, srcErr, dstErr); err == nil {
			_, err = io.CopyN(dst, src, end-start) // in the kernel, where it can
		}
		if err != nil {
			return err
		}
	}
}
