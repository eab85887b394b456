package network

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/egress"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/netns"
)

// orderVariable makes the test program a gateway, so that it shares no runtime with the client and the server.
const orderVariable = "FIREBREAK_BENCH_GATEWAY"

type gatewayOrder struct {
	Dir    string
	Server netip.AddrPort
	// Trust, if set, is the server's certificate, and has requests inspected.
	Trust []byte
}

type gatewayStarted struct{ Namespace, Listener, Authority string }

func encode[T gatewayOrder | gatewayStarted](v T) string { return string(must.Get(json.Marshal(v))) }

func decode[T gatewayOrder | gatewayStarted](text string) (v T) {
	err := json.Unmarshal([]byte(text), &v)
	return must.Get(v, err)
}

func TestMain(m *testing.M) {
	if order := os.Getenv(orderVariable); order != "" {
		serveGateway(decode[gatewayOrder](order))
		return
	}
	m.Run()
}

func insideOf(n *netns.Namespace) egress.Inside {
	return egress.Inside{Proxy: n.Proxy, DNSStream: n.DNSStream, DNSPackets: n.DNSPackets, Destination: n.Destination, Drops: n}
}

// serveGateway sets one up as a job gets it, but with limits that a benchmark does not reach. They are still counted.
func serveGateway(o gatewayOrder) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	n, record := must.Get(netns.New(tapOwner)), must.Get(joblog.Dir(o.Dir).Create(units.MiB))
	defer n.Close()
	defer record.Close()
	host := must.Get(policy.ParseHost(serverName))
	rule, plenty := policy.RuleFor(host, 443), egress.Cap{Bytes: 1 << 50}
	c := egress.Config{
		Inside:  insideOf(n),
		Outside: egress.System(netip.AddrPort{}), Policy: policy.Policy{rule}, Pins: policy.Pins{host: o.Server}, Pool: pool, Sink: record.Append,
		Limits: egress.Limits{Connections: 1024, Names: 4096, Events: math.MaxInt, Rate: 1 << 40, Upload: plenty, UploadPerHost: plenty},
	}
	started := gatewayStarted{Namespace: n.Path(), Listener: n.Proxy.Addr().String()}
	if o.Trust != nil {
		c.Requests = policy.Requests{{Host: rule, Methods: []policy.Method{"GET"}}}
		c.Authority, c.Outside.Roots = must.Get(egress.NewAuthority("benchmark")), x509.NewCertPool()
		c.Outside.Roots.AppendCertsFromPEM(o.Trust)
		started.Authority = c.Authority.PEM()
	}
	defer egress.Start(c).Close()
	fmt.Println(encode(started))
	<-ctx.Done()
}
