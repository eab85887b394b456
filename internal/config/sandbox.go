package config

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/firebreak-ci/firebreak/internal/gate"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Sandbox is what a sandbox has beyond a job's settings.
type Sandbox struct {
	Idle, Lifetime time.Duration
	// Transfer bounds one file that is read or written, and the files of one diff together.
	Transfer     units.Size
	Commands     gate.Gate
	PullRequests PullRequests
}

// PullRequests says where a sandbox may open them. Without a Repository it may not.
type PullRequests struct {
	Repository, TokenFile string
	// Base is empty to take the checkout's branch.
	Base, BranchPrefix string
	// Workflows and JobFile permit changes to those.
	Workflows, JobFile bool
	Max                int
	MaxPatch           units.Size
}

// largestPatch fits in a line of the record.
const largestPatch = 2 * units.MiB

func defaultSandbox() Sandbox {
	return Sandbox{
		Idle: 30 * time.Minute, Lifetime: 24 * time.Hour, Transfer: 256 * units.MiB,
		PullRequests: PullRequests{BranchPrefix: "sandbox/", Max: 3, MaxPatch: units.MiB},
	}
}

func (s *Sandbox) read(v value, file func(string) (string, error)) {
	v.Fields(fields{
		"idle":     func(v value) { s.Idle = v.Duration() },
		"lifetime": func(v value) { s.Lifetime = v.Duration() },
		"transfer": size(&s.Transfer, units.KiB),
		"commands": section(fields{
			"default": parsed(&s.Commands.Default, gate.ParseVerdict),
			"allow":   list(&s.Commands.Allow, gate.ParseRule),
			"ask":     list(&s.Commands.Ask, gate.ParseRule),
			"deny":    list(&s.Commands.Deny, gate.ParseRule),
		}),
		"pull_requests": func(v value) { s.PullRequests.read(v, file) },
	}, nil)
}

func (p *PullRequests) read(v value, file func(string) (string, error)) {
	named := false
	known := v.Fields(fields{
		"repository":      func(v value) { named = true; parsed(&p.Repository, parseOneRepository)(v) },
		"token_file":      parsed(&p.TokenFile, file),
		"base":            parsed(&p.Base, parseBranch),
		"branch_prefix":   parsed(&p.BranchPrefix, parseBranchPrefix),
		"allow_workflows": func(v value) { p.Workflows = v.Bool() },
		"allow_job_file":  func(v value) { p.JobFile = v.Bool() },
		"max":             count(&p.Max),
		"max_patch": func(v value) {
			if p.MaxPatch = v.Size(units.KiB); p.MaxPatch > largestPatch {
				v.Fail(fmt.Sprintf("the record could not hold such a patch; write at most %s", largestPatch))
			}
		},
	}, nil)
	if known && !v.IsNull() && (!named || p.TokenFile == "") {
		v.Fail("pull_requests needs repository and token_file")
	}
}

func parseOneRepository(s string) (string, error) {
	if !regexp.MustCompile(`^\w[\w-]*/\.*[\w-][\w.-]*$`).MatchString(s) {
		return "", fmt.Errorf(`%q is not one repository; write "owner/name"`, s)
	}
	return strings.TrimSuffix(s, ".git"), nil
}

func parseBranch(s string) (string, error) {
	if !regexp.MustCompile(`^\w[\w.+-]*(/\w[\w.+-]*)*$`).MatchString(s) || strings.Contains(s, "..") {
		return "", fmt.Errorf("%q is not a branch; write one like main or release/1.2", s)
	}
	return strings.TrimPrefix(s, "refs/heads/"), nil
}

func parseBranchPrefix(s string) (string, error) {
	if _, err := parseBranch(s + "x"); err != nil || strings.HasPrefix(s, "refs/") {
		return "", fmt.Errorf("%q cannot begin a branch's name; write it like sandbox/", s)
	}
	return s, nil
}

// Token reads the token with which pull requests are opened.
func (p PullRequests) Token() (string, error) {
	token, err := readSecret(p.TokenFile)
	info, statErr := os.Stat(p.TokenFile)
	switch err = cmp.Or(err, statErr); {
	case err != nil:
	case info.Mode()&0o077 != 0:
		err = fmt.Errorf("%s has mode %04o, which opens it to other users; run chmod 600 on it", p.TokenFile, info.Mode().Perm())
	case token == "" || strings.ContainsFunc(token, func(r rune) bool { return r > unicode.MaxASCII || r <= ' ' }):
		err = fmt.Errorf("%s must hold one line, a token that can write the contents and the pull requests of %s", p.TokenFile, p.Repository)
	}
	if err != nil {
		return "", fmt.Errorf("sandbox.pull_requests.token_file: %w", err)
	}
	return token, nil
}
