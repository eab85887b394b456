package cache

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/osthread"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/rootfs"
)

func TestTrimClearsTheBlocksThatItIsToldOfAndNoOthers(t *testing.T) {
	const blocks = 21
	d := newDrive(t.TempDir(), blocks*blockSize)
	defer d.Close()
	rapid.Check(t, func(t *rapid.T) {
		free := rapid.SliceOfN(rapid.Byte(), 0, 5).Draw(t, "bitmap")
		want := bytes.Repeat([]byte{1}, blocks*blockSize)
		must.Get(d.WriteAt(want, 0))
		for block := range min(blocks, 8*len(free)) {
			if free[block/8]>>(block%8)&1 == 1 {
				clear(want[block*blockSize:][:blockSize])
			}
		}
		if err := d.Trim(free); err != nil || !bytes.Equal(must.Get(os.ReadFile(d.Name())), want) {
			t.Fatal("the drive is not as it should be: ", err)
		}
	})
}

// mountNew returns a path into a new file system on a loop device. No mount table has it, so it goes when the test does.
func mountNew(t *testing.T, kind string) string {
	must.BeRoot(t)
	if _, err := exec.LookPath("mkfs." + kind); err != nil {
		t.Skip(err)
	}
	dir := t.TempDir()
	image := newDrive(dir, 512*units.MiB)
	defer image.Close()
	if out, err := exec.CommandContext(t.Context(), "mkfs."+kind, "-q", image.Name()).CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	var root *os.File
	err := osthread.InNew(osthread.Mount, func() (err error) {
		if out, err := exec.CommandContext(t.Context(), "mount", "-o", "loop", image.Name(), dir).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		root, err = os.Open(dir)
		return err
	})
	if err != nil {
		t.Skip("this kernel does not mount it: ", err)
	}
	t.Cleanup(func() { _ = root.Close() })
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), root.Fd())
}

func TestADrivesRoomOnEachFileSystem(t *testing.T) {
	const size, data, slack = 128 * units.MiB, 32 * units.MiB, 8 * units.MiB
	for kind, clones := range map[string]bool{"ext4": false, "xfs": true, "btrfs": true} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			dir := mountNew(t, kind)
			s, key := Store{Dir: dir + "/caches", Limit: units.GiB}, shared("a")
			empty := must.Get(rootfs.Free(dir))
			expectTaken := func(what string, want units.Size) {
				t.Helper()
				root := must.Get(os.Open(dir))
				must.Do(t, errors.Join(unix.Syncfs(int(root.Fd())), root.Close()))
				if got := units.Size(empty - must.Get(rootfs.Free(dir))); got < want-slack || got > want+slack {
					t.Errorf("%s: %s is taken, want about %s", what, got, want)
				}
			}
			first := newDrive(dir, size)
			defer first.Close()
			must.Do(t, first.Format(t.Context()))
			must.Do(t, first.Reserve())
			must.Do(t, first.Chown(12345, 12345))
			reserves := kind != "btrfs"
			expectTaken("a new drive", map[bool]units.Size{true: size}[reserves])

			// The second half of what is written is deleted again.
			must.Get(first.WriteAt(bytes.Repeat([]byte("data"), int(2*data/4)), int64(size-2*data)))
			free := make([]byte, first.BitmapSize())
			copy(free[(size-data)/blockSize/8:], bytes.Repeat([]byte{0xff}, len(free)))
			must.Do(t, first.Trim(free))
			saved, err := s.Save(t.Context(), Entry{Key: key}, first)
			must.Do(t, err)
			expectTaken("a stored drive", data)
			must.Equal(t, "its size, "+saved.Bytes.String()+", is that of its data", saved.Bytes >= data && saved.Bytes < data+slack, true)

			_, stored, err := s.Open(key)
			must.Do(t, err)
			defer stored.Close()
			must.Equal(t, "its owner", must.Get(stored.Stat()).Sys().(*syscall.Stat_t).Uid, 0)
			second := newDrive(dir, size)
			defer second.Close()
			must.Do(t, second.Fill(stored))
			expectTaken("a copy beside it", map[bool]units.Size{true: data, false: 2 * data}[clones])
			must.Get(second.WriteAt([]byte("mine"), int64(size-2*data)))
			got := make([]byte, 8)
			must.Get(second.ReadAt(got, int64(size-2*data)))
			must.Equal(t, "the copy", string(got), "minedata")
			must.Get(stored.ReadAt(got, int64(size-2*data)))
			must.Equal(t, "the stored drive", string(got), "datadata")

			// A store on another file system gets a copy, if there is room.
			elsewhere := newStore(t, units.GiB)
			elsewhere.KeepFree = 1 << 60
			_, err = elsewhere.Save(t.Context(), Entry{Key: key}, second)
			must.Fail(t, err, "must stay free")
			elsewhere.KeepFree = 0
			must.Get(elsewhere.Save(t.Context(), Entry{Key: key}, second))
			must.Get(must.Get(os.Open(elsewhere.path(must.Get(elsewhere.List())[0].drive))).ReadAt(got, int64(size-2*data)))
			must.Equal(t, "the copy elsewhere", string(got), "minedata")

			huge := newDrive(dir, units.GiB)
			defer huge.Close()
			must.Fail(t, huge.Fill(stored), "should have")
			must.Equal(t, "too much is refused", errors.Is(huge.Reserve(), rootfs.ErrNoRoom), reserves)
		})
	}
}
