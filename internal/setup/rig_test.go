package setup_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"html"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/cli"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const (
	asCommand   = "FIREBREAK_TEST_COMMAND"
	publicName  = "ci.example.test"
	pingPayload = `{"zen":"Test it.","hook_id":1}`
	confirmed   = "GitHub's ping arrived, correctly signed."
)

// The test program is also the real command, under a umask that would expose anything.
func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		syscall.Umask(0)
		os.Exit(cli.Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}

// world is a host with nothing set up, a GitHub and a browser.
type world struct {
	t                   *testing.T
	hub                 *fakegithub.Server
	dir, config, listen string
	// roots is what the command and the browser trust, as PEM.
	roots string
	// proxy is the command's only way beyond loopback. It leads publicName to listen, and refuses the rest.
	proxy *httptest.Server
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, hub: must.Get(fakegithub.Start(t.TempDir())), dir: t.TempDir(), listen: freeAddress(t)}
	w.config = w.dir + "/etc/firebreak.yml"
	w.hub.SetHook("http://" + w.listen + "/webhook")
	w.proxy = httptest.NewServer(http.HandlerFunc(w.tunnel))
	for _, program := range []string{"firecracker", "jailer"} {
		must.Write(t, w.dir+"/bin/"+program, "#!/bin/sh\necho v99.0.0\n")
	}
	t.Cleanup(func() {
		w.proxy.Close()
		w.hub.Close()
		must.Equal(t, "violations", strings.Join(w.hub.Violations(), "\n"), "")
	})
	return w
}

// freeAddress stays bound without listening, so that no other test is given its port. A listener can still share it.
func freeAddress(t *testing.T) string {
	fd := must.Get(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	t.Cleanup(func() { _ = unix.Close(fd) })
	must.Do(t, errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})))
	return fmt.Sprint("127.0.0.1:", must.Get(unix.Getsockname(fd)).(*unix.SockaddrInet4).Port)
}

func (w *world) tunnel(out http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodConnect || r.Host != publicName+":443" {
		http.Error(out, "closed", http.StatusForbidden)
		return
	}
	far, err := new(net.Dialer).DialContext(r.Context(), "tcp", w.listen)
	if err != nil {
		http.Error(out, "closed", http.StatusBadGateway)
		return
	}
	defer far.Close()
	near, _, err := http.NewResponseController(out).Hijack()
	if err != nil {
		return
	}
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(near, far)
		_ = near.Close()
	}()
	_, _ = io.Copy(far, near)
}

// process is a running command.
type process struct {
	t     *testing.T
	cmd   *exec.Cmd
	input io.WriteCloser
	ended chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
	seen   int
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

func (p *process) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

func (w *world) command(args ...string) *process {
	p := &process{t: w.t, cmd: exec.CommandContext(w.t.Context(), must.Get(os.Executable()), args...), ended: make(chan struct{})}
	p.cmd.Dir = w.dir
	p.cmd.Env = []string{
		asCommand + "=1", "PATH=" + w.dir + "/bin", "TMPDIR=" + w.dir, "HTTP_PROXY=" + w.proxy.URL, "HTTPS_PROXY=" + w.proxy.URL,
		"SSL_CERT_FILE=" + must.Write(w.t, w.dir+"/roots.pem", w.roots), "GORACE=atexit_sleep_ms=0",
	}
	return p
}

func (p *process) start(drained <-chan struct{}) *process {
	must.Do(p.t, p.cmd.Start())
	go func() {
		if _ = p.cmd.Wait(); drained != nil {
			<-drained
		}
		close(p.ended)
	}()
	p.t.Cleanup(func() {
		if <-p.ended; p.t.Failed() {
			p.t.Log("the command said:\n" + p.String())
		}
	})
	return p
}

func (w *world) overPipes(args ...string) *process {
	p := w.command(args...)
	p.cmd.Stdout, p.cmd.Stderr, p.input = p, p, must.Get(p.cmd.StdinPipe())
	return p.start(nil)
}

func (w *world) onTerminal(args ...string) *process {
	near := must.Get(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
	must.Do(w.t, unix.IoctlSetPointerInt(int(near.Fd()), unix.TIOCSPTLCK, 0))
	far := must.Get(os.OpenFile(fmt.Sprint("/dev/pts/", must.Get(unix.IoctlGetInt(int(near.Fd()), unix.TIOCGPTN))), os.O_RDWR|unix.O_NOCTTY, 0))
	defer far.Close()
	p, drained := w.command(args...), make(chan struct{})
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr, p.input = far, far, far, near
	go func() {
		_, _ = io.Copy(p, near)
		_ = near.Close()
		close(drained)
	}()
	return p.start(drained)
}

// setup starts the command with every answer that has no default. Later flags win.
func (w *world) setup(args ...string) *process {
	return w.overPipes(append([]string{
		"setup", "--config", w.config, "--github-url", w.hub.URL, "--public-url", "http://" + w.listen, "--listen", w.listen, "--state-dir", "state",
	}, args...)...)
}

// expect waits for output after what was last expected, and returns the match.
func (p *process) expect(pattern string) string {
	p.t.Helper()
	var at []int
	var rest string
	must.Eventually(p.t, pattern, func() bool {
		ended := p.hasEnded()
		rest = p.String()[p.seen:]
		if at = regexp.MustCompile(pattern).FindStringIndex(rest); at == nil && ended {
			p.t.Fatalf("the command ended without saying %q", pattern)
		}
		return at != nil
	})
	p.seen += at[1]
	return rest[at[0]:at[1]]
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

func (p *process) enter(line string) { must.Get(io.WriteString(p.input, line+"\n")) }

func (p *process) answer(question, line string) {
	p.t.Helper()
	p.expect(question + `[^\n]*: $`)
	p.enter(line)
}

func (p *process) exits(status int, texts ...string) string {
	p.t.Helper()
	must.Eventually(p.t, "the command to end", p.hasEnded)
	must.Equal(p.t, "exit status", p.cmd.ProcessState.ExitCode(), status)
	must.Contain(p.t, p.String(), texts...)
	must.Lack(p.t, p.String(), fakegithub.WebhookSecret, "PRIVATE KEY", "\x1b")
	return p.String()
}

func (p *process) formURL() string {
	p.t.Helper()
	return strings.TrimSpace(p.expect(`  http\S+/setup/\w{26}\s`))
}

// reply is what the browser got.
type reply struct {
	status int
	header http.Header
	body   string
}

// browse follows no redirect, and reaches nothing but loopback.
func (w *world) browse(method, address, body string, header http.Header) reply {
	w.t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(w.roots))
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots}, DialContext: func(ctx context.Context, network, to string) (net.Conn, error) {
		if !strings.HasPrefix(to, "127.0.0.1:") {
			to = w.listen
		}
		return new(net.Dialer).DialContext(ctx, network, to)
	}}
	request := must.Get(http.NewRequestWithContext(w.t.Context(), method, address, strings.NewReader(body)))
	if header != nil {
		request.Header = header
	}
	resp, err := transport.RoundTrip(request)
	must.Do(w.t, err)
	defer resp.Body.Close()
	return reply{resp.StatusCode, resp.Header, string(must.Get(io.ReadAll(resp.Body)))}
}

