package archive

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
)

const (
	// copiedRecords is how many of the largest records the copies have room for.
	copiedRecords = 4
	maxCopies     = 4096
)

// copies is state_dir/copies: a folder for each record, whose time is that of its last use.
// Whoever fills one holds a shared lock on it, and whoever removes one an exclusive lock.
type copies struct {
	top   string
	limit int64
	// root is the folder below top that is in use.
	root string
	// fresh counts the bytes that this process has added since it last trimmed.
	fresh atomic.Int64
}

func newCopies(stateDir string, limit int64) (*copies, error) {
	// Copies are never synced, so none may outlive the kernel that held them.
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	top := filepath.Join(stateDir, "copies")
	return &copies{top: top, root: filepath.Join(top, strings.TrimSpace(string(boot))), limit: limit}, nil
}

// name keeps the copy of a record without a seal apart from that of the sealed one, which may have less.
func (c *copies) name(r id, seal record.Digest) string {
	return fmt.Sprintf("%s.%d.%s", r.job, r.attempt, cmp.Or(seal.Hex(), liveFolder))
}

// scratch returns a name that is no record's.
func (c *copies) scratch() string { return rand.Text() }

func parseName(name string) (r id, seal record.Digest, ok bool) {
	kind := filepath.Ext(name)
	name = strings.TrimSuffix(name, kind)
	number := filepath.Ext(name)
	attempt, err := strconv.Atoi(strings.TrimPrefix(number, "."))
	seal, _ = record.ParseDigest(strings.TrimPrefix(kind, "."))
	return id{strings.TrimSuffix(name, number), attempt}, seal, err == nil
}

func (c *copies) path(name string) joblog.Dir { return joblog.Dir(filepath.Join(c.root, name)) }

func (c *copies) added(size int64) { c.fresh.Add(size) }

// use lets fill work on a copy, which then stays for at least the grace.
func (c *copies) use(name string, grace time.Duration, fill func(joblog.Dir) error) (joblog.Dir, error) {
	dir := c.path(name)
	lock, err := c.hold(string(dir))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	err = errors.Join(fill(dir), os.Chtimes(string(dir), time.Time{}, time.Now()))
	if c.fresh.Load() > c.limit/8 {
		_ = c.trim(grace) // Tidy does it too, and reports
	}
	return dir, err
}

func (c *copies) hold(path string) (*os.File, error) {
	for {
		dir, err := lockFolder(path, unix.LOCK_SH)
		if !errors.Is(err, fs.ErrNotExist) {
			return dir, err
		}
		if err := os.MkdirAll(path, 0o700); err != nil {
			return nil, err
		}
		c.added(c.limit / maxCopies)
	}
}

// lockFolder returns fs.ErrNotExist also if the folder has been removed while it waited.
func lockFolder(path string, how int) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = unix.Flock(int(dir.Fd()), how)
	}
	if err == nil {
		locked, _ := dir.Stat()
		if named, _ := os.Stat(path); !os.SameFile(locked, named) {
			err = fs.ErrNotExist
		}
	}
	if err != nil {
		_ = dir.Close()
		return nil, err
	}
	return dir, nil
}

// drop removes a copy, unless it is being filled or has been used within the grace.
func (c *copies) drop(name string, grace time.Duration) (dropped bool, _ error) {
	path := string(c.path(name))
	lock, err := lockFolder(path, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EWOULDBLOCK) {
		return errors.Is(err, fs.ErrNotExist), nil
	} else if err != nil {
		return false, err
	}
	defer lock.Close()
	if info, err := lock.Stat(); err != nil || time.Since(info.ModTime()).Abs() < grace {
		return false, err
	}
	// Half a copy would pass for a whole one.
	trash := string(c.path(c.scratch()))
	if err := os.Rename(path, trash); err != nil {
		return false, err
	}
	return true, os.RemoveAll(trash)
}

type copyInfo struct {
	name string
	used time.Time
	size int64
}

// list returns the copies, the least recently used first.
func (c *copies) list() (all []copyInfo, _ error) {
	folders, err := readDir(c.root)
	for _, folder := range folders {
		info, err := folder.Info()
		if err != nil {
			continue // it has just gone
		}
		one := copyInfo{name: folder.Name(), used: info.ModTime()}
		files, _ := os.ReadDir(string(c.path(one.name)))
		for _, file := range files {
			if info, err := file.Info(); err == nil {
				one.size += info.Size()
			}
		}
		all = append(all, one)
	}
	slices.SortFunc(all, func(a, b copyInfo) int { return a.used.Compare(b.used) })
	return all, err
}

// readDir takes a missing folder for an empty one.
func readDir(path string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// trim keeps the copies within their bounds, as far as the grace allows.
func (c *copies) trim(grace time.Duration) error {
	c.fresh.Store(0)
	all, err := c.list()
	count, size := len(all), int64(0)
	for _, one := range all {
		size += one.size
	}
	for _, one := range all {
		if count <= maxCopies && size <= c.limit || time.Since(one.used).Abs() < grace {
			break
		}
		dropped, failed := c.drop(one.name, grace)
		if err = cmp.Or(err, failed); dropped {
			count, size = count-1, size-one.size
		}
	}
	return err
}

// dropEarlier removes the copies from before this host last started.
func (c *copies) dropEarlier() error {
	roots, err := readDir(c.top)
	for _, other := range roots {
		if other.Name() != filepath.Base(c.root) {
			err = cmp.Or(err, os.RemoveAll(filepath.Join(c.top, other.Name())))
		}
	}
	return err
}
