package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	dockerSocket = "/var/run/docker.sock"
	dockerLog    = scriptDir + "/dockerd.log"
	// dockerOnDemand is the file by which an image asks for its Docker to be started. In any other, jobs expect to start it themselves.
	dockerOnDemand = "/etc/firebreak-starts-docker"
	// dockerd uses a containerd that it finds here. The settings leave out Kubernetes's part, as dockerd's own do.
	containerdSocket   = "/run/containerd/containerd.sock"
	containerdConfig   = scriptDir + "/containerd.toml"
	containerdSettings = "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']\n"
	// dockerStartTime leaves room for software emulation on a busy host.
	dockerStartTime = 5 * time.Minute
	dockerPoll      = 100 * time.Millisecond
	// maxDockerReply is far above what dockerd says of one container.
	maxDockerReply = 4 << 20
)

// dockerd starts an image's Docker when its first client comes, so that other jobs pay nothing for it.
//
// Until then the agent listens at Docker's address. dockerd puts its own socket there as it starts, whoever starts it,
// and the agent relays only the clients that came before that.
type dockerd struct {
	socket, log string
	launch      func(log *os.File, deadline time.Time) (*child, error)
	// running reports whether there is a dockerd.
	running func() bool
	within  time.Duration

	mu      sync.Mutex
	standIn os.FileInfo
	tried   bool
	failure error
}

var errOwnDockerd = errors.New("the job's own dockerd does not listen here yet")

// offerDocker leaves a.docker nil for an image that has no dockerd, or no place for its socket.
func (a *agent) offerDocker() {
	if _, err := lookPath("dockerd", a.dockerPath()); err != nil || a.docker != nil {
		return
	}
	d := &dockerd{socket: dockerSocket, log: dockerLog, running: dockerdRuns, within: dockerStartTime, launch: a.launchDockerd}
	if os.MkdirAll(filepath.Dir(dockerSocket), 0o755) == nil && d.listen() == nil {
		a.docker = d
	}
}

// launchDockerd starts containerd first, as an init system would. Left to itself, dockerd gives it 15 s, which a busy host can miss.
func (a *agent) launchDockerd(log *os.File, deadline time.Time) (*child, error) {
	var job system
	if _, err := lookPath("containerd", a.dockerPath()); err == nil && !job.has(containerdSocket) {
		if err := job.write(containerdConfig, containerdSettings); err != nil {
			return nil, err
		}
		process, err := a.startInImage([]string{"containerd", "--config", containerdConfig}, log)
		if err == nil {
			err = process.await(deadline, func() bool { return job.has(containerdSocket) })
		}
		if err != nil {
			return nil, fmt.Errorf("containerd %w", err)
		}
	}
	return a.startInImage([]string{"dockerd"}, log)
}

// dockerPath leaves out where a commit can put programs, since services start before any step has cut the network.
func (a *agent) dockerPath() string {
	return strings.Join(slices.DeleteFunc(filepath.SplitList(a.imagePath()), func(dir string) bool {
		return !filepath.IsAbs(dir) || strings.HasPrefix(filepath.Clean(dir)+"/", guest.Workspace+"/")
	}), ":")
}

