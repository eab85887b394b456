package fakegithub

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// firstAttemptID is as large as GitHub's, which a float64 cannot hold exactly.
const firstAttemptID = 3_800_000_000_000_000_001

// attempt is a row of the App's list of deliveries.
type attempt struct {
	ID          int64     `json:"id"`
	GUID        string    `json:"guid"`
	Event       string    `json:"event"`
	Action      string    `json:"action"`
	DeliveredAt time.Time `json:"delivered_at"`
	Redelivery  bool      `json:"redelivery"`
	Status      string    `json:"status"`
	StatusCode  int       `json:"status_code"`
	payload     []byte
}

// Sign returns the X-Hub-Signature-256 of a body.
func Sign(body []byte) string {
	mac := hmac.New(sha256.New, []byte(WebhookSecret))
	mac.Write(body)
	return "sha256=" + hex.EncodeToString(mac.Sum(nil))
}

// Deliver sends a signed event under a fresh GUID, and keeps no record of it. Any answer but a 2xx is an error.
func Deliver(ctx context.Context, url, event string, payload []byte) error {
	return newAttempt(event, payload).post(ctx, url)
}

func newAttempt(event string, payload []byte) *attempt {
	return &attempt{GUID: rand.Text(), Event: event, Status: "timed out", payload: payload}
}

var sender = &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: 100}}

func (a *attempt) post(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(a.payload))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-GitHub-Event", a.Event)
	request.Header.Set("X-GitHub-Delivery", a.GUID)
	request.Header.Set("X-Hub-Signature-256", Sign(a.payload))
	resp, err := sender.Do(request)
	if err != nil {
		a.Status, a.StatusCode = "failed to connect to host", 0
		return err
	}
	defer resp.Body.Close()
	a.Status, a.StatusCode = "OK", resp.StatusCode
	if answer, _ := io.ReadAll(resp.Body); resp.StatusCode/100 != 2 {
		a.Status = fmt.Sprint("Invalid HTTP Response: ", resp.StatusCode)
		return fmt.Errorf("the delivery was answered with %s: %s", resp.Status, answer)
	}
	return nil
}

// SetHook sets the App's webhook URL.
func (s *Server) SetHook(url string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = url
}

// Send delivers an event to the App's webhook, and lists the attempt, whether or not it failed.
func (s *Server) Send(event string, payload []byte) error { return s.send(newAttempt(event, payload)) }

// Lose lists an attempt that never arrived.
func (s *Server) Lose(event string, payload []byte) { s.list(newAttempt(event, payload)) }

// Age moves every attempt so far into the past.
func (s *Server) Age(by time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.attempts {
		a.DeliveredAt = a.DeliveredAt.Add(-by)
	}
}

func (s *Server) send(a *attempt) error {
	s.mu.Lock()
	url := s.hook
	s.mu.Unlock()
	defer s.list(a)
	return a.post(context.Background(), url)
}

func (s *Server) list(a *attempt) {
	var payload struct{ Action string }
	_ = json.Unmarshal(a.payload, &payload)
	s.mu.Lock()
	defer s.mu.Unlock()
	a.ID, a.Action, a.DeliveredAt = firstAttemptID+int64(len(s.attempts)), payload.Action, time.Now().UTC().Truncate(time.Second)
	s.attempts = append(s.attempts, a)
}

// Missed counts the events that have been attempted and have never arrived.
func (s *Server) Missed() (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	arrived := map[string]bool{}
	for _, a := range s.attempts {
		arrived[a.GUID] = arrived[a.GUID] || a.StatusCode/100 == 2
	}
	for _, ok := range arrived {
		if !ok {
			count++
		}
	}
	return count
}

// listDeliveries pages by a cursor, which here is the number of attempts that are older.
func (s *Server) listDeliveries(w http.ResponseWriter, r *http.Request) {
	s.api(func(r *http.Request, _ []byte) (int, json.RawMessage, error) {
		end, _ := strconv.Atoi(cmp.Or(r.FormValue("cursor"), strconv.Itoa(len(s.attempts))))
		size, _ := strconv.Atoi(cmp.Or(r.FormValue("per_page"), "30"))
		start := max(end-min(size, 100), 0)
		if start > 0 {
			w.Header().Set("Link", fmt.Sprintf(`<%s%s/app/hook/deliveries?per_page=%d&cursor=%d>; rel="next"`, s.URL, apiPrefix, size, start))
		}
		page := append([]*attempt{}, s.attempts[start:end]...)
		slices.Reverse(page)
		return http.StatusOK, s.spec.complete(r, encode(page)), s.checkJWT(r)
	})(w, r)
}

func (s *Server) redeliver(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	if err := s.checkJWT(r); err != nil {
		return 0, nil, err
	}
	id, _ := strconv.ParseInt(r.PathValue("delivery_id"), 10, 64)
	if id < firstAttemptID || id >= firstAttemptID+int64(len(s.attempts)) {
		return 0, nil, refusal{http.StatusNotFound, "no such delivery"}
	}
	again := *s.attempts[id-firstAttemptID]
	if again.Redelivery = true; time.Since(again.DeliveredAt) > 3*24*time.Hour {
		return 0, nil, withdrawn{refusal{http.StatusUnprocessableEntity, "the delivery is too old"}}
	}
	s.sending.Go(func() { _ = s.send(&again) })
	return http.StatusAccepted, json.RawMessage("{}"), nil
}
