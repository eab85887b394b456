package images

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// actionsRoom covers the packages, the unpacked system and its disk.
const actionsRoom = 3 * units.GiB

//go:embed actions.sh
var actionsScript []byte

var actionsSystem = system{
	release: release{13, "trixie"},
	script:  actionsScript,
	packages: slices.Concat(defaultSystem.packages, []string{
		"busybox-static", "jq", "nodejs", "npm", "pkgconf", "python3-pip", "python3-venv", "sudo", "unzip", "zip", "zstd",
		// docker-clean is a small script that depends on Debian's Docker engine.
		"docker-buildx", "docker-clean", "docker-cli", "docker-compose", "iptables",
		// GitHub's runner loads these.
		"libgssapi-krb5-2", "libicu76", "liblttng-ust1t64", "libssl3t64", "zlib1g",
	}),
}

// BuildActions makes the image Actions from Debian's current packages. With ifMissing, it keeps one that is there. It needs root.
func (s Store) BuildActions(ctx context.Context, ifMissing bool, progress io.Writer) (image Image, err error) {
	settled := func() bool {
		if ifMissing {
			image, err = s.use(s.manifestPath(Actions))
		}
		return ifMissing && !errors.Is(err, fs.ErrNotExist)
	}
	if settled() {
		return image, err
	}
	err = s.actionsSite().with(ctx, progress, func(work string) error {
		if !settled() { // another process may have built it while this one waited
			image, err = s.buildActions(ctx, work, progress)
		}
		return err
	})
	return image, err
}

func (s Store) buildActions(ctx context.Context, work string, progress io.Writer) (Image, error) {
	say := reporter(progress, Actions)
	root, disk := work+"/root", work+"/root.ext4"
	image := Image{Format: importedFormat, Name: Actions, Built: time.Now().UTC().Truncate(time.Second)}
	if err := s.expectRoom(work, actionsRoom); err != nil {
		return Image{}, fmt.Errorf("building the %s image takes %s: %w", Actions, actionsRoom, err)
	}
	say("installing %s, which takes a few minutes", actionsSystem.release)
	err := s.bootstrap(ctx, actionsSystem, work, root, progress)
	if err == nil {
		say("writing the root file system")
		err = makeDisk(ctx, root, disk)
	}
	if err == nil {
		image.Root, err = s.add(disk)
	}
	if err != nil {
		return Image{}, fmt.Errorf("build the %s image: %w", Actions, err)
	}
	return image, s.setName(image)
}
