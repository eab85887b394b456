package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/firebreak-ci/firebreak/internal/uplink"
)

var manifestTypes = strings.Join([]string{
	string(types.OCIImageIndex), string(types.OCIManifestSchema1), string(types.DockerManifestList), string(types.DockerManifestSchema2),
}, ",")

// Remote says where a repository is, and what may be done to reach it.
type Remote struct {
	Host, Repository string
	Auth             authn.Authenticator
	// Private permits addresses that are not on the public internet. PlainHTTP permits doing without TLS.
	Private, PlainHTTP bool
	Uplink             uplink.Route
}

// Registry is a connection to one repository.
type Registry struct {
	client http.Client
	gate   *gate
	base   string
}

// Connect signs in to the registry.
func (r Remote) Connect(ctx context.Context) (*Registry, error) {
	var options []name.Option
	if r.PlainHTTP {
		options = append(options, name.Insecure)
	}
	registry, err := name.NewRegistry(r.Host, options...)
	if err != nil {
		return nil, Unusable("%v", err)
	}
	gate, err := newGate(r)
	if err != nil {
		return nil, err
	}
	signedIn, err := transport.NewWithContext(ctx, registry, r.Auth, transport.NewUserAgent(transport.NewRetry(gate), "firebreak"),
		[]string{"repository:" + r.Repository + ":" + transport.PullScope})
	if err != nil {
		gate.close()
		return nil, classify(err)
	}
	// The library's transport changes the scheme to the one that answered.
	return &Registry{http.Client{Transport: signedIn}, gate, "https://" + r.Host + "/v2/" + r.Repository}, nil
}

// Close drops the connections.
func (r *Registry) Close() { r.gate.close() }

// Digest asks what a tag stands for, in a way that registries do not count as a pull. It is empty if the registry does not say.
func (r *Registry) Digest(ctx context.Context, tag string) string {
	response, err := r.request(ctx, http.MethodHead, "/manifests/"+tag)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	return response.Header.Get("Docker-Content-Digest")
}

// Image returns the image that a tag or a digest names, and the digest that the registry knows it by.
func (r *Registry) Image(ctx context.Context, tagOrDigest string) (image *Image, digest string, err error) {
	var data []byte
	if pinned, notDigest := v1.NewHash(tagOrDigest); notDigest == nil {
		data, err = readVerified(ctx, r.manifest, pinned)
	} else {
		data, err = readDocument(r.get(ctx, "/manifests/"+tagOrDigest))
	}
	if err != nil {
		return nil, "", err
	}
	image, err = resolve(ctx, r, data)
	return image, digestOf(data), err
}

func (r *Registry) manifest(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return r.get(ctx, "/manifests/"+digest.String())
}

func (r *Registry) blob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return r.get(ctx, "/blobs/"+digest.String())
}

func (r *Registry) get(ctx context.Context, path string) (io.ReadCloser, error) {
	response, err := r.request(ctx, http.MethodGet, path)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

func (r *Registry) request(ctx context.Context, method, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, r.base+path, nil)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(path, "/manifests/") {
		request.Header.Set("Accept", manifestTypes)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return nil, classify(err)
	}
	if err := transport.CheckError(response, http.StatusOK); err != nil {
		_ = response.Body.Close()
		return nil, classify(err)
	}
	return response, nil
}

// classify tells a refusal from an outage. It passes on no body and no URL: the error may end up on a public page,
// and a URL that a registry redirects to is often signed.
func classify(err error) error {
	var answer *transport.Error
	var refused refusal
	switch {
	case errors.As(err, &refused):
		return Unusable("%s", refused)
	case !errors.As(err, &answer):
		return fmt.Errorf("the registry cannot be reached: %w", withoutURL(err))
	case answer.StatusCode == http.StatusNotFound, answer.StatusCode == http.StatusBadRequest:
		return Unusable("the registry has no such image or tag; check its spelling")
	case answer.StatusCode == http.StatusUnauthorized, answer.StatusCode == http.StatusForbidden:
		return Unusable("the registry denied access; check the name's spelling, or give a login in images.credentials_file")
	}
	return fmt.Errorf("the registry answered %d %s", answer.StatusCode, http.StatusText(answer.StatusCode))
}
