package ledger

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/database"
)

const (
	// fleetFormat is the version of fleetSchema.
	fleetFormat = 1
	fleetSchema = `
		-- Its one row is the write lock.
		CREATE TABLE @state (
			one        BOOLEAN PRIMARY KEY DEFAULT true CHECK (one),
			format     INTEGER NOT NULL,
			-- The origin of the single host's ledger that this one continues, and whether that is still being copied.
			moved_from TEXT    NOT NULL DEFAULT '',
			moving     BOOLEAN NOT NULL DEFAULT false
		);
		CREATE TABLE @entries (position BIGINT PRIMARY KEY, leaf BYTEA NOT NULL, job TEXT COLLATE "C", attempt BIGINT);
		CREATE INDEX @entries_by_record ON @entries (job, attempt) WHERE job IS NOT NULL;
		CREATE TABLE @hashes (position BIGINT PRIMARY KEY, hash BYTEA NOT NULL);
		CREATE TABLE @keys (
			number     BIGINT PRIMARY KEY,
			public     TEXT   NOT NULL,
			created    BIGINT NOT NULL,
			checkpoint TEXT   NOT NULL,
			-- Encrypted, and NULL once the key is retired.
			private    BYTEA
		);`

	// creationLock is the advisory lock of whoever looks for the tables in order to make them: "fbledger".
	creationLock = 0x66626c6564676572
)

// fleetState is the row of that name.
type fleetState struct {
	format    int
	movedFrom string
	moving    bool
}

// state names no column but the format, since a newer one may have others.
func (t tables) state(lock string) (s fleetState, err error) {
	err = t.row(`SELECT format, coalesce(to_jsonb(s) ->> 'moved_from', ''), coalesce(to_jsonb(s) ->> 'moving', '') = 'true' FROM @state s `+lock).Scan(&s.format, &s.movedFrom, &s.moving)
	if errors.Is(err, sql.ErrNoRows) {
		return s, damaged("the table ledger_state is empty; restore the database from a backup")
	} else if err == nil && s.format > fleetFormat {
		err = fmt.Errorf("the ledger in the database has format %d, and this Firebreak knows up to %d; run the newer version", s.format, fleetFormat)
	}
	return s, err
}

func (t tables) usable(lock string) error {
	s, err := t.state(lock)
	if err == nil && s.moving {
		return errors.New("a single host is being moved into this fleet, and that has not ended; wait for `firebreak fleet move`, or run it again")
	}
	return err
}

// lockFleet takes the write lock until the transaction ends.
func (t tables) lockFleet() error { return t.usable(`FOR UPDATE`) }

func (t tables) has(table string) (has bool, err error) {
	err = t.row(`SELECT to_regclass(?) IS NOT NULL`, t.named(table)).Scan(&has)
	return has, err
}

// hasRow reports whether one of the store's tables is there, and has such a row.
func (t tables) hasRow(table, where string) (has bool, err error) {
	if has, err = t.has(table); has {
		err = t.row(`SELECT EXISTS (SELECT 1 FROM ` + table + ` WHERE ` + where + `)`).Scan(&has)
	}
	return has, err
}

func (l *Ledger) connect(ctx context.Context, c *config.Config) error {
	writes, err := database.Connect(ctx, c.Place())
	if err != nil {
		return err
	}
	reads, err := database.Connect(ctx, c.Place())
	if err != nil {
		return errors.Join(err, writes.Close())
	}
	l.ring = keyRows{c.Audit}
	l.use(writes, reads, true)
	return nil
}

func (l *Ledger) disconnect() error { return errors.Join(l.reader.Close(), l.db.Close()) }

// ifAbsent calls create if the database has no ledger, and otherwise found. Of two nodes, only one finds it absent.
func (l *Ledger) ifAbsent(ctx context.Context, create, found func(tables) error) error {
	return transact(ctx, l.db, func(t tables) error {
		if err := t.exec(`SELECT pg_advisory_xact_lock(?)`, int64(creationLock)); err != nil {
			return err
		}
		// A query sees what was committed during the wait, which to_regclass need not.
		var there bool
		err := t.row(`SELECT EXISTS (SELECT 1 FROM pg_tables WHERE tablename = '@state' AND schemaname = ANY (current_schemas(false)))`).Scan(&there)
		if err != nil {
			return err
		} else if there {
			return found(t)
		}
		if err := t.exec(fleetSchema); err != nil {
			return err
		}
		if err := t.exec(`INSERT INTO @state (format) VALUES (?)`, fleetFormat); err != nil {
			return err
		}
		return create(t)
	})
}

func (l *Ledger) openFleet(ctx context.Context, c *config.Config) error {
	if err := l.connect(ctx, c); err != nil {
		return err
	}
	if err := l.ifAbsent(ctx, l.beginFleet, func(t tables) error { return t.usable("") }); err != nil {
		return errors.Join(err, l.disconnect())
	}
	return nil
}

// beginFleet makes the first key, unless something shows that there is a ledger to continue.
func (l *Ledger) beginFleet(t tables) error {
	if existsIn(l.stateDir) {
		return fmt.Errorf("the database has no ledger, and %s has a single host's; bring it along with `firebreak fleet move`, or give this node another state_dir to begin a new one", l.stateDir)
	}
	if sealed, err := t.hasRow("attempts", "seal != ''"); err != nil {
		return err
	} else if sealed {
		return errors.New("the database has sealed records and no ledger; restore all its tables from a backup")
	}
	return l.addFirstKey(t)
}

func existsInFleet(c *config.Config) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	db, err := database.Connect(ctx, c.Place())
	if err != nil {
		return true
	}
	defer db.Close()
	there := true
	err = transact(ctx, pool{DB: db, fleet: true}, func(t tables) (err error) {
		there, err = t.has("@state")
		return err
	})
	return there || err != nil
}

// sendToFleet inserts all in one round trip.
func (t tables) sendToFleet(r rows) error {
	jobs, attempts := make([]*string, len(r.jobs)), make([]*int, len(r.jobs))
	for i := range r.jobs {
		if r.jobs[i].Valid {
			jobs[i], attempts[i] = &r.jobs[i].V, &r.attempts[i].V
		}
	}
	return t.exec(`WITH hashes AS (INSERT INTO @hashes SELECT * FROM unnest(?::bigint[], ?::bytea[]))
		INSERT INTO @entries SELECT * FROM unnest(?::bigint[], ?::bytea[], ?::text[], ?::bigint[])`,
		r.hashPositions, r.hashes, r.positions, r.leaves, jobs, attempts)
}
