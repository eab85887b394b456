package program

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
)

const (
	// runnerUID is the runner user's, which has to write in the program's folder.
	runnerUID = 1000
	listener  = "bin/Runner.Listener"

	number         = `(?:0|[1-9]\d{0,8})`
	versionPattern = number + `\.` + number + `\.` + number
)

var (
	versionShape  = regexp.MustCompile(`^` + versionPattern + `$`)
	versionInName = regexp.MustCompile(`(?:^|[^\d.])(` + versionPattern + `)(?:$|\D)`)
	hexRun        = regexp.MustCompile(`[[:xdigit:]]{64,}`)

	// platforms are by Go's name for the architecture.
	platforms = map[string]struct {
		name    string
		machine elf.Machine
	}{"amd64": {"linux-x64", elf.EM_X86_64}, "arm64": {"linux-arm64", elf.EM_AARCH64}}
)

// Import stores a release's archive, and makes it the current program even if it is an older one. After an error nothing has changed.
func Import(ctx context.Context, c *config.Config, archive io.Reader, version, sha256 string) (Program, error) {
	s := shelfOf(c)
	next, err := s.add(ctx, archive, version, sha256, time.Now())
	if err != nil {
		return Program{}, err
	}
	st, err := s.change(ctx, func(st *state) { st.replace(next) })
	if err != nil {
		return Program{}, err
	}
	return s.program(st), nil
}

// add makes an archive's drive, which is not yet the current one.
func (s shelf) add(ctx context.Context, archive io.Reader, version, checksum string, now time.Time) (state, error) {
	version, err := parseVersion(version)
	if err != nil {
		return state{}, err
	}
	sum, err := parseChecksum(checksum)
	if err != nil {
		return state{}, err
	}
	drive, err := s.AddProgram(ctx, images.ProgramArchive{Content: archive, SHA256: sum, Owner: runnerUID, Main: listener, Accept: checkListener})
	return state{Version: version, Digest: fmt.Sprintf("sha256:%x", sum), Drive: drive, Stored: now.UTC()}, err
}

func checkListener(head []byte) error {
	const machineOffset = 18
	fix := "; use " + archiveName("VERSION") + " as GitHub releases it"
	switch {
	case len(head) == 0:
		return errors.New("the archive has no executable " + listener + fix)
	case bytes.HasPrefix(head, []byte("#!")): // a wrapper, which says nothing of the architecture
		return nil
	case !bytes.HasPrefix(head, []byte(elf.ELFMAG)) || len(head) < machineOffset+2:
		return errors.New("the archive's " + listener + " is not a program for Linux" + fix)
	case elf.Machine(binary.LittleEndian.Uint16(head[machineOffset:])) != platforms[runtime.GOARCH].machine:
		return errors.New("the archive's " + listener + " is for another architecture" + fix)
	}
	return nil
}

func archiveName(version string) string {
	return "actions-runner-" + platforms[runtime.GOARCH].name + "-" + version + ".tar.gz"
}

// VersionInName returns the version in the name of a release's file, or "".
func VersionInName(path string) string {
	if m := versionInName.FindStringSubmatch(filepath.Base(path)); m != nil {
		return m[1]
	}
	return ""
}

func parseVersion(typed string) (string, error) {
	version := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(typed)), "v")
	if !versionShape.MatchString(version) {
		return "", fmt.Errorf("%.40q is not a version of the runner; write three numbers, as in 2.336.0", typed)
	}
	return version, nil
}

// IsVersion reports whether s is a version as Program has it.
func IsVersion(s string) bool { return versionShape.MatchString(s) }

// isNewer takes "" for older than any version.
func isNewer(version, than string) bool { return semver.Compare("v"+version, "v"+than) > 0 }

// parseChecksum finds the one SHA-256 in whatever was pasted, such as a line from sha256sum.
func parseChecksum(typed string) (sum [sha256.Size]byte, err error) {
	found := hexRun.FindAllString(typed, 2)
	switch {
	case len(found) > 1:
		return sum, errors.New("that is more than one checksum; give only the archive's own")
	case len(found) == 0 || len(found[0]) != hex.EncodedLen(sha256.Size):
		return sum, fmt.Errorf("%.100q is not a SHA-256; copy the 64 hexadecimal digits from the release's notes", typed)
	}
	_, err = hex.Decode(sum[:], []byte(found[0]))
	return sum, err
}
