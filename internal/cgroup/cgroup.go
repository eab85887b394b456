// Package cgroup limits and ends the processes of one VM, on cgroup v2 or v1.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	root = "/sys/fs/cgroup"
	// Prefix starts the name of every cgroup that Firebreak makes.
	Prefix       = "firebreak-"
	periodMicros = 100_000
	killWait     = 30 * time.Second
)

var controllers = []string{"cpu", "memory", "pids"}

// Limits bounds a Group.
type Limits struct {
	CPUPercent int
	Memory     int64
	Tasks      int
}

// Group is one cgroup's folders: one on v2, and one for each controller on v1.
type Group []string

// Version returns 2 on a unified hierarchy, and otherwise 1.
func Version() int {
	var s unix.Statfs_t
	if unix.Statfs(root, &s) == nil && s.Type == unix.CGROUP2_SUPER_MAGIC {
		return 2
	}
	return 1
}

// Locate says where the cgroup for id goes, so that this can be recorded before it is made.
func Locate(id string) (Group, error) {
	if Version() == 2 {
		// A v2 cgroup with processes, as ours is, can give no controllers to children.
		return Group{filepath.Join(root, Prefix+id)}, nil
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var g Group
	for _, controller := range controllers {
		parent := filepath.Join(root, controller)
		for line := range strings.Lines(string(own)) {
			fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
			if len(fields) != 3 || !slices.Contains(strings.Split(fields[1], ","), controller) {
				continue
			}
			// Inside a container the mount already starts at the process's own cgroup.
			if _, err := os.Stat(filepath.Join(parent, fields[2])); err == nil {
				parent = filepath.Join(parent, fields[2])
			}
		}
		g = append(g, filepath.Join(parent, Prefix+id))
	}
	return g, nil
}

// Create makes the cgroup and sets its limits.
func (g Group) Create(l Limits) error {
	quota, memory, tasks := strconv.Itoa(l.CPUPercent*periodMicros/100), strconv.FormatInt(l.Memory, 10), strconv.Itoa(l.Tasks)
	var err error
	if Version() == 2 {
		err = write(root, "cgroup.subtree_control", "+"+strings.Join(controllers, " +"))
	}
	for _, dir := range g {
		err = errors.Join(err, os.Mkdir(dir, 0o755))
	}
	if err == nil && Version() == 2 {
		err = errors.Join(
			write(g[0], "cpu.max", quota+" "+strconv.Itoa(periodMicros)),
			write(g[0], "memory.max", memory), ignoreMissing(write(g[0], "memory.swap.max", "0")),
			write(g[0], "pids.max", tasks))
	} else if err == nil {
		err = errors.Join(
			write(g[0], "cpu.cfs_period_us", strconv.Itoa(periodMicros)), write(g[0], "cpu.cfs_quota_us", quota),
			write(g[1], "memory.limit_in_bytes", memory), ignoreMissing(write(g[1], "memory.memsw.limit_in_bytes", memory)),
			write(g[2], "pids.max", tasks))
	}
	if err != nil {
		return fmt.Errorf("set the VM's limits (%s must be writable, with the cpu, memory and pids controllers): %w", root, err)
	}
	return nil
}

// Add moves a process into the cgroup.
func (g Group) Add(pid int) error {
	for _, dir := range g {
		if err := write(dir, "cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

// OutOfMemory reports whether the kernel has killed a member for passing the memory limit.
func (g Group) OutOfMemory() bool {
	for _, dir := range g {
		for _, name := range []string{"memory.events", "memory.oom_control"} {
			counts, _ := os.ReadFile(filepath.Join(dir, name))
			if _, n, ok := strings.Cut(string(counts), "\noom_kill "); ok && !strings.HasPrefix(n, "0") {
				return true
			}
		}
	}
	return false
}

// CPUTime returns the processor time that the members have had, a guest's included. On v1 it counts only those that still run.
func (g Group) CPUTime() (total time.Duration, err error) {
	if Version() == 2 {
		var micros int64
		stat, err := os.ReadFile(filepath.Join(g[0], "cpu.stat"))
		if err == nil {
			_, err = fmt.Sscanf(string(stat), "usage_usec %d", &micros)
		}
		return time.Duration(micros) * time.Microsecond, err
	}
	// Not every host mounts cpuacct with cpu, so this asks each process's own clock, as clock_getcpuclockid names it.
	err = errors.New("the cgroup has no process")
	for _, pid := range members(g[0]) {
		var used unix.Timespec
		if unix.ClockGettime(^int32(pid)<<3|2, &used) == nil {
			total, err = total+time.Duration(used.Nano()), nil
		}
	}
	return total, err
}

// Remove kills every member, waits for them to end, and removes the cgroup. One that is gone counts as removed.
func (g Group) Remove() error {
	for _, dir := range g {
		if !ours(dir) {
			return fmt.Errorf("refusing to remove %s, which is not a cgroup of Firebreak's", dir)
		}
		for deadline := time.Now().Add(killWait); ; time.Sleep(5 * time.Millisecond) {
			err := ignoreMissing(unix.Rmdir(dir))
			if err == nil {
				break
			}
			if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
				return fmt.Errorf("remove %s: %w", dir, err)
			}
			kill(dir)
		}
	}
	return nil
}

// Kill kills every member, and does not wait.
func (g Group) Kill() {
	if len(g) > 0 && ours(g[0]) {
		kill(g[0])
	}
}

func ours(dir string) bool {
	return strings.HasPrefix(dir, root+"/") && strings.HasPrefix(filepath.Base(dir), Prefix)
}

func kill(dir string) {
	if write(dir, "cgroup.kill", "1") == nil {
		return
	}
	// A pid can be reused. So hold the process by descriptor first, and then check that it is a member.
	for _, pid := range members(dir) {
		fd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue
		}
		if slices.Contains(members(dir), pid) {
			_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
		}
		_ = unix.Close(fd)
	}
}

func members(dir string) []int {
	list, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	var pids []int
	for field := range strings.FieldsSeq(string(list)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func write(dir, name, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
