// Package advice compares a host with what Firecracker's makers advise for production.
//
// It reads /proc and /sys, and changes nothing. None of this keeps a VM from booting.
package advice

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// Level says how a host stands on one point.
type Level string

// Note is for what cannot be told from here, or is only worth knowing.
const (
	OK   Level = "ok"
	Note Level = "note"
	Warn Level = "warn"
)

// Finding is one point. The Text of a warning ends with its fix.
type Finding struct {
	Subject string
	Level   Level
	Text    string
}

// Check reads a host's root folder. arch is as in GOARCH.
func Check(root fs.FS, arch string) []Finding {
	h := host{root}
	var all []Finding
	for _, point := range []struct {
		subject string
		x86     bool
		check   func() (Level, string)
	}{
		{"kernel", false, func() (Level, string) { return h.kernel(arch) }},
		{"hardware", true, h.bareMetal},
		{"CPU", false, h.vulnerabilities},
		{"microcode", true, h.microcode},
		{"SMT", false, h.smt},
		{"KSM", false, h.ksm},
		{"swap", false, h.swap},
		{"ECC", false, h.ecc},
		{"cgroup", false, h.cgroup},
		{"VM start", true, h.creation},
		{"kvm-pit", true, h.timer},
		{"console", false, h.console},
	} {
		if point.x86 && arch != "amd64" {
			continue
		}
		if level, text := point.check(); text != "" {
			all = append(all, Finding{point.subject, level, text})
		}
	}
	return all
}

type host struct{ fs.FS }

// read returns "" for a file that is missing or closed to this user.
func (h host) read(path string) string {
	data, _ := fs.ReadFile(h, path)
	return strings.TrimSpace(string(data))
}

func (h host) bootedWith(option string) bool {
	return slices.Contains(strings.Fields(h.read("proc/cmdline")), option)
}

func warn(format string, args ...any) (Level, string) { return Warn, fmt.Sprintf(format, args...) }
