package installed

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// One host lives through it all, since each boot of a VM on it is slow.
func TestPackage(t *testing.T) {
	h := newHost(t)
	h.stage("a fresh installation runs a job", freshInstallation)
	h.check("the units are sound", unitsAreSound)
	h.check("control is not root", controlIsNotRoot)
	h.check("the worker has no port and no keys", workerIsKeptApart)
	h.check("sudo leaves nothing of root's", sudoLeavesNothing)
	h.check("reload", reload)
	h.check("an upgrade waits for the job", upgrade)
	h.check("purge keeps records and keys", purge)
	h.sh("rm -rf /etc/firebreak /var/lib/firebreak-control")
	h.check("go install runs a job", goInstall)
	h.check("a daemon that ran as root is adopted", adoption)
}

func (h host) copyKeys(dir, owner string) {
	h.sh(fmt.Sprintf("install -D -m 600 -o %s -t %s %s/app.pem %[3]s/webhook-secret", owner, dir, filepath.Dir(h.hub.KeyFile())))
}

func freshInstallation(h host) {
	must.Contain(h, h.sh("dpkg -i /lab/firebreak.deb"), "sudo firebreak setup")
	must.Equal(h, "before it is set up", h.show(control, "ActiveState"), "inactive")
	h.copyKeys("/etc/firebreak/control", "firebreak")
	must.Write(h, configFile, strings.NewReplacer(
		"listen: 127.0.0.1:8080", "listen: "+listen, "#repositories", "repositories", "approval: first-time", "approval: never",
		"#app_id: 1", fmt.Sprint("app_id: ", fakegithub.AppID), "#private_key_file", "private_key_file", "#webhook_secret_file", "webhook_secret_file",
		"https://github.com", h.hub.URL,
	).Replace(string(must.Get(os.ReadFile(configFile))))+small)
	h.sh("systemctl enable --now " + both)
	h.await("the worker's trial VM", h.succeeds("journalctl -u "+worker+" | grep msg=ready"))
	h.passes(h.open("true"))
}

func unitsAreSound(h host) {
	must.Equal(h, "complaints", h.sh("systemd-analyze verify --man=no "+control+".service "+worker+".service"), "")
	for unit, most := range map[string]float64{control: 2, worker: 6} {
		found := regexp.MustCompile(`Overall exposure level for \S+ ([\d.]+)`).FindStringSubmatch(h.sh("systemd-analyze security --no-pager " + unit))
		if h.Log(found[0]); must.Get(strconv.ParseFloat(found[1], 64)) > most {
			h.Errorf("that is over %v", most)
		}
	}
}

func controlIsNotRoot(h host) {
	pid := h.show(control, "MainPID")
	must.Equal(h, "its user", h.sh("ps -o user:20= -p "+pid), "firebreak")
	must.Contain(h, h.sh("cat /proc/"+pid+"/status"), "CapEff:\t0000000000000400", "CapBnd:\t0000000000000400", "NoNewPrivs:\t1")
	must.Equal(h, "who may read its memory", h.sh("stat -c %U /proc/"+pid+"/mem"), "root")
	h.await("a git that waits for the next commit", h.succeeds("pgrep -u firebreak -x git"))
	filters := must.Get(strconv.Atoi(h.sh("awk '/Seccomp_filters/ {print $2}' /proc/" + pid + "/status")))
	must.Contain(h, h.sh("cat /proc/$(pgrep -o -u firebreak -x git)/status"), "CapEff:\t0000000000000000", fmt.Sprintf("Seccomp_filters:\t%d\n", filters+1))
}

func workerIsKeptApart(h host) {
	pid, listening := h.show(worker, "MainPID"), h.sh("ss -H --listening --processes --tcp --udp --unix")
	must.Contain(h, listening, "pid="+h.show(control, "MainPID")+",")
	must.Lack(h, listening, "pid="+pid+",")
	itsView := "nsenter --mount --target " + pid + " cat "
	h.sh(itsView + configFile)
	for _, file := range []string{"/etc/firebreak/control/app.pem", "/var/lib/firebreak-control/firebreak.db"} {
		h.sh("test -s " + file)
		must.Equal(h, "the worker can read "+file, h.succeeds(itsView+file)(), false)
	}
}

func sudoLeavesNothing(h host) {
	job := h.sh("ls /var/lib/firebreak-control/jobs")
	h.await("the seal", h.succeeds("test -e /var/lib/firebreak-control/jobs/"+job+"/1/seal.json"))
	h.sh("cd /root; firebreak audit export " + job + ` -o record.tar.gz
		firebreak token create --name a --role reader; firebreak audit key >key.pem; firebreak audit key rotate; firebreak workers list
		firebreak audit verify record.tar.gz --key key.pem; firebreak audit search --host ` + allowed + `; firebreak backup -o backup.tar.gz`)
	must.Contain(h, h.sh("firebreak jobs replay "+job), "a greeting")
	must.Equal(h, "what is not control's", h.sh("find /var/lib/firebreak-control ! -user firebreak"), "")
}

