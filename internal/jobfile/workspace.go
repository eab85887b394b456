package jobfile

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

const (
	maxDepth = 1_000_000
	maxPath  = 1024
)

var checkoutHints = yamlfile.Hints{
	"fetch-depth": `is from GitHub Actions; write "depth: 50", or "depth: all" for the whole history`,
	"ref":         `is not needed: a job checks out the event's commit, or with "merge: true" its merge into the base`,
}

func readCheckout(v yamlfile.Value) Checkout {
	var c Checkout
	if !v.IsMap() {
		c.Merge, _ = yamlfile.Parse(v, func(s string) (bool, error) {
			word := strings.ToLower(s)
			if word != "head" && word != "merge" {
				return false, fmt.Errorf("%q must be head or merge, or hold the keys merge, depth, submodules and lfs", s)
			}
			return word == "merge", nil
		})
		return c
	}
	v.Fields(yamlfile.Fields{
		"merge": func(v yamlfile.Value) { c.Merge = v.Bool() },
		"lfs":   func(v yamlfile.Value) { c.LFS = v.Bool() },
		"depth": func(v yamlfile.Value) { c.Depth, _ = yamlfile.Parse(v, parseDepth) },
		"submodules": func(v yamlfile.Value) {
			c.Submodules, _ = yamlfile.Parse(v, func(s string) (bool, error) {
				if strings.EqualFold(s, "recursive") {
					return true, nil
				}
				return yamlfile.ParseBool(s)
			})
		},
	}, checkoutHints)
	return c
}

func parseDepth(s string) (int, error) {
	if strings.EqualFold(s, "all") {
		return AllHistory, nil
	}
	n, err := yamlfile.ParseInt(s, 1, maxDepth)
	if err != nil {
		return 0, fmt.Errorf(`%w, or "all" for the whole history`, err)
	}
	return n, nil
}

func readGlobs(v yamlfile.Value) []string {
	if v.IsMap() {
		v.Fail("this is a list of paths in the workspace, as in [coverage.out, dist/**]")
		return nil
	}
	items := v.List()
	if len(items) > maxPatterns {
		items[maxPatterns].Fail(fmt.Sprintf("a list may have %d patterns; use wildcards", maxPatterns))
		return nil
	}
	var globs []string
	for _, item := range items {
		glob, _ := yamlfile.Parse(item, parseGlob)
		globs = append(globs, glob)
	}
	if len(globs) > 0 && !slices.ContainsFunc(globs, func(s string) bool { return !strings.HasPrefix(s, "!") }) {
		v.Fail("a ! pattern only takes away from the others, so these match nothing; add what to collect")
	}
	return globs
}

func parseGlob(s string) (string, error) {
	glob := strings.TrimPrefix(s, "!")
	names := strings.FieldsFunc(glob, func(r rune) bool { return strings.ContainsRune("/{,}", r) })
	switch err := checkPath(glob); {
	case err != nil:
		return "", err
	case path.IsAbs(glob) || strings.HasPrefix(glob, "~/") || slices.Contains(names, ".."):
		return "", fmt.Errorf("%q must be relative to the workspace and stay in it; have a step copy the files there", s)
	case !doublestar.ValidatePattern(glob):
		return "", fmt.Errorf("%q is not a pattern; close its [ or {, or put a backslash before it", s)
	}
	return strings.TrimSuffix(s, glob) + path.Clean(glob), nil
}

func parseDir(s string) (string, error) { return s, checkPath(s) }

func checkPath(s string) error {
	switch {
	case strings.TrimSpace(s) == "":
		return errors.New("the path is empty; fill it in or remove it")
	case len(s) > maxPath:
		return fmt.Errorf("a path is at most %d bytes; shorten it", maxPath)
	case !printable(s):
		return fmt.Errorf("%q must be one path on one line, of visible characters", s)
	case strings.Contains(s, "${{"):
		return errors.New("expressions are replaced only in image and env; write the path out")
	}
	return nil
}
