package clients

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const localTimeout = 20 * time.Second

// Local is the clients of one user of this host.
type Local struct {
	// Path is where they are looked for.
	Path []string
	Env  []string
	// As, if set, is who they run as.
	As *syscall.Credential
}

// Own returns this process's clients. None is taken from a folder that depends on the working one.
func Own() Local {
	return Local{Env: os.Environ(), Path: slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) })}
}

// Without returns the same clients without the variables that start with prefix, and with these others.
func (l Local) Without(prefix string, env ...string) Local {
	l.Env = append(slices.DeleteFunc(slices.Clone(l.Env), func(variable string) bool { return strings.HasPrefix(strings.ToUpper(variable), prefix) }), env...)
	return l
}

// Asker runs the clients, with no terminal.
func (l Local) Asker(ctx context.Context) Asker {
	env := slices.Concat(l.Env, []string{"PWD=/", "PATH=" + strings.Join(l.Path, ":")})
	for name, value := range Variables() {
		env = append(env, name+"="+value)
	}
	return func(argv ...string) string {
		for _, dir := range l.Path {
			if program, err := exec.LookPath(filepath.Join(dir, argv[0])); err == nil {
				ctx, cancel := context.WithTimeout(ctx, localTimeout)
				defer cancel()
				var answer Answer
				cmd := exec.CommandContext(ctx, program, argv[1:]...)
				cmd.Dir, cmd.Env, cmd.Stdout, cmd.WaitDelay = "/", env, &answer, time.Second
				cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: l.As}
				cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
				if cmd.Run() != nil {
					return ""
				}
				return answer.String()
			}
		}
		return ""
	}
}
