package link

import (
	"context"
	"database/sql"
	"encoding/pem"
	"errors"
	"net"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

var whoRoute = Route[None, store.Worker]("who")

// rig is a Server behind TLS, with a route that says who has called, and a stream that stays open.
type rig struct {
	*Server
	Registry
	t        *testing.T
	dir, url string
	listener *httptest.Server
}

type acceptsAll struct{}

func (acceptsAll) Act(context.Context, ledger.Action) error { return nil }

func newRig(t *testing.T) *rig {
	t.Parallel()
	dir, log := t.TempDir(), logrus.New()
	log.SetOutput(t.Output())
	db := must.Get(store.Create(t.Context(), config.In(dir)))
	r := &rig{Server: NewServer(ServerOptions{Store: db, Log: log, Local: "local"}), Registry: Registry{DB: db, Ledger: acceptsAll{}}, t: t, dir: dir}
	whoRoute.Serve(r.Server, func(_ context.Context, who store.Worker, _ None) (store.Worker, error) { return who, nil })
	r.OnStream("greeting", func(who store.Worker, conn net.Conn) { _, _ = conn.Write([]byte(who.Name)) })
	var running sync.WaitGroup
	running.Go(func() { r.Run(t.Context()) })
	r.listener = httptest.NewTLSServer(r.Server)
	r.url = r.listener.URL
	must.Write(t, dir+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.listener.Certificate().Raw})))
	t.Cleanup(func() {
		r.listener.Close()
		running.Wait()
		must.Do(t, db.Close())
	})
	return r
}

func (r *rig) add(name string, labels ...string) string {
	return must.Get(r.Add(r.t.Context(), name, labels))
}

func (r *rig) clientOf(settings config.Worker) *Client {
	c := must.Get(NewClient(&config.Config{Worker: settings}, r.Log))
	r.t.Cleanup(c.Close)
	return c
}

func (r *rig) settings(token string) config.Worker {
	return config.Worker{Control: []string{r.url}, TokenFile: must.Write(r.t, r.t.TempDir()+"/token", token+"\n"), CAFile: r.dir + "/ca.pem"}
}

func (r *rig) client(token string) *Client { return r.clientOf(r.settings(token)) }

// refusal is why a client gets no stream.
func (r *rig) refusal(c *Client) error {
	conn, err := c.Dial(r.t.Context(), c.URLs()[0], "greeting")
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func (r *rig) who(c *Client) (store.Worker, error) {
	return whoRoute.Call(r.t.Context(), c.nodes[0], None{})
}

// open returns a stream that has been greeted.
func (r *rig) open(c *Client) net.Conn {
	conn := must.Get(c.Dial(r.t.Context(), c.URLs()[0], "greeting"))
	r.t.Cleanup(func() { _ = conn.Close() })
	must.Get(conn.Read(make([]byte, 64)))
	return conn
}

func (r *rig) awaitEnd(conn net.Conn) {
	r.t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(20 * time.Second))
	var timeout net.Error
	if _, err := conn.Read(make([]byte, 1)); err == nil || (errors.As(err, &timeout) && timeout.Timeout()) {
		r.t.Fatalf("the stream is still open: %v", err)
	}
}

func (r *rig) exec(statement string) {
	db := must.Get(sql.Open("sqlite", r.dir+"/firebreak.db"))
	must.Get(db.ExecContext(r.t.Context(), statement))
	must.Do(r.t, db.Close())
}
