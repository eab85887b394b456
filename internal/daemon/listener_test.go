package daemon

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/rig/authority"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	host = "ci.example.test"
	days = 24 * time.Hour
)

func configure(t *testing.T, tlsKeys string) *config.Config {
	return must.Get(config.Parse("test", t.TempDir(), []byte("{listen: '127.0.0.1:0', state_dir: state, public_url: 'https://"+host+"', tls: "+tlsKeys+"}")))
}

func serve(t *testing.T, c *config.Config) (*Listener, *test.Hook) {
	logger, logged := test.NewNullLogger()
	l := must.Get(Listen(t.Context(), c, logrus.NewEntry(logger)))
	done := make(chan error)
	go func() { done <- l.Serve(t.Context(), http.NotFoundHandler()) }()
	t.Cleanup(func() { must.Do(t, <-done) })
	return l, logged
}

func trusting(roots string) *tls.Config {
	settings := &tls.Config{RootCAs: x509.NewCertPool()}
	settings.RootCAs.AppendCertsFromPEM([]byte(roots))
	return settings
}

func handshake(ctx context.Context, l *Listener, name, roots string) error {
	dialer := tls.Dialer{Config: trusting(roots)}
	dialer.Config.ServerName = name
	conn, err := dialer.DialContext(ctx, "tcp", l.Addr().String())
	if err != nil {
		return err
	}
	return conn.Close()
}

func TestRenewedFilesAreTakenUpAndBrokenOnesAreNot(t *testing.T) {
	c := configure(t, "{cert_file: cert, key_file: key}")
	put := func(cert, key string) {
		must.Write(t, c.TLS.CertFile, cert)
		must.Write(t, c.TLS.KeyFile, key)
	}
	oldCert, oldKey := authority.SelfSigned(host, 10*days)
	newCert, newKey := authority.SelfSigned(host, 80*days)
	expiredCert, expiredKey := authority.SelfSigned(host, -days)
	otherCert, otherKey := authority.SelfSigned("other.example.test", 80*days)
	put("\ufeff"+oldCert, oldKey)
	l, logged := serve(t, c)
	for complaint, files := range map[string][2]string{
		"does not match":     {newCert, oldKey},
		"failed to find any": {"", ""},
		"cut short":          {newCert + oldCert[:100], newKey},
		"expired":            {expiredCert, expiredKey},
		"other.example.test": {otherCert, otherKey},
	} {
		logged.Reset()
		put(files[0], files[1])
		must.Do(t, errors.Join(handshake(t.Context(), l, host, oldCert), handshake(t.Context(), l, host, oldCert)))
		must.Equal(t, "complaints", len(logged.AllEntries()), 1)
		must.Contain(t, must.Get(logged.LastEntry().String()), complaint)
		_, err := Certificate(c)
		must.Fail(t, err, complaint)
	}
	must.Do(t, os.Remove(c.TLS.KeyFile))
	must.Do(t, handshake(t.Context(), l, host, oldCert))
	_, err := Listen(t.Context(), c, nil)
	must.Fail(t, err, "tls.key_file")

	put(newCert, newKey)
	must.Do(t, handshake(t.Context(), l, host, newCert))
}

