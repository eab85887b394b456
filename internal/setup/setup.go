// Package setup registers a GitHub App, writes the configuration for it, and
// confirms that GitHub's deliveries arrive.
package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/daemon"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/owner"
)

// Options is what the command line says.
type Options struct {
	Answers
	ConfigFile string
	// Force allows an existing configuration to be changed.
	Force bool
	// FormFile, if set, gets a copy of the form.
	FormFile string
	// PingWait bounds the wait for GitHub's ping.
	PingWait time.Duration
	// Ask says that someone is there to answer what Answers leaves open.
	Ask bool
	In  io.Reader
	Out io.Writer
}

type session struct {
	Options
	*console
	// services says that the roles run as the package's.
	services bool
}

// Run registers an App, unless the configuration has one. Either way it checks that deliveries arrive.
func Run(ctx context.Context, o Options) error {
	folder, d, err := open(o.ConfigFile)
	if err != nil {
		return err
	}
	s := &session{o, &console{in: o.In, out: o.Out}, folder.packaged(d.config)}
	if d.config.GitHub.AppID != 0 && !o.Force {
		s.say("%s already has App %d, so nothing is changed. To register another in its place, add --force.", o.ConfigFile, d.config.GitHub.AppID)
		if o.Actions != "" {
			s.say("To run GitHub Actions jobs with this App, write a pool as docs/actions.md shows. This check then names the permissions to add.")
		}
		return s.recheck(ctx, d.config)
	}
	if err := s.mayChange(ctx, folder); err != nil {
		return err
	}
	if err := folder.checkWritable(); err != nil {
		return err
	}
	s.copyProxy(d)
	if err := s.interview(ctx, d); err != nil {
		return err
	}
	if err := s.copyRegistries(ctx, d); err != nil {
		return err
	}
	// Before GitHub gives out a key that would have nowhere to go.
	if _, err := folder.keys(d.config); err != nil {
		return err
	}
	return s.register(ctx, folder, d)
}

func (s *session) mayChange(ctx context.Context, f *folder) (err error) {
	// The package's file is there to be filled in.
	if !f.existed || s.Force || s.services {
		return nil
	}
	agreed := false
	if s.Ask {
		agreed, err = s.confirm(ctx, s.ConfigFile+" exists. Add the App to it, keeping its other settings and a copy?")
	}
	if err != nil || agreed {
		return err
	}
	return fmt.Errorf("%s exists, and was left alone; --force adds the App to it, and keeps its other settings and a copy", s.ConfigFile)
}

func (s *session) recheck(ctx context.Context, c *config.Config) error {
	if err := c.CheckServe(); err != nil {
		return err
	}
	if daemon.Running(c) {
		s.say("The daemon is running, so GitHub's record of its answer will tell.")
		return s.finish(ctx, c, nil)
	}
	box, mux := &inbox{}, http.NewServeMux()
	// Before anything can arrive, so that none is acknowledged unchecked.
	if err := box.unlock(c); err != nil {
		return err
	}
	mux.Handle("/webhook", box)
	stop, err := s.listen(ctx, c, mux)
	if err != nil {
		return err
	}
	defer stop()
	return s.finish(ctx, c, box)
}

// listen serves handler as the daemon would, until stop is called.
func (s *session) listen(ctx context.Context, c *config.Config, handler http.Handler) (stop func(), err error) {
	logger := logrus.New()
	logger.SetFormatter(&logrus.TextFormatter{DisableColors: true, DisableTimestamp: true})
	listener, err := daemon.Listen(ctx, c, logrus.NewEntry(logger))
	if err != nil && daemon.Running(c) {
		return nil, fmt.Errorf("the daemon is running; stop it while the new App is registered (%w)", err)
	} else if err != nil {
		return nil, err
	}
	serving, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan error)
	go func() { stopped <- listener.Serve(serving, handler) }()
	stop = func() {
		cancel()
		if err := <-stopped; err != nil {
			s.say("Warning: listening on %s failed: %v.", c.Listen, err)
		}
	}
	if c.TLS.ACME != nil {
		s.say("Getting the certificate for %s...", c.PublicHost())
	}
	if err := listener.Certify(ctx); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// finish confirms the ping and says what comes next. Without an inbox, it is the daemon that listens.
func (s *session) finish(ctx context.Context, c *config.Config, box *inbox) error {
	app, err := github.NewApp(c.GitHub, c.Egress.Uplink())
	if err != nil {
		return err
	}
	registered, err := app.Registration(ctx)
	if err == nil {
		for _, err := range []error{registered.CheckRights(), registered.CheckActionsRights(poolKinds(c))} {
			if err != nil {
				s.say("Warning: %v.", err)
			}
		}
		err = (&pingCheck{console: s.console, app: app, config: c, inbox: box}).run(ctx, s.PingWait)
		s.warnOfUnreadable(c)
		s.sayNext(registered, box == nil)
	}
	if err != nil {
		return fmt.Errorf("%w\nThe App and its configuration are in place. To repeat this check: %s", cmp.Or(context.Cause(ctx), err), s.command("setup"))
	}
	return nil
}

// warnOfUnreadable names the files that root can read and control cannot, such as a certificate's key.
func (s *session) warnOfUnreadable(c *config.Config) {
	u, other := owner.Of(c)
	if !other {
		return
	}
	err := owner.Do(c, func() error {
		if _, err := os.ReadFile(s.ConfigFile); err != nil {
			s.say("Warning: control runs as %s, and cannot read its configuration: %v. Give the file that user's group and mode 640, in a folder that it can enter.", u, err)
		}
		_, secretErr := c.GitHub.WebhookSecret()
		_, appErr := github.NewApp(c.GitHub, c.Egress.Uplink())
		var certificateErr error
		if c.TLS.CertFile != "" {
			_, certificateErr = daemon.Certificate(c)
		}
		return errors.Join(c.CheckServe(), secretErr, appErr, certificateErr)
	})
	if err != nil {
		s.say("Warning: control runs as %s, so give that user what it lacks: %v.", u, err)
	}
}

const startServices = "sudo systemctl enable --now firebreak-control firebreak-worker"

func (s *session) sayNext(app github.Registration, daemonRuns bool) {
	s.say("\nNext, install the App on your repositories:\n\n  %s\n\nand run:\n\n  %s", app.InstallURL(), s.command("doctor"))
	if !daemonRuns && s.services {
		s.say("  %s", startServices)
	} else if !daemonRuns {
		s.say("  %s", s.command("serve"))
	}
	s.say("  firebreak init    # in a checkout; then commit the job file")
}

// command spells a command that uses the same configuration, for a shell.
func (s *session) command(name string) string {
	if s.ConfigFile == config.DefaultPath {
		return "sudo firebreak " + name
	}
	return fmt.Sprintf("sudo firebreak %s --config '%s'", name, strings.ReplaceAll(s.ConfigFile, "'", `'\''`))
}
