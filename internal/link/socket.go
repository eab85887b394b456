package link

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/config"
)

type uidKey struct{}

// LocalName returns the name of the worker that is root on workers.socket. Each node of a fleet has its own.
func LocalName(c *config.Config) (string, error) {
	if !c.Fleet() || c.Workers.Socket == "" {
		return "local", nil
	}
	host, err := os.Hostname()
	if host = strings.ToLower(host); err == nil {
		err = checkName(host)
	}
	if err != nil {
		return "", fmt.Errorf("workers.socket: its worker is named after this host, %q: %w", host, err)
	}
	return host, nil
}

// ListenOnSocket opens workers.socket, in place of one that a dead process has left.
func ListenOnSocket(ctx context.Context, path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path)
		}
	}
	l, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return nil, fmt.Errorf("workers.socket: %w; name a free path of under 108 bytes, in a folder that control can write to", err)
	} else if err := os.Chmod(path, 0o660); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// ServeSocket serves workers, and nothing else, on a unix socket until ctx ends.
func (s *Server) ServeSocket(ctx context.Context, l net.Listener) error {
	server := &http.Server{
		Handler: s, ErrorLog: log.New(io.Discard, "", 0), MaxHeaderBytes: 4 << 10, ReadTimeout: dialTime, WriteTimeout: dialTime,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if uid, known := peerUID(conn); known {
				return context.WithValue(ctx, uidKey{}, uid)
			}
			return ctx
		},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func peerUID(conn net.Conn) (uid uint32, known bool) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return 0, false
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				uid, known = cred.Uid, true
			}
		})
	}
	return uid, known
}
