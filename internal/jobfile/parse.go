package jobfile

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// The smallest VM that boots the default kernel and holds a checkout, and the largest that Firecracker makes.
const (
	MinMemory = 192 * units.MiB
	MinDisk   = 32 * units.MiB
	MaxCPUs   = 32
)

const (
	maxSteps    = 256
	maxStepName = 80
	maxWarnings = 100
	// maxEnvValue is just under what Linux passes to a program in one variable.
	maxEnvValue = 120 * units.KiB

	timeoutHint = `is from GitHub Actions; write "timeout: 15m"`
	imageHint   = `is from GitHub Actions; every job gets its own VM, and "image" says what is in it`
)

var (
	keyPattern  = lazy.MustCompile(`^[\pL\pN_]([\pL\pN_. -]{0,62}[\pL\pN_])?$`)
	envPattern  = lazy.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,255}$`)
	userPattern = lazy.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,31}$`)

	fileHints = yamlfile.Hints{
		"steps":       `belongs to a job; put it under "jobs:" and the job's name`,
		"services":    "belongs to a job; to share it between jobs, use an anchor",
		"env":         "belongs to a job; to share it between jobs, use an anchor",
		"name":        "is from GitHub Actions; each Check is named after its job, so remove it",
		"true":        `is what some YAML tools make of "on"; write "on", in quotes`,
		"permissions": "is from GitHub Actions; a job gets no token, so remove it",
		"concurrency": "is from GitHub Actions; a newer push already cancels the older run, so remove it",
	}
	jobHints = yamlfile.Hints{
		"runs-on": imageHint, "container": imageHint,
		"timeout-minutes":   timeoutHint,
		"strategy":          `is from GitHub Actions; put "matrix" directly under the job`,
		"if":                `is from GitHub Actions; "on" says when a job runs`,
		"continue-on-error": "is from GitHub Actions; to let a job fail, do not make its Check a required one",
		"fetch-depth":       `is from GitHub Actions; write "checkout: {depth: 50}", or "depth: all" for the whole history`,
		"working-directory": `is from GitHub Actions; give each step a "dir"`,
		"include":           `belongs under "matrix:"; indent it further`,
		"exclude":           `belongs under "matrix:"; indent it further`,
		"name":              "is not needed: a job and its Check are named after the job's key",
		"run":               `belongs to a step; write "steps:" and under it "- run: ..."`,
		"allow":             `belongs under "egress:"; indent it further`,
		"on_denied":         `belongs under "egress:"; indent it further`,
		"upload":            `belongs under "egress:"; indent it further`,
		"upload_per_host":   `belongs under "egress:"; indent it further`,
		"network":           `belongs to a step; a job with no "egress" has no network`,
	}
)

// Parse reads a job file. The error, if any, is yamlfile.Problems.
func Parse(name string, data []byte, limits Limits) (*File, error) {
	if units.Size(len(data)) > limits.Size {
		return nil, wholeFile(name, fmt.Sprintf("the file is larger than %s (limits.job_file); move long scripts into files of their own", limits.Size))
	}
	doc, err := yamlfile.Load(name, data)
	if err != nil {
		return nil, err
	}
	p := &parser{limit: limits.Jobs, left: maxExpanded}
	var on On
	known := doc.Root().Fields(yamlfile.Fields{
		"jobs": p.readJobs,
		"on":   func(v yamlfile.Value) { on = p.readOn(v) },
	}, fileHints)
	if known && len(p.entries) == 0 && doc.Err() == nil {
		doc.Root().Fail(`there are no jobs; the least is "jobs: {test: {steps: [{run: make test}]}}"`)
	}
	for _, e := range p.entries {
		for i := range e.cells {
			if !e.hasOn {
				e.cells[i].On = on
			}
		}
	}
	jobs := inOrder(p.entries)
	if err := doc.Err(); err != nil {
		return nil, err
	}
	return &File{Jobs: jobs, Warnings: p.warnings, Digest: fmt.Sprintf("%x", sha256.Sum256(data))}, nil
}

// parser holds what is counted or gathered over the whole file.
type parser struct {
	entries  []entry
	warnings []yamlfile.Problem
	// jobs counts cells, up to limit.
	jobs, limit int
	patterns    int
	// left is what remains of maxExpanded.
	left units.Size
}

func (p *parser) warn(v yamlfile.Value, message string) {
	if len(p.warnings) == maxWarnings {
		return
	}
	if warning := v.Warning(message); !slices.Contains(p.warnings, warning) {
		p.warnings = append(p.warnings, warning)
	}
}

func (p *parser) readJobs(v yamlfile.Value) {
	entries := v.Entries()
	tooMany := fmt.Sprintf("a commit may have %d jobs, counting each cell of a matrix (limits.jobs_per_commit); merge some", p.limit)
	if len(entries) > p.limit {
		entries[p.limit].Key.Fail(tooMany)
		return
	}
	keys := make([]string, len(entries))
	for i, e := range entries {
		keys[i] = e.Name
	}
	for _, e := range entries {
		if !keyPattern().MatchString(e.Name) {
			e.Key.Fail("a job's key is up to 64 letters, digits and underscores, with dots, hyphens or spaces between them; rename it")
		}
		m := p.matrixOf(e)
		if p.jobs += len(m.cells); p.jobs > p.limit {
			e.Key.Fail(tooMany)
			return
		}
		if p.entries = append(p.entries, p.readJob(e, m, keys)); p.left < 0 {
			e.Key.Fail(fmt.Sprintf("with every cell written out, the jobs take more than %s; move long scripts and values into files", maxExpanded))
			return
		}
	}
}

