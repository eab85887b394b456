package starter

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func (j *Job) forRust(p *project, _ tools) error {
	cargo := j.rustToolchain(p)
	lock, config := p.read("Cargo.lock"), readSettings(p.read(p.first(".cargo/config.toml", ".cargo/config")))
	var locked, workspace string
	if lock != "" {
		locked = " --locked"
	}
	if len(readSettings(p.read("Cargo.toml")).keys(`(workspace)(?:\..*)?`)) > 0 {
		workspace = " --workspace"
	}
	test := cargo + " test" + workspace + locked
	vendored := len(config.keys(`(source)\..*\.directory`)) > 0
	if !vendored && hasCrates(p, lock) {
		j.allowCargo(lock, config)
		j.fetch = append(j.fetch, cargo+" fetch"+locked)
		test += " --offline"
	}
	j.test = []string{test}
	return nil
}

// rustToolchain sets the image, and returns how to start cargo in it.
func (j *Job) rustToolchain(p *project) string {
	text := p.read(p.first("rust-toolchain", "rust-toolchain.toml"))
	channel := cmp.Or(readSettings(text)["toolchain.channel"], capture(`^\s*([\w.-]+)\s*$`, text))
	j.Image = "rust:" + cmp.Or(capture(`^(1\.\d{1,3}(?:\.\d{1,2})?)(?:$|-)`, channel), "1")
	switch {
	case text == "":
		return "cargo"
	case matches(`^(nightly|beta)`, channel):
		j.fetch = []string{"rustup toolchain install"}
		j.unknown("the host that rustup fetches this toolchain from, which no official image has")
		return "cargo"
	default:
		// rustup would download "stable", or a component that the file lists, though the image has that compiler.
		return `cargo "+$RUST_VERSION"`
	}
}

func hasCrates(p *project, lock string) bool {
	if lock != "" {
		return matches(`(?m)^source = `, lock)
	}
	for _, name := range slices.Concat(p.glob("Cargo.toml"), p.glob("*/Cargo.toml"), p.glob("*/*/Cargo.toml")) {
		manifest := readSettings(p.read(name))
		for _, key := range manifest.keys(`((?:.*[.-])?dependencies\.[^.\n]+)(?:\.version|\.git)?`) {
			if manifest[key+".path"] == "" && manifest[key+".workspace"] == "" {
				return true
			}
		}
	}
	return false
}

func (j *Job) allowCargo(lock string, project settings) {
	home := cmp.Or(os.Getenv("CARGO_HOME"), filepath.Join(os.Getenv("HOME"), ".cargo"))
	data, err := os.ReadFile(filepath.Join(home, "config"))
	if err != nil {
		data, _ = os.ReadFile(filepath.Join(home, "config.toml"))
	}
	user := readSettings(decode(data))
	downloads := cargoDownloads(home)

	// A lock file names the default registry by a Git address that cargo no longer fetches from.
	indexes := captures(`(?m)^source = "(sparse\+[^"]+)"`, lock)
	j.allow(captures(`(?m)^source = "(git\+[^"]+)"`, lock)...)
	usesDefault := lock == "" || strings.Contains(lock, `source = "registry+`)
	_, index := replacement(project)
	if source, mirror := replacement(user); usesDefault && index == "" && mirror != "" {
		if index = j.carry(mirror); index != "" {
			// Cargo takes no replacement from a variable of its own.
			j.setenv("CARGO_MIRROR", index)
			j.fetch = append(j.fetch, fmt.Sprintf(`printf '[source]\n%s.replace-with = "mirror"\nmirror.registry = "%%s"\n' "$CARGO_MIRROR" >>"$CARGO_HOME/config.toml"`, source))
		}
	}
	if usesDefault {
		if index = cmp.Or(index, defaultIndex(downloads, user)); index == "" {
			j.unknown("the registry's address, which cargo tells only by what it has fetched before")
		}
		indexes = append(indexes, index)
	}
	for _, index := range indexes {
		u, _, _ := parseAddress(index)
		if j.allow(index, downloads[u.Hostname()]); index != "" && downloads[u.Hostname()] == "" {
			j.unknown("the host that " + u.Hostname() + " keeps its files on, if that is another")
		}
	}
}

// replacement returns a source that cargo's settings replace, and the index that stands in for it.
func replacement(config settings) (source, index string) {
	for _, source := range config.keys(`source\.([\w-]+)\.replace-with`) {
		with := config["source."+source+".replace-with"]
		if index := cmp.Or(config["source."+with+".registry"], config["registries."+with+".index"]); index != "" {
			return source, index
		}
	}
	return "", ""
}

// cargoDownloads maps the host of each index that cargo has used to where that index said its files are.
func cargoDownloads(home string) map[string]string {
	downloads := map[string]string{}
	cache := filepath.Join(home, "registry", "index")
	entries, _ := os.ReadDir(cache)
	for _, e := range entries {
		var index struct{ DL string }
		data, _ := os.ReadFile(filepath.Join(cache, e.Name(), "config.json"))
		if host := capture(`^(.+)-[0-9a-f]{16}$`, e.Name()); host != "" && json.Unmarshal(data, &index) == nil {
			downloads[host] = index.DL
		}
	}
	return downloads
}

// defaultIndex returns the one index that cargo has used and that the user never configured, or "".
func defaultIndex(downloads map[string]string, user settings) string {
	var configured, others []string
	for _, key := range user.keys(`((?:source|registries)\..*\.(?:registry|index))`) {
		u, _, _ := parseAddress(user[key])
		configured = append(configured, u.Hostname())
	}
	for host := range downloads {
		if !slices.Contains(configured, host) {
			others = append(others, host)
		}
	}
	if len(others) != 1 {
		return ""
	}
	return "https://" + others[0]
}
