package oci

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	maxMembers    = 1 << 16
	maxMemberName = 1024
	maxLinkHops   = 8
)

// Archive is what `docker save` writes, or an OCI layout, as a tar file or a folder.
type Archive struct {
	// file returns fs.ErrNotExist for a name that is not there.
	file func(name string) (content io.ReadCloser, size int64, err error)
}

// Choice is one of the images in an archive.
type Choice struct {
	// Names are as the archive gives them, unchecked.
	Names []string
	Open  func(context.Context) (*Image, error)
}

// FromFolder reads only what is inside root, wherever its links point.
func FromFolder(root *os.Root) Archive {
	return Archive{file: func(name string) (io.ReadCloser, int64, error) {
		info, err := root.Stat(name)
		if err != nil {
			return nil, 0, err
		}
		if !info.Mode().IsRegular() {
			return nil, 0, Unusable("%.200q is not a plain file", name)
		}
		f, err := root.Open(name)
		return f, info.Size(), err
	}}
}

// FromTar reads a tar file in place. One that is compressed, or comes through a pipe, is first copied to spool.
func FromTar(ctx context.Context, f *os.File, spool Spool, limit int64) (Archive, error) {
	start, notSeekable := f.Seek(0, io.SeekCurrent)
	plain, compressed, err := decompress(f)
	if err != nil {
		return Archive{}, err
	}
	defer plain.Close()
	if !compressed && notSeekable == nil {
		return index(io.NewSectionReader(f, start, math.MaxInt64-start))
	}
	size, err := io.Copy(spool, &metered{ctx, plain, &Budget{Limit: limit}})
	if err != nil {
		return Archive{}, err
	}
	return index(io.NewSectionReader(spool, 0, size))
}

// Clean returns a path in an archive relative to its root, or an error if it leads out of that.
func Clean(name string) (string, error) {
	clean := path.Clean(strings.TrimLeft(name, "/"))
	if clean == ".." || strings.HasPrefix(clean, "../") {
		return "", Unusable("the path %.200q escapes from its root", name)
	}
	return clean, nil
}

func index(whole *io.SectionReader) (Archive, error) {
	type member struct {
		offset, size int64
		link         string
	}
	members := map[string]member{}
	for r, count := tar.NewReader(whole), 0; ; count++ {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return Archive{}, Unusable("it is not a whole tar archive (%v)", err)
		}
		if count > maxMembers || len(h.Name)+len(h.Linkname) > maxMemberName {
			return Archive{}, errNoImage
		}
		name, err := Clean(h.Name)
		m := member{size: h.Size}
		switch {
		case err != nil:
		case h.Typeflag == tar.TypeSymlink: // Docker stores a repeated layer so
			m.link, err = Clean(path.Dir(name) + "/" + h.Linkname)
		case h.Typeflag == tar.TypeLink:
			m.link, err = Clean(h.Linkname)
		default:
			m.offset, err = whole.Seek(0, io.SeekCurrent)
		}
		if err != nil {
			return Archive{}, err
		}
		m.link = strings.Clone(m.link)
		members[strings.Clone(name)] = m
	}
	return Archive{file: func(name string) (io.ReadCloser, int64, error) {
		for range maxLinkHops {
			m, found := members[name]
			if found && m.link == "" {
				return io.NopCloser(io.NewSectionReader(whole, m.offset, m.size)), m.size, nil
			}
			name = m.link
		}
		return nil, 0, fs.ErrNotExist
	}}, nil
}

var errNoImage = Unusable("it holds no container image; give the output of `docker save`, or an OCI layout")

func (a Archive) open(name string) (io.ReadCloser, error) {
	r, _, err := a.openSized(name)
	return r, err
}

func (a Archive) openSized(name string) (io.ReadCloser, int64, error) {
	name, err := Clean(name)
	if err != nil {
		return nil, 0, err
	}
	r, size, err := a.file(name)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: %.200q is not in the archive: %w", ErrUnusable, name, fs.ErrNotExist)
	}
	return r, size, err
}

func (a Archive) blob(_ context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return a.open(path.Join("blobs", digest.Algorithm, digest.Hex))
}

func (a Archive) manifest(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return a.blob(ctx, digest)
}

// Choices lists the images in the archive. There is at least one.
func (a Archive) Choices() ([]Choice, error) {
	choices, err := a.layoutChoices()
	if errors.Is(err, fs.ErrNotExist) {
		choices, err = a.dockerChoices()
	}
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(choices) == 0 {
		return nil, errNoImage
	}
	return choices, err
}

func readJSON[T any](a Archive, name string) (value T, err error) {
	data, err := readDocument(a.open(name))
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, Unusable("its %s cannot be read (%.200s)", name, err)
	}
	return value, nil
}

// layoutChoices takes entries under one name for the platforms of one image, and names for the same entries for its aliases.
func (a Archive) layoutChoices() (choices []Choice, err error) {
	top, err := readJSON[document](a, "index.json")
	if err != nil {
		return nil, err
	}
	var names []string
	byName := map[string][]v1.Descriptor{}
	for _, d := range top.Manifests {
		name := d.Annotations["io.containerd.image.name"]
		if name == "" {
			// OCI's own annotation often holds only a tag.
			if name = d.Annotations["org.opencontainers.image.ref.name"]; name != "" && !strings.ContainsAny(name, ":/") {
				name = ":" + name
			}
		}
		if byName[name] == nil {
			names = append(names, name)
		}
		byName[name] = append(byName[name], d)
	}
	position := map[v1.Hash]int{}
	for _, name := range names {
		entries := byName[name]
		i, seen := position[entries[0].Digest]
		if !seen {
			i, position[entries[0].Digest] = len(choices), len(choices)
			choices = append(choices, Choice{Open: func(ctx context.Context) (*Image, error) {
				digest, err := choosePlatform(entries)
				if err != nil {
					return nil, err
				}
				data, err := readVerified(ctx, a.manifest, digest)
				if err != nil {
					return nil, err
				}
				return resolve(ctx, a, data)
			}})
		}
		if name != "" {
			choices[i].Names = append(choices[i].Names, name)
		}
	}
	return choices, nil
}

type dockerEntry struct {
	Config           string
	RepoTags, Layers []string
}

func (a Archive) dockerChoices() (choices []Choice, err error) {
	entries, err := readJSON[[]dockerEntry](a, "manifest.json")
	for _, e := range slices.DeleteFunc(entries, func(e dockerEntry) bool { return e.Config == "" }) {
		choices = append(choices, Choice{e.RepoTags, func(context.Context) (*Image, error) { return a.dockerImage(e) }})
	}
	return choices, err
}

func (a Archive) dockerImage(e dockerEntry) (*Image, error) {
	config, err := readDocument(a.open(e.Config))
	if err != nil {
		return nil, err
	}
	var layers []Layer
	for _, name := range e.Layers {
		r, size, err := a.openSized(name)
		if err != nil {
			return nil, err
		}
		_ = r.Close()
		layers = append(layers, Layer{Size: size, open: func(context.Context) (io.ReadCloser, error) { return a.open(name) }})
	}
	return assemble(config, layers)
}
