package secrets

import (
	"bytes"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/mask"
)

// kind is a sort of secret that has a recognisable form.
type kind struct {
	name string
	// hint is in every one, and quicker to look for.
	hint    string
	pattern lazy.Regexp
}

func newKind(name, hint, pattern string) kind {
	return kind{name, hint, lazy.MustCompile(pattern)}
}

func (k kind) find(data []byte) [][]byte {
	if !bytes.Contains(data, []byte(k.hint)) {
		return nil
	}
	// AWS's documentation has keys that end so.
	return slices.DeleteFunc(k.pattern().FindAll(data, -1), func(found []byte) bool { return bytes.HasSuffix(found, []byte("EXAMPLE")) })
}

var (
	// Code that only mentions the first line has no key after it. In JSON, the line breaks are escaped.
	privateKey = newKind("a private key", "PRIVATE KEY", `-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----(\s|\\[rn]|[A-Za-z-]+: [^\n]*\n)+[A-Za-z0-9+/]{40}[A-Za-z0-9+/=\s\\]*`)
	kinds      = []kind{
		privateKey,
		newKind("a GitHub token", "gh", `\bgh[pousr]_[A-Za-z0-9_.-]{36,}`),
		newKind("a GitHub token", "github_pat_", `\bgithub_pat_\w{40,}`),
		newKind("a GitLab token", "glpat-", `\bglpat-[\w-]{20,}`),
		newKind("an AWS access key", "IA", `\bA[KS]IA[A-Z2-7]{16}\b`),
		newKind("an AWS secret key", "", `(?i)aws_secret_access_key["']?\s*[=:]\s*["']?[A-Za-z0-9/+]{37}`),
		newKind("a Google API key", "AIza", `\bAIza[\w-]{35}`),
		newKind("a Slack token", "xox", `\bxox[abeprs]-[0-9][A-Za-z0-9-]{20,}`),
		newKind("a Stripe key", "k_live_", `\b[rs]k_live_[A-Za-z0-9]{20,}`),
		newKind("an npm token", "npm_", `\bnpm_[A-Za-z0-9]{36}\b`),
		newKind("a model provider's API key", "sk-", `\bsk-(ant|proj|svcacct)-[\w-]{40,}`),
	}
)

// Finder looks for the secrets that it knows, in their common encodings too, and for those that have a recognisable form.
type Finder struct{ Known mask.Masker }

// Added names the kind of a secret that is in after and was not in before, or returns "".
func (f Finder) Added(before, after []byte) string {
	if f.Known.ContainsNew(before, after) {
		return "a secret that this host holds"
	}
	for _, k := range kinds {
		if slices.ContainsFunc(k.find(after), func(found []byte) bool { return !bytes.Contains(before, found) }) {
			return k.name
		}
	}
	return ""
}

// Redact returns s with stars in place of its secrets.
func (f Finder) Redact(s string) string {
	out := []byte(f.Known.String(s))
	for _, k := range kinds {
		for _, found := range k.find(out) {
			copy(found, bytes.Repeat([]byte("*"), len(found)))
		}
	}
	return string(out)
}
