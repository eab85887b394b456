package images

import (
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestTheBudgetTakesOnlyIdlePulledImages(t *testing.T) {
	s, registry := withRegistry(t)
	replaced := must.Get(importBytes(t, s, save("imported", saying("replaced")), ""))
	must.Get(importBytes(t, s, save("imported", saying("current")), ""))
	must.Get(importBytes(t, s, save("twin", saying("twin")), ""))
	pulled := map[string]Image{}
	for _, tag := range []string{"idle", "queued", "running", "late", "twin"} {
		pulled[tag] = ensure(t, s, registry.Push("app:"+tag, saying(tag)))
	}
	must.Equal(t, "an import and a pull share a file", pulled["twin"].Root, must.Get(s.Get("twin")).Root)
	age(s.Dir)
	defer disk.Hold(s.Path(pulled["running"].Root), 0)()

	items := must.Get(s.Shelf().List([]disk.Need{{Image: registry.Host + "/app:queued"}}))
	ensure(t, s, registry.Host+"/app:late")
	for _, item := range items {
		if item.Remove != nil {
			must.Equal(t, item.Name+" removed", must.Get(item.Remove(t.Context())), strings.HasSuffix(item.Name, "idle"))
		}
	}
	must.Equal(t, "names", strings.ReplaceAll(names(s), registry.Host+"/app:", ""), "late queued running twin default imported twin")
	must.Equal(t, "the idle one's file", exists(s.Path(pulled["idle"].Root)), false)
	must.Equal(t, "what a replay gets", note(t, s, ensure(t, s, replaced.Root.Digest)), "replaced")
	must.Equal(t, "pulled again", note(t, s, ensure(t, s, registry.Host+"/app:idle")), "idle")
}
