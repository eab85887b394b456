package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/sparse"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/rootfs"
)

const blockSize = guest.CacheBlock

// Drive is the file behind one VM's cache device.
type Drive struct {
	*os.File
	Size units.Size
}

// Fill gives the drive the bytes of a stored one.
func (d Drive) Fill(from *os.File) error {
	if info, err := from.Stat(); err != nil {
		return err
	} else if units.Size(info.Size()) != d.Size {
		return fmt.Errorf("its file has %d bytes, and should have %d", info.Size(), d.Size)
	}
	return rootfs.Copy(d.File, from)
}

// Format gives the drive an empty file system. That is made in a file beside it, since a guest could be writing to this one.
func (d Drive) Format(ctx context.Context) error {
	blank, err := os.OpenFile(d.Name()+".blank", os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(blank.Name())
	defer blank.Close()
	if err := blank.Truncate(int64(d.Size)); err != nil {
		return err
	}
	// No journal: a drive is stored only after its guest has closed it.
	mkfs := exec.CommandContext(ctx, "mkfs.ext4", "-q", "-F", "-m0", fmt.Sprint("-b", blockSize), "-i8192", "-I256", "-L", "fb-cache",
		"-O", "^has_journal,^resize_inode,sparse_super2", "-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0", blank.Name())
	mkfs.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if out, err := mkfs.CombinedOutput(); err != nil {
		return fmt.Errorf("format the drive: %w: %s", err, strings.TrimSpace(string(out)))
	}
	return d.Fill(blank)
}

// Reserve takes from the host all the room that the drive lacks, so that a job that fills it harms no other.
func (d Drive) Reserve() error {
	var fs unix.Statfs_t
	// On tmpfs that would fill as much memory. Btrfs keeps all of a reservation for as long as one block of it is in use.
	if err := unix.Fstatfs(int(d.Fd()), &fs); err != nil || fs.Type == unix.TMPFS_MAGIC || fs.Type == unix.BTRFS_SUPER_MAGIC {
		return err
	}
	switch err := unix.Fallocate(int(d.Fd()), 0, 0, int64(d.Size)); {
	case errors.Is(err, unix.ENOSPC):
		return fmt.Errorf("%w for a cache of %s", rootfs.ErrNoRoom, d.Size)
	case err != nil && !errors.Is(err, unix.EOPNOTSUPP):
		return fmt.Errorf("reserve the cache's drive: %w", err)
	}
	return nil
}

// BitmapSize is that of what Trim takes.
func (d Drive) BitmapSize() int { return int((d.Size/blockSize + 7) / 8) }

// Trim gives back the blocks whose bits are set, lowest bit first. It stands in for discard, which the VMMs' drives lack.
// The bitmap is the guest's word, and lets it do nothing that writing zeros would not.
func (d Drive) Trim(free []byte) error {
	blocks := min(int64(len(free))*8, int64(d.Size)/blockSize)
	for start, block := int64(0), int64(0); block <= blocks; block++ {
		if block < blocks && free[block/8]&(1<<(block%8)) != 0 {
			continue
		}
		if err := d.punch(start*blockSize, block*blockSize); err != nil {
			return err
		}
		start = block + 1
	}
	return nil
}

func (d Drive) punch(from, to int64) error {
	if from >= to {
		return nil
	}
	err := unix.Fallocate(int(d.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, to-from)
	if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("give back the drive's free room: %w", err)
	}
	return nil
}

// seal takes the drive from the VMM's user, gives back what was reserved and never written, and makes the rest durable.
// It returns the room that is then taken.
func (d Drive) seal() (units.Size, error) {
	if err := errors.Join(d.Chown(os.Geteuid(), os.Getegid()), d.Chmod(0o600), d.Truncate(int64(d.Size)), d.Sync()); err != nil {
		return 0, err
	}
	var hole int64
	err := sparse.Walk(d.File, func(offset, length int64) error {
		from := hole
		hole = offset + length
		return d.punch(from, offset)
	})
	if err == nil {
		err = d.punch(hole, int64(d.Size))
	}
	if err != nil {
		return 0, err
	}
	var stat unix.Stat_t
	err = errors.Join(d.Sync(), unix.Fstat(int(d.Fd()), &stat))
	return units.Size(stat.Blocks) * 512, err
}
