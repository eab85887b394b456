package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/images/internal/oci"
)

// ImportReference pulls an image for the operator, with the operator's own logins if need be.
// It is stored under name, or else its own, and never refreshed.
func (s Store) ImportReference(ctx context.Context, source, name string, progress io.Writer) (Image, error) {
	from, err := parseImportName(source, true)
	if err != nil {
		return Image{}, err
	}
	to := from
	if name != "" && name != source {
		if to, err = parseImportName(name, false); err != nil {
			return Image{}, err
		}
	}
	ctx, cancel := s.Registries.withTimeout(ctx)
	defer cancel()
	image, err := s.pull(ctx, from, true, Image{}, progress)
	if err != nil {
		return Image{}, err
	}
	image.Name = to.String()
	return image, s.setName(image)
}

// ImportArchive stores the image in a tar file, a pipe or a folder, under name or else the one that the archive gives it.
// Where there are several images, name chooses.
func (s Store) ImportArchive(ctx context.Context, f *os.File, name string, progress io.Writer) (Image, error) {
	if name != "" {
		if _, err := parseImportName(name, false); err != nil {
			return Image{}, err
		}
	}
	archive, closer, err := s.openArchive(ctx, f)
	if err != nil {
		return Image{}, err
	}
	defer closer.Close()
	choices, err := archive.Choices()
	if err != nil {
		return Image{}, err
	}
	choice, to, err := choose(choices, name)
	if err != nil {
		return Image{}, err
	}
	source, err := choice.Open(ctx)
	if err != nil {
		return Image{}, err
	}
	image, err := s.convert(ctx, source, reporter(progress, to.String()))
	if err != nil {
		return Image{}, err
	}
	image.Name, image.Origin = to.String(), Origin{Source: filepath.Base(f.Name()), Config: source.Config}
	return image, s.setName(image)
}

func parseImportName(name string, mayBeDigest bool) (reference, error) {
	if BuiltIn(name) {
		return reference{}, fmt.Errorf("%s is the image that `firebreak image build` makes; choose another name", name)
	}
	r, err := parseName(name)
	if r.digest != "" && !mayBeDigest {
		err = fmt.Errorf("%q has a digest, which only its registry can vouch for; choose a name with a tag", name)
	}
	return r, err
}

func (s Store) openArchive(ctx context.Context, f *os.File) (oci.Archive, io.Closer, error) {
	if info, err := f.Stat(); err == nil && info.IsDir() {
		root, err := os.OpenRoot(f.Name())
		return oci.FromFolder(root), root, err
	}
	spool, err := s.newSpool()
	if err != nil {
		return oci.Archive{}, nil, err
	}
	archive, err := oci.FromTar(ctx, f, spool, s.maxSize())
	if err != nil {
		_ = spool.Close()
	}
	return archive, spool, err
}

// choose picks one of an archive's images, and its name in the store.
func choose(choices []oci.Choice, name string) (oci.Choice, reference, error) {
	if name == "" && len(choices) == 1 {
		for _, own := range choices[0].Names {
			if r, err := parseImportName(own, false); err == nil {
				return choices[0], r, nil
			}
		}
		return oci.Choice{}, reference{}, errors.New("the archive gives its image no name that can be used; give one with --name")
	}
	want, _ := parseName(name)
	var all []string
	for _, c := range choices {
		if len(choices) == 1 || name != "" && slices.ContainsFunc(c.Names, func(own string) bool {
			r, _ := parseName(own)
			return r == want || own == ":"+want.tag
		}) {
			return c, want, nil
		}
		all = append(all, cmp.Or(strings.Join(c.Names, " = "), "one with no name"))
	}
	return oci.Choice{}, reference{}, fmt.Errorf("the archive holds %d images (%.500s); choose one with --name", len(choices), strings.Join(all, ", "))
}
