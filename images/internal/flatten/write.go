package flatten

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"github.com/firebreak-ci/firebreak/images/internal/oci"
)

// The geometry of what tar2ext4 writes.
const (
	block          = 4096
	inodeSize      = 256
	inodesPerGroup = 8 * block
	groupSize      = 8 * block * block
)

// Disk is an empty file.
type Disk interface {
	io.ReadWriteSeeker
	io.ReaderAt
}

// visit calls fn for every entry, folders before their content, always in the same order.
func (e *entry) visit(fn func(*entry) error) error {
	if err := fn(e); err != nil || len(e.children) == 0 {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(e.children)) {
		if err := e.children[name].visit(fn); err != nil {
			return err
		}
	}
	return nil
}

// DiskSize estimates the size of the file system.
func (t *Tree) DiskSize() int64 {
	var size, inodes int64
	counted := map[*file]bool{}
	_ = t.root.visit(func(e *entry) error {
		size += int64(len(e.name)) + 12
		if f := e.file; e.children != nil || !counted[f] {
			counted[f], inodes = true, inodes+1
			size += inodeSize + (f.size+block-1)/block*block
			if e.children != nil || f.metadataSize() >= 60 {
				size += block
			}
		}
		return nil
	})
	// Inodes come in groups, and all but the last group have their full size.
	return max(size, inodes/inodesPerGroup*groupSize)
}

// WriteExt4 writes the file system. The same layers always give the same bytes.
func (t *Tree) WriteExt4(ctx context.Context, disk Disk) error {
	r, w := io.Pipe()
	done := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(w, 256<<10)
		err := t.writeTar(ctx, buffered)
		if err == nil {
			err = buffered.Flush()
		}
		w.CloseWithError(err)
		done <- err
	}()
	// This size sets how much room is kept for the table of groups, so it must not depend on a setting.
	err := tar2ext4.ConvertTarToExt4(r, disk, tar2ext4.MaximumDiskSize(2*t.DiskSize()+2*groupSize))
	_ = r.Close()
	if readErr := <-done; readErr != nil && !errors.Is(readErr, io.ErrClosedPipe) {
		err = readErr
	}
	if err != nil {
		return blame(ctx, err)
	}
	return padInodeBitmaps(disk)
}

// padInodeBitmaps sets the bits past each group's last inode. tar2ext4 leaves them clear, which e2fsck counts as damage.
func padInodeBitmaps(disk Disk) error {
	const superblock, descriptorSize = 1024, 32
	var err error
	read := func(offset int64) int64 {
		var b [4]byte
		if err == nil {
			_, err = disk.ReadAt(b[:], offset)
		}
		return int64(binary.LittleEndian.Uint32(b[:]))
	}
	inodes, perGroup := read(superblock), read(superblock+40)
	for group := int64(0); err == nil && group*perGroup < inodes; group++ {
		if bitmap := read(block + group*descriptorSize + 4); err == nil {
			_, err = disk.Seek(bitmap*block+perGroup/8, io.SeekStart)
		}
		if err == nil {
			_, err = disk.Write(bytes.Repeat([]byte{0xff}, block-int(perGroup/8)))
		}
	}
	return err
}

// writeTar writes each path once, after its folder and with no symbolic link on the way, since tar2ext4 follows none and replaces nothing.
func (t *Tree) writeTar(ctx context.Context, to io.Writer) error {
	w := tar.NewWriter(to)
	first := map[*file]*entry{}
	var links []*entry
	// content lists, for each layer and by header, the files whose bytes are there.
	content := make([]map[int32]*entry, len(t.layers))
	err := t.root.visit(func(e *entry) error {
		f := e.file
		if e.children == nil {
			if first[f] != nil {
				links = append(links, e)
				return nil
			}
			first[f] = e
		}
		if f.size == 0 {
			return errors.Join(context.Cause(ctx), w.WriteHeader(f.header(e.path())))
		}
		if content[f.from.layer] == nil {
			content[f.from.layer] = map[int32]*entry{}
		}
		content[f.from.layer][f.from.header] = e
		return nil
	})
	budget := &oci.Budget{Limit: t.limits.Size}
	for i, wanted := range content {
		if err == nil && len(wanted) > 0 {
			err = t.layers[i].Read(ctx, budget, func(layer io.Reader) error { return copyFiles(w, tar.NewReader(layer), wanted) })
		}
	}
	for _, e := range links {
		if err == nil {
			err = w.WriteHeader(&tar.Header{Format: tar.FormatPAX, Typeflag: tar.TypeLink, Name: e.path(), Linkname: first[e.file].path()})
		}
	}
	if err != nil {
		return err
	}
	return w.Close()
}

func copyFiles(w *tar.Writer, r *tar.Reader, wanted map[int32]*entry) error {
	buffer := make([]byte, 64<<10)
	for header := int32(0); len(wanted) > 0; header++ {
		if _, err := r.Next(); err != nil {
			return err
		}
		if e := wanted[header]; e != nil {
			delete(wanted, header)
			if err := w.WriteHeader(e.file.header(e.path())); err != nil {
				return err
			}
			if _, err := io.CopyBuffer(w, r, buffer); err != nil {
				return err
			}
		}
	}
	return nil
}
