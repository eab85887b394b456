package images

import (
	"context"
	"io"

	"github.com/firebreak-ci/firebreak/images/internal/oci"
)

// Root is a whole root file system that was made elsewhere.
type Root struct {
	Name   string
	Env    []string
	Origin Origin
	// Write gives its files as a tar archive, which is trusted no more than a stranger's.
	Write func(io.Writer) error
}

// ImportName returns the spelling under which an import of this name is stored, or why there can be none.
func ImportName(name string) (string, error) {
	r, err := parseImportName(name, false)
	if err != nil {
		return "", err
	}
	return r.String(), nil
}

// ImportRoot stores a root as an import. If its Write fails, nothing is stored.
func (s Store) ImportRoot(ctx context.Context, root Root, progress io.Writer) (Image, error) {
	name, err := ImportName(root.Name)
	if err != nil {
		return Image{}, err
	}
	spool, err := s.newSpool()
	if err != nil {
		return Image{}, err
	}
	defer spool.Close()
	source, err := oci.FromRoot(root.Write, root.Env, spool, s.maxSize())
	if err != nil {
		return Image{}, err
	}
	image, err := s.convert(ctx, source, reporter(progress, name))
	if err != nil {
		return Image{}, err
	}
	image.Name, image.Origin = name, root.Origin
	image.Origin.Config = source.Config
	return image, s.setName(image)
}
