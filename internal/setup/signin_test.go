package setup_test

import (
	"net/http"
	"os"
	"strconv"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestDoctorExaminesSignIn(t *testing.T) {
	w := newWorld(t)
	configure := func(publicURL, client string) {
		must.Write(t, w.config, "public_url: "+publicURL+"\nrepositories: [acme/*]\n"+w.hub.Config()+client)
	}
	configure("https://ci.example.test/under", "")
	must.Contain(t, w.doctor(), "ok    daemon", "warn  sign-in    it is not set up", "https://ci.example.test/under/auth/callback", "warn  pages  ")

	secret := must.Write(t, w.dir+"/secret", fakegithub.ClientSecret+"\r\n")
	must.Do(t, os.Chmod(secret, 0o644))
	configure("https://ci.example.test", "  client_id: "+fakegithub.ClientID+"\n  client_secret_file: "+secret+"\n")
	found := w.doctor()
	must.Contain(t, found, "ok    sign-in", "FAIL  secrets    "+secret+" has mode 0644")
	must.Lack(t, found, "  pages  ", fakegithub.ClientSecret)

	configure("https://ci.example.test", "  client_id: Iv1.another\n  client_secret_file: "+secret+"\n")
	must.Contain(t, w.doctor(), "FAIL  sign-in    github.client_id is not this App's; set it to "+fakegithub.ClientID)
}

func TestAnAppWithNoClientDoesNotInheritTheOldOne(t *testing.T) {
	w := newWorld(t)
	must.Write(t, w.config, "github: {client_id: Iv1.old, client_secret_file: old-secret}\n")
	p := w.setup("--force")
	comeback := w.create(p)
	w.onConversion(func(string) fakegithub.Fault {
		return fakegithub.Fault{Status: http.StatusCreated, Body: `{"id":7,"owner":{"login":"acme"},"webhook_secret":` +
			strconv.Quote(fakegithub.WebhookSecret) + `,"pem":` + strconv.Quote(read(w.hub.KeyFile())) + "}"}
	})
	w.ping()
	w.get(comeback)
	p.exits(0, "nobody can sign in with GitHub yet")
	must.Lack(t, read(w.config), "client_")
}
