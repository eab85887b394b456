package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/images/internal/oci"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// retryCheck is how soon a registry that was down is asked again about a stored tag.
const retryCheck = 5 * time.Minute

// Ensure returns an image that a VM can boot, with the default image's kernel. It builds a built-in image that is missing.
//
// The name is a built-in image's; one that was imported; a registry's reference, which is pulled if need be;
// or the digest of a stored root file system. It is never taken for a path.
func (s Store) Ensure(ctx context.Context, name string, progress io.Writer) (Image, error) {
	if progress == nil {
		progress = io.Discard
	}
	s.tidy()
	var image Image
	var err error
	switch {
	case name == Default:
		return s.ensureDefault(ctx, progress)
	case name == Actions:
		if image, err = s.BuildActions(ctx, true, progress); err != nil {
			return Image{}, err
		}
	case digestPattern().MatchString(name):
		image, err = s.byRoot(name)
	default:
		image, err = s.byName(ctx, name, progress)
	}
	if err != nil {
		return Image{}, fmt.Errorf("image %s: %w", text.Line(text.Head(name, 600)), err)
	}
	base, err := s.ensureDefault(ctx, progress)
	image.setKernel(base.storedKernel())
	image.SpareKernel = base.SpareKernel
	return image, err
}

func (s Store) byRoot(digest string) (image Image, err error) {
	err = s.locked(unix.LOCK_SH, func() error {
		if image, err = readManifest(s.manifestPath(Default)); err != nil || image.Root.Digest != digest {
			image, err = readManifest(s.rootPath(digest))
		}
		if err != nil {
			return err
		}
		return markUsed(s.Path(image.Root))
	})
	if errors.Is(err, fs.ErrNotExist) {
		err = oci.Unusable("it is no longer stored; if it was imported, importing the same version brings it back")
	}
	return image, err
}

func (s Store) byName(ctx context.Context, name string, progress io.Writer) (Image, error) {
	r, err := parseName(name)
	if err != nil {
		return Image{}, oci.Unusable("%v", err)
	}
	manifest := s.manifestPath(r.String())
	// settled reports that asking the registry would not help. A damaged image that was pulled is pulled again.
	settled := func(image Image, err error) bool {
		if err != nil {
			return !errors.Is(err, fs.ErrNotExist) && !image.Pulled()
		}
		return !image.Pulled() || r.digest != "" || time.Since(image.Origin.Checked).Abs() < s.Registries.refresh()
	}
	stored, err := s.use(manifest)
	if settled(stored, err) {
		return stored, err
	}

	ctx, cancel := s.Registries.withTimeout(ctx)
	defer cancel()
	lock, lockErr := s.lockPull(ctx, r, err != nil, progress)
	if errors.Is(lockErr, filelock.ErrHeld) { // another job is asking about the tag
		return stored, nil
	} else if lockErr != nil {
		return Image{}, lockErr
	}
	defer func() { _, _ = os.Remove(lock.Name()), lock.Close() }()
	if stored, err = s.use(manifest); settled(stored, err) {
		return stored, err
	} else if err != nil {
		stored = Image{}
	}
	return s.pullForJob(ctx, r, stored, progress)
}

func (s Store) lockPull(ctx context.Context, r reference, wait bool, progress io.Writer) (*os.File, error) {
	if err := os.MkdirAll(s.Dir, 0o755); err != nil {
		return nil, err
	}
	path := filepath.Join(s.Dir, busyPrefix+"pull-"+key(r.String()))
	if !wait {
		return filelock.Try(path)
	}
	return filelock.Wait(ctx, path, func() { _, _ = fmt.Fprintf(progress, "image %s: waiting for another job's pull\n", r) })
}

// pullForJob fetches an image, or what its tag stands for now. If that fails, the stored one serves, if there is one.
func (s Store) pullForJob(ctx context.Context, r reference, stored Image, progress io.Writer) (Image, error) {
	image, err := s.pull(ctx, r, false, stored, progress)
	checked := time.Now()
	if err == nil || errors.Is(err, errNoRoom) {
		defer s.evict(progress)
	}
	if err != nil {
		if stored.Name == "" || errors.Is(ctx.Err(), context.Canceled) {
			return Image{}, err
		}
		_, _ = fmt.Fprintf(progress, "image %s: using the stored copy, since %s\n", r, text.Line(err.Error()))
		if image = stored; !errors.Is(err, ErrUnusable) {
			checked = checked.Add(-max(s.Registries.refresh()-retryCheck, 0))
		}
	}
	image.Name, image.Origin.Checked = r.String(), checked.UTC()
	err = s.locked(unix.LOCK_EX, func() error {
		// The operator may have imported something under this name meanwhile.
		if current, err := s.Get(image.Name); err == nil && !current.Pulled() {
			image = current
			return markUsed(s.Path(image.Root))
		}
		if err := markUsed(s.Path(image.Root)); err != nil {
			return err
		}
		return s.writeManifests(image)
	})
	return image, err
}
