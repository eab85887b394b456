package store

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/riverdriver/riversqlite"
)

// wakeUp tells the one receiver of a channel, which has room for one, to look again.
func wakeUp(waiting chan<- struct{}) {
	select {
	case waiting <- struct{}{}:
	default:
	}
}

// topics is a set of the things that someone may be waiting for.
type topics uint32

const (
	queueTopic topics = 1 << iota
	outboxTopic
	taskTopic
	allTopics = queueTopic | outboxTopic | taskTopic
)

const (
	wakeChannel = "firebreak"
	// wakeGap bounds the notices that a node sends, however many jobs it changes.
	wakeGap = 10 * time.Millisecond
)

// wake is wakeUp on every node.
func (s *Store) wake(t topics) {
	if s.wakeHere(t); s.postgres {
		s.untold.Or(uint32(t))
		wakeUp(s.toTell)
	}
}

func (s *Store) wakeHere(t topics) {
	for i, waiting := range [...]chan struct{}{s.queueChanged, s.outboxChanged, s.taskAdded} {
		if t&(1<<i) != 0 {
			wakeUp(waiting)
		}
	}
}

// tellNodes passes wakes on until ctx ends, and then the last. It is no part of any
// transaction, since PostgreSQL commits those that notify one at a time. Listeners make up for one that is lost.
func (s *Store) tellNodes(ctx context.Context) {
	for more := true; more; {
		select {
		case <-ctx.Done():
			more = false
		case <-s.toTell:
		}
		if t := s.untold.Swap(0); t != 0 {
			brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
			_, _ = s.db.ExecContext(brief, `SELECT pg_notify(?, ?)`, wakeChannel, fmt.Sprint(t, " ", s.node))
			cancel()
			time.Sleep(wakeGap)
		}
	}
}

func (s *Store) heard(payload string) {
	number, sender, _ := strings.Cut(payload, " ")
	if t, err := strconv.ParseUint(number, 10, 32); err == nil && sender != s.node {
		s.wakeHere(topics(t))
	}
}

// wakingDriver has River woken by a channel. Its own driver for SQLite writes each notice to a table, and looks there every 50 ms,
// and that for PostgreSQL notifies within the transaction. On SQLite, the tasks of other processes are found by River's slower poll.
type wakingDriver struct {
	riverdriver.Driver[*sql.Tx]
	added <-chan struct{}
}

func (s *Store) plainDriver() riverdriver.Driver[*sql.Tx] {
	if s.postgres {
		return riverdatabasesql.New(s.db)
	}
	return riversqlite.New(s.db)
}

func (s *Store) riverDriver() wakingDriver { return wakingDriver{s.plainDriver(), s.taskAdded} }

func (wakingDriver) SupportsListener() bool { return true }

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
