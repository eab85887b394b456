package jobfile

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/text"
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
	maxRules    = 1024
	maxStepName = 80
	// maxEnvValue is just under what Linux passes to a program in one variable.
	maxEnvValue = 120 * units.KiB

	unsupported = "is not supported by this version of Firebreak; remove it"
	imageHint   = `is from GitHub Actions; every job gets its own VM, and "image" says what is in it`
)

var (
	keyPattern  = regexp.MustCompile(`^[\pL\pN_]([\pL\pN_. -]{0,62}[\pL\pN_])?$`)
	envPattern  = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,255}$`)
	userPattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,31}$`)

	fileHints = yamlfile.Hints{
		"on":    unsupported + ": every job runs for every pull request",
		"steps": `belongs to a job; put it under "jobs:" and the job's name`,
		"env":   "belongs to a job; to share it between jobs, use an anchor",
	}
	jobHints = yamlfile.Hints{
		"cache": unsupported, "artifacts": unsupported, "on": unsupported, "matrix": unsupported,
		"needs": unsupported, "services": unsupported, "checkout": unsupported,
		"runs-on": imageHint, "container": imageHint,
		"timeout-minutes": `is from GitHub Actions; write "timeout: 15m"`,
		"name":            "is not needed: a job and its Check are named after the job's key",
		"run":             `belongs to a step; write "steps:" and under it "- run: ..."`,
		"allow":           `belongs under "egress:"; indent it further`,
		"network":         `belongs to a step; a job with no "egress" has no network`,
	}
	stepHints = yamlfile.Hints{
		"uses":   `is from GitHub Actions; steps here are commands ("run"), and the source is already checked out`,
		"script": `is called "run"`, "command": `is called "run"`,
		"timeout": unsupported + ", or set it on the job",
	}
	ruleHints = yamlfile.Hints{
		"methods": unsupported + ", knowing that the rule then allows every request to the host",
		"paths":   unsupported + ", knowing that the rule then allows every request to the host",
		"preset":  unsupported + " and list the hosts",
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
	f := &File{}
	known := doc.Root().Fields(yamlfile.Fields{"jobs": func(v yamlfile.Value) { f.readJobs(v, limits.Jobs) }}, fileHints)
	if known && len(f.Jobs) == 0 && doc.Err() == nil {
		doc.Root().Fail(`there are no jobs; the least is "jobs: {test: {steps: [{run: make test}]}}"`)
	}
	if err := doc.Err(); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *File) readJobs(v yamlfile.Value, limit int) {
	entries := v.Entries()
	if len(entries) > limit {
		entries[limit].Key.Fail(fmt.Sprintf("a commit may have %d jobs (limits.jobs_per_commit); merge some", limit))
		return
	}
	for _, e := range entries {
		if !keyPattern.MatchString(e.Name) {
			e.Key.Fail("a job's key is up to 64 letters, digits and underscores, with dots, hyphens or spaces between them; rename it")
		}
		f.Jobs = append(f.Jobs, f.readJob(e))
	}
}

func (f *File) readJob(e yamlfile.Entry) Job {
	job := Job{Key: e.Name}
	hasSteps := false
	known := e.Value.Fields(yamlfile.Fields{
		"image":   func(v yamlfile.Value) { job.Rights.Image, _ = yamlfile.Parse(v, parseImage) },
		"cpus":    func(v yamlfile.Value) { job.Rights.CPUs = v.Int(1, MaxCPUs) },
		"memory":  func(v yamlfile.Value) { job.Rights.Memory = v.Size(MinMemory) },
		"disk":    func(v yamlfile.Value) { job.Rights.Disk = v.Size(MinDisk) },
		"timeout": func(v yamlfile.Value) { job.Rights.Timeout = v.Duration() },
		"egress":  func(v yamlfile.Value) { job.Rights.Egress = f.readEgress(v) },
		"env":     func(v yamlfile.Value) { job.Work.Env = readEnv(v) },
		"user":    func(v yamlfile.Value) { job.Work.User, _ = yamlfile.Parse(v, parseUser) },
		"steps": func(v yamlfile.Value) {
			job.Work.Steps = readSteps(v)
			hasSteps = len(job.Work.Steps) > 0 || v.IsMap()
		},
	}, jobHints)
	if known && !hasSteps {
		e.Key.Fail(fmt.Sprintf(`job %q has no steps; add "steps:" and under it "- run: ..."`, e.Name))
	}
	return job
}