func reload(h host) {
	pids := h.show(both, "MainPID")
	h.sh("echo '# changed' >>" + configFile + "; systemctl reload " + both)
	for _, unit := range []string{control, worker} {
		h.await(unit+" to reload", h.succeeds("journalctl -u "+unit+" | grep 'level=info.*reloaded'"))
	}
	must.Equal(h, "the processes", h.show(both, "MainPID"), pids)
}

func upgrade(h host) {
	before := h.show(control, "MainPID")
	commit := h.open("sleep 30")
	job := h.awaitCheck(commit, "in_progress").ExternalID
	h.await("its VM", h.succeeds("ls /sys/fs/cgroup/firebreak-*/cpu.max"))
	h.sh("systemctl daemon-reload")
	must.Lack(h, h.sh("cd /sys/fs/cgroup; cat firebreak-*/cpu.max firebreak-*/memory.max firebreak-*/pids.max"), "max")

	h.sh("dpkg -i /lab/firebreak.deb")
	h.passes(commit)
	must.Equal(h, "its attempts", h.sh("ls /var/lib/firebreak-control/jobs/"+job), "1")
	must.Equal(h, "the services", h.sh("systemctl is-active "+both), "active\nactive")
	must.Equal(h, "control is a new process", h.show(control, "MainPID") != before, true)
	at := func(unit, when string) int { return must.Get(strconv.Atoi(h.show(unit, when+"TimestampMonotonic"))) }
	h.Logf("the worker drained for %d s", (at(worker, "InactiveEnter")-at(worker, "ActiveExit"))/1e6)
	must.Equal(h, "the worker had ended when control was told to", at(worker, "InactiveEnter") <= at(control, "ActiveExit"), true)
}

func purge(h host) {
	h.sh("systemctl stop " + both)
	must.Equal(h, "how they ended", h.show(control, "Result")+" "+h.show(worker, "Result"), "success success")
	must.Equal(h, "what is left", h.sh("pgrep -au firebreak || true; find /sys/fs/cgroup -maxdepth 1 -name 'firebreak-*'; ls /var/lib/firebreak/vms"), "")
	h.sh("systemctl start " + control)
	must.Contain(h, h.sh("dpkg --purge firebreak"), "kept /etc/firebreak/control", "kept /var/lib/firebreak-control")
	must.Equal(h, "what is left", h.sh("pgrep -au firebreak || true; find /etc/systemd -name 'firebreak*'"), "")
	h.sh("test -s /etc/firebreak/control/app.pem; test -s /var/lib/firebreak-control/firebreak.db")
}

func goInstall(h host) {
	program := must.Get(elf.Open("/lab/go/firebreak"))
	defer program.Close()
	must.Equal(h, "it was built with cgo", program.Section(".interp") != nil, true)
	must.Write(h, "/root/project/.firebreak.yml", "jobs:\n  test: {cpus: 1, memory: 256MiB, disk: 512MiB, steps: [{user: runner, run: 'echo I am $(id -un)'}]}\n")
	must.Contain(h, h.sh("cd /root/project; /lab/go/firebreak run"), "I am runner")
}

func adoption(h host) {
	h.sh("dpkg-deb --extract /lab/firebreak.deb /tmp/made; cp /tmp/made/usr/bin/* /usr/local/bin")
	h.copyKeys("/etc/firebreak", "root")
	mine := strings.ReplaceAll(h.hub.Config(), filepath.Dir(h.hub.KeyFile())+"/", "") + "listen: " + listen + "\nrepositories: [acme/*]\napproval: never\n" + small
	must.Write(h, configFile, mine)
	h.sh("systemd-run --unit firebreak-by-hand -p Type=notify -p TimeoutStartSec=5min /usr/local/bin/firebreak serve")
	old := h.passes(h.open("true"))
	key := h.sh("firebreak audit key")

	// The worst answer to dpkg's question.
	must.Contain(h, h.sh("dpkg --force-confnew -i /lab/firebreak.deb"), "setup --adopt", "/usr/local/bin/firebreak comes first")
	must.Equal(h, "the copy", string(must.Get(os.ReadFile(configFile+".before-package"))), mine)
	h.sh("systemctl stop firebreak-by-hand; rm /usr/local/bin/firebreak /usr/local/bin/firebreak-agent")
	refusal, _ := h.try("firebreak setup --adopt")
	must.Contain(h, refusal, "before-package")
	h.sh("cp " + configFile + ".before-package " + configFile + "; firebreak setup --adopt; systemctl enable --now " + both)

	h.passes(h.open("true"))
	must.Equal(h, "the key", h.sh("firebreak audit key"), key)
	must.Contain(h, h.sh("firebreak jobs logs "+old), "a greeting")
	h.sh("firebreak audit check; test ! -e /etc/firebreak/app.pem")
}
