package config

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Storage says where a fleet keeps its records: in a bucket, or with Dir in a folder that all control nodes have.
type Storage struct {
	Endpoint, Bucket, Region string
	// Prefix is empty, or ends in a slash.
	Prefix                  string
	CredentialsFile, CAFile string
	Dir                     string
}

// On reports whether records are kept there, and not in state_dir.
func (s Storage) On() bool { return s != Storage{} }

func (s *Storage) read(v value, file func(string) (string, error)) {
	known := v.Fields(fields{
		"endpoint":         parsed(&s.Endpoint, parseEndpoint),
		"bucket":           parsed(&s.Bucket, parseBucket),
		"prefix":           parsed(&s.Prefix, parsePrefix),
		"region":           parsed(&s.Region, parseRegion),
		"credentials_file": parsed(&s.CredentialsFile, file),
		"ca_file":          parsed(&s.CAFile, file),
		"dir":              parsed(&s.Dir, file),
	}, nil)
	switch {
	case !known:
	case s.Dir != "" && *s != Storage{Dir: s.Dir}:
		v.Fail("storage is either a folder or a bucket; keep dir alone, or remove it")
	case s.Dir != "":
	case s.Endpoint == "" || s.Bucket == "" || s.CredentialsFile == "":
		v.Fail("storage needs endpoint, bucket and credentials_file, or else dir")
	case s.CAFile != "" && !strings.HasPrefix(s.Endpoint, "https:"):
		v.Fail("ca_file is of no use without TLS; write the endpoint with https://, or remove it")
	default:
		s.Region = cmp.Or(s.Region, "us-east-1")
	}
}

func parseEndpoint(s string) (string, error) {
	endpoint, err := parseURL(s)
	if err != nil || strings.Count(endpoint, "/") > 2 {
		return "", errors.New("write a URL like https://s3.example.test, with no user, path or query")
	}
	return endpoint, nil
}

var (
	bucketName = lazy.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`)
	prefixName = lazy.MustCompile(`^([A-Za-z0-9_-][A-Za-z0-9._-]*/)+$`)
	regionName = lazy.MustCompile(`^[A-Za-z0-9_-]+$`)
)

func parseBucket(s string) (string, error) {
	if !bucketName().MatchString(s) {
		return "", fmt.Errorf("%q is not the name of a bucket; write 3 to 63 lower-case letters, digits, dots and dashes", s)
	}
	return s, nil
}

func parsePrefix(s string) (string, error) {
	prefix := strings.Trim(s, "/") + "/"
	if prefix == "/" {
		return "", nil
	} else if !prefixName().MatchString(prefix) || len(prefix) > 512 {
		return "", fmt.Errorf("%.80q is not a prefix; write one like ci/firebreak, of letters, digits, dots, dashes and underscores", s)
	}
	return prefix, nil
}

func parseRegion(s string) (string, error) {
	if !regionName().MatchString(s) {
		return "", fmt.Errorf("%q is not a region; write one like eu-west-1", s)
	}
	return s, nil
}

// Credentials reads the access key.
func (s Storage) Credentials() (id, secret string, err error) {
	line, err := readSecret(s.CredentialsFile)
	if err != nil {
		return "", "", fmt.Errorf("storage.credentials_file: %w", err)
	}
	if id, secret, _ = strings.Cut(line, ":"); id == "" || secret == "" || strings.ContainsFunc(line, unicode.IsSpace) {
		return "", "", fmt.Errorf("storage.credentials_file: %s must hold one line, ACCESS_KEY_ID:SECRET_ACCESS_KEY", s.CredentialsFile)
	}
	return id, secret, nil
}

// Authorities returns those of ca_file, or nil for the system's.
func (s Storage) Authorities() (*x509.CertPool, error) {
	if s.CAFile == "" {
		return nil, nil
	}
	content, err := jobfile.ReadFile(s.CAFile, 4*units.MiB)
	var found Authorities
	if err == nil {
		found, err = parseAuthorities(content)
	}
	if err != nil {
		return nil, fmt.Errorf("storage.ca_file: %s: %w", s.CAFile, err)
	}
	pool := x509.NewCertPool()
	for _, certificate := range found {
		pool.AddCert(certificate)
	}
	return pool, nil
}

// CheckStorage refuses half a fleet: its nodes would share jobs and not their records, or records and not the ledger.
func (c *Config) CheckStorage() error {
	switch {
	case c.Fleet() && !c.Storage.On():
		return errors.New("the configuration has a database and no storage; set storage to the bucket in which all control nodes keep records")
	case !c.Fleet() && c.Storage.On():
		return errors.New("the configuration has storage and no database; set database to the fleet's PostgreSQL, or remove storage")
	}
	return nil
}
