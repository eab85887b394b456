// Package sparse finds the parts of a file that are not holes.
package sparse

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Walk calls visit for each stretch of data, in order, with f positioned at its start.
func Walk(f *os.File, visit func(offset, length int64) error) error {
	for end := int64(0); ; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err == nil {
			end, err = f.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = f.Seek(start, io.SeekStart)
		}
		if err == nil {
			err = visit(start, end-start)
		}
		if err != nil {
			return err
		}
	}
}
