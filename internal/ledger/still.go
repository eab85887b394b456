package ledger

import "context"

// Still calls fn while no process can append to the ledger or rotate its key. It is given what a key's file holds.
func (l *Ledger) Still(ctx context.Context, fn func(key []byte) error) error {
	return l.write(ctx, func(a *appender) error {
		key, err := encodeKey(a.key)
		if err != nil {
			return err
		}
		return fn(key)
	})
}
