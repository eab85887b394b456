package agent

import (
	"fmt"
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

// pullLFS puts each LFS file of HEAD in its pointer's place, or fails.
func (r repository) pullLFS() error {
	r = r.with(fmt.Sprint("GIT_CONFIG_COUNT=", len(lfsSettings)))
	for i, s := range lfsSettings {
		r = r.with(fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", i, s[0]), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, s[1]))
	}
	if _, err := r.git("lfs", "pull", "origin"); err != nil {
		return err
	}
	list, err := r.git("lfs", "ls-files", "HEAD")
	var pointers []string
	for line := range strings.SplitSeq(list, "\n") {
		// The object's id, "*" for content or "-" for a pointer, and the name.
		if fields := strings.SplitN(line, " ", 3); len(fields) == 3 && fields[1] == "-" {
			pointers = append(pointers, fields[2])
		}
	}
	if len(pointers) > 0 {
		return fmt.Errorf("only pointers came for %s", some(pointers))
	}
	return err
}
