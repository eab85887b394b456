package blob

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"time"
)

const (
	connectTime = 5 * time.Second
	// silence is how long a connection may carry nothing. No transfer has a limit of its own, as an object can be large.
	silence = 30 * time.Second
)

// newTransport uses no proxy: the bucket is reached as the database is.
func newTransport(authorities *x509.CertPool) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: connectTime}).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return impatient{conn}, nil
		},
		TLSClientConfig: &tls.Config{RootCAs: authorities, MinVersion: tls.VersionTLS12}, TLSHandshakeTimeout: connectTime,
		MaxIdleConnsPerHost: 64, IdleConnTimeout: silence / 2, DisableCompression: true,
	}
}

// impatient moves both deadlines at each use, so that an upload keeps the wait for its answer alive.
type impatient struct{ net.Conn }

func (c impatient) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silence))
	return c.Conn.Read(p)
}

func (c impatient) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silence))
	return c.Conn.Write(p)
}
