package setup_test

import (
	"net/http"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/authority"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const days = 24 * time.Hour

func (w *world) completeOverTLS(p *process) {
	w.t.Helper()
	comeback := w.create(p)
	w.post("https://"+publicName, pingPayload, "")
	w.get(comeback)
	p.exits(0, "https://"+publicName+" reaches this process", confirmed)
}

func (w *world) certificate(name string, left time.Duration) {
	var key string
	w.roots, key = authority.SelfSigned(name, left)
	must.Write(w.t, w.dir+"/a: #b.pem", w.roots)
	must.Do(w.t, os.WriteFile(w.dir+"/key.pem", []byte(key), 0o600))
}

func TestWithCertificateFiles(t *testing.T) {
	w := newWorld(t)
	flags := []string{"--public-url", "CI.example.test", "--cert-file", "a: #b.pem", "--key-file", "key.pem"}
	w.certificate("other.example.test", 80*days)
	w.setup(flags...).exits(1, "is for other.example.test")
	w.certificate(publicName, 80*days)
	w.completeOverTLS(w.setup(flags...))
	must.Equal(t, "cert_file", w.load().TLS.CertFile, w.dir+"/a: #b.pem")
}

func TestWithACME(t *testing.T) {
	w := newWorld(t)
	ca := authority.StartACME(t, int(netip.MustParseAddrPort(w.listen).Port()))
	w.roots = ca.Roots
	flags := []string{"--public-url", publicName, "--acme-directory", ca.Directory, "--acme-email", "ops@example.test"}
	w.setup(flags...).exits(1, "terms at data:", "--acme-accept-terms")
	must.Equal(t, "orders without the terms accepted", ca.Orders.Load(), 0)

	w.completeOverTLS(w.setup(append(flags, "--acme-accept-terms")...))
	must.Equal(t, "e-mail", w.load().TLS.ACME.Email, "ops@example.test")
	must.Contain(t, w.doctor(), "ok    TLS        the certificate is for "+publicName)
}

// doctor fails here in any case, for want of the programs that a VM needs.
func (w *world) doctor() string { return w.overPipes("doctor", "--config", w.config).exits(1) }

func TestDoctorExaminesTheApp(t *testing.T) {
	w := newWorld(t)
	describe := func(rights string) {
		w.hub.SetFault(func(*http.Request) fakegithub.Fault {
			return fakegithub.Fault{Status: http.StatusOK, Body: `{"id":7,"name":"CI",` + rights + "}"}
		})
	}
	w.configure("public_url: https://" + publicName + "\ntls: {cert_file: '../a: #b.pem', key_file: ../key.pem}\n")
	w.certificate(publicName, 80*days)
	describe(`"permissions":{"checks":"write","contents":"write","merge_queues":"read","metadata":"read","pull_requests":"read"},
		"events":["check_run","check_suite","merge_group","pull_request","push"]`)
	must.Contain(t, w.doctor(), "ok    daemon", "ok    secrets", "ok    TLS", `knows the App as "CI"`, "ok    App")

	describe(`"permissions":{"checks":"read","contents":"read","metadata":"read","pull_requests":"read"},"events":["check_run","check_suite","pull_request"]`)
	must.Do(t, os.Chmod(w.hub.KeyFile(), 0o640))
	must.Do(t, os.Chmod(w.dir+"/key.pem", 0o644))
	w.certificate(publicName, 3*days)
	must.Contain(t, w.doctor(), "FAIL  secrets", "app.pem has mode 0640", "key.pem has mode 0644", "warn  TLS        the certificate expires",
		"FAIL  App        the App lacks the permission checks: write, the permission merge_queues: read, the event merge_group, the event push;")
	w.certificate(publicName, -days)
	must.Contain(t, w.doctor(), "FAIL  TLS        the certificate expired")
	w.certificate("other.example.test", 80*days)
	must.Contain(t, w.doctor(), "FAIL  TLS        the certificate is for other.example.test")
}
