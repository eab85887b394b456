package machine

import (
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestAGuestIsNotToldOfAMirrorBeyondTheCeiling(t *testing.T) {
	for ceiling, want := range map[string]int{"mirror.test": 1, "other.test": 0} {
		h := &Host{Config: must.Get(config.Parse("firebreak.yml", "/", []byte("registries: {npm: https://mirror.test/secret}\negress: {ceiling: ["+ceiling+"]}")))}
		rights := jobfile.Rights{Network: jobfile.Network{Presets: []preset.Want{{Kind: "npm"}}}}
		access := must.Get(h.JobAccess(t.Context(), rights, nil, func(event.Event) error { return nil }))
		must.Equal(t, "registries under "+ceiling, len(access.Registries), want)
		must.Equal(t, "mirrors under "+ceiling, len(access.Mirrors), want)
		must.Equal(t, "the operator's own mirrors", len(must.Get(h.OperatorAccess(t.Context(), rights, nil)).Mirrors), 1)
	}
}
