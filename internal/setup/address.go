package setup

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

// parseAddress reads a URL as people type it, with or without its scheme.
func parseAddress(s string) (*url.URL, error) {
	if !strings.Contains(s, "://") {
		s = "https://" + s
	}
	u, err := url.Parse(s)
	if err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.User != nil || strings.ContainsAny(s, "?#") {
		return nil, errors.New("write an address like https://host.example.test, with no user or query")
	}
	port := u.Port()
	if n, err := strconv.ParseUint(cmp.Or(port, "443"), 10, 16); err != nil || n == 0 {
		return nil, errors.New("the port must be a number from 1 to 65535")
	}
	if _, err := netip.ParseAddr(u.Hostname()); err != nil {
		host, err := policy.ParseTypedHost(u.Hostname())
		if err != nil {
			return nil, err
		}
		u.Host = strings.TrimSuffix(net.JoinHostPort(host.String(), port), ":")
	}
	u.Path, u.RawPath = strings.TrimRight(u.Path, "/"), ""
	return u, nil
}

func isLocal(u *url.URL) bool {
	addr, _ := netip.ParseAddr(u.Hostname())
	return addr.Unmap().IsLoopback() || addr.Unmap().IsUnspecified() || strings.HasSuffix("."+u.Hostname(), ".localhost")
}

// parsePublicURL reads an address that this GitHub could deliver to.
func parsePublicURL(s string, hub config.GitHub) (string, error) {
	u, err := parseAddress(s)
	if err != nil {
		return "", err
	}
	hubURL, err := parseAddress(hub.URL)
	if err != nil {
		return "", err
	}
	switch addr, _ := netip.ParseAddr(u.Hostname()); {
	case isLocal(u) && !isLocal(hubURL):
		return "", errors.New("GitHub cannot deliver to localhost; give the name by which others reach this host, or its proxy or tunnel")
	case hub.Hosted() && (addr.IsPrivate() || addr.IsLinkLocalUnicast()):
		return "", fmt.Errorf("%s cannot deliver to a private address; give this host's public name, or its proxy's or tunnel's", hubURL.Host)
	case u.Scheme == "http" && hubURL.Scheme != "http":
		return "", errors.New("write https://, because the code that buys the App's key comes back to this address")
	}
	u.Path = strings.TrimSuffix(u.Path, "/webhook")
	return u.String(), nil
}

// probe finds out whether the public address leads to this process. Its path is
// not the form's, since the request may well end up at someone else's server.
type probe struct{ path, answer string }

func newProbe(mux *http.ServeMux) probe {
	p := probe{"/setup/probe-" + rand.Text(), rand.Text()}
	mux.HandleFunc("GET "+p.path, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, p.answer) })
	return p
}

func (p probe) try(ctx context.Context, c *config.Config) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.PublicURL+p.path, nil)
	if err != nil {
		return err
	}
	request.Close = true
	transport, err := c.Egress.Uplink().Transport()
	if err != nil {
		return err
	}
	// GitHub follows no redirect either.
	client := &http.Client{Transport: transport, Timeout: 10 * time.Second, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := client.Do(request)
	if err != nil {
		return cmp.Or(errors.Unwrap(err), err)
	}
	defer resp.Body.Close()
	if body, _ := io.ReadAll(io.LimitReader(resp.Body, 256)); string(body) != p.answer {
		return fmt.Errorf("something else answered, with status %d", resp.StatusCode)
	}
	return nil
}
