package daemon

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/crypto/acme"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/web"
)

// connections bounds the memory that idle clients can hold.
func connections(c *config.Config) int { return max(1024, web.Connections(c)) }

// Listener is the configured address, with TLS if the configuration asks for it.
type Listener struct {
	net.Listener
	acme *acmeCertificate
}

// Listen opens the address. Renewals of a certificate in files are reported to logger.
func Listen(ctx context.Context, c *config.Config, logger *logrus.Entry) (*Listener, error) {
	if err := c.CheckTLS(); err != nil {
		return nil, err
	}
	l := &Listener{}
	// There is no HTTP/2: with one request to a connection, the bound on connections is one on requests too.
	settings := &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}
	var err error
	if c.TLS.ACME != nil {
		if l.acme, err = newACME(c); err != nil {
			return nil, err
		}
		settings.GetCertificate, settings.NextProtos = l.acme.get, append(settings.NextProtos, acme.ALPNProto)
	} else if c.TLS.On() {
		files, err := openCertificate(c, logger)
		if err != nil {
			return nil, err
		}
		settings.GetCertificate = files.get
	}
	plain, err := new(net.ListenConfig).Listen(ctx, "tcp", c.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; free that address, or change the listen setting", err)
	}
	if l.Listener = bound(plain, connections(c)); c.TLS.On() {
		l.Listener = tls.NewListener(l.Listener, settings)
	}
	return l, nil
}

// Serve answers requests until ctx ends, and then gives those under way a moment to finish.
func (l *Listener) Serve(ctx context.Context, handler http.Handler) error {
	server := &http.Server{
		Handler: handler, ErrorLog: log.New(io.Discard, "", 0), MaxHeaderBytes: 16 << 10,
		ReadHeaderTimeout: 5 * time.Second, ReadTimeout: 30 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 30 * time.Second,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l.Listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = server.Shutdown(grace)
	return server.Close()
}

// Certify returns once there is a certificate to serve. Under ACME that may take
// a new one, and Serve must be running, to answer the authority's challenge.
func (l *Listener) Certify(ctx context.Context) error {
	if l.acme == nil {
		return nil
	}
	return l.acme.obtain(ctx)
}

// keepCertifying tries until it succeeds, seldom enough for an authority's limit on failures.
func (l *Listener) keepCertifying(ctx context.Context, logger *logrus.Entry) {
	for wait := 2 * time.Minute; ; wait = min(2*wait, time.Hour) {
		err := l.Certify(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		logger.WithError(err).WithField("retry_in", wait).Error("no delivery can arrive without a certificate")
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}
