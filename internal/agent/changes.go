package agent

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// unignored lists the files beneath a folder of the workspace. It lends git an empty repository,
// so that it does not matter what has been committed or staged there, nor whether .git is left.
func (a *agent) unignored(sub string) (names []string, _ error) {
	const empty = "/empty.git"
	at := a.toolsRoot() + empty
	if err := errors.Join(os.MkdirAll(at+"/objects", 0o755), os.MkdirAll(at+"/refs", 0o755)); err != nil {
		return nil, err
	} else if _, err := os.Stat(at + "/HEAD"); err != nil {
		if err := os.WriteFile(at+"/HEAD", []byte("ref: refs/heads/none\n"), 0o644); err != nil {
			return nil, err
		}
	}
	dir := filepath.Join(guest.Workspace, sub)
	out, err := repository{agent: a, dir: dir}.with("GIT_DIR="+empty, "GIT_WORK_TREE="+dir,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=core.excludesFile", "GIT_CONFIG_VALUE_0="+dir+"/.git/info/exclude").git("ls-files", "-z", "--others", "--exclude-standard")
	for name := range strings.FieldsFuncSeq(out, func(r rune) bool { return r == 0 }) {
		if nested := strings.HasSuffix(name, "/"); !nested {
			names = append(names, filepath.Join(sub, name))
		} else if err == nil {
			var more []string
			more, err = a.unignored(filepath.Join(sub, name))
			names = append(names, more...)
		}
	}
	return names, err
}

// changeWriter writes the archive that answers a guest.Changes.
type changeWriter struct {
	root        *os.Root
	archive     *tar.Writer
	limit, sent int64
	// folders says of those that have been looked at whether they are real ones, and not links.
	folders map[string]bool
}

func sendChanges(workspace string, unignored func(sub string) ([]string, error), limit int64, upload io.Reader, stdout io.Writer) error {
	originals, err := guest.ReadOriginals(upload)
	if err != nil {
		return err
	}
	names, err := unignored("")
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	known := make(map[string]bool, len(originals))
	for _, o := range originals {
		known[o.Path] = true
	}
	for _, name := range names {
		if !known[name] {
			originals = append(originals, guest.Original{Path: name})
		}
	}
	buffered := bufio.NewWriterSize(stdout, 64<<10)
	w := changeWriter{root: root, archive: tar.NewWriter(buffered), limit: limit, folders: map[string]bool{".": true}}
	for _, o := range originals {
		if err := w.compare(o); err != nil {
			return err
		}
	}
	return errors.Join(w.archive.Close(), buffered.Flush())
}

func (w *changeWriter) isFolder(dir string) bool {
	if _, seen := w.folders[dir]; !seen {
		info, err := w.root.Lstat(dir)
		w.folders[dir] = err == nil && info.IsDir() && w.isFolder(filepath.Dir(dir))
	}
	return w.folders[dir]
}

// compare sends a file unless it is still the original, whose Mode is 0 if there was none.
func (w *changeWriter) compare(o guest.Original) error {
	var info fs.FileInfo
	if w.isFolder(filepath.Dir(o.Path)) {
		var err error
		if info, err = w.root.Lstat(o.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	switch {
	case info != nil && info.Mode().IsRegular():
		return w.compareContent(o)
	case info != nil && info.Mode().Type() == fs.ModeSymlink:
		target, err := w.root.Readlink(o.Path)
		if err != nil || o.Mode == 0o120000 && o.Sum == sha256.Sum256([]byte(target)) {
			return err
		}
		return w.archive.WriteHeader(&tar.Header{Name: o.Path, Typeflag: tar.TypeSymlink, Linkname: target})
	case o.Mode != 0:
		return w.archive.WriteHeader(&tar.Header{Name: o.Path, Typeflag: guest.Deleted})
	}
	return nil
}

func (w *changeWriter) compareContent(o guest.Original) error {
	f, info, err := openRegular(w.root, o.Path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	mode := uint32(0o644)
	if info.Mode()&0o100 != 0 {
		mode = 0o755
	}
	if o.Mode == 0o100000|mode {
		sum := sha256.New()
		if _, err := io.Copy(sum, io.NewSectionReader(f, 0, info.Size())); err != nil || [sha256.Size]byte(sum.Sum(nil)) == o.Sum {
			return err
		}
	}
	if w.sent += info.Size(); w.sent > w.limit {
		return fmt.Errorf("with %s the changed files are over %s (sandbox.transfer); remove it, or add it to .gitignore", o.Path, units.Size(w.limit))
	}
	if err := w.archive.WriteHeader(&tar.Header{Name: o.Path, Mode: int64(mode), Size: info.Size()}); err != nil {
		return err
	}
	if _, err = io.CopyN(w.archive, f, info.Size()); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s changed while it was being read; stop what writes to it", o.Path)
	}
	return err
}
