package images

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/images/internal/flatten"
	"github.com/firebreak-ci/firebreak/images/internal/oci"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Each file takes nearly 2KiB of memory until the disk is written.
const (
	maxEntries  = 500_000
	maxMetadata = 64 << 20
)

// converting bounds the memory that a process spends on images. A pull takes its place only once it has all its layers.
var converting = make(chan struct{}, 2)

type sayFunc func(format string, args ...any)

func reporter(progress io.Writer, name string) sayFunc {
	return func(format string, args ...any) {
		_, _ = fmt.Fprintf(progress, "image %s: %s\n", name, fmt.Sprintf(format, args...))
	}
}

func (s Store) maxSize() int64 { return cmp.Or(s.MaxSize, math.MaxInt64) }

// convert stores an image's root file system. It writes nothing until every layer has been read and found sound.
func (s Store) convert(ctx context.Context, source *oci.Image, say sayFunc) (Image, error) {
	select {
	case converting <- struct{}{}:
		defer func() { <-converting }()
	case <-ctx.Done():
		return Image{}, context.Cause(ctx)
	}
	say("checking the layers")
	tree, err := flatten.Plan(ctx, source.Layers, flatten.Limits{Size: s.maxSize(), Entries: maxEntries, Metadata: maxMetadata})
	if err != nil {
		return Image{}, err
	}
	size := tree.DiskSize()
	say("writing the root file system (%s)", units.Size(size))
	image := Image{Format: importedFormat, Built: time.Now().UTC().Truncate(time.Second), Env: source.Env}
	err = s.withNewFile(func(f *os.File) error {
		disk := &sparing{f, s.KeepFree}
		err := disk.expect(size)
		if err == nil {
			err = tree.WriteExt4(ctx, disk)
		}
		if err == nil {
			err = stamp(disk, source.Env)
		}
		if err == nil {
			image.Root, err = s.add(f.Name())
		}
		return err
	})
	return image, err
}

// stamp adds a block past the end of the file system, so that the disk's digest stands for the environment too.
func stamp(disk io.WriteSeeker, env []string) error {
	var block [4096]byte
	sum := sha256.Sum256([]byte(strings.Join(env, "\x00")))
	copy(block[:], sum[:])
	_, err := disk.Seek(0, io.SeekEnd)
	if err == nil {
		_, err = disk.Write(block[:])
	}
	return err
}
