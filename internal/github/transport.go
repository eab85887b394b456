package github

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

const requestTimeout = 30 * time.Second

// RateLimited says how long GitHub wants to be left alone.
type RateLimited struct{ Wait time.Duration }

func (r RateLimited) Error() string {
	return fmt.Sprintf("GitHub's rate limit holds for another %s", r.Wait)
}

type repeatableKey struct{}

// repeatable marks requests that may be sent twice. Others are not retried
// here: the first may have arrived, and only its answer been lost.
func repeatable(ctx context.Context) context.Context {
	return context.WithValue(ctx, repeatableKey{}, true)
}

func newTransport() http.RoundTripper {
	client := retryablehttp.NewClient()
	client.Logger = nil
	client.RetryMax, client.RetryWaitMin, client.RetryWaitMax = 2, 200*time.Millisecond, time.Second
	// The default would obey a Retry-After of any length.
	client.Backoff = retryablehttp.LinearJitterBackoff
	client.ErrorHandler = retryablehttp.PassthroughErrorHandler
	client.HTTPClient.Timeout = requestTimeout
	client.HTTPClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client.CheckRetry = func(ctx context.Context, resp *http.Response, err error) (bool, error) {
		if ctx.Value(repeatableKey{}) == nil || (resp != nil && resp.StatusCode == http.StatusTooManyRequests) {
			return false, nil
		}
		return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
	}
	return &retryablehttp.RoundTripper{Client: client}
}

// bearer sends a credential to the API's host and to no other, wherever a redirect points.
type bearer struct {
	next       http.RoundTripper
	api        *url.URL
	credential string
}

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != b.api.Scheme || r.URL.Host != b.api.Host {
		return nil, fmt.Errorf("refusing a redirect from GitHub's API to %s", r.URL.Host)
	}
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+b.credential)
	resp, err := b.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if wait, limited := rateLimit(resp); limited {
		_ = resp.Body.Close()
		return nil, RateLimited{wait}
	}
	return resp, nil
}

// rateLimit recognises both kinds of limit. Either may come as 403 or 429, and a secondary one may have no header.
func rateLimit(resp *http.Response) (wait time.Duration, limited bool) {
	if resp.StatusCode != http.StatusForbidden && resp.StatusCode != http.StatusTooManyRequests {
		return 0, false
	}
	bounded := func(d time.Duration) time.Duration { return min(max(d, time.Second), time.Hour) }
	if seconds, err := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 32); err == nil {
		return bounded(time.Duration(seconds) * time.Second), true
	}
	if reset, err := strconv.ParseInt(resp.Header.Get("X-Ratelimit-Reset"), 10, 64); err == nil && resp.Header.Get("X-Ratelimit-Remaining") == "0" {
		return bounded(time.Until(time.Unix(reset, 0))), true
	}
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	_ = resp.Body.Close()
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return time.Minute, resp.StatusCode == http.StatusTooManyRequests || bytes.Contains(body, []byte("secondary rate limit"))
}
