package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// configureClients points the package managers at the operator's mirrors, and keeps them from asking what a preset would refuse.
// It takes out what the image says on the matter, and writes where a client looks last, so that a job's own settings win.
func (s system) configureClients(presets []string, mirrors map[string][]string) error {
	var errs []error
	if slices.Contains(presets, "npm") || len(mirrors["npm"]) > 0 {
		errs = append(errs, s.configureNPM(slices.Contains(presets, "npm"), mirrors["npm"]))
	}
	for kind, configure := range map[string]func(urls []string) error{
		"go": s.mirrorGo, "pip": s.mirrorPip, "cargo": s.mirrorCargo, "apt": s.mirrorApt, "containers": s.mirrorDocker,
	} {
		if len(mirrors[kind]) > 0 {
			errs = append(errs, configure(mirrors[kind]))
		}
	}
	return errors.Join(errs...)
}

// mirrorGo leaves the checksum database as it is: go asks the proxy for it first.
func (s system) mirrorGo(urls []string) error {
	s.env["GOPROXY"] = strings.Join(urls, ",")
	return nil
}

const npmSettings = scriptDir + "/npmrc"

func (s system) configureNPM(quiet bool, urls []string) error {
	var settings string
	var errs []error
	if quiet {
		s.unset("NPM_CONFIG_AUDIT")
		settings = "audit=false\nupdate-notifier=false\n"
	}
	if len(urls) > 0 {
		s.unset("NPM_CONFIG_REGISTRY", "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER")
		s.env["COREPACK_NPM_REGISTRY"] = urls[0]
		settings += "registry=" + urls[0] + "/\n"
		// Yarn 2 and later read the file of this name in each folder above the project.
		yarn := "npmRegistryServer: " + strconv.Quote(urls[0]) + "\n"
		for _, plain := range plainServers(urls[:1]) {
			yarn += "unsafeHttpWhitelist: [" + strconv.Quote(plain.Hostname()) + "]\n"
		}
		errs = append(errs,
			s.write("/.yarnrc.yml", withLines(withoutKeys(s.read("/.yarnrc.yml"), "npmRegistryServer"), yarn)),
			s.edit(s.find(s.homes(), ".yarnrc"), func(content string) string { return withoutKeys(content, "registry") }))
	}
	// The global file serves users who are yet to be made, and a job that replaces its ~/.npmrc. A key's last line counts.
	global := s.values("NPM_CONFIG_GLOBALCONFIG")
	global = append(global, s.find(append(s.values("NPM_CONFIG_PREFIX"), s.prefixOf("node"), "/"), "etc/npmrc")...)
	own := ""
	if len(global) > 0 {
		own = s.read(global[0])
	}
	s.unset("NPM_CONFIG_GLOBALCONFIG")
	s.env["NPM_CONFIG_GLOBALCONFIG"] = npmSettings
	errs = append(errs, s.write(npmSettings, withLines(own, settings)))
	// Yarn 1 does not read that.
	files := s.values("NPM_CONFIG_USERCONFIG")
	for _, home := range s.homes() {
		files = append(files, home+"/.npmrc")
	}
	for _, file := range files {
		errs = append(errs, s.write(file, withLines(s.read(file), settings)))
	}
	return errors.Join(errs...)
}

var pipSection = regexp.MustCompile(`(?m)^\[global\].*\n?`)

