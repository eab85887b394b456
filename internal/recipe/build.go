package recipe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// exitNotFound is the agent's status for a program that the image lacks.
const exitNotFound = 127

// Build runs a recipe in a VM, and stores what that VM's root becomes. The commands' output goes to progress.
// The recipe is the operator's own, so no ceiling applies to it.
func Build(ctx context.Context, host *machine.Host, r *Recipe, progress io.Writer) (images.Image, error) {
	store := machine.Images(host.Config)
	base, err := store.Ensure(ctx, r.Rights.Image, progress)
	if err != nil {
		return images.Image{}, err
	}
	b := build{Recipe: r, host: host, base: base, progress: progress}
	return store.ImportRoot(ctx, images.Root{
		Name: r.Name, Env: r.imageEnv(base.Env),
		Origin: images.Origin{Source: r.File, Recipe: r.Digest, Base: base.Name, BaseRoot: base.Root.Digest},
		Write:  func(w io.Writer) error { return b.run(ctx, w) },
	}, progress)
}

func (r *Recipe) imageEnv(base []string) []string {
	env := slices.DeleteFunc(slices.Clone(base), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, replaced := r.Env[name]
		return replaced
	})
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		env = append(env, name+"="+r.Env[name])
	}
	return env
}

type build struct {
	*Recipe
	host     *machine.Host
	base     images.Image
	progress io.Writer
	vm       *machine.Machine
}

func (b *build) say(format string, args ...any) {
	_, _ = fmt.Fprintf(b.progress, "image %s: %s\n", b.Name, fmt.Sprintf(format, args...))
}

// run writes the new root to w. The VM is gone when it returns.
func (b *build) run(ctx context.Context, w io.Writer) (err error) {
	rights := b.Rights
	access := machine.Access{Network: rights.Network}
	access.Registries, access.Mirrors, err = b.host.Registries(ctx, rights.Image, rights.Presets)
	if none := (preset.NoAddress{}); errors.As(err, &none) && none.Kind == preset.Apt && len(b.Packages) > 0 {
		return fmt.Errorf("%w. If it does have apt: %w", b.noApt(), err)
	} else if err != nil {
		return err
	}
	b.say("starting a VM of %s", b.base.Name)
	if b.vm, err = b.host.Boot(ctx, machine.Shape{Image: b.base.Root.Digest, CPUs: rights.CPUs, Memory: rights.Memory, Disk: rights.Disk}); err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ctx, cancel := context.WithTimeoutCause(ctx, rights.Timeout,
		fmt.Errorf(`it reached its time limit of %s; raise "timeout" in the recipe`, units.Duration(rights.Timeout)))
	defer cancel()
	defer context.AfterFunc(ctx, b.vm.Kill)()

	traffic := newTraffic(rights.FailOnDenied, stop)
	if err = b.vm.Attach(ctx, access, traffic.add); err == nil {
		err = b.inVM(ctx, access.Mirrors, w)
	}
	// The last denial can come as the VM ends.
	destroyErr := b.vm.Destroy()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	for _, line := range traffic.troubles() {
		b.say("%s", line)
	}
	return errors.Join(err, destroyErr)
}

func (b *build) inVM(ctx context.Context, mirrors []preset.Registry, w io.Writer) error {
	output := text.NewPlainWriter(b.progress)
	defer output.Close()
	if _, err := b.vm.Steer(ctx, guest.Request{MarkRoot: true}, nil, io.Discard, io.Discard); err != nil {
		return err
	}
	if err := b.install(ctx, output); err != nil {
		return err
	}
	for i, script := range b.Commands {
		b.say("command %d of %d: %s", i+1, len(b.Commands), jobfile.StepName("", script))
		result, err := b.vm.Run(ctx, guest.Run{Script: script, Dir: "/", Env: b.commandEnv()}, output, output)
		if err := b.failure(fmt.Sprint("command ", i+1), result, err); err != nil {
			return err
		}
	}
	b.say("copying the files out of the VM")
	var export guest.ExportRoot
	for _, m := range mirrors {
		export.Mirrors = append(export.Mirrors, m.Address.String())
	}
	result, err := b.vm.Steer(ctx, guest.Request{ExportRoot: &export}, nil, w, output)
	return b.failure("the copy", result, err)
}

func (b *build) install(ctx context.Context, output io.Writer) error {
	if len(b.Packages) == 0 {
		return nil
	}
	b.say("installing %s", text.Head(strings.Join(b.Packages, " "), 200))
	for _, argv := range [][]string{
		// Otherwise a source that cannot be reached is only a warning, and the image may lack security fixes.
		{"apt-get", "-q", "-o", "APT::Update::Error-Mode=any", "update"},
		// Otherwise a name that apt does not know is tried as a regular expression.
		append([]string{"apt-get", "-qy", "-o", "APT::Cmd::Pattern-Only=true", "--no-install-recommends", "install", "--"}, b.Packages...),
	} {
		result, err := b.vm.Run(ctx, guest.Run{Argv: argv, Dir: "/", Env: b.commandEnv()}, output, output)
		if err == nil && result.ExitCode == exitNotFound {
			return b.noApt()
		} else if err := b.failure("apt-get", result, err); err != nil {
			return err
		}
	}
	return nil
}

func (b *build) noApt() error {
	return fmt.Errorf(`"packages" needs apt, and the base %s seems to have none; install them in "commands" with its own package manager`, b.base.Name)
}

func (b *build) commandEnv() map[string]string {
	env := map[string]string{"DEBIAN_FRONTEND": "noninteractive"}
	maps.Copy(env, b.Env)
	return env
}

func (b *build) failure(what string, result guest.Result, err error) error {
	switch {
	case err == nil && result.ExitCode == 0:
		return nil
	case result.OutOfMemory:
		return fmt.Errorf(`%s ran out of memory (%s); raise "memory" in the recipe`, what, b.Rights.Memory)
	case result.DiskFull:
		return fmt.Errorf(`%s filled the disk (%s); raise "disk" in the recipe`, what, b.Rights.Disk)
	case err != nil:
		return err
	}
	return fmt.Errorf("%s exited with status %d", what, result.ExitCode)
}
