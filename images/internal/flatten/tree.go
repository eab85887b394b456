// Package flatten turns an image's layers into one ext4 file system, without making any of their files on the host.
//
// It reads the layers twice: first to work out in memory what the last one
// leaves, and then to copy the content of those files.
package flatten

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/firebreak-ci/firebreak/images/internal/oci"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	whiteout = ".wh."
	opaque   = ".wh..wh..opq"

	// Linux's own limits.
	maxPath, maxFileName, maxLinkHops = 4095, 255, 40
)

// Limits bounds what an image can cost.
type Limits struct {
	// Size is the most that the layers may unpack to.
	Size int64
	// Entries and Metadata, the bytes of names, links and attributes, bound memory. They count all layers.
	Entries, Metadata int64
}

// entry is a name in a folder. Hard links share a file.
type entry struct {
	name     string
	parent   *entry
	file     *file
	children map[string]*entry // nil unless it is a folder
	pathSize int32
	// layer is the last one that made this entry or any below it. A layer's whiteouts spare what it made itself.
	layer int32
}

// Tree is the file system that the layers add up to.
type Tree struct {
	root   *entry
	layers []oci.Layer
	limits Limits

	// While the layers are read:
	at                position
	entries, metadata int64
	content           oci.Budget
}

// position says which header of which layer.
type position struct{ layer, header int32 }

// Plan reads and verifies the layers. It writes nothing.
func Plan(ctx context.Context, layers []oci.Layer, limits Limits) (*Tree, error) {
	t := newTree(limits)
	t.layers = layers
	stream := &oci.Budget{Limit: limits.Size}
	for i, layer := range layers {
		if err := layer.Read(ctx, stream, t.addLayer); err != nil {
			return nil, fmt.Errorf("layer %d: %w", i+1, blame(ctx, err))
		}
	}
	if t.DiskSize() > limits.Size {
		return nil, oci.TooLarge(limits.Size)
	}
	return t, nil
}

func newTree(limits Limits) *Tree {
	return &Tree{root: &entry{file: impliedFolder, children: map[string]*entry{}}, limits: limits, content: oci.Budget{Limit: limits.Size}}
}

// blame takes whatever is not the host's failure for the image's: decoders have too many errors to list.
func blame(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, oci.ErrUnusable), errors.As(err, new(*fs.PathError)):
		return err
	}
	return oci.Unusable("it is damaged or cannot be stored as ext4 (%.300q)", err)
}

func (t *Tree) addLayer(layer io.Reader) error {
	r := tar.NewReader(layer)
	for t.at.header = 0; ; t.at.header++ {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			t.at.layer++
			return nil
		}
		if err == nil {
			err = t.add(h)
		}
		if err != nil {
			return err
		}
	}
}

func (t *Tree) spend(entries, metadata int) error {
	t.entries, t.metadata = t.entries+int64(entries), t.metadata+int64(metadata)
	switch {
	case t.entries > t.limits.Entries:
		return oci.Unusable("its layers hold more than %d files", t.limits.Entries)
	case t.metadata > t.limits.Metadata:
		return oci.Unusable("its files' names and attributes take more than %s", units.Size(t.limits.Metadata))
	}
	return nil
}

func split(name string) (folder, base string, err error) {
	if len(name) > maxPath {
		return "", "", tooLong(name)
	}
	name, err = oci.Clean(name)
	folder, base = path.Split(name)
	return folder, base, err
}

func tooLong(name string) error {
	return oci.Unusable("the path at %.100q is longer than Linux allows", name)
}

func (t *Tree) add(h *tar.Header) error {
	if err := t.spend(1, 0); err != nil || h.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	folder, base, err := split(h.Name)
	switch {
	case err != nil:
		return err
	case strings.Contains("/"+folder, "/"+whiteout): // AUFS's own records
		return nil
	case strings.HasPrefix(base, whiteout):
		return t.whiteOut(folder, base)
	}
	f, err := t.fileFor(h)
	if err != nil {
		return err
	}
	if base == "." {
		if f.kind != tar.TypeDir {
			return oci.Unusable("its root is not a folder")
		}
		t.root.file = f
		return nil
	}
	parent, err := t.walk(folder, true)
	if err != nil {
		return err
	}
	if f.kind == tar.TypeChar && f.major == 0 && f.minor == 0 { // overlayfs takes this device for a whiteout
		delete(parent.children, base)
		return nil
	}
	_, err = t.put(parent, base, f)
	return err
}

