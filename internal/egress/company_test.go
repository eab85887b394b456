package egress

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

func granting(names, network string) func(*Config) {
	return func(c *Config) {
		c.Grants = append(c.Grants, policy.Grant{Names: must.Get(policy.ParseGrantNames(names)), Networks: []netip.Prefix{must.Get(policy.ParseNetwork(network))}})
	}
}

// resolving gives each name its address, and leaves the others with none.
func (r *rig) resolving(addresses map[string]string) {
	r.locked(func() {
		r.zone = func(name string) (records []string) {
			for address := range strings.FieldsSeq(addresses[strings.TrimSuffix(name, ".")]) {
				records = append(records, name+" 1 A "+address)
			}
			return records
		}
	})
}

func TestA10AGrantTakesBothItsNameAndItsNetwork(t *testing.T) {
	r := newRig(t, "*.cdn.test other.test", granting("*.cdn.test", "10.1.0.0/16"), granting("allowed.test", "10.1.0.0/16"))
	r.resolving(map[string]string{"in.cdn.test": "10.1.2.3", "out.cdn.test": "10.2.0.1", "other.test": "10.1.2.3", "allowed.test": "10.1.2.3"})
	for _, name := range []string{"out.cdn.test", "other.test", "allowed.test"} {
		must.Equal(t, name, get(r.connect(name, 80), name), "")
	}
	must.Equal(t, "dials", len(r.takeDialled()), 0)
	must.Equal(t, "the granted name", get(r.connect("in.cdn.test", 80), "in.cdn.test"), "web for in.cdn.test")
	r.Cut()
	r.expect("the mark of a private address", func(e event.Event) bool { return e.Closed != nil && e.Closed.Private && e.Closed.Address == "10.1.2.3" })
}

// behindProxy returns a rig whose host resolves no name, as is usual behind one.
func behindProxy(t *testing.T, scheme, login, rules string, adjust ...func(*Config)) (*rig, *outside.Proxy) {
	l, cert := listen(), must.Get(outside.NewCertificate("proxy.test"))
	address := l.Addr().String()
	r := newRig(t, rules, append(adjust, func(c *Config) {
		c.Outside.Proxy = must.Get(url.Parse(scheme + "://" + login + "@proxy.test:3128"))
		c.Outside.Roots.AppendCertsFromPEM(cert.PEM)
		c.Outside.DialProxy = func(ctx context.Context, to string) (net.Conn, error) {
			must.Equal(t, "the proxy's address", to, "proxy.test:3128")
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	})...)
	if scheme == "https" {
		l = tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{cert.TLS}})
	}
	r.resolving(nil)
	proxy := outside.StartProxy(l, "ci:proxy-password", func(to string) (address string) {
		if name, port, _ := net.SplitHostPort(to); name != "down.cdn.test" {
			r.locked(func() { address = r.ports[netip.MustParseAddrPort("0.0.0.0:"+port).Port()] })
		}
		return address
	})
	t.Cleanup(proxy.Close)
	return r, proxy
}

func TestTrafficLeavesByTheUpstreamProxy(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		r, proxy := behindProxy(t, scheme, "ci:proxy-password", "*.cdn.test a.cdn.test:8080", inspecting("allowed.test GET"))
		r.echo("/echo")
		g := r.guest(true)
		must.Equal(t, "passed through", get(r.secure(r.connect("a.cdn.test", 443), "a.cdn.test"), "a.cdn.test"), "web for a.cdn.test")
		must.Equal(t, "inspected", g.do("GET https://allowed.test/").body, "web for allowed.test")
		must.Equal(t, "on port 80", g.do("PUT http://a.cdn.test/a%2fb?c").body, "web for a.cdn.test")
		must.Equal(t, "on another", g.do("GET http://a.cdn.test:8080/").body, "web for a.cdn.test:8080")
		must.Equal(t, "refused", g.do("PUT http://allowed.test/").verdict, "method_not_allowed")
		must.Equal(t, "the proxy's requests", strings.Join(proxy.Take(), ", "),
			"CONNECT a.cdn.test:443, CONNECT allowed.test:443, PUT http://a.cdn.test/a%2fb?c, CONNECT a.cdn.test:8080")
		must.Equal(t, "dials past it", len(r.takeDialled()), 0)

		must.Lack(t, g.do("GET https://allowed.test/echo").body, "Proxy-Authorization")
		page := g.do("GET http://down.cdn.test/").body
		must.Contain(t, page, "Proxy-Authorization: Basic ****")
		must.Lack(t, page, proxyToken(r.Outside.Proxy))
	}
}

func TestA10TheUpstreamProxyIsNotAskedForWhatIsKnownToBePrivate(t *testing.T) {
	r, proxy := behindProxy(t, "http", "ci:proxy-password", "", inspecting("*:443 GET"), granting("mirror.cdn.test", "10.1.0.0/16"),
		func(c *Config) { c.Outside.NoProxy = policy.Policy{must.Get(policy.ParseRule("other.test"))} })
	r.resolving(map[string]string{"mixed.cdn.test": public + " 10.0.0.1", "mirror.cdn.test": "10.1.0.1", "other.test": public, "allowed.test": public})
	g := r.guest(true)
	for name, want := range map[string]string{
		"mixed.cdn.test": "private_address", "intranet": "private_address", "a.localhost": "private_address", "mirror.cdn.test": "200", "other.test": "200", "allowed.test": "200",
	} {
		must.Equal(t, name, g.do("GET https://"+name+"/").verdict, want)
	}
	must.Equal(t, "the proxy's requests", strings.Join(proxy.Take(), ", "), "CONNECT allowed.test:443")
}

func TestTheUpstreamProxysRefusalIsExplained(t *testing.T) {
	r, _ := behindProxy(t, "http", "ci:wrong", "", inspecting("allowed.test GET"))
	for _, scheme := range []string{"http", "https"} {
		must.Contain(t, r.guest(false).do("GET "+scheme+"://allowed.test/").body, "egress.proxy_credentials_file")
	}
	must.Equal(t, "what arrived", r.arrived(), "")
}
