package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/firebreak-ci/firebreak/images/internal/oci"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// checkTimeout is how long a job waits to hear whether the tag of a stored image has moved.
const checkTimeout = 15 * time.Second

// pull stores the root file system of a registry's image, and gives it no name yet. stored is what the tag stood for before, if anything.
func (s Store) pull(ctx context.Context, r reference, byOperator bool, stored Image, progress io.Writer) (image Image, err error) {
	asking := ctx
	if stored.Name != "" {
		var cancel context.CancelFunc
		asking, cancel = context.WithTimeout(ctx, checkTimeout)
		defer cancel()
	}
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()
	remote, err := s.Registries.remote(r, byOperator)
	if err != nil {
		return Image{}, err
	}
	remote.Uplink = s.Uplink
	registry, err := remote.Connect(asking)
	if err != nil {
		return Image{}, err
	}
	defer registry.Close()
	if stored.Origin.Digest != "" && registry.Digest(asking, r.tag) == stored.Origin.Digest {
		return stored, nil
	}
	source, digest, err := registry.Image(asking, cmp.Or(r.digest, r.tag))
	if err != nil {
		return Image{}, err
	}
	image, found := s.twin(r, source.Config)
	if !found || byOperator { // the operator may be replacing a damaged copy
		if image, err = s.download(ctx, source, reporter(progress, r.String())); err != nil {
			return Image{}, err
		}
	}
	image.Origin = Origin{Source: r.String(), Digest: digest, Config: source.Config}
	return image, nil
}

// twin finds the same image, stored from another tag. It looks only in the same repository,
// or knowing a private image's configuration would be enough to get its files.
func (s Store) twin(r reference, config string) (Image, bool) {
	paths, _ := s.files("roots")
	for _, path := range paths {
		image, err := readManifest(path)
		if err != nil || image.Origin.Config != config || image.Origin.Digest == "" {
			continue
		}
		if from := split(image.Origin.Source); from.host == r.host && from.repository == r.repository {
			image, err = s.use(path)
			return image, err == nil
		}
	}
	return Image{}, false
}

func (s Store) download(ctx context.Context, source *oci.Image, say sayFunc) (Image, error) {
	budget, total := oci.Budget{Limit: s.maxSize()}, int64(0)
	for _, layer := range source.Layers {
		if err := budget.Spend(layer.Size); err != nil {
			return Image{}, err
		}
		total += layer.Size
	}
	spool, err := s.newSpool()
	if err != nil {
		return Image{}, err
	}
	defer spool.Close()
	if err := spool.expect(total); err != nil {
		return Image{}, err
	}
	for i := range source.Layers {
		say("pulling layer %d of %d (%s)", i+1, len(source.Layers), units.Size(source.Layers[i].Size))
		if err := downloadLayer(ctx, &source.Layers[i], spool); err != nil {
			return Image{}, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return s.convert(ctx, source, say)
}

// downloadLayer tries twice, since one broken connection should not cost the layers before it.
func downloadLayer(ctx context.Context, layer *oci.Layer, spool oci.Spool) error {
	err := layer.Download(ctx, spool)
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrUnusable) && !errors.Is(err, errNoRoom) {
		err = layer.Download(ctx, spool)
	}
	return err
}
