package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const pinned = "resolve: {allowed.test: 127.0.0.1}"

func TestDoctor(t *testing.T) {
	p := newSite(t, "", "").command("doctor").start().expectExit(0)
	must.Contain(t, p.stdout.String(), "back end   "+backend, "a VM booted")
	t.Log("\n" + p.stdout.String())
}

const workingJob = `jobs:
  test:
    cpus: 2
    env: {GREETING: hello}
    egress: {allow: [Allowed.TEST.]}
    steps:
      - run: |
          echo "$CI $GREETING $FIREBREAK_BRANCH $(id -un) $PWD $(nproc) ${HOST_SECRET-unset}"
          git status --short; git log --format=%s; ./tool; cat link; ls -A | xargs
          (while sleep 1; do date >/tmp/alive; done) &
      - name: the log is live
        run: |
          echo waiting >/dev/stderr
          curl -fsS allowed.test/gate
          (sleep 0.1 &); sleep 0.5; echo "zombies: $(ps -eo stat= | grep -c Z || true)"
      - {user: runner, run: 'touch mine; echo "$(id -un) $HOME" >/dev/stdout; git rev-parse --is-shallow-repository'}
      - name: offline
        network: off
        run: |
          rm -f /tmp/alive; until test -e /tmp/alive; do sleep 0.2; done
          curl -s allowed.test/late || echo "offline $?"
          printf 'raw \033[1m\377\n'; echo "clock $(date +%s)" >&2
          (exit 7) | true
      - run: echo never
`

func TestRunAJob(t *testing.T) {
	s, server, dir := newSite(t, pinned, ""), web(t), t.TempDir()
	t.Setenv("HOST_SECRET", "leaked")
	must.Write(t, dir+"/.firebreak.yml", workingJob)
	must.Write(t, dir+"/tool", "#!/bin/sh\necho tool ran\n")
	prepare := exec.CommandContext(t.Context(), "sh", "-ec", `git init -qb topic; echo old >edited; echo .env >.gitignore; ln -s edited link
		git add .; git -c user.name=Test -c user.email=test@example.test commit -qm first; echo new >edited; echo x >untracked; echo secret >.env`)
	prepare.Dir = dir
	must.Do(t, prepare.Run())

	gate := make(chan struct{})
	server.Mux.HandleFunc("/gate", func(w http.ResponseWriter, _ *http.Request) { <-gate; _, _ = w.Write([]byte("opened\n")) })
	start := time.Now()
	p := s.prepareRun(dir).start().await("waiting")
	close(gate)
	p.expectEnd(7, "failure exit_status")

	must.Equal(t, "stdout", p.stdout.String(), "true hello topic root /workspace 2 unset\n M edited\n?? untracked\nfirst\ntool ran\nnew\n"+
		".firebreak.yml .git .gitignore edited link tool untracked\nopened\nzombies: 0\nrunner /home/runner\ntrue\noffline 6\nraw \x1b[1m\xff\n")
	must.Equal(t, "seen outside", fmt.Sprint(server.Take()), "[connection GET allowed.test /gate]")
	_, clock, _ := strings.Cut(p.stderr.String(), "clock ")
	guestTime := must.Get(strconv.ParseInt(strings.Fields(clock)[0], 10, 64))
	must.Equal(t, "the guest's clock is the host's", guestTime >= start.Unix() && guestTime <= time.Now().Unix()+1, true)

	r := p.report()
	var steps []string
	for _, step := range r.Steps {
		steps = append(steps, step.Result())
	}
	must.Equal(t, "steps", strings.Join(steps, ", "), "success, success, success, failure (exit 7), skipped")
	must.Equal(t, "hosts", hosts(r), "allowed.test:80 allowed rule, allowed.test denied network_off")
	must.Equal(t, "back end", r.VM.Backend, backend)
	must.Equal(t, "bytes and timings", r.Egress[0].BytesUp > 0 && r.Egress[0].BytesDown > 0 && r.TimingsMS["boot"] > 0, true)
}

