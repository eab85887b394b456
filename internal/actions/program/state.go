package program

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/filelock"
)

const (
	// lifeAfterRelease is how long GitHub goes on giving a version jobs once a newer one is out.
	lifeAfterRelease = 30 * 24 * time.Hour
	// grace is how long a drive stays after it has been replaced. A VM that has opened it keeps it anyway.
	grace = time.Hour
)

var (
	// ErrNone reports that no program is stored.
	ErrNone    = errors.New("GitHub's runner program is not stored yet")
	errDamaged = errors.New("the stored runner program is damaged")
)

// state is the one file that says which drive is current.
type state struct {
	Version string      `json:"version"`
	Digest  string      `json:"digest"`
	Drive   images.Blob `json:"drive"`
	Stored  time.Time   `json:"stored"`
	// Deprecated is GitHub's own date for Version.
	Deprecated time.Time `json:"deprecated,omitzero"`
	// Newer says when each later release was first seen.
	Newer   map[string]time.Time `json:"newer,omitempty"`
	Checked time.Time            `json:"checked,omitzero"`
	Problem string               `json:"problem,omitempty"`
}

// shelf is the program's folder: an image store of its own, into which `image prune` does not look.
type shelf struct{ images.Store }

func shelfOf(c *config.Config) shelf {
	return shelf{images.Store{Dir: filepath.Join(c.ImageDir, "runner"), MaxSize: int64(c.Limits.Image), KeepFree: int64(c.Limits.FreeDisk)}}
}

// Stored returns the program as it is on disk, expired or not.
func Stored(c *config.Config) (Program, error) {
	s := shelfOf(c)
	st, err := s.load()
	if err != nil {
		return Program{}, err
	}
	return s.program(st), nil
}

func (s shelf) statePath() string { return filepath.Join(s.Dir, "current.json") }

func (s shelf) load() (st state, err error) {
	data, err := os.ReadFile(s.statePath())
	if errors.Is(err, fs.ErrNotExist) {
		return state{}, fmt.Errorf("%w; %s", ErrNone, howToUpdate)
	} else if err != nil {
		return state{}, err
	}
	if err := json.Unmarshal(data, &st); err != nil || !versionShape.MatchString(st.Version) {
		return state{}, fmt.Errorf("%w (%s cannot be read); %s", errDamaged, s.statePath(), howToUpdate)
	}
	if info, err := os.Stat(s.Path(st.Drive)); err != nil || info.Size() != st.Drive.Size {
		return state{}, fmt.Errorf("%w (%s is missing or has the wrong size); %s", errDamaged, s.Path(st.Drive), howToUpdate)
	}
	return st, nil
}

// lacking reports an error of load that storing a program mends.
func lacking(err error) bool { return errors.Is(err, ErrNone) || errors.Is(err, errDamaged) }

func (s shelf) program(st state) Program {
	p := Program{Version: st.Version, Digest: st.Digest, Drive: s.Path(st.Drive), Expires: st.Deprecated, Checked: st.Checked, Problem: st.Problem}
	for version, seen := range st.Newer {
		if end := seen.Add(lifeAfterRelease); p.Expires.IsZero() || end.Before(p.Expires) {
			p.Expires, p.Estimated = end, true
		}
		if isNewer(version, p.Newer) {
			p.Newer = version
		}
	}
	return p
}

// expired goes by GitHub's own date alone.
func (st *state) expired(now time.Time) bool {
	return !st.Deprecated.IsZero() && !now.Before(st.Deprecated)
}

// see notes a release, unless it is known already or no newer than the stored one.
func (st *state) see(version string, now time.Time) {
	if _, known := st.Newer[version]; known || !isNewer(version, st.Version) {
		return
	}
	if st.Newer == nil {
		st.Newer = map[string]time.Time{}
	}
	st.Newer[version] = now
}

// replace keeps what is known of GitHub's releases, as far as it bears on the next one.
func (st *state) replace(next state) {
	before := *st
	if *st = next; before.Version == next.Version {
		st.Deprecated = before.Deprecated
	}
	st.Newer = maps.Clone(before.Newer)
	maps.DeleteFunc(st.Newer, func(version string, _ time.Time) bool { return !isNewer(version, next.Version) })
	st.see(before.Version, before.Stored)
}

// change edits the state under a lock that all processes share. Where there is none to load, edit gets an empty one.
func (s shelf) change(ctx context.Context, edit func(*state)) (state, error) {
	lock, err := filelock.Wait(ctx, filepath.Join(s.Dir, "lock"), func() {})
	if err != nil {
		return state{}, err
	}
	defer lock.Close()
	st, err := s.load()
	if err != nil && !lacking(err) {
		return state{}, err
	}
	before := st.Drive
	if edit(&st); st.Version == "" {
		return state{}, err
	}
	if before != (images.Blob{}) && before != st.Drive {
		// Its grace starts now.
		if err := os.Chtimes(s.Path(before), time.Time{}, time.Now()); err != nil {
			return state{}, err
		}
	}
	if err := s.save(st); err != nil {
		return state{}, err
	}
	s.sweep(s.Path(st.Drive))
	return st, nil
}

func (s shelf) save(st state) error {
	data, err := json.MarshalIndent(st, "", "  ")
	if err != nil {
		return err
	}
	f, err := os.OpenFile(s.statePath()+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	_, err = f.Write(append(data, '\n'))
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), s.statePath())
}

// sweep removes the other drives once their grace is over. What it cannot remove waits for the next change.
func (s shelf) sweep(current string) {
	entries, _ := os.ReadDir(filepath.Dir(current))
	for _, e := range entries {
		if info, err := e.Info(); err == nil && e.Name() != filepath.Base(current) && time.Since(info.ModTime()) > grace {
			_ = os.Remove(filepath.Join(filepath.Dir(current), e.Name()))
		}
	}
}
