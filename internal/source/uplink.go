package source

import (
	"context"
	"errors"
	"io"
	"net/url"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/uplink"
)

// inheritedEnv is all that git inherits: where programs, proxies and certificates are.
func inheritedEnv() (env []string) {
	for _, name := range []string{"PATH", "https_proxy", "HTTPS_PROXY", "http_proxy", "no_proxy", "NO_PROXY", "GIT_SSL_CAINFO", "SSL_CERT_FILE", "SSL_CERT_DIR"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// authorities returns the operator's and the system's in a file with no name, or nil if the operator has none.
// Git's own user may not be able to open the operator's files.
func (ms *Mirrors) authorities() (*os.File, error) {
	bundle, err := ms.Uplink.Bundle(os.Getenv("GIT_SSL_CAINFO"))
	if err != nil || bundle == nil {
		return nil, err
	}
	fd, err := unix.MemfdCreate("authorities", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), "authorities")
	if _, err := f.Write(bundle); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// forGit escapes a login once more, since git decodes it and then libcurl does.
func forGit(route uplink.Route) uplink.Route {
	if plain := route.Proxy; plain != nil {
		route.Proxy = func() (*url.URL, error) {
			proxy, err := plain()
			if err != nil || proxy.User == nil {
				return proxy, err
			}
			password, _ := proxy.User.Password()
			escaped, escape := *proxy, strings.NewReplacer("%", "%25").Replace
			escaped.User = url.UserPassword(escape(proxy.User.Username()), escape(password))
			return &escaped, nil
		}
	}
	return route
}

// gitAbroad runs a git that reaches the URL to, by the operator's route.
func (m Mirror) gitAbroad(ctx context.Context, c call, to string) error {
	env, hide, err := forGit(m.Uplink).Environment(inheritedEnv(), to)
	if err != nil {
		return err
	}
	if c.env = env; m.Uplink.Proxy != nil {
		c.settings = append(c.settings, [2]string{"http.proxyAuthMethod", "basic"})
	}
	authorities, err := m.authorities()
	if err != nil {
		return err
	} else if authorities != nil {
		defer authorities.Close()
		c.files, c.env = []*os.File{authorities}, append(c.env, "GIT_SSL_CAINFO=/proc/self/fd/3", "GIT_PROXY_SSL_CAINFO=/proc/self/fd/3")
	}
	if err = m.git(ctx, c, io.Discard); err != nil && hide(err.Error()) != err.Error() {
		return errors.New(hide(err.Error()))
	}
	return err
}
