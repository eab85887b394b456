package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// terminal is a real one, with a firebreak process on it.
type terminal struct {
	*process
	keyboard, device *os.File
	before           unix.Termios
}

// onTerminal runs a job of one step with --shell-on-failure. What is shown arrives in stdout.
func onTerminal(s *site, step string, args ...string) *terminal {
	t, dir := s.t, s.t.TempDir()
	must.Write(t, dir+"/.firebreak.yml", "jobs: {test: {steps: ["+step+"]}}")
	return startOnTerminal(s.prepareRun(dir, append(args, "--shell-on-failure")...))
}

func startOnTerminal(p *process) *terminal {
	t, term := p.t, &terminal{process: p}
	term.keyboard = must.Get(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
	master := int(term.keyboard.Fd())
	must.Do(t, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0))
	term.device = must.Get(os.OpenFile(fmt.Sprint("/dev/pts/", must.Get(unix.IoctlGetInt(master, unix.TIOCGPTN))), os.O_RDWR|unix.O_NOCTTY, 0))
	t.Cleanup(func() { _, _ = term.device.Close(), term.keyboard.Close() })
	term.before = term.settings()
	term.resize(31, 101)
	go func() { _, _ = term.keyboard.WriteTo(&term.stdout) }()
	term.Stdin, term.Stdout, term.Stderr = term.device, term.device, term.device
	term.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	term.start()
	return term
}

func (t *terminal) settings() unix.Termios {
	return *must.Get(unix.IoctlGetTermios(int(t.keyboard.Fd()), unix.TCGETS))
}

func (t *terminal) resize(rows, columns uint16) {
	must.Do(t.t, unix.IoctlSetWinsize(int(t.keyboard.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
}

func (t *terminal) press(keys string) *terminal {
	must.Get(t.keyboard.WriteString(keys))
	return t
}

func (t *terminal) expectRestored() {
	t.t.Helper()
	must.Equal(t.t, "the terminal's settings", t.settings(), t.before)
	must.Eventually(t.t, "the last words", func() bool { return strings.Contains(t.stdout.String(), "back on the host") })
}

func TestA26ShellOnFailure(t *testing.T) {
	const limit = 20 * time.Second
	s, server := newSite(t, "resolve: {allowed.test: 127.0.0.1, forbidden.test: 127.0.0.1}", ""), web(t)
	term := onTerminal(s, `{user: runner, dir: /tmp, env: {WHERE: here}, run: "echo left >note; exit 5"}`, "--allow", "allowed.test", "--timeout", limit.String())
	term.press("touch /tmp/typed-ahead\n").await("runner@firebreak")
	opened := time.Now()
	must.Equal(t, "the terminal is raw", term.settings().Lflag&(unix.ICANON|unix.ECHO|unix.ISIG), 0)

	term.press(`echo "$WHERE $(cat note) $(ls) $(stty size) $(tty) $(curl -s allowed.test forbidden.test)."` + "\r").
		await("here left note 31 101 /dev/pts/0 web for allowed.test.")
	must.Equal(t, "seen outside", fmt.Sprint(server.Take()), "[connection GET allowed.test /]")
	term.resize(40, 120)
	term.press(`until stty size | grep '40 12.'; do sleep 0.1; done` + "\r").await("40 120")
	term.press(`sh -c 'echo sleep$((1+1)); exec sleep 999'` + "\r").await("sleep2")
	term.press("\x03").await("^C")
	term.press(`printf 'A\033]52;c;aGk=\aB\033P$q"p\033\\C\033[21t\033[6n\033]0;title\a\005D\033[31mE\033[?1049h\n'` + "\r").await("ABCD\x1b[31mE")

	time.Sleep(limit - time.Since(opened))
	term.press("echo alive$((2+2)); exit 9\r").await("alive4").expectEnd(5, "failure exit_status")
	term.expectRestored()
	must.Lack(t, term.stdout.String(), "\x1b]", "\x1bP", "\x1b[21t", "\x1b[6n")
	must.Contain(t, term.stdout.String(), "\x1b[?1049l")
}

func TestShellThatWillNotEnd(t *testing.T) {
	full(t)
	s := newSite(t, "", "")
	for _, leave := range []func(*terminal){
		func(term *terminal) { term.press("\x1d") },
		func(term *terminal) { must.Do(t, term.Process.Signal(syscall.SIGTERM)) },
	} {
		term := onTerminal(s, `{dir: absent, run: "true"}`)
		term.await("root@firebreak:/workspace#")
		term.press("cd /sys/fs/cgroup; mkdir agent; echo 1 >agent/cgroup.procs; echo hold$((1+1)); sleep 1; echo 1 >agent/cgroup.freeze\r").await("hold2")
		time.Sleep(2 * time.Second)
		leave(term)
		term.expectEnd(1, "failure exit_status")
		term.expectRestored()
	}
}
