package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

type (
	value  = yamlfile.Value
	fields = yamlfile.Fields
)

// Parse reads a file's content. name is for messages, and relative paths start from dir.
func Parse(name, dir string, data []byte) (*Config, error) {
	doc, err := yamlfile.Load(name, data)
	if err != nil {
		return nil, withoutSecrets(err)
	}
	c := Default()
	c.GitHub.APIURL = ""
	file := func(s string) (string, error) {
		if s == "" || strings.HasPrefix(s, "~") {
			return "", errors.New("write a full path, or one that starts from this file's folder")
		}
		if filepath.IsAbs(s) {
			return filepath.Clean(s), nil
		}
		return filepath.Join(dir, s), nil
	}
	// Pools and credentials name each other, and either can come first.
	readPools, checkCredentials := func() {}, func([]Pool) {}
	doc.Root().Fields(fields{
		"listen":       parsed(&c.Listen, parseListen),
		"state_dir":    parsed(&c.StateDir, file),
		"image_dir":    parsed(&c.ImageDir, file),
		"repositories": list(&c.Repositories, parseRepository),

		"database":               parsed(&c.Database.URL, parseDatabase),
		"storage":                func(v value) { c.Storage.read(v, file) },
		"database_password_file": parsed(&c.Database.PasswordFile, file),
		"worker":                 func(v value) { c.Worker.read(v, file) },
		"workers":                section(fields{"socket": parsed(&c.Workers.Socket, file)}),

		"approval":   parsed(&c.Approval, parseApproval),
		"drain":      parsed(&c.Drain, parseDrain),
		"public_url": parsed(&c.PublicURL, parseURL),
		"tls":        func(v value) { c.TLS.read(v, file) },
		"github": section(fields{
			"url":                 parsed(&c.GitHub.URL, parseURL),
			"api_url":             parsed(&c.GitHub.APIURL, parseURL),
			"app_id":              func(v value) { c.GitHub.AppID = int64(v.Int(1, math.MaxInt)) },
			"private_key_file":    parsed(&c.GitHub.PrivateKeyFile, file),
			"webhook_secret_file": parsed(&c.GitHub.WebhookSecretFile, file),
			"client_id":           parsed(&c.GitHub.ClientID, parseClientID),
			"client_secret_file":  parsed(&c.GitHub.ClientSecretFile, file),
			"requests_per_hour":   count(&c.GitHub.RequestsPerHour),
			"redeliver_every":     func(v value) { c.GitHub.RedeliverEvery = v.Duration() },
		}),
		"git": section(fields{"allow_unconfined": func(v value) { c.AllowUnconfinedGit = v.Bool() }}),
		"vm": section(fields{
			"backend":         parsed(&c.VM.Backend, ParseBackend),
			"allow_emulation": func(v value) { c.VM.AllowEmulation = v.Bool() },
			"warm":            func(v value) { c.VM.Warm = v.Int(0, maxPool) },
			"spare":           func(v value) { c.VM.Spare = v.Int(0, maxPool) },
			"snapshots":       func(v value) { c.VM.Snapshots = v.Bool() },
			"first_uid":       func(v value) { c.VM.FirstUID = v.Int(65536, 2_100_000_000) },
		}),
		"images":      func(v value) { c.Images.read(v, file) },
		"egress":      func(v value) { c.Egress.read(v, file) },
		"registries":  c.readRegistries,
		"credentials": func(v value) { checkCredentials = c.Credentials.read(v, file) },
		"jobs": section(fields{
			"max_running": count(&c.Jobs.MaxRunning),
			"capacity":    section(fields{"cpus": count(&c.Jobs.CPUs), "memory": size(&c.Jobs.Memory, jobfile.MinMemory)}),
			"defaults":    section(defaultFields(&c.Jobs.Defaults)),
			"ceiling":     section(sizeFields(&c.Jobs.Ceiling)),
		}),
		"limits":  c.Limits.read,
		"metrics": c.Metrics.read,
		"log":     c.Log.read,
		"audit":   func(v value) { c.Audit.read(v, file) },
		"web":     c.Web.read,
		"sandbox": func(v value) { c.Sandbox.read(v, file) },
		"actions": func(v value) { readPools = c.readActions(v) },
	}, nil)
	readPools()
	checkCredentials(c.Actions.Pools)
	if err := doc.Err(); err != nil {
		return nil, withoutSecrets(err)
	}
	c.GitHub.APIURL = cmp.Or(c.GitHub.APIURL, apiURL(c.GitHub.URL))
	return c, nil
}

func defaultFields(r *jobfile.Rights) fields {
	keys := sizeFields(r)
	keys["arch"] = parsed(&r.Arch, jobfile.ParseArch)
	return keys
}

func sizeFields(r *jobfile.Rights) fields {
	return fields{
		"cpus":    func(v value) { r.CPUs = v.Int(1, jobfile.MaxCPUs) },
		"memory":  size(&r.Memory, jobfile.MinMemory),
		"disk":    size(&r.Disk, jobfile.MinDisk),
		"timeout": func(v value) { r.Timeout = v.Duration() },
	}
}

