package advice

import (
	"io/fs"
	"regexp"
	"slices"
	"strings"
)

const flaws = "sys/devices/system/cpu/vulnerabilities"

var (
	// unmitigated leaves out "SMT vulnerable", which has a finding of its own.
	unmitigated  = regexp.MustCompile(`\bVulnerable\b|^Processor vulnerable|VMX: vulnerable`)
	oldMicrocode = regexp.MustCompile(`(?i)no microcode`)
)

// flawsLike returns the names of the flaws whose state, as the kernel gives it, matches.
func (h host) flawsLike(state *regexp.Regexp) (names []string) {
	files, _ := fs.ReadDir(h, flaws)
	for _, f := range files {
		if f.Name() != "old_microcode" && state.MatchString(h.read(flaws+"/"+f.Name())) {
			names = append(names, f.Name())
		}
	}
	return names
}

var anyState, unknownState = regexp.MustCompile(`.`), regexp.MustCompile(`^Unknown`)

func (h host) vulnerabilities() (Level, string) {
	open, unknown := h.flawsLike(unmitigated), h.flawsLike(unknownState)
	switch {
	case h.bootedWith("mitigations=off"):
		return warn("the kernel guards against none of the processor's flaws, so a job may read the memory of others\nremove mitigations=off from its command line")
	case len(open) > 0:
		return warn("the kernel reports no full mitigation of %s\nupdate the kernel and the microcode; /%s has the details", strings.Join(open, ", "), flaws)
	case len(h.flawsLike(anyState)) == 0:
		return Note, "the kernel does not say which flaws the processor has"
	case len(unknown) > 0:
		return Note, "the kernel cannot tell whether " + strings.Join(unknown, ", ") + " is mitigated"
	default:
		return OK, "each flaw that the kernel knows of is mitigated or absent"
	}
}

// cpu returns a field of the first processor.
func (h host) cpu(field string) string {
	for line := range strings.Lines(h.read("proc/cpuinfo")) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == field {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func (h host) isGuest() bool { return slices.Contains(strings.Fields(h.cpu("flags")), "hypervisor") }

func (h host) bareMetal() (Level, string) {
	if !h.isGuest() {
		return OK, ""
	}
	return Note, "this host is itself a VM, so SMT, microcode and memory are also up to whoever runs it"
}

func (h host) microcode() (Level, string) {
	const fix = "install intel-microcode or amd64-microcode, or newer firmware, and reboot"
	switch lacking := h.flawsLike(oldMicrocode); {
	case len(lacking) > 0:
		return warn("it is too old to mitigate %s\n%s", strings.Join(lacking, ", "), fix)
	case strings.HasPrefix(h.read(flaws+"/old_microcode"), "Vulnerable"):
		return warn("the kernel knows of a newer one\n%s", fix)
	case h.bootedWith("dis_ucode_ldr"):
		return warn("the kernel loads no updates\nremove dis_ucode_ldr from its command line")
	case h.isGuest() || h.cpu("microcode") == "":
		return Note, "its revision cannot be seen from here"
	default:
		return OK, "revision " + h.cpu("microcode") + ", in which the kernel misses nothing"
	}
}

func (h host) smt() (Level, string) {
	switch h.read("sys/devices/system/cpu/smt/active") {
	case "1":
		return warn("two jobs can share a core, where one may spy on the other\nadd nosmt to the kernel's command line; until then, run `echo off > /sys/devices/system/cpu/smt/control`")
	case "0":
		return OK, "no core runs two threads"
	default:
		return Note, "the kernel does not say whether cores run two threads"
	}
}
