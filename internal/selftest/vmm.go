package selftest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/cgroup"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// unlimited is what a cgroup's "max" is read as.
const unlimited = math.MaxInt64

// vmm is a VM as the host's kernel sees it.
type vmm struct {
	id, scratch string
	group       cgroup.Group
	uid         uint32
	// proc is its process's folder, and started tells that process from a later one with the same number.
	proc, started string
	// err says why the process was not found.
	err error
}

// findVMM goes by the uid that owns the VM's disk, and not by the cgroup, which is on trial.
func findVMM(host *machine.Host, id string) vmm {
	v := vmm{id: id, scratch: host.ScratchPath(id)}
	var disk syscall.Stat_t
	if v.group, v.err = cgroup.Locate(id); v.err == nil {
		v.err = syscall.Stat(v.scratch, &disk)
	}
	if v.uid = disk.Uid; v.err != nil {
		return v
	}
	procs, _ := filepath.Glob("/proc/[0-9]*")
	for _, proc := range procs {
		if uid, err := statusField(proc, "Uid"); err == nil && uid == int64(v.uid) && uid != 0 {
			v.proc, v.started = proc, startTime(proc)
			return v
		}
	}
	v.err = errors.New("no process runs under the VM's own uid")
	return v
}

func statusField(proc, name string) (n int64, err error) {
	status, err := os.ReadFile(proc + "/status")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	if _, err := fmt.Sscan(rest, &n); err != nil {
		return 0, fmt.Errorf("%s/status has no %s", proc, name)
	}
	return n, nil
}

func startTime(proc string) string {
	const index = 19 // among the fields after the command's name
	stat, _ := os.ReadFile(proc + "/stat")
	if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > index {
		return string(fields[index])
	}
	return ""
}

// sum adds up fields of the process's status.
func (v vmm) sum(fields ...string) (total int64, err error) {
	if v.err != nil {
		return 0, v.err
	}
	for _, field := range fields {
		n, err := statusField(v.proc, field)
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

// memory returns what the process holds that the host cannot just drop.
func (v vmm) memory() (units.Size, error) {
	kib, err := v.sum("RssAnon", "RssShmem", "VmSwap")
	return units.Size(kib) * units.KiB, err
}

// limit reads a limit, under its name on cgroup v2 or v1. A cgroup that the process is not in limits nothing.
func (v vmm) limit(names ...string) (int64, error) {
	if v.err != nil {
		return 0, v.err
	}
	if _, err := os.Stat(v.proc); err != nil {
		return 0, err
	}
	for _, dir := range v.group {
		members, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		if !strings.Contains("\n"+string(members), "\n"+filepath.Base(v.proc)+"\n") {
			continue
		}
		for _, name := range names {
			value, _ := os.ReadFile(filepath.Join(dir, name))
			if n, err := strconv.ParseInt(string(bytes.TrimSpace(value)), 10, 64); err == nil {
				return n, nil
			}
		}
	}
	return unlimited, nil
}

// holds reports whether the process has a file open, and whether it may write to it.
func (v vmm) holds(path string) (open, writable bool, err error) {
	file, err := os.Stat(path)
	if err := errors.Join(err, v.err); err != nil {
		return false, false, err
	}
	descriptors, _ := filepath.Glob(v.proc + "/fd/*")
	for _, fd := range descriptors {
		target, targetErr := os.Stat(fd)
		link, linkErr := os.Lstat(fd) // its mode is how the file was opened
		if targetErr == nil && linkErr == nil && os.SameFile(target, file) {
			open, writable = true, writable || link.Mode()&0o200 != 0
		}
	}
	return open, writable, nil
}

// remains names what is still there of a VM that has been destroyed.
func (v vmm) remains() (found []string) {
	if v.id == "" {
		return nil
	}
	if v.started != "" && startTime(v.proc) == v.started {
		found = append(found, "its process")
	}
	for _, path := range append([]string{v.scratch}, v.group...) {
		if _, err := os.Lstat(path); err == nil {
			found = append(found, path)
		}
	}
	return found
}

// countIn counts a marker in the first bytes of a disk. It looks at bytes alone, and never at a guest's file system.
func countIn(path, marker string, first units.Size) (count int, err error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	const piece = int64(units.MiB)
	// A piece reaches just far enough into the next for a marker that starts in it.
	buf := make([]byte, piece+int64(len(marker))-1)
	for at := int64(0); at < int64(first); at += piece {
		n, err := f.ReadAt(buf, at)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		count += bytes.Count(buf[:n], []byte(marker))
	}
	return count, nil
}