func (l *Limits) read(v value) {
	v.Fields(fields{
		"delivery":              size(&l.Delivery, units.KiB),
		"delivery_memory":       size(&l.DeliveryMemory, units.MiB),
		"job_file":              size(&l.JobFile.Size, units.KiB),
		"jobs_per_commit":       count(&l.JobFile.Jobs),
		"queued_per_repository": count(&l.QueuedPerRepository),
		"queued_per_author":     count(&l.QueuedPerAuthor),
		"artifacts":             size(&l.Artifacts, units.KiB),
		"cache":                 l.readCache,
		"all_caches":            size(&l.AllCaches, units.MiB),
		"image":                 size(&l.Image, units.KiB),
		"snapshots":             size(&l.Snapshots, 256*units.MiB),
		"source":                size(&l.Source, units.KiB),
		"log":                   size(&l.Log, units.KiB),
		"console":               size(&l.Console, units.KiB),
		"connections":           count(&l.Connections),
		"names":                 count(&l.Names),
		"network_events":        count(&l.NetworkEvents),
		"processes":             func(v value) { l.Processes = v.Int(0, maxProcesses) },
		"disk_rate":             size(&l.DiskRate, units.MiB),
		"disk_ops":              count(&l.DiskOps),
		"network_rate":          size(&l.NetworkRate, 64*units.KiB),
		"upload":                size(&l.Upload, units.KiB),
		"upload_per_host":       size(&l.UploadPerHost, units.KiB),
		"free_disk":             size(&l.FreeDisk, units.MiB),
		"disk_budget":           parsed(&l.DiskBudget, parseBudget),
	}, nil)
	if l.DeliveryMemory < 2*l.Delivery {
		v.Fail(fmt.Sprintf("delivery_memory must be at least twice delivery; raise it to %s", 2*l.Delivery))
	}
}

func section(f fields) func(value) { return func(v value) { v.Fields(f, nil) } }

func size(to *units.Size, least units.Size) func(value) { return func(v value) { *to = v.Size(least) } }

func count(to *int) func(value) { return func(v value) { *to = v.Int(1, math.MaxInt32) } }

func parsed[T any](to *T, parse func(string) (T, error)) func(value) {
	return func(v value) { *to, _ = yamlfile.Parse(v, parse) }
}

func list[L ~[]T, T any](to *L, parse func(string) (T, error)) func(value) {
	return func(v value) {
		*to = L{}
		for _, item := range v.List() {
			parsed, _ := yamlfile.Parse(item, parse)
			*to = append(*to, parsed)
		}
	}
}

func parseApproval(s string) (Approval, error) {
	if a := Approval(strings.ToLower(s)); slices.Contains([]Approval{ApproveFirstTime, ApproveForks, ApproveNever}, a) {
		return a, nil
	}
	return "", fmt.Errorf("%q says nothing of who waits; write first-time, forks or never", s)
}

func parseDrain(s string) (time.Duration, error) {
	if slices.Contains([]string{"off", "false", "no", "0", "0s"}, strings.ToLower(s)) {
		return 0, nil
	}
	return units.ParseDuration(s)
}

// ParseBackend reads the name of a back end.
func ParseBackend(s string) (string, error) {
	if name := strings.ToLower(s); slices.Contains([]string{"auto", "firecracker", "qemu"}, name) {
		return name, nil
	}
	return "", fmt.Errorf("there is no back end %q; use auto, firecracker or qemu", s)
}

// ParseAddress reads an IP address. Its port is 0 unless one is written.
func ParseAddress(s string) (netip.AddrPort, error) {
	if withPort, err := netip.ParseAddrPort(s); err == nil {
		return withPort, nil
	}
	addr, err := netip.ParseAddr(strings.Trim(s, "[] "))
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("%q is not an IP address; write one like 10.0.0.5 or 10.0.0.5:8080", s)
	}
	return netip.AddrPortFrom(addr, 0), nil
}

func parseListen(s string) (string, error) {
	_, port, err := net.SplitHostPort(s)
	if _, badPort := netip.ParseAddrPort("0.0.0.0:" + port); err != nil || badPort != nil {
		return "", fmt.Errorf("%q is not an address to listen on; write it like 127.0.0.1:8080", s)
	}
	return s, nil
}

func parseURL(s string) (string, error) {
	u, err := url.Parse(s)
	if err != nil || u.Hostname() == "" || (u.Scheme != "https" && u.Scheme != "http") || u.User != nil || strings.ContainsAny(s, "?#") {
		return "", errors.New("write a URL like https://git.example.test, with no user or query")
	}
	return strings.TrimRight(s, "/"), nil
}

func parseRepository(s string) (string, error) {
	if s == "*" {
		return "*/*", nil
	}
	owner, name, _ := strings.Cut(s, "/")
	if _, err := path.Match(s, ""); err != nil || owner == "" || name == "" || strings.ContainsAny(name, "/, ") {
		return "", fmt.Errorf(`%q is not a repository; write "owner/name" or "owner/*"`, s)
	}
	return strings.ToLower(s), nil
}
