package program

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

// site is the real client, and a stand-in for GitHub.
type site struct {
	*fakegithub.Server
	t      *testing.T
	config *config.Config
}

func newSite(t *testing.T, more string) site {
	hub := must.Get(fakegithub.Start(t.TempDir()))
	t.Cleanup(func() {
		hub.Close()
		must.Equal(t, "violations", fmt.Sprint(hub.Violations()), "[]")
	})
	hub.EnableActions()
	hub.AddWithoutGit("acme/app")
	return site{hub, t, must.Get(config.Parse("firebreak.yml", t.TempDir(), []byte("image_dir: images\n"+hub.Config()+more)))}
}

func (s site) update() (Program, error) {
	app := must.Get(github.NewApp(s.config.GitHub, s.config.Egress.Uplink()))
	return Update(s.t.Context(), s.config, app, must.Get(app.Scope(s.t.Context(), "acme")))
}

func (s site) on(part string, fault fakegithub.Fault) {
	s.SetFault(func(r *http.Request) fakegithub.Fault {
		if strings.Contains(r.URL.Path, part) {
			return fault
		}
		return fakegithub.Fault{}
	})
}

func TestB16UpdatesFromGitHub(t *testing.T) {
	s, end := newSite(t, ""), time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
	_, err := s.update()
	must.Fail(t, err, "GitHub offers no runner")
	s.SetRelease(fakegithub.Release{Version: "2.1.0", Archive: release("2.1.0"), Token: "for-the-download"})
	s.SetDeprecation("2.1.0", fakegithub.Deprecation{Runtime: end})
	first := must.Get(s.update())
	must.Equal(t, "the first", fmt.Sprint(first.Version, first.Digest, first.Expires), fmt.Sprint("2.1.0", "sha256:"+sumOf(release("2.1.0")), end))

	refused := func(says string) {
		t.Helper()
		_, err := s.update()
		must.Fail(t, err, says)
		p := must.Get(Stored(s.config))
		must.Equal(t, "what is stored", p.Drive+p.Problem, first.Drive+err.Error())
	}
	s.on("/deprecations/", fakegithub.Fault{Status: http.StatusUnprocessableEntity})
	refused("when runner 2.1.0 expires")
	must.Equal(t, "the date that was known", must.Get(Stored(s.config)).Expires, end)
	s.on(fakegithub.ReleasesPath, fakegithub.Fault{Status: http.StatusBadGateway})
	s.SetRelease(fakegithub.Release{Version: "2.2.0", Archive: release("2.2.0"), NoChecksum: true})
	refused("without a checksum")
	s.SetRelease(fakegithub.Release{Version: "2.2.0", Archive: release("2.2.0")})
	refused("it answered 502")
	s.on(fakegithub.ReleasesPath, fakegithub.Fault{Status: http.StatusOK, Body: string(release("another"))})
	refused("the archive's SHA-256 is")
	s.on("nothing", fakegithub.Fault{})
	second := must.Get(s.update())
	must.Equal(t, "the second", second, Program{Version: "2.2.0", Digest: "sha256:" + sumOf(release("2.2.0")), Drive: second.Drive, Checked: second.Checked})
}

func TestADownloadTakesTheUplinkAndItsTokenStaysWithItsHost(t *testing.T) {
	archive, seen := release("2.1.0"), make(chan string, 10)
	certificate := must.Get(outside.NewCertificate("files.example.test", "cdn.files.example.test"))
	files := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Host + " " + r.Header.Get("Authorization")
		next := map[string]string{
			"/first": "/moved", "/moved": "https://files.example.test:8443/port", "/port": "https://cdn.files.example.test/last", "/plain": "http://files.example.test/last",
		}[r.URL.Path]
		if next != "" {
			http.Redirect(w, r, next, http.StatusFound)
			return
		}
		_, _ = w.Write(archive)
	}))
	files.TLS, files.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{certificate.TLS}}, log.New(io.Discard, "", 0)
	files.StartTLS()
	defer files.Close()
	l := must.Get(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	proxy := outside.StartProxy(l, "", func(string) string { return files.Listener.Addr().String() })
	defer proxy.Close()

	s := newSite(t, fmt.Sprintf("egress: {proxy: 'http://%s', ca_files: [%s]}", l.Addr(), must.Write(t, t.TempDir()+"/ca.pem", string(certificate.PEM))))
	update := func(path string) error {
		s.on("/downloads", fakegithub.Fault{Status: http.StatusOK, Body: fmt.Sprintf(
			`[{"os": "linux", "architecture": %q, "filename": %q, "download_url": "https://files.example.test%s", "sha256_checksum": %q, "temp_download_token": "secret"}]`,
			strings.TrimPrefix(platforms[runtime.GOARCH].name, "linux-"), archiveName("2.1.0"), path, sumOf(archive))})
		_, err := s.update()
		return err
	}
	must.Fail(t, update("/plain"), "refusing a redirect from https to http")
	<-seen
	must.Do(t, update("/first"))
	for _, want := range []string{"files.example.test Bearer secret", "files.example.test Bearer secret", "files.example.test:8443 ", "cdn.files.example.test "} {
		must.Equal(t, "request", <-seen, want)
	}
}
