package starter

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/firebreak-ci/firebreak/internal/units"
)

const maxFile = 64 * units.MiB

// project reads files in a folder, and follows no link out of it.
type project struct {
	root *os.Root
	// err is the first failure to read a file that is there.
	err error
}

func openProject(dir string) (*project, error) {
	root, err := os.OpenRoot(dir)
	return &project{root: root}, err
}

func (p *project) has(name string) bool {
	_, err := p.root.Stat(name)
	return err == nil
}

// first returns the first of the names that the project has, or "".
func (p *project) first(names ...string) string {
	for _, name := range names {
		if p.has(name) {
			return name
		}
	}
	return ""
}

func (p *project) glob(pattern string) []string {
	names, _ := fs.Glob(p.root.FS(), pattern)
	return names
}

// read returns a file's text, or "" if there is no such file.
func (p *project) read(name string) string {
	info, err := p.root.Stat(name)
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	if units.Size(info.Size()) > maxFile {
		p.err = cmp.Or(p.err, fmt.Errorf("%s is larger than %s; write the job file by hand", name, maxFile))
		return ""
	}
	data, err := p.root.ReadFile(name)
	p.err = cmp.Or(p.err, err)
	return decode(data)
}

// decode undoes what Windows does to a text file.
func decode(data []byte) string {
	data, _, _ = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

// captures returns the first group of each match.
func captures(pattern, text string) []string {
	var found []string
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, m[1])
	}
	return found
}

func capture(pattern, text string) string {
	if m := regexp.MustCompile(pattern).FindStringSubmatch(text); m != nil {
		return m[1]
	}
	return ""
}

func matches(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }
