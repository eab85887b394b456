// Package config reads the operator's firebreak.yml. What it leaves out is strict.
package config

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// DefaultPath is where the daemon looks for its configuration.
const DefaultPath = "/etc/firebreak/firebreak.yml"

// Config is the whole file. docs/configuration.md describes each key.
type Config struct {
	// Digest is that of the file, if it was loaded from one.
	Digest string
	Listen string
	// PublicURL is where GitHub reaches this daemon, without "/webhook".
	PublicURL    string
	TLS          TLS
	Approval     Approval
	Storage      Storage
	StateDir     string
	ImageDir     string
	Database     Database
	Worker       Worker
	Workers      Workers
	Repositories Repositories
	GitHub       GitHub
	VM           VM
	Images       Images
	Egress       Egress
	Registries   preset.Addresses
	Credentials  Credentials
	Jobs         Jobs
	Limits       Limits
	Metrics      Metrics
	Log          Log
	Audit        Audit
	Web          Web
	Actions      Actions
	Sandbox      Sandbox
	// AllowUnconfinedGit lets control run without root on a kernel that cannot confine git.
	AllowUnconfinedGit bool
	// Drain is how long running jobs may go on after SIGTERM.
	Drain time.Duration

	reloaded *atomic.Pointer[Config]
}

// Approval says which pull requests from forks wait for a maintainer.
type Approval string

// Someone with write access never waits.
const (
	ApproveNever     Approval = "never"
	ApproveFirstTime Approval = "first-time"
	ApproveForks     Approval = "forks"
)

// Repositories are lower-case "owner/name" patterns.
type Repositories []string

// Match reports whether a repository is served.
func (r Repositories) Match(fullName string) bool {
	return slices.ContainsFunc(r, func(pattern string) bool {
		ok, _ := path.Match(pattern, strings.ToLower(fullName))
		return ok
	})
}

// GitHub says which App this is, and where.
type GitHub struct {
	URL, APIURL       string
	AppID             int64
	PrivateKeyFile    string
	WebhookSecretFile string
	// ClientID and ClientSecretFile let people sign in through the App. Without them only tokens do.
	ClientID, ClientSecretFile string
	// RequestsPerHour is what Checks may use of each installation's rate limit.
	RequestsPerHour int
	// RedeliverEvery is how often GitHub is asked for deliveries that did not arrive.
	RedeliverEvery time.Duration
}

// maxPool bounds vm.warm and vm.spare. Each VM holds a dozen descriptors.
const maxPool = 1024

// VM chooses the back end, and what is made ready before a job comes.
type VM struct {
	Backend        string
	AllowEmulation bool
	Snapshots      bool
	// Warm is how many VMs the daemon keeps running, and Spare how many VMMs it keeps started for a restore.
	Warm, Spare int
	// FirstUID starts the range of uids that Firebreak has to itself. Git gets the first, and VMs the rest.
	FirstUID int
}

// Jobs says how many jobs run at once, and how large they are.
type Jobs struct {
	MaxRunning int
	// CPUs and Memory are what all running jobs may have together. Zero takes the host's.
	CPUs   int
	Memory units.Size
	// The Egress of these two is unused.
	Defaults, Ceiling jobfile.Rights
}

// Limits bounds what strangers can spend.
type Limits struct {
	Delivery, DeliveryMemory units.Size
	JobFile                  jobfile.Limits
	QueuedPerRepository      int
	QueuedPerAuthor          int
	Artifacts, Image         units.Size
	Source, Log, Console     units.Size
	Connections, Names       int
	NetworkEvents, Processes int
	DiskRate, NetworkRate    units.Size
	Upload, UploadPerHost    units.Size
	DiskOps                  int
	Snapshots                units.Size
	FreeDisk                 units.Size
	// Cache is the size of one job's cache, and is zero where caches are off. AllCaches bounds the stored ones.
	Cache, AllCaches units.Size
	// DiskBudget bounds mirrors, images, caches and snapshots together.
	DiskBudget Budget
}

// JUnitLimit bounds a job's JUnit files. It is small, because control parses them.
const JUnitLimit = 16 * units.MiB

const (
	// CommandLimit bounds the command line of one of a job's processes, as JSON. processSize adds the rest of an event that has no other.
	CommandLimit = units.KiB
	processSize  = CommandLimit + 512
	maxProcesses = 1_000_000
)

// RecordSize is the most that one job's log, console, collected files and events can take on the host's disk.
func (l Limits) RecordSize() units.Size {
	return l.Log + l.Console + l.Artifacts + JUnitLimit + units.Size(l.NetworkEvents)*units.KiB + units.Size(l.Processes)*processSize
}

