package agent

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// leftovers are what apt keeps of a build, and what a killed Docker leaves, for which a later one may refuse to start.
var leftovers = []string{
	"/var/lib/apt/lists/*", "/var/cache/apt/*.bin", "/var/cache/apt/archives/*.deb",
	"/run/docker", "/run/docker.*", "/run/containerd", "/var/run/docker", "/var/run/docker.*", "/var/run/containerd",
}

const rebundle = `if command -v update-ca-trust; then update-ca-trust extract
elif command -v update-ca-certificates; then update-ca-certificates --fresh; fi`

// beside mounts the image's own drive and one more thing for as long as fn runs, so that no command meets either.
func (a *agent) beside(other mount, fn func(base, other system) error) error {
	other.target = "other"
	image := mount{a.disks.image, "base", "ext4", unix.MS_RDONLY, ""}
	base, second := system{root: scriptDir + "/" + image.target}, system{root: scriptDir + "/" + other.target}
	err := mountAll(scriptDir, []mount{image, other})
	if err == nil {
		err = fn(base, second)
	}
	for _, root := range []string{base.root, second.root} {
		_, _ = unix.Unmount(root, unix.MNT_DETACH), os.Remove(root)
	}
	return err
}

func (a *agent) markRoot() error {
	return a.beside(mount{source: a.disks.scratch, kind: "ext4"}, func(base, scratch system) (err error) {
		a.traces, err = findTraces(system{root: scratch.root + "/job-upper"}, base)
		return err
	})
}

func (a *agent) exportRoot(export guest.ExportRoot, stdout, stderr io.Writer) error {
	_ = syscall.Kill(-1, syscall.SIGKILL)
	// A bind that is not recursive has none of the mounts in it.
	return a.beside(mount{source: "/", flags: unix.MS_BIND}, func(base, now system) error {
		rebundled := a.traces.rebundled(now)
		asInBase, err := a.traces.undo(now, base, export.Mirrors)
		if err != nil {
			return err
		}
		if rebundled {
			if err := a.traces.keepingAdded(now, func() error { return a.remakeBundles(stderr) }); err != nil {
				return err
			}
		}
		return archiveRoot(stdout, now, base, asInBase)
	})
}

func (a *agent) remakeBundles(stderr io.Writer) error {
	code, err := a.step(guest.Request{Run: &guest.Run{Script: rebundle, Dir: "/"}}, nil, io.Discard, stderr)
	if err != nil || code != 0 {
		return errors.Join(fmt.Errorf("the system's roots could not be made anew without the build's authority (status %d)", code), err)
	}
	return nil
}

// archiveRoot writes all of now, but takes some paths from base.
func archiveRoot(w io.Writer, now, base system, asInBase map[string]bool) error {
	buffered := bufio.NewWriterSize(w, 64<<10)
	archive := rootArchive{tar.NewWriter(buffered), map[inode]string{}, make([]byte, 64<<10)}
	err := filepath.WalkDir(now.root, func(file string, entry fs.DirEntry, err error) error {
		path := strings.TrimPrefix(file, now.root)
		switch {
		case err != nil:
			return err
		case slices.ContainsFunc(leftovers, func(pattern string) bool { ok, _ := filepath.Match(pattern, path); return ok }):
		case asInBase[path]:
			if base.kindOf(path) != fs.ModeIrregular {
				err = archive.add(base, path)
			}
		case strings.HasSuffix(path, "cacerts") && entry.Type().IsRegular():
			return errors.Join(now.edit([]string{path}, withoutOurAuthorities), archive.add(now, path))
		default:
			return archive.add(now, path)
		}
		if err == nil && entry.IsDir() {
			return fs.SkipDir
		}
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

type inode struct{ device, number uint64 }

type rootArchive struct {
	*tar.Writer
	// names has the first of each file that has several.
	names  map[inode]string
	buffer []byte
}

func (a rootArchive) add(from system, path string) error {
	file := from.root + path
	info, err := os.Lstat(file)
	if err != nil || info.Mode().Type() == fs.ModeSocket {
		return err
	}
	var target string
	if info.Mode().Type() == fs.ModeSymlink {
		target = from.held(path)
	}
	h, err := tar.FileInfoHeader(byNumber{info}, target)
	if err != nil {
		return err
	}
	// The writer would round to the nearest second, and a .pyc file holds the whole seconds of its source's time.
	h.Name, h.ModTime = "."+path, h.ModTime.Truncate(time.Second)
	if stat := info.Sys().(*syscall.Stat_t); stat.Nlink > 1 && !info.IsDir() {
		id := inode{stat.Dev, stat.Ino}
		if first, seen := a.names[id]; seen {
			return a.WriteHeader(&tar.Header{Typeflag: tar.TypeLink, Name: h.Name, Linkname: first})
		}
		a.names[id] = h.Name
	}
	if h.PAXRecords, err = a.attributes(file); err != nil {
		return fmt.Errorf("read the attributes of %s: %w", path, err)
	}
	if err := a.WriteHeader(h); err != nil || h.Size == 0 {
		return err
	}
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.CopyBuffer(a.Writer, io.LimitReader(f, h.Size), a.buffer)
	return err
}

func (a rootArchive) attributes(file string) (map[string]string, error) {
	size, err := unix.Llistxattr(file, a.buffer)
	if err != nil {
		return nil, err
	}
	records := map[string]string{}
	for name := range strings.FieldsFuncSeq(string(a.buffer[:size]), func(r rune) bool { return r == 0 }) {
		if size, err = unix.Lgetxattr(file, name, a.buffer); err != nil {
			return nil, err
		}
		records["SCHILY.xattr."+name] = string(a.buffer[:size])
	}
	return records, nil
}

// byNumber spares a search for the names of each file's owners.
type byNumber struct{ fs.FileInfo }

func (byNumber) Uname() (string, error) { return "", nil }
func (byNumber) Gname() (string, error) { return "", nil }
