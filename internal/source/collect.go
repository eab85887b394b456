package source

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/disk"
)

// leaving ends the name of a mirror that is being removed. Half of one must never pass for a mirror.
const leaving = ".gone"

// hold keeps the mirror from being removed, by any process, until release is called. Its time of use is that of its folder.
func (m Mirror) hold() (release func()) {
	release = func() {}
	_ = m.locked(unix.LOCK_SH, func() error { // without the folder there is no mirror to keep
		letGo := disk.Hold(m.folder(), m.id)
		release = func() {
			if m.owner == nil { // another user's link would lead root anywhere
				_ = os.Chtimes(m.dir, time.Time{}, time.Now())
			}
			letGo()
		}
		return nil
	})
	return release
}

// folder is Dir as a path that opens nothing but a folder, even if its owner has put a link to a device or a pipe there.
func (ms *Mirrors) folder() string { return ms.Dir + "/" }

// locked orders the start of a hold and a removal. Neither has the lock for more than a few system calls.
func (ms *Mirrors) locked(how int, do func() error) error {
	dir, err := os.OpenFile(ms.Dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(dir.Fd()), how)
	}
	if err != nil {
		return err
	}
	return do()
}

// Shelf offers the mirrors that nothing uses, and that no unfinished job's repository has.
func (ms *Mirrors) Shelf() disk.Shelf {
	return disk.Shelf{Kind: disk.Mirrors, Dir: ms.Dir, List: ms.list}
}

func (ms *Mirrors) list(needs []disk.Need) (items []disk.Item, err error) {
	// A command may have removed a mirror, whose room a waiting git still holds.
	ms.standby.dismiss(func(p *process) bool { return !Mirror{dir: p.dir}.exists("") })
	entries, err := os.ReadDir(ms.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		path := filepath.Join(ms.Dir, entry.Name())
		number, ending, _ := strings.Cut(entry.Name(), ".")
		id, notID := strconv.ParseInt(number, 10, 64)
		info, gone := entry.Info()
		if notID != nil || gone != nil || !info.IsDir() {
			continue
		}
		item := disk.Item{Name: entry.Name(), Bytes: disk.Size(path)}
		switch m := ms.Of(id); {
		case ending == "git"+leaving:
			// A crash left it, so it goes whatever the budget says. If that fails it is listed, and its error shows.
			if os.RemoveAll(path) == nil {
				continue
			}
			item.Remove = func(context.Context) (bool, error) { return true, os.RemoveAll(path) }
		case path != m.dir:
			continue
		case disk.Held(ms.folder(), id) || slices.ContainsFunc(needs, func(n disk.Need) bool { return n.Repository == id }):
			item.Used = info.ModTime()
		default:
			item.Used, item.Remove = info.ModTime(), func(context.Context) (bool, error) { return m.remove() }
		}
		items = append(items, item)
	}
	return items, err
}

func (m Mirror) remove() (removed bool, err error) {
	if !m.fetching.TryLock() {
		return false, nil
	}
	defer m.fetching.Unlock()
	err = m.locked(unix.LOCK_EX, func() error {
		// In this order, since a hold that ends touches the folder first.
		if disk.Held(m.folder(), m.id) {
			return nil
		}
		info, err := os.Lstat(m.dir)
		if err != nil || disk.Recent(info.ModTime()) {
			return err
		}
		if err := os.Remove(m.dir + wholeHistory); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		err = os.Rename(m.dir, m.dir+leaving)
		removed = err == nil
		return err
	})
	if errors.Is(err, fs.ErrNotExist) { // another process was first
		return false, nil
	} else if !removed {
		return false, err
	}
	m.standby.dismiss(func(p *process) bool { return p.dir == m.dir })
	m.large.Store(false)
	return true, os.RemoveAll(m.dir + leaving)
}
