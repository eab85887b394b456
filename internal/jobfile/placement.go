package jobfile

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// Arch is a processor architecture, as Go spells it.
type Arch string

// The architectures.
const (
	AMD64 Arch = "amd64"
	ARM64 Arch = "arm64"
	// HostArch is this program's own.
	HostArch = Arch(runtime.GOARCH)
)

const maxLabels = 16

var labelPattern = lazy.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// Placement says which workers may run a job. The zero value is any.
type Placement struct {
	Arch Arch `json:"arch,omitempty"`
	// Labels are in lower case and in order.
	Labels []string `json:"labels,omitempty"`
}

// Admits reports whether a worker of this architecture and with these labels may run the job.
func (p Placement) Admits(arch Arch, labels []string) bool {
	return (p.Arch == "" || p.Arch == arch) && !slices.ContainsFunc(p.Labels, func(l string) bool { return !slices.Contains(labels, l) })
}

// Key is the same for placements that are. That of any worker is empty.
func (p Placement) Key() string {
	return strings.Join(append([]string{string(p.Arch)}, p.Labels...), " ")
}

// PlacementOf undoes Key.
func PlacementOf(key string) Placement {
	arch, labels, _ := strings.Cut(key, " ")
	return Placement{Arch(arch), strings.Fields(labels)}
}

// Worker describes the workers, as in "an arm64 worker with the label gpu".
func (p Placement) Worker() string {
	worker := "a worker"
	if p.Arch != "" {
		worker = "an " + string(p.Arch) + " worker"
	}
	switch len(p.Labels) {
	case 0:
		return worker
	case 1:
		return worker + " with the label " + p.Labels[0]
	default:
		return worker + " with the labels " + strings.Join(p.Labels, ", ")
	}
}

// CheckHost refuses a job for another architecture than this host's. Labels choose only among a daemon's workers.
func (p Placement) CheckHost() error {
	if p.Arch != "" && p.Arch != HostArch {
		return fmt.Errorf(`the job has "arch: %s", and this host is %s; run it on an %[1]s host`, p.Arch, HostArch)
	}
	return nil
}

// ParseArch takes the spellings of Go, uname and GitHub.
func ParseArch(s string) (Arch, error) {
	switch strings.TrimPrefix(strings.ToLower(s), "linux/") {
	case "amd64", "x86_64", "x86-64", "x64":
		return AMD64, nil
	case "arm64", "aarch64":
		return ARM64, nil
	default:
		return "", fmt.Errorf("%.40q is not an architecture that jobs run on; write amd64 or arm64", s)
	}
}

// ParseLabels returns labels as a Placement has them. They are a job's or a worker's.
func ParseLabels(written []string) ([]string, error) {
	var labels []string
	for _, s := range written {
		if !labelPattern().MatchString(s) {
			return nil, fmt.Errorf("%.70q is not a label; use up to 63 letters, digits, dots, hyphens and underscores, and start with a letter or digit", s)
		}
		labels = append(labels, strings.ToLower(s))
	}
	slices.Sort(labels)
	if labels = slices.Compact(labels); len(labels) > maxLabels {
		return nil, fmt.Errorf("there may be %d labels; remove some", maxLabels)
	}
	return labels, nil
}

// ReadLabels is ParseLabels for a label or a list of them in a file.
func ReadLabels(v yamlfile.Value) []string {
	var written []string
	for _, item := range v.List() {
		label, _ := yamlfile.Parse(item, func(s string) ([]string, error) { return ParseLabels([]string{s}) })
		written = append(written, label...)
	}
	labels, err := ParseLabels(written)
	if err != nil {
		v.Fail(err.Error())
	}
	return labels
}

// readArch returns the text as it was written, which each cell of the matrix then fills in.
func readArch(v yamlfile.Value, m *matrix) Arch {
	arch, ok := yamlfile.Parse(v, asTyped)
	if !ok || !m.checkTemplate(v, arch, units.KiB) || m.broken {
		return ""
	}
	for _, c := range m.cells {
		if _, err := ParseArch(c.fill(arch)); err != nil {
			v.Fail(err.Error())
			break
		}
	}
	return Arch(arch)
}
