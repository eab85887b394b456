package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
	"github.com/firebreak-ci/firebreak/internal/rig/registries"
)

const (
	dockerJob      = "image: default:actions\nmemory: 1GiB\ndisk: 1GiB\ntimeout: 30m\n"
	dockerSettings = "registries: {containers: https://" + registries.Containers + "}\n"
)

// boxRegistry serves acme/box, which is BusyBox out of default:actions. It returns what a site's "egress" needs for that.
func boxRegistry(t *testing.T) (*registries.Server, string) {
	full(t)
	if backend == "" {
		t.Skip("boots VMs; run `make test-full`")
	}
	store := machine.Images(config.Default())
	disk := store.Path(must.Get(store.Get(images.Actions)).Root)
	busybox := must.Get(exec.CommandContext(t.Context(), "debugfs", "-R", "cat /usr/bin/busybox", disk).Output())
	files := []ocitest.Entry{ocitest.Dir("bin"), ocitest.File("bin/busybox", string(busybox))}
	for _, program := range strings.Fields("sh cat httpd wget sleep") {
		files = append(files, ocitest.Symlink("bin/"+program, "busybox"))
	}
	server := registries.Start(t, listen("127.0.0.1:443"))
	server.Push("acme/box:1", ocitest.Image([]string{"PATH=/bin"}, ocitest.Gzip(files...)))
	pinned := append([]string{"allowed.test", "run.denied.test", "build.denied.test", "registry.denied.test"}, registries.Hosts...)
	return server, fmt.Sprintf("ca_files: %s, resolve: {%s: 127.0.0.1}",
		must.Write(t, t.TempDir()+"/authority.pem", server.Authority), strings.Join(pinned, ": 127.0.0.1, "))
}

func asStep(script string) string { return "\n- run: |" + strings.ReplaceAll(script, "\n", "\n    ") }

func TestDockerBuildsAndRunsUnderTheJobsEgress(t *testing.T) {
	registry, egress := boxRegistry(t)
	s, server := newSite(t, egress, dockerSettings), web(t)
	p := s.runJob(dockerJob+"user: runner\negress: {allow: [{preset: containers}, allowed.test]}\nsteps:"+asStep(`
pgrep dockerd || echo "no dockerd yet"
sudo mv /usr/bin/kmod /usr/bin/hidden
sudo ip link add type dummy && echo "loaded without modprobe"
sudo mv /usr/bin/hidden /usr/bin/kmod
sudo modprobe tun && echo "loaded by modprobe"
docker info --format 'driver {{.Driver}}, cgroup {{.CgroupVersion}}'`)+asStep(`
cat >Dockerfile <<END
FROM acme/box:1
RUN <<SCRIPT
wget -qO /index.html http://allowed.test/from-a-build
wget -qO- http://build.denied.test/ || echo "build denied" >/refused
SCRIPT
RUN --mount=type=secret,id=roots,target=/etc/ssl/certs/ca-certificates.crt,mode=0444 test -s /etc/ssl/certs/ca-certificates.crt
END
docker build --secret id=roots,src="$SSL_CERT_FILE" --tag built .`)+asStep(`
docker run --rm --memory 64m built sh -ec '
  cat /refused /sys/fs/cgroup/memory.max
  wget -qO /dev/null http://allowed.test/from-a-container
  wget -qO- http://run.denied.test/ || echo "run denied"'`)+asStep(`
docker network create own
docker run --detach --name server --network own --publish 8080:80 built httpd -f
until curl -fs localhost:8080 >by-port; do sleep 1; done
echo "by port: $(cat by-port)"
docker run --rm --network own built sh -ec '
  echo "by name: $(wget -qO- http://server/)"
  wget -qO /dev/null http://allowed.test/from-a-network
  wget -qO- http://run.denied.test/ || echo "network denied"'`)).expectEnd(0, "success ")

	must.Contain(t, p.stdout.String(), "no dockerd yet\n", "loaded without modprobe\n", "loaded by modprobe\n", "driver overlay2, cgroup 2\n",
		"build denied\n67108864\n", "run denied\n", "by port: web for allowed.test\n", "by name: web for allowed.test\n", "network denied\n")
	must.Equal(t, "what left the VM", strings.ReplaceAll(strings.Join(server.Take(), ", "), "connection, ", ""),
		"GET allowed.test /from-a-build, GET allowed.test /from-a-container, GET allowed.test /from-a-network")
	must.Contain(t, targets(registry.Take()), "GET containers.example.test/v2/acme/box/blobs/")
	r := p.report()
	must.Contain(t, hosts(r), "build.denied.test denied no_rule", "run.denied.test denied no_rule")
	must.Contain(t, fmt.Sprint(r.Packages), "acme/box")
}

