package images

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Patterns are sets of images, written as names with * in them. One that CheckPattern refuses matches nothing.
type Patterns []string

const anyImage = "*"

// CheckPattern reports what is wrong with a pattern, and how to write it.
func CheckPattern(s string) error {
	if s == anyImage || BuiltIn(s) {
		return nil
	}
	_, err := parsePattern(s)
	return err
}

func parsePattern(s string) (reference, error) {
	p := split(s)
	// With a letter or a digit for each wildcard, a pattern is a name.
	host, port, _ := strings.Cut(p.host, ":")
	domain, subdomains := strings.CutPrefix(host, "*.")
	sample := reference{p.host, strings.ReplaceAll(p.repository, "*", "x"), strings.ReplaceAll(p.tag, "*", "x"), p.digest}
	if subdomains {
		sample.host = "x" + sample.host[1:]
	}
	if port == "*" {
		sample.host = strings.TrimSuffix(sample.host, "*") + "1"
	}
	wrong := sample.check()
	switch {
	case strings.Contains(s, "://"):
		wrong = "it has a URL's scheme"
	case strings.Contains(s, "**"):
		wrong = "one * at the end, after a /, already covers everything below"
	case strings.Contains(domain, "*"):
		wrong = "in a host, * stands only before the first dot or for the port"
	case wrong == "":
		return p, nil
	}
	return p, fmt.Errorf(`%.200q is not a pattern of images (%s); write one like "golang:*" or "registry.example.test/team/*"`, s, wrong)
}

// Match reports whether a pattern covers the image, however its name is spelled.
func (ps Patterns) Match(name string) bool {
	r, err := parseName(name)
	return err == nil && (slices.Contains(ps, anyImage) || ps.vouch(r))
}

// vouch reports whether a pattern that names the image's registry covers it.
func (ps Patterns) vouch(r reference) bool {
	return slices.ContainsFunc(ps, func(s string) bool {
		p, err := parsePattern(s)
		return s != anyImage && err == nil && p.covers(r)
	})
}

func (r reference) covers(image reference) bool {
	glob := func(pattern, s string) bool {
		ok, _ := path.Match(pattern, s)
		return ok
	}
	repository := image.repository
	if parts, depth := strings.Split(repository, "/"), strings.Count(r.repository, "/")+1; path.Base(r.repository) == "*" && len(parts) > depth {
		repository = strings.Join(parts[:depth], "/")
	}
	switch {
	case r.host != image.host && (!strings.Contains(r.host, "*") || !glob(r.host, image.host)), !glob(r.repository, repository):
		return false
	case r.digest != "":
		return r.digest == image.digest
	case r.tag == "" || r.tag == "*":
		return true
	}
	// A digest has no tag: it could be any image in the repository.
	return glob(r.tag, image.tag)
}
