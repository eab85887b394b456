package uplink_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/daemon"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/release"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
	"github.com/firebreak-ci/firebreak/internal/source"
)

const (
	name     = "server.example.test"
	password = "hunter2 @:/%41"
)

// company has one server, which only its proxy can find and only its authority vouches for.
type company struct {
	t     *testing.T
	proxy *outside.Proxy
	// through and trusting are the settings for each.
	through, trusting, login string
}

func newCompany(t *testing.T, handler http.Handler) *company {
	certificate, server := must.Get(outside.NewCertificate(name)), httptest.NewUnstartedServer(handler)
	server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{certificate.TLS}}, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	listener := must.Get(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	c := &company{t: t, login: t.TempDir() + "/login", proxy: outside.StartProxy(listener, "ann:"+password, func(to string) string {
		return map[string]string{name + ":443": server.Listener.Addr().String()}[to]
	})}
	t.Cleanup(c.proxy.Close)
	c.through = fmt.Sprintf("proxy: '%s', proxy_credentials_file: %s", listener.Addr(), c.login)
	c.trusting = "ca_files: " + must.Write(t, t.TempDir()+"/ca.pem", string(certificate.PEM))
	// The configuration wins over these.
	t.Setenv("https_proxy", "http://127.0.0.1:1")
	t.Setenv("no_proxy", name)
	return c
}

func frontOf(server string) http.Handler {
	return httputil.NewSingleHostReverseProxy(must.Get(url.Parse(server)))
}

// try has some traffic fail with the wrong login, fail without the authority, and then work.
func (c *company) try(more string, traffic func(*config.Config) error) {
	c.t.Helper()
	run := func(login string, settings ...string) error {
		must.Write(c.t, c.login, login+"\r\n")
		text := fmt.Sprintf("state_dir: state\nimage_dir: images\negress: {%s}\n%s", strings.Join(settings, ", "), more)
		err := traffic(must.Get(config.Load(must.Write(c.t, c.t.TempDir()+"/firebreak.yml", text))))
		must.Lack(c.t, fmt.Sprint(err), "hunter2")
		must.Contain(c.t, fmt.Sprint(c.proxy.Take()), "CONNECT "+name+":443")
		return err
	}
	must.Fail(c.t, run("bob:"+password, c.through, c.trusting), "407")
	must.Fail(c.t, run("ann:"+password, c.through), "ertificate")
	must.Do(c.t, run("ann:"+password, c.through, c.trusting))
}

func TestGitHubAndGit(t *testing.T) {
	hub := must.Get(fakegithub.Start(t.TempDir()))
	defer hub.Close()
	repo := must.Get(hub.AddRepository("acme/app"))
	commit := must.Get(repo.Commit("refs/heads/main", "", fakegithub.Files{"a": "b"}))
	c, settings := newCompany(t, frontOf(hub.URL)), strings.ReplaceAll(hub.Config(), hub.URL, "https://"+name)

	var remote source.Remote
	c.try(settings, func(c *config.Config) (err error) {
		app := must.Get(github.NewApp(c.GitHub, c.Egress.Uplink()))
		remote.URL, remote.Token, err = app.Source(t.Context(), github.Repository{Installation: repo.Installation, ID: repo.ID, FullName: repo.FullName})
		return err
	})
	c.try(settings, func(c *config.Config) error {
		_, err := github.Convert(t.Context(), c.GitHub, c.Egress.Uplink(), strings.Repeat("a", 40))
		return unless(errors.Is(err, github.ErrCodeUnknown), err)
	})

	var processes []inventory.Process
	hub.SetFault(func(*http.Request) fakegithub.Fault {
		processes = append(processes, inventory.Descendants()...)
		return fakegithub.Fault{}
	})
	c.try(settings, func(c *config.Config) error {
		err := source.MirrorsOf(c).Of(repo.ID).FetchCommit(t.Context(), remote, commit, source.Head)
		must.Equal(t, fmt.Sprint(err, " is put down to the token"), errors.Is(err, source.ErrTokenRefused), false)
		return err
	})
	hub.SetFault(nil)
	must.Contain(t, fmt.Sprint(processes), "remote-https")
	must.Lack(t, fmt.Sprint(processes), "hunter2")
}

