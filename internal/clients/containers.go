package clients

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/pelletier/go-toml/v2"
	"oras.land/oras-go/v2/registry"

	"github.com/firebreak-ci/firebreak/internal/preset"
)

// DefaultContainers returns the default container registry under both names that clients dial: Docker's and Podman's, and then crane's.
func DefaultContainers() []preset.Address {
	_, inImageNames, _ := strings.Cut(name.DefaultRegistry, ".")
	return Addresses([]string{"https://" + registry.Reference{Registry: inImageNames}.Host(), "https://" + name.DefaultRegistry})
}

// containerMirrors returns what Docker and Podman use in place of the default registry. They are not asked, since that takes a daemon.
func (ask Asker) containerMirrors() []string {
	var docker struct {
		Mirrors []string `json:"registry-mirrors"`
	}
	_ = json.Unmarshal([]byte(ask("cat", "/etc/docker/daemon.json")), &docker)

	type place struct {
		Location string
		Insecure bool
	}
	var podman struct {
		Registry []struct {
			Prefix, Location string
			Mirror           []place
		}
	}
	_ = toml.Unmarshal([]byte(ask("cat", "/etc/containers/registries.conf")), &podman)
	mirrors := docker.Mirrors
	for _, r := range podman.Registry {
		if named, err := name.NewRegistry(cmp.Or(r.Prefix, r.Location), name.StrictValidation); err != nil || named.RegistryStr() != name.DefaultRegistry {
			continue
		}
		for _, m := range r.Mirror {
			if mirrors = append(mirrors, "https://"+m.Location); m.Insecure {
				mirrors = append(mirrors, "http://"+m.Location)
			}
		}
	}
	return mirrors
}
