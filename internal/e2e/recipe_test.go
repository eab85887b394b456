package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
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

// importSmall stores a few of this host's programs as the image "small". A build sends its whole root out of the VM,
// and the default image's is too much for the lab host.
func (s recipeSite) importSmall() {
	files := []ocitest.Entry{ocitest.File("t/gone", ""), ocitest.File("t/old/moved", ""), ocitest.File("t/first", "base"), ocitest.Link("t/twin", "t/first")}
	var programs []string
	for name := range strings.FieldsSeq("sh cat id install ln mkdir mkfifo mount mv rm sleep stat touch") {
		programs = append(programs, must.Get(exec.LookPath(name)))
		files = append(files, ocitest.File("bin/"+name, string(must.Get(os.ReadFile(programs[len(programs)-1])))))
	}
	needs := string(must.Get(exec.CommandContext(s.t.Context(), "ldd", programs...).Output()))
	for _, library := range slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`/\S+\.so\S*`).FindAllString(needs, -1)))) {
		files = append(files, ocitest.File(library[1:], string(must.Get(os.ReadFile(library)))))
	}
	image := ocitest.Image([]string{"FROM_BASE=kept", "BOTH=base"}, ocitest.Raw(ocitest.Tar(files...)))
	s.command("image import", must.Write(s.t, s.t.TempDir()+"/image.tar", string(ocitest.DockerSave(map[string]v1.Image{"small": image})))).start().expectExit(0)
}

// plainSite has no authority and no mirror, so that its agent writes none.
func (s recipeSite) plainSite() *site {
	return newSite(s.t, "", "image_dir: "+s.store+"\nimages: {allow: [tools]}")
}

const filesRecipe = `
name: tools
base: small
env: {BOTH: recipe}
egress: {allow: [{host: a.example.test, methods: [GET]}, a.example.test]}
commands:
  - echo "ran as $(id -u) on $(cat /proc/sys/kernel/hostname) with $FROM_BASE $BOTH"; mkdir -p %[1]s; echo made >%[1]s/marker
  - rm /t/gone; mv /t/old /t/new; install -o 1000 -g 42 -m 4750 /dev/null /t/setuid; echo new >/t/a; ln /t/a /t/b; mkfifo /t/fifo; ln -s a /t/link
  - touch -d @1000.9 /t/a; touch /workspace/left /run/docker.pid; mkdir /t/mounted; mount -t tmpfs tmpfs /t/mounted; touch /t/mounted/left; sleep 1000 &
`

func TestRecipe(t *testing.T) {
	s, onHost := newRecipeSite(t), t.TempDir()
	s.importSmall()
	recipe := fmt.Sprintf(filesRecipe, onHost)
	must.Contain(t, s.build(recipe).expectExit(0).stderr.String(), "\nran as 0 on firebreak with kept recipe\n", "recipe.yml:5:58: warning: ")
	must.Equal(t, "files made on the host", len(must.Get(os.ReadDir(onHost))), 0)
	must.Contain(t, s.command("image list").start().expectExit(0).stdout.String(),
		fmt.Sprintf("built on small from recipe.yml (sha256:%.6x)", sha256.Sum256([]byte(recipe+smallVM))))

	p := s.plainSite().runScript(`cat `+onHost+`/marker; echo $FROM_BASE $BOTH "[$DEBIAN_FRONTEND]" /run/docker*; cd /
		echo t/* t/new/* t/mounted/*; stat -c '%n %a %u:%g %h %F' t/setuid t/a t/fifo t/link; stat -c '%h %Y' t/b; stat -c %h t/first
		[ t/a -ef t/b -a t/first -ef t/twin ]`, "--image", "tools").expectEnd(0, "success ")
	must.Equal(t, "the job's output", p.stdout.String(), `made
kept recipe [] /run/docker*
t/a t/b t/fifo t/first t/link t/mounted t/new t/setuid t/twin t/new/moved t/mounted/*
t/setuid 4750 1000:42 1 regular empty file
t/a 644 0:0 2 regular file
t/fifo 644 0:0 1 fifo
t/link 777 0:0 1 symbolic link
2 1000
2
`)
}

// The first recipe cuts the default image down, and lets apt take the test archive, which is not signed.
const slimRecipe = `
name: slim
env: {FROM_BASE: kept}
commands:
  - cd /usr; rm -r lib/gcc lib/modules lib/python3* lib/git-core include share/doc share/perl bin/git* bin/python3* bin/*-linux-gnu-* lib/*/*.a lib/*/perl lib/*/lib*san.*
  - echo 'Acquire::AllowInsecureRepositories "true"; APT::Get::AllowUnauthenticated "true";' >/etc/apt/apt.conf.d/unsigned
  - cd /usr/share/ca-certificates; ls mozilla/* | sed -n 1,2p >/etc/ca-certificates.conf; update-ca-certificates --fresh
  - mkdir /t; cp /usr/bin/true /t/capable; setcap cap_net_raw=ep /t/capable; cp -a /etc/apt/sources.list /t/sources
`

const toolsRecipe = `
name: tools
base: slim
packages: [greeting]
egress: {allow: [{preset: npm}, {preset: pip}]}
commands:
  - curl -sS http://forbidden.example.test/ || echo refused
  - 'echo "# mine" | tee -a /etc/apt/sources.list >>/t/sources; echo fund=false >>/root/.npmrc; update-ca-certificates; touch /workspace/left'
  - cat "$(ls /usr/share/ca-certificates/mozilla/* | sed -n 3p)" >>/etc/ssl/certs/ca-certificates.crt
`

func TestRecipeOnDebian(t *testing.T) {
	if _, err := os.Stat("/lab/bin"); err == nil {
		t.Skip("copies hundreds of megabytes and runs apt, which takes the lab host too long; it runs on the QEMU half of scripts/vm-tests.sh")
	}
	s := newRecipeSite(t)
	s.build(slimRecipe).expectExit(0)
	must.Contain(t, s.build(toolsRecipe).expectExit(0).stderr.String(), "Setting up greeting", "\nrefused\n", `add "- forbidden.example.test" under egress.allow`)
	must.Contain(t, targets(s.server.Take()), "/main/pool/main/g/greeting/")
	must.Contain(t, s.command("image list").start().expectExit(0).stdout.String(), "built on default from recipe.yml", "built on slim from recipe.yml")

	// The job reads the image's own drive, where its agent has written nothing.
	p := s.plainSite().runScript(`cat /opt/greeting; echo $FROM_BASE
		mkdir /drive; for disk in /dev/vd?; do mount -r $disk /drive 2>/dev/null || continue; [ -d /drive/t ] && break; umount /drive; done; cd /drive
		getcap t/capable; cmp t/sources etc/apt/sources.list; cat root/.npmrc; grep -c BEGIN etc/ssl/certs/ca-certificates.crt; wc -c <etc/hostname
		echo traces:; find . -name '*firebreak*' -o -lname '*firebreak*'; find etc/ssl/certs -xtype l; find var/lib/apt/lists -mindepth 1; find var/cache/apt -type f -size +0
		grep -rl example.test etc root home || true
		ls -d workspace etc/resolv.conf etc/pip.conf etc/uv .yarnrc.yml var/lib/docker usr/lib/modules usr/include 2>/dev/null || true`, "--image", "tools").expectEnd(0, "success ")
	must.Equal(t, "the job's output", p.stdout.String(), `hello from apt
kept
t/capable cap_net_raw=ep
fund=false
3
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
