package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
	"github.com/firebreak-ci/firebreak/internal/rig/registries"
)

// recipeSite has a store of its own, and the test registries as its mirrors.
type recipeSite struct {
	*site
	server *registries.Server
	store  string
}

func newRecipeSite(t *testing.T) recipeSite {
	full(t)
	own, server := borrowDefault(t), registries.Start(t, listen("127.0.0.1:443"))
	egress := fmt.Sprintf("ca_files: %s, resolve: {%s: 127.0.0.1}",
		must.Write(t, t.TempDir()+"/authority.pem", server.Authority), strings.Join(registries.Hosts, ": 127.0.0.1, "))
	return recipeSite{newSite(t, egress, "image_dir: "+own.Dir+strings.Replace(registrySettings, "registry.example.test/clients", "tools", 1)), server, own.Dir}
}

const smallVM = "\ncpus: 1\nmemory: 512MiB\ndisk: 512MiB\n"

func (s recipeSite) build(recipe string) *process {
	return s.command("image build", "-f", must.Write(s.t, s.t.TempDir()+"/recipe.yml", recipe+smallVM)).start()
}

func (s recipeSite) stored() string {
	return fmt.Sprint(must.Get(filepath.Glob(s.store + "/[bnr]*/*")))
}

// The first recipe cuts the default image down, and lets apt take the test archive, which is not signed.
const slimRecipe = `
name: slim
env: {FROM_BASE: kept, BOTH: base}
commands:
  - cd /usr; rm -r lib/gcc lib/modules lib/python3* lib/git-core include share/doc share/perl bin/git* bin/python3* bin/*-linux-gnu-* lib/*/*.a lib/*/perl lib/*/lib*san.*
  - echo 'Acquire::AllowInsecureRepositories "true"; APT::Get::AllowUnauthenticated "true";' >/etc/apt/apt.conf.d/unsigned
  - cd /usr/share/ca-certificates; ls mozilla/* | sed -n 1,2p >/etc/ca-certificates.conf; update-ca-certificates --fresh
  - mkdir /t /t/old; touch /t/gone /t/old/moved; echo base >/t/first; ln /t/first /t/twin; cp /usr/bin/true /t/capable
  - setcap cap_net_raw=ep /t/capable; cp -a /etc/apt/sources.list /t/sources
`

const toolsRecipe = `
name: tools
base: slim
packages: [greeting]
env: {BOTH: recipe}
egress: {allow: [{preset: npm}, {preset: pip}]}
commands:
  - echo "ran as $(id -u) on $(hostname) with $FROM_BASE $BOTH"; mkdir -p %[1]s; echo made >%[1]s/marker
  - curl -sS http://forbidden.example.test/ || echo refused
  - rm /t/gone; mv /t/old /t/new; install -o 1000 -g 42 -m 4750 /dev/null /t/setuid; echo new >/t/a; ln /t/a /t/b; mkfifo /t/fifo; ln -s a /t/link
  - 'echo "# mine" | tee -a /etc/apt/sources.list >>/t/sources; echo fund=false >>/root/.npmrc; update-ca-certificates'
  - touch /workspace/left; mkdir /t/mounted; mount -t tmpfs tmpfs /t/mounted; touch /t/mounted/left; sleep 1000 &
`

func TestRecipe(t *testing.T) {
	s, onHost := newRecipeSite(t), t.TempDir()
	s.build(slimRecipe).expectExit(0)
	recipe := fmt.Sprintf(toolsRecipe, onHost)
	built := s.build(recipe).expectExit(0)
	must.Contain(t, built.stderr.String(), "Setting up greeting", "\nran as 0 on firebreak with kept recipe\n", "\nrefused\n", `add "- forbidden.example.test" under egress.allow`)
	must.Equal(t, "files made on the host", len(must.Get(os.ReadDir(onHost))), 0)
	must.Contain(t, targets(s.server.Take()), "/main/pool/main/g/greeting/")
	must.Contain(t, s.command("image list").start().expectExit(0).stdout.String(),
		"built on default from recipe.yml", fmt.Sprintf("built on slim from recipe.yml (sha256:%.6x)", sha256.Sum256([]byte(recipe+smallVM))))

	// A site with no authority and no mirror, so that its agent writes none. The job reads the image's own drive for the rest.
	plain := newSite(t, "", "image_dir: "+s.store+"\nimages: {allow: [tools]}")
	p := plain.runScript(`cat /opt/greeting `+onHost+`/marker; echo $FROM_BASE $BOTH "[$DEBIAN_FRONTEND]"
		mkdir /drive; for disk in /dev/vd?; do mount -r $disk /drive 2>/dev/null || continue; [ -d /drive/t ] && break; umount /drive; done; cd /drive
		echo t/* t/new/* t/mounted/*; stat -c '%n %a %u:%g %h %F' t/setuid t/a t/first t/fifo t/link; [ t/a -ef t/b -a t/first -ef t/twin ]; getcap t/capable
		cmp t/sources etc/apt/sources.list; cat root/.npmrc; grep -c BEGIN etc/ssl/certs/ca-certificates.crt; wc -c <etc/hostname
		echo traces:; find . -name '*firebreak*' -o -lname '*firebreak*'; find etc/ssl/certs -xtype l; find var/lib/apt/lists -mindepth 1; find var/cache/apt -type f -size +0
		grep -rl example.test etc root home || true
		ls -d workspace etc/resolv.conf etc/pip.conf etc/uv .yarnrc.yml var/lib/docker usr/lib/modules usr/include 2>/dev/null || true`, "--image", "tools").expectEnd(0, "success ")
	must.Equal(t, "the job's output", p.stdout.String(), `hello from apt
made
kept recipe []
t/a t/b t/capable t/fifo t/first t/link t/mounted t/new t/setuid t/sources t/twin t/new/moved t/mounted/*
t/setuid 4750 1000:42 1 regular empty file
t/a 644 0:0 2 regular file
t/first 644 0:0 2 regular file
t/fifo 644 0:0 1 fifo
t/link 777 0:0 1 symbolic link
t/capable cap_net_raw=ep
fund=false
2
0
traces:
`)
}

func TestRecipeThatFailsStoresNothing(t *testing.T) {
	s := newRecipeSite(t)
	musl, _ := muslLayer()
	s.command("image import", must.Write(t, t.TempDir()+"/image.tar", string(ocitest.DockerSave(map[string]v1.Image{"tools": ocitest.Image(nil, musl)})))).start().expectExit(0)
	must.Write(t, s.config, string(must.Get(os.ReadFile(s.config)))+"limits: {image: 16MiB}\n")
	before := s.stored()
	for recipe, want := range map[string]string{
		"commands: [echo one, exit 3, echo never]": "command 2 exited with status 3",
		"commands: [true]":                         "larger than 16MiB",
		"commands: [sleep 1000]\ntimeout: 5s":      "time limit of 5s",
		"commands: [getent hosts a.example.test || sleep 1000]\negress: {on_denied: fail}": `"on_denied: fail"`,
		"base: tools\npackages: [greeting]":                                                `"packages" needs apt`,
	} {
		stderr := s.build("name: other\n" + recipe).expectExit(1).stderr.String()
		must.Contain(t, stderr, want, "nothing is stored")
		must.Lack(t, stderr, "never")
		must.Equal(t, "the store", s.stored(), before)
	}
}
