package daemon

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"golang.org/x/crypto/acme"
	"golang.org/x/crypto/acme/autocert"
	"golang.org/x/net/idna"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/owner"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

// acmeCertificate gets and renews the certificate for public_url's host, by the TLS-ALPN-01 challenge.
type acmeCertificate struct {
	manager *autocert.Manager
	name    string
	issued  atomic.Bool
}

// ownedCache lets `setup`, which is root, leave a certificate that control can read.
type ownedCache struct {
	config *config.Config
	dir    autocert.DirCache
}

func (o ownedCache) Get(ctx context.Context, name string) (data []byte, err error) {
	err = owner.Do(o.config, func() (err error) {
		data, err = o.dir.Get(context.WithoutCancel(ctx), name)
		return err
	})
	return data, err
}

func (o ownedCache) Put(ctx context.Context, name string, data []byte) error {
	// A cancelled one would go on in the background, as root again.
	return owner.Do(o.config, func() error { return o.dir.Put(context.WithoutCancel(ctx), name, data) })
}

func (o ownedCache) Delete(ctx context.Context, name string) error {
	return owner.Do(o.config, func() error { return o.dir.Delete(context.WithoutCancel(ctx), name) })
}

// ACMEClient returns a client for the configured authority.
func ACMEClient(settings config.ACME, route uplink.Route) (*acme.Client, error) {
	transport, err := route.Transport()
	return &acme.Client{DirectoryURL: acmeDirectory(settings), UserAgent: "firebreak", HTTPClient: &http.Client{Transport: transport}}, err
}

func acmeDirectory(settings config.ACME) string {
	return cmp.Or(settings.Directory, autocert.DefaultACMEDirectory)
}

// acmeDir differs between authorities, so that one's trial certificate is not served after a change to another.
func acmeDir(c *config.Config) string {
	sum := sha256.Sum256([]byte(acmeDirectory(*c.TLS.ACME)))
	return filepath.Join(c.StateDir, "acme", fmt.Sprintf("%x", sum[:6]))
}

func acmeName(c *config.Config) string {
	if name, err := idna.Lookup.ToASCII(c.PublicHost()); err == nil {
		return name
	}
	return c.PublicHost()
}

func newACME(c *config.Config) (*acmeCertificate, error) {
	// autocert ignores a cache that it cannot write, and would ask for a new certificate at every start.
	dir := acmeDir(c)
	if err := owner.Do(c, func() error { return os.MkdirAll(dir, 0o700) }); err != nil {
		return nil, fmt.Errorf("tls.acme keeps its certificate under state_dir: %w", err)
	}
	client, err := ACMEClient(*c.TLS.ACME, c.Egress.Uplink())
	if err != nil {
		return nil, err
	}
	name := acmeName(c)
	return &acmeCertificate{name: name, manager: &autocert.Manager{
		Client: client, Email: c.TLS.ACME.Email, Prompt: func(string) bool { return c.TLS.ACME.AcceptTerms },
		Cache: ownedCache{c, autocert.DirCache(dir)}, HostPolicy: autocert.HostWhitelist(name),
	}}, nil
}

// certificate asks for the ECDSA one whatever the client offers, so that there is only one to issue and renew.
func (a *acmeCertificate) certificate(name string) (*tls.Certificate, error) {
	return a.manager.GetCertificate(&tls.ClientHelloInfo{ServerName: name, CipherSuites: []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256}})
}

// get never starts an order. Otherwise any scanner could use up the authority's limit on failed ones.
func (a *acmeCertificate) get(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	switch {
	case slices.Equal(hello.SupportedProtos, []string{acme.ALPNProto}):
		return a.manager.GetCertificate(hello)
	case !a.issued.Load():
		return nil, ErrNotIssued
	default:
		return a.certificate(hello.ServerName)
	}
}

func (a *acmeCertificate) obtain(ctx context.Context) error {
	done := make(chan error, 1)
	go func() {
		_, err := a.certificate(a.name)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-done:
		if err != nil {
			return fmt.Errorf("get a certificate for %s: %w; the authority must reach this process at port 443 of that name, so check DNS, the firewall and listen", a.name, err)
		}
		a.issued.Store(true)
		return nil
	}
}