func (s system) mirrorPip(urls []string) error {
	s.unset("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX")
	keys, settings := "(extra[-_])?index[-_]url", "[global]\nindex-url = "+urls[0]+"\n"
	if len(urls) > 1 {
		settings += "extra-index-url = " + strings.Join(urls[1:], " ") + "\n"
	}
	others := slices.Concat(s.values("PIP_CONFIG_FILE"), s.find(s.homes(), ".pip/pip.conf", ".config/pip/pip.conf"),
		s.find([]string{"/etc/xdg/pip", "/usr", "/usr/local", s.env["VIRTUAL_ENV"]}, "pip.conf"))
	err := s.edit(others, func(content string) string { return withoutKeys(content, keys) })
	if plain := plainServers(urls); plain != nil {
		keys += "|trusted[-_]host"
		settings += "trusted-host ="
		for _, u := range plain {
			settings += " " + u.Host
		}
		settings += "\n"
	}
	// pip refuses a file that has a section or a key twice.
	content := withoutKeys(s.read("/etc/pip.conf"), keys)
	if pipSection.MatchString(content) {
		content = pipSection.ReplaceAllLiteralString(content, settings)
	} else {
		content = withLines(content, settings)
	}

	forget := func(uv table) {
		for _, key := range []string{"index", "index-url", "extra-index-url"} {
			delete(uv, key)
		}
	}
	errs := []error{err, s.write("/etc/pip.conf", content), s.editTOML("/etc/uv/uv.toml", func(uv table) {
		forget(uv)
		indexes := make([]table, len(urls))
		for i, address := range urls {
			indexes[i] = table{"url": address, "default": i == 0}
		}
		uv["index"] = indexes
	})}
	for _, file := range s.find(s.homes(), ".config/uv/uv.toml") {
		errs = append(errs, s.editTOML(file, forget))
	}
	return errors.Join(errs...)
}

// mirrorCargo writes in the root folder, which is above every project and every user's own settings.
func (s system) mirrorCargo(urls []string) error {
	const defaultSource, name = "crates-io", "firebreak"
	var errs []error
	for _, file := range s.find(append(s.find(s.homes(), ".cargo"), s.env["CARGO_HOME"]), "config", "config.toml") {
		errs = append(errs, s.editTOML(file, func(cargo table) { delete(within(cargo, "source"), defaultSource) }))
	}
	// As a registry, not a source: Cargo refuses two sources with one address, and a project may have its own for this one.
	return errors.Join(append(errs, s.editTOML("/.cargo/config.toml", func(cargo table) {
		within(cargo, "source")[defaultSource] = table{"replace-with": name}
		within(cargo, "registries")[name] = table{"index": "sparse+" + urls[0] + "/"}
	}))...)
}

func (s system) mirrorDocker(urls []string) error {
	return s.editTable("/etc/docker/daemon.json", json.Unmarshal, json.Marshal, func(docker table) { docker["registry-mirrors"] = urls })
}

// table is settings of which only a few are known here, and the rest must be kept.
type table = map[string]any

func within(t table, key string) table {
	inner, ok := t[key].(table)
	if !ok {
		inner = table{}
		t[key] = inner
	}
	return inner
}

func (s system) editTOML(path string, change func(table)) error {
	return s.editTable(path, toml.Unmarshal, toml.Marshal, change)
}

func (s system) editTable(path string, decode func([]byte, any) error, encode func(any) ([]byte, error), change func(table)) error {
	var settings table
	if content := strings.TrimSpace(strings.TrimPrefix(s.read(path), "\ufeff")); content != "" {
		if err := decode([]byte(content), &settings); err != nil {
			return fmt.Errorf("read %s: %w", path, err)
		}
	}
	if settings == nil {
		settings = table{}
	}
	change(settings)
	content, err := encode(settings)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return s.write(path, string(content))
}

// withoutKeys removes the lines that set what a pattern matches, and the indented ones that carry them on.
func withoutKeys(content, pattern string) string {
	return regexp.MustCompile(`(?mi)^(`+pattern+`)[ \t=:].*(\n[ \t]+\S.*)*\n?`).ReplaceAllString(content, "")
}

// plainServers returns those that have no TLS, which some clients must be told to accept.
func plainServers(urls []string) (plain []*url.URL) {
	for _, address := range urls {
		if u, err := url.Parse(address); err == nil && u.Scheme == "http" {
			plain = append(plain, u)
		}
	}
	return plain
}
