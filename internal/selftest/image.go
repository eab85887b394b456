package selftest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// memoryNeeded covers two VMs with their VMMs, were the hostile one to get all that it tries to.
const memoryNeeded = memoryTried + jobMemory + 384*units.MiB

// defaultImage checks that the host can spare what the test takes at its worst. It builds no image, as that would use the network.
func defaultImage(host *machine.Host) (images.Image, error) {
	image, err := machine.Images(host.Config).Get(images.Default)
	if errors.Is(err, fs.ErrNotExist) {
		return image, fmt.Errorf("there is no default image in %s; run `firebreak image build` first", host.Config.ImageDir)
	} else if err != nil {
		return image, err
	}
	room, roomErr := host.Room()
	memory, memoryErr := host.FreeMemory()
	const slack = 32 * units.MiB // the initramfs and the small files
	need := units.Size(image.Root.Size+image.Kernel.Size+image.Modules.Size) + diskTried + jobDisk + slack
	switch err := errors.Join(roomErr, memoryErr); {
	case err != nil:
		return image, err
	case room < need:
		return image, fmt.Errorf("the test needs %s in %s, which has %s to spare; free some space, or lower limits.free_disk", need, host.Config.WorkerDir(), max(room, 0))
	case memory < memoryNeeded:
		return image, fmt.Errorf("the test needs %s of memory, and %s is free; try again when fewer jobs run", memoryNeeded, memory)
	}
	return image, nil
}

// copyImage gives the test an image that it may damage. A hard link would be the same file.
func copyImage(ctx context.Context, image images.Image, from, to images.Store) error {
	for _, blob := range []images.Blob{image.Root, image.Kernel, image.Modules} {
		if err := copyFile(ctx, from.Path(blob), to.Path(blob)); err != nil {
			return err
		}
	}
	manifest, err := json.Marshal(image)
	names := filepath.Join(to.Dir, "names")
	if err := errors.Join(err, os.Mkdir(names, 0o700), os.WriteFile(filepath.Join(names, images.Default+".json"), manifest, 0o600)); err != nil {
		return err
	}
	_, err = to.Get(images.Default) // a store that did not find it would set out to build one
	return err
}

// copyFile keeps the mode, which is one of the image's guards. The kernel shares the blocks where the file system can.
func copyFile(ctx context.Context, from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(to), 0o700)); err != nil {
		return err
	}
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	for err == nil {
		if err = context.Cause(ctx); err == nil {
			_, err = io.CopyN(out, in, int64(32*units.MiB))
		}
	}
	if errors.Is(err, io.EOF) {
		err = out.Chmod(info.Mode().Perm())
	}
	return errors.Join(err, out.Close())
}
