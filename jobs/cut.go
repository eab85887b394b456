package jobs

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
)

// keepCut stops a commit from gaining network time. Where the default branch
// cuts the network, only its own checkout, services and steps before the cut run online.
func keepCut(asked, granted jobfile.Work) (kept jobfile.Work, notes []string) {
	cut := granted.Cut()
	if cut < 0 {
		return asked, nil
	}
	asked.Checkout.Submodules = asked.Checkout.Submodules && granted.Checkout.Submodules
	asked.Checkout.LFS = asked.Checkout.LFS && granted.Checkout.LFS
	asked.Services, notes = keepServices(asked, granted)
	online, why := 0, "this job's env, or its matrix values, are not those of the default branch"
	if maps.Equal(asked.Env, granted.Env) {
		for online < min(cut, len(asked.Steps)) && reflect.DeepEqual(effect(asked, online), effect(granted, online)) {
			online++
		}
		why = "this commit changes that step, or who runs it"
	}
	if online == cut {
		why = "the default branch cuts it there"
	}
	if own := asked.Cut(); online < len(asked.Steps) && (own < 0 || own > online) {
		asked.Steps = slices.Clone(asked.Steps)
		asked.Steps[online].Offline = true
		notes = append(notes, fmt.Sprintf("The network is off from step %d, because %s.", online+1, why))
	}
	return asked, notes
}

// effect returns all that decides what a step does while it is online, and for how long.
func effect(w jobfile.Work, index int) jobfile.Step {
	step := w.Steps[index]
	step.Name, step.Offline, step.User = "", false, cmp.Or(step.User, w.User, "root")
	return step
}
