package config

import (
	"time"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Images says where images come from, and which of them a job file may name. docs/images.md describes each key.
// What is zero takes the images package's default.
type Images struct {
	// Mirror is Debian's, for the built-in images.
	Mirror               string
	Allow                images.Patterns
	RegistryMirror       string
	CredentialsFile      string
	PlainHTTP            []string
	Refresh, PullTimeout time.Duration
	Keep                 units.Size
}

// Allows reports whether a job file may name this image.
func (i Images) Allows(name string) bool { return images.BuiltIn(name) || i.Allow.Match(name) }

// Registries returns the settings for pulls.
func (i Images) Registries() images.Registries {
	return images.Registries{
		Trusted: i.Allow, Mirror: i.RegistryMirror, CredentialsFile: i.CredentialsFile, PlainHTTP: i.PlainHTTP,
		Refresh: i.Refresh, Timeout: i.PullTimeout, Keep: int64(i.Keep),
	}
}

func (i *Images) read(v value, file func(string) (string, error)) {
	v.Fields(fields{
		"mirror":           parsed(&i.Mirror, parseURL),
		"allow":            list(&i.Allow, func(s string) (string, error) { return s, images.CheckPattern(s) }),
		"registry_mirror":  parsed(&i.RegistryMirror, parseURL),
		"credentials_file": parsed(&i.CredentialsFile, file),
		"plain_http":       list(&i.PlainHTTP, images.ParseHost),
		"refresh":          func(v value) { i.Refresh = v.Duration() },
		"pull_timeout":     func(v value) { i.PullTimeout = v.Duration() },
		"keep":             size(&i.Keep, units.MiB),
	}, nil)
}
