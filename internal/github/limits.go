package github

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// RateLimited says how long GitHub wants to be left alone.
type RateLimited struct{ Wait time.Duration }

func (r RateLimited) Error() string {
	return fmt.Sprintf("GitHub's rate limit holds for another %s", r.Wait.Round(time.Second))
}

// theApp stands for the App itself among installations. It has rate limits of its own.
const theApp = 0

// Holds keeps every caller from sending for an installation that GitHub has told to wait. Pressing on risks a ban.
type Holds struct {
	// Began, if set before the first request, hears of each hold so that it can outlast the process.
	Began func(installation int64, until time.Time)

	mu    sync.Mutex
	holds map[int64]hold
}

type hold struct {
	until time.Time
	// strikes counts the refusals in a row that named no time.
	strikes int
	// scarceUntil is the end of an hour of which less than a fifth is left.
	scarceUntil time.Time
	allowance   allowance
}

// Restore puts back a hold that Began heard of.
func (h *Holds) Restore(installation int64, until time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.holds[installation] = hold{until: until}
}

// Left returns how long an installation must still wait.
func (h *Holds) Left(installation int64) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return max(time.Until(h.holds[installation].until), 0)
}

// spare refuses a request that can be done without, while the rest of the limit is better kept for starting jobs and reporting them.
func (h *Holds) spare(installation int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if wait := time.Until(h.holds[installation].scarceUntil); wait > 0 {
		return fmt.Errorf("less than a fifth of the hour's requests is left, and is kept for jobs: %w", RateLimited{min(wait, time.Hour)})
	}
	return nil
}

// observe learns from a reply, and reports whether that was a refusal for a rate limit.
func (h *Holds) observe(installation int64, resp *http.Response) (refused bool) {
	wait, refused := rateLimit(resp)
	h.mu.Lock()
	state := h.holds[installation]
	if !refused {
		state.strikes = 0
	} else if wait == 0 {
		wait = time.Minute << min(state.strikes, 6)
		state.strikes++
	}
	if a, told := allowanceIn(resp.Header); told {
		if state.allowance = a; a.left < a.limit/5 {
			state.scarceUntil = a.reset
		}
	}
	until := time.Now().Add(min(wait, time.Hour))
	longer := wait > 0 && until.After(state.until)
	if longer {
		state.until = until
	}
	h.holds[installation] = state
	h.mu.Unlock()
	if longer && h.Began != nil {
		h.Began(installation, until)
	}
	return refused
}

// rateLimit recognises both kinds of limit. Either may come as 403 or 429, and a secondary one may name no wait.
// A reply that spent the last of the primary limit has a wait, and is no refusal.
func rateLimit(resp *http.Response) (wait time.Duration, refused bool) {
	if reset, err := strconv.ParseInt(resp.Header.Get("X-Ratelimit-Reset"), 10, 64); err == nil && resp.Header.Get("X-Ratelimit-Remaining") == "0" {
		wait = max(time.Until(time.Unix(reset, 0)), time.Second)
	}
	if resp.StatusCode != http.StatusForbidden && resp.StatusCode != http.StatusTooManyRequests {
		return wait, false
	}
	if seconds, err := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 32); err == nil {
		return max(time.Duration(seconds)*time.Second, time.Second), true
	}
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	_ = resp.Body.Close()
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return wait, wait > 0 || resp.StatusCode == http.StatusTooManyRequests || bytes.Contains(body, []byte("secondary rate limit"))
}
