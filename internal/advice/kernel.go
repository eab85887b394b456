package advice

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type version struct{ major, minor int }

func (v version) before(other version) bool {
	return v.major < other.major || v.major == other.major && v.minor < other.minor
}

// tested has the host kernels that Firecracker's makers test it on.
var tested = []version{{5, 10}, {6, 1}, {6, 18}}

func (h host) release() (name string, v version, known bool) {
	name = h.read("proc/sys/kernel/osrelease")
	_, err := fmt.Sscanf(name, "%d.%d", &v.major, &v.minor)
	return name, v, err == nil
}

func (h host) kernel(arch string) (Level, string) {
	switch name, v, known := h.release(); {
	case !known:
		return Note, "its version cannot be read"
	case v.before(tested[0]):
		return warn("%s is older than any that Firecracker supports\ninstall 6.1 or later", name)
	case arch == "arm64" && v.before(version{6, 4}):
		return warn("%s lets a guest read the host's own counter of time\ninstall 6.4 or later", name)
	case !slices.Contains(tested, v):
		return Note, name + " is not of a series that Firecracker is tested on (5.10, 6.1, 6.18); keep it patched"
	default:
		return OK, name + " is of a series that Firecracker is tested on; keep it patched"
	}
}

// cgroupOptions returns those of the unified hierarchy, or of the cpu controller's own.
func (h host) cgroupOptions() (options []string, unified bool) {
	for line := range strings.Lines(h.read("proc/self/mounts")) {
		fields := strings.Fields(line)
		if len(fields) < 4 {
			continue
		}
		switch these := strings.Split(fields[3], ","); {
		case fields[1] == "/sys/fs/cgroup" && fields[2] == "cgroup2":
			return these, true
		case fields[2] == "cgroup" && slices.Contains(these, "cpu"):
			options = these
		}
	}
	return options, false
}

func (h host) cgroup() (Level, string) {
	if _, unified := h.cgroupOptions(); !unified {
		return warn("without v2, snapshots are slow to restore\nadd systemd.unified_cgroup_hierarchy=1 to the kernel's command line")
	}
	return OK, "v2"
}

// creation is about a lock that became slow to write in Linux 6.0. Making a VM takes it, for the thread that looks after huge pages.
func (h host) creation() (Level, string) {
	options, unified := h.cgroupOptions()
	never := h.read("sys/module/kvm/parameters/nx_huge_pages") == "never"
	immune := h.read(flaws+"/itlb_multihit") == "Not affected"
	fix := "add cgroup_favordynmods=true to the kernel's command line"
	if unified {
		fix = "run `mount -o remount,favordynmods /sys/fs/cgroup` at each boot"
	}
	if immune {
		fix = "put `options kvm nx_huge_pages=never` in /etc/modprobe.d/kvm.conf and reboot, or " + fix
	}
	switch _, v, known := h.release(); {
	case never && !immune:
		return warn("kvm's nx_huge_pages is never, and this processor needs it: a guest could halt the host\nremove that option; for speed, %s", fix)
	case !known || v.before(version{6, 0}):
		return OK, ""
	case never:
		return OK, "kvm's nx_huge_pages is never, which this processor allows"
	case slices.Contains(options, "favordynmods") || h.bootedWith("cgroup_favordynmods=true"):
		return OK, "cgroups have favordynmods"
	default:
		return warn("on this kernel each new VM may wait for a lock of the cgroups\n%s", fix)
	}
}

// kernelTimerPeriod is the default of kvm's min_timer_period_us.
const kernelTimerPeriod = 200

func (h host) timer() (Level, string) {
	period, err := strconv.Atoi(h.read("sys/module/kvm/parameters/min_timer_period_us"))
	switch {
	case err != nil:
		return OK, "" // without KVM there is no such thread, and the back end's finding says so
	case period <= kernelTimerPeriod:
		return warn("a guest can ask for a timer every %d µs, and the thread that serves it is outside the job's limit on CPU\n"+
			"put `options kvm min_timer_period_us=500` in /etc/modprobe.d/kvm.conf, reboot, and try your jobs", period)
	default:
		return OK, fmt.Sprintf("a guest's timers are at least %d µs apart", period)
	}
}

var serialConsole = regexp.MustCompile(`(?m)^tty(S|AMA)\d+`)

func (h host) console() (Level, string) {
	var level int
	serial := serialConsole.FindString(h.read("proc/consoles"))
	switch _, err := fmt.Sscan(h.read("proc/sys/kernel/printk"), &level); {
	case serial == "":
		return OK, "the kernel logs to no serial port"
	case err != nil || level > 1:
		return warn("the kernel logs to %s, and a VM's start can wait for that\nadd `quiet loglevel=1` to its command line", serial)
	default:
		return OK, "the kernel logs only emergencies to " + serial
	}
}
