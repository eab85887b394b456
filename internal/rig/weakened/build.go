// Package weakened compiles Firebreak with guards cut out of its source, to show that selftest notices.
// The program that is shipped has no switch for any of this.
package weakened

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// GoVariable names the go program. scripts/vm-tests.sh sets it, with GOCACHE and GOMODCACHE, as root's own may be empty.
const GoVariable = "FIREBREAK_TEST_GO"

// Edit replaces the one place where a file has Old. With no Old, it adds the file.
type Edit struct{ File, Old, New string }

// apply returns the edited files, by their paths.
func apply(root string, edits []Edit) (map[string]string, error) {
	files := map[string]string{}
	for _, e := range edits {
		path := filepath.Join(root, e.File)
		if _, read := files[path]; !read && e.Old != "" {
			content, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			files[path] = string(content)
		}
		if n := strings.Count(files[path], e.Old); n != 1 {
			return nil, fmt.Errorf("%s has %q %d times, not once; the guard has moved, so mend its removal in internal/rig/weakened", e.File, e.Old, n)
		}
		files[path] = strings.Replace(files[path], e.Old, e.New, 1)
	}
	return files, nil
}

// Build compiles both programs from the module at root, which stays as it is, and returns the path of firebreak.
func Build(t *testing.T, root string, edits []Edit) string {
	t.Helper()
	root = must.Get(filepath.Abs(root))
	files, err := apply(root, edits)
	must.Do(t, err)
	// The cache's owner compiles, so that root leaves no files in it. That user cannot enter t.TempDir.
	var cache syscall.Stat_t
	must.Do(t, syscall.Stat(os.Getenv("GOCACHE"), &cache))
	dir := must.Get(os.MkdirTemp("", "weakened-"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	own := func(path string) string {
		must.Do(t, os.Chown(path, int(cache.Uid), int(cache.Gid)))
		return path
	}
	var overlay struct{ Replace map[string]string }
	overlay.Replace = map[string]string{}
	for path, content := range files {
		overlay.Replace[path] = own(must.Write(t, fmt.Sprintf("%s/%d.go", dir, len(overlay.Replace)), content))
	}
	overlayFile := own(must.Write(t, dir+"/overlay.json", string(must.Get(json.Marshal(overlay)))))

	cmd := exec.CommandContext(t.Context(), os.Getenv(GoVariable), "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-overlay", overlayFile, "-o", own(dir), "./cmd/...")
	cmd.Dir = root
	cmd.Env = []string{"CGO_ENABLED=0", "GOPROXY=off", "GOTOOLCHAIN=local", "GOCACHE=" + os.Getenv("GOCACHE"), "GOMODCACHE=" + os.Getenv("GOMODCACHE")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: cache.Uid, Gid: cache.Gid}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("the weakened program does not compile: %v\n%s", err, out)
	}
	return dir + "/firebreak"
}
