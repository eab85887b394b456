package database

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/firebreak-ci/firebreak/internal/config"
)

// Listen passes on the payloads that are sent to a channel, until ctx ends.
// It calls missed whenever some may not have come: on each new connection, and every few seconds, as a sender may have died.
func Listen(ctx context.Context, place config.Place, channel string, heard func(payload string), missed func()) {
	for ctx.Err() == nil {
		if conn, err := dial(ctx, place); err == nil {
			// Saying it again shows each end that the other is there.
			for listen(ctx, conn, channel) == nil {
				missed()
				if relay(ctx, conn, heard) != nil {
					break
				}
			}
			hangUp(conn)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pulse):
		}
	}
}

func listen(ctx context.Context, conn *pgx.Conn, channel string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := conn.Exec(ctx, `LISTEN `+pgx.Identifier{channel}.Sanitize())
	return err
}

func relay(ctx context.Context, conn *pgx.Conn, heard func(string)) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		notice, err := conn.WaitForNotification(ctx)
		if errors.Is(err, context.DeadlineExceeded) {
			return nil
		} else if err != nil {
			return err
		}
		heard(notice.Payload)
	}
}
