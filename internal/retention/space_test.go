package retention

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func threeRecords(t *testing.T, settings string) *rig {
	r := newRig(t, settings)
	r.add("b", spec{age: 20 * day})
	r.add("a", spec{age: 30 * day})
	r.add("c", spec{age: 2 * day})
	return r
}

func TestSpaceTakesArtifactsThenLogsAndNeverEvents(t *testing.T) {
	r := threeRecords(t, "")
	for _, step := range []struct {
		short units.Size
		left  string
	}{
		{0, "a:ELA b:ELA c:ELA"}, {1, "a:EL b:ELA c:ELA"}, {3 * units.KiB, "a:E b:EL c:EL"}, {units.KiB, "a:E b:E c:EL"}, {1, "a:E b:E c:EL"},
	} {
		r.short(step.short)
		r.pass()
		r.has(step.left)
	}
	must.Equal(t, "the ledger", r.logged(), "a[artifacts] b[artifacts] c[artifacts] a[logs] b[logs]")
	r.stillVerifies()
}

func TestNothingGoesThatWouldNotHelp(t *testing.T) {
	r := threeRecords(t, "")
	r.short(r.config.KeepFree() - r.config.RoomForAJob() + 5*units.KiB + 1)
	must.Contain(t, fmt.Sprint(r.pass().Warnings), "may take only 5KiB", "audit.retention.keep_free")
	r.has("a:ELA b:ELA c:ELA")
	// The aim is out of reach, but now a job can be made to fit.
	r.short(r.config.KeepFree() - r.config.RoomForAJob() + 4*units.KiB)
	r.pass()
	r.has("a:E b:EL c:EL")
}

// upgraded has a and b from before the upgrade, marked as the migration does.
func upgraded(t *testing.T, settings string) *rig {
	r := threeRecords(t, settings)
	db := must.Get(sql.Open("sqlite", r.config.StateDir+"/firebreak.db"))
	defer db.Close()
	must.Get(db.ExecContext(t.Context(), `INSERT INTO attempts (job_id, number, unchained) SELECT id, 1, name != 'c' FROM jobs`))
	return r
}

func TestAnUpgradeAloneCostsNoOldRecord(t *testing.T) {
	r := upgraded(t, "")
	lesser := r.config.KeepFree() - r.config.RoomForAJob()
	for _, step := range []struct {
		short  units.Size
		left   string
		blamed bool
	}{
		{2 * units.KiB, "a:ELA b:ELA c:ELA", true},
		{6 * units.KiB, "a:ELA b:ELA c:ELA", false}, // they would not be enough
		{lesser + 2*units.KiB, "a:ELA b:ELA c:ELA", true},
		{units.KiB, "a:ELA b:ELA c:EL", false},
	} {
		r.short(step.short)
		r.pass()
		r.has(step.left)
		said := fmt.Sprint(must.Get(r.Status(t.Context())).Warnings)
		must.Equal(t, "the status "+said, strings.Contains(said, "4KiB of logs and artifacts are from before the upgrade"), step.blamed)
	}
	r.wait(375 * day)
	r.pass()
	r.has("a: b:ELA c:EL")
}

func TestOldRecordsGoForSpaceOnceTheOperatorHasAsked(t *testing.T) {
	for _, key := range []string{"keep_free", "budget"} {
		r := upgraded(t, "audit: {retention: {"+key+": 20GiB}}")
		r.short(2 * units.KiB)
		r.pass()
		r.has("a:EL b:EL c:ELA")
	}
}

func TestAFloodOfArtifactsCostsNoLog(t *testing.T) {
	r := threeRecords(t, "")
	r.add("flood", spec{artifacts: units.MiB})
	r.short(units.MiB)
	r.pass()
	r.has("a:EL b:EL c:EL flood:ELA")
	r.wait(time.Hour + time.Minute)
	r.pass()
	r.has("a:EL b:EL c:EL flood:EL")
}

func TestAStrangersHugeLogGoesBeforeOlderOnes(t *testing.T) {
	r := newRig(t, "")
	r.add("a", spec{age: 30 * day, log: bulkyLog + 1, trusted: true})
	r.add("flood", spec{log: bulkyLog + 1})
	r.short(bulkyLog)
	r.pass()
	r.has("a:EL flood:ELA")
	r.wait(2 * time.Hour)
	r.pass()
	r.has("a:EL flood:E")
}

