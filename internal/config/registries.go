package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/clients"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

var otherNames = map[preset.Kind][]string{
	preset.Go: {"golang", "goproxy", "GOPROXY"}, clients.GoChecksums: {"sumdb", "gosumdb", "GOSUMDB"}, preset.NPM: {"node", "yarn", "pnpm"},
	preset.Pip: {"python", "uv", "poetry"}, preset.Cargo: {"rust"}, preset.Apt: {"deb"}, preset.Containers: {"docker", "podman", "oci"},
}

func (c *Config) readRegistries(v value) {
	c.Registries = preset.Addresses{}
	kinds, hints := fields{}, yamlfile.Hints{}
	for _, kind := range clients.Kinds() {
		kinds[string(kind)] = func(v value) { c.Registries[kind] = readAddresses(kind, v) }
		for _, name := range otherNames[kind] {
			hints[name] = fmt.Sprintf("is called %q", kind)
		}
	}
	v.Fields(kinds, hints)
}

func readAddresses(kind preset.Kind, v value) (addresses []preset.Address) {
	items := v.List()
	for _, item := range items {
		if a, ok := yamlfile.Parse(item, parseRegistry); ok && !slices.Contains(addresses, a) {
			addresses = append(addresses, a)
		}
	}
	switch {
	case len(items) == 0 && !v.IsMap():
		v.Fail(fmt.Sprintf("%s has no address; give its URL, or remove the key to use each image's own", kind))
	case len(addresses) > 1 && kind == preset.Git:
		v.Fail("git takes one address, which repositories such as acme/lib are under; a job file names any other by its whole URL")
	}
	return addresses
}

var (
	longRun     = lazy.MustCompile(`[A-Za-z0-9]{20,}`)
	threeDigits = lazy.MustCompile(`\d.*\d.*\d`)
)

// parseRegistry refuses only what can hardly be anything but a token, since the operator has no way round it.
func parseRegistry(s string) (preset.Address, error) {
	if s = strings.TrimSpace(s); strings.ContainsAny(s, ",| ") || s == "direct" || s == "off" {
		return preset.Address{}, errors.New(`give each URL as an item of a list, and leave out "direct" and "off"`)
	}
	a, err := preset.ParseAddress(s)
	for _, run := range longRun().FindAllString(a.URL().Path, -1) {
		if threeDigits().MatchString(run) {
			return preset.Address{}, errors.New("this path seems to hold a token, and every job can read a registry's address; leave it out, and bind a secret under credentials")
		}
	}
	return a, err
}
