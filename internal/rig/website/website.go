// Package website runs the real pages and API for tests, over a real store, ledger and
// index and the stand-in GitHub. There is no VM: a test adds jobs, and feeds them events.
package website

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/web"
)

// Operator and Auditor have those roles. fakegithub has a Maintainer, who can write, and a Stranger.
var (
	Operator = fakegithub.User{ID: 501, Login: "operator"}
	Auditor  = fakegithub.User{ID: 502, Login: "auditor"}
)

// Options change a Site. The zero value is a usual one.
type Options struct {
	// Config is more lines of the configuration, and Web more of its section "web", which are indented by two.
	Config, Web string
	// Server may change the HTTP server, such as its time-outs or its handler, and Pages what web.New gets.
	Server func(*http.Server)
	Pages  func(*web.Options)
}

// Site is a running server. It ends with the test.
type Site struct {
	URL     string
	Handler http.Handler
	GitHub  *fakegithub.Server
	// Public is acme/widgets, and Private is acme/vault.
	Public, Private *fakegithub.Repository
	Config          *config.Config
	DB              *store.Store
	Ledger          *ledger.Ledger
	// Writer is the ledger of the node that runs the jobs. It is Ledger, unless a test of a fleet sets another.
	Writer *ledger.Ledger
	Index  *audit.Index
	Gate   *access.Gate
	// Logged has the daemon's log.
	Logged *logtest.Hook

	t       testing.TB
	server  *httptest.Server
	ahead   atomic.Int64
	commits atomic.Int64
}

// Host is what a Site says of its host.
var Host = machine.Status{
	Name: "runner-1", Backend: "firecracker", Version: "1.13.1", Ready: true, CPUs: 16, Memory: 60 * units.GiB,
	Disk: 500 * units.GiB, DiskFree: 320 * units.GiB, Room: 310 * units.GiB,
	Pools: []machine.PoolStatus{{Shape: machine.Shape{Image: "default", CPUs: 2, Memory: 2 * units.GiB, Disk: 10 * units.GiB}, Warm: 2, Spare: 1}},
}

const databaseName = "firebreak.db"

// emptyDatabase is made once, as the migrations take most of a Site's start.
var emptyDatabase = sync.OnceValue(func() []byte {
	dir := must.Get(os.MkdirTemp("", "website"))
	defer os.RemoveAll(dir)
	_ = must.Get(store.Create(context.Background(), config.In(dir))).Close()
	return must.Get(os.ReadFile(filepath.Join(dir, databaseName)))
})

// Start starts one.
func Start(t testing.TB, o Options) *Site {
	t.Helper()
	dir, ctx := t.TempDir(), t.Context()
	s := &Site{t: t, server: httptest.NewUnstartedServer(nil), GitHub: must.Get(fakegithub.Start(dir))}
	t.Cleanup(s.GitHub.Close)
	s.URL, s.Public, s.Private = "http://"+s.server.Listener.Addr().String(), must.Get(s.GitHub.AddRepository("acme/widgets")), must.Get(s.GitHub.AddRepository("acme/vault"))
	s.Private.SetVisibility(fakegithub.Private)

	state := filepath.Join(dir, "state")
	must.Do(t, os.Mkdir(state, 0o700))
	var err error
	s.Config, err = config.Parse("firebreak.yml", dir, fmt.Appendf(nil, "state_dir: %s\npublic_url: %s\nrepositories: [\"acme/*\"]\n%s%sweb:\n  operators: [%d]\n  auditors: [%d]\n%s\n%s",
		state, s.URL, s.GitHub.Config(), s.GitHub.SignInConfig(s.URL), Operator.ID, Auditor.ID, o.Web, o.Config))
	must.Do(t, err)
	if !s.Config.Fleet() {
		must.Do(t, os.WriteFile(filepath.Join(state, databaseName), emptyDatabase(), 0o600))
	}
	s.DB = must.Get(store.Create(ctx, s.Config.Place()))
	reader := must.Get(store.Open(ctx, s.Config.Place()))
	t.Cleanup(func() { _, _ = reader.Close(), s.DB.Close() })
	s.Ledger = must.Get(ledger.Open(ctx, s.Config))
	s.Writer = s.Ledger
	t.Cleanup(func() { _ = s.Ledger.Close() })
	s.Index = must.Get(audit.Open(ctx, s.Config, s.Ledger))
	t.Cleanup(func() { _ = s.Index.Close() })
	var log *logrus.Logger
	log, s.Logged = logtest.NewNullLogger()
	s.Gate = must.Get(access.New(s.Config, reader, must.Get(github.NewApp(s.Config.GitHub, s.Config.Egress.Uplink())), s.Ledger, log))
	s.Gate.Now = func() time.Time { return time.Now().Add(time.Duration(s.ahead.Load())) }

	pages := web.Options{
		Config: s.Config, Queue: s.DB, Reader: reader, Gate: s.Gate, Ledger: s.Ledger, Index: s.Index, Log: log, Stopping: ctx.Done(),
		Publishing: time.Second, Host: func() (machine.Status, error) { return Host, nil },
	}
	if o.Pages != nil {
		o.Pages(&pages)
	}
	s.Handler = web.New(pages)
	if s.server.Config.Handler = s.Handler; o.Server != nil {
		o.Server(s.server.Config)
	}
	s.server.Start()
	t.Cleanup(func() {
		s.server.CloseClientConnections()
		s.server.Close()
	})
	return s
}

// DropConnections cuts every connection, as a network would.
func (s *Site) DropConnections() { s.server.CloseClientConnections() }

// Later moves the gate's clock on, past what it remembers of GitHub's answers.
func (s *Site) Later(d time.Duration) { s.ahead.Add(int64(d)) }

// Token returns the secret of a new API token.
func (s *Site) Token(role store.Role, repositories ...string) string {
	s.t.Helper()
	tokens := access.Tokens{DB: s.DB, Ledger: s.Ledger, Actor: "unix:root"}
	_, secret, err := tokens.Create(s.t.Context(), access.TokenSpec{Name: string(cmp.Or(role, "none")) + "-" + rand.Text()[:6], Role: role, Repositories: repositories})
	must.Do(s.t, err)
	return secret
}
