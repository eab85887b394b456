// Package webhook turns a signed HTTP delivery from GitHub into a typed event.
//
// Nothing is parsed before its SHA-256 signature has been checked on the raw
// bytes, and nothing is acknowledged before it has been stored: GitHub does not
// send a delivery twice unless it is asked to.
package webhook

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Delivery is an authentic delivery.
type Delivery struct {
	// GUID and Name come from headers, which the signature does not cover.
	GUID, Name string
	// Payload is the JSON, taken out of its form if it came in one.
	Payload []byte
	Event   Event
}

// Options configures a Handler. Sizes are in bytes.
type Options struct {
	Secret []byte
	// MaxBody bounds one delivery. Memory bounds all that are being read, and is at least twice MaxBody.
	MaxBody, Memory int64
	// Store returns nil only once the delivery is durable. It must expect repeats.
	Store func(context.Context, Delivery) error
}

// Handler receives deliveries.
type Handler struct {
	options Options
	bodies  *bodies
}

// New returns a Handler. It refuses an empty secret, with which anyone could sign.
func New(o Options) (*Handler, error) {
	if len(o.Secret) == 0 {
		return nil, errors.New("the webhook secret is empty; set one on the App's settings page, and put it in github.webhook_secret_file")
	}
	if o.Memory < 2*o.MaxBody {
		return nil, errors.New("the memory for deliveries must be at least twice the size of one")
	}
	return &Handler{o, newBodies(o.MaxBody, o.Memory)}, nil
}

// refusal is an error with the status to answer it.
type refusal struct {
	status  int
	message string
}

func (r refusal) Error() string { return r.message }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h.receive(w, r)
	if err == nil {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	refused := refusal{http.StatusServiceUnavailable, "the delivery could not be stored; redeliver it later"}
	errors.As(err, &refused)
	// The body may be unread, and is not worth reading.
	w.Header().Set("Connection", "close")
	http.Error(w, refused.message, refused.status)
}

var headerPattern = lazy.MustCompile(`^[A-Za-z0-9_.-]{1,100}$`)

func (h *Handler) receive(w http.ResponseWriter, r *http.Request) error {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return refusal{http.StatusMethodNotAllowed, "deliveries are sent with POST"}
	}
	if r.ContentLength > h.options.MaxBody {
		return tooLarge(h.options.MaxBody)
	}
	digits, prefixed := strings.CutPrefix(r.Header.Get("X-Hub-Signature-256"), "sha256=")
	signature, err := hex.DecodeString(digits)
	if !prefixed || err != nil || len(signature) != sha256.Size {
		return refusal{http.StatusUnauthorized, "there is no X-Hub-Signature-256; set the webhook's secret on GitHub"}
	}
	body, release, err := h.bodies.read(w, r)
	if err != nil {
		return err
	}
	defer release()
	mac := hmac.New(sha256.New, h.options.Secret)
	mac.Write(body)
	if !hmac.Equal(mac.Sum(nil), signature) {
		return refusal{http.StatusUnauthorized, "the signature is wrong; GitHub's webhook secret and github.webhook_secret_file must be the same"}
	}

	d := Delivery{GUID: r.Header.Get("X-GitHub-Delivery"), Name: r.Header.Get("X-GitHub-Event")}
	if !headerPattern().MatchString(d.GUID) || !headerPattern().MatchString(d.Name) {
		return refusal{http.StatusBadRequest, "X-GitHub-Delivery or X-GitHub-Event is missing or malformed"}
	}
	if d.Payload, err = payload(r.Header.Get("Content-Type"), body); err != nil {
		return err
	}
	if d.Event, err = Parse(d.Name, d.Payload); err != nil {
		return refusal{http.StatusBadRequest, err.Error()}
	}
	// GitHub hanging up is no reason to lose what it has sent.
	return h.options.Store(context.WithoutCancel(r.Context()), d)
}

// payload returns a copy of the JSON in body.
func payload(contentType string, body []byte) ([]byte, error) {
	switch mediaType, _, _ := mime.ParseMediaType(contentType); mediaType {
	case "application/json":
		return append([]byte(nil), body...), nil
	case "application/x-www-form-urlencoded":
		form, err := url.ParseQuery(string(body))
		if err != nil || !form.Has("payload") {
			return nil, refusal{http.StatusBadRequest, `the form has no field "payload"; if the body is JSON, send it as application/json`}
		}
		return []byte(form.Get("payload")), nil
	default:
		return nil, refusal{http.StatusUnsupportedMediaType, "send application/json or application/x-www-form-urlencoded"}
	}
}

func tooLarge(limit int64) error {
	return refusal{http.StatusRequestEntityTooLarge, fmt.Sprintf("a delivery may have %s (limits.delivery)", units.Size(limit))}
}
