package setup

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/webhook"
)

// Anyone can post to the inbox, so it keeps little. A ping that a flood pushes out is asked for again.
const (
	maxEarly     = 16
	maxEarlyBody = 32 << 10
)

// inbox stands at /webhook while setup runs. It acknowledges pings alone: all
// else must stay failed in GitHub's record, so that the daemon has it sent again.
type inbox struct {
	mu sync.Mutex
	// handler is nil until the secret is known. Pings wait in early until then.
	handler http.Handler
	early   []*http.Request
	pinged  bool
	// signed has the GUIDs of the deliveries that were correctly signed.
	signed map[string]bool
}

func (b *inbox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	handler := b.handler
	b.mu.Unlock()
	if handler != nil {
		handler.ServeHTTP(w, r)
		return
	}
	if r.Method == http.MethodPost && r.Header.Get("X-GitHub-Event") == "ping" {
		if body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxEarlyBody)); err == nil {
			kept := r.Clone(context.Background())
			kept.Body, kept.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			b.hold(kept)
			w.WriteHeader(http.StatusAccepted)
			return
		}
	}
	http.Error(w, "Firebreak is being set up; redeliver this later", http.StatusServiceUnavailable)
}

func (b *inbox) hold(ping *http.Request) {
	b.mu.Lock()
	b.early = append(b.early[max(len(b.early)-maxEarly+1, 0):], ping)
	b.mu.Unlock()
	b.verifyEarly() // the secret may have come while the body was read
}

// unlock gives the inbox the secret.
func (b *inbox) unlock(c *config.Config) error {
	secret, err := c.GitHub.WebhookSecret()
	if err != nil {
		return err
	}
	handler, err := webhook.New(webhook.Options{Secret: secret, MaxBody: int64(c.Limits.Delivery), Memory: int64(c.Limits.DeliveryMemory), Store: b.note})
	if err != nil {
		return err
	}
	b.mu.Lock()
	b.handler, b.signed = handler, map[string]bool{}
	b.mu.Unlock()
	b.verifyEarly()
	return nil
}

func (b *inbox) verifyEarly() {
	var early []*http.Request
	b.mu.Lock()
	handler := b.handler
	if handler != nil {
		early, b.early = b.early, nil
	}
	b.mu.Unlock()
	for _, ping := range early {
		handler.ServeHTTP(unheard{}, ping)
	}
}

func (b *inbox) note(_ context.Context, d webhook.Delivery) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.signed[d.GUID] = true; d.Name != "ping" {
		return errors.New("only the daemon stores deliveries")
	}
	b.pinged = true
	return nil
}

// got reports whether a ping, or the delivery with this GUID, has arrived correctly signed. A nil inbox gets nothing.
func (b *inbox) got(guid string) bool {
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.pinged || b.signed[guid]
}

// unheard takes the answer to a request whose sender is long gone.
type unheard struct{}

func (unheard) Header() http.Header         { return http.Header{} }
func (unheard) Write(p []byte) (int, error) { return len(p), nil }
func (unheard) WriteHeader(int)             {}
