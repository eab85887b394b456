package link

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func TestOnlyAWorkersTokenOpensTheLink(t *testing.T) {
	r := newRig(t)
	token := r.add("one", "GPU", "big")
	must.Equal(t, "the caller", fmt.Sprint(must.Get(r.who(r.client(token)))), fmt.Sprint(store.Worker{Name: "one", Labels: []string{"big", "gpu"}, Arch: runtime.GOARCH}))

	_, operators, err := access.Tokens{DB: r.DB, Ledger: acceptsAll{}}.Create(t.Context(), access.TokenSpec{Name: "one", Role: store.Operator})
	must.Do(t, err)
	for _, wrong := range []string{operators, TokenPrefix + strings.TrimPrefix(operators, access.TokenPrefix), newToken(), TokenPrefix, "one"} {
		must.Equal(t, "the answer to "+wrong, CodeOf(r.refusal(r.client(wrong))), Unknown)
	}
	for _, file := range []string{"firebreak.db", "firebreak.db-wal"} {
		must.Lack(t, string(must.Get(os.ReadFile(r.dir+"/"+file))), token[len(TokenPrefix):])
	}
}

// ask sends the head of a request, and never the body that it may announce.
func (r *rig) ask(head string) (*http.Response, *bufio.Reader) {
	dialer := tls.Dialer{Config: r.listener.Client().Transport.(*http.Transport).TLSClientConfig}
	conn := must.Get(dialer.DialContext(r.t.Context(), "tcp", r.listener.Listener.Addr().String()))
	r.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	must.Get(io.WriteString(conn, head+"\r\nHost: control\r\n\r\n"))
	from := bufio.NewReader(conn)
	return must.Get(http.ReadResponse(from, nil)), from
}

func TestAStrangerIsAnsweredFromTheHeadAlone(t *testing.T) {
	r := newRig(t)
	bearer := "\r\n" + archHeader + ": amd64\r\nAuthorization: Bearer " + r.add("one")
	for head, want := range map[string]string{
		"POST /worker/v1/events HTTP/1.1\r\nContent-Length: 1000":          "knows no worker",
		"GET /worker/v1/streams/calls HTTP/1.1\r\nUpgrade: " + upgradeTo:   "knows no worker",
		"POST /worker/v1/events HTTP/1.1\r\nContent-Length: 1000" + bearer: "not a worker's request",
		"GET /worker/v1/streams/calls HTTP/1.1" + bearer:                   "lost its Upgrade header",
		"GET /worker/v2/streams/calls HTTP/1.1" + bearer:                   "control speaks only v1",
	} {
		reply, rest := r.ask(head)
		must.Fail(t, readError(reply.Body), want)
		must.Do(t, reply.Body.Close())
		_, err := io.ReadAll(rest)
		must.Equal(t, "the connection is left open", errors.Is(err, os.ErrDeadlineExceeded), false)
	}
}

func TestRevokingEndsAWorkersStreamsAndCalls(t *testing.T) {
	r := newRig(t)
	token := r.add("one")
	one, other := r.client(token), r.client(r.add("other"))
	stream := r.open(one)
	must.Get(r.who(one))
	must.Do(t, r.Label(t.Context(), "other", []string{"new"}))
	name, _, err := r.Revoke(t.Context(), token)
	must.Equal(t, "revoked by its token", fmt.Sprint(name, err), "one<nil>")

	r.awaitEnd(stream)
	must.Eventually(t, "the refusal", func() bool {
		_, err := r.who(one)
		return CodeOf(err) == Revoked && errors.Is(err, store.ErrStale)
	})
	must.Fail(t, r.refusal(one), "the worker one has been revoked")
	must.Equal(t, "the other's labels", fmt.Sprint(must.Get(r.who(other)).Labels), "[new]")
}

func TestANewTokenEndsTheOldAndTakesNoRestart(t *testing.T) {
	r := newRig(t)
	c := r.client(r.add("one"))
	stream := r.open(c)
	token := must.Get(r.Rotate(t.Context(), "one", false))
	r.awaitEnd(stream)
	must.Equal(t, "the old token", CodeOf(r.refusal(c)), Unknown)
	must.Write(t, c.settings.TokenFile, token)
	must.Eventually(t, "a call", func() bool {
		_, err := r.who(c)
		return err == nil
	})
}

