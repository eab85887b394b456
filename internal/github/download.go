package github

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
)

// OpenDownload starts to fetch a release of the runner. Nothing has checked the bytes.
func (a *App) OpenDownload(ctx context.Context, d Download) (io.ReadCloser, error) {
	address, err := url.Parse(d.URL)
	if err != nil {
		return nil, errors.New("its address is malformed")
	}
	archive, err := a.openStored(ctx, address, d.Token)
	if err != nil {
		return nil, fmt.Errorf("fetch it from %s: %w", address.Host, err)
	}
	return archive, nil
}
