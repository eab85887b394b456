package config

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const socketScheme = "unix://"

// Workers is how control serves them, beside its listener.
type Workers struct {
	// Socket, if set, is the path of a unix socket on which root needs no token.
	Socket string
}

// Record returns the limits that bound what a worker adds to a record.
func (l Limits) Record() jobfile.RecordLimits {
	return jobfile.RecordLimits{Artifacts: l.Artifacts, Console: l.Console, NetworkEvents: l.NetworkEvents, Processes: l.Processes}
}

// parseControl does not quote its input, which may hold a token.
func parseControl(s string) (string, error) {
	u, err := url.Parse(strings.TrimRight(strings.TrimSpace(s), "/"))
	switch {
	case err == nil && u.User != nil:
		return "", errors.New("leave the user and password out, and put the token in the file that worker.token_file names")
	case err != nil || strings.ContainsAny(s, "?#"):
	case u.Scheme == "unix" && u.Host == "" && filepath.IsAbs(u.Path), u.Scheme == "https" && u.Hostname() != "":
		return u.String(), nil
	case u.Scheme == "http":
		if addr, _ := netip.ParseAddr(u.Hostname()); addr.IsLoopback() || u.Hostname() == "localhost" {
			return u.String(), nil
		}
		return "", errors.New("tokens, secrets and source would travel in the clear; use https, as http is only for loopback")
	}
	return "", errors.New("write a URL like https://control.example.test, or unix:///run/firebreak/workers.sock")
}

// Check says what a worker that dials control lacks.
func (w Worker) Check() error {
	switch {
	case len(w.Control) == 0:
		return errors.New("the configuration has no worker.control; set it to the URL of each control node, such as [https://control.example.test]")
	case len(slices.Compact(slices.Sorted(slices.Values(w.Control)))) < len(w.Control):
		return errors.New("worker.control has a URL twice; list each control node once")
	case w.TokenFile == "" && slices.ContainsFunc(w.Control, func(s string) bool { return !strings.HasPrefix(s, socketScheme) }):
		return errors.New("the configuration has no worker.token_file; set it to a file that holds the token from `firebreak workers add`")
	}
	_, tokenErr := w.Token()
	_, rootsErr := w.Roots()
	return errors.Join(tokenErr, rootsErr)
}

// Token reads the worker's, which is empty without a file.
func (w Worker) Token() (string, error) {
	if w.TokenFile == "" {
		return "", nil
	}
	token, err := readSecret(w.TokenFile)
	if err != nil {
		return "", fmt.Errorf("worker.token_file: %w", err)
	} else if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r >= unicode.MaxASCII }) {
		return "", fmt.Errorf("worker.token_file: %s must hold one line, the token from `firebreak workers add`", w.TokenFile)
	}
	return token, nil
}

// Roots returns the only authorities that may vouch for control, or nil for the system's.
func (w Worker) Roots() (*x509.CertPool, error) {
	if w.CAFile == "" {
		return nil, nil
	}
	content, err := jobfile.ReadFile(w.CAFile, 4*units.MiB)
	var found Authorities
	if err == nil {
		found, err = parseAuthorities(content)
	}
	if err != nil {
		return nil, fmt.Errorf("worker.ca_file: %s: %w", w.CAFile, err)
	}
	roots := x509.NewCertPool()
	for _, certificate := range found {
		roots.AddCert(certificate)
	}
	return roots, nil
}