// startInImage starts one of the image's programs as root, with nothing of a step's.
func (a *agent) startInImage(argv []string, output *os.File) (*child, error) {
	path, err := lookPath(argv[0], a.dockerPath())
	if err != nil {
		return nil, err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	env := []string{"PATH=" + a.dockerPath(), "HOME=/root"}
	for name, value := range a.imageEnv {
		if name != "PATH" && name != "HOME" {
			env = append(env, name+"="+value)
		}
	}
	files := []uintptr{null.Fd(), output.Fd(), output.Fd()}
	return a.children.start(path, argv, &syscall.ProcAttr{Dir: "/", Env: env, Files: files, Sys: &syscall.SysProcAttr{Setsid: true}})
}

func dockerdRuns() bool {
	names, _ := filepath.Glob("/proc/[0-9]*/comm")
	return slices.ContainsFunc(names, func(path string) bool {
		name, _ := os.ReadFile(path)
		return string(name) == "dockerd\n"
	})
}

// listen admits those whom dockerd would: root, and the group "docker".
func (d *dockerd) listen() error {
	_ = os.Remove(d.socket)
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: d.socket})
	if err != nil {
		return err
	}
	if gid, found := findGroup("docker"); found {
		_ = os.Chown(d.socket, 0, int(gid))
	}
	if d.standIn, err = os.Stat(d.socket); err != nil {
		return errors.Join(err, l.Close())
	}
	go func() {
		for {
			client, err := l.AcceptUnix()
			if err != nil {
				return
			}
			go d.serve(client)
		}
	}()
	return os.Chmod(d.socket, 0o660)
}

func (d *dockerd) serve(client *net.UnixConn) {
	defer client.Close()
	var server *net.UnixConn
	err := d.start()
	if err == nil {
		server, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: d.socket})
	}
	if err != nil {
		// Docker's clients show the text of such a reply, but not if it comes before their request.
		_, _ = client.Read(make([]byte, 4096))
		_, _ = fmt.Fprintf(client, "HTTP/1.0 503 Service Unavailable\r\nContent-Type: text/plain\r\n\r\nfirebreak: %v\n", err)
		_ = client.CloseWrite()
		_, _ = io.Copy(io.Discard, client)
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.CloseWrite()
	}()
	_, _ = io.Copy(client, server)
}

// start returns once dockerd answers. It makes one attempt, and none while the job has a dockerd of its own.
func (d *dockerd) start() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.replaced():
		return nil
	case d.tried:
		return d.failure
	case d.running():
		return errOwnDockerd
	}
	d.tried = true
	if err := d.launchAndWait(); err != nil {
		log := text.Tail(strings.TrimSpace(system{}.read(d.log)), 1500)
		d.failure = fmt.Errorf("dockerd %w. Its log, %s, ends:\n%s", err, d.log, log)
		if !d.running() {
			_ = d.listen() // so that later clients learn why
		}
	}
	return d.failure
}

// replaced reports whether a dockerd has taken the address over.
func (d *dockerd) replaced() bool {
	now, err := os.Stat(d.socket)
	return err == nil && !os.SameFile(now, d.standIn)
}

func (d *dockerd) launchAndWait() error {
	log, err := os.Create(d.log)
	if err != nil {
		return fmt.Errorf("has no place for its log: %w", err)
	}
	defer log.Close()
	deadline := time.Now().Add(d.within)
	process, err := d.launch(log, deadline)
	if err != nil {
		return fmt.Errorf("cannot start: %w", err)
	}
	return process.await(deadline, func() bool {
		if !d.replaced() {
			return false
		}
		_, err := d.get("/_ping", deadline)
		return err == nil
	})
}

// await waits for a server to be ready.
func (c *child) await(deadline time.Time, ready func() bool) error {
	for !ready() {
		select {
		case <-c.exited:
			return fmt.Errorf("exited with status %d", c.code)
		case <-time.After(dockerPoll):
		}
		if time.Now().After(deadline) {
			return errors.New("did not answer in time")
		}
	}
	return nil
}

// get asks dockerd's API. net/http would add megabytes to what every VM loads as it boots.
func (d *dockerd) get(path string, deadline time.Time) ([]byte, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: d.socket})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(deadline)
	if _, err := fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", path); err != nil {
		return nil, err
	}
	reply, err := io.ReadAll(io.LimitReader(conn, maxDockerReply))
	if err != nil {
		return nil, err
	}
	head, body, _ := bytes.Cut(reply, []byte("\r\n\r\n"))
	if _, status, _ := bytes.Cut(head, []byte(" ")); !bytes.HasPrefix(status, []byte("200")) {
		return nil, fmt.Errorf("dockerd answered %.200q", body)
	}
	return body, nil
}
