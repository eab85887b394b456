package config

import (
	"errors"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

// Uplink returns the way out for the host's own traffic. It reads no file until it is used.
func (e Egress) Uplink() (route uplink.Route) {
	if len(e.CAFiles) > 0 {
		route.Authorities = func() (string, error) {
			all, err := e.Authorities()
			return all.PEM(), err
		}
	}
	if e.Proxy == nil {
		return route
	}
	route.Proxy, route.Direct = e.ProxyURL, slices.Clone(e.NoProxy)
	for _, grant := range e.Private {
		route.Direct = append(route.Direct, grant.Names)
	}
	for host := range e.Resolve {
		if everyPort, err := policy.ParseRule(host.String() + ":*"); err == nil {
			route.Direct = append(route.Direct, everyPort)
		}
	}
	return route
}

// CheckFiles reads the authorities and the proxy's login.
func (e Egress) CheckFiles() error {
	_, authoritiesErr := e.Authorities()
	_, proxyErr := e.ProxyURL()
	return errors.Join(authoritiesErr, proxyErr)
}
