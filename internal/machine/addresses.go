package machine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/clients"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// askTimeout allows for npm and pip under emulation.
const askTimeout = 5 * time.Minute

// Registries returns what presets stand for in a VM of this image. Those of them that are the
// operator's choice, and not the image's own, are also in mirrors: the guest's clients must be told of them.
// An error that wraps preset.NoAddress says what to set.
func (h *Host) Registries(ctx context.Context, image string, wants []preset.Want) (all, mirrors []preset.Registry, err error) {
	return h.registries(ctx, image, wants, h.Config.GitHub.URL, h.TrustPulled)
}

func (h *Host) registries(ctx context.Context, image string, wants []preset.Want, github string, trustPulled bool) (all, mirrors []preset.Registry, err error) {
	own := sync.OnceValues(func() (preset.Addresses, error) { return h.ownAddresses(ctx, image, trustPulled) })
	for _, want := range wants {
		at, err := h.locate(want.Kind, github, own)
		var found []preset.Registry
		if err == nil {
			found, err = preset.Expand([]preset.Want{want}, preset.Addresses{want.Kind: at.addresses})
		}
		if errors.As(err, new(preset.NoAddress)) {
			return nil, nil, explainNoAddress(want.Kind, image, at.pulled)
		} else if err != nil {
			return nil, nil, fmt.Errorf("the preset %s: %w; the operator can set registries.%[1]s instead", want.Kind, err)
		}
		if all = union(all, found...); at.mirror {
			mirrors = union(mirrors, found...)
		}
		for _, database := range at.checksums {
			all = union(all, preset.Registry{Kind: preset.Go, Address: database})
		}
	}
	return all, mirrors, nil
}

func union(list []preset.Registry, more ...preset.Registry) []preset.Registry {
	for _, r := range more {
		if !slices.Contains(list, r) {
			list = append(list, r)
		}
	}
	return list
}

// location is where one kind of registry is.
type location struct {
	addresses []preset.Address
	// checksums is Go's database, which is no mirror, whoever chose it.
	checksums []preset.Address
	mirror    bool
	// pulled says that the image had no say.
	pulled bool
}

func (h *Host) locate(kind preset.Kind, github string, own func() (preset.Addresses, error)) (at location, err error) {
	c := h.Config
	if kind == preset.Go {
		at.checksums = c.Registries[clients.GoChecksums]
	}
	if at.addresses = c.Registries[kind]; len(at.addresses) > 0 {
		at.mirror = true
		return at, nil
	}
	if kind == preset.Git {
		at.addresses = parsed(github)
		return at, nil
	}
	image, err := own()
	if at.pulled = errors.Is(err, errPulled); err != nil && !at.pulled {
		return at, err
	}
	switch at.addresses = image[kind]; {
	case kind == preset.Go && at.checksums == nil:
		at.checksums = image[clients.GoChecksums]
	case kind != preset.Containers || len(at.addresses) > 0:
	case c.Images.RegistryMirror != "":
		at.addresses, at.mirror = parsed(c.Images.RegistryMirror), true
	default:
		at.addresses = clients.DefaultContainers()
	}
	return at, nil
}

// parsed gives nothing for a setting that may be an IP address.
func parsed(url string) []preset.Address {
	if a, err := preset.ParseAddress(url); err == nil {
		return []preset.Address{a}
	}
	return nil
}

func explainNoAddress(kind preset.Kind, image string, pulled bool) error {
	image = text.Line(text.Head(image, 600))
	why, otherwise := fmt.Sprintf("the image %s has no such client, or one that is set to no registry that a preset can use", image), ""
	switch {
	case kind == preset.Git:
		why = "github.url does not give its server by name"
	case kind == preset.Containers:
		why = "images.registry_mirror does not give its server by name"
	case pulled:
		why = fmt.Sprintf("the image %s was pulled for a job, and its publisher may not choose a host", image)
		otherwise = ", or store the image with `firebreak image import`"
	}
	return fmt.Errorf("%w, since %s; the operator must set registries.%s%s", preset.NoAddress{Kind: kind}, why, kind, otherwise)
}

var errPulled = errors.New("the operator did not store the image")

// ownAddresses returns what an image's clients are set to. It asks them if that has not been done.
func (h *Host) ownAddresses(ctx context.Context, name string, trustPulled bool) (preset.Addresses, error) {
	store := Images(h.Config)
	image, err := store.Ensure(ctx, name, h.Progress)
	if err != nil {
		return nil, err
	}
	if image.Pulled() && !trustPulled && !alsoImported(store, image) {
		return nil, errPulled
	}
	if addresses, read := store.Addresses(image); read {
		return addresses, nil
	}
	// The jobs of a matrix start together, and need only one VM for this.
	turn, _ := asking.LoadOrStore(image.Root.Digest, make(chan struct{}, 1))
	select {
	case turn.(chan struct{}) <- struct{}{}:
		defer func() { <-turn.(chan struct{}) }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if addresses, read := store.Addresses(image); read {
		return addresses, nil
	}
	addresses, err := h.askClients(ctx, image)
	if err == nil {
		_ = store.SetAddresses(image, addresses) // a store that is read-only costs each job a VM, and no more
	}
	return addresses, err
}

// asking has a lock for each root file system whose clients this process has asked.
var asking sync.Map

// alsoImported reports whether the operator stored the very same files and environment. A replay finds an image by those alone.
func alsoImported(store images.Store, image images.Image) bool {
	stored, _ := store.List()
	return slices.ContainsFunc(stored, func(i images.Image) bool { return !i.Pulled() && i.Root == image.Root })
}

// ReadAddresses asks an image's clients where their registries are, and stores that with the image.
func (h *Host) ReadAddresses(ctx context.Context, image images.Image) error {
	addresses, err := h.askClients(ctx, image)
	if err != nil {
		return err
	}
	return Images(h.Config).SetAddresses(image, addresses)
}

// askClients runs them in a VM of their own, which can reach nothing and holds nothing of any job.
func (h *Host) askClients(ctx context.Context, image images.Image) (_ preset.Addresses, err error) {
	if h.Progress != nil {
		_, _ = fmt.Fprintf(h.Progress, "image %s: asking its clients for their registries\n", image.Name)
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("the clients of the image %s could not be asked for their registries: %w", image.Name, err)
		}
	}()
	m, err := h.Boot(ctx, Shape{Image: image.Root.Digest, CPUs: 1, Memory: 512 * units.MiB, Disk: jobfile.MinDisk})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, m.Destroy()) }()
	ctx, cancel := context.WithTimeoutCause(ctx, askTimeout, errors.New("they did not answer within "+units.Duration(askTimeout)))
	defer cancel()
	err = m.Attach(ctx, Access{}, func(event.Event) error { return nil })
	addresses := clients.Read(func(argv ...string) string {
		var answer clients.Answer
		var result guest.Result
		// Silence from a VM that has failed must not be stored as the image's word.
		if err == nil {
			result, err = m.Run(ctx, guest.Run{Argv: argv, Dir: "/", Env: clients.Variables()}, &answer, io.Discard)
		}
		if err == nil && result.OutOfMemory {
			err = fmt.Errorf("%s ran out of memory", argv[0])
		}
		if err != nil || result.ExitCode != 0 {
			return ""
		}
		return answer.String()
	})
	return addresses, err
}
