// Package postgres gives tests databases on a real PostgreSQL, which it starts.
package postgres

import (
	"context"
	"crypto/rand"
	"net"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// role owns the databases, and has no other right.
const role = "firebreak"

var shared = sync.OnceValues(func() (*Server, error) { return newServer(Options{}) })

// New returns the URL of an empty database, on a server that the tests of this process share.
func New(t testing.TB) string {
	t.Helper()
	s, err := shared()
	must.Do(t, err)
	name := s.create(t)
	t.Cleanup(func() { must.Do(t, s.administer(`DROP DATABASE `+name+` WITH (FORCE)`)) })
	return s.socketURL(role, name)
}

// Database returns the URL of an empty database. It is one for TCP if the server listens there.
func (s *Server) Database(t testing.TB) string {
	t.Helper()
	name := s.create(t)
	if s.host == "" {
		return s.socketURL(role, name)
	}
	return "postgres://" + role + "@" + net.JoinHostPort(s.host, s.port) + "/" + name + "?sslmode=disable"
}

func (s *Server) create(t testing.TB) string {
	t.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	must.Do(t, s.administer(`CREATE DATABASE `+name+` OWNER `+role))
	return name
}

func (s *Server) socketURL(user, name string) string {
	return "postgres://" + user + "@/" + name + "?" + url.Values{"host": {s.dir}, "port": {s.port}}.Encode()
}

func (s *Server) administer(statement string) error {
	ctx := context.Background()
	conn, err := pgconn.Connect(ctx, s.socketURL("postgres", "postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, statement).Close()
}
