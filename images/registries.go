package images

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/firebreak-ci/firebreak/images/internal/oci"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	defaultRefresh = 24 * time.Hour
	defaultTimeout = 30 * time.Minute
	defaultKeep    = 50 << 30
)

// Registries says how images are pulled. Its zero value pulls anonymously, over HTTPS, from public addresses.
type Registries struct {
	// Trusted are the images that may be pulled with a login and from a private address. The pattern "*" trusts none.
	Trusted Patterns
	// Mirror is a URL that stands in for the default registry.
	Mirror string
	// CredentialsFile holds logins, as `docker login` writes them.
	CredentialsFile string
	// PlainHTTP lists the hosts that need no TLS, beside loopback.
	PlainHTTP []string
	// Refresh is how long a pulled tag is taken to stand still. Timeout bounds one pull.
	Refresh, Timeout time.Duration
	// Keep is how many bytes of pulled and superseded images stay stored.
	Keep int64
}

// ParseHost reads a registry's host, with its port if it has one.
func ParseHost(s string) (string, error) {
	if host := normalHost(s); hostPattern().MatchString(host) {
		return host, nil
	}
	return "", fmt.Errorf("%q is not a registry's host; write one like registry.example.test:5000", s)
}

func (r Registries) refresh() time.Duration { return cmp.Or(r.Refresh, defaultRefresh) }

func (r Registries) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := cmp.Or(r.Timeout, defaultTimeout)
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the pull took longer than %s; try again, or raise images.pull_timeout", units.Duration(timeout)))
}

// remote works out how to reach an image. byOperator is set if the operator typed its name, and not if a job file has it.
func (r Registries) remote(image reference, byOperator bool) (oci.Remote, error) {
	trusted := byOperator || r.Trusted.vouch(image)
	remote := oci.Remote{Host: image.host, Repository: image.repository, Auth: authn.Anonymous, Private: trusted}
	remote.PlainHTTP = trusted && (isLoopback(image.host) || slices.Contains(r.PlainHTTP, image.host))
	if image.host == name.DefaultRegistry && r.Mirror != "" {
		mirror, err := url.Parse(r.Mirror)
		if err != nil {
			return remote, fmt.Errorf("images.registry_mirror: %w", err)
		}
		remote.Host, remote.Private, remote.PlainHTTP = normalHost(mirror.Host), true, mirror.Scheme == "http"
		remote.Repository = strings.TrimPrefix(path.Join(mirror.Path, image.repository), "/")
	}
	if !trusted {
		return remote, nil
	}
	var err error
	if remote.Auth, err = r.login(remote.Host); err != nil {
		return remote, fmt.Errorf("images.credentials_file: %w", err)
	}
	if byOperator && remote.Auth == authn.Anonymous {
		var registry name.Registry
		if registry, err = name.NewRegistry(remote.Host); err == nil {
			remote.Auth, err = authn.DefaultKeychain.Resolve(registry)
		}
	}
	return remote, err
}

func isLoopback(host string) bool {
	host = (&url.URL{Host: host}).Hostname()
	address, _ := netip.ParseAddr(host)
	return host == "localhost" || address.IsLoopback()
}

// login reads the file at each pull, so that a token can be renewed under a running daemon. It runs no credential helper.
func (r Registries) login(host string) (authn.Authenticator, error) {
	if r.CredentialsFile == "" {
		return authn.Anonymous, nil
	}
	data, err := os.ReadFile(r.CredentialsFile)
	if err != nil {
		return nil, err
	}
	var file struct{ Auths map[string]authn.AuthConfig }
	// The decoder's own error could quote a secret.
	if json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &file) != nil || file.Auths == nil {
		return nil, errors.New(`it is not JSON like {"auths": {"registry.example.test": {"username": "...", "password": "..."}}}`)
	}
	for _, server := range slices.Sorted(maps.Keys(file.Auths)) {
		named, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(server, "https://"), "http://"), "/")
		if normalHost(named) != host {
			continue
		}
		login := file.Auths[server]
		if login.Password+login.IdentityToken+login.RegistryToken == "" {
			return nil, fmt.Errorf("its entry for %s has no secret, as when Docker keeps that in a credential helper; add a username and a password", host)
		}
		return authn.FromConfig(login), nil
	}
	return authn.Anonymous, nil
}
