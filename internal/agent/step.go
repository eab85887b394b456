package agent

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// As in a shell: the command could not be started, or was not found.
	exitCannotRun = 126
	exitNotFound  = 127
	// termTime is how long a step that is stopped has between SIGTERM and SIGKILL.
	termTime = 3 * time.Second
)

// step gives a step its input, and runs it.
func (a *agent) step(request guest.Request, upload io.Reader, stdout, stderr io.Writer) (exitCode int, err error) {
	var stdin *os.File
	var stop <-chan struct{}
	if request.Run.Stdin {
		stdin, err = inputPipe(guest.Inputs(upload))
	} else {
		stop = stopSignal(request, upload)
		stdin, err = os.Open(os.DevNull)
	}
	if err != nil {
		return 0, err
	}
	defer stdin.Close()
	return a.run(*request.Run, stdin, stop, stdout, stderr)
}

// run runs a step and waits for it, but not for what it leaves running. Closing stop ends all of that.
func (a *agent) run(run guest.Run, stdin *os.File, stop <-chan struct{}, stdout, stderr io.Writer) (exitCode int, err error) {
	a.steps++
	if info, err := os.Stat(dirOf(run)); err != nil || !info.IsDir() {
		return 0, blame(guest.BlameStep, `there is no folder %s; correct the step's "dir", or make the folder in an earlier step`, dirOf(run))
	}
	scripted := len(run.Argv) == 0
	if scripted {
		if run.Argv, err = a.scriptCommand(run.Script); err != nil {
			return exitNotFound, err
		}
	}
	var sys syscall.SysProcAttr
	// Only a cgroup holds on to what detaches itself. Other steps stay in the root one, where container tools expect to be.
	group := fmt.Sprintf("/sys/fs/cgroup/step-%d", a.steps)
	if stop != nil {
		defer startIn(group, &sys)()
	}

	// From here on a failure is the job's: it names a user or a program that the image lacks.
	child, err := a.start(run, a.withOutput(stdin), sys)
	if err != nil {
		exitCode = exitCodeOf(err)
		if broken := (brokenProgram{}); scripted && errors.As(err, &broken) {
			return exitCode, blame(guest.BlameImage, "the image's shell cannot start: %w; mend the image, or choose another", err)
		}
		_, _ = fmt.Fprintln(stderr, "firebreak:", err)
		return exitCode, nil
	}
	defer a.forwardOutput(stdout, stderr)()
	select {
	case <-child.exited:
	case <-stop:
		child.terminate(group)
	}
	return child.wait(), nil
}

// startIn has a process start in a new cgroup, if that can be made.
func startIn(cgroup string, sys *syscall.SysProcAttr) (done func()) {
	if os.Mkdir(cgroup, 0o755) == nil {
		if f, err := os.Open(cgroup); err == nil {
			sys.UseCgroupFD, sys.CgroupFD = true, int(f.Fd())
			return func() { _ = f.Close() }
		}
	}
	return func() {}
}

// exitCodeOf is for a program that did not start.
func exitCodeOf(err error) int {
	if errors.Is(err, fs.ErrNotExist) {
		return exitNotFound
	}
	return exitCannotRun
}

// terminate ends a process, its group and its cgroup.
func (c *child) terminate(cgroup string) {
	_ = syscall.Kill(-c.pid, syscall.SIGTERM)
	select {
	case <-c.exited:
	case <-time.After(termTime):
	}
	_ = syscall.Kill(-c.pid, syscall.SIGKILL)
	_ = os.WriteFile(cgroup+"/cgroup.kill", []byte("1"), 0)
}

func dirOf(run guest.Run) string {
	if filepath.IsAbs(run.Dir) {
		return run.Dir
	}
	return filepath.Join(guest.Workspace, run.Dir)
}

func (a *agent) scriptCommand(script string) ([]string, error) {
	shell, err := a.findShell()
	if err != nil {
		return nil, err
	}
	path := fmt.Sprintf("%s/step-%d.sh", scriptDir, a.steps)
	if err := os.WriteFile(path, []byte(script), 0o644); err != nil {
		return nil, err
	}
	if filepath.Base(shell) == "bash" {
		return []string{shell, "-eo", "pipefail", path}, nil
	}
	return []string{shell, "-e", path}, nil
}

// start starts run.Argv as its user, in its folder and in a session of its own.
func (a *agent) start(run guest.Run, files []uintptr, sys syscall.SysProcAttr) (*child, error) {
	who, err := findAccount(run.User)
	if err != nil {
		return nil, err
	}
	if err := a.handWorkspaceTo(who); err != nil {
		return nil, err
	}
	a.cache.handTo(who)
	env := map[string]string{"PATH": defaultPath, "HOME": who.home, "USER": who.name, "LANG": "C.UTF-8"}
	maps.Copy(env, a.imageEnv)
	maps.Copy(env, run.Env)
	path, err := lookPath(run.Argv[0], env["PATH"])
	if err != nil {
		return nil, err
	}
	if sys.Setctty {
		_ = syscall.Fchown(int(files[0]), int(who.Uid), -1) // for programs that open their terminal by name
	}
	sys.Setsid, sys.Credential = true, &who.Credential
	attr := &syscall.ProcAttr{Dir: dirOf(run), Files: files, Sys: &sys}
	for name, value := range env {
		attr.Env = append(attr.Env, name+"="+value)
	}
	child, err := a.children.start(path, run.Argv, attr)
	if err != nil {
		return nil, whyNotStarted(path, attr.Dir, err)
	}
	return child, nil
}

// withOutput returns the descriptors of a process that writes to the job's output.
func (a *agent) withOutput(stdin *os.File) []uintptr {
	return []uintptr{stdin.Fd(), uintptr(a.output[0].writeFD), uintptr(a.output[1].writeFD)}
}

func (a *agent) forwardOutput(stdout, stderr io.Writer) (stop func()) {
	stopOut, stopErr := a.output[0].forward(stdout), a.output[1].forward(stderr)
	return func() {
		stopErr()
		stopOut()
	}
}
