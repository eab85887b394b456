package advice

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

type tree map[string]string

const (
	swapHeading = "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n"
	release     = "proc/sys/kernel/osrelease"
	mounts      = "proc/self/mounts"
	nx          = "sys/module/kvm/parameters/nx_huge_pages"
	dimm        = "sys/devices/system/edac/mc/mc0/dimm1/dimm_edac_mode"
	plainV2     = "cgroup2 /sys/fs/cgroup cgroup2 rw,nosuid,nodev,noexec,relatime,nsdelegate 0 0"
	hybrid      = "tmpfs /sys/fs/cgroup tmpfs ro,mode=755 0 0\ncgroup2 /sys/fs/cgroup/unified cgroup2 rw 0 0\ncgroup /sys/fs/cgroup/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0"
)

// prepared is a server whose operator has followed all the advice.
var prepared = tree{
	release:                  "6.1.0-28-amd64",
	"proc/cmdline":           "BOOT_IMAGE=/vmlinuz-6.1.0-28-amd64 root=/dev/md1 ro console=ttyS0,115200 nosmt quiet loglevel=1",
	"proc/cpuinfo":           "processor\t: 0\nvendor_id\t: GenuineIntel\nmicrocode\t: 0x5003707\nflags\t\t: fpu vme vmx md_clear\n\nprocessor\t: 1\nmicrocode\t: 0x5003707",
	"proc/swaps":             swapHeading,
	"proc/consoles":          "tty0                 -WU (E  p  )    4:1\nttyS0                -W- (EC p a)    4:64",
	"proc/sys/kernel/printk": "1\t4\t1\t7",
	mounts:                   "proc /proc proc rw 0 0\ncgroup2 /sys/fs/cgroup cgroup2 rw,nosuid,nodev,noexec,relatime,nsdelegate,favordynmods 0 0",
	flaws + "/itlb_multihit": "KVM: Mitigation: Split huge pages",
	flaws + "/l1tf":          "Mitigation: PTE Inversion; VMX: conditional cache flushes, SMT disabled",
	flaws + "/mds":           "Not affected",
	flaws + "/spectre_v2":    "Mitigation: Enhanced / Automatic IBRS; IBPB: conditional; RSB filling; PBRSB-eIBRS: SW sequence; BHI: SW loop, KVM: SW loop",
	nx:                       "Y",
	dimm:                     "S4ECD4ED",

	"sys/devices/system/cpu/smt/active":             "0",
	"sys/kernel/mm/ksm/run":                         "0",
	"sys/kernel/mm/ksm/pages_shared":                "0",
	"sys/module/kvm/parameters/min_timer_period_us": "500",
}

func check(arch string, trees ...tree) []Finding {
	root := fstest.MapFS{}
	for _, files := range trees {
		for path, content := range files {
			root[path] = &fstest.MapFile{Data: []byte(content + "\n")}
		}
	}
	return Check(root, arch)
}

func remarks(findings []Finding) (all string) {
	for _, f := range findings {
		if f.Level != OK {
			all += string(f.Level) + " " + f.Subject + ";"
		}
	}
	return all
}

