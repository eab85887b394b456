package images

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// kconfig holds a kernel's options by name. One that is off has the value "n".
type kconfig map[string]string

func parseKconfig(text string) kconfig {
	options := kconfig{}
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if name, ok := strings.CutSuffix(line, " is not set"); ok && strings.HasPrefix(name, "# CONFIG_") {
			options[name[len("# "):]] = "n"
		} else if name, value, ok := strings.Cut(line, "="); ok && strings.HasPrefix(name, "CONFIG_") {
			options[name] = value
		}
	}
	return options
}

// check fails unless got has all that was asked for, and every mitigation that it knows of.
// Kconfig says nothing when it drops an option that is unknown, or that needs another.
func (asked kconfig) check(got kconfig) error {
	want := maps.Clone(asked)
	for name := range got {
		if strings.HasPrefix(name, "CONFIG_MITIGATION_") {
			want[name] = "y"
		}
	}
	var lost []string
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if value, known := got[name]; value != want[name] && (known || want[name] != "n") {
			lost = append(lost, name+"="+want[name])
		}
	}
	if lost != nil {
		return fmt.Errorf("with this source and compiler, Kconfig drops %s; upgrade Firebreak or gcc, or use `--kernel cloud`", strings.Join(lost, ", "))
	}
	return nil
}
