package agent

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// lfsSettings are not written to the repository: the job's image may have git without git-lfs.
// They also overrule a .lfsconfig that would leave files out.
var lfsSettings = [][2]string{
	{"filter.lfs.process", "git-lfs filter-process"}, {"filter.lfs.clean", "git-lfs clean -- %f"},
	{"filter.lfs.smudge", "git-lfs smudge -- %f"}, {"filter.lfs.required", "true"},
	{"lfs.fetchinclude", ""}, {"lfs.fetchexclude", ""}, {"lfs.skipdownloaderrors", "false"},
	{"lfs.transfer.maxretries", "2"}, {"core.hooksPath", "/tmp/hooks"},
}

// pointer is how the small file starts that git has in place of an LFS file.
var pointer = regexp.MustCompile(`^version \S+\r?\n(ext-.*\n)*oid sha256:[0-9a-f]{64}\r?\nsize [1-9]`)

const maxPointer = 1024

// pullLFS puts each LFS file of HEAD in its pointer's place, or fails.
func (r repository) pullLFS() error {
	files, err := r.git("ls-files", "-z", "--", ":(attr:filter=lfs)")
	if err != nil || len(r.pointers(files)) == 0 {
		return err
	}
	r = r.with(fmt.Sprint("GIT_CONFIG_COUNT=", len(lfsSettings)))
	for i, s := range lfsSettings {
		r = r.with(fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", i, s[0]), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, s[1]))
	}
	if _, err := r.git("lfs", "pull", "origin"); err != nil {
		return err
	}
	if left := r.pointers(files); len(left) > 0 {
		return fmt.Errorf("only pointers came for %s", some(left))
	}
	return nil
}

// pointers returns those of the files, each ended by a zero byte, that are pointers in the work tree.
func (r repository) pointers(files string) (names []string) {
	for name := range strings.SplitSeq(files, "\x00") {
		file := r.dir + "/" + name
		if info, err := os.Lstat(file); err == nil && info.Mode().IsRegular() && info.Size() < maxPointer {
			if content, _ := os.ReadFile(file); pointer.Match(content) {
				names = append(names, name)
			}
		}
	}
	return names
}
