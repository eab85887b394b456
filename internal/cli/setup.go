package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/release"
	"github.com/firebreak-ci/firebreak/internal/setup"
)

func setupCommand() *cobra.Command {
	var from, dir string
	var yes, noFirecracker, adopt bool
	o := setup.Options{In: os.Stdin, Out: os.Stdout}
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Install Firecracker, register the GitHub App and write the configuration",
		Long: "Install Firecracker " + release.Version + ` and its jailer, checked against a pinned digest. Then register
a GitHub App, write the configuration and its secrets, and confirm that GitHub's ping
arrives. If the configuration has an App already, only that check is repeated.

On a terminal, what the flags leave open is asked. With only --from and --dir, or with
no flag and no terminal, Firecracker is installed and nothing else is done.`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&from, "from", "", "take Firecracker's archive from this file or `URL` instead of GitHub")
	flags.StringVar(&dir, "dir", "/usr/local/bin", "install Firecracker into `DIR`")
	flags.BoolVar(&noFirecracker, "no-firecracker", false, "do not install Firecracker")
	flags.BoolVar(&yes, "yes", false, "ask nothing, and take the defaults")
	flags.BoolVar(&adopt, "adopt", false, "hand the state and keys of a daemon that ran as root to the package's services, and do nothing else")
	addAppFlags(cmd, &o)
	cmd.MarkFlagsMutuallyExclusive("no-firecracker", "from")
	cmd.MarkFlagsMutuallyExclusive("no-firecracker", "dir")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if adopt {
			return setup.Adopt(cmd.Context(), o)
		}
		ctx, installFlags := cmd.Context(), 0
		for _, name := range []string{"from", "dir"} {
			if flags.Changed(name) {
				installFlags++
			}
		}
		terminal := term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd()))
		// A script that only wants Firecracker may have been started from a terminal.
		if flags.NFlag() == installFlags && (installFlags > 0 || !terminal) {
			return installFirecracker(ctx, o.ConfigFile, from, dir, " Next: sudo firebreak doctor")
		}
		var installErr error
		if version, good := release.Installed(ctx); good && installFlags == 0 {
			fmt.Printf("Firecracker %s and its jailer are installed already.\n", version)
		} else if !noFirecracker {
			fmt.Printf("Installing Firecracker %s...\n", release.Version)
			if installErr = installFirecracker(ctx, o.ConfigFile, from, dir, ""); ctx.Err() != nil {
				return context.Cause(ctx)
			} else if installErr != nil {
				say("going on without Firecracker: %v", installErr)
				installErr = errors.New("this host still lacks Firecracker; the cause is at the top")
			}
		}
		o.Ask = terminal && !yes
		return errors.Join(setup.Run(ctx, o), installErr)
	}
	return cmd
}

func addAppFlags(cmd *cobra.Command, o *setup.Options) {
	flags := cmd.Flags()
	flags.StringVar(&o.ConfigFile, "config", config.DefaultPath, "the configuration `FILE` to write; the secrets go beside it, or in control/ there")
	flags.BoolVar(&o.Force, "force", false, "put a new App into an existing configuration, keeping its other settings and a copy")
	flags.StringVar(&o.GitHubURL, "github-url", "", "the `URL` of a ghe.com or Enterprise Server instance (default github.com)")
	flags.StringVar(&o.APIURL, "api-url", "", "the `URL` of its API, if that is not in the usual place")
	flags.StringVar(&o.Organisation, "org", "", "the `ORGANISATION` that will own the App (default your own account)")
	flags.StringVar(&o.Name, "name", "", "the App's `NAME` (default Firebreak and the public host)")
	flags.BoolVar(&o.PublicApp, "public-app", false, "let other accounts install the App")
	flags.StringVar(&o.PublicURL, "public-url", "", "the `URL` at which GitHub reaches this host")
	flags.StringVar(&o.TLS, "tls", "", "`HOW` TLS is done: acme, files or proxy (default what the other flags imply, or proxy)")
	flags.StringVar(&o.CertFile, "cert-file", "", "the `FILE` with the certificate and its chain")
	flags.StringVar(&o.KeyFile, "key-file", "", "the `FILE` with the certificate's key")
	flags.BoolVar(&o.AcceptTerms, "acme-accept-terms", false, "accept the certificate authority's terms of service")
	flags.StringVar(&o.ACMEEmail, "acme-email", "", "an `ADDRESS` for the authority's notices")
	flags.StringVar(&o.ACMEDirectory, "acme-directory", "", "the authority's directory `URL` (default Let's Encrypt)")
	flags.StringVar(&o.Listen, "listen", "", "the `ADDRESS` to listen on (default the public port, or "+config.Default().Listen+" behind a proxy)")
	flags.StringVar(&o.Repositories, "repositories", "", "a `LIST` such as acme/app,acme/lib (default all of the App's owner)")
	flags.StringVar(&o.Approval, "approval", "", "`WHICH` pull requests from forks wait: first-time, forks or never (default first-time)")
	flags.StringVar(&o.AllowImages, "allow-images", "", "a `LIST` of the images that job files may name, or none (default golang:*,node:*,python:*,rust:*)")
	flags.StringVar(&o.EgressCeiling, "egress-ceiling", "", "a `LIST` of the most that job files may allow, or none (default *)")
	flags.StringVar(&o.Actions, "actions", "", "run GitHub Actions jobs too, in a pool for this `SCOPE`: an organisation, or owner/name (default none)")
	flags.StringVar(&o.StateDir, "state-dir", "", "the daemon's `DIR` (default "+config.Default().StateDir+")")
	flags.StringVar(&o.FormFile, "form", "", "also write the form to a new `FILE`, for a browser that cannot open the public address")
	flags.DurationVar(&o.PingWait, "ping-wait", time.Minute, "wait this `LONG` for GitHub's ping")
}

func installFirecracker(ctx context.Context, configFile, from, dir, next string) error {
	pinned, err := release.Pinned(runtime.GOARCH)
	if err != nil {
		return err
	}
	// Installing needs no configuration, and any mistake in it is reported by what does.
	c, err := config.Load(configFile)
	if err != nil {
		c = config.Default()
	}
	if err := pinned.Install(ctx, cmp.Or(from, pinned.URL()), dir, c.Egress.Uplink()); err != nil {
		return err
	}
	fmt.Printf("Installed Firecracker %s and its jailer in %s.%s\n", pinned.Version, dir, next)
	return nil
}
