package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

var kernelMounts = []mount{
	{"devtmpfs", "dev", "devtmpfs", unix.MS_NOSUID, ""},
	{"proc", "proc", "proc", unix.MS_NOSUID | unix.MS_NODEV, ""},
	{"sysfs", "sys", "sysfs", unix.MS_NOSUID | unix.MS_NODEV, ""},
}

// scriptDir is in memory, so that a step can start on a full disk.
const scriptDir = "/run/firebreak"

var (
	// The workspace is on the scratch disk directly, which spares builds the overlay.
	workspaceMount = mount{"/scratch/workspace", guest.Workspace, "", unix.MS_BIND, ""}

	toolMounts = []mount{{"/dev", "dev", "", unix.MS_BIND, ""}, {"/proc", "proc", "", unix.MS_BIND, ""}, {"/sys", "sys", "", unix.MS_BIND, ""}, workspaceMount}
	jobMounts  = []mount{
		{"/dev", "dev", "", unix.MS_MOVE, ""},
		{"/proc", "proc", "", unix.MS_MOVE, ""},
		{"/sys", "sys", "", unix.MS_MOVE, ""},
		{"devpts", "dev/pts", "devpts", unix.MS_NOSUID, "gid=5,mode=620,ptmxmode=666"},
		{"tmpfs", "dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, ""},
		{"cgroup2", "sys/fs/cgroup", "cgroup2", unix.MS_NOSUID | unix.MS_NODEV, ""},
		workspaceMount,
	}
)

// mountAll follows no link at a target, since an image's absolute links mean nothing until it is the root.
func mountAll(root string, mounts []mount) error {
	for _, m := range mounts {
		target := filepath.Join(root, m.target)
		if err := ensureDir(target, 0o755, os.Lstat); err != nil {
			return err
		}
		if err := unix.Mount(m.source, target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, target, err)
		}
	}
	return nil
}

// ensureDir puts a folder in the place of whatever stat does not take for one.
func ensureDir(path string, mode fs.FileMode, stat func(string) (fs.FileInfo, error)) error {
	if info, err := stat(path); err == nil && info.IsDir() {
		return nil
	}
	_ = os.Remove(path)
	if err := os.Mkdir(path, mode); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

// overlay mounts a writable view of lower at /name, and then mounts inside it.
func overlay(name, lower string, inside []mount) error {
	upper, work := "/scratch/"+name+"-upper", "/scratch/"+name+"-work"
	if err := errors.Join(os.Mkdir(upper, 0o755), os.Mkdir(work, 0o755)); err != nil {
		return err
	}
	options := "lowerdir=" + lower + ",upperdir=" + upper + ",workdir=" + work + ",redirect_dir=on"
	return mountAll("/"+name, append([]mount{{"overlay", "", "overlay", 0, options}}, inside...))
}

// switchRoot lays the scratch disk over the read-only image and makes the result the root.
// It returns a second root, of the default image with the same workspace, which no path then leads to.
func switchRoot(a guest.Prepare, d disks) (tools *os.File, err error) {
	disks, toolsImage := []mount{
		{d.image, "image", "ext4", unix.MS_RDONLY, ""},
		// The disk is new and thrown away afterwards: nothing on it needs zeroing or flushing.
		{d.scratch, "scratch", "ext4", unix.MS_NOATIME, "noinit_itable,nobarrier"},
	}, "/image"
	if d.tools != "" {
		disks, toolsImage = append(disks, mount{d.tools, "default", "ext4", unix.MS_RDONLY, ""}), "/default"
	}
	if err := mountAll("/", disks); err != nil {
		return nil, err
	}
	placeProgram, err := mountProgram(d.program)
	if err != nil {
		return nil, err
	}
	err = errors.Join(os.Mkdir(workspaceMount.source, 0o755),
		overlay("tools", toolsImage, toolMounts), writeNames("/tools/", a), overlay("job", "/image", jobMounts), mountEngineDirs("/job"))
	if err != nil {
		return nil, err
	}
	if tools, err = os.Open("/tools"); err != nil {
		return nil, err
	}
	// pivot_root cannot leave an initramfs.
	return tools, errors.Join(
		os.Chdir("/job"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/"),
		os.Symlink("/proc/self/fd", "/dev/fd"), os.Symlink("fd/0", "/dev/stdin"),
		os.Symlink("fd/1", "/dev/stdout"), os.Symlink("fd/2", "/dev/stderr"), placeProgram(),
	)
}

// completeImage adds the folders that programs take for granted. A link that leads to a folder will do.
func completeImage() error {
	const shared = 0o777 | fs.ModeSticky
	return errors.Join(
		ensureDir("/run", 0o755, os.Stat), ensureDir("/run/lock", shared, os.Stat), ensureDir("/etc", 0o755, os.Stat),
		ensureDir("/tmp", shared, os.Stat), ensureDir("/root", 0o700, os.Stat),
		mountAll("/", []mount{{"tmpfs", scriptDir, "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=755"}}),
	)
}

type disks struct{ image, tools, program, scratch, cache string }

// findDisks goes by what the disks are, because the two VMMs number them differently.
func findDisks(a guest.Prepare) (d disks, err error) {
	all, _ := filepath.Glob("/sys/block/vd*")
	for _, disk := range all {
		device := "/dev/" + filepath.Base(disk)
		if readOnly, _ := os.ReadFile(disk + "/ro"); !bytes.HasPrefix(readOnly, []byte("1")) {
			if label(device) == a.ScratchLabel {
				d.scratch = device
			} else {
				d.cache = device
			}
		} else if id, err := guest.DiskID(device); err == nil && id == a.Tools && d.tools == "" {
			d.tools = device
		} else if err == nil && id == a.Program && d.program == "" {
			d.program = device
		} else {
			d.image = device
		}
	}
	if d.image == "" || d.scratch == "" || (a.Tools != "" && d.tools == "") || (a.Program != "" && d.program == "") {
		return d, fmt.Errorf("an image or the scratch disk is missing among %v", all)
	}
	return d, nil
}

func label(device string) string {
	const offset = 1024 + 120 // in ext4's superblock
	var label [16]byte
	if f, err := os.Open(device); err == nil {
		_, _ = f.ReadAt(label[:], offset)
		_ = f.Close()
	}
	return unix.ByteSliceToString(label[:])
}
