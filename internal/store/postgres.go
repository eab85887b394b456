package store

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/database"
)

// openPostgres is for the daemon if upgrade is set.
func openPostgres(ctx context.Context, place config.Place, upgrade bool) (_ *Store, err error) {
	s := newStore(upgrade)
	s.postgres = true
	if s.db, err = database.Connect(ctx, place); err != nil {
		return nil, err
	}
	// Pages have a pool of their own, so that slow ones cannot keep a lease from being renewed.
	if s.reader, err = database.Connect(ctx, place); err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	name := ""
	if upgrade {
		name = nodeLock(s.node)
		s.reader.SetMaxOpenConns(2 * readers)
	} else {
		// A node has two such Stores beside its own, and two nodes are to fit PostgreSQL's default of 100 connections.
		s.db.SetMaxOpenConns(2)
		s.reader.SetMaxOpenConns(readers)
	}
	if s.session, err = database.OpenSession(ctx, place, name); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.now = s.session.Now

	background, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	s.disconnect = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		s.session.Close()
	})
	if err := s.preparePostgres(ctx, upgrade); err != nil {
		return nil, errors.Join(fmt.Errorf("open the PostgreSQL database: %w", err), s.Close())
	}
	running.Go(func() { s.tellNodes(background) })
	if upgrade {
		running.Go(func() { database.Listen(background, place, wakeChannel, s.heard, func() { s.wakeHere(allTopics) }) })
	}
	return s, nil
}

func (s *Store) preparePostgres(ctx context.Context, upgrade bool) error {
	if upgrade {
		held, unlock, err := s.waitFor(ctx, "upgrade", lockPoll)
		if err != nil {
			return err
		}
		defer unlock()
		return s.prepare(held, true)
	}
	// goose would make its own table.
	var made bool
	if err := s.db.QueryRowContext(ctx, `SELECT to_regclass('jobs') IS NOT NULL`).Scan(&made); err != nil {
		return err
	} else if !made {
		return errors.New("it is empty; start `firebreak serve` first, or give the same --config that it has")
	}
	return s.prepare(ctx, false)
}
