package runner

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/egress"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	toolCache = "/opt/hostedtoolcache"
	// hookDir is in memory, so that the hooks work on a full disk.
	hookDir = "/run/firebreak/actions"
	// ownUser runs the runner in an image that has it, and root in any other.
	ownUser = "runner"
)

var (
	//go:embed scripts/prepare.sh
	prepareScript string
	//go:embed scripts/listen.sh
	listenScript string
	//go:embed scripts/hook.sh
	hookScript string
)

// Boot returns a VM that has the program, and neither a network nor a configuration. It outlives ctx. secrets are those that the terms name.
// After an error nothing is left, unless that is a machine.ErrNotRemoved.
func Boot(ctx context.Context, host *machine.Host, terms Terms, secrets credential.Set, sink event.Sink) (*VM, error) {
	began, r := time.Now(), terms.Rights
	access, err := host.OperatorAccess(ctx, r, nil)
	if err != nil {
		return nil, err
	}
	if !slices.Equal(access.Registries, terms.Registries) {
		return nil, fmt.Errorf("the image %s has just come to name other registries; the next runner gets those", r.Image)
	}
	access.Credentials, access.Hold = secrets, egress.Hold{Service: terms.Service}
	if err := access.Hold.Check(access.Credentials); err != nil {
		return nil, err
	}
	limits := host.Config.Limits.Record()
	limits = limits.Under(cmp.Or(terms.Limits, limits))
	terms.Limits, access.MaxEvents = limits, limits.NetworkEvents
	m, err := host.Take(ctx, machine.Shape{Image: r.Image, CPUs: r.CPUs, Memory: r.Memory, Disk: r.Disk, Program: terms.Program.Drive})
	if err != nil {
		return nil, err
	}
	user, err := prepare(ctx, m)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("prepare the image %s for the runner: %w", r.Image, err), m.Destroy())
	}
	v := newVM(context.WithoutCancel(ctx), terms, access, limits.Console, sink)
	v.machine, v.user = m, user
	v.emit(event.Event{Machine: &m.Info})
	v.endPhase(event.PhaseBoot, began)
	return v, nil
}

// prepare finds a wrong image before a runner is registered for it. It returns the user.
func prepare(ctx context.Context, m *machine.Machine) (string, error) {
	stdout, stderr := &head{limit: maxLine}, &head{limit: maxLine}
	result, err := m.Run(ctx, guest.Run{Argv: []string{"sh", "-c", prepareScript, "prepare", guest.ProgramDir, toolCache, hookDir, hookScript}}, stdout, stderr)
	switch {
	case err != nil:
		return "", err
	case result.ExitCode != 0:
		return "", errors.New(text.Line(strings.TrimSpace(string(stderr.data))) + "; mend that, or give the pool another image")
	case string(stdout.data) == ownUser+"\n":
		return ownUser, nil
	}
	return "root", nil
}

func listen(user string, c configuration) guest.Request {
	env := map[string]string{
		"ACTIONS_RUNNER_INPUT_JITCONFIG":                     c.encoded,
		"ACTIONS_RUNNER_HOOK_JOB_STARTED":                    hookDir + "/job-started.sh",
		"ACTIONS_RUNNER_HOOK_JOB_COMPLETED":                  hookDir + "/job-completed.sh",
		"ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE": "1",
		"RUNNER_TOOL_CACHE":                                  toolCache,
		"AGENT_TOOLSDIRECTORY":                               toolCache,
	}
	return guest.Request{Run: &guest.Run{Argv: []string{"bash", "-c", listenScript, "listen", guest.ProgramDir, hookDir}, Env: env, User: user, Stdin: true}}
}
