package agent

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// collect writes a tar archive of the files under root that the patterns match, or nothing if there are none.
// It has regular files only: a link to a file stands for that file's content.
func collect(root string, patterns []string, stop <-chan struct{}, w io.Writer) guest.Result {
	var result guest.Result
	var excluded []string
	for _, pattern := range patterns {
		if rest, ok := strings.CutPrefix(pattern, "!"); ok {
			excluded = append(excluded, path.Clean(rest))
		}
	}
	files := map[string]bool{}
	for i, pattern := range patterns {
		if strings.HasPrefix(pattern, "!") {
			continue
		}
		found := glob(root, path.Clean(pattern), excluded)
		if len(found) == 0 {
			result.Unmatched = append(result.Unmatched, i)
		}
		for _, name := range found {
			files[name] = true
		}
	}
	if result.Files = len(files); result.Files == 0 {
		return result
	}
	buffered := bufio.NewWriterSize(stoppable{w, stop}, 64<<10)
	archive := tar.NewWriter(buffered)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := archiveFile(archive, root, name); errors.Is(err, fs.ErrNotExist) {
			result.Files--
		} else if err != nil {
			return resultOf(0, err)
		}
	}
	if err := errors.Join(archive.Close(), buffered.Flush()); err != nil {
		return resultOf(0, err)
	}
	return result
}

// glob walks by itself, because io/fs, on which doublestar's walk is built, cannot name a file that is not UTF-8.
func glob(root, pattern string, excluded []string) (files []string) {
	base, _ := doublestar.SplitPattern(pattern)
	if !strings.ContainsAny(pattern, `*?[{\`) {
		base = pattern
	}
	start := filepath.Join(root, base)
	if info, err := os.Stat(start); err == nil && info.IsDir() {
		start += "/" // a link to a folder is followed where the pattern spells it out
	}
	_ = filepath.WalkDir(start, func(file string, entry fs.DirEntry, _ error) error {
		name, _ := filepath.Rel(root, file)
		// A repository's settings can run programs on the machine of whoever unpacks them.
		out := strings.Contains("/"+strings.ToLower(name)+"/", "/.git/") || slices.ContainsFunc(excluded, func(p string) bool { return covers(p, name) })
		switch {
		case entry == nil || !filepath.IsLocal(name): // nothing is there, or it is out of bounds
		case entry.IsDir():
			tooDeep := name != "." && !strings.Contains(pattern, "**") && strings.Count(name, "/") >= strings.Count(pattern, "/")
			if out || (tooDeep && !covers(pattern, name)) {
				return fs.SkipDir
			}
		case !out && covers(pattern, name):
			if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
				files = append(files, name)
			}
		}
		return nil
	})
	return files
}

// covers reports whether pattern matches name, or a folder that holds it.
func covers(pattern, name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if ok, _ := doublestar.Match(pattern, name); ok {
			return true
		}
	}
	return pattern == "."
}

func archiveFile(archive *tar.Writer, root, name string) error {
	f, err := os.Open(filepath.Join(root, name))
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err == nil {
		err = archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()})
	}
	if err != nil {
		return err
	}
	if _, err = io.CopyN(archive, f, info.Size()); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was being read; stop what writes it before the last step ends", name)
	}
	return err
}

type stoppable struct {
	w    io.Writer
	stop <-chan struct{}
}

func (s stoppable) Write(p []byte) (int, error) {
	select {
	case <-s.stop:
		return 0, errors.New("stopped by the host")
	default:
		return s.w.Write(p)
	}
}