func (w *world) get(address string) reply { return w.browse(http.MethodGet, address, "", nil) }

// submit presses the form's button, and returns where GitHub sends the browser.
func (w *world) submit(form string) string {
	w.t.Helper()
	attribute := func(name string) string {
		return html.UnescapeString(regexp.MustCompile(" " + name + `="([^"]*)"`).FindStringSubmatch(form)[1])
	}
	got := w.browse(http.MethodPost, attribute("action"), url.Values{"manifest": {attribute("value")}}.Encode(), http.Header{"Content-Type": {"application/x-www-form-urlencoded"}})
	must.Equal(w.t, "GitHub's answer to the form", got.status, http.StatusFound)
	return got.header.Get("Location")
}

// create goes as far as GitHub having made the App.
func (w *world) create(p *process) (comeback string) {
	w.t.Helper()
	return w.submit(w.get(p.formURL()).body)
}

func (w *world) ping() { must.Do(w.t, w.hub.Send("ping", []byte(pingPayload))) }

// post delivers a ping that GitHub has no record of. An empty signature stands for the right one.
func (w *world) post(publicURL, payload, signature string) int {
	return w.browse(http.MethodPost, publicURL+"/webhook", payload, http.Header{
		"Content-Type": {"application/json"}, "X-Github-Event": {"ping"}, "X-Github-Delivery": {"1"},
		"X-Hub-Signature-256": {cmp.Or(signature, fakegithub.Sign([]byte(payload)))},
	}).status
}

// complete takes a run to its good end, and returns the configuration.
func (w *world) complete(p *process) *config.Config {
	w.t.Helper()
	comeback := w.create(p)
	w.ping()
	w.get(comeback)
	p.exits(0, confirmed)
	return w.load()
}

func (w *world) load() *config.Config {
	w.t.Helper()
	c, err := config.Load(w.config)
	must.Do(w.t, err)
	must.Do(w.t, errors.Join(c.CheckServe(), c.CheckSecretModes()))
	must.Equal(w.t, "key", read(c.GitHub.PrivateKeyFile), read(w.hub.KeyFile()))
	must.Equal(w.t, "secret", string(must.Get(c.GitHub.WebhookSecret())), fakegithub.WebhookSecret)
	return c
}

// configure writes what a finished setup leaves.
func (w *world) configure(more string) {
	must.Write(w.t, w.config, fmt.Sprintf("listen: %s\nstate_dir: %s\nrepositories: [acme/*]\n%s%s", w.listen, w.dir, w.hub.Config(), more))
}

// files lists the configuration's folder.
func (w *world) files() string {
	var names []string
	entries, _ := os.ReadDir(filepath.Dir(w.config))
	for _, entry := range entries {
		names = append(names, fmt.Sprintf("%s %o", entry.Name(), must.Get(entry.Info()).Mode().Perm()))
	}
	return strings.Join(names, ", ")
}

func (w *world) requests(suffix string) int {
	return strings.Count(strings.Join(w.hub.Requests(), "\n")+"\n", suffix+"\n")
}

// onConversion decides the fate of the requests that carry a code.
func (w *world) onConversion(fault func(code string) fakegithub.Fault) {
	w.hub.SetFault(func(r *http.Request) fakegithub.Fault {
		if dir, last := filepath.Split(r.URL.Path); last == "conversions" {
			return fault(filepath.Base(dir))
		}
		return fakegithub.Fault{}
	})
}

func codeOf(comeback string) string { return must.Get(url.Parse(comeback)).Query().Get("code") }

func read(path string) string { return string(must.Get(os.ReadFile(path))) }
