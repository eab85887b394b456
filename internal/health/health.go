// Package health says whether a control node should be sent work.
package health

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// Reason is why a node is not ready. It is all that a caller learns, and anyone may call.
type Reason string

// The reasons.
const (
	Starting Reason = "starting"
	Draining Reason = "draining"
	Database Reason = "database"
	Bucket   Reason = "bucket"
	Disk     Reason = "disk"
)

// Reasons has them all.
var Reasons = []Reason{Starting, Draining, Database, Bucket, Disk}

var sentences = map[Reason]string{
	Starting: "no VM has been seen to boot yet", Draining: "the daemon is stopping",
	Database: "it does not answer", Bucket: "it does not answer", Disk: "it is too full for a job",
}

// Readiness has a test for each reason, which reports whether that holds.
type Readiness map[Reason]func(context.Context) bool

// Unready returns the reasons that hold. The tests run together, so that those that hang do not add up.
func (r Readiness) Unready(ctx context.Context) (reasons []Reason) {
	holds := make([]bool, len(Reasons))
	var tests sync.WaitGroup
	for i, reason := range Reasons {
		if test := r[reason]; test != nil {
			tests.Go(func() { holds[i] = test(ctx) })
		}
	}
	tests.Wait()
	for i, reason := range Reasons {
		if holds[i] {
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

func (r Readiness) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	reasons := r.Unready(request.Context())
	if len(reasons) == 0 {
		_, _ = io.WriteString(w, "ok\n")
		return
	}
	w.WriteHeader(http.StatusServiceUnavailable)
	for _, reason := range reasons {
		fmt.Fprintf(w, "%s: %s\n", reason, sentences[reason])
	}
}

const probeTime = 2 * time.Second

// Fails makes a test of a probe, whose answer serves all callers for a while. Strangers thus cannot multiply its cost.
// changed hears of each new failure, with the cause that callers are not told, and with nil of its end.
func Fails(probe func(context.Context) error, serves time.Duration, changed func(error)) func(context.Context) bool {
	var mu sync.Mutex
	var asked time.Time
	var failed bool
	return func(ctx context.Context) bool {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(asked) >= serves {
			// A caller that hangs up must not make the node look unready to the next.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTime)
			defer cancel()
			if err := probe(ctx); (err != nil) != failed {
				failed = !failed
				changed(err)
			}
			asked = time.Now()
		}
		return failed
	}
}
