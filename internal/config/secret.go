package config

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"strings"
	"unicode"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// TrimSecret drops what editors and echo put around a secret: a byte-order mark and white space.
func TrimSecret(content []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\ufeff")))
}

var nearSecret = lazy.MustCompile(`(?i)secret|password|token|@`)

// withoutSecrets keeps an error from quoting a line into which a secret may have been typed, since it goes to the daemon's log.
func withoutSecrets(err error) error {
	var problems yamlfile.Problems
	errors.As(err, &problems)
	for i, p := range problems {
		if nearSecret().MatchString(p.Message + p.Excerpt) {
			problems[i].Excerpt = ""
		}
	}
	return err
}

func readSecret(file string) (string, error) {
	content, err := jobfile.ReadFile(file, 64*units.KiB)
	return string(TrimSecret(content)), err
}

// ProxyURL returns the upstream proxy with its user and password, or nil if there is none.
func (e Egress) ProxyURL() (*url.URL, error) {
	if e.ProxyCredentialsFile == "" {
		return e.Proxy, nil
	}
	secret, err := readSecret(e.ProxyCredentialsFile)
	if err != nil {
		return nil, fmt.Errorf("egress.proxy_credentials_file: %w", err)
	}
	user, password, ok := strings.Cut(secret, ":")
	if !ok || strings.ContainsFunc(secret, unicode.IsControl) {
		return nil, fmt.Errorf("egress.proxy_credentials_file: %s must hold one line, USER:PASSWORD", e.ProxyCredentialsFile)
	}
	proxy := *e.Proxy
	proxy.User = url.UserPassword(user, password)
	return &proxy, nil
}

// WebhookSecret reads the secret that deliveries are signed with.
func (g GitHub) WebhookSecret() ([]byte, error) {
	content, err := os.ReadFile(g.WebhookSecretFile)
	if err != nil {
		return nil, fmt.Errorf("github.webhook_secret_file: %w", err)
	}
	if content = TrimSecret(content); len(content) == 0 {
		return nil, fmt.Errorf("github.webhook_secret_file: %s is empty; put the App's webhook secret in it", g.WebhookSecretFile)
	}
	return content, nil
}

// ClientSecret reads the secret with which the App signs people in.
func (g GitHub) ClientSecret() (string, error) {
	secret, err := readSecret(g.ClientSecretFile)
	if err != nil {
		return "", fmt.Errorf("github.client_secret_file: %w", err)
	} else if secret == "" || strings.ContainsFunc(secret, unicode.IsControl) {
		return "", fmt.Errorf("github.client_secret_file: %s must hold one line, a client secret from the App's settings page", g.ClientSecretFile)
	}
	return secret, nil
}

// CheckSecretModes names each secret file that others than its owner can read or change.
func (c *Config) CheckSecretModes() error {
	var errs []error
	type secretFile struct {
		name   string
		closed fs.FileMode
		fix    string
	}
	files := []secretFile{
		{c.Egress.ProxyCredentialsFile, 0o077, "600"},
		{c.Storage.CredentialsFile, 0o077, "600"},
		{c.Worker.TokenFile, 0o077, "600"},
		{c.GitHub.PrivateKeyFile, 0o077, "600"},
		{c.GitHub.WebhookSecretFile, 0o077, "600"},
		{c.GitHub.ClientSecretFile, 0o077, "600"},
		{c.Audit.KeySecretFile, 0o077, "600"},
		// Servers commonly share this one through a group.
		{c.TLS.KeyFile, 0o037, "640"},
	}
	for _, d := range c.Audit.SIEM {
		files = append(files, secretFile{d.SecretFile, 0o077, "600"}, secretFile{d.KeyFile, 0o037, "640"})
	}
	for _, credential := range c.Credentials {
		files = append(files, secretFile{credential.SecretFile, 0o077, "600"})
	}
	for _, file := range files {
		if file.name == "" {
			continue
		}
		if info, err := os.Stat(file.name); err != nil {
			errs = append(errs, err)
		} else if info.Mode()&file.closed != 0 {
			errs = append(errs, fmt.Errorf("%s has mode %04o, which opens it to other users; run chmod %s on it", file.name, info.Mode().Perm(), file.fix))
		}
	}
	return errors.Join(errs...)
}
