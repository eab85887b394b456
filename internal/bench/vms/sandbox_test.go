package vms

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
	"github.com/firebreak-ci/firebreak/internal/sandbox"
	"github.com/firebreak-ci/firebreak/netns"
)

// BenchmarkRatioSandboxExec runs `true` in one guest both ways, each from the start of its client to that one's exit.
func BenchmarkRatioSandboxExec(b *testing.B) {
	defer failOnPanic(b)
	r := newRig(b, "exec")
	row := ratio.Comparison{ID: "exec", Measure: "`sandbox exec` of `true`", Unit: ratio.Seconds, Target: ratio.AtMost(1.5), Emulated: emulated}
	sshd := os.Getenv("FIREBREAK_BENCH_SSHD")
	if sshd == "" {
		ratio.Skip(b, "there is no SSH server for the guest", row)
		return
	}
	output := func(argv ...string) string {
		cmd := exec.CommandContext(context.WithoutCancel(b.Context()), argv[0], argv[1:]...)
		var stderr strings.Builder
		cmd.Stderr = &stderr
		out, err := cmd.Output()
		if err != nil {
			panic(fmt.Sprint(argv, err, stderr.String()))
		}
		return string(out)
	}
	file, _ := r.configure(r.images, "snapshots: false")
	id := strings.TrimSpace(output("firebreak", "sandbox", "create", "--config", file, "-C", b.TempDir(), "--mount", sshd+":sshd"))
	defer output("firebreak", "sandbox", "destroy", id)

	// SSH gets every advantage: no PAM, no start-up file for its shell, and the tap to itself, without the proxy or the rules.
	dir := b.TempDir()
	key := dir + "/key"
	must.Do(b, os.WriteFile(key, []byte(output("firebreak", "sandbox", "exec", id, "--", "sh", "-ec", `mkdir -p /run/sshd ~/.ssh; cd ~/.ssh; rm -f ~/.bashrc /etc/bash.bashrc
		grep -q ^sshd: /etc/passwd || echo sshd:x:999:65534::/run/sshd:/bin/false >>/etc/passwd; export LD_LIBRARY_PATH=/mnt/sshd
		/mnt/sshd/ssh-keygen -q -t ed25519 -N '' -f key; cp key.pub authorized_keys; /mnt/sshd/sshd -f /dev/null -h ~/.ssh/key -o StrictModes=no; cat key`)), 0o600))
	guest, _ := netns.Addresses()
	ssh := append(strings.Fields(cmp.Or(os.Getenv("FIREBREAK_BENCH_SSH"), "ssh")), "-F", "/dev/null", "-S", dir+"/mux", "root@"+guest.Addr().String())
	master := exec.CommandContext(b.Context(), ssh[0], append(ssh[1:], "-M", "-N", "-i", key, "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-o", "LogLevel=error")...)
	master.Stderr = os.Stderr
	must.Do(b, startBesideGuest(must.Get(sandbox.Do(b.Context(), id, sandbox.Call{Status: true}, sandbox.Streams{})).Status.PID, master))
	defer func() { _, _ = master.Process.Kill(), master.Wait() }()
	must.Eventually(b, "the SSH connection", func() bool { return unix.Access(dir+"/mux", unix.F_OK) == nil })

	// Without its master a client must fail, and not connect from this namespace.
	ssh = append(ssh, "-o", "ProxyCommand=false")
	const which = "/proc/sys/kernel/random/boot_id"
	must.Equal(b, "the guest that SSH reaches", output(append(ssh, "cat", which)...), output("firebreak", "sandbox", "exec", id, "--", "cat", which))
	row.Ours = &ratio.Side{Name: "sandbox exec", Run: ratio.Timed(func() { output("firebreak", "sandbox", "exec", id, "--", "true") })}
	row.Rival = &ratio.Side{Name: "`ssh`, on a connection that is open", Run: ratio.Timed(func() { output(append(ssh, "true")...) })}
	quiet(b)
	ratio.Run(b, 51, row)
}

// startBesideGuest starts a program in the network namespace that a sandbox's process holds, and takes the rules out of that.
func startBesideGuest(owner int, cmd *exec.Cmd) error {
	for _, path := range must.Get(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", owner))) {
		if target, _ := os.Readlink(path); !strings.HasPrefix(target, "net:") || target == must.Get(os.Readlink("/proc/self/ns/net")) {
			continue
		}
		namespace := must.Get(os.Open(path))
		defer namespace.Close()
		rules := must.Get(nftables.New(nftables.WithNetNSFd(int(namespace.Fd()))))
		rules.FlushRuleset()
		if err := rules.Flush(); err != nil {
			return err
		}
		started := make(chan error)
		go func() {
			runtime.LockOSThread() // for good, so that the thread ends with this
			err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
			if err == nil {
				err = cmd.Start()
			}
			started <- err
		}()
		return <-started
	}
	return fmt.Errorf("process %d holds no network namespace", owner)
}
