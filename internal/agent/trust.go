package agent

import (
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
)

const (
	debianBundle = "/etc/ssl/certs/ca-certificates.crt"
	redHatBundle = "/etc/pki/tls/certs/ca-bundle.crt"
	// authoritiesFile has the added authorities alone.
	authoritiesFile = scriptDir + "/authorities.pem"
)

// systemBundles are where Debian, Red Hat, SUSE and Alpine keep their roots.
var systemBundles = []string{
	debianBundle, redHatBundle, "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/pki/tls/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// bundle returns the system's bundle of roots, or "" if it has none.
func (s system) bundle() string {
	if i := slices.IndexFunc(systemBundles, func(path string) bool { return s.read(path) != "" }); i >= 0 {
		return systemBundles[i]
	}
	return ""
}

// trust adds authorities, in PEM, to all that the image's programs go by. An image with no roots also gets spareRoots,
// because a bundle that a variable names takes the place of a program's built-in ones.
func (s system) trust(authorities, spareRoots string) error {
	var certificates [][]byte
	for block, rest := pem.Decode([]byte(authorities)); block != nil; block, rest = pem.Decode(rest) {
		certificates = append(certificates, block.Bytes)
	}
	if len(certificates) == 0 {
		return nil
	}
	bundle := s.bundle()
	pythons := []string{"/usr", "/usr/local", "/opt/*", s.env["VIRTUAL_ENV"], s.prefixOf("python3")}
	errs := []error{s.edit(slices.Concat(
		systemBundles,
		s.values("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO", "NPM_CONFIG_CAFILE"),
		s.find(pythons, "lib*/python3*/*-packages/certifi/cacert.pem"),
	), func(content string) string { return withLines(content, authorities) })}
	if bundle == "" {
		// Red Hat's package could not put its link in the place of a folder /etc/ssl/certs.
		if bundle = redHatBundle; !s.has("/etc/pki") {
			bundle = debianBundle
			defer func() { _ = os.Symlink("certs/ca-certificates.crt", s.root+"/etc/ssl/cert.pem") }() // Alpine's name for it
		}
		errs = append(errs, s.write(bundle, withLines(spareRoots, authorities)))
	}
	errs = append(errs, s.write(authoritiesFile, authorities), s.addAnchors(certificates), s.trustInJava(certificates, s.read(bundle)))
	// These reach the programs that bring their own roots, even those that the job installs.
	for name, file := range map[string]string{"SSL_CERT_FILE": bundle, "REQUESTS_CA_BUNDLE": bundle, "NODE_EXTRA_CA_CERTS": authoritiesFile} {
		if s.read(s.env[name]) == "" {
			s.env[name] = file
		}
	}
	return errors.Join(errs...)
}

// addAnchors puts the certificates where update-ca-certificates and update-ca-trust look when they make the bundles anew.
func (s system) addAnchors(certificates [][]byte) error {
	folders := append([]string{"/usr/local/share/ca-certificates"}, s.find([]string{"/etc/pki/trust"}, "anchors")...)
	if s.has("/etc/pki") {
		folders = append(folders, "/etc/pki/ca-trust/source/anchors")
	}
	var errs []error
	for _, folder := range folders {
		for i, der := range certificates {
			errs = append(errs, s.write(fmt.Sprintf("%s/firebreak-%d.crt", folder, i+1), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))))
		}
	}
	return errors.Join(errs...)
}

// trustInTools lets the checkout reach what the steps can: an inspected host, or a server whose authority only the job's image knows.
func (a *agent) trustInTools() {
	var job system
	_ = appendFile(a.toolsRoot()+debianBundle, "\n"+job.read(job.bundle()))
}
