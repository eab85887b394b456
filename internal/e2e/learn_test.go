package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

// redirecting serves every name of these tests in TLS, and sends downloads on to store.test.
func redirecting(t *testing.T, registries string) (*site, *outside.Certificate, *outside.Web) {
	names := []string{"modules.test", "store.test", "api.test", "pinned.test", "plain.test", "missing.test", "gone.test"}
	cert := must.Get(outside.NewCertificate(names...))
	var pins []string
	for _, name := range names {
		pins = append(pins, name+": 127.0.0.1")
	}
	s := newSite(t, fmt.Sprintf("resolve: {%s}, ca_files: %s", strings.Join(pins, ", "), must.Write(t, t.TempDir()+"/ca.pem", string(cert.PEM))), registries)
	w := outside.NewWeb("web")
	w.Mux.Handle("modules.test/example.test/", http.RedirectHandler("https://store.test/blob", http.StatusFound))
	w.Mux.HandleFunc("/to/{host}", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "https://"+r.PathValue("host")+"/blob", http.StatusFound)
	})
	w.Serve(listen("127.0.0.1:443"), cert)
	t.Cleanup(w.Close)
	return s, cert, w
}

func learningSteps(script string, cert *outside.Certificate) string {
	return fmt.Sprintf("env: {CA: %q}\nsteps: [{run: %q}]\n", cert.PEM, `echo "$CA" >ca.pem; get() { curl -fsSL -m 300 "$@"; }; `+script)
}

func learned(p *process) string {
	_, block, _ := strings.Cut(p.stdout.String(), "\negress:\n")
	return "egress:\n" + block
}

func TestALearnedBlockLetsTheJobPass(t *testing.T) {
	s, cert, _ := redirecting(t, "registries: {go: 'https://modules.test'}")
	steps := learningSteps(`get https://modules.test/example.test/lib/@v/v1.0.0.zip; get -d x https://modules.test/audit
		get https://api.test/pub/a; get --cacert ca.pem --capath /none https://pinned.test/`, cert)
	first := s.runJob(steps+"egress: {on_denied: fail, allow: [unused.test, {host: api.test, methods: GET, paths: /pub/**}]}", "--learn").expectEnd(0, "success ")
	must.Equal(t, "the block", learned(first), `egress:
  allow:
    - {preset: go}
    - pinned.test
    - {host: "api.test", methods: [GET], paths: ["/pub/**"]}
    - {host: "modules.test:443", methods: [POST], paths: ["/audit"]}
  on_denied: fail
`)
	must.Contain(t, first.stderr.String(), "every public host under egress.ceiling")

	second := s.runJob(steps+learned(first)).expectEnd(0, "success ")
	must.Contain(t, second.stdout.String(), "web for store.test", "web for pinned.test")
	must.Contain(t, second.stderr.String(), "packages fetched: go example.test/lib v1.0.0", "not seen into: pinned.test:443")
}

func TestLearningPassesThroughARegistryWhoseCertificateIsPinned(t *testing.T) {
	full(t)
	s, cert, _ := redirecting(t, "registries: {go: 'https://modules.test'}")
	p := s.runJob(learningSteps("get --cacert ca.pem --capath /none https://modules.test/example.test/lib/@v/v1.0.0.zip", cert), "--learn").expectEnd(0, "success ")
	must.Contain(t, p.stderr.String(), "runs again with these passed through: modules.test")
	must.Equal(t, "the block", learned(p), "egress:\n  allow:\n    - modules.test\n    - store.test\n")
}

func TestB6ARedirectGrantsNothingUnderARule(t *testing.T) {
	full(t)
	s, cert, w := redirecting(t, "")
	p := s.runJob(learningSteps(`get https://plain.test/to/store.test; get https://api.test/to/store.test
		for url in plain.test/to/missing.test api.test/to/gone.test api.test/other; do get https://$url || echo refused; done`, cert)+
		"egress: {allow: [plain.test, store.test, {host: api.test, paths: /to/*}]}").expectEnd(0, "success ")
	must.Equal(t, "output", p.stdout.String(), "web for store.testweb for store.testrefused\nrefused\nrefused\n")
	must.Lack(t, strings.Join(w.Take(), "\n"), "GET missing.test", "GET gone.test", "/other")
	must.Contain(t, p.stderr.String(), `add "- missing.test" under egress.allow`, `add "- gone.test" under egress.allow`,
		`GET api.test:443/other was refused: no rule allows this path; to allow it, add this under egress.allow: - {host: "api.test", methods: [GET], paths: ["/other"]}`)
}
