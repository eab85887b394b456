package images

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/firebreak-ci/firebreak/images/internal/flatten"
	"github.com/firebreak-ci/firebreak/images/internal/oci"
)

// ProgramArchive is a program's files as a tar archive, which may be compressed.
type ProgramArchive struct {
	Content io.Reader
	SHA256  [sha256.Size]byte
	// Owner is the uid and gid that every file gets.
	Owner uint32
	// Accept can refuse the archive by the first bytes of the file named Main. It gets none if that is missing or not executable.
	Main   string
	Accept func(head []byte) error
}

// AddProgram stores an archive as a read-only ext4 file system. It unpacks nothing before the checksum has matched, and makes
// none of the files on the host. No name keeps the result from Prune, so it belongs in a store of its own.
func (s Store) AddProgram(ctx context.Context, archive ProgramArchive) (Blob, error) {
	drive, err := s.addProgram(ctx, archive)
	if errors.Is(err, oci.ErrUnusable) {
		err = errors.New(strings.Replace(err.Error(), oci.ErrUnusable.Error(), "the archive cannot be used", 1))
	}
	return drive, err
}

func (s Store) addProgram(ctx context.Context, archive ProgramArchive) (drive Blob, err error) {
	s.tidy()
	spool, err := s.newSpool()
	if err != nil {
		return Blob{}, err
	}
	defer spool.Close()
	layer, err := oci.LoneLayer(ctx, archive.Content, archive.SHA256, spool, s.maxSize())
	if err != nil {
		return Blob{}, err
	}
	tree, err := flatten.Plan(ctx, []oci.Layer{layer}, flatten.Limits{Size: s.maxSize(), Entries: maxEntries, Metadata: maxMetadata})
	if err != nil {
		return Blob{}, err
	}
	head, err := tree.Head(ctx, archive.Main, 64)
	if err == nil {
		err = archive.Accept(head)
	}
	if err != nil {
		return Blob{}, err
	}
	tree.Chown(archive.Owner)
	err = s.withNewFile(func(f *os.File) error {
		disk := &sparing{f, s.KeepFree}
		err := disk.expect(tree.DiskSize())
		if err == nil {
			err = tree.WriteExt4(ctx, disk)
		}
		if err == nil {
			// A guest tells its drives apart by their first block. An imported image has no UUID there, and may have the same counts.
			const uuidOffset, uuidSize = 1024 + 104, 16
			_, err = f.WriteAt(archive.SHA256[:uuidSize], uuidOffset)
		}
		if err == nil {
			drive, err = s.add(f.Name())
		}
		return err
	})
	return drive, err
}
