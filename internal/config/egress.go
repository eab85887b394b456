package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
	"github.com/firebreak-ci/firebreak/netns"
)

// Egress is the operator's side of the network policy.
type Egress struct {
	Ceiling policy.Policy
	Resolve policy.Pins
	Private policy.Grants
	DNS     netip.AddrPort
	Pool    netip.Prefix
	// Proxy, if set, is the HTTP proxy that traffic leaves by, but for that to NoProxy and to pinned and private names.
	Proxy                *url.URL
	NoProxy              policy.Policy
	ProxyCredentialsFile string
	// CAFiles hold authorities that the host and its guests trust beside their own.
	CAFiles []string
}

func (e *Egress) read(v value, file func(string) (string, error)) {
	v.Fields(fields{
		"ceiling": list(&e.Ceiling, policy.ParseRule),
		"dns":     parsed(&e.DNS, parseDNS),
		"pool":    parsed(&e.Pool, parsePool),
		"resolve": func(v value) {
			for _, entry := range v.Entries() {
				host, _ := yamlfile.Parse(entry.Key, policy.ParseTypedHost)
				e.Resolve[host], _ = yamlfile.Parse(entry.Value, ParseAddress)
			}
		},
		"private": func(v value) {
			for _, entry := range v.Entries() {
				var g policy.Grant
				g.Names, _ = yamlfile.Parse(entry.Key, policy.ParseGrantNames)
				if list(&g.Networks, policy.ParseNetwork)(entry.Value); len(g.Networks) == 0 {
					entry.Key.Fail("this grant has no network; give one like 10.1.0.0/16")
				}
				e.Private = append(e.Private, g)
			}
		},
		"proxy":                  parsed(&e.Proxy, parseProxy),
		"no_proxy":               list(&e.NoProxy, policy.ParseRule),
		"proxy_credentials_file": parsed(&e.ProxyCredentialsFile, file),
		"ca_files":               list(&e.CAFiles, file),
	}, yamlfile.Hints{"ca_file": `is called "ca_files", and takes one file or a list`, "http_proxy": `is called "proxy"`, "https_proxy": `is called "proxy"`})
	if e.Proxy == nil && (len(e.NoProxy) > 0 || e.ProxyCredentialsFile != "") {
		v.Fail(`no_proxy and proxy_credentials_file mean nothing without a proxy; add "proxy", or remove them`)
	}
}

// parseProxy does not quote its input, which may hold a password.
func parseProxy(s string) (*url.URL, error) {
	if s = strings.TrimSpace(s); !strings.Contains(s, "://") {
		s = "http://" + s
	}
	u, err := url.Parse(strings.TrimSuffix(s, "/"))
	switch {
	case err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https") || u.Path != "" || strings.ContainsAny(s, "?#"):
		return &url.URL{}, errors.New("write a URL like http://proxy.example.test:3128")
	case u.User != nil:
		return &url.URL{}, errors.New("leave the user and password out, and put USER:PASSWORD in the file that egress.proxy_credentials_file names")
	}
	if u.Port() != "" {
		if to, err := netip.ParseAddrPort("0.0.0.0:" + u.Port()); err != nil || to.Port() == 0 {
			return &url.URL{}, errors.New("the port must be a number from 1 to 65535")
		}
	}
	return u, nil
}

func parseDNS(s string) (netip.AddrPort, error) {
	server, err := ParseAddress(s)
	return netip.AddrPortFrom(server.Addr(), cmp.Or(server.Port(), 53)), err
}

func parsePool(s string) (netip.Prefix, error) {
	pool, err := netip.ParsePrefix(s)
	if err != nil || !pool.Addr().Is4() || pool.Bits() > 30 {
		return netip.Prefix{}, fmt.Errorf("%q is not a range of IPv4 addresses; write it like 198.18.0.0/16", s)
	}
	link, _ := netns.Addresses()
	for _, taken := range []netip.Prefix{link.Masked(), netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("224.0.0.0/3")} {
		if pool.Overlaps(taken) {
			return netip.Prefix{}, fmt.Errorf("%s overlaps %s, which a guest cannot route to the proxy; choose another range", s, taken)
		}
	}
	return pool.Masked(), nil
}
