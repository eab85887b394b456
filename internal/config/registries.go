package config

import (
	"github.com/firebreak-ci/firebreak/internal/preset"
)

func (c *Config) readRegistries(v value) {
	c.Registries = preset.Addresses{}
	kinds := fields{}
	for _, kind := range preset.Kinds {
		kinds[string(kind)] = func(v value) {
			var addresses []preset.Address
			list(&addresses, preset.ParseAddress)(v)
			c.Registries[kind] = addresses
		}
	}
	v.Fields(kinds, nil)
}
