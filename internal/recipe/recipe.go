// Package recipe makes an image from a base, packages and commands. All that it runs, it runs in a VM.
package recipe

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

const maxSize = 256 * units.KiB

// Recipe is a recipe file, with its defaults filled in.
type Recipe struct {
	// File is the file's own name, and Digest that of its bytes.
	File, Digest string
	Name         string
	// Rights are the build VM's. Their Image is the base.
	Rights   jobfile.Rights
	Packages []string
	Commands []string
	// Env is for the commands, and stays in the image.
	Env map[string]string
	// Warnings are about egress rules that may not do what they seem to.
	Warnings []yamlfile.Problem
}

var defaults = jobfile.Rights{Image: images.Default, CPUs: 2, Memory: 2 * units.GiB, Disk: 8 * units.GiB, Timeout: time.Hour}

const (
	asBase     = `is called "base"`
	asCommands = `is called "commands", and is a list of scripts`
	asPackages = `is called "packages"`
)

var (
	hints = yamlfile.Hints{
		"from": asBase, "FROM": asBase, "image": asBase,
		"run": asCommands, "RUN": asCommands, "steps": asCommands, "script": asCommands,
		"apt": asPackages, "install": asPackages,
		"tag":   `goes into the name, as in name: "registry.example.test/tools:3"`,
		"copy":  "is not supported: the VM gets none of the host's files; write or download them in a command",
		"user":  `is not needed: commands run as root; a job's own "user" says who runs its steps`,
		"allow": `belongs under "egress:"; indent it further`,
		"jobs":  "belongs to a job file; a recipe has name, base, packages and commands",
	}
	// A name, then perhaps an architecture, and a version or a release. A final - would tell apt to remove the package.
	packagePattern = lazy.MustCompile(`^[a-z0-9][a-z0-9+.-]{0,126}[a-z0-9+](:[a-z0-9]{1,32})?([=/][A-Za-z0-9]([A-Za-z0-9.+:~-]{0,126}[A-Za-z0-9+~])?)?$`)
	pathReference  = lazy.MustCompile(`\$\{?PATH\b`)
)

// Load reads the recipe at path.
func Load(path string) (*Recipe, error) {
	data, err := jobfile.ReadFile(path, maxSize+1)
	if err != nil {
		return nil, fmt.Errorf("read the recipe: %w", err)
	}
	return Parse(path, data)
}

// Parse reads a recipe. The error, if any, is yamlfile.Problems.
func Parse(path string, data []byte) (*Recipe, error) {
	if units.Size(len(data)) > maxSize {
		return nil, yamlfile.Problems{{File: path, Line: 1, Column: 1, Message: fmt.Sprintf("a recipe may hold %s; have a command download the rest", maxSize)}}
	}
	doc, err := yamlfile.Load(path, data)
	if err != nil {
		return nil, err
	}
	r := &Recipe{File: filepath.Base(path), Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(data))}
	var name *yamlfile.Value
	known := doc.Root().Fields(yamlfile.Fields{
		"name":     func(v yamlfile.Value) { name = &v },
		"base":     func(v yamlfile.Value) { r.Rights.Image, _ = yamlfile.Parse(v, parseBase) },
		"packages": r.readPackages,
		"commands": r.readCommands,
		"env":      r.readEnv,
		"egress":   func(v yamlfile.Value) { r.Rights.Network, r.Warnings = jobfile.ReadEgress(v) },
		"cpus":     func(v yamlfile.Value) { r.Rights.CPUs = v.Int(1, jobfile.MaxCPUs) },
		"memory":   func(v yamlfile.Value) { r.Rights.Memory = v.Size(jobfile.MinMemory) },
		"disk":     func(v yamlfile.Value) { r.Rights.Disk = v.Size(jobfile.MinDisk) },
		"timeout":  func(v yamlfile.Value) { r.Rights.Timeout = v.Duration() },
	}, hints)
	if name != nil {
		r.readName(*name)
	} else if known {
		doc.Root().Fail(`the image has no name; add one, as in "name: registry.example.test/tools:1"`)
	}
	if doc.Err() == nil && len(r.Packages)+len(r.Commands)+len(r.Env) == 0 {
		doc.Root().Fail(`the recipe changes nothing; add "packages", "commands" or "env"`)
	}
	if r.Rights = r.Rights.Or(defaults); len(r.Packages) > 0 {
		r.Rights.AddPreset(preset.Want{Kind: preset.Apt})
	}
	if err := doc.Err(); err != nil {
		return nil, err
	}
	return r, nil
}

func parseBase(s string) (string, error) { return s, images.CheckName(s) }

func (r *Recipe) readName(v yamlfile.Value) {
	r.Name, _ = yamlfile.Parse(v, images.ImportName)
	if base, err := images.ImportName(r.Rights.Image); err == nil && base == r.Name {
		v.Fail("the image would replace its own base, and each build would start from the last; choose another name")
	}
}

func (r *Recipe) readPackages(v yamlfile.Value) {
	for _, item := range v.List() {
		names, _ := yamlfile.Parse(item, parsePackages)
		r.Packages = append(r.Packages, names...)
	}
}

// parsePackages takes several on a line too, as they are copied from an apt-get command.
func parsePackages(s string) ([]string, error) {
	names := strings.Fields(s)
	if len(names) == 0 {
		return nil, fmt.Errorf("%q names no package; write one, or remove the item", s)
	}
	for _, name := range names {
		if !packagePattern().MatchString(name) {
			return nil, fmt.Errorf("%.200q is not a Debian package; write NAME or NAME=VERSION in lower case, and run apt-get in a command for anything else", name)
		}
	}
	return names, nil
}

func (r *Recipe) readCommands(v yamlfile.Value) {
	for _, item := range v.List() {
		if item.IsMap() {
			item.Fail(`a command is the script itself, with no "run:" before it; put it in quotes if it contains ": "`)
			continue
		}
		script, _ := yamlfile.Parse(item, parseCommand)
		r.Commands = append(r.Commands, script)
	}
}

func parseCommand(s string) (string, error) {
	if strings.TrimSpace(s) == "" {
		return "", fmt.Errorf("%q is no command; write one, or remove the item", s)
	}
	return s, nil
}

func (r *Recipe) readEnv(v yamlfile.Value) {
	r.Env = jobfile.ReadEnv(v)
	for _, e := range v.Entries() {
		if e.Name == "PATH" && pathReference().MatchString(r.Env[e.Name]) {
			e.Value.Fail("variables are not replaced in env; write the whole PATH, as in /opt/tool/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
		}
	}
}
