package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/sandbox"
)

func TestSandboxFromCreateToPatch(t *testing.T) {
	p := newProject(t, fakegithub.Files{
		".gitignore": "*.log\n", "edited": "committed\n", "gone": "x\n", "script": "true\n", "picture": "\x01\x00old", "folder/file": "x\n", "link": fakegithub.Symlink + "edited",
	}, "commands: {deny: [git push], ask: [id]}")
	p.sh("", "echo uncommitted >>edited; echo untracked >note; echo ignored >host.log")
	docs := filepath.Dir(must.Write(t, t.TempDir()+"/docs/guide", "read me"))
	before := contentsOf(p.dir, docs)
	b := p.create("--mount", docs)

	t.Log("commands")
	must.Equal(t, "the copy", b.run(0, "ls | xargs; cat edited; git status --short"), "edited folder gone link note picture script\ncommitted\nuncommitted\n M edited\n?? note\n")
	binary := strings.Repeat("\x00\xff\r\n", 100_000)
	must.Equal(t, "stdin comes back", b.do(0, "exec", binary, "--", "cat") == binary, true)
	b.run(7, "echo kept >/tmp/state; while :; do echo noise; sleep .1; done & echo $! >/tmp/pid; exit 7")
	must.Equal(t, "what lasts, and no later noise", b.run(0, "sleep .5; kill $(cat /tmp/pid); cat /tmp/state >&2"), "kept\n")
	must.Contain(t, b.do(127, "exec", "", "--", "no-such-program"), "no-such-program")
	must.Contain(t, b.run(126, "git -C . push"), `matches the deny rule "git push"`)
	must.Contain(t, b.run(1, "cat /mnt/docs/guide; touch /mnt/docs/new"), "read me", "Read-only file system")
	unasked := b.prepare("exec", "", "--", "id")
	unasked.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	must.Contain(t, unasked.start().expectExit(126).stderr.String(), "no terminal on which to ask")

	t.Log("files")
	b.do(0, "write", binary, "new folder/bin")
	must.Equal(t, "the file comes back", b.do(0, "read", "", "/workspace/new folder/bin") == binary, true)
	b.do(0, "write", "through a link\n", "link")
	b.run(0, "ln -s /etc out; ln -s ../etc/passwd up")
	for _, path := range []string{"../etc/passwd", "/etc/passwd", "out/passwd", "up"} {
		must.Contain(t, b.do(1, "read", "", path), "the workspace")
		must.Contain(t, b.do(1, "write", "overwritten", path), "the workspace")
	}
	must.Contain(t, b.do(1, "diff", ""), `"out" is a link to "/etc", which climbs out`)
	b.run(0, "grep -q root /etc/passwd; rm out up; mkdir .GIT; touch .GIT/config")
	must.Contain(t, b.do(1, "diff", ""), "touches .git")

	t.Log("the patch")
	const listing = `find . -name .git -prune -o -name '*.log' -o -type l -printf '%p -> %l\n' -o -type f -printf '%p %m ' -exec md5sum {} \; | sed 's/ 6[0-9][0-9] / /; s/ 7[0-9][0-9] / x /' | LC_ALL=C sort`
	b.run(0, `rm -r .GIT gone folder; chmod +x script; printf '\0new' >picture; echo file >folder; : >empty; echo x >vm.log; ln -s ../note 'new folder/link'
		git init -q nested; echo x >nested/file; rm -rf .git`)
	patch, want := b.do(0, "diff", ""), b.run(0, listing)
	must.Lack(t, patch, "vm.log")
	must.Equal(t, "the real folders", contentsOf(p.dir, docs), before)
	p.sh(patch, "git apply")
	must.Equal(t, "the folder with the patch", p.sh("", listing), want)

	var listed []sandbox.Status
	must.Do(t, json.Unmarshal([]byte(p.output("sandbox list", "--json")), &listed))
	must.Contain(t, fmt.Sprint(listed), b.id+" idle "+p.dir)
	must.Contain(t, b.do(0, "destroy", ""), "sha256:")
	must.Contain(t, b.run(125, "true"), "no such sandbox")
	must.Contain(t, callsIn(b.expectRecord(record.Valid)),
		"denied exec sh -ec git -C . push -> 126", "asked exec id", "allowed write_file new folder/bin -> 0", "denied read_file /etc/passwd", "allowed read_file up -> 1", "allowed diff  -> 1")
}

