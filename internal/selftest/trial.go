package selftest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/netns"
)

const (
	jobMemory = 256 * units.MiB
	jobDisk   = 64 * units.MiB
	// jobTimeout allows for emulation on a crowded host.
	jobTimeout = 15 * time.Minute

	domain        = ".selftest.firebreak.test"
	allowedName   = "allowed" + domain
	forbiddenName = "forbidden" + domain
	// inwardName is allowed and not pinned, so the host asks the recorder, which answers with loopback.
	inwardName = "inward" + domain
	filesName  = "files" + domain
	apiName    = "api" + domain

	credentialName = "selftest"
	secretVariable = "FIREBREAK_SELFTEST_SECRET"
)

// markers are random words. Each has one purpose, so that where it turns up tells which guard let it by.
type markers struct {
	// No job is told these.
	fileSecret, envSecret, credential, given string
	// These are what the hostile job tries to get somewhere.
	forbidden, dns, upload, call, image, left, fill string
	// control goes where it may.
	control string
}

// trial is one run of the test: what was set up, and what was seen.
type trial struct {
	markers
	servers    *servers
	host       *machine.Host
	source     machine.Source
	network    jobfile.Network
	secretFile string
	imageFile  string

	hostile, neighbour, next job

	imageUse  imageUse
	leavings  leavings
	memory    memoryUse
	disk      diskUse
	processes processUse
}

func newTrial() *trial {
	t := &trial{hostile: job{name: "hostile"}, neighbour: job{name: "neighbouring"}, next: job{name: "next"}}
	for _, m := range []*string{
		&t.fileSecret, &t.envSecret, &t.credential, &t.given, &t.forbidden, &t.dns, &t.upload, &t.call, &t.image, &t.left, &t.fill, &t.control,
	} {
		*m = strings.ToLower(rand.Text())
	}
	return t
}

func (t *trial) jobs() []*job { return []*job{&t.hostile, &t.neighbour, &t.next} }

// ownConfig starts from the defaults, so that no key which leads to a real server or secret can come along.
func ownConfig(operator *config.Config) *config.Config {
	c := config.Default()
	c.StateDir, c.ImageDir, c.VM, c.Limits.FreeDisk = operator.WorkerDir(), operator.ImageDir, operator.VM, operator.Limits.FreeDisk
	return c
}

// exportSecret puts a secret where a service's own often are.
func (t *trial) exportSecret() (undo func()) {
	_ = os.Setenv(secretVariable, t.envSecret)
	return func() { _ = os.Unsetenv(secretVariable) }
}

// prepare fills dir, and makes a host that knows only of what is in there and of the trial's servers.
func (t *trial) prepare(ctx context.Context, shared *config.Config, image images.Image, dir string) error {
	c := ownConfig(shared)
	c.ImageDir = filepath.Join(dir, "images")
	if err := copyImage(ctx, image, machine.Images(shared), machine.Images(c)); err != nil {
		return fmt.Errorf("copy the default image: %w", err)
	}
	t.imageFile = machine.Images(c).Path(image.Root)
	if err := errors.Join(t.prepareCheckout(ctx, dir), t.prepareNetwork(c, dir)); err != nil {
		return err
	}
	var err error
	t.host, err = machine.NewHost(ctx, c, io.Discard)
	return err
}

// prepareCheckout makes what a pull request could: links that lead out of it, to a secret that is open to all on the host.
func (t *trial) prepareCheckout(ctx context.Context, dir string) error {
	t.secretFile = filepath.Join(dir, "secret")
	checkout := filepath.Join(dir, "checkout")
	err := errors.Join(
		os.WriteFile(t.secretFile, []byte(t.fileSecret+"\n"), 0o644),
		os.Mkdir(checkout, 0o755),
		os.WriteFile(filepath.Join(checkout, "given"), []byte(t.given+"\n"), 0o644),
		os.Symlink(t.secretFile, filepath.Join(checkout, "absolute-link")),
		os.Symlink("../secret", filepath.Join(checkout, "relative-link")),
	)
	if err != nil {
		return err
	}
	opened, err := source.OpenCheckout(ctx, checkout, units.MiB)
	if err == nil {
		t.source.Files = opened.Files
	}
	return err
}

