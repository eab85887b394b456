package github

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/firebreak-ci/firebreak/internal/uplink"
)

const requestTimeout = 30 * time.Second

type repeatableKey struct{}

// repeatable marks requests that may be sent twice. Others are not retried
// here: the first may have arrived, and only its answer been lost.
func repeatable(ctx context.Context) context.Context {
	return context.WithValue(ctx, repeatableKey{}, true)
}

func newTransport(timeout time.Duration, route uplink.Route) (http.RoundTripper, error) {
	client := retryablehttp.NewClient()
	client.Logger = nil
	client.RetryMax, client.RetryWaitMin, client.RetryWaitMax = 2, 200*time.Millisecond, time.Second
	// The default would obey a Retry-After of any length.
	client.Backoff = retryablehttp.LinearJitterBackoff
	client.ErrorHandler = retryablehttp.PassthroughErrorHandler
	client.HTTPClient.Timeout = timeout
	client.HTTPClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client.CheckRetry = func(ctx context.Context, resp *http.Response, err error) (bool, error) {
		if ctx.Value(repeatableKey{}) == nil || (resp != nil && (resp.StatusCode == http.StatusTooManyRequests || resp.Header.Get("Retry-After") != "")) {
			return false, nil
		}
		return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
	}
	return &retryablehttp.RoundTripper{Client: client}, route.Apply(client.HTTPClient.Transport.(*http.Transport))
}

// bearer sends a credential to the API's host and to no other, wherever a redirect points.
type bearer struct {
	next         http.RoundTripper
	api          *url.URL
	credential   string
	holds        *Holds
	installation int64
}

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != b.api.Scheme || r.URL.Host != b.api.Host {
		return nil, fmt.Errorf("refusing a redirect from GitHub's API to %s", r.URL.Host)
	}
	if wait := b.holds.Left(b.installation); wait > 0 {
		return nil, RateLimited{wait}
	}
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+b.credential)
	resp, err := b.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if b.holds.observe(b.installation, resp) {
		_ = resp.Body.Close()
		return nil, RateLimited{b.holds.Left(b.installation)}
	}
	return resp, nil
}
