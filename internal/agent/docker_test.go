package agent

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// offered listens in a folder of its own, and counts the launches.
func offered(t *testing.T, running bool, launch func(d *dockerd, log *os.File) *child) (*dockerd, *atomic.Int32) {
	dir, launches := t.TempDir(), new(atomic.Int32)
	d := &dockerd{socket: dir + "/s", log: dir + "/log", within: time.Minute, running: func() bool { return running }}
	d.launch = func(log *os.File, _ time.Time) (*child, error) {
		launches.Add(1)
		return launch(d, log), nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	must.Do(t, d.listen())
	return d, launches
}

// takeOver does with the socket what dockerd does.
func takeOver(t *testing.T, d *dockerd, handler http.HandlerFunc) *child {
	must.Do(t, os.Remove(d.socket))
	l, server := must.Get(net.ListenUnix("unix", &net.UnixAddr{Name: d.socket})), &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { _ = server.Close() })
	return &child{}
}

func dial(d *dockerd) *net.UnixConn {
	return must.Get(net.DialUnix("unix", nil, &net.UnixAddr{Name: d.socket}))
}

func ask(conn *net.UnixConn, path string) string {
	defer conn.Close()
	must.Get(fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", path))
	return string(must.Get(io.ReadAll(conn)))
}

func TestDockerdStartsOnceForItsFirstClients(t *testing.T) {
	allConnected := make(chan struct{})
	d, launches := offered(t, false, func(d *dockerd, _ *os.File) *child {
		<-allConnected
		return takeOver(t, d, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "at "+r.URL.Path) })
	})
	must.Equal(t, "launches without a client", launches.Load(), 0)
	must.Equal(t, "who may connect", must.Get(os.Stat(d.socket)).Mode().Perm(), 0o660)
	var clients sync.WaitGroup
	for _, path := range []string{"/a", "/b", "/c"} {
		conn := dial(d)
		clients.Go(func() { must.Contain(t, ask(conn, path), "200 OK", "at "+path) })
	}
	close(allConnected)
	clients.Wait()
	must.Equal(t, "launches", launches.Load(), 1)
}

func TestEveryClientLearnsWhyDockerdFailed(t *testing.T) {
	d, launches := offered(t, false, func(d *dockerd, log *os.File) *child {
		must.Get(log.WriteString(strings.Repeat("chatter\n", 9999) + "no bridge\n"))
		must.Do(t, os.Remove(d.socket))
		ended := &child{exited: make(chan struct{}), code: 7}
		close(ended.exited)
		return ended
	})
	for range 2 {
		reply := ask(dial(d), "/version")
		must.Contain(t, reply, "503", "dockerd exited with status 7", "no bridge")
		must.Equal(t, "the reply is short", len(reply) < 2048, true)
	}
	must.Equal(t, "launches", launches.Load(), 1)
}

func TestTheWaitForDockerdIsBounded(t *testing.T) {
	d, _ := offered(t, false, func(*dockerd, *os.File) *child { return &child{} })
	d.within = time.Millisecond
	must.Contain(t, fmt.Sprint(d.start()), "did not answer in time")
}

func TestAJobsOwnDockerdGetsNoRival(t *testing.T) {
	d, launches := offered(t, true, func(d *dockerd, _ *os.File) *child {
		return takeOver(t, d, func(http.ResponseWriter, *http.Request) {})
	})
	must.Contain(t, ask(dial(d), "/version"), "503", "the job's own dockerd")
	must.Equal(t, "launches", launches.Load(), 0)
}

func TestWhenAServiceIsReady(t *testing.T) {
	const checked = `"Log": [{"ExitCode": 0}, {"ExitCode": 2, "Output": "no tables\n"}]`
	var state atomic.Pointer[string]
	d, _ := offered(t, false, nil)
	takeOver(t, d, func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintf(w, `{"State": {%s}}`, *state.Load()) })
	late, cancel := context.WithCancel(t.Context())
	cancel()
	for reply, want := range map[string]string{
		`"Running": true`: "<nil>",
		`"Running": true, "Health": {"Status": "healthy"}`: "<nil>",
		`"ExitCode": 0`:                     "<nil>",
		`"ExitCode": 3`:                     "exited with status 3",
		`"Health": {"Status": "unhealthy"}`: "exited with status 0",
		`"Running": true, "Health": {"Status": "unhealthy", ` + checked + `}`: "is unhealthy; its last check exited with status 2: no tables",
		`"Running": true, "Health": {"Status": "starting"}`:                   "was not healthy within the job's time limit, and had not been checked yet",
	} {
		state.Store(&reply)
		_, err := d.awaitHealth(late, "db")
		must.Equal(t, reply, fmt.Sprint(err), want)
	}
}

func TestNothingOfAServiceBecomesAFlag(t *testing.T) {
	args := runArguments(guest.Service{
		Name: "db", Image: "pg", Env: map[string]string{"A": "--privileged $(id)"}, Command: []string{"--rm", "a b"},
		Ports: []guest.Port{{VM: 1, Container: 2}, {VM: 3, Container: 4, UDP: true}}, Health: guest.Health{Command: "--x; y", Interval: time.Second, Retries: 2},
	})
	must.Equal(t, "arguments", strings.Join(args, "|"), "run|--detach|--name=db|--network=firebreak|--env=A=--privileged $(id)|--publish=1:2|--publish=3:4/udp|"+
		"--health-cmd=--x; y|--health-interval=1s|--health-retries=2|--|pg|--rm|a b")
}

func TestACommitCannotSupplyDocker(t *testing.T) {
	a := &agent{imageEnv: map[string]string{"PATH": "/workspace/node_modules/.bin:bin::/opt/../workspace:/workspaces:/opt/bin"}}
	must.Equal(t, "the path", a.dockerPath(), "/workspaces:/opt/bin:"+defaultPath)
}