func parseImage(s string) (string, error) {
	if s != "default" {
		return "", fmt.Errorf(`there is no image %q; this version of Firebreak has only "default"`, s)
	}
	return s, nil
}

func parseUser(s string) (string, error) {
	if !userPattern.MatchString(s) {
		return "", fmt.Errorf("%q is not a user; give a name from the image, or a numeric id", s)
	}
	return s, nil
}

func (f *File) readEgress(v yamlfile.Value) policy.Policy {
	if !v.IsMap() && !v.IsNull() {
		v.Fail(`egress holds "allow:" and under it the list of hosts; leave egress out for no network`)
		return nil
	}
	var rules policy.Policy
	add := func(v yamlfile.Value) {
		if rule, ok := yamlfile.Parse(v, policy.ParseRule); ok {
			rules = append(rules, rule)
			if warning := rule.Warning(); warning != "" {
				f.Warnings = append(f.Warnings, v.Warning(warning))
			}
		}
	}
	v.Fields(yamlfile.Fields{"allow": func(v yamlfile.Value) {
		for i, item := range v.List() {
			switch {
			case i == maxRules:
				item.Fail(fmt.Sprintf("a job may have %d rules; use a wildcard", maxRules))
				return
			case !item.IsMap():
				add(item)
			case item.Fields(yamlfile.Fields{"host": add}, ruleHints) && len(item.Entries()) == 0:
				item.Fail(`this rule names no host; add "host"`)
			}
		}
	}}, yamlfile.Hints{"on_denied": unsupported, "deny": "is not needed: whatever is not allowed is denied"})
	return rules
}

func readEnv(v yamlfile.Value) map[string]string {
	var env map[string]string
	for _, e := range v.Entries() {
		value := e.Value.Text()
		switch {
		case !envPattern.MatchString(e.Name):
			e.Key.Fail(fmt.Sprintf("%q is not a variable's name; use letters, digits and underscores, and write NAME: value", e.Name))
		case strings.HasPrefix(e.Name, "FIREBREAK_"):
			e.Key.Fail("Firebreak sets the variables that start with FIREBREAK_; choose another name")
		case units.Size(len(value)) > maxEnvValue:
			e.Value.Fail(fmt.Sprintf("a variable holds at most %s; put this in a file", maxEnvValue))
		}
		if env == nil {
			env = map[string]string{}
		}
		env[e.Name] = value
	}
	return env
}

func readSteps(v yamlfile.Value) []Step {
	var steps []Step
	offline := false
	for i, item := range v.List() {
		if i == maxSteps {
			item.Fail(fmt.Sprintf("a job may have %d steps; merge some", maxSteps))
			break
		}
		step := readStep(item, offline)
		offline = offline || step.Offline
		steps = append(steps, step)
	}
	return steps
}

func readStep(item yamlfile.Value, alreadyOffline bool) Step {
	var step Step
	if !item.IsMap() {
		item.Fail(`a step is written "- run: COMMAND"`)
		return step
	}
	hasRun := false
	known := item.Fields(yamlfile.Fields{
		"name": func(v yamlfile.Value) { step.Name = v.Text() },
		"env":  func(v yamlfile.Value) { step.Env = readEnv(v) },
		"user": func(v yamlfile.Value) { step.User, _ = yamlfile.Parse(v, parseUser) },
		"run": func(v yamlfile.Value) {
			var read bool
			step.Run, read = yamlfile.Parse(v, func(s string) (string, error) { return s, nil })
			hasRun = !read || strings.TrimSpace(step.Run) != ""
		},
		"network": func(v yamlfile.Value) {
			on, ok := yamlfile.Parse(v, yamlfile.ParseBool)
			step.Offline = ok && !on
			if on && alreadyOffline {
				v.Fail("an earlier step turned the network off, and that holds for the rest of the job; move this step before it")
			}
		},
	}, stepHints)
	if known && !hasRun {
		item.Fail(`this step has no command; add "run: COMMAND" to it, without a dash of its own`)
	}
	step.Name = StepName(step.Name, step.Run)
	return step
}

// StepName returns name, or else the first line of command, short and safe to show.
func StepName(name, command string) string {
	if name = strings.TrimSpace(name); name == "" {
		name, _, _ = strings.Cut(strings.TrimSpace(command), "\n")
	}
	return text.Head(text.Line(name), maxStepName)
}