func (t *Tree) fileFor(h *tar.Header) (*file, error) {
	if h.Typeflag != tar.TypeLink {
		f, err := newFile(h, t.at)
		if err != nil {
			return nil, err
		}
		// The header's size, because a sparse file is small in the archive and whole on the disk.
		if err := t.content.Spend(f.size); err != nil {
			return nil, err
		}
		return f, t.spend(0, f.metadataSize())
	}
	folder, base, err := split(h.Linkname)
	if err != nil {
		return nil, err
	}
	parent, err := t.walk(folder, false)
	if err != nil {
		return nil, err
	}
	if parent == nil || parent.children[base] == nil || parent.children[base].children != nil {
		return nil, oci.Unusable("%.200q is a hard link to %.200q, which is not a file in the image", h.Name, h.Linkname)
	}
	return parent.children[base].file, nil
}

// put replaces whatever has this name, except that a folder over a folder keeps its content.
func (t *Tree) put(parent *entry, name string, f *file) (*entry, error) {
	e := parent.children[name]
	if e == nil || e.children == nil || f.kind != tar.TypeDir {
		if len(name) > maxFileName || int(parent.pathSize)+1+len(name) > maxPath {
			return nil, tooLong(name)
		}
		// A clone, since name is a slice of a header that may be far larger.
		e = &entry{name: strings.Clone(name), parent: parent, pathSize: parent.pathSize + 1 + int32(len(name))}
		if f.kind == tar.TypeDir {
			e.children = map[string]*entry{}
		}
		parent.children[e.name] = e
	}
	e.file = f
	t.touch(e)
	return e, t.spend(0, len(name))
}

func (t *Tree) touch(e *entry) {
	for ; e != nil && e.layer != t.at.layer; e = e.parent {
		e.layer = t.at.layer
	}
}

// walk finds a folder as a process would whose root is the image's, so no symbolic link leads out.
// It makes what is missing if create is set, and otherwise returns nil for it.
func (t *Tree) walk(folder string, create bool) (at *entry, err error) {
	at = t.root
	for rest, hops := []string{folder}, 0; len(rest) > 0; {
		name, after, more := strings.Cut(rest[len(rest)-1], "/")
		if rest = rest[:len(rest)-1]; more {
			rest = append(rest, after)
		}
		switch next := at.children[name]; {
		case name == "" || name == "." || name == ".." && at == t.root:
		case name == "..":
			at = at.parent
		case next != nil && next.children != nil:
			at = next
		case next != nil && next.file.kind == tar.TypeSymlink:
			if hops++; hops > maxLinkHops {
				return nil, oci.Unusable("the symbolic links in %.200q form a loop", folder)
			}
			if rest = append(rest, next.file.target); path.IsAbs(next.file.target) {
				at = t.root
			}
		case !create:
			return nil, nil
		case next != nil:
			return nil, oci.Unusable("it has files in %.200q, which is not a folder", folder)
		default:
			if err = t.spend(1, 0); err == nil {
				at, err = t.put(at, name, impliedFolder)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return at, nil
}

func (t *Tree) whiteOut(folder, marker string) error {
	name := strings.TrimPrefix(marker, whiteout)
	if name == "" || name == "." || name == ".." {
		return oci.Unusable("the whiteout %.200q escapes from its folder", folder+marker)
	}
	parent, err := t.walk(folder, marker == opaque)
	switch {
	case err != nil || parent == nil:
	case marker == opaque:
		t.touch(parent)
		for _, e := range parent.children {
			t.removeLower(e)
		}
	case parent.children[name] != nil:
		t.removeLower(parent.children[name])
	}
	return err
}

// removeLower removes what earlier layers put at e and below it.
func (t *Tree) removeLower(e *entry) {
	if e.layer != t.at.layer {
		delete(e.parent.children, e.name)
		return
	}
	for _, child := range e.children {
		t.removeLower(child)
	}
}

func (e *entry) path() string {
	if e.parent == nil {
		return "."
	}
	p := make([]byte, e.pathSize)
	for ; e.parent != nil; e = e.parent {
		p[e.parent.pathSize] = '/'
		copy(p[e.parent.pathSize+1:], e.name)
	}
	return string(p[1:])
}
