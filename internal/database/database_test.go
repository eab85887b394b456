package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"modernc.org/sqlite"
	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
)

func at(url string) config.Place { return config.Place{Database: config.Database{URL: url}} }

func connect(t *testing.T, place config.Place) *sql.DB {
	t.Helper()
	db, err := Connect(t.Context(), place)
	must.Do(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func TestPlaceholdersMeanWhatTheyDoInSQLite(t *testing.T) {
	lite := sql.OpenDB(must.Get(sqlite.NewConnector(":memory:")))
	defer lite.Close()
	db, ctx := connect(t, at(postgres.New(t))), t.Context()
	rapid.Check(t, func(t *rapid.T) {
		statement, args := `SELECT CAST(? AS TEXT)`, []any{"a"}
		for range rapid.IntRange(0, 14).Draw(t, "pieces") {
			piece := rapid.SampledFrom([]string{`?`, `?N`, `'?'`, `'it''s ?1 $1'`, `'--'`, `'/*'`, `'"'`, "'' -- ? '\n", `'' /* ? ' */`, `(SELECT 'x' AS "?")`}).Draw(t, "piece")
			number := len(args) + 1
			if piece == `?N` {
				number = rapid.IntRange(1, number).Draw(t, "number")
				piece = fmt.Sprint("?", number)
			}
			if piece[0] == '?' && number > len(args) {
				args = append(args, fmt.Sprint("<", number, ">"))
			}
			statement += ` || ` + piece
		}
		var got, want string
		if err := errors.Join(lite.QueryRowContext(ctx, statement, args...).Scan(&want), db.QueryRowContext(ctx, statement, args...).Scan(&got)); err != nil || got != want {
			t.Fatalf("%s gives %q, want %q: %v", statement, got, want, err)
		}
	})
	var has bool
	must.Do(t, db.QueryRowContext(ctx, `SELECT '{"a":1}'::jsonb ? $1`, "a").Scan(&has))
	must.Equal(t, "PostgreSQL's own operator", has, true)
}

func TestAnyStatementCanBeNumbered(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		statement := rapid.StringOf(rapid.RuneFrom([]rune("?$19'\"-/*\né"))).Draw(t, "statement")
		plain := strings.NewReplacer("?", "$", "0", "", "1", "", "2", "", "3", "", "4", "", "5", "", "6", "", "7", "", "8", "", "9", "", "-", "")
		if got := numbered(statement); plain.Replace(got) != plain.Replace(statement) {
			t.Fatalf("%q became %q", statement, got)
		}
	})
}

type (
	label string
	size  int64
)

func (size) String() string { return "1KiB" }

func TestArgumentsThatPostgreSQLWouldRefuseAreStored(t *testing.T) {
	var text, named string
	var number int64
	var bytes []byte
	must.Do(t, connect(t, at(postgres.New(t))).QueryRowContext(t.Context(), `SELECT ?::text, ?::text, ?::bigint, ?::bytea`,
		"a\x00b\xffc", label("\x00"), size(1024), []byte("\x00\xff")).Scan(&text, &named, &number, &bytes))
	must.Equal(t, "what came back", fmt.Sprintf("%v %v %v %d\n", text, named, number, bytes), "a\uFFFDb\uFFFDc \uFFFD 1024 [0 255]\n")
}

