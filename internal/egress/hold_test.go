package egress

import (
	"context"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// holding makes allowed.test the service.
func holding(until chan struct{}) func(*Config) {
	return func(c *Config) {
		c.Hold = Hold{Service: policy.Policy{must.Get(policy.ParseRule("allowed.test"))}, Until: until}
	}
}

func TestA24AHeldVMReachesOnlyTheService(t *testing.T) {
	admit := make(chan struct{})
	r := newRig(t, "* allowed.test:8443", holding(admit), inspecting("other.test GET"), bound("other.test"), bound("allowed.test:8443"))
	r.expectWorks()
	seen, g := r.watchMarker(r.cert), r.guest(false)
	for _, name := range []string{"other.test", "a.cdn.test"} {
		must.Equal(t, name+" resolves", r.lookup(name).IsValid(), false)
	}
	// The service's name has an address, which must open no other port.
	must.Equal(t, "another port", g.do("GET https://allowed.test:8443/").verdict, "broken")
	must.Equal(t, "refusals", r.events.Count(outside.Refusal(event.ReasonHeld)), 3)
	r.expectNothingLeft()

	close(admit)
	must.Equal(t, "a plain rule", g.do("GET http://a.cdn.test/").verdict, "200")
	must.Equal(t, "a request rule", g.do("POST https://other.test/").verdict, string(event.ReasonMethod))
	must.Equal(t, "the other port", g.do("GET https://allowed.test:8443/").verdict, "200")
	must.Equal(t, "requests with the credential", seen.Load(), 1)
}

func TestTheServiceIsNeverRead(t *testing.T) {
	admit := make(chan struct{})
	r := newRig(t, "", holding(admit), inspecting("*.test GET /only"), bound("allowed.test"))
	for _, when := range []string{"held", "admitted"} {
		must.Equal(t, when, get(r.secure(r.connect("allowed.test", 443), "allowed.test"), "allowed.test"), "web for allowed.test")
		if when == "held" {
			close(admit)
		}
	}
	must.Equal(t, "inspected", r.events.Count(func(e event.Event) bool { return e.Connection != nil && e.Connection.Inspected }), 0)
	must.Fail(t, r.Hold.Check(r.Credentials), "the credential key is bound to allowed.test")
	var other Config
	bound("allowed.test:8443")(&other)
	must.Do(t, r.Hold.Check(other.Credentials))
}

func TestTheWaitAndTheServiceHaveUploadCapsOfTheirOwn(t *testing.T) {
	admit := make(chan struct{})
	r := newRig(t, "other.test", holding(admit), func(c *Config) { c.Limits.Upload = Cap{units.KiB, "egress.upload"} })
	useUp := func(what, name string) {
		t.Helper()
		must.Equal(t, what+" at first", get(r.connect(name, 80), name), "web for "+name)
		exchange(r.connect(name, 80), "GET /"+strings.Repeat("x", 2000)+" HTTP/1.1\r\nHost: "+name+"\r\n\r\n")
		must.Equal(t, what+" at the cap", get(r.connect(name, 80), name), "")
	}
	useUp("the wait", "allowed.test")
	close(admit)
	useUp("the job", "other.test")
	useUp("the service", "allowed.test")
}

func TestSettleWaitsForAConnectionThatMayYetBeRefused(t *testing.T) {
	admit, resolve := make(chan struct{}), make(chan struct{})
	close(admit)
	r := newRig(t, "other.test", holding(admit), func(c *Config) {
		system := c.Outside.Resolve
		c.Outside.Resolve = func(ctx context.Context, host policy.Host) ([]netip.Addr, error) {
			if host.String() == "allowed.test" {
				return system(ctx, host)
			}
			<-resolve
			return []netip.Addr{netip.MustParseAddr("10.0.0.1")}, nil
		}
	})
	send := func(name string) net.Conn {
		conn := r.connect(name, 80)
		_, _ = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: "+name+"\r\n\r\n")
		return conn
	}
	send("allowed.test") // stays open, and must not be waited for
	_ = send("other.test").Close()
	time.AfterFunc(10*settleEvery, func() { close(resolve) })
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	r.Settle(ctx)
	must.Do(t, ctx.Err())
	must.Equal(t, "refusals", r.events.Count(outside.Refusal(event.ReasonPrivate)), 1)
}

func TestA24ObservingOpensNoPrivateHost(t *testing.T) {
	admitted := make(chan struct{})
	close(admitted)
	names := map[string]bool{"allowed.test": true, "own.cdn.test": true, "public.cdn.test": true, "granted.cdn.test": false, "other.test": false}
	r := newRig(t, "own.cdn.test *", holding(admitted), granting("*.cdn.test", "10.1.2.0/24"), func(c *Config) {
		c.Trial, c.Pins = policy.Policy{policy.Everything}, policy.Pins{}
		for _, name := range []string{"allowed.test", "other.test"} {
			c.Pins[must.Get(policy.ParseHost(name))] = netip.MustParseAddrPort("10.0.0.5:80")
		}
	})
	r.resolving(map[string]string{"own.cdn.test": "10.1.2.3", "granted.cdn.test": "10.1.2.3", "public.cdn.test": public})
	for name, reached := range names {
		must.Equal(t, name+" answers", get(r.connect(name, 80), name) != "", reached)
		must.Equal(t, name+" is dialled", len(r.takeDialled()) > 0, reached)
	}
}
