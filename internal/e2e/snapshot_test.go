package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
	"github.com/firebreak-ci/firebreak/internal/snapshot"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func needSnapshots(t *testing.T) {
	if backend == "qemu" {
		t.Skip("only Firecracker has snapshots")
	}
}

// quickestStart is how a job starts whose shape has been seen before, when no VM is kept warm.
func quickestStart() event.Start {
	if backend == "qemu" {
		return event.StartCold
	}
	return event.StartRestored
}

// lastSnapshot returns the one that was made or restored last.
func lastSnapshot(host *machine.Host) (snapshot.Store, snapshot.Key) {
	store := snapshot.Store{Dir: host.Config.ImageDir + "/snapshots", Limit: int64(host.Config.Limits.Snapshots)}
	used := func(manifest string) time.Time { return must.Get(os.Stat(filepath.Dir(manifest))).ModTime() }
	last := slices.MaxFunc(must.Get(filepath.Glob(store.Dir+"/*/manifest.json")), func(a, b string) int { return used(a).Compare(used(b)) })
	return store, snapshot.Key(filepath.Base(filepath.Dir(last)))
}

func TestB10A23ClonesHaveTheirOwnRandomStateTimeAndFiles(t *testing.T) {
	needSnapshots(t)
	s := newSite(t, pinned, "")
	host := s.host()
	must.Do(t, host.Snapshot(t.Context(), testShape))
	time.Sleep(4 * time.Second) // a clock that went on from the snapshot is now behind
	certificate := must.Get(outside.NewCertificateFrom(time.Now(), "allowed.test"))
	server := outside.NewWeb("web")
	server.Serve(listen("127.0.0.1:443"), certificate)
	defer server.Close()

	seen := map[string]bool{}
	for i := range 3 {
		clone := s.attach(must.Get(host.Take(t.Context(), testShape)), "allowed.test")
		must.Equal(t, "start", clone.Info.Start, event.StartRestored)
		// The shell's own commands alone, since the kernel soon reseeds by itself.
		before := time.Now()
		fields := strings.Fields(clone.sh(t, `read -r id </proc/sys/kernel/random/boot_id; echo $EPOCHREALTIME $id $SRANDOM$SRANDOM; head -c16 /dev/urandom | base64`))
		after, inside := time.Now(), time.UnixMicro(int64(must.Get(strconv.ParseFloat(fields[0], 64))*1e6))
		if inside.Before(before.Add(-time.Second)) || inside.After(after.Add(time.Second)) {
			t.Errorf("clone %d read %s from its clock, between %s and %s", i, inside, before, after)
		}
		for _, value := range fields[1:] {
			if seen[value] {
				t.Errorf("two clones both have %s", value)
			}
			seen[value] = true
		}
		must.Equal(t, "what the clone finds", clone.sh(t, `echo "[$(ls -A . | xargs)]" $(cat /left /dev/shm/left 2>/dev/null)`), "[]")
		must.Equal(t, "a certificate that is younger than the snapshot",
			clone.sh(t, fmt.Sprintf("echo '%s' >ca.pem; get https://allowed.test; echo left | tee /left >/dev/shm/left; sync", certificate.PEM)), "web for allowed.test")
		if i == 0 {
			expectSnapshotReadOnly(t, inventory.VMMs()[0])
		}
		must.Do(t, clone.Destroy())
	}
	must.Equal(t, "values compared", len(seen), 9)
	store, key := lastSnapshot(host)
	must.Do(t, must.Get(store.Find(key)).Verify())
}

// expectSnapshotReadOnly shows that a VMM that a job has taken over could not change the next job's kernel.
func expectSnapshotReadOnly(t *testing.T, vmm inventory.Process) {
	must.Equal(t, "seccomp and capabilities", vmm.Status("Seccomp")+" "+vmm.Status("CapEff"), "2 0000000000000000")
	for _, name := range []string{"memory", "state"} {
		_, err := os.OpenFile(fmt.Sprintf("/proc/%d/root/%s", vmm.PID, name), os.O_WRONLY, 0)
		must.Fail(t, err, "read-only file system")
	}
	expectRateLimits(t, vmm)
}

func TestASnapshotThatIsDamagedOrStaleIsMadeAgain(t *testing.T) {
	needSnapshots(t)
	s := newSite(t, "", "")
	host := s.host()
	must.Do(t, host.Snapshot(t.Context(), testShape))
	run := func(want event.Start, texts ...string) {
		t.Helper()
		p := s.runScript("echo ran").expectExit(0)
		must.Equal(t, "start", p.report().VM.Start, want)
		must.Contain(t, p.stdout.String()+p.stderr.String(), append(texts, "ran\n")...)
	}
	run(event.StartRestored)
	store, key := lastSnapshot(host)

	memory := must.Get(os.OpenFile(must.Get(store.Find(key)).Memory(), os.O_WRONLY, 0))
	must.Get(memory.WriteAt([]byte("damage"), 400<<20)) // where the guest would never notice
	must.Do(t, memory.Close())
	run(event.StartCold, "memory has been changed", "making a snapshot")
	run(event.StartRestored)
	if testing.Short() {
		return
	}

	// These look sound. With no disk the VMM does not start, and with one it fails to read the state.
	for size, failure := range map[units.Size]string{0: "wait for its API", testShape.Disk: "/snapshot/load"} {
		draft := must.Get(store.Begin(t.Context()))
		must.Write(t, draft.State(), "not a state")
		must.Do(t, errors.Join(os.Truncate(draft.Scratch(), int64(size)), draft.Publish(key), draft.Close()))
		run(event.StartCold, "cannot be restored", failure, "making a snapshot")
		run(event.StartRestored)
	}

	// A snapshot has the VM's rate limits in it.
	must.Write(t, s.config, string(must.Get(os.ReadFile(s.config)))+"\nlimits: {disk_ops: 12345}\n")
	run(event.StartCold, "making a snapshot")
	_, other := lastSnapshot(host)
	must.Do(t, os.RemoveAll(filepath.Join(store.Dir, string(other))))
	s.setVM("snapshots: false")
	must.Write(t, s.config, strings.Replace(string(must.Get(os.ReadFile(s.config))), "limits: {disk_ops: 12345}", "", 1))
	run(event.StartCold)
}