func TestThePasswordIsReadFromItsFileAndIsInNoError(t *testing.T) {
	server := postgres.NewServer(t, postgres.Options{Listen: "127.0.0.1:0", Password: "right-secret"})
	place := at(server.Database(t))
	place.PasswordFile = filepath.Join(t.TempDir(), "password")
	refused := func(place config.Place, why string) {
		t.Helper()
		_, err := Connect(t.Context(), place)
		must.Fail(t, err, why)
		_, other := OpenSession(t.Context(), place, "")
		must.Fail(t, other, why)
		must.Lack(t, fmt.Sprint(err, other), "-secret")
	}
	refused(place, "database_password_file")
	must.Do(t, os.WriteFile(place.PasswordFile, []byte("wrong-secret\n"), 0o600))
	refused(place, "password authentication failed")
	refused(at(place.URL+"&password=in-secret&connect_timeout=x&sslpasswor=typed-secret"), "does not accept this URL")

	must.Do(t, os.WriteFile(place.PasswordFile, []byte("right-secret\n"), 0o600))
	db := connect(t, place)
	var settings string
	must.Do(t, db.QueryRowContext(t.Context(), `SELECT string_agg(setting, ' ' ORDER BY name) FROM pg_settings
		WHERE name IN ('idle_in_transaction_session_timeout', 'tcp_keepalives_idle', 'tcp_user_timeout')`).Scan(&settings))
	must.Equal(t, "how soon the server drops a node that has vanished", settings, "12000 4 12000")

	server.Stop(t)
	refused(place, "cannot connect to PostgreSQL")
	server.Start(t)
	must.Eventually(t, "the pool to connect again", func() bool { return db.PingContext(t.Context()) == nil })
}

// wire relays connections to a server's socket until it is cut. Then it swallows everything, and closes nothing.
type wire struct {
	url string
	cut atomic.Bool
}

func newWire(t *testing.T, to string) *wire {
	u := must.Get(url.Parse(to))
	socket := u.Query().Get("host") + "/.s.PGSQL." + u.Query().Get("port")
	listener := must.Get(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	u.Host, u.RawQuery = listener.Addr().String(), "sslmode=disable"
	w := &wire{url: u.String()}
	var relays sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); relays.Wait() })
	relay := func(from, to net.Conn) {
		context.AfterFunc(t.Context(), func() { _ = from.Close() })
		relays.Go(func() {
			if _, _ = io.Copy(gate{to, &w.cut}, from); !w.cut.Load() {
				_ = to.Close()
			}
		})
	}
	relays.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server := must.Get(new(net.Dialer).DialContext(context.Background(), "unix", socket))
			relay(client, server)
			relay(server, client)
		}
	})
	return w
}

type gate struct {
	to  io.Writer
	cut *atomic.Bool
}

func (g gate) Write(p []byte) (int, error) {
	if g.cut.Load() {
		return len(p), nil
	}
	return g.to.Write(p)
}

func TestASessionThatIsCutOffLetsGoBeforeAnotherGetsItsLock(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for the server to drop a silent session")
	}
	direct, ctx := postgres.New(t), t.Context()
	db, w := connect(t, at(direct)), newWire(t, direct)
	far, near := must.Get(OpenSession(ctx, at(w.url), "far")), must.Get(OpenSession(ctx, at(direct), ""))
	defer far.Close()
	defer near.Close()
	held, unlock, ok, err := far.TryLock(ctx, "duty")
	must.Do(t, err)
	must.Equal(t, "locked and present", ok && must.Get(Present(ctx, db, "far")), true)
	defer unlock()

	w.cut.Store(true)
	must.Eventually(t, "the lock to pass on", func() bool {
		_, _, ok, _ := near.TryLock(ctx, "duty")
		return ok
	})
	must.Equal(t, "its last holder knew by then", errors.Is(context.Cause(held), ErrLost), true)
	must.Eventually(t, "it to be absent", func() bool { return !must.Get(Present(ctx, db, "far")) })
	w.cut.Store(false)
	must.Eventually(t, "it to come back", func() bool { return must.Get(Present(ctx, db, "far")) })
}

func TestNowFollowsTheDatabasesClock(t *testing.T) {
	s := must.Get(OpenSession(t.Context(), at(postgres.New(t)), ""))
	defer s.Close()
	for _, wrong := range []time.Duration{time.Hour, -time.Hour} {
		s.skew.Store(int64(wrong))
		must.Eventually(t, "the clock to be put right", func() bool { return time.Since(s.Now()).Abs() < time.Minute })
	}
}
