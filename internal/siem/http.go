package siem

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

// poster sends JSON Lines by POST.
type poster struct {
	to    config.Destination
	route uplink.Route
	// open is nil after a failure, so that the next try reads the certificates anew.
	open *http.Transport
}

// statusError has nothing of the reply's body, which may repeat the secret.
type statusError struct {
	code       int
	retryAfter time.Duration
}

func (e statusError) status() string {
	return strings.TrimSpace(strconv.Itoa(e.code) + " " + http.StatusText(e.code))
}

func (e statusError) Error() string {
	message := "it answered " + e.status()
	switch {
	case e.code/100 == 3:
		return message + ", and redirects are not followed; set url to where it leads"
	case e.code == http.StatusUnauthorized || e.code == http.StatusForbidden:
		return message + "; check secret_file, header and scheme"
	case e.code/100 == 4 && e.code != http.StatusTooManyRequests && e.code != http.StatusRequestTimeout:
		return message + "; check that url is one that takes JSON Lines by POST"
	}
	return message
}

func (e statusError) tooLarge() bool { return e.code == http.StatusRequestEntityTooLarge }

// mayBeTheContent includes 403, with which a web firewall answers a line that quotes an attack.
func (e statusError) mayBeTheContent() bool {
	return e.tooLarge() || e.code == http.StatusBadRequest || e.code == http.StatusForbidden || e.code == http.StatusUnprocessableEntity
}

func (p *poster) send(ctx context.Context, batch []message) error {
	secret, err := p.to.HeaderValue()
	if err != nil {
		return err
	}
	if err := p.prepare(); err != nil {
		return err
	}
	body := make([]byte, 0, sizeOf(batch))
	for _, m := range batch {
		body = append(append(body, m.json...), '\n')
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.to.URL.String(), bytes.NewReader(body))
	if err != nil {
		return errors.New("its url cannot be used")
	}
	request.Header.Set("Content-Type", "application/x-ndjson")
	request.Header.Set("User-Agent", "firebreak")
	if secret != "" {
		request.Header.Set(p.to.Header, secret)
	}
	// Unlike a client, a transport follows no redirect, and its errors do not quote the URL.
	reply, err := p.open.RoundTrip(request)
	if err != nil {
		p.close()
		return withoutSecrets(err, p.to.URL, secret)
	}
	defer reply.Body.Close()
	_, _ = io.CopyN(io.Discard, reply.Body, 64<<10) // so that the connection can be used again
	if reply.StatusCode/100 == 2 {
		return nil
	}
	return statusError{reply.StatusCode, retryAfter(reply.Header.Get("Retry-After"), time.Now())}
}

func (p *poster) prepare() error {
	if p.open != nil {
		return nil
	}
	t, err := p.route.Transport()
	if err == nil {
		t.TLSClientConfig, err = tlsConfig(p.to, p.route)
	}
	if err == nil {
		p.open = t
	}
	return err
}

func (p *poster) close() {
	if p.open != nil {
		p.open.CloseIdleConnections()
		p.open = nil
	}
}

// withoutSecrets is for net/http's complaints of a malformed reply, which quote it. That may be an echo of the request.
func withoutSecrets(err error, to *url.URL, header string) error {
	message := err.Error()
	for _, secret := range []string{header[strings.LastIndex(header, " ")+1:], to.RawQuery, strings.Trim(to.EscapedPath(), "/")} {
		if len(secret) >= 8 { // less is no secret, and may be a word of the message
			message = strings.ReplaceAll(message, secret, "***")
		}
	}
	return errors.New(message)
}

func retryAfter(header string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(header); err == nil {
		return at.Sub(now)
	}
	return 0
}
