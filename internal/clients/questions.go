package clients

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/preset"
)

// GoSettings are those of go that say where modules come from.
type GoSettings struct{ GOPROXY, GOSUMDB, GONOPROXY string }

// Go returns go's settings, and whether it answered.
func (ask Asker) Go() (s GoSettings, ok bool) {
	ok = json.Unmarshal([]byte(ask("go", "env", "-json", "GOPROXY", "GOSUMDB", "GONOPROXY")), &s) == nil
	return s, ok
}

// Proxies returns the URLs that go would try. It never gets past "direct" or "off".
func (s GoSettings) Proxies() (proxies []string) {
	for proxy := range strings.FieldsFuncSeq(s.GOPROXY, func(r rune) bool { return r == ',' || r == '|' || r == ' ' }) {
		switch {
		case proxy == "direct" || proxy == "off":
			return proxies
		case !strings.Contains(proxy, "://"):
			proxy = "https://" + proxy
		}
		proxies = append(proxies, proxy)
	}
	return proxies
}

// ChecksumURL returns where the checksum database is, or "" if go uses none. The setting is "NAME[+KEY] [URL]".
func (s GoSettings) ChecksumURL() string {
	switch database := strings.Fields(s.GOSUMDB); {
	case len(database) == 0 || database[0] == "off":
		return ""
	case len(database) > 1:
		return database[1]
	default:
		name, _, _ := strings.Cut(database[0], "+")
		return "https://" + name
	}
}

// NPM returns npm's registry. npm does not tell one whose address holds a password.
func (ask Asker) NPM() string { return ask("npm", "config", "get", "registry") }

// Pip asks the first spelling of pip that answers. It returns the index that pip's help calls the default, and a way to ask that pip more.
func (ask Asker) Pip() (index string, command []string) {
	for _, pip := range [][]string{{"pip"}, {"pip3"}, {"python3", "-I", "-m", "pip"}} {
		if help := ask(slices.Concat(pip, []string{"install", "--help"})...); help != "" {
			return capture(`--index-url <[^(]*\(default:?\s+([^\s)]+)`, help), pip
		}
	}
	return "", nil
}

// PipSettings returns the index that a pip is configured with, if any, and its extra ones.
func (ask Asker) PipSettings(command []string) (index string, extra []string) {
	if command == nil {
		return "", nil
	}
	listed := ask(slices.Concat(command, []string{"config", "list"})...)
	setting := func(name string) (value string) {
		for _, section := range []string{":env:", "install", "global"} {
			value = cmp.Or(value, capture(`(?m)^`+section+`\.`+name+`='(.*)'$`, listed))
		}
		return strings.TrimSpace(strings.ReplaceAll(value, `\n`, " "))
	}
	return setting("index-url"), strings.Fields(setting("extra-index-url"))
}

func (ask Asker) pipIndexes() []string {
	standard, pip := ask.Pip()
	index, extra := ask.PipSettings(pip)
	return append([]string{cmp.Or(index, standard)}, extra...)
}

// cargoScript has cargo name its index, which it does only on failing to reach it. So it gets a copy of its
// settings, a project that needs a crate, and a proxy and a git that refuse before they send anything.
const cargoScript = `command -v cargo >/dev/null && dir=$(mktemp -d) || exit
for name in config config.toml; do cp "${CARGO_HOME:-$HOME/.cargo}/$name" "$dir/" 2>/dev/null; done
printf '%s\n' '[workspace]' '[package]' 'name = "a"' 'version = "0.0.0"' '[lib]' 'path = "a.rs"' '[dependencies]' 'b = "1"' >"$dir/Cargo.toml"
unset no_proxy NO_PROXY
CARGO_HOME=$dir CARGO_HTTP_PROXY=none://none CARGO_NET_RETRY=0 CARGO_NET_OFFLINE=false CARGO_NET_GIT_FETCH_WITH_CLI=true GIT_ALLOW_PROTOCOL=none \
	cargo generate-lockfile --color never --manifest-path "$dir/Cargo.toml" 2>&1
rm -r "$dir"`

// cargoIndex returns the sparse index that cargo takes crates from. One that is a Git repository has no config.json to fail on.
func (ask Asker) cargoIndex() string {
	return capture("(https?://[^\\s`]+)/config\\.json", ask("sh", "-c", cargoScript))
}

// aptSources needs no lists to have been fetched.
func (ask Asker) aptSources() []string {
	return strings.Fields(ask("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"))
}

// DebianSources returns those of apt's sources that carry Debian itself, by their own signed word, the security archive last.
func (ask Asker) DebianSources() []preset.Address {
	of := func(label string) []string {
		return strings.Fields(ask("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: "+label))
	}
	main := of("Debian")
	if Addresses(main) == nil {
		return nil
	}
	return Addresses(append(main, of("Debian-Security")...))
}
