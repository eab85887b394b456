package oci

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
)

func TestRedirectCannotDropTLS(t *testing.T) {
	var arrived atomic.Int32
	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrived.Add(1) }))
	defer plain.Close()
	secure := httptest.NewTLSServer(http.RedirectHandler(plain.URL+"/?signature=s3cret", http.StatusFound))
	defer secure.Close()
	get := func(plainHTTP bool) error {
		g := must.Get(newGate(Remote{Private: true, PlainHTTP: plainHTTP}))
		defer g.close()
		g.direct.TLSClientConfig = secure.Client().Transport.(*http.Transport).TLSClientConfig
		_, err := readDocument((&Registry{client: http.Client{Transport: g}, base: secure.URL}).get(t.Context(), "/blobs/x"))
		return err
	}
	must.Fail(t, get(false), "images.plain_http")
	must.Equal(t, "requests without TLS", arrived.Load(), 0)
	must.Do(t, get(true))
	must.Equal(t, "requests without TLS, where that is permitted", arrived.Load(), 1)

	plain.Close()
	err := get(true)
	must.Fail(t, err, "cannot be reached")
	must.Lack(t, fmt.Sprint(err), "s3cret")
}

// blobs is a source in memory.
type blobs map[string]string

func (b blobs) put(content string) string {
	b[digestOf([]byte(content))] = content
	return digestOf([]byte(content))
}

func (b blobs) blob(_ context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader(b[digest.String()])), nil
}

func (b blobs) manifest(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return b.blob(ctx, digest)
}

func TestManifests(t *testing.T) {
	from := blobs{}
	read := func(document string) (*Image, error) { return resolve(t.Context(), from, []byte(document)) }
	manifest := func(env string, layers, listed int) string {
		list := func(item string, n int) string { return strings.TrimSuffix(strings.Repeat(item+",", n), ",") }
		digest := fmt.Sprintf("%q", from.put(""))
		config := from.put(fmt.Sprintf(`{"config": {"Env": [%q]}, "rootfs": {"diff_ids": [%s]}}`, env, list(digest, listed)))
		return fmt.Sprintf(`{"config": {"digest": %q}, "layers": [%s]}`, config, list(`{"digest": `+digest+`}`, layers))
	}
	entry := func(document, os, variant string) string {
		return fmt.Sprintf(`{"digest": %q, "platform": {"os": %q, "architecture": %q, "variant": %q}}`, from.put(document), os, runtime.GOARCH, variant)
	}
	index := func(entries ...string) string { return `{"manifests": [` + strings.Join(entries, ",") + `]}` }

	nested := index(entry(manifest("A=windows", 0, 0), "windows", ""), entry(manifest("A=newer", 0, 0), "linux", "v3"), entry(manifest("A=baseline", 1, 1), "linux", ""))
	for range maxNesting - 1 {
		nested = index(entry(nested, "linux", ""))
	}
	must.Equal(t, "the choice", must.Get(read(nested)).Env[0], "A=baseline")
	for document, want := range map[string]string{
		index(entry(nested, "linux", "")):      "nested more than",
		manifest("", 1, 0):                     "not a container image",
		manifest("", maxLayers+1, maxLayers+1): "more than 512 layers",
		`{"schemaVersion": 1, "fsLayers": []}`: "schema 2",
		`{"config": {"digest": "sha256:../"}}`: "cannot be read",
		`<html>`:                               "cannot be read",
	} {
		_, err := read(document)
		must.Fail(t, err, want)
		must.Equal(t, want+" is ErrUnusable", errors.Is(err, ErrUnusable), true)
	}
}

// FuzzArchive checks that no archive causes a panic, or gives more than its budget.
func FuzzArchive(f *testing.F) {
	f.Add(ocitest.DockerSave(map[string]v1.Image{"a:1": ocitest.Image(nil, ocitest.Gzip(ocitest.File("a", "b")))}))
	f.Add(ocitest.Tar(ocitest.Folder(ocitest.Layout(f, "a:1", ocitest.Index(ocitest.Image(nil, ocitest.Zstd()))))...))
	f.Fuzz(func(t *testing.T, data []byte) {
		archive, err := index(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))))
		if err != nil {
			return
		}
		choices, _ := archive.Choices()
		for _, choice := range choices {
			image, err := choice.Open(t.Context())
			if err != nil {
				continue
			}
			budget, out := &Budget{Limit: 1500}, new(bytes.Buffer)
			for _, layer := range image.Layers {
				_ = layer.Read(t.Context(), budget, func(r io.Reader) error {
					_, err := out.ReadFrom(r)
					return err
				})
			}
			must.Equal(t, "within the budget", int64(out.Len()) <= budget.Limit, true)
		}
	})
}
