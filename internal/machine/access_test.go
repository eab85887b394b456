package machine

import (
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/policy"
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

func TestAJobFromControlHasControlsCeilingAndSecrets(t *testing.T) {
	const own = "registries: {npm: https://mirror.test}\negress: {ceiling: ['*']}\nlimits: {network_events: 50}\n" +
		"credentials: {deploy: {secret_file: absent, host: a.test, methods: [GET], paths: [/**], repositories: [acme/*]}}"
	h := &Host{Config: must.Get(config.Parse("firebreak.yml", t.TempDir(), []byte(own)))}
	handed := jobfile.Handed{
		Credentials: credential.Set{must.Get(credential.Binding{Name: "deploy"}.Bind("a-long-enough-secret"))},
		Ceiling:     policy.Policy{must.Get(policy.ParseRule("git.example.test"))}, GitHub: "https://git.example.test", Limits: jobfile.RecordLimits{NetworkEvents: 7},
	}
	rights := jobfile.Rights{Network: jobfile.Network{Presets: []preset.Want{{Kind: "npm"}, {Kind: preset.Git, Repositories: []preset.Repository{"acme/lib"}}}}}
	access := must.Get(h.HandedAccess(t.Context(), rights, handed, func(event.Event) error { return nil }))
	must.Equal(t, "registries", len(access.Registries), 1)
	must.Equal(t, "access", fmt.Sprint(access.Registries[0].Address.Rule(), access.Credentials.Names(), access.MaxEvents), "git.example.test:443 [deploy] 7")
}
