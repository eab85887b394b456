package agent

import (
	"bytes"
	"errors"
	"fmt"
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

var jobMounts = []mount{
	{"/dev", "dev", "", unix.MS_MOVE, ""},
	{"/proc", "proc", "", unix.MS_MOVE, ""},
	{"/sys", "sys", "", unix.MS_MOVE, ""},
	{"devpts", "dev/pts", "devpts", unix.MS_NOSUID, "gid=5,mode=620,ptmxmode=666"},
	{"tmpfs", "dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, ""},
	{"tmpfs", "run", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=755"},
	{"cgroup2", "sys/fs/cgroup", "cgroup2", unix.MS_NOSUID | unix.MS_NODEV, ""},
	// The workspace is on the scratch disk directly, which spares builds the overlay.
	{"/scratch/workspace", guest.Workspace, "", unix.MS_BIND, ""},
}

func mountAll(root string, mounts []mount) error {
	for _, m := range mounts {
		target := filepath.Join(root, m.target)
		if err := os.MkdirAll(target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, target, err)
		}
	}
	return nil
}

// switchRoot lays the scratch disk over the read-only image and makes the result the root.
func switchRoot(scratchLabel string) error {
	image, scratch, err := findDisks(scratchLabel)
	if err != nil {
		return err
	}
	err = mountAll("/", []mount{
		{image, "image", "ext4", unix.MS_RDONLY, ""},
		// The disk is new and thrown away afterwards: nothing on it needs zeroing or flushing.
		{scratch, "scratch", "ext4", unix.MS_NOATIME, "noinit_itable,nobarrier"},
	})
	for _, dir := range []string{"upper", "work", "workspace"} {
		err = errors.Join(err, os.Mkdir("/scratch/"+dir, 0o755))
	}
	if err != nil {
		return err
	}
	overlay := mount{"overlay", "", "overlay", 0, "lowerdir=/image,upperdir=/scratch/upper,workdir=/scratch/work,redirect_dir=on"}
	if err := mountAll("/job", append([]mount{overlay}, jobMounts...)); err != nil {
		return err
	}
	// pivot_root cannot leave an initramfs.
	return errors.Join(
		os.Chdir("/job"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/"),
		os.Symlink("/proc/self/fd", "/dev/fd"), os.Symlink("fd/0", "/dev/stdin"),
		os.Symlink("fd/1", "/dev/stdout"), os.Symlink("fd/2", "/dev/stderr"),
		os.Mkdir("/run/lock", 0o755), os.Chmod("/run/lock", 0o777|os.ModeSticky),
	)
}

// findDisks goes by what the disks are, because the two VMMs number them differently.
func findDisks(scratchLabel string) (image, scratch string, err error) {
	const labelOffset = 1024 + 120 // in ext4's superblock
	disks, _ := filepath.Glob("/sys/block/vd*")
	for _, disk := range disks {
		device := "/dev/" + filepath.Base(disk)
		if readOnly, _ := os.ReadFile(disk + "/ro"); bytes.HasPrefix(readOnly, []byte("1")) {
			image = device
			continue
		}
		f, err := os.Open(device)
		if err != nil {
			return "", "", err
		}
		var label [16]byte
		_, err = f.ReadAt(label[:], labelOffset)
		if err := errors.Join(err, f.Close()); err != nil {
			return "", "", err
		}
		if unix.ByteSliceToString(label[:]) == scratchLabel {
			scratch = device
		}
	}
	if image == "" || scratch == "" {
		return "", "", fmt.Errorf("the image or the scratch disk is missing among %v", disks)
	}
	return image, scratch, nil
}
