// Package inventory lists what a VM could leave on a host, so that tests can compare before and after.
//
// It asks the kernel and the disk, not Firebreak's own records.
package inventory

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/cgroup"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/machine"
)

// Process is a running process.
type Process struct {
	PID, UID int
	Command  string
}

// Status returns a field of the process's status file.
func (p Process) Status(field string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID))
	_, rest, _ := strings.Cut(string(status), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// Processes returns every live process that has a command line.
func Processes() []Process {
	var all []Process
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		var p Process
		p.PID, _ = strconv.Atoi(filepath.Base(dir))
		command, _ := os.ReadFile(dir + "/cmdline")
		if _, err := fmt.Sscan(p.Status("Uid"), &p.UID); err == nil && len(command) > 0 {
			p.Command = strings.ReplaceAll(string(command), "\x00", " ")
			all = append(all, p)
		}
	}
	return all
}

// Descendants returns the processes that this one started, directly or not. What else runs on the machine is not a test's to judge or print.
func Descendants() []Process {
	self := os.Getpid()
	return slices.DeleteFunc(Processes(), func(p Process) bool {
		for p.PID > 0 {
			if p.PID, _ = strconv.Atoi(p.Status("PPid")); p.PID == self {
				return false
			}
		}
		return true
	})
}

// VMMs returns the processes that run under a VM's uid.
func VMMs() []Process {
	first := config.Default().VM.FirstUID
	return slices.DeleteFunc(Processes(), func(p Process) bool { return p.UID <= first || p.UID > first+65536 })
}

// Take lists the VMs' processes and cgroups, the taps and network namespaces that
// are held, the mounts and links here, and the files of VMs under stateDirs.
func Take(stateDirs ...string) []string {
	var items []string
	add := func(kind, what string) { items = append(items, kind+" "+what) }
	own, _ := os.Readlink("/proc/self/ns/net")
	vmms := VMMs()
	for _, p := range Processes() {
		ours := slices.Contains(vmms, p) || strings.Contains(p.Command, " "+cgroup.Prefix)
		if ours {
			add("process", fmt.Sprint(p.PID, " ", p.Command))
		}
		// Other processes on the machine come and go, so look only at ours and at those in the test's namespace.
		if ns, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", p.PID)); !ours && ns != own {
			continue
		}
		links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.PID))
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/ns/net", p.PID))
		for _, link := range append(links, threads...) {
			switch target, _ := os.Readlink(link); {
			case strings.HasPrefix(target, "net:") && target != own:
				add("namespace", target)
			case strings.HasSuffix(target, "/net/tun"):
				add("tap", link)
			}
		}
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && strings.HasPrefix(d.Name(), cgroup.Prefix) {
			add("cgroup", path)
		}
		return nil
	})
	mounts, _ := os.ReadFile("/proc/self/mounts")
	for mount := range strings.Lines(string(mounts)) {
		add("mount", strings.Fields(mount)[1])
	}
	links, _ := net.Interfaces()
	for _, link := range links {
		add("link", link.Name)
	}
	patterns := []string{machine.IntentDir + "/*"}
	for _, dir := range stateDirs {
		patterns = append(patterns, dir+"/vms/*")
	}
	for _, pattern := range patterns {
		files, _ := filepath.Glob(pattern)
		for _, file := range files {
			add("file", file)
		}
	}
	slices.Sort(items)
	return slices.Compact(items)
}

// Without returns the items of a that b lacks.
func Without(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(item string) bool { return slices.Contains(b, item) })
}
