package config

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// Roles says what one process of the daemon is.
type Roles struct{ Control, Worker bool }

// Both is the default.
var Both = Roles{Control: true, Worker: true}

// ParseRole reads the value of --role. An empty one is Both.
func ParseRole(s string) (Roles, error) {
	switch strings.ToLower(s) {
	case "":
		return Both, nil
	case "control":
		return Roles{Control: true}, nil
	case "worker":
		return Roles{Worker: true}, nil
	}
	return Roles{}, fmt.Errorf("there is no role %q; use control or worker, or leave it out for both", s)
}

// Worker is what only the worker role reads.
type Worker struct {
	// StateDir is empty where the worker shares the top-level one.
	StateDir string
	// Control has the URL of each control node.
	Control           []string
	TokenFile, CAFile string
	// Labels are those of the worker inside control's own process.
	Labels []string
}

// WorkerDir returns the folder of VMs and caches.
func (c *Config) WorkerDir() string { return cmp.Or(c.Worker.StateDir, c.StateDir) }

func (w *Worker) read(v value, file func(string) (string, error)) {
	v.Fields(fields{
		"state_dir":  parsed(&w.StateDir, file),
		"control":    list(&w.Control, parseControl),
		"token_file": parsed(&w.TokenFile, file),
		"ca_file":    parsed(&w.CAFile, file),
		"labels":     func(v value) { w.Labels = jobfile.ReadLabels(v) },
	}, yamlfile.Hints{"token": `is not taken here, as this file is not kept secret; put it in a file, and name that with "token_file"`, "socket": `is control's, and goes under "workers"`})
	if len(w.Labels) > 0 && len(w.Control) > 0 {
		v.Fail("a worker that dials control cannot choose its labels; remove worker.labels, and give them with `firebreak workers label` on a control node")
	}
}
