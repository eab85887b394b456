package agent

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// cacheMount is where the drive is until its folders are in place. After that no path leads to it as a whole.
const cacheMount = scriptDir + "/cache"

// placeholders are files that only keep an empty folder in git.
var placeholders = []string{".gitkeep", ".keep", ".gitignore"}

// cacheDrive is the job's cache, mounted.
type cacheDrive struct {
	device  string
	root    *os.File
	folders []cacheFolder
	// parents are the folders that were made on the way to the others.
	parents []string
	owner   uint32
	ranOut  atomic.Bool
}

// cacheFolder is one cached path. name is that of its folder on the drive.
type cacheFolder struct{ path, name, target string }

func (a *agent) openCache(open guest.OpenCache) (result guest.CacheResult, err error) {
	c := &cacheDrive{device: a.disks.cache}
	// The host flushes the drive once the VM is gone, and its unused tables read as zeros.
	if err := mountAll("/", []mount{{c.device, cacheMount, "ext4", unix.MS_NOATIME, "noinit_itable,nobarrier,errors=continue"}}); err != nil {
		return result, err
	}
	defer func() { _, _ = unix.Unmount(cacheMount, unix.MNT_DETACH), os.Remove(cacheMount) }()
	if c.root, err = os.Open(cacheMount); err != nil {
		return result, err
	}
	skip := func(path string, err error) {
		result.Skipped = append(result.Skipped, text.Head(path, 100)+": "+text.Head(err.Error(), 150))
	}
	var folders []cacheFolder
	for _, path := range open.Paths {
		if target, err := a.cacheTarget(path, open); err != nil {
			skip(path, err)
		} else {
			folders = append(folders, cacheFolder{path, fmt.Sprintf("%.12x", sha256.Sum256([]byte(path))), target})
		}
	}
	slices.SortStableFunc(folders, func(a, b cacheFolder) int { return cmp.Compare(a.target, b.target) }) // outer ones first
	for _, f := range folders {
		if err := c.place(f); err != nil {
			skip(f.path, err)
		}
	}
	a.cache = c
	go c.watch()
	return result, nil
}

// cacheTarget returns where a path leads, past any links.
func (a *agent) cacheTarget(path string, open guest.OpenCache) (string, error) {
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		who, err := findAccount(open.User)
		home := cmp.Or(open.Home, a.imageEnv["HOME"], who.home)
		if err != nil && home == "" {
			return "", fmt.Errorf("the image has no user %q yet; write the path from /", open.User)
		}
		path = filepath.Join(home, rest)
	}
	target, err := resolve(dirOf(guest.Run{Dir: path}))
	if why := guest.Uncacheable(target); err == nil && why != "" {
		err = fmt.Errorf("it leads to %s, and %s", target, why)
	}
	return target, err
}

// resolve is filepath.EvalSymlinks for a path whose end need not exist.
func resolve(path string) (string, error) {
	target, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return target, err
	} else if _, err := os.Lstat(path); err == nil {
		return "", fmt.Errorf("the link %s leads nowhere", path)
	}
	parent, err := resolve(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

// place puts a folder of the drive on its target.
func (c *cacheDrive) place(f cacheFolder) error {
	if i := slices.IndexFunc(c.folders, func(outer cacheFolder) bool { return guest.Within(f.target, outer.target) }); i >= 0 {
		return fmt.Errorf("it is kept already, as part of %s", c.folders[i].path)
	}
	if err := c.makeFolders(f.target); err != nil {
		return err
	}
	present, err := os.ReadDir(f.target)
	if err != nil {
		return err
	}
	inCheckout := guest.Within(f.target, guest.Workspace)
	if inCheckout && slices.ContainsFunc(present, func(e fs.DirEntry) bool { return !e.Type().IsRegular() || !slices.Contains(placeholders, e.Name()) }) {
		return errors.New("the checkout has files there, which older ones must not hide")
	}
	files, work := filepath.Join(cacheMount, f.name, "files"), filepath.Join(cacheMount, f.name, "work")
	if err := os.MkdirAll(work, 0o700); err != nil {
		return err
	}
	if err := makeLike(files, f.target); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if len(present) > 0 && !inCheckout {
		err = overlayOn(f.target, files, work)
	} else if err = copyFiles(files, f.target, present); err == nil {
		err = unix.Mount(files, f.target, "", unix.MS_BIND, "")
	}
	if err == nil {
		c.folders = append(c.folders, f)
	}
	return err
}

// overlayOn leaves what the image has at target in view, and keeps only the changes.
func overlayOn(target, upper, work string) error {
	lower, err := os.Open(target) // its name could pass for more options
	if err != nil {
		return err
	}
	defer lower.Close()
	// The lower folder is another in each job, which these features do not allow for.
	const plain = ",redirect_dir=off,index=off,metacopy=off,xino=off"
	return unix.Mount("overlay", target, "overlay", 0, "lowerdir="+pathOf(lower)+",upperdir="+upper+",workdir="+work+plain)
}

func pathOf(f *os.File) string { return fmt.Sprint("/proc/self/fd/", f.Fd()) }

func copyFiles(to, from string, files []fs.DirEntry) error {
	for _, file := range files {
		content, err := os.ReadFile(filepath.Join(from, file.Name()))
		if err == nil {
			err = replaceFile(filepath.Join(to, file.Name()), string(content))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// makeFolders makes what is missing of a path, for whoever has the folder above.
func (c *cacheDrive) makeFolders(path string) error {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return errors.New("it is a file, and a cache holds folders")
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := c.makeFolders(filepath.Dir(path)); err != nil {
		return err
	}
	c.parents = append(c.parents, path)
	return makeLike(path, filepath.Dir(path))
}

// makeLike makes a folder with the owner and mode of another.
func makeLike(path, like string) error {
	var stat unix.Stat_t
	if err := unix.Stat(like, &stat); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil {
		return err
	}
	return errors.Join(os.Chown(path, int(stat.Uid), int(stat.Gid)), unix.Chmod(path, stat.Mode&0o7777))
}

// handTo lets a step's user write what is on the drive, as with the checkout. What an image has under it stays as it is.
func (c *cacheDrive) handTo(who account) {
	if c == nil {
		return
	}
	previous := c.owner
	if c.owner = who.Uid; who.Uid == 0 || who.Uid == previous {
		return
	}
	// A file that cannot be handed over is for the step to stumble on, if it needs that one.
	give := func(path string) {
		if info, err := os.Lstat(path); err == nil && info.Sys().(*syscall.Stat_t).Uid != who.Uid {
			_ = os.Lchown(path, int(who.Uid), int(who.Gid))
		}
	}
	for _, path := range c.parents {
		give(path)
	}
	for _, f := range c.folders {
		files := filepath.Join(pathOf(c.root), f.name, "files")
		_ = filepath.WalkDir(files, func(path string, _ fs.DirEntry, _ error) error {
			give(f.target + strings.TrimPrefix(path, files))
			return nil
		})
	}
}

func cacheResult(state guest.CacheResult, err error) guest.Result {
	result := resultOf(0, err)
	result.Cache = state
	return result
}
