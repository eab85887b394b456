package jobs

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// difference lists all that the second has otherwise than the first. Approvals hold a hash of these lines.
func difference(given, asked jobfile.Spec) (lines []string) {
	changed := func(key, from, to string) {
		if from != to {
			lines = append(lines, fmt.Sprintf("%s: %s -> %s", key, from, to))
		}
	}
	g, a := given.Rights, asked.Rights
	changed("image", g.Image, a.Image)
	changed("arch", cmp.Or(string(g.Arch), "any"), cmp.Or(string(a.Arch), "any"))
	changed("labels", "["+strings.Join(g.Labels, ", ")+"]", "["+strings.Join(a.Labels, ", ")+"]")
	changed("cpus", fmt.Sprint(g.CPUs), fmt.Sprint(a.CPUs))
	changed("memory", g.Memory.String(), a.Memory.String())
	changed("disk", g.Disk.String(), a.Disk.String())
	changed("timeout", units.Duration(g.Timeout), units.Duration(a.Timeout))
	has, wants := allowed(g.Network), allowed(a.Network)
	for _, item := range without(wants, has) {
		lines = append(lines, "egress: + "+item)
	}
	for _, item := range without(has, wants) {
		lines = append(lines, "egress: - "+item)
	}
	changed("egress.upload", uploadCap(g.Upload), uploadCap(a.Upload))
	changed("egress.upload_per_host", uploadCap(g.UploadPerHost), uploadCap(a.UploadPerHost))
	changed("egress.on_denied", onDenied(g.Network), onDenied(a.Network))
	changed("network", networkTime(given.Work), networkTime(asked.Work))
	changed("checkout.submodules", fmt.Sprint(given.Work.Checkout.Submodules), fmt.Sprint(asked.Work.Checkout.Submodules))
	changed("checkout.lfs", fmt.Sprint(given.Work.Checkout.LFS), fmt.Sprint(asked.Work.Checkout.LFS))
	return append(lines, serviceDifference(given.Work.Services, asked.Work.Services)...)
}

// allowed gives each git repository an item, so that a new one cannot hide in a long list.
func allowed(n jobfile.Network) []string {
	n.Presets = n.SinglePresets()
	return n.Items()
}

// without returns, once each, the items that are not among others.
func without(items, others []string) (left []string) {
	seen := map[string]bool{}
	for _, item := range others {
		seen[item] = true
	}
	for _, item := range items {
		if !seen[item] {
			seen[item], left = true, append(left, item)
		}
	}
	return left
}

func uploadCap(size units.Size) string {
	if size == 0 {
		return "the operator's limit"
	}
	return size.Exact()
}

func onDenied(n jobfile.Network) string {
	if n.FailOnDenied {
		return "fail"
	}
	return "continue"
}

func networkTime(w jobfile.Work) string {
	if w.Cut() < 0 {
		return "on for every step"
	}
	return fmt.Sprint("off from step ", w.Cut()+1)
}