func TestDockerThatAJobStartsIsLeftToIt(t *testing.T) {
	full(t)
	// This dockerd is slow to take over the socket, so its client surely finds the agent there.
	// containerd goes first, since dockerd would give it only 15 s.
	p := newSite(t, "", "").runJob(dockerJob+"steps:"+asStep(`
containerd >/tmp/containerd.log 2>&1 &
until [ -e /run/containerd/containerd.sock ]; do kill -0 $!; sleep 1; done
printf '#!/bin/sh\nuntil [ -e /tmp/asked ]; do sleep 1; done; exec dockerd "$@"' >dockerd; chmod +x dockerd
./dockerd --label whose=own >/tmp/dockerd.log 2>&1 &
until docker version >/dev/null 2>&1; do touch /tmp/asked; kill -0 $!; sleep 1; done
docker info --format '{{.Labels}}'`)).expectEnd(0, "success ")
	must.Equal(t, "its labels", p.stdout.String(), "[whose=own]\n")
}

const servedJob = `
services:
  web:
    image: acme/box:1
    env: {PAGE: "$(id) 'quoted'"}
    command: [sh, -c, 'sleep 5; echo "$PAGE" >/index.html; exec httpd -fvv']
    ports: ["8080:80"]
    options: --health-cmd "wget -qO /dev/null http://127.0.0.1/" --health-interval 2s --health-retries 200
  client:
    image: containers.example.test/acme/box:1
    command: sh -c 'wget -qO- http://run.denied.test/; until wget -qO- http://web/; do sleep 1; done; sleep 9999'
steps:
  - name: reach
    run: echo "by port $(curl -fsS localhost:8080)"; echo "by name $(curl -fsS web)"
  - name: break
    run: until docker logs client 2>/dev/null | grep quoted >/dev/null; do sleep 1; done; exit 3
`

// The default branch grants the image and the preset. The services are the pull request's own.
func TestDockerServicesAreReachedByTheSteps(t *testing.T) {
	_, egress := boxRegistry(t)
	file := func(work string) string {
		return "jobs:\n  test:\n    " + strings.ReplaceAll(dockerJob+"egress: {allow: [{preset: containers}]}"+work, "\n", "\n    ")
	}
	s := newServiceWith(t, t.TempDir(), file("\nsteps: [{run: make}]"), egress, dockerSettings)
	pr := must.Get(s.repo.Push(1, s.base, fakegithub.Files{jobfile.Name: file(servedJob)}))
	s.deliver(pr)
	s.follow(pr).expectExit(0)
	s.expectCheck(pr, "failure", "step 2 exited with status 3", "| `reach` | success |", "| `break` | failure", "| `run.denied.test` | denied",
		"service web is ready\n", "by port $(id) 'quoted'\n", "by name $(id) 'quoted'\n", "the log of service web ends:\n", "client | $(id) 'quoted'\n")
	s.awaitClean()
}

func TestDockerServicesThatFailSayWhy(t *testing.T) {
	_, egress := boxRegistry(t)
	s := newSite(t, egress, dockerSettings)
	const steps = "\nsteps: [{run: echo ran}]"
	for _, c := range []struct {
		name, job, end string
		says           []string
	}{
		{
			"unhealthy", dockerJob + "egress: {on_denied: fail, allow: [{preset: containers}]}\nservices:\n" +
				"  db: {image: 'acme/box:1', command: [sh, -c, 'echo no tables; sleep 9999'], health: {command: echo not ready; exit 1, retries: 2}}",
			"failure service", []string{"service db is unhealthy", "status 1: not ready", "db | no tables"},
		},
		{
			"denied", dockerJob + "services: {db: registry.denied.test/db}",
			"failure service", []string{"service db: registry.denied.test/db cannot be pulled", `add "- registry.denied.test" under egress.allow`},
		},
		{"no Docker", "services: {db: registry.denied.test/db}", "failure image", []string{`write "image: default:actions"`}},
	} {
		p := s.runJob(c.job+steps).expectEnd(1, c.end)
		r := p.report()
		must.Contain(t, r.Message, c.says...)
		must.Equal(t, c.name+": the step", fmt.Sprint(r.Steps[0].Conclusion, p.stdout.String()), "skipped")
	}
}
