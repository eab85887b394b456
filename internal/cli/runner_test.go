package cli

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
)

func TestRunnerUpdateAndImportAreLogged(t *testing.T) {
	h, hub := newAuditHost(t), must.Get(fakegithub.Start(t.TempDir()))
	defer hub.Close()
	hub.EnableActions()
	hub.AddWithoutGit("acme/app")
	archive := ocitest.Tar(ocitest.File("bin/Runner.Listener", "#!/bin/sh"))
	hub.SetRelease(fakegithub.Release{Version: "2.1.0", Archive: archive})
	must.Write(t, h.path("firebreak.yml"), "state_dir: "+h.state+"\nimage_dir: images\n"+hub.Config()+
		"actions: {pools: [{org: unknown, labels: [a], max: 1}, {org: acme, labels: [b], max: 1}]}")
	runner := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "firebreak", append([]string{"runner", "--json", "--config", h.path("firebreak.yml")}, args...)...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "GORACE=atexit_sleep_ms=0"), t.Output()
		return string(must.Get(cmd.Output()))
	}
	must.Contain(t, runner("update"), `"version": "2.1.0"`)
	sum := fmt.Sprintf("%x", sha256.Sum256(archive))
	must.Contain(t, runner("import", must.Write(t, h.path("2.2.0.tar"), string(archive)), "--sha256", sum), `"version": "2.2.0"`)
	must.Contain(t, h.audit(0, "log", "--actions"), "runner.update", "runner.import", sum)
}
