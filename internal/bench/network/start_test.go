package network

import (
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/egress"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
	"github.com/firebreak-ci/firebreak/netns"
)

// BenchmarkStartAndEnd has no rival. It gives the median time of each network step on a job's way to its first command and to its result.
func BenchmarkStartAndEnd(b *testing.B) {
	must.BeRoot(b)
	took := map[string][]float64{}
	timed := func(step string, do func()) { took[step] = append(took[step], ratio.Timed(do)().Value) }
	for range rounds {
		time.Sleep(settle)
		var n *netns.Namespace
		var g *egress.Gateway
		timed("netns.New", func() { n = must.Get(netns.New(tapOwner)) })
		timed("NewAuthority", func() { must.Get(egress.NewAuthority("benchmark")) })
		timed("egress.Start", func() {
			g = egress.Start(egress.Config{Inside: insideOf(n), Pool: pool, Sink: func(event.Event) error { return nil }})
		})
		timed("Gateway.Close", g.Close)
		timed("Namespace.Close", func() { must.Do(b, n.Close()) })
	}
	for step, seconds := range took {
		b.ReportMetric(1000*ratio.Median(seconds), "ms/"+step)
	}
}
