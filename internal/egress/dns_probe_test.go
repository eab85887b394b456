package egress

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/miekg/dns"

	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestDockersLookupBeforeAPullIsDeniedInPassing(t *testing.T) {
	_, inImageNames, _ := strings.Cut(name.DefaultRegistry, ".")
	gateway := &Gateway{online: t.Context(), presets: preset.NewSet(nil)}
	for host, want := range map[string]bool{inImageNames: true, "loot." + inImageNames: false, name.DefaultRegistry: false, "example.test": false} {
		lookup, address := gateway.judgeQuestion(dns.Question{Name: host + ".", Qtype: dns.TypeA})
		must.Equal(t, host, fmt.Sprint(lookup.Verdict, " ", address.IsValid(), " ", lookup.Probe), fmt.Sprint("denied false ", want))
	}
}
