package preset

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/policy"
)

// Origin is a server, and whether it is spoken to in TLS.
type Origin struct {
	TLS  bool
	Host policy.Host
	Port uint16
}

// OriginOf returns where an HTTP or HTTPS URL leads. An IP address is refused, since all traffic goes by name.
func OriginOf(u *url.URL) (o Origin, err error) {
	if u.Scheme != "https" && u.Scheme != "http" {
		return o, errors.New("it does not start with https:// or http://")
	}
	o.TLS = u.Scheme == "https"
	port, err := strconv.ParseUint(cmp.Or(u.Port(), strconv.Itoa(int(o.usualPort()))), 10, 16)
	if err != nil || port == 0 {
		return Origin{}, errors.New("its port is not a number from 1 to 65535")
	}
	o.Port = uint16(port)
	o.Host, err = policy.ParseTypedHost(u.Hostname())
	return o, err
}

func (o Origin) usualPort() uint16 {
	if o.TLS {
		return 443
	}
	return 80
}

// URL returns the origin in its shortest spelling.
func (o Origin) URL() *url.URL {
	u := &url.URL{Scheme: "http", Host: o.Host.String()}
	if o.TLS {
		u.Scheme = "https"
	}
	if o.Port != o.usualPort() {
		u.Host += ":" + strconv.Itoa(int(o.Port))
	}
	return u
}

// Address is where a registry is: an origin, and a path with no final slash.
type Address struct {
	Origin
	path string
}

// ParseAddress reads a registry's URL, with or without Cargo's "sparse+". Its errors do not quote it, as it may hold a password.
func ParseAddress(s string) (Address, error) {
	u, err := url.Parse(strings.TrimPrefix(strings.TrimSpace(s), "sparse+"))
	if err != nil || u.Opaque != "" {
		return Address{}, errors.New("this is not a URL; write one like https://registry.example.test/path")
	}
	a := Address{path: strings.TrimRight(u.EscapedPath(), "/")}
	if u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return Address{}, errors.New("a registry's URL has no user, password or query; leave them out, and bind a secret under credentials")
	}
	if a.Origin, err = OriginOf(u); errors.Is(err, policy.ErrAddress) {
		return Address{}, fmt.Errorf("%w; give the registry a name, and pin that with egress.resolve", err)
	} else if err == nil {
		_, err = policy.ParsePath(a.path + "/")
	}
	if err != nil {
		return Address{}, fmt.Errorf("this is no registry's URL: %w; write one like https://registry.example.test/path", err)
	}
	return a, nil
}

// Rule returns the registry's name and port.
func (a Address) Rule() policy.Rule { return policy.Exactly(a.Host, a.Port) }

// Base returns the registry's path.
func (a Address) Base() policy.Path {
	base, _ := policy.ParsePath(a.path + "/")
	return base
}

// URL returns the whole address.
func (a Address) URL() *url.URL {
	u := a.Origin.URL()
	u.Path, _ = url.PathUnescape(a.path)
	u.RawPath = a.path
	return u
}

func (a Address) String() string { return a.URL().String() }

// MarshalText writes the address as ParseAddress reads it.
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText is ParseAddress.
func (a *Address) UnmarshalText(b []byte) (err error) {
	*a, err = ParseAddress(string(b))
	return err
}
