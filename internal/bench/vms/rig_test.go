package vms

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
)

const (
	cpus      = 1
	memoryMiB = 512
	// firstCommand shows that the checkout came before it.
	firstCommand = `read -r line <marker; echo "$line"`
	// tick is the unit of CPU time in /proc.
	tick = 10 * time.Millisecond
	// patience catches a hang, and measures nothing.
	patience = 3 * time.Minute
)

var (
	where      = os.Getenv("FIREBREAK_BENCH_VM")
	tunedStore = os.Getenv("FIREBREAK_BENCH_TUNED")
	sizedStore = os.Getenv("FIREBREAK_BENCH_SIZED")
	emulated   = where == "emulated"
)

// rig is what the sides of one benchmark share.
type rig struct {
	b      *testing.B
	hub    *fakegithub.Server
	repo   *fakegithub.Repository
	images images.Store
}

// newRig skips the benchmark unless one of these rows is wanted.
func newRig(b *testing.B, ids ...string) *rig {
	if where == "" {
		b.Skip("boots VMs; run `make bench`")
	}
	if !ratio.Chosen(b, ids...) {
		b.SkipNow()
	}
	hub := must.Get(fakegithub.Start(b.TempDir()))
	b.Cleanup(hub.Close)
	return &rig{b: b, hub: hub, repo: must.Get(hub.AddRepository("acme/app")), images: borrow(b, images.CloudKernel, config.Default().ImageDir, sizedStore)}
}

// failOnPanic lets the other benchmarks run after a set-up that failed.
func failOnPanic(b *testing.B) {
	if reason := recover(); reason != nil {
		b.Fatalf("%v\n%s", reason, debug.Stack())
	}
}

// borrow returns a store with the images of others and this kernel, so that no snapshot is taken from those or left in them.
func borrow(b *testing.B, kernel images.Kernel, dirs ...string) images.Store {
	own := b.TempDir()
	for _, dir := range dirs {
		if dir == "" {
			continue
		}
		for _, folder := range []string{"blobs", "names", "roots"} {
			must.Do(b, os.MkdirAll(filepath.Join(own, folder), 0o755))
			for _, file := range must.Get(filepath.Glob(filepath.Join(dir, folder, "*"))) {
				must.Do(b, os.Symlink(must.Get(filepath.Abs(file)), filepath.Join(own, folder, filepath.Base(file))))
			}
		}
	}
	store := images.Store{Dir: own}
	image, has := must.Get(store.Get(images.Default)).WithKernel(kernel)
	if !has {
		b.Fatalf("%s has no %s kernel; run `firebreak image build --kernel %[2]s` on it", dirs[0], kernel)
	}
	manifest := filepath.Join(own, "names", images.Default+".json")
	must.Do(b, os.Remove(manifest))
	must.Write(b, manifest, string(must.Get(json.Marshal(image))))
	return store
}

// rounds allows for the seconds that each boot takes under emulation.
func rounds(underEmulation int) int {
	if emulated {
		return underEmulation
	}
	return 31
}

// commit pushes a small repository: 50 files of 2 KiB, the job file, and a marker with this line.
func (r *rig) commit(ref, parent, marker string) string {
	files := fakegithub.Files{"marker": marker + "\n", jobfile.Name: fmt.Sprintf("jobs: {test: {steps: [{run: %q}]}}", firstCommand)}
	for i := range 50 {
		var content strings.Builder
		for line := 0; content.Len() < 2048; line++ {
			fmt.Fprintf(&content, "int value_%d_%d = %d;\n", i, line, (i+1)*line*7919)
		}
		files[fmt.Sprintf("src/part%d/file%d.c", i%5, i)] = content.String()
	}
	return must.Get(r.repo.Commit(ref, parent, files))
}

// configure writes a configuration with a state folder of its own. vm has further keys of that section.
func (r *rig) configure(store images.Store, vm string) (path string, c *config.Config) {
	path = must.Write(r.b, r.b.TempDir()+"/firebreak.yml", fmt.Sprintf(`listen: 127.0.0.1:0
state_dir: %s
image_dir: %s
repositories: [acme/*]
vm: {backend: firecracker, %s}
jobs: {defaults: {cpus: %d, memory: %dMiB, disk: 256MiB}}
%s`, r.b.TempDir(), store.Dir, vm, cpus, memoryMiB, r.hub.Config()))
	return path, must.Get(config.Load(path))
}

// quiet waits until what came before can no longer slow a measurement: the disk is up to date, and the processes
// that descend from this one use at most half a CPU. An idle daemon's timers can take a fifth of an emulated one.
func quiet(b *testing.B) {
	const window = 400 * time.Millisecond
	for start := time.Now(); time.Since(start) < patience; {
		unix.Sync()
		processes := inventory.Descendants()
		before := ticks(processes)
		time.Sleep(window)
		if used := ticks(processes) - before; used >= 0 && time.Duration(used)*tick <= window/2 {
			return
		}
	}
	b.Fatal("the VMs or the daemon never came to rest")
}

// ticks adds up the CPU time of processes, and of the children that they have waited for.
func ticks(processes []inventory.Process) (sum int) {
	for _, p := range processes {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID))
		if err != nil {
			continue // it has ended
		}
		afterName := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		for _, field := range afterName[11:15] {
			sum += must.Get(strconv.Atoi(field))
		}
	}
	return sum
}