// Default returns the configuration that an empty file gives.
func Default() *Config {
	return &Config{
		Listen:   "127.0.0.1:8080",
		StateDir: "/var/lib/firebreak",
		ImageDir: "/var/lib/firebreak/images",
		GitHub:   GitHub{URL: "https://github.com", APIURL: "https://api.github.com", RequestsPerHour: 3600, RedeliverEvery: 5 * time.Minute},
		Approval: ApproveFirstTime,
		Drain:    30 * time.Minute,
		Log:      defaultLog(),
		Audit:    defaultAudit(),
		Web:      defaultWeb(),
		Actions:  defaultActions(),
		Sandbox:  defaultSandbox(),
		// Above the ranges that distributions and systemd hand out to users and containers.
		VM:     VM{Backend: "auto", Snapshots: true, Spare: 2, FirstUID: 1_900_000_000},
		Egress: Egress{Resolve: policy.Pins{}, Pool: netip.MustParsePrefix("198.18.0.0/16")},
		Jobs: Jobs{
			MaxRunning: 64,
			Defaults:   jobfile.Rights{Image: "default", CPUs: 2, Memory: 2 * units.GiB, Disk: 8 * units.GiB, Timeout: 30 * time.Minute},
			Ceiling:    jobfile.Rights{CPUs: 8, Memory: 16 * units.GiB, Disk: 64 * units.GiB, Timeout: 6 * time.Hour},
		},
		Limits: Limits{
			Delivery: 25 * units.MiB, DeliveryMemory: 64 * units.MiB,
			JobFile: jobfile.Limits{Size: 256 * units.KiB, Jobs: 256}, QueuedPerRepository: 1024, QueuedPerAuthor: 512,
			Artifacts: units.GiB, Image: 16 * units.GiB, Snapshots: 4 * units.GiB,
			Cache: 4 * units.GiB, AllCaches: 32 * units.GiB,
			Source: 2 * units.GiB, Log: 256 * units.MiB, Console: 4 * units.MiB,
			Connections: 1024, Names: 4096, NetworkEvents: 100_000, Processes: 10_000,
			DiskRate: 500 * units.MiB, DiskOps: 20_000, NetworkRate: 125 * units.MiB,
			Upload: 8 * units.GiB, UploadPerHost: 4 * units.GiB,
			FreeDisk: 256 * units.MiB, DiskBudget: Budget{Percent: 100},
		},
	}
}

// Load reads the file at name. Relative paths in it start from its folder.
func Load(name string) (*Config, error) {
	const maxSize = 4 * units.MiB
	data, err := jobfile.ReadFile(name, maxSize+1)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no configuration at %s; write one with `firebreak setup`, or name it with --config", name)
	case err != nil:
		return nil, err
	case units.Size(len(data)) > maxSize:
		return nil, fmt.Errorf("%s is larger than %s; check that it is the right file", name, maxSize)
	}
	dir, err := filepath.Abs(filepath.Dir(name))
	if err != nil {
		return nil, err
	}
	c, err := Parse(name, dir, data)
	if err == nil {
		c.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256(data))
	}
	return c, err
}

// CheckServe says what the daemon needs that the file lacks.
func (c *Config) CheckServe() error {
	var errs []error
	need := func(missing bool, key, what string) {
		if missing {
			errs = append(errs, fmt.Errorf("the configuration has no %s; set it to %s", key, what))
		}
	}
	need(len(c.Repositories) == 0, "repositories", `the repositories to serve, such as ["acme/*"]`)
	need(c.GitHub.AppID == 0, "github.app_id", "the App ID on the App's settings page")
	need(c.GitHub.PrivateKeyFile == "", "github.private_key_file", "the App's .pem file")
	need(c.GitHub.WebhookSecretFile == "", "github.webhook_secret_file", "a file that holds the App's webhook secret")
	if c.Fleet() {
		_, err := c.Audit.KeySecrets()
		errs = append(errs, err)
	}
	if c.GitHub.ClientID != "" || c.GitHub.ClientSecretFile != "" {
		need(c.GitHub.ClientID == "", "github.client_id", "the Client ID on the App's settings page")
		need(c.GitHub.ClientSecretFile == "", "github.client_secret_file", "a file that holds a client secret of the App")
		need(c.PublicURL == "", "public_url", "the address to which GitHub sends people back after they sign in")
	}
	return errors.Join(append(errs, c.CheckStorage(), c.CheckTLS(), c.Credentials.Check(), c.Egress.CheckFiles(), c.Audit.SIEM.CheckFiles(), c.CheckPools())...)
}

// CheckPools is the part of CheckServe that is about Actions pools.
func (c *Config) CheckPools() error { return c.Actions.check(c.Repositories) }

// Ceiling returns the most that any job file may grant.
func (c *Config) Ceiling() jobfile.Rights {
	ceiling := c.Jobs.Ceiling
	ceiling.Egress, ceiling.Upload, ceiling.UploadPerHost = c.Egress.Ceiling, c.Limits.Upload, c.Limits.UploadPerHost
	return ceiling
}
