package retention

import (
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/rootfs"
)

// freeSpace returns what the records' file system would have free if no VM ran and no cache were stored. A long queue fills
// the disk with VMs' drives by design, and then waits for them, and caches give way to jobs. Neither is a reason to remove anything.
func freeSpace(stateDir string) (units.Size, error) {
	dir := filepath.Join(stateDir, "jobs")
	var records unix.Stat_t
	if unix.Stat(dir, &records) != nil {
		dir = stateDir
	}
	lenders := []string{filepath.Join(stateDir, "vms"), filepath.Join(stateDir, "caches")}
	// Twice, as a VM or a cache may come or go meanwhile.
	lent := allocated(lenders, records.Dev)
	free, err := rootfs.Free(dir)
	return units.Size(free + max(lent, allocated(lenders, records.Dev))), err
}

// allocated adds up the files on a device that would give their space back with dirs. A cache that has just been saved is in two of them.
func allocated(dirs []string, device uint64) (sum int64) {
	links := map[uint64]uint64{}
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir+"/", func(path string, _ fs.DirEntry, _ error) error {
			var s unix.Stat_t
			if unix.Lstat(path, &s) == nil && s.Mode&syscall.S_IFMT == syscall.S_IFREG && s.Dev == device {
				if links[s.Ino]++; links[s.Ino] == uint64(s.Nlink) { //nolint:unconvert // it is narrower on arm64
					sum += s.Blocks * 512
				}
			}
			return nil
		})
	}
	return sum
}

// reserve is set aside in a file, since a removal has to be written down before it frees anything.
const reserve = 4 * units.MiB

// SpendReserve gives up the space that retention has set aside, if the disk is full. Even opening a database takes some.
func SpendReserve(stateDir string) {
	if free, err := rootfs.Free(stateDir); err == nil && units.Size(free) < reserve {
		_ = os.Remove(ownFile(stateDir, "reserve"))
	}
}

// keepReserve does what it can. Without a reserve, a pass fails on a disk that is wholly full, and says so.
func keepReserve(stateDir string) {
	path := ownFile(stateDir, "reserve")
	if info, err := os.Stat(path); err == nil && units.Size(info.Size()) == reserve {
		return
	}
	if free, err := rootfs.Free(stateDir); err == nil && units.Size(free) > 3*reserve {
		noise := make([]byte, reserve)
		_, _ = rand.Read(noise) // zeros take no space where files are compressed
		_ = os.WriteFile(path, noise, 0o600)
	}
}
