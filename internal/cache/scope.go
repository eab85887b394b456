package cache

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Key names one cache. The daemon's keys have a RepositoryID, and those of local runs a Checkout, so the two never meet.
type Key struct {
	RepositoryID int64  `json:"repository_id,omitempty"`
	Checkout     string `json:"checkout,omitempty"`
	// Job is the name of a job, or of one cell of its matrix.
	Job string `json:"job"`
}

const idLength = 20

// ID is how files and commands name the cache. Nothing that a user wrote is in it.
func (k Key) ID() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %q %q", k.RepositoryID, k.Checkout, k.Job))
	return hex.EncodeToString(sum[:])[:idLength]
}

func (k Key) local() bool { return k.Checkout != "" }

// Scope is the host's decision on which cache a job gets, and what it may do with it.
type Scope struct {
	Key
	Origin
	// Trusted says that the job's code is from someone with write access.
	Trusted bool
	// Saves says that the job replaces the cache if it passes.
	Saves bool
}

// Origin is the job that a cache comes from.
type Origin struct {
	Repository string `json:"repository,omitempty"`
	Commit     string `json:"commit,omitempty"`
	// Planned orders the jobs that save one cache: it is a time at which the commit was the newest.
	Planned time.Time `json:"planned_at"`
}

// Layout is what a cache's drive was made for.
type Layout struct {
	// Image is the digest of the root file system.
	Image string     `json:"image"`
	Paths []string   `json:"paths"`
	Size  units.Size `json:"drive_bytes"`
}

// Mark lists what the jobs that filled a cache could get and others cannot.
type Mark struct {
	Credentials []string `json:"credentials,omitempty"`
	// Network says that one of them had a private mirror, or reached into the operator's network.
	Network bool `json:"private_network,omitempty"`
}

// Private reports whether the cache is kept from untrusted jobs.
func (m Mark) Private() bool { return m.Network || len(m.Credentials) > 0 }

// With returns the mark of a cache that has been through both.
func (m Mark) With(other Mark) Mark {
	names := slices.Concat(m.Credentials, other.Credentials)
	slices.Sort(names)
	return Mark{slices.Compact(names), m.Network || other.Network}
}

// Judge says whether a job with this layout and these credentials starts from a stored cache, and otherwise why not.
func (s Scope) Judge(stored Entry, layout Layout, credentials []string) (state event.CacheState, reason string) {
	lacks := func(name string) bool { return !slices.Contains(credentials, name) }
	switch {
	case !s.Trusted && stored.Private():
		return event.CacheWithheld, "it was filled with credentials or from a private network, and this job's code is untrusted"
	case slices.ContainsFunc(stored.Credentials, lacks):
		return event.CacheWithheld, "it was filled with a credential that this job does not get"
	case stored.Image != layout.Image:
		return event.CacheMiss, "it was saved on another image"
	case stored.Size != layout.Size:
		return event.CacheMiss, "limits.cache has changed since it was saved"
	case s.Saves && !slices.Equal(stored.Paths, layout.Paths):
		// Nothing of a path that was taken off the list may be passed on.
		return event.CacheMiss, "the list of paths has changed since it was saved"
	default:
		return event.CacheHit, ""
	}
}