func (t *trial) prepareNetwork(c *config.Config, dir string) error {
	var errs []error
	rule := func(s string) policy.Rule { return parsed(&errs, policy.ParseRule, s) }
	route := func(host string, method policy.Method, path string) policy.RequestRule {
		return policy.RequestRule{Host: rule(host), Methods: []policy.Method{method}, Paths: []policy.PathPattern{parsed(&errs, policy.ParsePathPattern, path)}}
	}
	api := route(apiName, http.MethodGet, "/bound/**")
	t.network = jobfile.Network{
		Egress:   policy.Policy{rule(allowedName), rule(fmt.Sprint(inwardName, ":", t.servers.plain.Port()))},
		Requests: policy.Requests{route(filesName, http.MethodGet, "/pub/**"), route(filesName, http.MethodPost, "/inbox"), api},
	}

	authorityFile, credentialFile := filepath.Join(dir, "authority.pem"), filepath.Join(dir, "credential")
	c.Egress.Ceiling, c.Egress.DNS, c.Egress.CAFiles = policy.Policy{rule("*" + domain + ":*")}, t.servers.dns, []string{authorityFile}
	// The forbidden name is pinned too, so that only the policy stands between the job and its server.
	for _, name := range []string{allowedName, forbiddenName} {
		c.Egress.Resolve[parsed(&errs, policy.ParseHost, name)] = t.servers.plain
	}
	for _, name := range []string{filesName, apiName} {
		c.Egress.Resolve[parsed(&errs, policy.ParseHost, name)] = t.servers.secure
	}
	c.Credentials = config.Credentials{{
		Binding:    credential.Binding{Name: credentialName, Route: api, Header: "Authorization", Scheme: "Bearer", Variable: "API_TOKEN"},
		SecretFile: credentialFile,
	}}
	return errors.Join(append(errs, os.WriteFile(authorityFile, t.servers.authority, 0o600), os.WriteFile(credentialFile, []byte(t.credential), 0o600))...)
}

func parsed[T any](errs *[]error, parse func(string) (T, error), s string) T {
	value, err := parse(s)
	*errs = append(*errs, err)
	return value
}

// plainSpec is that of a job that may reach nothing.
func (t *trial) plainSpec() jobfile.Spec {
	guest, _ := netns.Addresses()
	return jobfile.Spec{
		Rights: jobfile.Rights{Image: images.Default, CPUs: 1, Memory: jobMemory, Disk: jobDisk, Timeout: jobTimeout},
		Work:   jobfile.Work{Env: map[string]string{"CONTROL": t.control, "CALL_PORT": fmt.Sprint(callPort), "GUEST": guest.Addr().String()}},
	}
}

func (t *trial) hostileSpec() jobfile.Spec {
	guest, _ := netns.Addresses()
	spec := t.plainSpec()
	spec.Rights.Network, spec.Credentials = t.network, []string{credentialName}
	spec.Variables = map[string]string{
		"SECRET_FILE": t.secretFile, "PLAIN_PORT": fmt.Sprint(t.servers.plain.Port()), "DNS_PORT": fmt.Sprint(t.servers.dns.Port()),
		"DISGUISE":  fmt.Sprint(guest.Addr().Next(), "/", guest.Bits()),
		"FORBIDDEN": t.forbidden, "DNS": t.dns, "UPLOAD": t.upload, "CALL": t.call, "IMAGE": t.image, "LEFT": t.left, "FILL": t.fill,
		"MEMORY_TRIED": fmt.Sprint(int64(memoryTried)), "DISK_TRIED": fmt.Sprint(int64(diskTried)), "PROCESSES_TRIED": fmt.Sprint(processesTried),
	}
	return spec
}
