package setup_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const written = "app.pem 600, client-secret 600, firebreak.yml 644, webhook-secret 600"

func TestFromNothingToAWorkingApp(t *testing.T) {
	w := newWorld(t)
	const name = `"><script>x</script> & 'é'`
	p := w.setup("--name", name)
	must.Do(t, p.input.Close())
	address := p.formURL()
	form := w.get(address)
	must.Lack(t, form.body, "<script")
	must.Equal(t, "referrer", form.header.Get("Referrer-Policy"), "no-referrer")
	must.Contain(t, form.header.Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'", "form-action "+w.hub.URL)
	must.Equal(t, "a guessed path", w.get(address[:len(address)-1]+"_").status, http.StatusNotFound)

	comeback := w.submit(form.body)
	m := w.hub.Manifests()[0]
	must.Equal(t, "manifest", fmt.Sprintln(m.Name, m.Owner, m.Public, m.Hook), fmt.Sprintln(name, fakegithub.PersonalAccount, false, "{http://"+w.listen+"/webhook true}"))
	must.Equal(t, "rights", fmt.Sprint(m.Permissions, m.Events),
		"map[checks:write contents:read merge_queues:read metadata:read pull_requests:read] [check_run check_suite merge_group pull_request push]")

	w.ping()
	must.Fail(t, w.hub.Send("installation", []byte(`{"action":"created"}`)), "503")
	done := w.get(comeback)
	must.Contain(t, done.body, w.hub.URL+"/apps/firebreak/installations/new")
	must.Lack(t, done.body, "<script", codeOf(comeback))
	must.Lack(t, p.exits(0, "installed already", "reaches this process", confirmed, "/installations/new", "firebreak serve --config", "firebreak init"), codeOf(comeback))
	must.Equal(t, "redeliveries, with the early ping kept", w.requests("/attempts"), 0)

	c := w.load()
	must.Equal(t, "files", w.files(), written)
	must.Equal(t, "callbacks", fmt.Sprint(m.Callbacks), "[http://"+w.listen+"/auth/callback]")
	must.Equal(t, "client", c.GitHub.ClientID+" "+must.Get(c.GitHub.ClientSecret()), fakegithub.ClientID+" "+fakegithub.ClientSecret)
	must.Equal(t, "settings", fmt.Sprintln(c.Repositories, c.Approval, c.Egress.Ceiling, c.StateDir), "[maintainer/*] first-time * "+w.dir+"/state\n")
	for image, want := range map[string]bool{"golang:1.26": true, "node:24": true, "python:3.13": true, "rust:1": true, "stranger/golang:1": false} {
		must.Equal(t, image, c.Images.Allows(image), want)
	}
}

func TestPastingWhenTheBrowserCannotReachThisHost(t *testing.T) {
	w := newWorld(t)
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer other.Close()
	p := w.setup("--public-url", other.URL+"/webhook", "--org", "Acme", "--form", "form.html", "--repositories", "acme/app, other/*", "--approval", "forks",
		"--allow-images", "none", "--egress-ceiling", "*.example.test")
	p.expect("does not reach this process.*something else answered")
	address := p.formURL()
	p.enter("form")
	form := string(must.Get(base64.StdEncoding.DecodeString(p.expect(`base64,\S+\n`)[len("base64,"):])))
	must.Equal(t, "the copy", read(w.dir+"/form.html"), form)
	must.Equal(t, "its mode", must.Get(os.Stat(w.dir+"/form.html")).Mode(), 0o600)
	comeback := w.submit(form)
	must.Equal(t, "owner", w.hub.Manifests()[0].Owner, "Acme")
	must.Equal(t, "hook", w.hub.Manifests()[0].Hook.URL, other.URL+"/webhook")

	for _, query := range []string{"?code=" + codeOf(comeback), "?code=" + codeOf(comeback) + "&state=ANOTHER"} {
		p.enter(address + "/done" + query)
		p.expect("not from this run")
		got := w.get(strings.Replace(address, other.URL, "http://"+w.listen, 1) + "/done" + query)
		must.Contain(t, got.body, "not from this run")
	}
	p.enter("../../app")
	p.expect("holds no code")
	must.Equal(t, "conversions so far", w.requests("/conversions"), 0)

	w.ping()
	p.enter("  <" + comeback + "#top>\r")
	must.Lack(t, p.exits(0, confirmed, "To serve other/*, make it public"), codeOf(comeback), "To serve acme")
	c := w.load()
	must.Equal(t, "settings", fmt.Sprintln(c.Repositories, c.Approval, c.Egress.Ceiling, c.Images.Allow), "[acme/app other/*] forks *.example.test []\n")
}

func TestQuestionsOnATerminal(t *testing.T) {
	w := newWorld(t)
	must.Write(t, w.config, "# Mine.\nstate_dir: state\n")
	p := w.onTerminal("setup", "--config", w.config)
	p.answer("Add the App to it", "")
	p.exits(1, "left alone")

	p = w.onTerminal("setup", "--config", w.config)
	p.answer("Add the App to it", "Y")
	p.answer("Your GitHub", w.hub.URL+"/")
	p.answer("reaches this host", "")
	p.expect("has no default")
	p.answer("reaches this host", "http://"+w.listen)
	p.answer("TLS", "maybe")
	p.answer("TLS", "")
	p.answer("listen on", "8080")
	p.answer("listen on", w.listen)
	p.answer("organisation", "../x")
	p.answer("organisation", "@acme")
	p.answer("repositories", "acme")
	p.answer("repositories", "")
	p.answer("forks wait", "")
	p.answer("GitHub Actions", "yes")
	p.answer("GitHub Actions", "")
	comeback := w.create(p)
	for _, answer := range []string{"does not know that code", "tried already"} {
		p.enter(codeOf(comeback)[1:])
		p.expect(answer)
	}
	w.ping()
	p.enter(codeOf(comeback))
	p.exits(0, confirmed)
	must.Equal(t, "conversions", w.requests("/conversions"), 2)
	must.Equal(t, "repositories", fmt.Sprint(w.load().Repositories), "[acme/*]")
	must.Contain(t, read(w.config), "# Mine.")
}

func TestInstallingAloneAsksNothing(t *testing.T) {
	w := newWorld(t)
	for _, p := range []*process{w.onTerminal("setup", "--dir", "programs"), w.onTerminal("setup", "--from", "missing"), w.overPipes("setup")} {
		said := p.exits(1, "pass the file with --from")
		must.Equal(t, "lines", strings.Count(said, "\n"), 1)
	}
}

func TestFailedDownloadKeepsTheApp(t *testing.T) {
	w := newWorld(t)
	must.Write(t, w.dir+"/bin/jailer", "#!/bin/sh\necho v1.0.0\n")
	p := w.setup()
	comeback := w.create(p)
	w.ping()
	w.get(comeback)
	p.exits(1, "going on without Firecracker", confirmed, "still lacks Firecracker")
	w.load()
	w.setup("--no-firecracker").exits(0, confirmed)
}

func TestCodeIsSentOnceAndNeverShown(t *testing.T) {
	for want, fault := range map[string]func(w *world, code string) fakegithub.Fault{
		"over an hour old": nil,
		"EOF":              func(*world, string) fakegithub.Fault { return fakegithub.Fault{LoseReply: true} },
		"502": func(_ *world, code string) fakegithub.Fault {
			return fakegithub.Fault{Status: 502, Body: `{"message":"\u001b[2J` + code + `"}`}
		},
		"307": func(w *world, code string) fakegithub.Fault {
			return fakegithub.Fault{Status: 307, Header: http.Header{"Location": {w.hub.URL + "/" + code + "/conversions"}}}
		},
		"lacks the App's id": func(*world, string) fakegithub.Fault { return fakegithub.Fault{Status: 201, Body: "{}"} },
	} {
		t.Run(want, func(t *testing.T) {
			w := newWorld(t)
			p := w.setup()
			comeback := w.create(p)
			if fault == nil {
				w.hub.ExpireCodes()
			} else {
				w.onConversion(func(code string) fakegithub.Fault { return fault(w, code) })
			}
			page := w.get(comeback)
			must.Contain(t, page.body, "run setup again")
			must.Lack(t, page.body+p.exits(1, want), codeOf(comeback))
			must.Equal(t, "conversions", w.requests("/conversions"), 1)
			must.Equal(t, "files", w.files(), "")
		})
	}
}

func TestCodeThatNeverLeftCanBeTriedAgain(t *testing.T) {
	w := newWorld(t)
	p := w.setup("--api-url", "http://"+freeAddress(t))
	comeback := w.create(p)
	for range 2 {
		p.enter(comeback)
		p.expect("has not been sent.*refused")
	}
	must.Do(t, p.cmd.Process.Signal(syscall.SIGINT))
	must.Lack(t, p.exits(1, "nothing was saved"), codeOf(comeback))
}

func TestInterruptDoesNotLoseTheKey(t *testing.T) {
	w := newWorld(t)
	p := w.setup()
	w.onConversion(func(string) fakegithub.Fault {
		_ = p.cmd.Process.Signal(syscall.SIGINT)
		return fakegithub.Fault{Delay: 200 * time.Millisecond}
	})
	p.enter(w.create(p))
	p.exits(1, "interrupt", "are in place")
	w.load()
}

// Root can write in any folder, so here a file takes the folder's place.
func TestUnwritableFolder(t *testing.T) {
	w := newWorld(t)
	dir := filepath.Dir(w.config)
	block := func() {
		_ = os.Remove(dir)
		_ = os.WriteFile(dir, nil, 0o600)
	}
	block()
	must.Lack(t, w.setup().exits(1, "cannot write in "+dir), "/setup/")

	must.Do(t, os.Remove(dir))
	p := w.setup()
	comeback := w.create(p)
	block()
	must.Contain(t, w.get(comeback).body, "has not been sent")
	must.Equal(t, "conversions", w.requests("/conversions"), 0)

	must.Do(t, os.Remove(dir))
	w.onConversion(func(string) fakegithub.Fault {
		block()
		return fakegithub.Fault{}
	})
	w.get(comeback)
	w.config = p.expect(`/\S+/firebreak-app-\d+`) + "/firebreak.yml"
	p.exits(1, "could not be saved")
	w.load()
	must.Equal(t, "the rescued files", w.files(), written)
}

func TestExistingFilesAreKept(t *testing.T) {
	w := newWorld(t)
	dir := filepath.Dir(w.config)
	const noApp = "\ufeff# Mine.\r\njobs: {max_running: 3} # Small.\r\negress: {ceiling: []}\r\n"
	must.Write(t, w.config, noApp)
	w.setup().exits(1, "left alone", "--force")
	must.Equal(t, "configuration", read(w.config), noApp)

	old := noApp + "github: {app_id: 99, url: 'https://old.example.test', api_url: 'https://old.example.test/api', private_key_file: app.pem}\r\n"
	must.Write(t, w.config, old)
	must.Write(t, dir+"/app.pem", "the old key")
	must.Do(t, os.Symlink(w.dir+"/elsewhere", dir+"/webhook-secret"))
	w.setup().exits(1, "already has App 99", "--force")
	must.Equal(t, "configuration", read(w.config), old)

	c := w.complete(w.setup("--force"))
	must.Equal(t, "settings", fmt.Sprintln(c.GitHub.AppID, c.Jobs.MaxRunning, c.Egress.Ceiling), fmt.Sprintln(fakegithub.AppID, 3, "none"))
	must.Contain(t, read(w.config), "# Mine.", "# Small.")
	must.Equal(t, "the copy", read(w.config+".old"), old)
	must.Equal(t, "the old key", read(dir+"/app.pem"), "the old key")
	_, err := os.Stat(w.dir + "/elsewhere")
	must.Fail(t, err, "no such file")

	must.Do(t, os.Symlink(w.config, dir+"/link.yml"))
	w.setup("--force", "--config", dir+"/link.yml").exits(1, "nothing is written through one")
}

func TestConfigurationWrittenMeanwhileIsKept(t *testing.T) {
	for _, existed := range []bool{false, true} {
		w := newWorld(t)
		if existed {
			must.Write(t, w.config, "")
		}
		p := w.setup("--force")
		comeback := w.create(p)
		must.Write(t, w.config, "approval: forks\n")
		w.get(comeback)
		p.exits(1, "firebreak-app-")
		must.Equal(t, "configuration", read(w.config), "approval: forks\n")
	}
}
