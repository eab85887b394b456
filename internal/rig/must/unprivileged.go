package must

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// PlainUID is a uid and gid that no user has, just below those of git and the VMs.
const PlainUID = 1_899_999_999

// Unprivileged reports whether a top-level test runs without root. Under root it runs the test again as PlainUID, and the caller should return.
func Unprivileged(t *testing.T) bool {
	t.Helper()
	if os.Geteuid() != 0 {
		return true
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run", "^"+t.Name()+"$")
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/local/bin:/usr/bin:/bin", "GORACE=atexit_sleep_ms=0"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: PlainUID, Gid: PlainUID}}
	switch out, err := cmd.CombinedOutput(); {
	case err == nil && strings.Contains(string(out), "\n--- SKIP"):
		t.Skipf("%s", out)
	case err != nil || !strings.Contains(string(out), "\n--- PASS"):
		t.Fatalf("without root: %v\n%s", err, out)
	}
	return false
}
