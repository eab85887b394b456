package metrics

import "net/http"

type deliveryResult string

const (
	stored       deliveryResult = "stored"
	unauthorized deliveryResult = "unauthorized"
	tooLarge     deliveryResult = "too_large"
	malformed    deliveryResult = "malformed"
	unavailable  deliveryResult = "unavailable"
)

var deliveryResults = []deliveryResult{stored, unauthorized, tooLarge, malformed, unavailable}

func resultOf(status int) deliveryResult {
	switch {
	case status < http.StatusMultipleChoices:
		return stored
	case status == http.StatusUnauthorized:
		return unauthorized
	case status == http.StatusRequestEntityTooLarge:
		return tooLarge
	case status < http.StatusInternalServerError:
		return malformed
	default:
		return unavailable
	}
}

// Deliveries counts the webhook's answers.
func (m *Metrics) Deliveries(hook http.Handler) http.Handler {
	if m == nil {
		return hook
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { hook.ServeHTTP(answer{w, m}, r) })
}

type answer struct {
	http.ResponseWriter
	metrics *Metrics
}

func (a answer) WriteHeader(status int) {
	a.metrics.deliveries.WithLabelValues(string(resultOf(status))).Inc()
	a.ResponseWriter.WriteHeader(status)
}

// Unwrap lets the webhook set its deadlines.
func (a answer) Unwrap() http.ResponseWriter { return a.ResponseWriter }
