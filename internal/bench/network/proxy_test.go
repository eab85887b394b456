package network

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/osthread"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
	"github.com/firebreak-ci/firebreak/netns"
)

const (
	serverName = "files.example.test"
	tapOwner   = 1_900_000_001
)

var pool = netip.MustParsePrefix("198.18.0.0/16")

// proxy is a running proxy, as a client sees it.
type proxy struct {
	name, namespace string
	// address is what a client dials for serverName.
	address netip.AddrPort
	pid     int
}

// inside runs fn on a thread in the namespace at path.
func inside(path string, fn func() error) error {
	return osthread.InNew(osthread.Network, func() error {
		handle, err := os.Open(path)
		if err != nil {
			return err
		}
		defer handle.Close()
		if err := unix.Setns(int(handle.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return fn()
	})
}

// program finds one that Debian keeps outside a user's PATH. It is empty if there is none.
func program(name string) string {
	for _, try := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(try); err == nil {
			return path
		}
	}
	return ""
}

// ready reports whether the comparisons are to run and can, and says why if they cannot.
func ready(b *testing.B, programs []string, comparisons ...ratio.Comparison) bool {
	var ids []string
	for _, c := range comparisons {
		ids = append(ids, c.ID)
	}
	if os.Geteuid() != 0 {
		ratio.Skip(b, "it needs root", comparisons...)
		return false
	}
	for _, name := range programs {
		if program(name) == "" {
			ratio.Skip(b, name+" is not installed", comparisons...)
			return false
		}
	}
	return ratio.Chosen(b, ids...)
}

func run(b *testing.B, input, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(b.Context(), program(name), args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, out)
	}
	return string(out), nil
}

// admitClients steers a client inside the namespace as the job's rules steer a guest: what is sent from inside passes another hook than what the tap brings.
func admitClients(b *testing.B, namespace, listener string) {
	_, router := netns.Addresses()
	must.Do(b, inside(namespace, func() error {
		if _, err := run(b, "", "ip", "route", "add", pool.String(), "dev", "lo", "src", router.String()); err != nil {
			return err
		}
		_, err := run(b, fmt.Sprintf(`table ip client {
			chain steer {
				type nat hook output priority -100
				ip daddr %s udp dport 53 dnat to %s:15053
				ip daddr %[1]s tcp dport 443 dnat to %[3]s
			}
		}`, pool, router, listener), "nft", "-f", "-")
		return err
	}))
}

// start runs a process until the benchmark ends.
func start(b *testing.B, cmd *exec.Cmd) {
	var complaints bytes.Buffer
	cmd.Stderr, cmd.SysProcAttr = &complaints, &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	// The signal comes when the starting thread ends, and those that enter a namespace do. So this one is kept.
	started, ended := make(chan error), make(chan struct{})
	go func() {
		defer close(ended)
		_ = osthread.InNew(osthread.Mount, func() error {
			started <- cmd.Start()
			return cmd.Wait()
		})
	}()
	must.Do(b, <-started)
	b.Cleanup(func() {
		if <-ended; b.Failed() {
			b.Logf("%s: %s", cmd.Path, &complaints)
		}
	})
}

// startRival gives a program the listener of a new job namespace as descriptor 3.
func startRival(b *testing.B, command func(listener string) *exec.Cmd) proxy {
	n := must.Get(netns.New(tapOwner))
	b.Cleanup(func() { _ = n.Close() })
	admitClients(b, n.Path(), n.Proxy.Addr().String())
	listener := must.Get(n.Proxy.(*net.TCPListener).File())
	defer listener.Close()
	cmd := command(n.Proxy.Addr().String())
	cmd.ExtraFiles = []*os.File{listener}
	start(b, cmd)
	// Handing a file on makes it blocking, for all who share it.
	must.Do(b, unix.SetNonblock(int(listener.Fd()), true))
	return proxy{cmd.Path, n.Path(), netip.AddrPortFrom(pool.Addr().Next(), 443), cmd.Process.Pid}
}

// startGateway runs Firebreak's proxy, and returns the certificate that a client must trust if it inspects.
func startGateway(b *testing.B, o gatewayOrder) (_ proxy, authority string) {
	o.Dir = b.TempDir()
	b.Cleanup(func() {
		if record, _ := os.ReadFile(joblog.Dir(o.Dir).Events()); b.Failed() {
			b.Logf("Firebreak's refusals and errors: %s", regexp.MustCompile(`.*"(denied|refused|error)".*`).FindAll(record, 5))
		}
	})
	cmd := exec.CommandContext(b.Context(), must.Get(os.Executable()))
	cmd.Env = append(os.Environ(), orderVariable+"="+encode(o))
	out := must.Get(cmd.StdoutPipe())
	start(b, cmd)
	line, err := bufio.NewReader(out).ReadString('\n')
	must.Do(b, err)
	started := decode[gatewayStarted](line)
	admitClients(b, started.Namespace, started.Listener)

	p := proxy{name: "Firebreak", namespace: started.Namespace, pid: cmd.Process.Pid}
	must.Do(b, inside(p.namespace, func() error {
		reply, err := dns.Exchange(new(dns.Msg).SetQuestion(serverName+".", dns.TypeA), netip.AddrPortFrom(pool.Addr().Next(), 53).String())
		if err == nil {
			p.address = netip.AddrPortFrom(netip.MustParseAddr(reply.Answer[0].(*dns.A).A.String()), 443)
		}
		return err
	}))
	return p, started.Authority
}

// cpu returns the processor time that the proxy and its workers have used.
func (p proxy) cpu() (total time.Duration) {
	workers, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", p.pid))
	for _, pid := range append(strings.Fields(string(workers)), strconv.Itoa(p.pid)) {
		const schedulerClock = 2 // as in clock_getcpuclockid
		var used unix.Timespec
		_ = unix.ClockGettime(int32(^must.Get(strconv.Atoi(pid))<<3|schedulerClock), &used)
		total += time.Duration(used.Nano())
	}
	return total
}

// rate returns a side's Run, for work that does so many bytes or connections.
func (p proxy) rate(b *testing.B, amount int, work func(proxy) error) func() ratio.Sample {
	return func() ratio.Sample {
		used, began := p.cpu(), time.Now()
		if err := work(p); err != nil {
			b.Fatalf("through %s: %v", p.name, err)
		}
		took := time.Since(began)
		return ratio.Sample{Value: float64(amount) / took.Seconds(), Phases: []ratio.Phase{{Name: "a round", Took: took}, {Name: "the proxy's CPU time in it", Took: p.cpu() - used}}}
	}
}
