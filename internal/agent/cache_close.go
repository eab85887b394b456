package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// watch notices the drive running full. A tool that fails on that often deletes what it was writing.
func (c *cacheDrive) watch() {
	for ; !c.ranOut.Load(); time.Sleep(200 * time.Millisecond) {
		c.measure()
	}
}

func (c *cacheDrive) measure() (s unix.Statfs_t) {
	const nearlyNone = 2 << 20 // ext4 refuses large writes a little before the last block
	if unix.Fstatfs(int(c.root.Fd()), &s) == nil && (s.Bavail*uint64(s.Bsize) < nearlyNone || s.Ffree == 0) {
		c.ranOut.Store(true)
	}
	return s
}

func (c *cacheDrive) damaged() bool {
	count, err := os.ReadFile("/sys/fs/ext4/" + filepath.Base(c.device) + "/errors_count")
	return err == nil && strings.TrimSpace(string(count)) != "0"
}

func (a *agent) closeCache(request guest.CloseCache, stdout io.Writer) (result guest.CacheResult, err error) {
	c := a.cache
	if c == nil {
		return result, errors.New("no cache is open")
	}
	if request.Keep {
		if err = c.settle(); err == nil {
			_, err = stdout.Write(c.freeBlocks())
		}
	}
	s := c.measure()
	return guest.CacheResult{RanOut: c.ranOut.Load(), Crowded: s.Bavail < s.Blocks/10 || s.Ffree < s.Files/10, Damaged: c.damaged()}, err
}

// settle leaves the file system as clean as unmounting does, and also where the job has mounted it elsewhere.
// What the steps left running is ended only if it is still writing there.
func (c *cacheDrive) settle() error {
	err := c.makeReadOnly()
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGKILL} {
		if errors.Is(err, unix.EBUSY) {
			_ = unix.Kill(-1, signal) // all but the agent
		}
		for start := time.Now(); errors.Is(err, unix.EBUSY) && time.Since(start) < termTime; err = c.makeReadOnly() {
			time.Sleep(20 * time.Millisecond)
		}
	}
	if err != nil {
		return fmt.Errorf("it cannot be closed: %w", err)
	}
	return nil
}

func (c *cacheDrive) makeReadOnly() error {
	// Only this call reports that an earlier write was lost.
	if err := unix.Syncfs(int(c.root.Fd())); err != nil {
		return err
	}
	fd, err := unix.Fspick(int(c.root.Fd()), "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.FsconfigSetFlag(fd, "ro"); err != nil {
		return err
	}
	return unix.FsconfigReconfigure(fd)
}

// These are from linux/fsmap.h.
const (
	getFSMap     = 0xc0c0583b
	specialOwner = 0x10
	lastRecord   = 0x20
	ownerFree    = 1
)

type fsMap struct {
	device, flags                   uint32
	physical, owner, offset, length uint64
	_                               [3]uint64
}

type fsMapQuery struct {
	_, _, count, entries uint32
	_                    [6]uint64
	low, high            fsMap
	records              [1024]fsMap
}

// freeBlocks returns a bit for each block, set if it is free. Where the kernel does not say, the host keeps more than it need.
func (c *cacheDrive) freeBlocks() (bitmap []byte) {
	const all, blockSize = ^uint64(0), guest.CacheBlock
	q := &fsMapQuery{high: fsMap{device: ^uint32(0), flags: ^uint32(0), physical: all, owner: all, offset: all}}
	for q.count = uint32(len(q.records)); q.low.flags&lastRecord == 0; q.low = q.records[q.entries-1] {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, c.root.Fd(), getFSMap, uintptr(unsafe.Pointer(q))); errno != 0 || q.entries == 0 {
			break
		}
		for _, r := range q.records[:q.entries] {
			if r.flags&specialOwner == 0 || r.owner != ownerFree {
				continue
			}
			for block := (r.physical + blockSize - 1) / blockSize; block < (r.physical+r.length)/blockSize; block++ {
				for uint64(len(bitmap)) <= block/8 {
					bitmap = append(bitmap, 0)
				}
				bitmap[block/8] |= 1 << (block % 8)
			}
		}
	}
	return bitmap
}
