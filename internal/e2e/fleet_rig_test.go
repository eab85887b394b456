package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/osthread"
	"github.com/firebreak-ci/firebreak/internal/rig/bucket"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
	"github.com/firebreak-ci/firebreak/internal/rig/records"
)

// fleetHub is the suite's own address on the bridge that joins a fleet's namespaces.
var fleetHub = netip.MustParsePrefix("10.77.0.1/24")

// fleet is control nodes and workers, each in a network namespace of its own, with PostgreSQL, S3 and the stand-in GitHub in the suite's.
type fleet struct {
	t        *testing.T
	hub      *fakegithub.Server
	repo     *fakegithub.Repository
	base     string
	postgres *postgres.Server
	bridge   *netlink.Bridge
	// client trusts the control nodes.
	client            *http.Client
	controls, workers []*node
}

// node is one host of a fleet.
type node struct {
	*site
	role, name string
	address    netip.Addr
	namespace  *os.File
	cable      netlink.Link
	daemon     *process
}

func newFleet(t *testing.T, controls, workers int, jobFile string) *fleet {
	newSite(t, "", "") // which ends by seeing that nothing is left
	f := &fleet{t: t, hub: must.Get(fakegithub.Start(t.TempDir())), bridge: &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "fleet"}}}
	must.Do(t, errors.Join(netlink.LinkAdd(f.bridge), netlink.AddrAdd(f.bridge, must.Get(netlink.ParseAddr(fleetHub.String()))), netlink.LinkSetUp(f.bridge)))
	t.Cleanup(func() {
		f.hub.Close()
		must.Do(t, netlink.LinkDel(f.bridge))
		must.Equal(t, "what GitHub objected to", fmt.Sprint(f.hub.Violations()), "[]")
	})
	f.repo = must.Get(f.hub.AddRepository("acme/app"))
	f.base = must.Get(f.repo.Commit("refs/heads/main", "", fakegithub.Files{jobfile.Name: jobFile}))
	f.postgres = postgres.NewServer(t, postgres.Options{Listen: fleetHub.Addr().String() + ":0", Durable: true})
	shared := fmt.Sprintf("database: %q\n%s\naudit: {key_secret_file: %q}\n",
		f.postgres.Database(t), bucket.At(t, fleetHub.Addr()).YAML(), records.KeySecretFile(t))

	var urls []string
	for i := range controls {
		n := f.addNode("control", 11+i)
		f.controls, urls = append(f.controls, n), append(urls, n.url())
	}
	certificate, key := f.certify()
	for _, n := range f.controls {
		n.configure(fmt.Sprintf("listen: %s:8443\ntls: {cert_file: %q, key_file: %q}\nrepositories: [acme/*]\napproval: never\negress: {ceiling: ['*']}\n"+
			"jobs: {defaults: {cpus: 1, memory: 256MiB, disk: 256MiB}}\n", n.address, certificate, key) + shared + f.hub.Config())
		n.start()
	}
	for _, n := range f.controls {
		n.daemon.await("msg=ready")
	}
	for i := range workers {
		n := f.addNode("worker", 21+i)
		token := must.Write(t, t.TempDir()+"/token", f.controls[0].output("workers add", n.name))
		n.configure(fmt.Sprintf("worker: {control: [%s], token_file: %q, ca_file: %q}\nvm: {spare: 0, backend: %s, allow_emulation: true}\n"+
			"jobs: {capacity: {cpus: 1}}\negress: {resolve: {allowed.test: %s}}\n", strings.Join(urls, ", "), token, certificate, backend, fleetHub.Addr()))
		n.start()
		f.workers = append(f.workers, n)
	}
	for _, n := range f.workers {
		n.daemon.await("msg=ready")
	}
	return f
}

func (f *fleet) addNode(role string, number int) *node {
	t := f.t
	n := &node{site: &site{t: t, stateDir: t.TempDir()}, role: role, name: fmt.Sprint(role, number), address: netip.AddrFrom4([4]byte{10, 77, 0, byte(number)})}
	must.Do(t, osthread.InNew(osthread.Network, func() (err error) {
		n.namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	}))
	n.cable = &netlink.Veth{
		LinkAttrs: netlink.LinkAttrs{Name: n.name, MasterIndex: f.bridge.Index, Flags: net.FlagUp}, PeerName: "eth0", PeerNamespace: netlink.NsFd(n.namespace.Fd()),
	}
	must.Do(t, netlink.LinkAdd(n.cable))
	t.Cleanup(func() { must.Do(t, errors.Join(netlink.LinkDel(n.cable), n.namespace.Close())) })
	n.inside(func() error {
		lo, eth := must.Get(netlink.LinkByName("lo")), must.Get(netlink.LinkByName("eth0"))
		return errors.Join(netlink.LinkSetUp(lo), netlink.LinkSetUp(eth), netlink.AddrAdd(eth, must.Get(netlink.ParseAddr(n.address.String()+"/24"))))
	})
	if role == "control" {
		// The stand-in's links name its own address, which is on loopback.
		hub := must.Get(url.Parse(f.hub.URL))
		relay := &http.Server{Handler: httputil.NewSingleHostReverseProxy(hub), ReadHeaderTimeout: time.Minute}
		n.inside(func() error {
			l := listen(hub.Host)
			go func() { _ = relay.Serve(l) }()
			return nil
		})
		t.Cleanup(func() { _ = relay.Close() })
	}
	return n
}

func (n *node) inside(fn func() error) {
	n.t.Helper()
	must.Do(n.t, osthread.InNew(osthread.Network, func() error {
		if err := unix.Setns(int(n.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return fn()
	}))
}

func (n *node) url() string { return fmt.Sprintf("https://%s:8443", n.address) }

func (n *node) configure(text string) {
	n.config = must.Write(n.t, n.t.TempDir()+"/firebreak.yml", "state_dir: "+n.stateDir+"\n"+text)
}

func (n *node) start() {
	n.daemon = n.command("serve", "--role", n.role)
	n.inside(func() error {
		n.daemon.start()
		return nil
	})
}

func (n *node) kill() {
	must.Do(n.t, n.daemon.Process.Kill())
	<-n.daemon.done
}

// cutOff has a node's packets vanish, with no error on its side, until the function that it returns is called.
func (f *fleet) cutOff(n *node) (mend func()) {
	must.Do(f.t, netlink.LinkSetNoMaster(n.cable))
	return func() { must.Do(f.t, netlink.LinkSetMaster(n.cable, f.bridge)) }
}

// certify returns the files of one certificate for all control nodes.
func (f *fleet) certify() (certificateFile, keyFile string) {
	key := must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour)}
	for _, n := range f.controls {
		template.IPAddresses = append(template.IPAddresses, n.address.AsSlice())
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must.Get(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key))})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	f.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	dir := f.t.TempDir()
	return must.Write(f.t, dir+"/certificate.pem", string(certificate)),
		must.Write(f.t, dir+"/key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must.Get(x509.MarshalPKCS8PrivateKey(key))})))
}