func TestA3A23NoPolicyNoTrafficAndNothingCarriesOver(t *testing.T) {
	s, server := newSite(t, pinned, ""), web(t)
	store := machine.Images(config.Default())
	first := s.runScript(`head -c 16 /dev/urandom | od -An -tx8; curl -fsS allowed.test >&2
		touch /left /usr/bin/left left; cp /bin/sleep /tmp/left-daemon; setsid /tmp/left-daemon 999 &
		for disk in /sys/block/vd*; do
			if grep -q 1 $disk/ro; then blockdev --setrw /dev/${disk##*/}; dd if=/dev/urandom of=/dev/${disk##*/} count=8 oflag=direct || echo refused >&2; fi
		done`, "--allow", "allowed.test").expectEnd(0, "success ")
	must.Contain(t, first.stderr.String(), "web for allowed.test", "refused")
	must.Equal(t, "seen outside with a rule", len(server.Take()), 2)

	// A bare command takes nothing from the job file.
	dir := t.TempDir()
	must.Write(t, dir+"/.firebreak.yml", "jobs: {test: {egress: {allow: [allowed.test]}, steps: [{run: x}]}}")
	second := s.prepareRun(dir, "--", "sh", "-c", `head -c 16 /dev/urandom | od -An -tx8; ls -d /left /usr/bin/left left 2>/dev/null; pgrep left-daemon
		curl -s allowed.test; curl -s -H 'Host: allowed.test' 198.18.0.1; exec "$0"`, "no-such-program").start().expectEnd(127, "failure exit_status")
	must.Equal(t, "lines, of which the first is random", strings.Count(second.stdout.String(), "\n"), 1)
	must.Lack(t, second.stdout.String(), first.stdout.String())
	must.Equal(t, "seen outside with no rule", len(server.Take()), 0)
	must.Equal(t, "hosts", hosts(second.report()), "allowed.test denied no_rule, 198.18.0.1:80 denied ip_literal")
	must.Contain(t, second.stderr.String(), `add "- allowed.test" under egress.allow`)
	must.Do(t, store.Verify(must.Get(store.Get(images.Default))))
}

func TestA3StoppedProxyMeansNoTraffic(t *testing.T) {
	s, server := newSite(t, pinned, ""), web(t)
	p := s.runScript(`while :; do curl -s -m 1 allowed.test >/dev/null || true; done`, "--allow", "allowed.test")
	p.awaitThat("traffic", func() bool { return server.Saw("GET") })
	must.Do(t, p.Process.Signal(syscall.SIGSTOP))
	time.Sleep(time.Second) // for what was already on its way
	server.Take()
	time.Sleep(4 * time.Second)
	seen := server.Take()
	must.Do(t, p.Process.Signal(syscall.SIGCONT))
	must.Equal(t, "seen while it was stopped", fmt.Sprint(seen), "[]")
	p.awaitThat("traffic again", func() bool { return server.Saw("GET") })
	must.Do(t, p.Process.Signal(syscall.SIGTERM))
	p.expectEnd(143, "cancelled cancelled")
}

func TestRealCauses(t *testing.T) {
	s := newSite(t, "", "")
	p := s.runJob("memory: 192MiB\nsteps: [{run: tail /dev/zero}]").expectEnd(137, "failure out_of_memory")
	must.Contain(t, p.stderr.String(), `ran out of memory (192MiB); raise "memory"`)
	p = s.runJob("disk: 32MiB\nsteps: [{run: cat /dev/zero >/var/fill}]").expectEnd(1, "failure disk_full")
	must.Contain(t, p.stderr.String(), `filled the disk (32MiB); raise "disk"`)
	p = s.runScript("echo c >/proc/sysrq-trigger").expectEnd(125, "error kernel_panic")
	must.Contain(t, p.stderr.String(), "sysrq triggered crash")
	// The VMM exits with status 0 here, which must not pass for the job's.
	s.runScript("echo b >/proc/sysrq-trigger").expectEnd(125, "error vm_lost")
}

func TestA4DeadlineHoldsWithTheAgentStopped(t *testing.T) {
	p := newSite(t, "", "").runScript(
		"cd /sys/fs/cgroup; mkdir agent; echo 1 >agent/cgroup.procs; echo freezing; sleep 1; echo 1 >agent/cgroup.freeze", "--timeout", "15s")
	must.Contain(t, p.expectEnd(124, "timed_out timeout").stdout.String(), "freezing")
}

func TestA26TerminalGetsNoControlCodes(t *testing.T) {
	s := newSite(t, "", "")
	terminal := must.Get(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
	defer terminal.Close()
	must.Do(t, unix.IoctlSetPointerInt(int(terminal.Fd()), unix.TIOCSPTLCK, 0))
	screen := must.Get(os.OpenFile(fmt.Sprint("/dev/pts/", must.Get(unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPTN))), os.O_RDWR|unix.O_NOCTTY, 0))
	p := s.prepareRun(t.TempDir(), "--", "printf", `\033]52;c;aGk=\a\033[31mred\033[0m`)
	p.Stdout = screen
	p.start().expectExit(0)
	must.Do(t, screen.Close())
	var shown buffer
	_, _ = terminal.WriteTo(&shown) // ends with an error, once the other side has closed
	must.Equal(t, "on the terminal", shown.String(), `\x1b]52;c;aGk=\x07red`)
}
