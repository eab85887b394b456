package daemon

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
)

// ErrNotIssued reports that ACME has not been asked for a certificate yet, or has not given one.
var ErrNotIssued = errors.New("no certificate has been issued yet; `firebreak serve` asks for one when it starts")

// Certificate returns the certificate that the daemon would serve, or says why a client would refuse it.
func Certificate(c *config.Config) (*x509.Certificate, error) {
	if err := c.CheckTLS(); err != nil {
		return nil, err
	}
	files := c.TLS
	if c.TLS.ACME != nil {
		files.CertFile = filepath.Join(acmeDir(c), acmeName(c))
		files.KeyFile = files.CertFile
	}
	pair, err := readPair(files)
	if c.TLS.ACME != nil && errors.Is(err, os.ErrNotExist) {
		return nil, ErrNotIssued
	} else if err != nil {
		return nil, err
	}
	certificate, err := pair.parse()
	if err != nil {
		return nil, err
	}
	return certificate.Leaf, checkLeaf(certificate.Leaf, c.PublicHost())
}

func checkLeaf(leaf *x509.Certificate, host string) error {
	switch now := time.Now(); {
	case now.After(leaf.NotAfter):
		return fmt.Errorf("the certificate expired on %s; renew it", leaf.NotAfter.Format(time.DateOnly))
	case now.Before(leaf.NotBefore):
		return fmt.Errorf("the certificate is not valid before %s; check this host's clock", leaf.NotBefore.Format(time.RFC3339))
	case host != "" && leaf.VerifyHostname(host) != nil:
		return fmt.Errorf("the certificate is for %s, but public_url has %s; get one for that name", cmp.Or(strings.Join(leaf.DNSNames, ", "), "no DNS name"), host)
	}
	return nil
}

// pemPair is the content of a certificate's two files.
type pemPair struct{ chain, key string }

func readPair(files config.TLS) (pemPair, error) {
	chain, err := os.ReadFile(files.CertFile)
	if err != nil {
		return pemPair{}, fmt.Errorf("tls.cert_file: %w", err)
	}
	key, err := os.ReadFile(files.KeyFile)
	if err != nil {
		return pemPair{}, fmt.Errorf("tls.key_file: %w", err)
	}
	return pemPair{string(config.TrimSecret(chain)), string(config.TrimSecret(key))}, nil
}

func (p pemPair) parse() (*tls.Certificate, error) {
	// A chain that was cut off while being written would otherwise pass, without its last certificate.
	certificate, err := tls.X509KeyPair([]byte(p.chain), []byte(p.key))
	if err == nil && strings.Count(p.chain, "-----BEGIN CERTIFICATE-----") != len(certificate.Certificate) {
		err = errors.New("the chain is cut short")
	}
	if err != nil {
		return nil, fmt.Errorf("tls.cert_file and tls.key_file must hold a certificate and its unencrypted key, as PEM: %w", err)
	}
	return &certificate, nil
}

// fileCertificate serves what the files hold now, or else the last good thing that they held.
type fileCertificate struct {
	files  config.TLS
	host   string
	logger *logrus.Entry

	mu        sync.Mutex
	served    *tls.Certificate
	servedPEM pemPair
	complaint string
}

func openCertificate(c *config.Config, logger *logrus.Entry) (f *fileCertificate, err error) {
	f = &fileCertificate{files: c.TLS, host: c.PublicHost(), logger: logger}
	if f.servedPEM, err = readPair(f.files); err != nil {
		return nil, err
	}
	if f.served, err = f.servedPEM.parse(); err != nil {
		return nil, err
	}
	// This does not stop the start: queued jobs can run meanwhile, and a renewal is picked up.
	if err := checkLeaf(f.served.Leaf, f.host); err != nil {
		logger.WithError(err).Warn("GitHub will refuse this certificate")
	}
	return f, nil
}

// get reads the files at every handshake, which costs far less than the handshake does.
func (f *fileCertificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.renew(); err == nil {
		f.complaint = ""
	} else if err.Error() != f.complaint {
		f.complaint = err.Error()
		f.logger.WithError(err).Error("the certificate's files have changed, but the old certificate stays in use")
	}
	return f.served, nil
}

func (f *fileCertificate) renew() error {
	pair, err := readPair(f.files)
	if err != nil || pair == f.servedPEM {
		return err
	}
	renewed, err := pair.parse()
	if err != nil {
		return err
	}
	if err := checkLeaf(renewed.Leaf, f.host); err != nil && checkLeaf(f.served.Leaf, f.host) == nil {
		return err
	}
	f.served, f.servedPEM = renewed, pair
	f.logger.WithField("expires", renewed.Leaf.NotAfter.Format(time.RFC3339)).Info("took up a renewed certificate")
	return nil
}
