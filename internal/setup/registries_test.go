package setup

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/clients"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestRootRunsNothingThatSudoKeptOfItsUsers(t *testing.T) {
	must.BeRoot(t)
	home, own := t.TempDir(), t.TempDir()
	must.Do(t, errors.Join(os.Mkdir(home+"/bin", 0o755), os.Chown(home+"/bin", 65534, 65534), os.Chown(home, 65534, 65534)))
	t.Setenv("HOME", home)
	kept := rootsOwn(clients.Local{Path: []string{home + "/bin", own}, Env: []string{"HOME=" + home, "NODE_OPTIONS=--require=x", "GOPROXY=https://go.example.test"}})
	must.Equal(t, "what root's clients get", fmt.Sprint(kept.Path, kept.Env), "["+own+"] [GOPROXY=https://go.example.test HOME=/root]")
}
