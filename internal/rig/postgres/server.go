package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// nobody runs the server when the tests are root's, which PostgreSQL refuses to be.
const nobody = 65534

// Options describe a server. The zero value has only a unix socket, which is reached from every network namespace.
type Options struct {
	// Listen is an IP address and a port for TCP. Port 0 stands for a free one.
	Listen string
	// Password, if set, is asked of Firebreak's role. No URL has it.
	Password string
	// Durable has commits wait for the disk, as in production.
	Durable bool
}

// Server is a PostgreSQL of a test's own. It ends with the test's process, however that ends.
type Server struct {
	bin, dir, host, port string
	// janitor stops the server and removes its files once alive is closed.
	janitor *exec.Cmd
	alive   io.Closer
}

// NewServer starts one for the length of a test.
func NewServer(t testing.TB, o Options) *Server {
	t.Helper()
	s, err := newServer(o)
	must.Do(t, err)
	t.Cleanup(s.remove)
	return s
}

func newServer(o Options) (_ *Server, err error) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if onPath, err := exec.LookPath("initdb"); err == nil && len(found) == 0 {
		found = []string{onPath}
	}
	if len(found) == 0 {
		return nil, errors.New("PostgreSQL is not installed; run `scripts/install-packages.sh test`")
	}
	s := &Server{bin: filepath.Dir(found[len(found)-1]), port: "5432"}
	// Not TMPDIR, which may be closed to the server's user, or too long for a socket.
	if s.dir, err = os.MkdirTemp("/tmp", "firebreak-postgres-"); err != nil {
		return nil, err
	}
	s.janitor = s.command("/bin/sh", "-c", `read -r _; "$1/pg_ctl" stop -D data -m immediate; rm -rf "$2"`, "sh", s.bin, s.dir)
	if s.alive, err = s.janitor.StdinPipe(); err != nil {
		return nil, err
	}
	if err = os.Chmod(s.dir, 0o755); err == nil && os.Geteuid() == 0 {
		err = os.Chown(s.dir, nobody, nobody)
	}
	if err == nil {
		err = s.janitor.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(s.dir))
	}
	if err = s.initialize(o); err != nil {
		s.remove()
		return nil, err
	}
	return s, nil
}

func (s *Server) initialize(o Options) (err error) {
	if o.Listen != "" {
		free, err := new(net.ListenConfig).Listen(context.Background(), "tcp", o.Listen)
		if err != nil {
			return err
		}
		s.host, s.port, _ = net.SplitHostPort(free.Addr().String())
		_ = free.Close()
	}
	args := []string{"-D", "data", "-U", "postgres", "-E", "UTF8", "--locale=C", "--auth=trust", "--no-sync"}
	// Most servers sort text by a language's rules, and a query must not count on another order.
	if version, _ := strconv.Atoi(filepath.Base(filepath.Dir(s.bin))); version >= 15 {
		args = append(args, "--locale-provider=icu", "--icu-locale=en-US")
	}
	method := "trust"
	if o.Password != "" {
		method = "scram-sha-256"
	}
	err = s.run("initdb", args...)
	if err == nil {
		err = errors.Join(
			os.WriteFile(filepath.Join(s.dir, "data/pg_hba.conf"), fmt.Appendf(nil, "local all postgres trust\nlocal all %[1]s %[2]s\nhost all %[1]s all %[2]s\n", role, method), 0o600),
			os.WriteFile(filepath.Join(s.dir, "data/postgresql.auto.conf"), fmt.Appendf(nil,
				"listen_addresses = '%s'\nport = %s\nunix_socket_directories = '%s'\nfsync = %t\nmax_connections = 300\ndynamic_shared_memory_type = mmap\n",
				s.host, s.port, s.dir, o.Durable), 0o600))
	}
	if err == nil {
		err = s.start()
	}
	if err != nil {
		return err
	}
	return s.administer(`CREATE ROLE ` + role + ` LOGIN PASSWORD $password$` + o.Password + `$password$`)
}

func (s *Server) command(path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), path, args...)
	// In a session of its own, the janitor outlasts the interrupt that ends the tests.
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.dir, []string{"PATH=/usr/bin:/bin"}, &syscall.SysProcAttr{Setsid: true}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}

func (s *Server) run(program string, args ...string) error {
	if out, err := s.command(filepath.Join(s.bin, program), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s%s", program, err, out, s.Log())
	}
	return nil
}

func (s *Server) start() error {
	return s.run("pg_ctl", "start", "-D", "data", "-l", "log", "-t", "300")
}

func (s *Server) remove() {
	_ = s.alive.Close()
	_ = s.janitor.Wait()
}

// Log returns what the server has logged.
func (s *Server) Log() string {
	log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return string(log)
}

// Start starts a server that was stopped, at the same address, and waits until it answers.
func (s *Server) Start(t testing.TB) {
	t.Helper()
	must.Do(t, s.start())
}

// Stop ends every session and shuts down in order.
func (s *Server) Stop(t testing.TB) {
	t.Helper()
	must.Do(t, s.run("pg_ctl", "stop", "-D", "data", "-m", "fast", "-t", "300"))
}

// Crash stops the server at once, so that its next start has to recover.
func (s *Server) Crash(t testing.TB) {
	t.Helper()
	must.Do(t, s.run("pg_ctl", "stop", "-D", "data", "-m", "immediate", "-t", "300"))
}

// Restart is Stop and Start.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Stop(t)
	s.Start(t)
}
