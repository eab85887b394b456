// Package blob keeps objects by key, in an S3 bucket or in a folder.
package blob

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"

	"github.com/firebreak-ci/firebreak/internal/config"
)

// ErrNoObject is a store's word that it has no such object. No other error says anything about what is there.
var ErrNoObject = errors.New("there is no such object")

// Store is safe for concurrent use. A key is a relative path, and never the folder of another.
type Store interface {
	// Put replaces an object whole or not at all, and returns once that is durable.
	Put(ctx context.Context, key string, content *io.SectionReader) error
	// Get returns an object's content, or ErrNoObject.
	Get(ctx context.Context, key string) (io.ReadCloser, error)
	// List yields, in any order, all keys below a folder.
	List(ctx context.Context, folder string) iter.Seq2[string, error]
	// Delete takes a missing object for a deleted one.
	Delete(ctx context.Context, keys ...string) error
	// Close lets go of connections.
	Close()
	// String says which store this is.
	String() string

	// ready says whether the bucket or the folder is there. Some servers would make a mistyped bucket at the first Put.
	ready(ctx context.Context) error
}

// Open asks nothing of the store yet.
func Open(c config.Storage) (Store, error) {
	if c.Dir != "" {
		return &folder{root: c.Dir}, nil
	}
	return openS3(c)
}

// Bytes returns data as content for Put.
func Bytes(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// Keys collects a List.
func Keys(ctx context.Context, s Store, folder string) (keys []string, _ error) {
	for key, err := range s.List(ctx, folder) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

const probes = "probes"

// Check tries all that a store must allow, and leaves nothing in it.
func Check(ctx context.Context, s Store) error {
	folder := probes + "/" + rand.Text()
	key := folder + "/probe"
	if err := s.ready(ctx); err != nil {
		return err
	}
	if err := s.Put(ctx, key, Bytes([]byte(key))); err != nil {
		return err
	}
	if err := errors.Join(findProbe(ctx, s, folder, key), s.Delete(ctx, key)); err != nil {
		return err
	}
	// A store that may not be listed calls a missing object forbidden.
	r, err := s.Get(ctx, key)
	if err == nil {
		_ = r.Close()
		return errStale
	} else if errors.Is(err, ErrNoObject) {
		return nil
	}
	return err
}

var errStale = errors.New("it does not show at once what has been written or deleted; use a store that does, with no cache in front")

func findProbe(ctx context.Context, s Store, folder, key string) error {
	r, err := s.Get(ctx, key)
	if errors.Is(err, ErrNoObject) {
		return errStale
	} else if err != nil {
		return err
	}
	content, err := io.ReadAll(io.LimitReader(r, int64(len(key))+1))
	if err := errors.Join(err, r.Close()); err != nil {
		return err
	}
	keys, err := Keys(ctx, s, folder)
	if err == nil && (string(content) != key || len(keys) != 1) {
		return errStale
	}
	return err
}

func checkKey(key string) error {
	if !fs.ValidPath(key) || key == "." {
		return fmt.Errorf("%.200q is not the key of an object", key)
	}
	return nil
}
