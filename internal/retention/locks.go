package retention

import (
	"context"

	"github.com/firebreak-ci/firebreak/internal/filelock"
)

type lockName string

const passLock, turnstileLock, holdsLock lockName = "pass", "turnstile", "holds"

// lock waits for one that other processes heed, and in a fleet other nodes. There it can be lost, which ends held.
func (k *Keeper) lock(ctx context.Context, name lockName) (held context.Context, unlock func(), _ error) {
	if k.config.Fleet() {
		return k.db.Lock(ctx, "retention "+string(name))
	}
	file, err := filelock.Wait(ctx, ownFile(k.config.StateDir, string(name)+".lock"), func() {})
	return ctx, func() { _ = file.Close() }, err
}

// exclusively keeps a change of holds and a removal apart. Whoever waits has the turnstile, so a long pass cannot starve them.
func (k *Keeper) exclusively(ctx context.Context, fn func(context.Context) error) error {
	_, leave, err := k.lock(ctx, turnstileLock)
	if err != nil {
		return err
	}
	held, unlock, err := k.lock(ctx, holdsLock)
	leave()
	if err != nil {
		return err
	}
	defer unlock()
	return fn(held)
}
