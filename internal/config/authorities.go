package config

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Authorities are the operator's extra ones.
type Authorities []*x509.Certificate

// Authorities reads egress.ca_files. It keeps only certificates, so that a key in the same file never reaches a guest.
func (e Egress) Authorities() (all Authorities, err error) {
	for _, file := range e.CAFiles {
		content, err := jobfile.ReadFile(file, 4*units.MiB)
		var found Authorities
		if err == nil {
			found, err = parseAuthorities(content)
		}
		if err != nil {
			return nil, fmt.Errorf("egress.ca_files: %s: %w", file, err)
		}
		all = append(all, found...)
	}
	return all, nil
}

func parseAuthorities(content []byte) (found Authorities, err error) {
	if der, err := x509.ParseCertificates(content); err == nil && len(der) > 0 {
		return der, nil
	}
	content = bytes.ReplaceAll(content, []byte("\ufeff"), nil)
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d cannot be read (%w); export it again", len(found)+1, err)
		}
		found = append(found, certificate)
	}
	if len(found) == 0 || len(found) != bytes.Count(content, []byte("BEGIN CERTIFICATE-")) {
		return nil, errors.New("it has no certificate, or a damaged one; save the authority's in PEM or DER form")
	}
	return found, nil
}

// PEM returns the certificates as one bundle.
func (a Authorities) PEM() string {
	var bundle []byte
	for _, certificate := range a {
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})...)
	}
	return string(bundle)
}
