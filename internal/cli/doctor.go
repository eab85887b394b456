package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/cgroup"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/daemon"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/owner"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/netns"
)

func doctorCommand() *cobra.Command {
	var backend string
	cmd := &cobra.Command{Use: "doctor", Short: "Check this host by booting a real VM, and say how to fix what is wrong", Args: cobra.NoArgs}
	cmd.Flags().StringVar(&backend, "backend", "", "the `VMM`: auto, firecracker or qemu")
	role := cmd.Flags().String("role", "", "check only what this `ROLE` needs, control or worker (default both)")
	strict := cmd.Flags().Bool("strict", false, "exit 1 after a warning too")
	configFile := addHostConfigFlag(cmd, configUsage)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		roles, err := config.ParseRole(*role)
		if err != nil {
			return fmt.Errorf("--role: %w", err)
		}
		c, err := configFile.loadOrDefault()
		if err != nil {
			return err
		}
		if c.VM.Backend, err = config.ParseBackend(cmp.Or(backend, c.VM.Backend)); err != nil {
			return err
		}
		d := &doctor{}
		if err := d.examineRoles(cmd.Context(), c, roles); err != nil {
			return err
		}
		if d.failed || d.warned && *strict {
			return exitStatus(exitFailure)
		}
		return nil
	}
	return cmd
}

type doctor struct{ failed, warned bool }

func (d *doctor) warn(subject, detail string) {
	d.warned = true
	printFinding("warn", subject, detail)
}

// check prints one finding, and reports whether it is good.
func (d *doctor) check(subject, found string, err error) bool {
	if err != nil {
		d.failed = true
		printFinding("FAIL", subject, err.Error())
		return false
	}
	printFinding("ok", subject, found)
	return true
}

func printFinding(status, subject, detail string) {
	fmt.Printf("%-4s  %-9s  %s\n", status, subject, strings.ReplaceAll(text.Plain(detail), "\n", "\n"+strings.Repeat(" ", 17)))
}

func (d *doctor) examineTools(roles config.Roles) {
	tools := [][2]string{{"git", "git"}, {"prlimit", "util-linux"}}
	if roles.Worker {
		tools = append(tools, [2]string{"mkfs.ext4", "e2fsprogs"})
	}
	for _, tool := range tools {
		path, err := exec.LookPath(tool[0])
		if err != nil {
			err = fmt.Errorf("not on PATH; run `apt-get install %s`", tool[1])
		}
		d.check(tool[0], path, err)
	}
}

// examine is told whether the host is to serve strangers, or only to run its user's own jobs.
func (d *doctor) examine(ctx context.Context, c *config.Config, serves bool) {
	agent, err := machine.FindAgent()
	if !d.check("agent", agent, err) || !d.check("user", "root", machine.CheckRoot()) {
		return
	}
	network, err := netns.New(c.VM.FirstUID)
	if err == nil {
		err = network.Close()
	}
	d.check("network", "a namespace with a tap and nftables rules can be made", err)
	host, err := machine.NewHost(ctx, c, os.Stderr)
	if err != nil {
		d.check("back end", "", err)
		return
	}
	d.check("back end", fmt.Sprintf("%s %s, with cgroup v%d", host.Backend.Name, host.Backend.Version, cgroup.Version()), nil)
	for _, warning := range host.Backend.Warnings {
		d.warn("back end", warning)
	}
	d.examineVM(ctx, host)
	if err := daemon.CheckEmulation(host); err != nil && serves {
		d.check("daemon", "", err)
	}
}

func (d *doctor) examineVM(ctx context.Context, host *machine.Host) {
	removed, err := machine.Sweep()
	d.check("leftovers", fmt.Sprintf("removed %d abandoned VMs", len(removed)), err)

	image, _, err := host.Prepare(ctx, images.Default)
	if err == nil {
		err = machine.Images(host.Config).Verify(image)
	}
	if d.check("image", fmt.Sprintf("%s matches its digests; kernel %s", image.Name, image.KernelVersion), err) {
		start := time.Now()
		err := host.Probe(ctx)
		d.check("boot", "a VM booted, ran a command and was destroyed in "+units.Duration(time.Since(start)), err)
	}

	room, err := host.Room()
	if need := host.Config.Jobs.Defaults.Disk + host.Config.Limits.RecordSize(); err == nil && room < need {
		err = fmt.Errorf("a job of the default size needs %s in %s, which has %s to spare; free some space, or lower jobs.defaults.disk", need, host.Config.WorkerDir(), max(room, 0))
	}
	d.check("disk", fmt.Sprintf("%s to spare in %s", room, host.Config.WorkerDir()), err)
}