// serveACME returns a listener whose authority checks challenges at that listener, or else at a port that speaks no TLS.
func serveACME(t *testing.T, c *config.Config, reachable bool) (*Listener, *authority.ACME) {
	held := must.Get(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	ca := authority.StartACME(t, held.Addr().(*net.TCPAddr).Port)
	if c.TLS.ACME.Directory = ca.Directory; reachable {
		c.Listen = held.Addr().String()
		must.Do(t, held.Close())
	} else {
		go func() { _ = http.Serve(held, http.NotFoundHandler()) }()
		t.Cleanup(func() { _ = held.Close() })
	}
	l, _ := serve(t, c)
	l.acme.manager.Client.HTTPClient = &http.Client{Transport: &http.Transport{TLSClientConfig: trusting(ca.Roots)}}
	return l, ca
}

const acmeKeys = "{acme: {accept_terms: true, email: ops@example.test}}"

func TestACME(t *testing.T) {
	c := configure(t, acmeKeys)
	l, ca := serveACME(t, c, true)
	must.Fail(t, handshake(t.Context(), l, host, ca.Roots), "tls")
	must.Equal(t, "orders that a stranger caused", ca.Orders.Load(), 0)
	_, err := Certificate(c)
	must.Equal(t, "the certificate so far", err, ErrNotIssued)

	must.Do(t, l.Certify(t.Context()))
	must.Do(t, handshake(t.Context(), l, host, ca.Roots))
	must.Fail(t, handshake(t.Context(), l, "other.example.test", ca.Roots), "tls")
	must.Equal(t, "name", must.Get(Certificate(c)).DNSNames[0], host)
	must.Do(t, filepath.WalkDir(c.StateDir, func(path string, _ fs.DirEntry, err error) error {
		if info, err := os.Stat(path); err == nil { // a challenge's file may just have gone
			must.Equal(t, "others' rights to "+path, info.Mode().Perm()&0o077, 0)
		}
		return err
	}))

	c.Listen = "127.0.0.1:0"
	restarted, _ := serve(t, c)
	restarted.keepCertifying(t.Context(), logrus.NewEntry(logrus.New()))
	must.Do(t, handshake(t.Context(), restarted, host, ca.Roots))
	must.Equal(t, "orders", ca.Orders.Load(), 1)

	c.TLS.ACME = &config.ACME{AcceptTerms: true, Directory: ca.Directory + "/another"}
	_, err = Certificate(c)
	must.Equal(t, "another authority's certificate", err, ErrNotIssued)
}

func TestFailedChallengeNamesTheFix(t *testing.T) {
	l, _ := serveACME(t, configure(t, acmeKeys), false)
	must.Fail(t, l.Certify(t.Context()), "port 443")
}

func TestStrangersAndWorkersDoNotTakeEachOthersConnections(t *testing.T) {
	c, ctx := config.Default(), t.Context()
	db := must.Get(store.Create(ctx, config.In(t.TempDir())))
	defer db.Close()
	logger, _ := test.NewNullLogger()
	server := link.NewServer(link.ServerOptions{Store: db, Log: logger})
	ping := link.Route[link.None, link.None]("ping")
	ping.Serve(server, func(context.Context, store.Worker, link.None) (link.None, error) { return link.None{}, nil })
	go server.Run(ctx)
	l := &Listener{Listener: bound(must.Get(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")), 1)}
	go l.Serve(ctx, server) //nolint:errcheck // a client's error shows it

	token := link.TokenPrefix + "of-this-test"
	hash := sha256.Sum256([]byte(token))
	must.Get(db.AddWorker(ctx, store.Identity{Name: "one", Hash: hash[:]}))
	c.Worker = config.Worker{Control: []string{"http://" + l.Addr().String()}, TokenFile: must.Write(t, t.TempDir()+"/token", token)}
	var nodes []*link.Node
	for range 3 {
		client := must.Get(link.NewClient(c, logger))
		defer client.Close()
		nodes = append(nodes, client.Node(c.Worker.Control[0]))
		must.Get(ping.Call(ctx, nodes[len(nodes)-1], link.None{}))
	}
	for range 2 {
		stranger := must.Get(new(net.Dialer).DialContext(ctx, "tcp", l.Addr().String()))
		defer stranger.Close()
	}
	must.Eventually(t, "the listener to be full", func() bool { return len(l.Listener.(*boundedListener).places) == 1 })
	for _, n := range nodes {
		must.Get(ping.Call(ctx, n, link.None{}))
	}
}

func TestTheListenerTakesNoConnectionBeyondItsBound(t *testing.T) {
	l := bound(must.Get(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")), 1)
	defer l.Close()
	for range 2 {
		conn := must.Get(new(net.Dialer).DialContext(t.Context(), "tcp", l.Addr().String()))
		defer conn.Close()
	}
	first, second := must.Get(l.Accept()), make(chan net.Conn, 1)
	go func() { second <- must.Get(l.Accept()) }()
	select {
	case <-second:
		t.Fatal("it took a second")
	case <-time.After(100 * time.Millisecond):
	}
	must.Do(t, errors.Join(first.Close(), (<-second).Close()))
}
