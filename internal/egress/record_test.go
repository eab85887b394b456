package egress

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestALookupSaysWhatAllowedIt(t *testing.T) {
	r := redirectingRegistry(t, "*.wild.test:8443", goPreset)
	r.lookup("a.wild.test")
	r.lookup("files.cdn.test")
	r.guest(false).do(moduleZip)
	r.lookup("files.cdn.test")
	r.Cut()
	r.lookup("a.wild.test")
	var lookups []string
	for _, e := range r.events.All() {
		if l := e.Lookup; l != nil {
			lookups = append(lookups, fmt.Sprintf("%s %s %q %v", l.Host, l.Verdict, l.Rule, l.Link))
		}
	}
	must.Equal(t, "lookups", strings.Join(slices.Compact(lookups), "\n"), `a.wild.test allowed "*.wild.test:8443" false
files.cdn.test denied "" false
allowed.test allowed "allowed.test:443" false
files.cdn.test allowed "" true
a.wild.test denied "" false`)
}
