package config

import (
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// LineKind says what a line for a SIEM is about.
type LineKind string

// The kinds that a destination can choose from.
const (
	EventLines      LineKind = "event"
	SealLines       LineKind = "seal"
	FindingLines    LineKind = "finding"
	ActionLines     LineKind = "action"
	RemovalLines    LineKind = "removal"
	CheckpointLines LineKind = "checkpoint"
)

var lineKinds = []LineKind{EventLines, SealLines, FindingLines, ActionLines, RemovalLines, CheckpointLines}

// Destination is a SIEM, or a collector in front of one.
type Destination struct {
	Name string
	// URL's scheme is https or http, or for syslog tls, tcp or unix. Its path and query may be secret.
	URL *url.URL
	// Kinds is empty for all.
	Kinds []LineKind
	// FromNow leaves out what the ledger held when the daemon first saw this name.
	FromNow bool
	// Batch bounds what is sent at once, and MaxLine one line with its framing.
	Batch, MaxLine units.Size

	SecretFile, Header, Scheme, User string
	CAFile, CertFile, KeyFile        string
}

// Destinations are in the file's order.
type Destinations []Destination

// Wants reports whether the destination takes any of these kinds.
func (d Destination) Wants(kinds ...LineKind) bool {
	return len(d.Kinds) == 0 || slices.ContainsFunc(kinds, func(k LineKind) bool { return slices.Contains(d.Kinds, k) })
}

// IsHTTP reports whether lines are posted, and not sent as syslog.
func (d Destination) IsHTTP() bool { return d.URL.Scheme == "http" || d.URL.Scheme == "https" }

// Address is as much of the URL as may be shown.
func (d Destination) Address() string {
	if d.URL.Scheme == "unix" {
		return "unix://" + d.URL.Path
	}
	return d.URL.Scheme + "://" + d.URL.Host
}

func (d Destination) fault(key string, err error) error {
	return fmt.Errorf("audit.siem.%s.%s: %w", d.Name, key, err)
}

// HeaderValue reads the secret, and returns what goes into Header. It is "" if there is none.
func (d Destination) HeaderValue() (string, error) {
	if d.SecretFile == "" {
		return "", nil
	}
	secret, err := readSecret(d.SecretFile)
	switch {
	case err != nil:
		return "", d.fault("secret_file", err)
	case secret == "" || !httpguts.ValidHeaderFieldValue(secret):
		return "", d.fault("secret_file", fmt.Errorf("%s must hold the secret alone, on one line", d.SecretFile))
	case d.User != "":
		secret = base64.StdEncoding.EncodeToString([]byte(d.User + ":" + secret))
	}
	return strings.TrimSpace(d.Scheme + " " + secret), nil
}

// Authorities reads ca_file, if there is one.
func (d Destination) Authorities() (found Authorities, err error) {
	if d.CAFile == "" {
		return nil, nil
	}
	content, err := jobfile.ReadFile(d.CAFile, 4*units.MiB)
	if err == nil {
		found, err = parseAuthorities(content)
	}
	if err != nil {
		return nil, d.fault("ca_file", fmt.Errorf("%s: %w", d.CAFile, err))
	}
	return found, nil
}

// Certificates reads the one that Firebreak shows to the destination, if there is one.
func (d Destination) Certificates() ([]tls.Certificate, error) {
	if d.CertFile == "" {
		return nil, nil
	}
	certificate, certErr := readSecret(d.CertFile)
	key, keyErr := readSecret(d.KeyFile)
	pair, err := tls.X509KeyPair([]byte(certificate), []byte(key))
	if err := cmp.Or(certErr, keyErr, err); err != nil {
		return nil, d.fault("cert_file and key_file", err)
	}
	return []tls.Certificate{pair}, nil
}

// CheckFiles reads every secret and certificate.
func (ds Destinations) CheckFiles() error {
	var errs []error
	for _, d := range ds {
		_, secretErr := d.HeaderValue()
		_, authorityErr := d.Authorities()
		_, certificateErr := d.Certificates()
		errs = append(errs, secretErr, authorityErr, certificateErr)
	}
	return errors.Join(errs...)
}

func (ds *Destinations) read(v value, file func(string) (string, error)) {
	for _, entry := range v.Entries() {
		switch {
		case !credentialName().MatchString(entry.Name):
			entry.Key.Fail("a destination's name is up to 64 letters, digits, hyphens and underscores; rename it")
		case !entry.Value.IsMap():
			entry.Key.Fail(`each destination has a name and its own keys; write it like "siem: {main: {url: https://siem.example.test/in}}"`)
		default:
			*ds = append(*ds, readDestination(entry, file))
		}
	}
}

func readDestination(entry yamlfile.Entry, file func(string) (string, error)) Destination {
	d := Destination{Name: entry.Name, Batch: units.MiB}
	var hasURL, hasScheme, plaintext bool
	known := entry.Value.Fields(fields{
		"url":             func(v value) { parsed(&d.URL, parseDestinationURL)(v); hasURL = true },
		"allow_plaintext": func(v value) { plaintext = v.Bool() },
		"kinds": func(v value) {
			if list(&d.Kinds, parseLineKind)(v); len(d.Kinds) == 0 {
				v.Fail("with no kinds nothing would be sent; name some, or remove the key to send all")
			}
		},
		"from":        parsed(&d.FromNow, parseFrom),
		"batch":       size(&d.Batch, 4*units.KiB),
		"max_line":    size(&d.MaxLine, 4*units.KiB),
		"secret_file": parsed(&d.SecretFile, file),
		"header":      parsed(&d.Header, parseHeader),
		"scheme":      func(v value) { parsed(&d.Scheme, parseScheme)(v); hasScheme = true },
		"user":        parsed(&d.User, parseUser),
		"ca_file":     parsed(&d.CAFile, file),
		"cert_file":   parsed(&d.CertFile, file),
		"key_file":    parsed(&d.KeyFile, file),
	}, credentialHints)
	if known && !hasURL {
		entry.Key.Fail(fmt.Sprintf("destination %q has no url; set it to one like https://siem.example.test/in or tls://siem.example.test:6514", d.Name))
	}
	if !known || d.URL == nil {
		return d
	}
	if mistake := d.mistake(hasScheme, plaintext); mistake != "" {
		entry.Key.Fail(mistake)
	}
	d.Header = cmp.Or(d.Header, "Authorization")
	switch {
	case d.User != "":
		d.Scheme = "Basic"
	case !hasScheme && d.Header == "Authorization":
		d.Scheme = "Bearer"
	}
	// Under the 8,096 bytes at which rsyslog cuts a message unless it is told otherwise.
	maxLine := units.Size(8000)
	if d.IsHTTP() {
		maxLine = 256 * units.KiB
	}
	d.MaxLine = cmp.Or(d.MaxLine, min(maxLine, d.Batch))
	return d
}

// mistake says which of the keys that were written do not go together.
func (d Destination) mistake(hasScheme, plaintext bool) string {
	encrypted := d.URL.Scheme == "https" || d.URL.Scheme == "tls"
	address, _ := netip.ParseAddr(d.URL.Hostname())
	local := d.URL.Scheme == "unix" || address.Unmap().IsLoopback() || strings.EqualFold(d.URL.Hostname(), "localhost")
	switch {
	case !encrypted && !local && !plaintext:
		return fmt.Sprintf("%s would carry records, and any token, over the network unencrypted; use https:// or tls://, or set allow_plaintext: true", d.Address())
	case !encrypted && d.CAFile+d.CertFile+d.KeyFile != "":
		return "ca_file, cert_file and key_file need TLS; use https:// or tls://, or remove them"
	case (d.CertFile == "") != (d.KeyFile == ""):
		return "cert_file and key_file go together; add the other"
	case !d.IsHTTP() && d.SecretFile != "":
		return "syslog has no place for a secret; remove secret_file, and use cert_file and key_file over tls://"
	case d.SecretFile == "" && (d.Header+d.User != "" || hasScheme):
		return "header, scheme and user mean nothing without a secret; add secret_file, or remove them"
	case hasScheme && (d.User != "") != strings.EqualFold(d.Scheme, "Basic"):
		return `"user" and the scheme Basic go together; keep only the password in secret_file`
	case d.Batch > 64*units.MiB:
		return "a batch is held in memory; lower it to 64MiB or less"
	case d.MaxLine > d.Batch:
		return fmt.Sprintf("a line must fit into a batch; raise batch to %s, or lower max_line", d.MaxLine)
	}
	return ""
}

// parseDestinationURL does not quote its input, which may hold a token.
func parseDestinationURL(s string) (*url.URL, error) {
	unknown := errors.New("write a URL like https://siem.example.test/in, or for syslog tls://siem.example.test:6514, tcp://127.0.0.1:514 or unix:///dev/log")
	u, err := url.Parse(strings.TrimSpace(s))
	switch {
	case err != nil || u.Fragment != "":
		return nil, unknown
	case u.User != nil:
		return nil, errors.New(`leave the user and password out, and set "user" and "secret_file"`)
	case u.Scheme == "udp":
		return nil, errors.New("UDP loses lines without a sign, so they could not be sent again; use tls:// or tcp://")
	case u.Scheme == "unix" && u.Host == "" && u.Path != "" && u.RawQuery == "":
		return u, nil
	case u.Hostname() == "":
		return nil, unknown
	}
	if to, err := netip.ParseAddrPort("0.0.0.0:" + cmp.Or(u.Port(), "1")); err != nil || to.Port() == 0 {
		return nil, errors.New("the port must be a number from 1 to 65535")
	}
	if u.Scheme == "https" || u.Scheme == "http" {
		return u, nil
	}
	port, syslog := map[string]string{"tls": "6514", "tcp": "514"}[u.Scheme]
	if !syslog || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" {
		return nil, unknown
	}
	return &url.URL{Scheme: u.Scheme, Host: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))}, nil
}

func parseLineKind(s string) (LineKind, error) {
	if kind := LineKind(strings.TrimSuffix(strings.ToLower(strings.TrimSpace(s)), "s")); slices.Contains(lineKinds, kind) {
		return kind, nil
	}
	return "", fmt.Errorf("%q is no kind of line; write a list of event, seal, finding, action, removal or checkpoint", s)
}

func parseFrom(s string) (now bool, err error) {
	switch strings.ToLower(strings.TrimSpace(s)) {
	case "start":
		return false, nil
	case "now":
		return true, nil
	}
	return false, fmt.Errorf("%q says nothing of where to begin; write start or now", s)
}
