package github

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	gh "github.com/google/go-github/v60/github"
)

const maxRedirects = 5

// JobLog opens a job's log, or returns ErrNotFound while GitHub has none. It may take any time to read, but not stall.
func (a *App) JobLog(ctx context.Context, r Repository, id int64) (io.ReadCloser, error) {
	address, err := a.logAddress(ctx, r, id)
	if err != nil {
		return nil, err
	}
	log, err := a.openStored(ctx, address, "")
	if err != nil {
		return nil, fmt.Errorf("fetch the log of job %d from %s: %w", id, address.Host, err)
	}
	return log, nil
}

func (a *App) logAddress(ctx context.Context, r Repository, id int64) (*url.URL, error) {
	token, err := a.token(ctx, r, readActions)
	if err != nil {
		return nil, err
	}
	request, err := a.clientOver(nil).NewRequest(http.MethodGet, actionsPath(r, "jobs/%d/logs", id), nil)
	if err != nil {
		return nil, err
	}
	// Only a renamed repository's redirect is followed with the token. Enterprise Server's storage is on the API's own host.
	client := http.Client{Transport: bearer{a.http, a.api, token, a.Holds, r.Installation}, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if next.Response.StatusCode == http.StatusMovedPermanently && len(via) == 1 {
			return nil
		}
		return http.ErrUseLastResponse
	}}
	resp, err := client.Do(request.WithContext(repeatable(ctx)))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusFound {
		return resp.Location()
	}
	if err := gh.CheckResponse(resp); err != nil {
		return nil, a.actions(r).explain(err)
	}
	return nil, fmt.Errorf("GitHub answered %d, and not where the log of job %d is", resp.StatusCode, id)
}

// openStored fetches a signed address, which is a credential and so is in no error. A token goes to its host alone.
func (a *App) openStored(ctx context.Context, address *url.URL, token string) (_ io.ReadCloser, err error) {
	if err := checkScheme(a.api, address); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			cancel(err)
		}
	}()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, errors.New("its address is malformed")
	}
	request.Header.Set("User-Agent", "firebreak")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	client := http.Client{Transport: a.storage, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if next.URL.Host != address.Host { // net/http would pass it on to subdomains and other ports
			next.Header.Del("Authorization")
		}
		if next.Header.Del("Referer"); len(via) > maxRedirects {
			return errors.New("too many redirects")
		}
		return checkScheme(via[len(via)-1].URL, next.URL)
	}}
	resp, err := client.Do(request)
	if failed := new(url.Error); errors.As(err, &failed) {
		err = failed.Err
	}
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return &storedLog{resp.Body, cancel, a.storage.ResponseHeaderTimeout}, nil
	}
	if _ = resp.Body.Close(); resp.StatusCode == http.StatusNotFound {
		return nil, ErrNotFound
	}
	return nil, fmt.Errorf("it answered %d", resp.StatusCode)
}

func checkScheme(from, to *url.URL) error {
	if to.Scheme != "https" && to.Scheme != from.Scheme {
		return fmt.Errorf("refusing a redirect from %s to %s", from.Scheme, to.Scheme)
	}
	return nil
}

// storedLog limits the wait for each read, and not for the whole.
type storedLog struct {
	body     io.ReadCloser
	cancel   context.CancelCauseFunc
	patience time.Duration
}

func (l *storedLog) Read(p []byte) (int, error) {
	stalled := time.AfterFunc(l.patience, func() { l.cancel(fmt.Errorf("GitHub's storage sent nothing for %s", l.patience)) })
	defer stalled.Stop()
	return l.body.Read(p)
}

func (l *storedLog) Close() error {
	defer l.cancel(nil)
	return l.body.Close()
}
