// Package secrets recognises the usual secrets, by a file's name and in text. It catches mistakes, and not someone who hides one.
package secrets

import (
	"path"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/lazy"
)

// HeadSize is how much of a file InFile needs.
const HeadSize = 64 << 10

var (
	// places are folders and files, at any depth.
	places = []string{
		".ssh", ".aws", ".azure", ".gnupg", ".password-store", ".config/gcloud", ".config/gh", ".kube/config", ".docker/config.json",
		".netrc", ".git-credentials", ".pgpass", ".pypirc", ".vault-token", ".cargo/credentials", ".cargo/credentials.toml",
		"id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk",
	}
	keyStores = []string{".p12", ".pfx", ".jks", ".keystore", ".ppk"}
	samples   = []string{".example", ".sample", ".template", ".dist", ".defaults"}
)

// Named returns the start of a path that is a usual place for secrets, or "".
func Named(name string) string {
	parts := strings.Split(name, "/")
	for i, part := range parts {
		part = strings.ToLower(part)
		if slices.Contains(places, part) || i > 0 && slices.Contains(places, strings.ToLower(parts[i-1])+"/"+part) {
			return strings.Join(parts[:i+1], "/")
		}
	}
	// A folder called .env is a Python environment.
	base := strings.ToLower(path.Base(name))
	if ending := path.Ext(base); slices.Contains(keyStores, ending) || ending == ".env" || strings.HasPrefix(base, ".env.") && !slices.Contains(samples, ending) {
		return name
	}
	return ""
}

var npmLogin = lazy.MustCompile(`(?m)^[^#;\n]*_(authToken|auth|password)\s*=\s*"?[^$\s"]`)

// InFile reports whether the start of a file shows it to be a secret, whatever its name.
func InFile(name string, head []byte) bool {
	return len(privateKey.find(head)) > 0 || path.Base(name) == ".npmrc" && npmLogin().Match(head)
}

// Values returns what is worth looking for elsewhere of a file of secrets: what each line assigns, and each long word.
func Values(content []byte) (values []string) {
	const least = 16 // shorter ones are mostly settings, such as "development"
	for line := range strings.Lines(string(content)) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "#") || strings.HasPrefix(line, "-----") {
			continue
		}
		if at := strings.IndexAny(strings.TrimRight(line, "="), "=:"); at >= 0 {
			line = line[at+1:]
		}
		values = append(values, strings.Trim(line, `"', `+"\t"))
		values = append(values, strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\"'=:@,;", r) })...)
	}
	return slices.Compact(slices.DeleteFunc(values, func(v string) bool { return len(v) < least }))
}
