package agent

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

var (
	// An archive that is not on the network stays as it is.
	remoteURI = regexp.MustCompile(`^(https?|ftp|mirror[\w+]*):`)
	aptLine   = regexp.MustCompile(`(?m)^([ \t]*deb(?:-src)?[ \t]+(?:\[[^\]\n]*\][ \t]*)?)([^\s\[]\S*)([ \t]+(\S+).*)$`)
	aptStanza = regexp.MustCompile(`(?m)(^.*\S.*\n?)+`)
	aptURIs   = regexp.MustCompile(`(?mi)^URIs:(.*(?:\n[ \t].*)*)`)
	aptSuites = regexp.MustCompile(`(?mi)^Suites:(.*(?:\n[ \t].*)*)`)
	anyLine   = regexp.MustCompile(`(?m)^(.)`)
)

const noSecurityMirror = "# Firebreak: registries.apt has no security archive.\n"

// mirrorApt moves the distribution's own sources, which are known by their files. Any others are some vendor's.
func (s system) mirrorApt(urls []string) error {
	files := s.find([]string{"/etc/apt"}, "sources.list", "sources.list.d/debian.sources", "sources.list.d/ubuntu.sources")
	if !slices.ContainsFunc(files, func(file string) bool {
		content := s.read(file)
		return aptLine.MatchString(content) || aptURIs.MatchString(content)
	}) {
		files = s.find([]string{"/etc/apt/sources.list.d"}, "*.list", "*.sources")
	}
	return s.edit(files, aptMirrors(urls).rewrite)
}

type aptMirrors []string

// rewrite takes either of apt's formats.
func (m aptMirrors) rewrite(sources string) string {
	sources = aptLine.ReplaceAllStringFunc(sources, func(line string) string {
		part := aptLine.FindStringSubmatch(line)
		if to := m.choose(part[2], part[4:]); to != "" {
			return part[1] + to + part[3]
		}
		return noSecurityMirror + "# " + line
	})
	return aptStanza.ReplaceAllStringFunc(sources, func(stanza string) string {
		uris, suites := aptURIs.FindStringSubmatch(stanza), aptSuites.FindStringSubmatch(stanza)
		if uris == nil || suites == nil {
			return stanza
		}
		var moved []string
		for uri := range strings.FieldsSeq(uris[1]) {
			if to := m.choose(uri, strings.Fields(suites[1])); to != "" && !slices.Contains(moved, to) {
				moved = append(moved, to)
			}
		}
		if moved == nil {
			return noSecurityMirror + anyLine.ReplaceAllString(stanza, "# $1")
		}
		return aptURIs.ReplaceAllLiteralString(stanza, "URIs: "+strings.Join(moved, " "))
	})
}

// choose returns where a source is to be had, or "" if no mirror carries it.
func (m aptMirrors) choose(uri string, suites []string) string {
	if !remoteURI.MatchString(uri) || slices.Contains(m, strings.TrimRight(uri, "/")) {
		return uri
	}
	var main, security string
	for _, mirror := range m {
		if strings.Contains(mirror, "security") {
			security = cmp.Or(security, mirror)
		} else {
			main = cmp.Or(main, mirror)
		}
	}
	switch {
	case main == "":
		return m[0]
	case slices.ContainsFunc(suites, func(suite string) bool {
		return !strings.HasSuffix(suite, "-security") && !strings.HasSuffix(suite, "/updates")
	}):
		return main
	case strings.Contains(uri, "/ubuntu"): // its main archive has the security suites too
		return cmp.Or(security, main)
	default:
		return security
	}
}
