package advice

import (
	"io/fs"
	"path"
	"strings"
)

func (h host) ksm() (Level, string) {
	const fix = "run `echo 2 > /sys/kernel/mm/ksm/run`, and disable whatever starts it, such as ksmtuned"
	switch shared := h.read("sys/kernel/mm/ksm/pages_shared"); {
	case h.read("sys/kernel/mm/ksm/run") == "1":
		return warn("the kernel merges equal pages, by which a job can learn what others hold\n%s", fix)
	case shared != "" && shared != "0":
		return warn("it is stopped, but %s pages are still merged\n%s", shared, fix)
	default:
		return OK, "no memory is merged"
	}
}

func (h host) swap() (Level, string) {
	table := h.read("proc/swaps")
	_, rows, _ := strings.Cut(table, "\n")
	var plain []string
	for row := range strings.Lines(rows) {
		if fields := strings.Fields(row); len(fields) > 0 && !h.leavesNoTrace(fields[0]) {
			plain = append(plain, fields[0])
		}
	}
	switch {
	case len(plain) > 0:
		return warn("a guest's memory can be written to %s, and outlast its job there\nrun `swapoff -a` and take it out of /etc/fstab, or swap to an encrypted device", strings.Join(plain, ", "))
	case rows != "":
		return OK, "it is encrypted, or stays in memory"
	default:
		return OK, "there is none"
	}
}

// leavesNoTrace knows dm-crypt, and zram that has no disk behind it.
func (h host) leavesNoTrace(swap string) bool {
	if path.Dir(swap) != "/dev" {
		return false
	}
	device := "sys/block/" + path.Base(swap)
	if strings.HasPrefix(swap, "/dev/zram") {
		backing := h.read(device + "/backing_dev")
		return backing == "" || backing == "none"
	}
	return strings.HasPrefix(h.read(device+"/dm/uuid"), "CRYPT-")
}

func (h host) ecc() (Level, string) {
	modules, _ := fs.Glob(h, "sys/devices/system/edac/mc/mc*/*/dimm_edac_mode")
	corrected := 0
	for _, module := range modules {
		switch h.read(module) {
		case "None", "PARITY", "EC":
			return warn("the memory corrects no errors, which makes Rowhammer easier\nuse ECC memory with target row refresh")
		case "Unknown", "Reserved", "":
		default:
			corrected++
		}
	}
	if corrected == 0 || corrected < len(modules) {
		return Note, "the kernel does not say whether the memory corrects errors; against Rowhammer it should, and have target row refresh"
	}
	return OK, "the memory corrects errors"
}
