// Package clients asks package managers where their registries are.
//
// No registry's address is known here. The same questions go to the clients of
// this host and to those in a VM, and every answer is taken as a stranger's text.
package clients

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/preset"
)

// GoChecksums stands beside the presets' kinds for Go's checksum database, which go asks itself unless its proxy carries it.
const GoChecksums preset.Kind = "go_checksums"

// Kinds lists all that can have an address.
func Kinds() []preset.Kind { return slices.Insert(slices.Clone(preset.Kinds), 1, GoChecksums) }

const (
	// MaxAnswer is how much of a client's output is read.
	MaxAnswer    = 256 << 10
	maxAddresses = 16
	maxLength    = 512
)

// Asker runs a program in the root folder, with Variables set, and returns what it prints. That is "" if it is missing or fails.
type Asker func(argv ...string) string

// Variables keep the answers plain, and keep the clients from downloading anything first.
func Variables() map[string]string {
	return map[string]string{
		"NO_COLOR": "1", "COLUMNS": "1000", "GOTOOLCHAIN": "local", "RUSTUP_AUTO_INSTALL": "0", "npm_config_update_notifier": "false",
	}
}

// Read returns the registries that clients are set to use, each client's main one first. It leaves out what a preset cannot use.
func Read(ask Asker) preset.Addresses {
	found := preset.Addresses{}
	add := func(kind preset.Kind, urls ...string) {
		if addresses := Addresses(urls); addresses != nil {
			found[kind] = addresses
		}
	}
	golang, _ := ask.Go()
	if add(preset.Go, golang.Proxies()...); found[preset.Go] != nil {
		add(GoChecksums, golang.ChecksumURL())
	}
	add(preset.NPM, ask.NPM())
	add(preset.Pip, ask.pipIndexes()...)
	add(preset.Cargo, ask.cargoIndex())
	add(preset.Apt, ask.aptSources()...)
	add(preset.Containers, ask.containerMirrors()...)
	return found
}

// Addresses keeps the URLs that are named HTTP or HTTPS servers, without their users, passwords and queries.
// One whose path may hold a token is left out, since an address is shown to every job.
func Addresses(urls []string) (addresses []preset.Address) {
	for _, s := range urls {
		u, err := url.Parse(strings.TrimSpace(s))
		if err != nil || HoldsToken(u) {
			continue
		}
		a, err := preset.ParseAddress((&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String())
		if err != nil || strings.HasSuffix("."+a.Host.String(), ".localhost") || len(a.String()) > maxLength || slices.Contains(addresses, a) {
			continue
		}
		if addresses = append(addresses, a); len(addresses) == maxAddresses {
			break
		}
	}
	return addresses
}

var (
	longRun = regexp.MustCompile(`[A-Za-z0-9]{12,}`)
	word    = regexp.MustCompile(`^[A-Z]?[a-z]+$`)
	uuid    = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}`)
)

// HoldsToken reports whether a URL's path has a long run of characters that is no word.
func HoldsToken(u *url.URL) bool {
	return uuid.MatchString(u.Path) || slices.ContainsFunc(longRun.FindAllString(u.Path, -1), func(run string) bool { return !word.MatchString(run) })
}

// Answer collects a client's output, up to MaxAnswer.
type Answer struct{ text []byte }

func (a *Answer) Write(p []byte) (int, error) {
	a.text = append(a.text, p[:min(len(p), MaxAnswer+1-len(a.text))]...)
	return len(p), nil
}

// String is empty for an answer that was too long, since part of an address can be another address.
func (a *Answer) String() string {
	if len(a.text) > MaxAnswer {
		return ""
	}
	return strings.TrimSpace(string(a.text))
}

func capture(pattern, text string) string {
	if m := regexp.MustCompile(pattern).FindStringSubmatch(text); m != nil {
		return m[1]
	}
	return ""
}
