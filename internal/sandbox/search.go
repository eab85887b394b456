package sandbox

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/mask"
	"github.com/firebreak-ci/firebreak/internal/secrets"
)

// maxNamed bounds the places that one message names.
const maxNamed = 20

// search looks through what is to be copied. Read-only protects no secret, so one must not get into the VM at all.
type search struct {
	allowed     []string
	credentials credential.Set
	// values are the token, and what the files that the user insists on hold.
	values []string
	// own knows the token and the credentials, which nobody can insist on.
	own                     mask.Masker
	found, insisted, leaked map[string]bool
}

func newSearch(c *config.Config, w Wanted) (s *search, err error) {
	s = &search{found: map[string]bool{}, insisted: map[string]bool{}, leaked: map[string]bool{}}
	if s.credentials, err = c.Credentials.Load(w.Credentials); err != nil {
		return nil, fmt.Errorf("--credential: %w", err)
	}
	if p := c.Sandbox.PullRequests; p.Repository != "" {
		token, err := p.Token()
		if err != nil {
			return nil, err
		}
		s.values = []string{token}
	}
	s.own = s.credentials.Masker(s.values...)
	for _, path := range w.AllowSecrets {
		if path == "" {
			return nil, fmt.Errorf("--allow-secret %q: name a file or a folder", path)
		}
		// A path is as the refusal gave it, or starts from here or from the checkout.
		for _, path := range []string{path, filepath.Join(w.Checkout.Dir(), path)} {
			if path, err := filepath.Abs(path); err == nil {
				s.allowed = append(s.allowed, withoutLinks(path))
			}
		}
	}
	return s, nil
}

func withoutLinks(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	} else if _, err := os.Lstat(path); err != nil && path != "/" {
		return filepath.Join(withoutLinks(filepath.Dir(path)), filepath.Base(path))
	}
	return path
}

// watch takes all of a file, in pieces.
func (s *search) watch(path string) io.Writer { return &watcher{mask.Stream{Masker: s.own}, s, path} }

type watcher struct {
	mask.Stream
	search *search
	path   string
}

func (w *watcher) Write(p []byte) (int, error) {
	if w.Next(p); w.Found {
		w.search.leaked[w.path] = true
	}
	return len(p), nil
}

// look takes a file's full path, and its start.
func (s *search) look(path string, head []byte) {
	place := secrets.Named(path)
	if place == "" && secrets.InFile(path, head) {
		place = path
	}
	switch {
	case place == "":
	case slices.ContainsFunc(s.allowed, func(allowed string) bool { return strings.HasPrefix(path+"/", strings.TrimSuffix(allowed, "/")+"/") }):
		s.insisted[place], s.values = true, append(s.values, secrets.Values(head)...)
	default:
		s.found[place] = true
	}
}

// end returns the places that the user insisted on, and a Finder that knows what is in them.
func (s *search) end() (insisted []string, _ secrets.Finder, err error) {
	if len(s.leaked) > 0 {
		err = fmt.Errorf("these files hold the token or a credential that is to stay outside the VM:%s\nMove them out of the folder", listOf(s.leaked))
	} else if len(s.found) > 0 {
		err = fmt.Errorf("these look like secrets, and the agent could read them:%s\nMove them away, have git ignore them, or insist with --allow-secret PATH", listOf(s.found))
	}
	return slices.Sorted(maps.Keys(s.insisted)), secrets.Finder{Known: s.credentials.Masker(s.values...)}, err
}

func listOf(places map[string]bool) string {
	names := slices.Sorted(maps.Keys(places))
	if more := len(names) - maxNamed; more > 0 {
		names = append(names[:maxNamed], fmt.Sprintf("and %d more", more))
	}
	return "\n  " + strings.Join(names, "\n  ")
}
