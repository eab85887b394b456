package github

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestScarcestGoesByTheShareOfThePresentHour(t *testing.T) {
	h := &Holds{holds: map[int64]hold{}}
	hear := func(installation int64, left, limit int, reset time.Duration) string {
		h.observe(installation, &http.Response{StatusCode: http.StatusOK, Header: http.Header{
			"X-Ratelimit-Remaining": {fmt.Sprint(left)}, "X-Ratelimit-Limit": {fmt.Sprint(limit)}, "X-Ratelimit-Reset": {fmt.Sprint(time.Now().Add(reset).Unix())},
		}})
		return fmt.Sprint(h.Scarcest())
	}
	must.Equal(t, "before any reply", fmt.Sprint(h.Scarcest()), "0 0")
	must.Equal(t, "of an hour that is over", hear(1, 3, 5000, -time.Minute), "5000 5000")
	must.Equal(t, "a second", hear(2, 2500, 5000, time.Hour), "2500 5000")
	must.Equal(t, "more requests, but a smaller share", hear(3, 3000, 15000, time.Hour), "3000 15000")
}