func TestSpareForeverKeepsEveryLog(t *testing.T) {
	r := threeRecords(t, "audit: {retention: {spare: forever, budget: 1MiB}}")
	r.add("d", spec{age: 30 * day, log: bulkyLog + 1})
	must.Contain(t, fmt.Sprint(r.pass().Warnings), "over audit.retention.budget")
	r.has("a:EL b:EL c:EL d:EL")
}

func TestBudgetLeavesOutWhatIsHeld(t *testing.T) {
	r := newRig(t, "audit: {retention: {budget: 1MiB}}")
	r.add("a", spec{age: 30 * day, artifacts: 2 * units.MiB})
	r.add("b", spec{age: 20 * day, artifacts: 600 * units.KiB})
	r.add("c", spec{age: 10 * day, artifacts: 600 * units.KiB})
	r.hold(store.HoldJob, r.ids["a"])
	r.pass()
	r.has("a:ELA b:EL c:ELA")
}

func TestSpaceThatDoesNotComeBackIsNotTakenTwice(t *testing.T) {
	r := threeRecords(t, "")
	free := r.config.KeepFree() - units.KiB
	r.free = func(string) (units.Size, error) { return free, nil } // as under a snapshot
	r.pass()
	must.Contain(t, fmt.Sprint(r.pass().Warnings), "snapshots")
	r.has("a:EL b:ELA c:ELA")
	free += units.KiB
	must.Equal(t, "warnings once it is back", len(r.pass().Warnings), 0)
	free -= units.KiB
	r.pass()
	r.has("a:EL b:EL c:ELA")
}

func TestADryRunListsWhatAPassTakes(t *testing.T) {
	r := threeRecords(t, "audit: {retention: {artifacts: 25d, budget: 1MiB}}")
	r.add("d", spec{age: 900 * day})
	r.add("e", spec{age: 21 * day, artifacts: units.MiB})
	r.short(units.MiB + 6*units.KiB)
	list := func(dry bool) (all string) {
		must.Get(r.Pass(t.Context(), Options{DryRun: dry, Each: func(t Taken) { all += fmt.Sprintf("%s: %s: %s\n", r.names[t.Job], t.PartNames(), t.Reason) }}))
		return all
	}
	dry := list(true)
	r.has("a:ELA b:ELA c:ELA d:ELA e:ELA")
	must.Equal(t, "the ledger", r.logged(), "")
	must.Contain(t, dry, "d: artifacts, logs, events: older than 400d", "a: artifacts: older than 25d", "e: artifacts: over the budget of 1MiB", "a: logs: the disk was short")
	must.Equal(t, "the real pass", list(false), dry)
}

// This runs on a real file system of its own, mounted where only one process sees it.
func TestAFullDisk(t *testing.T) {
	must.BeRoot(t)
	dir := os.Getenv("FIREBREAK_TEST_DISK")
	if dir == "" {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^TestAFullDisk$")
		cmd.Env, cmd.SysProcAttr = append(os.Environ(), "FIREBREAK_TEST_DISK="+t.TempDir()), &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
		output, _ := cmd.CombinedOutput()
		must.Contain(t, string(output), "--- PASS")
		return
	}
	must.Do(t, unix.Mount("", dir, "tmpfs", 0, "size=32m"))
	r := newRigIn(t, dir, "audit: {retention: {keep_free: 3MiB}}")
	r.free = freeSpace
	r.add("a", spec{age: 30 * day, artifacts: 4 * units.MiB})
	r.add("b", spec{age: 20 * day, artifacts: 4 * units.MiB})
	r.pass()

	must.Do(t, os.Mkdir(dir+"/vms", 0o700))
	must.Fail(t, os.WriteFile(dir+"/vms/disk", make([]byte, 32*units.MiB), 0o600), "no space")
	must.Equal(t, "a VM's drive counts as free", must.Get(freeSpace(dir)) > 3*units.MiB, true)

	free, cache := must.Get(freeSpace(dir)), machine.Caches(r.config).Dir+"/a.img"
	must.Do(t, os.Mkdir(machine.Caches(r.config).Dir, 0o700))
	must.Do(t, os.Link(dir+"/vms/disk", cache))
	must.Equal(t, "free while it is saved as a cache", must.Get(freeSpace(dir)), free)
	must.Do(t, os.Remove(dir+"/vms/disk"))
	must.Equal(t, "free with a stored cache", must.Get(freeSpace(dir)), free)

	must.Do(t, os.Rename(cache, dir+"/something else"))
	must.Equal(t, "free", must.Get(freeSpace(dir)), 0)
	r.config.Audit.Retention.KeepFree = 7 * units.MiB
	r.pass()
	r.has("a:EL b:ELA")
	r.stillVerifies()
}
