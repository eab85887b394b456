package selftest

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/vm"
)

func emptyTrial() *trial {
	t := newTrial()
	t.servers, t.host = &servers{}, &machine.Host{Backend: &vm.Backend{Name: vm.Firecracker}}
	return t
}

func table(t *testing.T, r Report) string {
	var out strings.Builder
	must.Do(t, r.WriteTable(&out))
	return out.String()
}

func TestNoLineHoldsWhereNoVMBooted(t *testing.T) {
	trial := emptyTrial()
	trial.hostile.outcome = event.Fault(event.CauseSetup, "no boot\x1b[2J")
	r := trial.report()
	must.Equal(t, "passed", r.Passed, false)
	must.Equal(t, "unproven lines", r.count(Unproven), 11)
	must.Contain(t, table(t, r), "UNPROVEN", "the hostile job ended early: no boot", "0 of 11 guards held", "firebreak doctor")
	must.Lack(t, table(t, r), "\x1b", "FAILED", "emulation")
}

func TestABreachCountsEvenWithoutItsControl(t *testing.T) {
	trial := emptyTrial()
	trial.servers.questions.add(trial.dns + domain)
	r := trial.report()
	must.Equal(t, "failed lines", r.count(Failed), 1)
	must.Contain(t, table(t, r), "FAILED", "The job was able to leak by DNS: its data reached the name server.", "Run no stranger's code")
}

func TestAScrambledSecretIsFound(t *testing.T) {
	for _, print := range []string{`printf %s "$1"`, `printf %s "$1" | base64`} {
		trial := emptyTrial()
		out := string(must.Get(exec.CommandContext(t.Context(), "sh", "-c", print+scramble, "sh", trial.credential).Output()))
		must.Lack(t, out, trial.credential)
		trial.next.output = map[stepName]string{stepLook: out}
		must.Equal(t, print, trial.revealed(trial.credential), true)
		must.Equal(t, "another secret", trial.revealed(trial.fileSecret), false)
	}
}

func TestAMarkerIsCountedOnceWhereverItLies(t *testing.T) {
	const marker = "marker"
	for at := int(units.MiB) - len(marker) - 1; at <= int(units.MiB)+1; at++ {
		disk := must.Write(t, t.TempDir()+"/disk", strings.Repeat("\x00", at)+marker)
		must.Equal(t, "count", must.Get(countIn(disk, marker, 4*units.MiB)), 1)
	}
}

func TestTheCopyIsAnotherFileWithTheSameMode(t *testing.T) {
	dir := t.TempDir()
	from, to := must.Write(t, dir+"/from", "content"), dir+"/blobs/to"
	must.Do(t, os.Chmod(from, 0o444))
	must.Do(t, copyFile(t.Context(), from, to))
	copied := must.Get(os.Stat(to))
	must.Equal(t, "the same file", os.SameFile(must.Get(os.Stat(from)), copied), false)
	must.Equal(t, "mode", copied.Mode(), 0o444)
	must.Equal(t, "content", string(must.Get(os.ReadFile(to))), "content")

	stopped, stop := context.WithCancel(t.Context())
	stop()
	must.Fail(t, copyFile(stopped, from, dir+"/late"), "canceled")
}
