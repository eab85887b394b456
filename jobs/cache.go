package jobs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/firebreak-ci/firebreak/internal/cache"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// cacheTimeout is how long a guest has to mount its cache, or to close it.
const cacheTimeout = 5 * time.Minute

var errCacheTimeout = errors.New("the guest did not answer about its cache within " + units.Duration(cacheTimeout))

// jobCache is one job's use of its cache. The zero value is that of a job without one.
// Its methods are called in the order in which they stand here.
type jobCache struct {
	// size is that of the VM's drive, and zero if it has none.
	size  units.Size
	store cache.Store
	scope *cache.Scope
	emit  func(event.Event)
	open  guest.OpenCache
	// entry is what a save would store.
	entry cache.Entry
	// reachedInside is set by the network's events.
	reachedInside atomic.Bool

	filling sync.WaitGroup
	drive   cache.Drive
	// start is the event that says how the job begins, and from the stored cache that it begins with, if any.
	start event.Cache
	from  *cache.Entry
	// unbounded says that the drive's room could not be reserved.
	unbounded error

	mounted bool
	// closed says that the guest has left the drive clean, and free is its word on the blocks.
	closed bool
	free   []byte
}

// plan decides whether the VM gets a drive. Every job comes here, since stored caches give way to its disk as well.
func (c *jobCache) plan(ctx context.Context, host *machine.Host, spec jobfile.Spec, access machine.Access, emit func(event.Event)) {
	c.emit = emit
	terms, paths := spec.Cache, spec.Work.Cache
	if len(paths) > 0 && terms.Size > 0 && host.MakeRoom(ctx, spec.Rights.Disk+terms.Size) {
		c.size, c.scope, c.store = terms.Size, terms.Scope, machine.Caches(host.Config)
		c.open = guest.OpenCache{Paths: paths, User: spec.Work.User, Home: spec.Work.Env["HOME"]}
		c.entry.Layout = cache.Layout{Paths: paths, Size: terms.Size}
		c.entry.Mark = cache.Mark{Credentials: access.Credentials.Names(), Network: len(access.Mirrors) > 0}
		c.start = event.Cache{State: event.CacheMiss, Reason: terms.Unscoped}
		return
	}
	host.MakeRoom(ctx, spec.Rights.Disk)
	switch {
	case len(paths) == 0:
	case terms.Size == 0:
		c.say(event.CacheOff, "the operator has turned caches off (limits.cache)")
	default:
		c.say(event.CacheOff, fmt.Sprintf("the host's disk has no room for %s beside the job's own (limits.cache)", terms.Size))
	}
}

func (c *jobCache) say(state event.CacheState, reason string) {
	c.emit(event.Event{Cache: &event.Cache{State: state, Reason: reason}})
}

// watch returns a sink for the job's network that notes whether it reaches what the public cannot.
func (c *jobCache) watch(operator config.Egress, sink event.Sink) event.Sink {
	if !c.saves() {
		return sink
	}
	return func(e event.Event) error {
		if leadsInside(operator, e) {
			c.reachedInside.Store(true)
		}
		return sink(e)
	}
}

// leadsInside goes by verdicts, which are recorded before any byte passes.
func leadsInside(operator config.Egress, e event.Event) bool {
	var name string
	var port uint16
	switch {
	case e.Connection != nil && e.Connection.Verdict == event.Allowed:
		name, port = e.Connection.Host, e.Connection.Port
	case e.Request != nil && e.Request.Verdict == event.Allowed:
		name, port = e.Request.Host, e.Request.Port // the host itself follows a registry's links
	default:
		return false
	}
	host, err := policy.ParseHost(name)
	_, pinned := operator.Resolve[host]
	// An upstream proxy does its own resolving, so there is no telling where a name led.
	return err != nil || pinned || operator.Private.Names(host, port) || operator.Proxy != nil
}

func (c *jobCache) saves() bool { return c.scope != nil && c.scope.Saves }

// fill starts on the drive, which goes on while the VM is attached and gets its source.
func (c *jobCache) fill(ctx context.Context, m *machine.Machine) {
	if c.size == 0 {
		return
	}
	c.entry.Image = m.Info.Image
	c.filling.Go(func() {
		if c.drive, c.unbounded = m.CacheDrive(c.size); c.unbounded != nil {
			return
		}
		if !c.restore(ctx) {
			if err := c.drive.Format(ctx); err != nil {
				c.start = event.Cache{State: event.CacheOff, Reason: err.Error()}
			}
		}
		c.unbounded = c.drive.Reserve()
	})
}