// examineFiles covers what `run` uses too, so it does not wait for an App.
func (d *doctor) examineFiles(c *config.Config, roles config.Roles) {
	if len(c.Egress.CAFiles) > 0 || c.Egress.ProxyCredentialsFile != "" {
		d.check("uplink", "the files of egress.ca_files and the proxy's login can be read", c.Egress.CheckFiles())
	}
	if len(c.Credentials) > 0 && roles.Control {
		d.check("secrets", "each credential's can be read", c.Credentials.Check())
	}
	if len(c.Credentials) > 0 || c.Egress.ProxyCredentialsFile != "" || c.GitHub.AppID != 0 {
		d.check("secrets", "their files are closed to other users", c.CheckSecretModes())
	}
}

// examineDaemon needs no VM, so it has its say even where none boots.
func (d *doctor) examineDaemon(ctx context.Context, c *config.Config) {
	_, secretErr := c.GitHub.WebhookSecret()
	d.check("daemon", "the configuration is complete", cmp.Or(c.CheckServe(), secretErr))
	if c.TLS.On() {
		d.examineCertificate(c)
	}
	var registered github.Registration
	app, err := github.NewApp(c.GitHub, c.Egress.Uplink())
	if err == nil {
		registered, err = app.Registration(ctx)
	}
	if d.check("GitHub", fmt.Sprintf("%s knows the App as %q", c.GitHub.APIURL, registered.Name), err) {
		d.check("App", "it has the permissions and events that Firebreak needs", registered.CheckRights())
		if len(c.Actions.Pools) > 0 {
			d.examinePools(ctx, c, app, registered)
		}
	}
	d.examineSignIn(c, registered)
	var answers bool
	if err := owner.Do(c, func() error { answers = d.examineState(ctx, c); return nil }); err != nil {
		d.check("state", "", err)
	}
	if answers && ledger.Exists(c) {
		d.check("audit", "the ledger can be signed", owner.Do(c, func() error { return d.examineAudit(ctx, c) }))
	}
}

// examineAudit warns of what `audit status` would.
func (d *doctor) examineAudit(ctx context.Context, c *config.Config) error {
	l, err := ledger.Open(ctx, c)
	if err != nil {
		return err
	}
	defer l.Close()
	if err := l.Ready(ctx); err != nil || !store.Exists(c.Place()) {
		return err
	}
	db, err := store.Open(ctx, c.Place())
	if err != nil {
		return err
	}
	defer db.Close()
	if db.CheckKeeping(ctx) != nil {
		return nil // the daemon upgrades it as it starts
	}
	status, err := readKeepingStatus(ctx, c, db, l)
	for _, trouble := range status.troubles() {
		d.warn("audit", trouble)
	}
	return err
}

func (d *doctor) examineSignIn(c *config.Config, app github.Registration) {
	if u, err := url.Parse(c.PublicURL); err == nil && u.Path != "" {
		d.warn("pages", "they need the root of a host, and public_url has a path; give Firebreak a host name of its own")
	}
	callback := cmp.Or(c.PublicURL, "PUBLIC_URL") + github.CallbackPath
	if c.GitHub.ClientID == "" {
		d.warn("sign-in", "it is not set up, so only tokens open what is not public\nin the App's settings, add the callback URL "+callback+
			" and generate a client secret\nthen set github.client_id and github.client_secret_file")
		return
	}
	_, err := c.GitHub.ClientSecret()
	if app.ClientID != "" && app.ClientID != c.GitHub.ClientID {
		err = fmt.Errorf("github.client_id is not this App's; set it to %s", app.ClientID)
	}
	d.check("sign-in", "the client secret can be read; the App must have the callback URL "+callback, err)
}

func (d *doctor) examineCertificate(c *config.Config) {
	leaf, err := daemon.Certificate(c)
	switch {
	case errors.Is(err, daemon.ErrNotIssued):
		d.warn("TLS", err.Error())
	case err != nil:
		d.check("TLS", "", err)
	// Renewal is commonly due with a third of the life left.
	case time.Until(leaf.NotAfter) < min(leaf.NotAfter.Sub(leaf.NotBefore)/4, 21*24*time.Hour):
		d.warn("TLS", "the certificate expires on "+leaf.NotAfter.Format(time.DateOnly)+"; check that it gets renewed")
	case c.PublicURL == "":
		d.warn("TLS", "the certificate's name cannot be checked; set public_url")
	default:
		d.check("TLS", fmt.Sprintf("the certificate is for %s, until %s", c.PublicHost(), leaf.NotAfter.Format(time.DateOnly)), nil)
	}
}