func TestWorkersOutlastTheDatabaseOnlyForAWhile(t *testing.T) {
	r := newRig(t)
	c := r.client(r.add("one"))
	stream := r.open(c)
	r.exec("ALTER TABLE workers RENAME TO away")
	must.Do(t, r.refusal(c))
	must.Fail(t, r.refusal(r.client(newToken())), "its database does not answer")
	r.roster.mu.Lock()
	r.roster.read = time.Now().Add(-rosterLife)
	r.roster.mu.Unlock()
	r.awaitEnd(stream)
}

func TestOnlyRootNeedsNoTokenAndOnlyOnTheSocket(t *testing.T) {
	r := newRig(t)
	socket := func(s *Server) config.Worker {
		dir := must.Get(os.MkdirTemp("", "link")) // a test's own folder can be too long for a socket
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		left := must.Get(ListenOnSocket(t.Context(), dir+"/s")).(*net.UnixListener)
		_, err := ListenOnSocket(t.Context(), dir+"/s")
		must.Fail(t, err, "address already in use")
		left.SetUnlinkOnClose(false)
		must.Do(t, left.Close())
		l := must.Get(ListenOnSocket(t.Context(), dir+"/s"))
		go s.ServeSocket(t.Context(), l) //nolint:errcheck // a client's error shows it
		return config.Worker{Control: []string{"unix://" + dir + "/s"}}
	}
	r.rootUID = uint32(os.Geteuid())
	ofOthers := NewServer(r.ServerOptions)
	ofOthers.rootUID, ofOthers.roster = r.rootUID+1, r.roster
	ofOthers.OnStream("greeting", func(_ store.Worker, conn net.Conn) { _ = conn.Close() })
	must.Equal(t, "another user", CodeOf(r.refusal(r.clientOf(socket(ofOthers)))), Unknown)
	must.Equal(t, "workers after that", len(must.Get(r.DB.Workers(t.Context()))), 0)

	c := r.clientOf(socket(r.Server))
	must.Equal(t, "root", must.Get(r.who(c)).Name, "local")
	must.Equal(t, "an empty token, which matches no hash", CodeOf(r.refusal(r.client(TokenPrefix))), Unknown)
	stream := r.open(c)
	_, _, err := r.Revoke(t.Context(), "local")
	must.Do(t, err)
	r.awaitEnd(stream)
	must.Equal(t, "once revoked", CodeOf(r.refusal(c)), Revoked)
	must.Equal(t, "its new token", must.Get(r.Rotate(t.Context(), "local", true)), "")
	must.Do(t, r.refusal(c))
}

func TestATokenGoesOnlyWhereTheOperatorSaid(t *testing.T) {
	r := newRig(t)
	settings := r.settings(r.add("one"))
	settings.CAFile = ""
	must.Fail(t, r.refusal(r.clientOf(settings)), "worker.ca_file")

	var reached atomic.Bool
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	defer elsewhere.Close()
	for want, handler := range map[string]http.Handler{
		"follows no redirect":     http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect),
		"status 404; check that ": http.NotFoundHandler(),
	} {
		other := httptest.NewServer(handler)
		settings.Control = []string{other.URL}
		must.Fail(t, r.refusal(r.clientOf(settings)), want)
		other.Close()
	}
	must.Equal(t, "the redirect was followed", reached.Load(), false)
}

func TestAWorkersConnectionsAndBodiesAreBounded(t *testing.T) {
	r := newRig(t)
	echo := Route[string, int]("length")
	echo.Serve(r.Server, func(_ context.Context, _ store.Worker, s string) (int, error) { return len(s), nil })
	var waiting atomic.Int64
	proceed := make(chan struct{})
	EventsRoute.Serve(r.Server, func(context.Context, store.Worker, Batch) (None, error) {
		waiting.Add(1)
		<-proceed
		return None{}, nil
	})
	c := r.client(r.add("one"))
	must.Equal(t, "the longest", must.Get(echo.Call(t.Context(), c.nodes[0], strings.Repeat("a", maxBody-2))), maxBody-2)
	_, err := echo.Call(t.Context(), c.nodes[0], strings.Repeat("a", maxBody-1))
	must.Fail(t, err, "have at most")

	large := Batch{Lease: Lease{Job: strings.Repeat("a", 4<<20)}}
	var calls sync.WaitGroup
	for i := range int64(maxUnderWay/(4<<20) - 1) {
		calls.Go(func() { _, _ = EventsRoute.Call(t.Context(), c.nodes[0], large) })
		must.Eventually(t, "a call", func() bool { return waiting.Load() > i })
	}
	_, err = EventsRoute.Call(t.Context(), c.nodes[0], large)
	close(proceed)
	calls.Wait()
	must.Fail(t, err, "too much under way")

	for range maxStreams - 1 {
		r.open(c)
	}
	must.Fail(t, r.refusal(c), "already has 16 connections")
}