func TestEachPointIsSeenAlone(t *testing.T) {
	must.Equal(t, "findings", len(check("amd64", prepared)), 11)
	for _, c := range []struct {
		change     tree
		want, says string
	}{
		{nil, "", "revision 0x5003707"},
		{tree{release: "5.4.0-200-generic"}, "warn kernel;", "install 6.1"},
		{tree{release: "6.12.9+bpo-amd64"}, "note kernel;", "6.12.9"},
		{tree{release: "5.10.0-33-amd64", mounts: plainV2}, "", "tested on"},
		{tree{"proc/cpuinfo": "microcode\t: 0x1\nflags\t\t: fpu hypervisor"}, "note hardware;note microcode;", "itself a VM"},
		{tree{"proc/cmdline": "ro mitigations=off"}, "warn CPU;", "remove mitigations=off"},
		{tree{flaws + "/spectre_v2": "Mitigation: Enhanced / Automatic IBRS; IBPB: conditional; BHI: Vulnerable"}, "warn CPU;", "of spectre_v2"},
		{tree{flaws + "/l1tf": "Mitigation: PTE Inversion; VMX: vulnerable", flaws + "/itlb_multihit": "KVM: Vulnerable"}, "warn CPU;", "itlb_multihit, l1tf"},
		{tree{flaws + "/srbds": "Unknown: Dependent on hypervisor status"}, "note CPU;", "srbds"},
		{tree{flaws + "/mds": "Vulnerable: Clear CPU buffers attempted, no microcode; SMT disabled"}, "warn CPU;warn microcode;", "too old to mitigate mds"},
		{tree{flaws + "/old_microcode": "Vulnerable"}, "warn microcode;", "intel-microcode"},
		{tree{"proc/cmdline": "dis_ucode_ldr"}, "warn microcode;", "loads no updates"},
		{tree{"sys/devices/system/cpu/smt/active": "1", flaws + "/mds": "Mitigation: Clear CPU buffers; SMT vulnerable"}, "warn SMT;", "nosmt"},
		{tree{"sys/kernel/mm/ksm/run": "1"}, "warn KSM;", "echo 2"},
		{tree{"sys/kernel/mm/ksm/pages_shared": "312"}, "warn KSM;", "312 pages"},
		{tree{"proc/swaps": swapHeading + "/swap.img                               file\t\t8388604\t\t0\t\t-2"}, "warn swap;", "/swap.img"},
		{tree{"proc/swaps": swapHeading + "/dev/dm-1 partition 999420 0 -2", "sys/block/dm-1/dm/uuid": "LVM-Qx3"}, "warn swap;", "/dev/dm-1"},
		{tree{"proc/swaps": swapHeading + "/dev/dm-1 partition 999420 0 -2\n/dev/zram0 partition 8388604 0 100", "sys/block/dm-1/dm/uuid": "CRYPT-PLAIN-swap", "sys/block/zram0/backing_dev": "none"}, "", "encrypted"},
		{tree{"proc/swaps": swapHeading + "/dev/zram0 partition 8388604 0 100", "sys/block/zram0/backing_dev": "/dev/sda3"}, "warn swap;", "zram0"},
		{tree{dimm: "None"}, "warn ECC;", "Rowhammer"},
		{tree{dimm: "Unknown"}, "note ECC;", "does not say"},
		{tree{mounts: hybrid}, "warn cgroup;warn VM start;", "\nadd cgroup_favordynmods=true"},
		{tree{mounts: hybrid, "proc/cmdline": "cgroup_favordynmods=true"}, "warn cgroup;", "unified_cgroup_hierarchy"},
		{tree{mounts: plainV2}, "warn VM start;", "\nrun `mount -o remount,favordynmods"},
		{tree{mounts: plainV2, flaws + "/itlb_multihit": "Not affected"}, "warn VM start;", "options kvm nx_huge_pages=never"},
		{tree{mounts: plainV2, flaws + "/itlb_multihit": "Not affected", nx: "never"}, "", "which this processor allows"},
		{tree{nx: "never"}, "warn VM start;", "could halt the host"},
		{tree{"sys/module/kvm/parameters/min_timer_period_us": "200"}, "warn kvm-pit;", "min_timer_period_us=500"},
		{tree{"proc/sys/kernel/printk": "7\t4\t1\t7"}, "warn console;", "ttyS0"},
		{tree{"proc/sys/kernel/printk": "7\t4\t1\t7", "proc/consoles": "tty0 -WU (EC p  ) 4:1"}, "", "no serial port"},
	} {
		findings := check("amd64", prepared, c.change)
		must.Equal(t, c.says, remarks(findings), c.want)
		if !slices.ContainsFunc(findings, func(f Finding) bool { return strings.Contains(f.Text, c.says) }) {
			t.Errorf("%q is missing from %q", c.says, findings)
		}
	}
}

func TestArmHasItsOwnPoints(t *testing.T) {
	loud := tree{mounts: plainV2, "proc/consoles": "ttyAMA0 -W- (EC p a) 204:64", "proc/sys/kernel/printk": "4 4 1 7"}
	must.Equal(t, "on 6.1", remarks(check("arm64", prepared, loud)), "warn kernel;warn console;")
	must.Equal(t, "on 6.18", remarks(check("arm64", prepared, tree{release: "6.18.2-arm64"})), "")
}

func TestWhatCannotBeReadIsNotCalledGood(t *testing.T) {
	must.Equal(t, "an empty tree", remarks(check("amd64")), "note kernel;note CPU;note microcode;note SMT;note ECC;warn cgroup;")
}

func TestAnyContentGivesWarningsWithAFix(t *testing.T) {
	paths := slices.Sorted(maps.Keys(prepared))
	rapid.Check(t, func(t *rapid.T) {
		odd := rapid.MapOf(rapid.SampledFrom(paths), rapid.OneOf(rapid.String(), rapid.StringMatching(`[0-9 .:,/\n]{0,20}`))).Draw(t, "files")
		for _, f := range check("amd64", prepared, odd) {
			if f.Level == Warn && !strings.Contains(f.Text, "\n") {
				t.Fatalf("%q has no fix", f)
			}
		}
	})
}
