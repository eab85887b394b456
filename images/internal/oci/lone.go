package oci

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
)

// LoneLayer copies an archive that belongs to no image into an empty spool. It unpacks nothing, and fails unless the archive has this SHA-256.
func LoneLayer(ctx context.Context, archive io.Reader, want [sha256.Size]byte, spool Spool, limit int64) (Layer, error) {
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(spool, hash), &metered{ctx, archive, &Budget{Limit: limit}})
	if err != nil {
		return Layer{}, err
	}
	if got := [sha256.Size]byte(hash.Sum(nil)); got != want {
		return Layer{}, fmt.Errorf("the archive's SHA-256 is %x, not %x; it is damaged, or the checksum is another file's", got, want)
	}
	return Layer{Size: size, verified: true, open: func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(spool, 0, size)), nil
	}}, nil
}
