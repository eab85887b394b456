package vms

import (
	"fmt"
	"slices"
	"testing"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
)

type measurer interface{ measure() ratio.Sample }

// side puts off the set-up until the warm-up, which a row that is not chosen never has.
func side(name string, setUp func() measurer) *ratio.Side {
	var m measurer
	return &ratio.Side{Name: name, Run: func() ratio.Sample {
		if m == nil {
			m = setUp()
		}
		return m.measure()
	}}
}

func BenchmarkRatioStart(b *testing.B) {
	defer failOnPanic(b)
	r := newRig(b, "cold", "tuned", "restored", "no-spare", "warm")
	floor := side("the floor", func() measurer { return r.newFloor() })
	row := func(id, measure string, target ratio.Target, setUp func() measurer) ratio.Comparison {
		return ratio.Comparison{ID: id, Measure: measure, Ours: side(id, setUp), Rival: floor, Unit: ratio.Seconds, Target: target, Emulated: emulated}
	}
	rows := []ratio.Comparison{
		row("cold", "Cold: job taken to first command", ratio.AtMost(1.3), func() measurer { return r.cold(r.images, images.Default) }),
		row("tuned", "Cold, with the tuned kernel", ratio.AtMost(0.6), func() measurer {
			return r.cold(borrow(b, images.TunedKernel, tunedStore), images.Default)
		}),
		row("restored", "Restored: job taken to first command", ratio.AtMost(0.2), func() measurer { return r.restored(images.Default) }),
		row("no-spare", "Restored, with `vm.spare: 0`", ratio.Target{}, func() measurer {
			return r.newRunner(r.images, images.Default, "spare: 0", event.StartRestored)
		}),
		row("warm", "Warm: delivery received to first command", ratio.AtMost(0.1), func() measurer { return r.newService() }),
	}
	if tunedStore == "" {
		ratio.Skip(b, "there is no image store with the tuned kernel; see TUNED in scripts/bench.sh", rows[1])
		rows = slices.Delete(rows, 1, 2)
	}
	ratio.Run(b, rounds(5), rows...)
}

func BenchmarkRatioImageSize(b *testing.B) {
	defer failOnPanic(b)
	r := newRig(b, "size-restored", "size-cold")
	compare := func(id, how string, underEmulation int, setUp func(image string) *runner) {
		row := ratio.Comparison{
			ID: id, Measure: "Start time with a 10x larger image, " + how, Unit: ratio.Seconds, Target: ratio.AtMost(1.1), Emulated: emulated,
			Ours:  side("the large image", func() measurer { return setUp("large") }),
			Rival: side("the usual size", func() measurer { return setUp("usual") }),
		}
		if sizedStore == "" {
			ratio.Skip(b, "the two images were not made; see SIZED in scripts/bench.sh", row)
			return
		}
		row.Note = r.sizes()
		ratio.Run(b, rounds(underEmulation), row)
	}
	compare("size-restored", "restored", 11, r.restored)
	compare("size-cold", "cold", 5, func(image string) *runner { return r.cold(r.images, image) })
}

// sizes describes the two images, and checks that they are what the row says.
func (r *rig) sizes() string {
	usual, large := must.Get(r.images.Get("usual")).Root.Size, must.Get(r.images.Get("large")).Root.Size
	if float64(large) < 9.5*float64(usual) {
		r.b.Fatalf("the images in %s have %d and %d bytes; remove that folder", sizedStore, usual, large)
	}
	return fmt.Sprintf("the images have %d and %d MiB.", large>>20, usual>>20)
}
