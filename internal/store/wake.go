package store

import (
	"context"
	"database/sql"

	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riversqlite"
)

// wakeUp tells the one receiver of a channel, which has room for one, to look again.
func wakeUp(waiting chan<- struct{}) {
	select {
	case waiting <- struct{}{}:
	default:
	}
}

// wakingDriver has River woken by a channel. Its own driver writes each notice to a table, and looks there every 50 ms.
// The tasks of other processes are found by River's slower poll.
type wakingDriver struct {
	riverdriver.Driver[*sql.Tx]
	added <-chan struct{}
}

func (s *Store) riverDriver() wakingDriver { return wakingDriver{riversqlite.New(s.db), s.taskAdded} }

func (wakingDriver) SupportsListenNotify() bool { return false }

func (d wakingDriver) GetListener(*riverdriver.GetListenenerParams) riverdriver.Listener {
	return listener(d.added)
}

type listener <-chan struct{}

func (l listener) WaitForNotification(ctx context.Context) (*riverdriver.Notification, error) {
	select {
	case <-l:
		return &riverdriver.Notification{Topic: "river_insert", Payload: `{"queue":"` + planQueue + `"}`}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// There is no connection to look after.

func (listener) Connect(context.Context) error          { return nil }
func (listener) Close(context.Context) error            { return nil }
func (listener) Ping(context.Context) error             { return nil }
func (listener) Listen(context.Context, string) error   { return nil }
func (listener) Unlisten(context.Context, string) error { return nil }
func (listener) Schema() string                         { return "" }
func (listener) SetAfterConnectExec(string)             {}
