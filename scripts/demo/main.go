// Command demo sends a fork's pull request through the real daemon, beside a stand-in GitHub. `make demo` runs it.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/inventory"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
	"github.com/firebreak-ci/firebreak/vm"
)

const configuration = `listen: 127.0.0.1:0
state_dir: state
repositories: [acme/*]
approval: never
vm: {allow_emulation: true}
jobs: {defaults: {memory: 512MiB, disk: 512MiB}}
egress:
  ceiling: ["*"]
  resolve: {%s: 127.0.0.1, %s: 127.0.0.1}
`

type demo struct {
	firebreak, dir string
	// stay keeps the daemon and its pages up after the job, until a signal.
	stay bool
}

func main() {
	stay := flag.Bool("stay", false, "keep the pages up until Ctrl-C")
	if flag.Parse(); flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: demo [-stay] PATH-TO-FIREBREAK")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	dir, err := os.MkdirTemp("/var/tmp", "firebreak-demo-")
	if err == nil {
		err = errors.Join(demo{flag.Arg(0), dir, *stay}.run(ctx), os.RemoveAll(dir))
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func heading(text string) { fmt.Printf("\n== %s\n", text) }

func (d demo) run(ctx context.Context) error {
	heading("Preparing this machine")
	if err := d.prepare(ctx); err != nil {
		return err
	}
	before := inventory.Take(d.dir + "/state")
	hub, err := fakegithub.Start(d.dir)
	if err != nil {
		return err
	}
	defer hub.Close()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	internet := outside.NewWeb("a greeting")
	internet.Serve(listener, nil)
	defer internet.Close()

	heading("Starting the daemon beside a stand-in GitHub")
	if err := os.WriteFile(d.dir+"/firebreak.yml", fmt.Appendf(nil, configuration+"%s", allowedHost, forbiddenHost, hub.Config()), 0o600); err != nil {
		return err
	}
	address, stopDaemon, err := d.serve(ctx)
	if err != nil {
		return err
	}
	site, check, err := d.show(ctx, hub, address, outside.Addr(listener.Addr()).Port())
	// This is noted before any stay, in which a visitor may approve the forbidden host.
	reached, leaked := internet.Saw(allowedHost), internet.Saw(forbiddenHost)
	if err == nil {
		err = site.showJob(ctx, check.ExternalID, d.stay)
	}
	if err = errors.Join(err, stopDaemon()); err != nil {
		return err
	}

	heading("Afterwards")
	left := inventory.Without(inventory.Take(d.dir+"/state"), before)
	fmt.Printf("%s was reached: %t\n%s was reached: %t\nLeft on this machine: %v\n", allowedHost, reached, forbiddenHost, leaked, left)
	if check.Conclusion != "success" || !reached || leaked || len(left) > 0 {
		return errors.New("that is not how it should have gone")
	}
	return nil
}

// show takes the pull request to its Check.
func (d demo) show(ctx context.Context, hub *fakegithub.Server, daemon string, port uint16) (pages, fakegithub.Check, error) {
	site, err := d.openPages(ctx, daemon)
	if err != nil {
		return site, fakegithub.Check{}, err
	}
	check, err := d.pullRequest(ctx, hub, daemon, port)
	if err != nil {
		return site, check, err
	}
	heading(fmt.Sprintf("The Check %q went %s: %s", check.Name, strings.Join(check.History, ", "), check.Conclusion))
	fmt.Print(check.Output.Summary)
	return site, check, nil
}

func (d demo) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, d.firebreak, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGINT) }
	return cmd
}

func (d demo) prepare(ctx context.Context) error {
	// Without Firecracker the daemon falls back to QEMU, and says so.
	if _, err := exec.LookPath("firecracker"); err != nil && vm.CheckKVM() == nil {
		_ = d.command(ctx, "setup").Run()
	}
	return d.command(ctx, "image", "build", "--if-missing").Run()
}

var (
	logMessage = regexp.MustCompile(`level=(\w+) msg=("(?:[^"\\]|\\.)*"|\S+)(.*)`)
	logAddress = regexp.MustCompile(`msg=listening address="([^"]+)"`)
)

// serve starts the daemon, and shows its log until it is ready.
func (d demo) serve(ctx context.Context) (address string, stop func() error, err error) {
	cmd := d.command(context.WithoutCancel(ctx), "serve", "--config", d.dir+"/firebreak.yml")
	cmd.Stderr = nil
	log, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", nil, err
	}
	for lines := bufio.NewScanner(log); lines.Scan(); {
		line := lines.Text()
		if m := logAddress.FindStringSubmatch(line); m != nil {
			address = m[1]
		}
		if m := logMessage.FindStringSubmatch(line); m != nil {
			line = m[1] + ": " + strings.Trim(m[2], `"`) + m[3]
		}
		if fmt.Println(line); strings.HasPrefix(line, "info: ready") {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return address, func() error {
				_ = cmd.Cancel()
				return cmd.Wait()
			}, nil
		}
	}
	return "", nil, errors.Join(errors.New("the daemon did not start"), cmd.Wait())
}

func (d demo) pullRequest(ctx context.Context, hub *fakegithub.Server, daemon string, port uint16) (fakegithub.Check, error) {
	heading("A stranger opens a pull request from a fork. It adds " + forbiddenHost + " to its own allowlist")
	repo, pr, err := publish(hub, port)
	if err == nil {
		err = fakegithub.Deliver(ctx, "http://"+daemon+"/webhook", "pull_request", repo.Payload(pr))
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	for followed := false; err == nil; err = ctx.Err() {
		time.Sleep(50 * time.Millisecond)
		checks := hub.Checks(pr.HeadSHA)
		if len(checks) > 0 && !followed {
			heading("The job's log, as it is written")
			followed = true
			_ = d.command(ctx, "jobs", "logs", "--follow", "--config", d.dir+"/firebreak.yml", checks[0].ExternalID).Run()
		} else if len(checks) > 0 && checks[0].Status == "completed" {
			return checks[0], nil
		}
	}
	return fakegithub.Check{}, err
}