// unless drops an error that shows that the server was reached.
func unless(reached bool, err error) error {
	if reached {
		return nil
	}
	return err
}

func TestPulls(t *testing.T) {
	registry := ocitest.NewRegistry(t)
	registry.Push("tools:1", ocitest.Image(nil, ocitest.Gzip(ocitest.File("a", "b"))))
	newCompany(t, frontOf("http://"+registry.Host)).try("", func(c *config.Config) error {
		_, err := machine.Images(c).ImportReference(t.Context(), name+"/tools:1", "", io.Discard)
		return err
	})
}

func TestFirecrackersDownloadAndACME(t *testing.T) {
	c := newCompany(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"newOrder": "/order"}`) }))
	c.try("", func(c *config.Config) error {
		err := release.Release{}.Install(t.Context(), "https://"+name, t.TempDir(), c.Egress.Uplink())
		return unless(strings.Contains(err.Error(), "has the SHA-256 digest"), err)
	})
	c.try("", func(c *config.Config) error {
		_, err := must.Get(daemon.ACMEClient(config.ACME{Directory: "https://" + name}, c.Egress.Uplink())).Discover(t.Context())
		return err
	})
}

// The mirror is empty, so the build ends at apt's first request.
func TestTheDefaultImagesBuild(t *testing.T) {
	must.BeRoot(t)
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		t.Skip(err)
	}
	c := newCompany(t, http.NotFoundHandler())
	must.Write(t, c.login, "ann:"+password)
	text := fmt.Sprintf("image_dir: images\nimages: {mirror: 'https://%s/os'}\negress: {%s, %s}", name, c.through, c.trusting)
	_, err := machine.Images(must.Get(config.Load(must.Write(t, t.TempDir()+"/firebreak.yml", text)))).Build(t.Context(), io.Discard)
	must.Fail(t, err, "404  Not Found")
	must.Lack(t, err.Error(), "hunter2")
	must.Contain(t, fmt.Sprint(c.proxy.Take()), "CONNECT "+name+":443")
}

func TestWhatGoesDirect(t *testing.T) {
	route := must.Get(config.Parse("c.yml", t.TempDir(), []byte(`egress:
  proxy: proxy.example.test
  no_proxy: ["*.corp.example.test", "git.example.test:8443"]
  resolve: {pinned.example.test: 10.0.0.1}
  private: {granted.example.test: 10.0.0.0/8}`))).Egress.Uplink()
	for to, direct := range map[string]bool{
		"https://A.corp.example.test": true, "https://git.example.test:8443": true, "http://pinned.example.test:81": true, "https://granted.example.test": true,
		"http://127.0.0.1:1": true, "http://[::1]": true, "http://localhost": true,
		"https://git.example.test": false, "https://notcorp.example.test": false, "https://192.0.2.1": false,
	} {
		must.Equal(t, to, must.Get(route.ProxyFor(&http.Request{URL: must.Get(url.Parse(to))})) == nil, direct)
		env, _, err := route.Environment([]string{"HTTPS_PROXY=other", "A=1"}, to)
		must.Do(t, err)
		must.Equal(t, to+", for a program", slices.Equal(env, []string{"A=1"}), direct)
	}
	env, _, err := route.Environment([]string{"no_proxy=other"}, "")
	must.Do(t, err)
	must.Equal(t, "variables", strings.Join(env, " "),
		"no_proxy=.corp.example.test,granted.example.test,pinned.example.test http_proxy=http://proxy.example.test:80 https_proxy=http://proxy.example.test:80")

	route.Proxy = func() (*url.URL, error) {
		return &url.URL{Scheme: "http", User: url.UserPassword("ann", password), Host: "p:1"}, nil
	}
	env, hide, err := route.Environment(nil, "https://"+name)
	must.Do(t, err)
	must.Equal(t, "what a program said", hide(env[0]+" "+password), "http_proxy=http://ann:***@p:1 ***")

	env, _, err = config.Default().Egress.Uplink().Environment([]string{"https_proxy=kept"}, "https://"+name)
	must.Equal(t, "with no setting", fmt.Sprint(env, err), "[https_proxy=kept] <nil>")
}
