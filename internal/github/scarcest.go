package github

import (
	"net/http"
	"strconv"
	"time"
)

// allowance is what GitHub last said of an installation's hour.
type allowance struct {
	left, limit int
	reset       time.Time
}

func allowanceIn(header http.Header) (allowance, bool) {
	limit, _ := strconv.Atoi(header.Get("X-Ratelimit-Limit"))
	left, noLeft := strconv.Atoi(header.Get("X-Ratelimit-Remaining"))
	reset, noReset := strconv.ParseInt(header.Get("X-Ratelimit-Reset"), 10, 64)
	return allowance{left, limit, time.Unix(reset, 0)}, noLeft == nil && noReset == nil && limit > 0
}

// Scarcest returns the requests of the installation that has the smallest share of its hour left. The limit is 0 while none is known.
func (h *Holds) Scarcest() (left, limit int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, state := range h.holds {
		a := state.allowance
		if time.Now().After(a.reset) {
			a.left = a.limit
		}
		if a.limit > 0 && (limit == 0 || a.left*limit < left*a.limit) {
			left, limit = a.left, a.limit
		}
	}
	return left, limit
}
