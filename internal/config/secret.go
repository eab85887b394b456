package config

import (
	"bytes"
	"fmt"
	"os"
)

// TrimSecret drops what editors and echo put around a secret: a byte-order mark and white space.
func TrimSecret(content []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\ufeff")))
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