func TestWhatTheOtherSideDoesNotKnowIsAnError(t *testing.T) {
	r := newRig(t)
	type newer struct{ Restriction bool }
	Route[None, newer]("newer").Serve(r.Server, func(context.Context, store.Worker, None) (newer, error) { return newer{true}, nil })
	c := r.client(r.add("one"))
	_, err := Route[None, None]("newer").Call(t.Context(), c.nodes[0], None{})
	must.Fail(t, err, "upgrade it to control's release")
	_, err = Route[newer, None]("who").Call(t.Context(), c.nodes[0], newer{})
	must.Fail(t, err, "upgrade control")
	_, err = Route[None, None]("unheard-of").Call(t.Context(), c.nodes[0], None{})
	must.Fail(t, err, "control has no such call")
	_, err = c.Dial(t.Context(), r.url, "unheard-of")
	must.Fail(t, err, "control has no such stream")
}

func TestADownloadIsWholeOrAnError(t *testing.T) {
	r := newRig(t)
	content, route := bytes.Repeat([]byte("pack"), 1<<18), Download[string]("download")
	route.Serve(r.Server, func(_ context.Context, _ store.Worker, how string, w io.Writer, abort func()) error {
		_, err := w.Write(content)
		switch how {
		case "too large":
			return fmt.Errorf("%w: by far", source.ErrTooLarge)
		case "stale":
			return store.ErrStale
		case "aborted":
			abort()
		}
		return err
	})
	r.routes.HandleFunc("POST "+prefix+"silent", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) })
	n := r.client(r.add("one")).nodes[0]
	var got bytes.Buffer
	must.Do(t, route.Call(t.Context(), n, "whole", &got))
	must.Equal(t, "the content", bytes.Equal(got.Bytes(), content), true)
	for how, want := range map[string]error{"too large": source.ErrTooLarge, "stale": store.ErrStale} {
		must.Equal(t, how, errors.Is(route.Call(t.Context(), n, how, io.Discard), want), true)
	}
	must.Equal(t, "aborted", Passing(route.Call(t.Context(), n, "aborted", io.Discard)), true)
	must.Fail(t, Download[None]("silent").Call(t.Context(), n, None{}, io.Discard), "unexpected EOF")
}

func TestAStatusIsStoredBoundedAndInert(t *testing.T) {
	r := newRig(t)
	c := r.client(r.add("one"))
	state := func() store.KnownWorker { return must.Get(r.DB.Workers(t.Context()))[0] }
	must.Equal(t, "before", StateOf(state()), Away)
	hostile := "\x1b]0;x\x07\n\x00" + strings.Repeat("\x01", 300)
	status := store.WorkerStatus{Host: hostile, Arch: hostile, Release: hostile, Backend: hostile, BackendVersion: hostile, Ready: true, Pools: make([]store.WaitingVMs, 100)}
	status.Pools[0].Image = hostile
	go c.Report(t.Context(), func() store.WorkerStatus { return status })
	must.Eventually(t, "the status", func() bool { return StateOf(state()) == Ready })
	s := state().Status
	must.Equal(t, "pools", len(s.Pools), maxPools)
	for _, word := range []string{s.Host, s.Arch, s.Release, s.Backend, s.BackendVersion, s.Pools[0].Image} {
		must.Lack(t, word, "\x1b", "\n", "\x00", "\x01")
		must.Equal(t, "bounded", len(word) <= maxWord+len("…"), true)
	}
}
