package egress

import (
	"fmt"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Cap is a number of bytes, with the key that sets it.
type Cap struct {
	Bytes   units.Size
	Setting string
}

// uploads counts what a job sends, over all its connections.
type uploads struct {
	mu           sync.Mutex
	job, perHost Cap
	total        units.Size
	sent         map[policy.Host]units.Size
}

func newUploads(l Limits) *uploads {
	return &uploads{job: l.Upload, perHost: l.UploadPerHost, sent: map[policy.Host]units.Size{}}
}

// take returns how many of n bytes may go to host, and the cap that stops the rest.
func (u *uploads) take(host policy.Host, n int) (allowed int, stop Cap) {
	u.mu.Lock()
	defer u.mu.Unlock()
	left, stop := u.left(host)
	taken := min(units.Size(n), left)
	u.total, u.sent[host] = u.total+taken, u.sent[host]+taken
	return int(taken), stop
}

func (u *uploads) left(host policy.Host) (units.Size, Cap) {
	forJob, forHost := u.job.Bytes-u.total, u.perHost.Bytes-u.sent[host]
	if forJob <= forHost {
		return forJob, u.job
	}
	return forHost, u.perHost
}

func (u *uploads) spent(host policy.Host) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	left, _ := u.left(host)
	return left <= 0
}

// spend returns how many of n bytes may go to host, and a refusal if that is not all.
func (g *Gateway) spend(host policy.Host, n int) (int, error) {
	allowed, stop := g.uploadsOf(host).take(host, n)
	if allowed == n {
		return n, nil
	}
	whom := "to " + host.String()
	if stop == g.Limits.Upload {
		whom = "in all"
	}
	g.reportLimit(stop.Setting, fmt.Sprintf("the job sent %s %s, and the rest was refused", stop.Bytes, whom))
	return allowed, &refusal{reason: event.ReasonUpload}
}
