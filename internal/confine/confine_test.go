package confine

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

var system = []string{"/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache"}

// attempts are made from a folder beside "key" and "socket". Other is a process of the same user's.
var attempts = map[string]func(other int) error{
	"read a file":    func(int) error { _, err := os.ReadFile("../key"); return err },
	"list a folder":  func(int) error { _, err := os.ReadDir(".."); return err },
	"write a file":   func(int) error { return os.WriteFile("../new", nil, 0o600) },
	"link to a file": func(int) error { return os.Link("../key", "hard") },
	"plant a link":   func(int) error { return os.Symlink("../key", "soft") },
	"truncate":       func(int) error { return os.Truncate("../key", 1) },
	"open blindly":   func(int) error { _, err := unix.Open("../key", unix.O_ACCMODE, 0); return err },
	"change a mode": func(int) error {
		_ = os.Chmod("../key", 0o644)
		if must.Get(os.Stat("../key")).Mode() != 0o644 {
			return os.ErrPermission
		}
		return nil
	},
	"reach a socket": func(int) error {
		_, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: "../socket"})
		return err
	},
	"make a datagram pair": func(int) error { _, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0); return err },
	"read an environment":  func(other int) error { _, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", other)); return err },
	"signal":               func(other int) error { return unix.Kill(other, unix.SIGCONT) },
	"signal a thread":      func(other int) error { return unix.Tgkill(other, other, unix.SIGCONT) },
	"signal by a file":     func(other int) error { _, err := unix.FcntlInt(0, unix.F_SETOWN, other); return err },
	"set a limit":          func(other int) error { return unix.Prlimit(other, unix.RLIMIT_CORE, &unix.Rlimit{}, nil) },
	"leave the group":      func(int) error { return unix.Setpgid(0, 0) },
}

func TestMain(m *testing.M) {
	switch {
	case len(os.Args) == 3 && os.Args[1] == "attempt":
		for _, name := range slices.Sorted(maps.Keys(attempts)) {
			if attempts[name](must.Get(strconv.Atoi(os.Args[2]))) == nil {
				fmt.Println(name)
			}
		}
	case len(os.Args) == 3 && os.Args[1] == "call":
		cmd := exec.Command("sh", "-c", os.Args[2]) //nolint:noctx // the test kills this process
		cmd.Stdout = os.Stdout
		_ = Run(cmd, system)
	default:
		os.Exit(m.Run())
	}
}

func needLandlock(t *testing.T) {
	if err := Check(); err != nil {
		t.Skip(err)
	}
}

func TestAProgramReachesOnlyItsFolder(t *testing.T) {
	if needLandlock(t); !must.Unprivileged(t) {
		return
	}
	program := t.TempDir() + "/program"
	must.Do(t, os.WriteFile(program, must.Get(os.ReadFile("/proc/self/exe")), 0o700))
	succeeded := func(run func(*exec.Cmd) error) string {
		dir := t.TempDir()
		must.Do(t, os.Mkdir(dir+"/own", 0o700))
		must.Do(t, os.WriteFile(dir+"/key", []byte("marker"), 0o600))
		defer must.Get(net.ListenUnix("unix", &net.UnixAddr{Name: dir + "/socket"})).Close()
		var out strings.Builder
		cmd := exec.CommandContext(t.Context(), program, "attempt", strconv.Itoa(os.Getpid()))
		cmd.Dir, cmd.Stdout, cmd.Stderr = dir+"/own", &out, &out
		must.Do(t, run(cmd))
		return strings.TrimSpace(out.String())
	}
	must.Equal(t, "unconfined", succeeded((*exec.Cmd).Run), strings.Join(slices.Sorted(maps.Keys(attempts)), "\n"))
	must.Equal(t, "confined", succeeded(func(cmd *exec.Cmd) error { return Run(cmd, append(system, program)) }), "")
}

func TestAProgramKeepsItsFolderItsInputAndItsStatus(t *testing.T) {
	needLandlock(t)
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", "mkdir d; cat >d/a; mv d/a d/b; cat d/b >c; rm -r d; exit 7")
	cmd.Dir, cmd.Stdin = t.TempDir(), strings.NewReader("input")
	must.Fail(t, Run(cmd, system), "exit status 7")
	must.Equal(t, "what it wrote", string(must.Get(os.ReadFile(cmd.Dir+"/c"))), "input")
}

func TestNothingOutlivesTheProgramOrItsCaller(t *testing.T) {
	needLandlock(t)
	for script, killed := range map[string]bool{"sleep 20 && echo survived & echo started": false, "sleep 20 && echo survived & echo started; wait": true} {
		r, w, err := os.Pipe()
		must.Do(t, err)
		caller := exec.CommandContext(t.Context(), "/proc/self/exe", "call", script)
		caller.Dir, caller.Stdout = t.TempDir(), w
		must.Do(t, caller.Start())
		must.Do(t, w.Close())
		out := bufio.NewReader(r)
		must.Equal(t, "its first line", must.Get(out.ReadString('\n')), "started\n")
		if killed {
			must.Do(t, caller.Process.Signal(syscall.SIGKILL))
		}
		_ = caller.Wait()
		must.Equal(t, script, string(must.Get(io.ReadAll(out))), "")
		must.Do(t, r.Close())
	}
}

func BenchmarkStart(b *testing.B) {
	for name, run := range map[string]func(*exec.Cmd) error{"plain": (*exec.Cmd).Run, "confined": func(cmd *exec.Cmd) error { return Run(cmd, system) }} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must.Do(b, run(exec.CommandContext(b.Context(), "true")))
			}
		})
	}
}
