package config

import (
	"cmp"
	"errors"
	"reflect"
	"sync/atomic"
)

// AllowReloads must be called before the configuration is shared, if a Change is to be applied.
func (c *Config) AllowReloads() { c.reloaded = &atomic.Pointer[Config]{} }

// Now returns the configuration with the policy that is in force. Whoever reads a key that takePolicy sets goes through it.
func (c *Config) Now() *Config {
	if c.reloaded != nil {
		if now := c.reloaded.Load(); now != nil {
			return now
		}
	}
	return c
}

// Change is a new policy that has been checked.
type Change struct {
	to *Config
	// NeedsRestart says that the file also changes keys that are no part of it.
	NeedsRestart bool
}

// Prepare checks next's policy, and changes nothing.
func (c *Config) Prepare(next *Config, roles Roles) (Change, error) {
	to := *c
	to.takePolicy(next)
	if roles.Control {
		// The first is what a restart would say, and the others see the pools that are running.
		if err := cmp.Or(next.CheckServe(), to.CheckPools(), to.checkPoolCredentials()); err != nil {
			return Change{}, err
		}
	}
	asRead := to
	asRead.reloaded = nil
	return Change{&to, !reflect.DeepEqual(&asRead, next)}, nil
}

// Apply puts all of the policy in force at once.
func (c Change) Apply() { c.to.reloaded.Store(c.to) }

// takePolicy leaves out where names lead (egress.resolve, private and proxy, and registries):
// whether a running job's page is public, and a pool private, was decided by those.
func (c *Config) takePolicy(from *Config) {
	c.Digest = from.Digest
	c.Repositories, c.Approval, c.Credentials = from.Repositories, from.Approval, from.Credentials
	c.Egress.Ceiling, c.Images.Allow = from.Egress.Ceiling, from.Images.Allow
	c.Jobs.Defaults, c.Jobs.Ceiling = from.Jobs.Defaults, from.Jobs.Ceiling
	c.Limits.QueuedPerRepository, c.Limits.QueuedPerAuthor = from.Limits.QueuedPerRepository, from.Limits.QueuedPerAuthor
	c.Web.Public, c.Web.Operators, c.Web.Auditors = from.Web.Public, from.Web.Operators, from.Web.Auditors
	c.Sandbox = from.Sandbox // which no daemon reads
}

func (c *Config) checkPoolCredentials() error {
	for _, pool := range c.Actions.Pools {
		for _, name := range pool.Credentials {
			if _, err := c.Credentials.named(name); err != nil {
				return errors.New("the running pool " + pool.Name + " has the credential " + name + ", which the file no longer defines; restart to change a pool")
			}
		}
	}
	return nil
}
