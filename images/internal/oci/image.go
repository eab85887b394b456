// Package oci reads container images from registries and archives, and trusts nothing in them.
package oci

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// maxDocument bounds a manifest or a configuration. Registries accept none larger.
	maxDocument = 4 << 20
	maxLayers   = 512
	maxEnv      = 32 << 10
	// maxNesting is how many indexes may lead to an image.
	maxNesting = 4
)

// ErrUnusable marks what is wrong with an image itself.
var ErrUnusable = errors.New("the image cannot be used")

// Unusable returns an error that wraps ErrUnusable.
func Unusable(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnusable, fmt.Sprintf(format, args...))
}

// TooLarge is the error for an image past the operator's limit.
func TooLarge(limit int64) error {
	return Unusable("it is larger than %s; use a smaller one, or raise limits.image", units.Size(limit))
}

// Image is one platform's image.
type Image struct {
	// Config is the digest of its configuration, which covers the environment and every layer's content.
	Config string
	Env    []string
	Layers []Layer
}

// source has an image's parts. What it returns is not verified yet.
type source interface {
	manifest(ctx context.Context, digest v1.Hash) (io.ReadCloser, error)
	blob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error)
}

// document is an index or a manifest. Its fields tell which more reliably than its media type does.
type document struct {
	Manifests []v1.Descriptor `json:"manifests"`
	Config    v1.Descriptor   `json:"config"`
	Layers    []v1.Descriptor `json:"layers"`
}

func readDocument(r io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, maxDocument+1))
	if len(data) > maxDocument {
		return nil, Unusable("its manifest or configuration is larger than %s", units.Size(maxDocument))
	}
	return data, err
}

func readVerified(ctx context.Context, open func(context.Context, v1.Hash) (io.ReadCloser, error), digest v1.Hash) ([]byte, error) {
	data, err := readDocument(open(ctx, digest))
	if err != nil {
		return nil, err
	}
	_, err = io.Copy(io.Discard, verifying(bytes.NewReader(data), digest, mismatch(digest)))
	return data, err
}

func digestOf(data []byte) string {
	digest, _, _ := v1.SHA256(bytes.NewReader(data))
	return digest.String()
}

// resolve follows indexes from a document to the image for this host.
func resolve(ctx context.Context, from source, data []byte) (*Image, error) {
	for range maxNesting + 1 {
		var doc document
		if err := json.Unmarshal(data, &doc); err != nil {
			return nil, Unusable("its manifest cannot be read (%.200s)", err)
		}
		if len(doc.Manifests) == 0 {
			return doc.image(ctx, from)
		}
		next, err := choosePlatform(doc.Manifests)
		if err == nil {
			data, err = readVerified(ctx, from.manifest, next)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, Unusable("its indexes are nested more than %d deep", maxNesting)
}

func choosePlatform(choices []v1.Descriptor) (v1.Hash, error) {
	ours := func(d v1.Descriptor) bool {
		return d.Platform != nil && d.Platform.OS == "linux" && d.Platform.Architecture == runtime.GOARCH
	}
	for _, fits := range []func(v1.Descriptor) bool{
		// The baseline runs on every CPU that a guest may be shown.
		func(d v1.Descriptor) bool {
			return ours(d) && slices.Contains([]string{"", "v1", "v8"}, d.Platform.Variant)
		},
		ours,
		func(d v1.Descriptor) bool { return d.Platform == nil },
	} {
		if i := slices.IndexFunc(choices, fits); i >= 0 {
			return choices[i].Digest, nil
		}
	}
	var others []string
	for _, d := range choices {
		others = append(others, d.Platform.String())
	}
	return v1.Hash{}, wrongPlatform(strings.Join(others, ", "))
}

func wrongPlatform(has string) error {
	return Unusable("it is for %.200q, and this host runs linux/%s; use an image for that", has, runtime.GOARCH)
}

func (doc document) image(ctx context.Context, from source) (*Image, error) {
	if doc.Config.Digest.Hex == "" {
		return nil, Unusable("its manifest is neither OCI's nor Docker's schema 2; build it again with a current tool")
	}
	config, err := readVerified(ctx, from.blob, doc.Config.Digest)
	if err != nil {
		return nil, err
	}
	var layers []Layer
	for _, d := range doc.Layers {
		// A layer's own URLs are ignored: they would let an image send the host anywhere.
		open := func(ctx context.Context) (io.ReadCloser, error) { return from.blob(ctx, d.Digest) }
		layers = append(layers, Layer{Size: d.Size, digest: d.Digest, open: open})
	}
	return assemble(config, layers)
}

func assemble(data []byte, layers []Layer) (*Image, error) {
	var config struct {
		OS, Architecture string
		Config           struct{ Env []string }
		RootFS           struct {
			DiffIDs []v1.Hash `json:"diff_ids"`
		}
	}
	switch err := json.Unmarshal(data, &config); {
	case err != nil:
		return nil, Unusable("its configuration cannot be read (%.200s)", err)
	case len(config.RootFS.DiffIDs) != len(layers):
		return nil, Unusable("it has %d layers and its configuration lists %d; it is damaged, or not a container image", len(layers), len(config.RootFS.DiffIDs))
	case config.OS != "" && config.OS != "linux", config.Architecture != "" && config.Architecture != runtime.GOARCH:
		return nil, wrongPlatform(config.OS + "/" + config.Architecture)
	case len(layers) > maxLayers:
		return nil, Unusable("it has more than %d layers", maxLayers)
	case len(strings.Join(config.Config.Env, " ")) > maxEnv:
		return nil, Unusable("its ENV is larger than %s", units.Size(maxEnv))
	}
	for i := range layers {
		layers[i].content = config.RootFS.DiffIDs[i]
	}
	env := slices.DeleteFunc(config.Config.Env, func(s string) bool { return strings.Index(s, "=") < 1 || strings.Contains(s, "\x00") })
	return &Image{Config: digestOf(data), Env: env, Layers: layers}, nil
}
