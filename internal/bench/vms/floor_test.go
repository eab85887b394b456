package vms

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cavaliergopher/cpio"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
)

// floor is Firecracker with no jailer, API or device, booting Debian's cloud kernel to an init that prints a line.
type floor struct {
	*rig
	config string
}

func (r *rig) newFloor() floor {
	image := must.Get(r.images.Get(images.Default))
	program := must.Get(os.ReadFile(must.Get(exec.LookPath("floor-init"))))
	var archive bytes.Buffer
	w := cpio.NewWriter(&archive)
	must.Do(r.b, w.WriteHeader(&cpio.Header{Name: "init", Mode: cpio.TypeReg | 0o755, Size: int64(len(program))}))
	_, err := w.Write(program)
	must.Do(r.b, errors.Join(err, w.Close()))

	dir := r.b.TempDir()
	boot := must.Get(json.Marshal(map[string]string{
		"kernel_image_path": r.images.Path(image.Kernel), "initrd_path": must.Write(r.b, dir+"/initramfs", archive.String()), "boot_args": r.kernelArgs(),
	}))
	return floor{r, must.Write(r.b, dir+"/floor.json",
		fmt.Sprintf(`{"boot-source": %s, "drives": [], "machine-config": {"vcpu_count": %d, "mem_size_mib": %d}}`, boot, cpus, memoryMiB))}
}

// kernelArgs asks a job for its kernel's, and leaves out the devices that Firecracker added to them.
func (r *rig) kernelArgs() string {
	t := r.cold(r.images, images.Default).execute("cat /proc/cmdline", func(trace) {})
	if !strings.Contains(t.output, "console=") {
		r.b.Fatalf("a job's kernel has the arguments %q: %+v", t.output, t.outcome)
	}
	return strings.Join(slices.DeleteFunc(strings.Fields(t.output), func(arg string) bool { return strings.HasPrefix(arg, "virtio_mmio.device=") }), " ")
}

func (f floor) measure() ratio.Sample {
	ctx, kill := context.WithTimeout(f.b.Context(), patience)
	cmd := exec.CommandContext(ctx, "firecracker", "--no-api", "--level", "Error", "--config-file", f.config)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	console := bufio.NewScanner(must.Get(cmd.StdoutPipe()))
	cmd.Stderr = cmd.Stdout
	defer func() {
		kill()
		_ = cmd.Wait()
	}()

	quiet(f.b)
	start := time.Now()
	must.Do(f.b, cmd.Start())
	var lines []string
	for console.Scan() {
		if strings.Contains(console.Text(), "init runs") {
			return ratio.Sample{Value: time.Since(start).Seconds()}
		}
		lines = append(lines, console.Text())
	}
	f.b.Fatalf("the floor never reached its init:\n%s", strings.Join(lines, "\n"))
	return ratio.Sample{}
}
