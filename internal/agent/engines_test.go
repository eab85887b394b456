package agent

import (
	"os"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestEngineDirsHideNothingOfTheImage(t *testing.T) {
	dir := t.TempDir()
	must.Write(t, dir+"/full/layer", "x")
	must.Do(t, os.Mkdir(dir+"/empty", 0o755))
	must.Do(t, os.Symlink("empty", dir+"/link"))
	for name, want := range map[string]bool{"missing": true, "empty": true, "full": false, "full/layer": false, "link": false} {
		must.Equal(t, name+" is vacant", vacant(dir+"/"+name), want)
	}
}
