package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// maxSettings is far above any bundle of certificates or file of settings.
const maxSettings = 8 << 20

// system is the job's image, as its programs will find it. Paths are as they see them.
type system struct {
	root string // "" but in tests
	// env is the image's, which a job's own overrules.
	env map[string]string
}

func (s system) has(path string) bool {
	_, err := os.Stat(s.root + path)
	return err == nil
}

// read returns "" for all but a plain file of a sane size.
func (s system) read(path string) string {
	if info, err := os.Stat(s.root + path); err != nil || !info.Mode().IsRegular() || info.Size() > maxSettings {
		return ""
	}
	content, _ := os.ReadFile(s.root + path)
	return string(content)
}

// write keeps the mode and owner of a file that is there, and a link to one. A new file is its folder's owner's, for all to read.
func (s system) write(path, content string) error {
	path = s.root + path
	if info, err := os.Stat(path); err == nil {
		if !info.Mode().IsRegular() {
			return nil // such as /dev/null, with which an image turns a file of settings off
		}
		return os.WriteFile(path, []byte(content), 0)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	folder, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return err
	}
	owner := folder.Sys().(*syscall.Stat_t)
	_ = os.Remove(path) // a dead link
	return errors.Join(os.WriteFile(path, []byte(content), 0o644), os.Chown(path, int(owner.Uid), int(owner.Gid)))
}

// edit changes each of the files once, however many links lead to it.
func (s system) edit(paths []string, change func(content string) string) error {
	var errs []error
	var seen []fs.FileInfo
	for _, path := range paths {
		info, err := os.Stat(s.root + path)
		if err != nil || slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			continue
		}
		if before := s.read(path); before != "" {
			if after := change(before); after != before {
				errs = append(errs, s.write(path, after))
			}
		}
		// An overlay may give the file another identity when it is first written.
		if info, err = os.Stat(s.root + path); err == nil {
			seen = append(seen, info)
		}
	}
	return errors.Join(errs...)
}

// find returns what exists of each name, in each of the folders. Both are patterns.
func (s system) find(folders []string, names ...string) (paths []string) {
	for _, folder := range folders {
		if !filepath.IsAbs(folder) {
			continue
		}
		for _, name := range names {
			matches, _ := filepath.Glob(filepath.Join(s.root+folder, name))
			for _, match := range matches {
				paths = append(paths, strings.TrimPrefix(match, s.root))
			}
		}
	}
	return paths
}

// homes returns the folders of the image's users, but never the checkout.
func (s system) homes() []string {
	homes := s.find([]string{"/root", "/home/*", s.env["HOME"]}, ".")
	slices.Sort(homes)
	return slices.DeleteFunc(slices.Compact(homes), func(home string) bool { return home == guest.Workspace || !s.has(home+"/.") })
}

// prefixOf returns the folder above that of a program on the image's PATH, past any links, or "".
func (s system) prefixOf(program string) string {
	for _, path := range s.find(filepath.SplitList(s.env["PATH"]+":"+defaultPath), program) {
		if target, err := filepath.EvalSymlinks(s.root + path); err == nil {
			return filepath.Dir(filepath.Dir(strings.TrimPrefix(target, s.root)))
		}
	}
	return ""
}

// values returns those of the variables that are set, in either case of letters.
func (s system) values(names ...string) (values []string) {
	for _, name := range names {
		for _, spelling := range []string{name, strings.ToLower(name)} {
			if s.env[spelling] != "" {
				values = append(values, s.env[spelling])
			}
		}
	}
	return values
}

// unset removes variables, in either case of letters.
func (s system) unset(names ...string) {
	for _, name := range names {
		delete(s.env, name)
		delete(s.env, strings.ToLower(name))
	}
}

// withLines returns content with more after it, on a line of its own.
func withLines(content, more string) string {
	if content != "" && !strings.HasSuffix(content, "\n") {
		content += "\n"
	}
	return content + more
}
