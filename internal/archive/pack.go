package archive

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/firebreak-ci/firebreak/internal/blob"
)

// member is one file of a pack, which is a tar archive.
type member struct {
	name string
	data []byte
}

func pack(members []member) (*io.SectionReader, error) {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, m := range members {
		if err := w.WriteHeader(&tar.Header{Name: m.name, Size: int64(len(m.data)), Mode: 0o600, ModTime: time.Unix(0, 0)}); err != nil {
			return nil, err
		}
		if _, err := w.Write(m.data); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return blob.Bytes(packed.Bytes()), err
}

func unpack(packed []byte) (members []member, _ error) {
	room := int64(len(packed))
	for r := tar.NewReader(bytes.NewReader(packed)); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return members, nil
		} else if err != nil {
			return nil, err
		} else if room -= h.Size; room < 0 || h.Size < 0 { // a sparse file can claim any size
			return nil, tar.ErrHeader
		}
		m := member{h.Name, make([]byte, h.Size)}
		if _, err := io.ReadFull(r, m.data); err != nil {
			return nil, err
		}
		members = append(members, m)
	}
}

func (a *Archive) putPack(ctx context.Context, key string, members []member) error {
	packed, err := pack(members)
	if err != nil {
		return err
	}
	return a.failure(a.store.Put(ctx, key, packed))
}

// getPack reads all of the object first, so that a broken connection is not taken for a broken pack.
func (a *Archive) getPack(ctx context.Context, key string) ([]member, error) {
	r, err := a.store.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	packed, err := io.ReadAll(io.LimitReader(r, maxPack))
	if err != nil {
		return nil, err
	}
	members, err := unpack(packed)
	if err != nil {
		return nil, mismatch(key)
	}
	return members, nil
}

func mismatch[T ~string](what T) error { return fmt.Errorf("%s: %w", what, ErrMismatch) }