// matrixOf reads a job's matrix ahead of the keys that refer to it.
func (p *parser) matrixOf(job yamlfile.Entry) *matrix {
	m := &matrix{cells: []cell{{}}}
	for _, e := range job.Value.Entries() {
		switch e.Name {
		case "matrix":
			m = readMatrix(e.Value, p.limit)
			m.checkNames(job.Name)
			return m
		case "strategy":
			m.broken = true
		}
	}
	return m
}

func (p *parser) readJob(e yamlfile.Entry, m *matrix, keys []string) entry {
	job, read := Job{Key: e.Name}, entry{key: e.Name}
	hasSteps := false
	known := e.Value.Fields(yamlfile.Fields{
		"matrix":    func(yamlfile.Value) {},
		"on":        func(v yamlfile.Value) { job.On, read.hasOn = p.readOn(v), true },
		"needs":     func(v yamlfile.Value) { read.needs = readNeeds(v, e.Name, keys) },
		"image":     func(v yamlfile.Value) { job.Rights.Image = readImage(v, m) },
		"arch":      func(v yamlfile.Value) { job.Rights.Arch = readArch(v, m) },
		"labels":    func(v yamlfile.Value) { job.Rights.Labels = ReadLabels(v) },
		"cpus":      func(v yamlfile.Value) { job.Rights.CPUs = v.Int(1, MaxCPUs) },
		"memory":    func(v yamlfile.Value) { job.Rights.Memory = v.Size(MinMemory) },
		"disk":      func(v yamlfile.Value) { job.Rights.Disk = v.Size(MinDisk) },
		"timeout":   func(v yamlfile.Value) { job.Rights.Timeout = v.Duration() },
		"egress":    func(v yamlfile.Value) { job.Rights.Network = p.readEgress(v) },
		"env":       func(v yamlfile.Value) { job.Work.Env = readEnv(v, m) },
		"user":      func(v yamlfile.Value) { job.Work.User, _ = yamlfile.Parse(v, parseUser) },
		"checkout":  func(v yamlfile.Value) { job.Work.Checkout = readCheckout(v) },
		"artifacts": func(v yamlfile.Value) { job.Work.Artifacts = readGlobs(v) },
		"junit":     func(v yamlfile.Value) { job.Work.JUnit = readGlobs(v) },
		"cache":     func(v yamlfile.Value) { job.Work.Cache = readCache(v) },
		"services":  func(v yamlfile.Value) { job.Work.Services = readServices(v, m) },
		"steps": func(v yamlfile.Value) {
			job.Work.Steps = p.readSteps(v, m)
			hasSteps = len(job.Work.Steps) > 0 || v.IsMap()
		},
	}, jobHints)
	if known && !hasSteps {
		e.Key.Fail(fmt.Sprintf(`job %q has no steps; add "steps:" and under it "- run: ..."`, e.Name))
	}
	if c := job.Work.Checkout; (c.Submodules || c.LFS) && len(job.Rights.Items()) == 0 {
		p.warn(e.Key, "submodules and LFS files are fetched from inside the VM, and this job has no network; add their hosts under egress.allow")
	}
	p.warnOfCache(e.Key, job.Work)
	p.warnOfServices(e.Key, job)
	for _, n := range read.needs {
		job.Needs = append(job.Needs, n.key)
	}
	for _, c := range m.cells {
		if p.left >= 0 {
			read.cells = append(read.cells, c.job(job, &p.left))
		}
	}
	return read
}

func readImage(v yamlfile.Value, m *matrix) string {
	image, ok := yamlfile.Parse(v, asTyped)
	if !ok || !m.checkTemplate(v, image, units.KiB) || m.broken {
		return ""
	}
	for _, c := range m.cells {
		if err := images.CheckName(c.fill(image)); err != nil {
			v.Fail("image: " + err.Error())
			break
		}
	}
	return image
}

func asTyped(s string) (string, error) { return s, nil }

func parseUser(s string) (string, error) {
	if !userPattern().MatchString(s) {
		return "", fmt.Errorf("%q is not a user; give a name from the image, or a numeric id", s)
	}
	return s, nil
}

// ReadEnv reads an "env" key that stands outside a job file.
func ReadEnv(v yamlfile.Value) map[string]string { return readEnv(v, &matrix{}) }

func readEnv(v yamlfile.Value, m *matrix) map[string]string {
	var env map[string]string
	for _, e := range v.Entries() {
		value := e.Value.Text()
		switch {
		case !envPattern().MatchString(e.Name):
			e.Key.Fail(fmt.Sprintf("%q is not a variable's name; use letters, digits and underscores, and write NAME: value", e.Name))
		case strings.HasPrefix(e.Name, "FIREBREAK_"):
			e.Key.Fail("Firebreak sets the variables that start with FIREBREAK_; choose another name")
		case !m.checkTemplate(e.Value, value, maxEnvValue):
			continue
		}
		if env == nil {
			env = map[string]string{}
		}
		env[e.Name] = value
	}
	return env
}