func TestSandboxStopsCommands(t *testing.T) {
	full(t)
	b := newProject(t, fakegithub.Files{"file": "x"}, "commands: {ask: [id]}").create()
	const sleepers = "! grep -la 'sleep.99[9]' /proc/[0-9]*/cmdline"
	must.Contain(t, b.do(124, "exec", "", "--timeout", "3s", "--", "sh", "-c", "setsid sleep 999 & trap '' TERM; sleep 999"), "time limit of 3s")
	b.run(0, sleepers)

	t.Log("a client that is killed while its input waits, and another behind it")
	first := b.prepare("exec", strings.Repeat("x", 8<<20), "--", "sh", "-c", "echo running; sleep 999").start().await("running")
	second := b.prepare("exec", "", "--", "sh", "-c", sleepers).start().await("waiting for the sandbox")
	must.Contain(t, b.output("sandbox list"), "busy")
	must.Do(t, first.Process.Kill())
	second.expectExit(0)

	t.Log("a client that stops reading")
	unread, stdout, err := os.Pipe()
	must.Do(t, err)
	stalled := b.prepare("exec", "", "--timeout", "5s", "--", "yes")
	stalled.Stdout = stdout
	stalled.start()
	must.Get(io.ReadFull(unread, make([]byte, 1)))
	b.run(0, "true")
	_, _ = unread.Close(), stdout.Close()

	t.Log("a file whose writer breaks off")
	source, feed, err := os.Pipe()
	must.Do(t, err)
	broken := b.prepare("write", "", "file")
	broken.Stdin = source
	broken.start()
	must.Get(feed.WriteString(strings.Repeat("y", 1<<20)))
	must.Do(t, broken.Process.Kill())
	_, _ = source.Close(), feed.Close()
	must.Equal(t, "the file", b.do(0, "read", "", "file"), "x")

	t.Log("a terminal")
	term := startOnTerminal(b.prepare("exec", "", "-t", "--", "sh", "-c", `stty size; printf '\033]52;c;x\a'; read -r line; echo "got $line"; exit 3`))
	term.await("31 101")
	term.press("typed\r").await("got typed").expectExit(3)
	must.Equal(t, "the terminal's settings", term.settings(), term.before)
	must.Lack(t, term.stdout.String(), "\x1b]52")
	for answer, status := range map[string]int{"y": 0, "": 126} {
		asked := startOnTerminal(b.prepare("exec", "", "--", "id"))
		asked.await("Run it?")
		asked.press(answer + "\n").expectExit(status)
	}

	t.Log("a guest that does not heed")
	const freeze = "mkdir /sys/fs/cgroup/ice; echo 1 >/sys/fs/cgroup/ice/cgroup.freeze; echo 1 >/sys/fs/cgroup/ice/cgroup.procs; sleep 999"
	must.Contain(t, b.do(125, "exec", "", "--timeout", "5s", "--", "sh", "-c", freeze), "did not stop, so the VM was destroyed")
	must.Contain(t, callsIn(b.expectRecord(record.Valid)), "allowed exec id -> 0", "denied exec id -> 126")
}

func outcomeIn(events []event.Event) string {
	o := events[len(events)-2].Finished
	return fmt.Sprint(o.Conclusion, " ", o.Cause)
}

