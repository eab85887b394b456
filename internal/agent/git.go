package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/text"
)

// gitEnv leaves git no settings but a repository's own, no way to ask for a password, and no protocol but the web's.
var gitEnv = []string{
	"PATH=" + defaultPath, "HOME=/nonexistent", "LC_ALL=C", "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0", "GIT_ALLOW_PROTOCOL=https:http",
	"GIT_CONFIG_PARAMETERS='core.fsync=none'", // the disk does not outlive the job
}

// repository is the workspace, or a submodule in it. Its git is the default image's, whatever image the job has.
type repository struct {
	agent *agent
	dir   string
	env   []string
}

// gitError is a git that ran, and failed.
type gitError struct {
	command, said string
	status        int
}

func (e *gitError) Error() string { return "git " + e.command + ": " + e.said }

// toolsRoot is a path to the root that no other path leads to.
func (a *agent) toolsRoot() string { return fmt.Sprintf("/proc/1/fd/%d", a.tools.Fd()) }

func (r repository) with(env ...string) repository {
	r.env = append(env, r.env...)
	return r
}

func (r repository) git(args ...string) (string, error) {
	var out strings.Builder
	err := r.pipe(strings.NewReader(""), &out, args...)
	return strings.TrimSuffix(out.String(), "\n"), err
}

func (r repository) pipe(input io.Reader, stdout io.Writer, args ...string) error {
	stdin, feed, err := os.Pipe()
	if err != nil {
		return err
	}
	child, err := r.agent.children.start("/usr/bin/git", append([]string{"git"}, args...), &syscall.ProcAttr{
		Dir: r.dir, Env: r.with(gitEnv...).env, Files: r.agent.withOutput(stdin),
		Sys: &syscall.SysProcAttr{Setsid: true, Chroot: r.agent.toolsRoot()},
	})
	if _ = stdin.Close(); err != nil {
		return errors.Join(fmt.Errorf("start git: %w", err), feed.Close())
	}
	var stderr bytes.Buffer
	stop := r.agent.forwardOutput(stdout, &stderr)
	_, _ = io.Copy(feed, input)
	_ = feed.Close()
	status := child.wait()
	if stop(); status != 0 {
		return &gitError{args[0], text.Tail(strings.TrimSpace(stderr.String()), 1024), status}
	}
	return nil
}

// create writes the few files of an empty repository, which saves starting git for it.
func (r repository) create(head, origin string) error {
	config := "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n"
	if len(head) == 64 {
		config = "[core]\n\trepositoryformatversion = 1\n\tfilemode = true\n[extensions]\n\tobjectformat = sha256\n"
	}
	if origin != "" {
		config += "[remote \"origin\"]\n\turl = " + quote(origin) + "\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n"
	}
	return errors.Join(
		os.MkdirAll(r.file("objects/pack"), 0o755), os.MkdirAll(r.file("refs/heads"), 0o755), os.MkdirAll(r.file("hooks"), 0o755),
		os.WriteFile(r.file("config"), []byte(config), 0o644), r.setHead(head),
	)
}

func (r repository) file(name string) string { return r.dir + "/.git/" + name }

func (r repository) setHead(commit string) error {
	return os.WriteFile(r.file("HEAD"), []byte(commit+"\n"), 0o644)
}

// quote makes s one value, or one section's name, in a git configuration.
func quote(s string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(s) + `"`
}

func appendFile(path, content string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(content)
	return errors.Join(err, f.Close())
}