// restore is the one place where a stored cache gets to a job. It reports whether the drive has been written to.
func (c *jobCache) restore(ctx context.Context) bool {
	if c.scope == nil {
		return false
	}
	stored, file, err := c.store.Open(c.scope.Key)
	if errors.Is(err, cache.ErrNone) {
		c.start.Reason = "none is stored for this job"
		return false
	} else if err != nil {
		c.start.Reason = "the stored one cannot be read: " + err.Error()
		return false
	}
	defer file.Close()
	if c.start.State, c.start.Reason = c.scope.Judge(stored, c.entry.Layout, c.entry.Credentials); c.start.State != event.CacheHit {
		return false
	}
	c.from, c.start.Bytes, c.start.Commit, c.start.Generation = &stored, int64(stored.Bytes), stored.Commit, stored.Generation()
	c.start.Private = stored.Private()
	c.store.Touch(stored.Key)
	if err := c.drive.Fill(file); err != nil {
		c.start = event.Cache{State: event.CacheOff, Reason: "the stored one cannot be copied: " + err.Error() + c.drop(ctx)}
	}
	return true
}

// drop removes the cache that the job started from, and says so. A job that could not replace it cannot remove it either.
func (c *jobCache) drop(ctx context.Context) (remark string) {
	if !c.saves() || c.from == nil {
		return ""
	} else if err := c.store.Drop(context.WithoutCancel(ctx), *c.from); err != nil {
		return "; it cannot be removed: " + err.Error()
	}
	return "; the next run starts afresh"
}

// mount puts the cache in place. After an error the job cannot go on.
func (c *jobCache) mount(ctx context.Context, m *machine.Machine) error {
	if c.size == 0 {
		return nil
	}
	// A guest can write to its drive whether or not that is mounted, so no step may run with one that could outgrow the host's disk.
	if c.filling.Wait(); c.unbounded != nil {
		return c.unbounded
	}
	if c.start.State == event.CacheOff {
		c.emit(event.Event{Cache: &c.start})
		return nil
	}
	patient, cancel := context.WithTimeoutCause(ctx, cacheTimeout, errCacheTimeout)
	defer cancel()
	result, err := m.OpenCache(patient, c.open)
	if err != nil && ctx.Err() == nil {
		c.say(event.CacheOff, "it does not mount: "+firstLine(err)+c.drop(ctx))
	}
	if errors.As(err, new(*machine.GuestError)) {
		return nil
	} else if err != nil {
		return err
	}
	for _, line := range result.Skipped[:min(len(result.Skipped), len(c.open.Paths))] {
		c.start.Skipped = append(c.start.Skipped, text.Line(text.Head(line, 300)))
	}
	c.mounted = true
	c.emit(event.Event{Cache: &c.start})
	return nil
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return text.Head(line, 300)
}

// close asks the guest for a drive that can be saved, or else whether the cache is why the job failed. It cannot fail the job.
func (c *jobCache) close(ctx context.Context, m *machine.Machine, outcome event.Outcome) {
	passed := outcome.Conclusion == event.Success
	if !c.mounted || (passed && !c.saves()) {
		return
	}
	patient, cancel := context.WithTimeoutCause(ctx, cacheTimeout, errCacheTimeout)
	defer cancel()
	var result guest.CacheResult
	var err error
	if passed {
		result, c.free, err = m.CloseCache(patient, c.drive)
	} else {
		result, _ = m.InspectCache(patient)
	}
	// A failing job saves nothing, so a cache that makes it fail would stay for ever.
	switch {
	case result.Damaged:
		c.say(event.CacheNotSaved, "its file system is damaged"+c.drop(ctx))
	case result.Crowded || (result.RanOut && !passed):
		c.say(event.CacheNotSaved, fmt.Sprintf("it is full or nearly so, at %s (limits.cache)%s", c.size, c.drop(ctx)))
	case err != nil:
		c.say(event.CacheNotSaved, firstLine(err))
	case passed:
		c.closed = true
	case c.saves():
		c.say(event.CacheNotSaved, "the job did not pass")
	}
}

// save stores the drive of a job that has passed. The VMM must be dead.
func (c *jobCache) save(ctx context.Context, outcome event.Outcome) {
	if !c.closed {
		return
	} else if outcome.Conclusion != event.Success || ctx.Err() != nil {
		c.say(event.CacheNotSaved, "the job was stopped")
		return
	}
	e := c.entry
	e.Key, e.Origin, e.Network = c.scope.Key, c.scope.Origin, e.Network || c.reachedInside.Load()
	if c.from != nil {
		e.Mark = e.With(c.from.Mark)
	}
	err := c.drive.Trim(c.free)
	if err == nil {
		e, err = c.store.Save(ctx, e, c.drive)
	}
	if err != nil {
		c.say(event.CacheNotSaved, firstLine(err))
		return
	}
	saved := event.Cache{State: event.CacheSaved, Bytes: int64(e.Bytes), Commit: e.Commit, Generation: e.Generation()}
	if e.Private() && e.RepositoryID != 0 {
		saved.Reason = "forks will not get it, since it was filled with credentials or from a private network"
	}
	c.emit(event.Event{Cache: &saved})
}

// release must come before the VM's folder is removed.
func (c *jobCache) release() {
	if c.filling.Wait(); c.drive.File != nil {
		_ = c.drive.Close()
	}
}
