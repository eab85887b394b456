package jobfile

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// Spec is a job as planned: its work, and the rights that it was granted.
type Spec struct {
	Work   Work   `json:"work"`
	Rights Rights `json:"rights"`
	// Origin is the repository's URL, without credentials. Relative submodules and LFS start from it.
	Origin string `json:"origin,omitempty"`
	// Merge, if set, is the base commit that the guest merges the job's commit into.
	Merge string `json:"merge,omitempty"`
	// Variables describe the event to the steps.
	Variables map[string]string `json:"variables,omitempty"`
	// Credentials names those of the operator's that the job gets. They are chosen as it starts, and never by a job file.
	Credentials []string   `json:"-"`
	Cache       CacheTerms `json:"cache,omitzero"`
	// Handed is nil where the job runs in control's own process, or without control.
	Handed *Handed `json:"-"`
}

// StepNames returns the names of the steps, in order.
func (w Work) StepNames() []string {
	names := make([]string, len(w.Steps))
	for i, s := range w.Steps {
		names[i] = s.Name
	}
	return names
}

// Cut returns the index of the first step that has no network, or -1.
func (w Work) Cut() int { return slices.IndexFunc(w.Steps, func(s Step) bool { return s.Offline }) }

// Or fills in what r leaves out from defaults. Egress has no default.
func (r Rights) Or(defaults Rights) Rights {
	return Rights{
		Image: cmp.Or(r.Image, defaults.Image), CPUs: cmp.Or(r.CPUs, defaults.CPUs), Memory: cmp.Or(r.Memory, defaults.Memory),
		Disk: cmp.Or(r.Disk, defaults.Disk), Timeout: cmp.Or(r.Timeout, defaults.Timeout), Network: r.Network,
		Placement: Placement{cmp.Or(r.Arch, defaults.Arch), r.Labels},
	}
}

// Under lowers r to the operator's ceiling, and says in plain text what it took away.
func (r Rights) Under(ceiling Rights) (granted Rights, notes []string) {
	lowered := func(key string, over bool, most string) {
		if over {
			notes = append(notes, fmt.Sprintf("%s is lowered to %s, the most that the operator allows (jobs.ceiling.%s).", key, most, key))
		}
	}
	lowered("cpus", r.CPUs > ceiling.CPUs, fmt.Sprint(ceiling.CPUs))
	lowered("memory", r.Memory > ceiling.Memory, ceiling.Memory.String())
	lowered("disk", r.Disk > ceiling.Disk, ceiling.Disk.String())
	lowered("timeout", r.Timeout > ceiling.Timeout, units.Duration(ceiling.Timeout))
	network, narrowed := r.under(ceiling.Network)
	return Rights{
		Image: r.Image, CPUs: min(r.CPUs, ceiling.CPUs), Memory: min(r.Memory, ceiling.Memory),
		Disk: min(r.Disk, ceiling.Disk), Timeout: min(r.Timeout, ceiling.Timeout), Placement: r.Placement, Network: network,
	}, append(notes, narrowed...)
}

// Hash identifies a set of rights.
func (r Rights) Hash() string {
	data, _ := json.Marshal(r)
	sum := sha256.Sum256(data)
	return "sha256:" + hex.EncodeToString(sum[:])
}
