package starter

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
)

var nodeSeries = []string{"22", "24", "20", "26", "18", "25", "23", "16", "14"}

type packageJSON struct {
	Scripts                                                               struct{ Build, Test string }
	Engines, Workspaces                                                   json.RawMessage
	PackageManager                                                        string
	Dependencies, DevDependencies, OptionalDependencies, PeerDependencies map[string]json.RawMessage
}

// nodeManager is how one package manager is installed, and installs a project.
type nodeManager struct {
	name, lock, setUp, install string
	// variable names the registry, if the manager does not read npm's.
	variable string
}

func (j *Job) forNode(p *project, c tools) error {
	var manifest packageJSON
	if err := json.Unmarshal([]byte(cmp.Or(p.read("package.json"), "{}")), &manifest); err != nil {
		return fmt.Errorf("package.json: %w; mend it first", err)
	}
	j.Image = "node:" + j.nodeVersion(p, manifest)

	m := chooseManager(p, manifest.PackageManager)
	dependencies := len(manifest.Dependencies) + len(manifest.DevDependencies) + len(manifest.OptionalDependencies) + len(manifest.PeerDependencies)
	scriptsUseManager := m.name != "npm" && strings.Contains(manifest.Scripts.Build+manifest.Scripts.Test, m.name)
	if dependencies > 0 || manifest.Workspaces != nil || p.has("pnpm-workspace.yaml") || scriptsUseManager {
		j.fetch = slices.DeleteFunc([]string{m.setUp, m.install}, func(s string) bool { return s == "" })
		j.allowNode(p, c, m)
	} else {
		m.name = "npm"
	}
	if manifest.Scripts.Build != "" {
		j.test = []string{m.name + " run build"}
	}
	if test := manifest.Scripts.Test; test == "" || strings.Contains(test, "no test specified") {
		j.test = append(j.test, "node --test")
		j.note("package.json has no test script, so the job runs Node's own test runner.")
	} else {
		j.test = append(j.test, m.name+" test")
	}
	return nil
}

func (j *Job) nodeVersion(p *project, manifest packageJSON) string {
	pinned := p.read(p.first(".nvmrc", ".node-version"))
	if version := cmp.Or(capture(`(?m)^\s*v?(\d{1,3})\b`, pinned), capture(`(?m)^\s*lts/([a-z]{1,20})\b`, strings.ToLower(pinned)), capture(`(?m)^\s*(lts)/\*`, pinned)); version != "" {
		return version
	}
	var engines struct{ Node string }
	_ = json.Unmarshal(manifest.Engines, &engines) // old packages have a list here, which npm ignores too
	return j.pick(engines.Node, nodeSeries...)
}

// chooseManager installs pnpm and Yarn with npm, since newer images have no Corepack.
func chooseManager(p *project, declared string) nodeManager {
	name, version := capture(`^(npm|pnpm|yarn)@`, declared), capture(`^\w+@(\d[\w.-]*)`, declared)
	npmLock := p.first("npm-shrinkwrap.json", "package-lock.json")
	lock := map[string]string{"npm": npmLock, "pnpm": p.first("pnpm-lock.yaml"), "yarn": p.first("yarn.lock")}
	for _, manager := range []string{"pnpm", "yarn", "npm"} {
		if name == "" && lock[manager] != "" {
			name, version = manager, ""
		}
	}
	m := nodeManager{name: cmp.Or(name, "npm"), lock: p.read(lock[name])}
	frozen := " --frozen-lockfile"
	switch {
	case m.name == "pnpm":
		ofLock := map[string]string{"5": "7", "6": "8"}[capture(`(?m)^lockfileVersion: '?(\d+)`, m.lock)]
		m.setUp = "npm install --global pnpm@" + cmp.Or(version, ofLock, "10")
	case m.name == "yarn" && (strings.Contains(m.lock, "\n__metadata:") || matches(`^[2-9]`, version)):
		ofLock := map[string]string{"4": "2", "5": "3", "6": "3"}[capture(`__metadata:\s+version: (\d+)`, m.lock)]
		m.setUp = "npm install --global --force @yarnpkg/cli-dist@" + cmp.Or(version, ofLock, "4")
		m.variable, frozen = "YARN_NPM_REGISTRY_SERVER", " --immutable"
	case m.name == "yarn":
		m.setUp, m.variable = "command -v yarn || npm install --global yarn@1", "YARN_REGISTRY"
	}
	switch m.install = m.name + " install"; {
	case m.lock == "":
	case m.name == "npm":
		m.install = "npm ci"
	default:
		m.install += frozen
	}
	return m
}

func (j *Job) allowNode(p *project, c tools, m nodeManager) {
	standard := c.unconfigured("NPM_CONFIG_", "npm_config_userconfig="+os.DevNull, "npm_config_globalconfig="+os.DevNull+"/none").NPM()
	// The job's own npm reads the project's settings, and a variable would override them.
	npmrc := p.read(".npmrc")
	registry := capture(`(?m)^\s*registry\s*=\s*["']?([^\s"']+)`, npmrc)
	if registry == "" {
		configured := c.configured().NPM()
		if configured == "" && standard != "" {
			j.note("npm would not tell its registry, as it does not when the address holds a password, so the job uses npm's default.")
		}
		registry = j.useRegistry("npm", "NPM_CONFIG_REGISTRY", configured, standard)
		if m.variable != "" && registry != "" && !strings.Contains(p.read(".yarnrc.yml"), "npmRegistryServer") {
			j.setenv(m.variable, strings.TrimRight(registry, "/"))
		}
	} else if m.setUp != "" {
		j.allow(standard) // a global install does not read the project's settings
	}
	j.allow(captures(`(?m)^\s*(?:@\S+:)?registry\s*=\s*["']?([^\s"']+)`, npmrc)...)
	j.allow(captures(`npmRegistryServer:\s*["']?([^\s"']+)`, p.read(".yarnrc.yml"))...)
	for _, address := range captures(`\b(?:resolved|resolution|tarball|repo)"?:?\s+"?(?:[^\s":]+@)?([a-z+]+://[^\s",}]+)`, m.lock) {
		// npm takes its default registry in a lock file to mean the configured one.
		if m.name != "npm" || standard == "" || !strings.HasPrefix(address, standard) {
			j.allow(address)
		}
	}
}
