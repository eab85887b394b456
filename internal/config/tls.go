package config

import (
	"errors"
	"fmt"
	"net/mail"
	"net/netip"
	"net/url"
	"strings"
)

// TLS says how the daemon gets a certificate. With none it speaks plain HTTP, for a proxy in front.
type TLS struct {
	CertFile, KeyFile string
	// ACME is nil unless the file has that section.
	ACME *ACME
}

// ACME says which certificate authority to ask. An empty Directory is Let's Encrypt.
type ACME struct {
	AcceptTerms      bool
	Email, Directory string
}

// On reports whether the daemon speaks TLS itself.
func (t TLS) On() bool { return t != TLS{} }

// PublicHost returns the name or address in public_url, if there is one.
func (c *Config) PublicHost() string {
	u, err := url.Parse(c.PublicURL)
	if err != nil {
		return ""
	}
	return strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
}

// CheckTLS refuses settings that are half finished, or that contradict each other.
func (c *Config) CheckTLS() error {
	t, host := c.TLS, c.PublicHost()
	_, notAddress := netip.ParseAddr(host)
	switch {
	case !t.On():
		return nil
	case t.ACME != nil && t.CertFile+t.KeyFile != "":
		return errors.New("tls has both acme and files; remove tls.acme, or tls.cert_file and tls.key_file")
	case t.ACME == nil && t.KeyFile == "":
		return errors.New("tls.cert_file needs tls.key_file; set that to the certificate's private key")
	case t.ACME == nil && t.CertFile == "":
		return errors.New("tls.key_file needs tls.cert_file; set that to the certificate and its chain")
	case strings.HasPrefix(strings.ToLower(c.PublicURL), "http:"):
		return errors.New("public_url starts with http://, but the daemon is set to speak TLS; write https://, or remove tls")
	case strings.Count(c.PublicURL, "/") > 2:
		return errors.New("public_url has a path, which only a proxy in front could take off; remove the path, or remove tls")
	case t.ACME == nil:
		return nil
	case host == "":
		return errors.New("tls.acme needs public_url; set that to the address that GitHub delivers to, such as https://ci.example.test")
	case notAddress == nil || !strings.Contains(host, "."):
		return fmt.Errorf("tls.acme needs a full DNS name in public_url, and %s is none; give this host a name, or use tls.cert_file", host)
	case !t.ACME.AcceptTerms:
		return errors.New("the certificate authority issues only under its terms of service; read them, and set tls.acme.accept_terms: true")
	}
	return nil
}

func (t *TLS) read(v value, file func(string) (string, error)) {
	v.Fields(fields{"cert_file": parsed(&t.CertFile, file), "key_file": parsed(&t.KeyFile, file), "acme": t.readACME}, nil)
}

func (t *TLS) readACME(v value) {
	t.ACME = &ACME{}
	v.Fields(fields{
		"accept_terms": func(v value) { t.ACME.AcceptTerms = v.Bool() },
		"email":        parsed(&t.ACME.Email, parseEmail),
		"directory":    parsed(&t.ACME.Directory, parseDirectory),
	}, nil)
}

func parseEmail(s string) (string, error) {
	if address, err := mail.ParseAddress(s); err != nil || address.Address != s {
		return "", fmt.Errorf("%q is not an e-mail address; write it like ops@example.test", s)
	}
	return s, nil
}

// parseDirectory keeps a final slash, which some authorities' directories have.
func parseDirectory(s string) (string, error) {
	if _, err := parseURL(s); err != nil || !strings.HasPrefix(s, "https://") {
		return "", errors.New("write a URL like https://ca.example.test/directory")
	}
	return s, nil
}
