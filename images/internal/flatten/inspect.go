package flatten

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"

	"github.com/firebreak-ci/firebreak/images/internal/oci"
)

// Chown gives every file to one user, and to the group of that number.
func (t *Tree) Chown(id uint32) {
	implied := *impliedFolder // which all trees share
	_ = t.root.visit(func(e *entry) error {
		if e.file == impliedFolder {
			e.file = &implied
		}
		e.file.uid, e.file.gid = id, id
		return nil
	})
}

// Head returns up to size bytes from the start of the executable file that a name leads to, and nothing if there is none.
func (t *Tree) Head(ctx context.Context, name string, size int64) (head []byte, err error) {
	f := t.find(name)
	if f == nil || f.kind != tar.TypeReg || f.mode&0o100 == 0 {
		return nil, nil
	}
	enough := errors.New("the rest is not needed")
	err = t.layers[f.from.layer].Read(ctx, &oci.Budget{Limit: t.limits.Size}, func(layer io.Reader) (err error) {
		r := tar.NewReader(layer)
		for range f.from.header + 1 {
			if _, err := r.Next(); err != nil {
				return err
			}
		}
		if head, err = io.ReadAll(io.LimitReader(r, size)); err != nil {
			return err
		}
		return enough
	})
	if !errors.Is(err, enough) {
		return nil, blame(ctx, err)
	}
	return head, nil
}

// find follows only the links that are relative, since the others lead out of a tree that is not mounted as the root.
func (t *Tree) find(name string) *file {
	for range maxLinkHops {
		folder, base := path.Split(name)
		parent, _ := t.walk(folder, false)
		if parent == nil || parent.children[base] == nil {
			return nil
		}
		f := parent.children[base].file
		if f.kind != tar.TypeSymlink || path.IsAbs(f.target) {
			return f
		}
		name = parent.path() + "/" + f.target
	}
	return nil
}
