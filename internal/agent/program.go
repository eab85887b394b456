package agent

import (
	"bufio"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

func (a *agent) imagePath() string {
	return strings.TrimPrefix(a.imageEnv["PATH"]+":"+defaultPath, ":")
}

// findInImage goes by the image's PATH, so that a job's own cannot hide the program.
func (a *agent) findInImage(name string) (string, error) { return lookPath(name, a.imagePath()) }

func (a *agent) findShell() (string, error) {
	for _, name := range []string{"bash", "sh"} {
		if path, err := a.findInImage(name); err == nil {
			return path, nil
		}
	}
	return "", blame(guest.BlameImage, `the image has no shell (bash or sh), which "run" needs; `+
		"choose an image that has one, or start a program directly with `firebreak run -- /path/to/program`")
}

func lookPath(name, path string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, dir := range filepath.SplitList(path) {
		file := filepath.Join(dir, name)
		if info, err := os.Stat(file); err == nil && !info.IsDir() && info.Mode()&0o111 != 0 {
			return file, nil
		}
	}
	return "", fmt.Errorf("%s: command not found in the image: %w", name, fs.ErrNotExist)
}

// brokenProgram is a file that is there, but that no user could run.
type brokenProgram struct {
	errno error
	why   string
}

func (b brokenProgram) Error() string { return b.why }
func (b brokenProgram) Unwrap() error { return b.errno }

// whyNotStarted explains a failed exec. The kernel says "no such file" of a missing loader too.
func whyNotStarted(path, dir string, err error) error {
	file := path
	if !filepath.IsAbs(path) {
		file = filepath.Join(dir, path)
	}
	if errors.Is(err, syscall.ENOEXEC) {
		return brokenProgram{err, fmt.Sprintf("%s is not a program for linux/%s", path, runtime.GOARCH)}
	}
	if needs := loaderOf(file); needs != "" && errors.Is(err, fs.ErrNotExist) {
		return brokenProgram{err, fmt.Sprintf("%s needs the loader %q, which the image lacks", path, needs)}
	}
	return fmt.Errorf("%s: %w", path, err)
}

// loaderOf returns the program that the kernel starts to run a file, or "".
func loaderOf(path string) string {
	const maxName = 256
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	program, err := elf.NewFile(f)
	if err != nil {
		line, _ := bufio.NewReader(io.LimitReader(f, maxName)).ReadString('\n')
		if rest, ok := strings.CutPrefix(line, "#!"); ok {
			name, _, _ := strings.Cut(strings.Trim(rest, " \t\n"), " ")
			return name
		}
		return ""
	}
	for _, p := range program.Progs {
		if p.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(p.Open(), maxName))
			return strings.TrimRight(string(name), "\x00")
		}
	}
	return ""
}
