package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// driveSaying stores a program that prints a word, and returns its drive.
func driveSaying(t *testing.T, host *machine.Host, word string) string {
	archive := ocitest.Tar(ocitest.Dir(".").Owned(1001, 118, 0o755),
		ocitest.File("./bin/Runner.Listener", "#!/bin/sh\necho "+word+"\n"), ocitest.Symlink("./run", "bin/Runner.Listener"))
	own := *host.Config
	own.ImageDir = t.TempDir()
	return must.Get(program.Import(t.Context(), &own, bytes.NewReader(archive), "2.0.0", fmt.Sprintf("%x", sha256.Sum256(archive)))).Drive
}

// useProgram runs it as the runner's user, lists its folder, and then changes all that it can.
func (j *job) useProgram(t *testing.T) string {
	t.Helper()
	var out buffer
	script := `./run; echo *; echo 'echo changed' >>bin/Runner.Listener; echo >bin/new; echo >left; ./run`
	result, err := j.Run(t.Context(), guest.Run{Script: script, User: "1000", Dir: guest.ProgramDir}, &out, &out)
	must.Do(t, err)
	must.Equal(t, "exit status after "+out.String(), result.ExitCode, 0)
	return out.String()
}

func TestA23B16EachVMHasItsOwnViewOfTheProgram(t *testing.T) {
	s := newSite(t, "", "")
	host, shape := s.host(), testShape
	shape.Program = driveSaying(t, host, "one")
	before := must.Get(os.ReadFile(shape.Program))
	must.Do(t, host.Snapshot(t.Context(), shape))
	for range 2 {
		j := s.attach(must.Get(host.Take(t.Context(), shape)), "")
		must.Equal(t, "start", j.Info.Start, quickestStart())
		must.Equal(t, "the program", j.useProgram(t), "one\nbin run\none\nchanged\n")
		must.Equal(t, "drives that root can write", j.sh(t, "sync; cat /sys/block/vd*/ro | grep -c 0"), "1")
		if backend != "qemu" {
			_, err := os.OpenFile(fmt.Sprintf("/proc/%d/root/program", inventory.VMMs()[0].PID), os.O_WRONLY, 0)
			must.Fail(t, err, "read-only file system")
		}
		must.Do(t, j.Destroy())
	}
	must.Equal(t, "the drive is unchanged", bytes.Equal(must.Get(os.ReadFile(shape.Program)), before), true)
}

func TestAProgramBesideEveryOtherDriveColdAndWarm(t *testing.T) {
	full(t)
	s, registry := newImageSite(t)
	s.setVM("warm: 1")
	musl, _ := muslLayer()
	host, shape := s.host(), testShape
	shape.Cache, shape.Image = 32*units.MiB, registry.Push("team/linked:1", ocitest.Image([]string{"PATH=/bin"}, musl,
		ocitest.Gzip(ocitest.File("bin/sh", testProgram("musl-sh")), ocitest.File("var/opt/kept", "kept"), ocitest.Symlink("opt", "/var/opt"))))
	s.keep(host)
	take := func(word string, start event.Start) {
		t.Helper()
		j := s.attach(must.Get(host.Take(t.Context(), shape)), "")
		must.Equal(t, "start", j.Info.Start, start)
		must.Equal(t, "the program", j.useProgram(t), word+"\nbin run\n"+word+"\nchanged\n")
		must.Equal(t, "the image's own files, and the drives", j.sh(t, "echo $(</opt/kept) /dev/vd*"), "kept /dev/vda /dev/vdb /dev/vdc /dev/vdd /dev/vde")
		must.Do(t, j.Destroy())
	}
	shape.Program = driveSaying(t, host, "one")
	take("one", event.StartCold)
	must.Do(t, host.Settled(t.Context()))
	take("one", quickestStart())
	must.Do(t, host.Settled(t.Context()))
	take("one", event.StartWarm)
	must.Do(t, host.Settled(t.Context()))
	shape.Program = driveSaying(t, host, "two")
	take("two", event.StartCold)
}
