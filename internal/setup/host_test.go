package setup_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// setupWith is setup with more variables.
func (w *world) setupWith(env ...string) *process {
	p := w.command("setup", "--force", "--config", w.config, "--github-url", w.hub.URL, "--public-url", "http://"+w.listen, "--listen", w.listen, "--state-dir", "state")
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = append(p.cmd.Env, env...), p, p
	return p.start(nil)
}

func TestTheHostsSettingsAreCopied(t *testing.T) {
	w := newWorld(t)
	must.Do(t, os.Symlink(must.Get(exec.LookPath("go")), w.dir+"/bin/go"))
	must.Write(t, w.dir+"/bin/npm", "#!/bin/sh\necho https://host.example.test/npm/\n")
	must.Write(t, w.config, "registries: {npm: https://mine.example.test}\n")
	p := w.setupWith("HOME="+w.dir, "GOPROXY=https://ann:hunter2@go.example.test/mod,direct", "GOSUMDB=sum.example.test+1+key",
		"no_proxy=localhost, .corp.example.test,git.example.test:8443,10.0.0.0/8")
	c := w.complete(p)
	must.Equal(t, "registries", fmt.Sprint(c.Registries), "map[go:[https://go.example.test/mod] go_checksums:[https://sum.example.test] npm:[https://mine.example.test]]")
	must.Equal(t, "proxy", c.Egress.Proxy.String(), w.proxy.URL)
	must.Equal(t, "no_proxy", fmt.Sprint(c.Egress.NoProxy), "corp.example.test:*, *.corp.example.test:*, git.example.test:8443, *.git.example.test:8443")
	must.Contain(t, p.String(), "left out of it: 10.0.0.0/8.", "https://go.example.test/mod")
	must.Lack(t, p.String()+read(w.config), "hunter2")
}

func TestAProxyIsNotCopiedWithAPasswordOrOverAnother(t *testing.T) {
	w := newWorld(t)
	p := w.setupWith("https_proxy=http://ann:hunter2@127.0.0.1:1")
	must.Equal(t, "proxy", w.complete(p).Egress.Proxy, nil)
	must.Contain(t, p.String(), "https_proxy is not copied", "proxy_credentials_file")
	must.Lack(t, p.String()+read(w.config), "hunter2")

	w = newWorld(t)
	must.Write(t, w.config, "egress: {proxy: '127.0.0.1:2'}\n")
	must.Equal(t, "proxy", w.complete(w.setupWith()).Egress.Proxy.Host, "127.0.0.1:2")
}

func TestTheClientsOfThePersonBehindSudoRunAsThatPerson(t *testing.T) {
	must.BeRoot(t)
	w, home := newWorld(t), t.TempDir()
	must.Write(t, w.dir+"/bin/npm", "#!/bin/sh\necho https://root.example.test\n")
	must.Write(t, w.dir+"/bin/pip", "#!/bin/sh\necho \"global.index-url='https://root.example.test'\"\n")
	// This person has set npm, and left pip as it came.
	must.Write(t, home+"/.local/bin/npm", "#!/bin/sh\n[ $HOME != "+home+" ] || echo https://person.example.test/$(/usr/bin/id -u)/$ROOTS\n")
	must.Write(t, home+"/.local/bin/pip", "#!/bin/sh\necho '--index-url <url> (default https://usual.example.test)'\n")
	must.Do(t, exec.CommandContext(t.Context(), "chmod", "-R", "a+rx", home).Run())
	must.Do(t, os.Chmod(filepath.Dir(home), 0o755))
	c := w.complete(w.setupWith("SUDO_UID=65534", "SUDO_GID=65534", "SUDO_HOME="+home, "ROOTS=variable"))
	must.Equal(t, "npm", fmt.Sprint(c.Registries[preset.NPM]), "[https://person.example.test/65534]")
	must.Equal(t, "pip", fmt.Sprint(c.Registries[preset.Pip]), "[https://root.example.test]")
}

func TestDoctorAndTheDaemonReadTheOperatorsFiles(t *testing.T) {
	w := newWorld(t)
	w.configure("egress: {proxy: '127.0.0.1:1', proxy_credentials_file: login, ca_files: ca.pem}\n" +
		"credentials: {api: {secret_file: token, host: api.example.test, methods: GET, paths: /**, repositories: '*'}}\n")
	must.Write(t, w.dir+"/etc/login", "hunter2")
	must.Write(t, w.dir+"/etc/ca.pem", "none")
	faults := []string{"egress.ca_files", "must hold one line, USER:PASSWORD", "credentials.api.secret_file"}
	must.Lack(t, w.overPipes("serve", "--config", w.config).exits(1, faults...), "hunter2")

	must.Contain(t, w.doctor(), append(faults, "FAIL  uplink", "FAIL  secrets    credentials.api", "login has mode")...)
}
