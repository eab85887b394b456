package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/policy"
)

// authorityLife outlasts any job. What ends an authority is that its key is gone.
const authorityLife = 90 * 24 * time.Hour

// Authority signs the certificates that one job sees for its inspected hosts. Its keys exist only in the host's memory.
type Authority struct {
	root         *x509.Certificate
	key, leafKey *ecdsa.PrivateKey

	mu     sync.Mutex
	leaves map[policy.Host]*tls.Certificate
}

// NewAuthority makes one for the VM with this id.
func NewAuthority(id string) (*Authority, error) {
	key, keyErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	leafKey, leafErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(keyErr, leafErr); err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Firebreak"}, CommonName: "Firebreak job " + id}, NotBefore: now.Add(-time.Hour), NotAfter: now.Add(authorityLife),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	root, err := x509.ParseCertificate(der)
	return &Authority{root: root, key: key, leafKey: leafKey, leaves: map[policy.Host]*tls.Certificate{}}, err
}

// PEM returns the certificate for a guest to trust.
func (a *Authority) PEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.root.Raw}))
}

// Fingerprint returns the SHA-256 of that certificate.
func (a *Authority) Fingerprint() string { return fmt.Sprintf("sha256:%x", sha256.Sum256(a.root.Raw)) }

// leaf returns a certificate for this name alone, so that no HTTP/2 client sends another's requests on its connection.
// It has all that strict verifiers ask for, such as Python's: both key identifiers, and the key's usage.
func (a *Authority) leaf(host policy.Host) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf, ok := a.leaves[host]; ok {
		return leaf, nil
	}
	public, err := a.leafKey.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	keyID := sha256.Sum256(public)
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"Firebreak"}}, DNSNames: []string{host.String()}, SubjectKeyId: keyID[:20],
		NotBefore: a.root.NotBefore, NotAfter: a.root.NotAfter, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	const maxCommonName = 64
	if len(host.String()) <= maxCommonName {
		template.Subject.CommonName = host.String()
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, a.leafKey.Public(), a.key)
	if err != nil {
		return nil, err
	}
	a.leaves[host] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey}
	return a.leaves[host], nil
}
