package health

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func ask(ctx context.Context, r Readiness) string {
	w := httptest.NewRecorder()
	r.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/readyz", nil))
	return fmt.Sprint(w.Code, " ", w.Body)
}

func TestOnlyTheLogLearnsTheCause(t *testing.T) {
	var cause error
	var draining bool
	var logged []error
	r := Readiness{
		Draining: func(context.Context) bool { return draining },
		Database: Fails(func(context.Context) error { return cause }, 0, func(err error) { logged = append(logged, err) }),
	}
	must.Equal(t, "at first", ask(t.Context(), r), "200 ok\n")
	cause, draining = errors.New("dial db.example.test: refused"), true
	for range 2 {
		must.Equal(t, "then", ask(t.Context(), r), "503 draining: the daemon is stopping\ndatabase: it does not answer\n")
	}
	cause, draining = nil, false
	must.Equal(t, "at last", ask(t.Context(), r), "200 ok\n")
	must.Equal(t, "the log", fmt.Sprint(logged), "[dial db.example.test: refused <nil>]")
}

func TestCallersShareAProbeAndCannotSpoilIt(t *testing.T) {
	probes := 0
	r := Readiness{Bucket: Fails(func(ctx context.Context) error { probes++; return ctx.Err() }, time.Hour, func(error) {})}
	gone, hangUp := context.WithCancel(t.Context())
	hangUp()
	ask(gone, r)
	must.Equal(t, "the next caller", ask(t.Context(), r), "200 ok\n")
	must.Equal(t, "probes", probes, 1)
}
