package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// newTunedSite uses the store that scripts/tuned-store.sh makes.
func newTunedSite(t *testing.T, egress string) *site {
	store := images.Store{Dir: os.Getenv("FIREBREAK_TEST_TUNED")}
	if store.Dir == "" {
		t.Skip("needs the tuned kernel; run `make test-tuned`")
	}
	must.Equal(t, "the store's kernel", must.Get(store.Get(images.Default)).KernelKind(), images.TunedKernel)
	return newSite(t, egress, "images: {allow: [registry.example.test/docker]}\nimage_dir: "+store.Dir)
}

func TestTunedKernelRunsAnOrdinaryJob(t *testing.T) {
	p := newTunedSite(t, "").runScript(`
uname -r
zcat /proc/config.gz | grep -E "CONFIG_(CPU_)?MITIGATION"
echo "spectre_v2: $(cat /sys/devices/system/cpu/vulnerabilities/spectre_v2)"
echo "cpus: $(cat /sys/devices/system/cpu/kernel_max)"
echo "controllers: $(cat /sys/fs/cgroup/cgroup.controllers)"
echo 'int main(void) { return 0; }' | gcc -xc - -o /tmp/program; /tmp/program
truncate -s 8M /tmp/disk; mkfs.ext4 -q /tmp/disk; mount -o loop /tmp/disk /mnt
ip tuntap add mode tun; ip link add type veth
: <>/dev/fuse
unshare --user --map-root-user --pid --fork --net true
python3 -c 'import multiprocessing, os, socket; multiprocessing.Lock(); os.openpty(); socket.create_server(("::1", 0), family=socket.AF_INET6)'
`).expectEnd(0, "success ")
	must.Contain(t, p.stdout.String(), "-firebreak\n", "CONFIG_CPU_MITIGATIONS=y\n", "cpus: 31\n", "controllers: cpuset cpu io memory pids\n")
	must.Lack(t, p.stdout.String(), "is not set", "spectre_v2: Vulnerable")
}

func TestTunedKernelRunsDocker(t *testing.T) {
	s := newTunedSite(t, "resolve: {allowed.test: 127.0.0.1, denied.test: 127.0.0.1}")
	server := web(t)
	script := `
dockerd >/tmp/dockerd.log 2>&1 &
trap '[ $? = 0 ] || cat /tmp/dockerd.log >&2' EXIT
until docker version >/dev/null 2>&1; do kill -0 $!; sleep 1; done
docker info --format 'driver {{.Driver}}, cgroup {{.CgroupVersion}}'
mkdir -p /tmp/box/bin; cp /bin/busybox /tmp/box/bin; chroot /tmp/box /bin/busybox --install /bin
tar -C /tmp/box -c . | docker import - box
docker run --rm --memory 64m --pids-limit 50 --cpus 1 -v /workspace:/w box sh -ec '
  echo limits $(cd /sys/fs/cgroup; cat memory.max pids.max)
  grep Seccomp: /proc/self/status
  mknod /disk b 7 0; head -c1 /disk 2>&1 || true
  echo served >/w/index.html
  wget -qO- http://allowed.test/from-a-container
  wget -qO- http://denied.test/ || echo denied'
docker network create own
docker run -d --name service --network own -p 8080:80 -v /workspace:/w box httpd -f -h /w
until docker exec service wget -qO /dev/null http://127.0.0.1/; do sleep 1; done
echo "by name: $(docker run --rm --network own box wget -qO- http://service/)"
echo "by port: $(busybox wget -qO- http://127.0.0.1:8080/)"
`
	p := s.runJob("image: registry.example.test/docker\nmemory: 1GiB\ntimeout: 10m\negress: {allow: [allowed.test]}\nsteps:\n- run: |"+
		strings.ReplaceAll(script, "\n", "\n    ")).expectEnd(0, "success ")
	must.Contain(t, p.stdout.String(), "driver overlay2, cgroup 2", "limits 67108864 50\n", "Seccomp:\t2\n",
		"/disk: Operation not permitted", "denied\n", "by name: served\n", "by port: served\n")
	must.Equal(t, "what left the VM", strings.Join(server.Take(), ", "), "connection, GET allowed.test /from-a-container")
}