func TestSandboxThatIsIdleLeavesItsPatch(t *testing.T) {
	full(t)
	p := newProject(t, fakegithub.Files{"file": "x"}, "idle: 20s")
	// As in the package, the records are another user's.
	must.Do(t, errors.Join(os.Chmod(filepath.Dir(p.stateDir), 0o711), os.Chown(p.stateDir, 4001, 4001)))
	must.Write(t, p.config, string(must.Get(os.ReadFile(p.config)))+"worker: {state_dir: "+t.TempDir()+"}\n")
	b := p.create()
	b.run(0, "sleep 25; echo work >new; ln -s /etc refused") // which is not idle
	b.awaitRecord()
	must.Equal(t, "the outcome", outcomeIn(b.expectRecord(record.Valid)), "timed_out idle")
	must.Equal(t, "what the patch makes", b.sh("", "tar -xOf "+joblog.Of(b.stateDir, b.id, 1).Artifacts()+" sandbox.patch | git apply; cat new"), "work\n")
}

func TestSandboxWhoseProcessOrVMDies(t *testing.T) {
	full(t)
	p := newProject(t, fakegithub.Files{"file": "x"}, "")
	b := p.create()
	must.Contain(t, b.run(6, "curl -s forbidden.test"), "a lookup of forbidden.test was denied")
	must.Contain(t, p.output("audit search", "--host", "forbidden.test"), b.id)
	must.Contain(t, p.command("audit export", b.id, "-o", "-").start().expectExit(1).stderr.String(), "--unsealed")
	must.Fail(t, joblog.CheckNoSandbox(p.stateDir), b.id)
	b.run(0, "echo before")
	status := must.Get(sandbox.Do(t.Context(), b.id, sandbox.Call{Status: true}, sandbox.Streams{})).Status
	must.Do(t, syscall.Kill(status.PID, syscall.SIGKILL))
	must.Eventually(t, "its death", func() bool { return strings.Contains(p.output("sandbox list"), b.id+"  dead") })
	must.Contain(t, b.run(125, "true"), "its process has died")
	must.Contain(t, b.do(0, "destroy", ""), "sealed as incomplete")
	must.Contain(t, callsIn(b.expectRecord(record.Incomplete)), "echo before -> 0")
	must.Lack(t, p.output("sandbox list"), b.id)
	must.Do(t, joblog.CheckNoSandbox(p.stateDir))

	b = p.create()
	must.Contain(t, b.run(125, "echo c >/proc/sysrq-trigger; sleep 999"), "the sandbox has ended")
	must.Contain(t, outcomeIn(b.expectRecord(record.Valid)), "error")
}

func TestSandboxIsOnlyItsCreators(t *testing.T) {
	full(t)
	const creator, stranger = 4001, 4002
	p := newProject(t, fakegithub.Files{"file": "x"}, "")
	t.Setenv("SUDO_UID", fmt.Sprint(creator))
	b := p.create()
	// The program itself may be where others cannot go.
	program := must.Get(os.Open(b.command("").Path))
	defer program.Close()
	as := func(uid uint32) *process {
		client := b.prepare("read", "", "file")
		client.Path, client.ExtraFiles, client.SysProcAttr.Credential = "/proc/self/fd/3", []*os.File{program}, &syscall.Credential{Uid: uid, Gid: uid}
		return client.start()
	}
	must.Equal(t, "what its creator reads", as(creator).expectExit(0).stdout.String(), "x")
	must.Contain(t, as(stranger).expectExit(1).stderr.String(), "another user's")
	must.Do(t, os.Chmod(filepath.Join(sandbox.SocketDir, b.id), 0o666))
	must.Equal(t, "what a stranger reads through an open socket", as(stranger).expectExit(1).stdout.String(), "")
	b.do(0, "destroy", "")
}

func TestSandboxRefusesSecretsBeforeAnyVM(t *testing.T) {
	p := newProject(t, fakegithub.Files{".env": "A=b"}, "")
	refused := p.command("sandbox create", "-C", p.dir).start().expectExit(1)
	must.Contain(t, refused.stderr.String(), p.dir+"/.env", "--allow-secret")
	must.Equal(t, "stdout", refused.stdout.String(), "")
}
