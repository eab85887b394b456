package release

import (
	"context"
	"os/exec"
	"regexp"

	"golang.org/x/mod/semver"
)

var versionPattern = regexp.MustCompile(`v\d+\.\d+\.\d+`)

// Installed returns the version of the Firecracker on PATH, and whether that is no older than Version and has its own jailer.
func Installed(ctx context.Context) (version string, good bool) {
	ask := func(program string) string {
		out, err := exec.CommandContext(ctx, program, "--version").Output()
		if err != nil {
			return ""
		}
		return string(versionPattern.Find(out))
	}
	version = ask("firecracker")
	return version, semver.Compare(version, Version) >= 0 && ask("jailer") == version
}
