package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	// serviceNetwork is not Docker's default one, on which containers cannot look each other up.
	serviceNetwork = "firebreak"
	// logsTime bounds the reading of logs, by when the job has failed and dockerd may be stuck.
	logsTime = 20 * time.Second
	// allLogs leaves most of the log that a Check shows to the step that failed.
	allLogs = 8 << 10
)

func (a *agent) startServices(want guest.Services, progress io.Writer) error {
	a.offerDocker()
	if _, err := lookPath("docker", a.dockerPath()); err != nil || a.docker == nil {
		return blame(guest.BlameImage, `services run in Docker, which this job's image lacks; write "image: default:actions", or name another that has docker and dockerd`)
	}
	ctx, cancel := context.WithTimeout(context.Background(), want.Within)
	defer cancel()
	if said, err := a.runDocker(ctx, "network", "create", serviceNetwork); err != nil {
		return blame(guest.BlameService, "Docker did not start (%w): %s", err, text.Tail(said, 1800))
	}
	all, ctx := errgroup.WithContext(ctx)
	for _, s := range want.List {
		all.Go(func() error {
			_, _ = fmt.Fprintf(progress, "firebreak: starting service %s (%s)\n", s.Name, s.Image)
			err := a.startService(ctx, s)
			if err == nil {
				_, _ = fmt.Fprintf(progress, "firebreak: service %s is ready\n", s.Name)
			}
			return err
		})
	}
	return all.Wait()
}

func (a *agent) startService(ctx context.Context, s guest.Service) error {
	if said, err := a.runDocker(ctx, runArguments(s)...); err != nil {
		if _, missing := a.docker.get("/images/"+s.Image+"/json", time.Now().Add(logsTime)); missing != nil {
			return blame(guest.BlamePull, "service %s: %s cannot be pulled (%w):\n%s", s.Name, s.Image, err, text.Tail(said, 1000))
		}
		return blame(guest.BlameService, "service %s cannot start (%w):\n%s", s.Name, err, text.Tail(said, 1000))
	}
	c, err := a.docker.awaitHealth(ctx, s.Name)
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err() // another has failed
	} else if err != nil {
		return blame(guest.BlameService, "service %s %w\n%s", s.Name, err, a.serviceLog(s.Name, 1200))
	}
	if address := c.NetworkSettings.Networks[serviceNetwork].IPAddress; address != "" {
		return appendFile("/etc/hosts", address+" "+s.Name+"\n")
	}
	return nil
}

// runArguments joins each value to its flag, so that none can pass for another flag.
func runArguments(s guest.Service) []string {
	args := []string{"run", "--detach", "--name=" + s.Name, "--network=" + serviceNetwork}
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		args = append(args, "--env="+name+"="+s.Env[name])
	}
	for _, p := range s.Ports {
		publish := fmt.Sprintf("--publish=%d:%d", p.VM, p.Container)
		if p.UDP {
			publish += "/udp"
		}
		args = append(args, publish)
	}
	health := func(flag string, set bool, value string) {
		if set {
			args = append(args, "--health-"+flag+"="+value)
		}
	}
	h := s.Health
	health("cmd", h.Command != "", h.Command)
	health("interval", h.Interval > 0, h.Interval.String())
	health("timeout", h.Timeout > 0, h.Timeout.String())
	health("start-period", h.StartPeriod > 0, h.StartPeriod.String())
	health("retries", h.Retries > 0, fmt.Sprint(h.Retries))
	return slices.Concat(args, []string{"--", s.Image}, s.Command)
}

// container is part of what dockerd says of one.
type container struct {
	State struct {
		Running  bool
		ExitCode int
		Health   *struct {
			Status string
			Log    []struct {
				ExitCode int
				Output   string
			}
		}
	}
	NetworkSettings struct {
		Networks map[string]struct{ IPAddress string }
	}
}

// awaitHealth takes a container without a health check for ready as soon as it has started.
func (d *dockerd) awaitHealth(ctx context.Context, name string) (container, error) {
	for {
		var c container
		reply, err := d.get("/containers/"+name+"/json", time.Now().Add(d.within))
		if err == nil {
			err = json.Unmarshal(reply, &c)
		}
		switch state := c.State; {
		case err != nil:
			return c, fmt.Errorf("cannot be inspected: %w", err)
		case !state.Running && (state.ExitCode != 0 || state.Health != nil):
			return c, fmt.Errorf("exited with status %d", state.ExitCode)
		case state.Health == nil || state.Health.Status == "healthy":
			return c, nil
		case state.Health.Status == "unhealthy":
			return c, fmt.Errorf("is unhealthy%s", c.lastCheck())
		}
		select {
		case <-ctx.Done():
			return c, fmt.Errorf("was not healthy within the job's time limit%s", c.lastCheck())
		case <-time.After(2 * dockerPoll):
		}
	}
}

func (c container) lastCheck() string {
	checks := c.State.Health.Log
	if len(checks) == 0 {
		return ", and had not been checked yet"
	}
	last := checks[len(checks)-1]
	return strings.TrimSuffix(fmt.Sprintf("; its last check exited with status %d: %s", last.ExitCode, text.Tail(strings.TrimSpace(last.Output), 400)), ": ")
}

func (a *agent) showServiceLogs(names []string, w io.Writer) {
	var all errgroup.Group
	logs := make([]string, len(names))
	for i, name := range names {
		all.Go(func() error {
			logs[i] = a.serviceLog(name, allLogs/len(names))
			return nil
		})
	}
	_ = all.Wait()
	for _, log := range logs {
		_, _ = fmt.Fprintln(w, "firebreak:", log)
	}
}

// serviceLog marks each line, so that none is taken for a step's, or for an annotation.
func (a *agent) serviceLog(name string, limit int) string {
	ctx, cancel := context.WithTimeout(context.Background(), logsTime)
	defer cancel()
	log, err := a.runDocker(ctx, "logs", "--tail=30", name)
	switch {
	case err != nil:
		return fmt.Sprintf("the log of service %s cannot be read (%v): %s", name, err, text.Tail(log, 200))
	case log == "":
		return "the log of service " + name + " is empty"
	}
	mark := name + " | "
	return "the log of service " + name + " ends:\n" + text.Tail(mark+strings.ReplaceAll(log, "\n", "\n"+mark), limit)
}

// runDocker runs Docker's client, without a shell, and returns the end of what it printed.
func (a *agent) runDocker(ctx context.Context, args ...string) (said string, err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer r.Close()
	client, err := a.startInImage(append([]string{"docker", "--host=unix://" + dockerSocket}, args...), w)
	if _ = w.Close(); err != nil {
		return "", err
	}
	defer context.AfterFunc(ctx, func() { _ = syscall.Kill(-client.pid, syscall.SIGKILL) })()
	var end []byte
	for chunk := make([]byte, allLogs); err == nil; {
		var n int
		n, err = r.Read(chunk)
		end = append(end[max(0, len(end)-allLogs):], chunk[:n]...)
	}
	said = strings.TrimSpace(string(end))
	switch status := client.wait(); {
	case status == 0:
		return said, nil
	case ctx.Err() != nil:
		return said, errors.New("the time ran out")
	default:
		return said, fmt.Errorf("docker exited with status %d", status)
	}
}
