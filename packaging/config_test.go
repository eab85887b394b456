package packaging

import (
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func read(name string) string { return string(must.Get(os.ReadFile(name))) }

func parse(t *testing.T, text string) *config.Config {
	c, err := config.Parse("firebreak.yml", "/etc/firebreak", []byte(text))
	must.Do(t, err)
	return c
}

// commentedKey matches what comes before a key, and not before a remark.
var commentedKey = regexp.MustCompile(`(?m)^( *)#((  )*[a-z_]+:)`)

func TestEveryCommentedKeyIsReal(t *testing.T) {
	c := parse(t, commentedKey.ReplaceAllString(read("firebreak.yml"), "$1$2"))
	must.Equal(t, "the App's key", c.GitHub.PrivateKeyFile, "/etc/firebreak/control/app.pem")
	must.Equal(t, "pools", len(c.Actions.Pools), 1)
	must.Equal(t, "drain", c.Drain, config.Default().Drain)
	must.Equal(t, "a job's size", c.Jobs.Defaults.Memory, config.Default().Jobs.Defaults.Memory)
}

func TestConfigurationAndUnitsAgree(t *testing.T) {
	c, control, worker := parse(t, read("firebreak.yml")), read("firebreak-control.service"), read("firebreak-worker.service")
	must.Do(t, c.Worker.Check())
	must.Equal(t, "the socket", c.Worker.Control[0], "unix://"+c.Workers.Socket)
	must.Equal(t, "the socket", c.Workers.Socket, "/run/"+setting(control, "RuntimeDirectory")+"/control.sock")
	must.Equal(t, "control's state", c.StateDir, "/var/lib/"+setting(control, "StateDirectory"))
	must.Equal(t, "the worker's state", c.WorkerDir(), "/var/lib/"+setting(worker, "StateDirectory"))
	must.Equal(t, "images", c.ImageDir, config.Default().ImageDir)
	must.Contain(t, setting(worker, "InaccessiblePaths"), c.StateDir, "/etc/firebreak/control")
	must.Contain(t, read("tmpfiles.conf"), "d "+c.StateDir+" ")
	for _, unit := range []string{control, worker} {
		stop := must.Get(time.ParseDuration(regexp.MustCompile(`in$`).ReplaceAllString(setting(unit, "TimeoutStopSec"), "")))
		must.Equal(t, "a stop outlasts the drain", stop > c.Drain, true)
	}
}

func setting(unit, name string) string {
	return regexp.MustCompile(`(?m)^` + name + `=(.*)$`).FindStringSubmatch(unit)[1]
}
