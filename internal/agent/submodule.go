package agent

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// complete fetches what a commit only points to. Like a step, it has the job's egress and holds no credential:
// for a private repository, the host adds one that the operator has bound to it.
func (r repository) complete(origin string, want guest.Checkout) error {
	if want.LFS {
		if err := r.pullLFS(); err != nil {
			return blame(guest.BlameCheckout, "the LFS files of %s cannot be fetched from %s: %w", r.title(), origin, explainFetch(err))
		}
	}
	if !want.Submodules {
		return nil
	}
	modules, err := r.submodules()
	if err != nil {
		return blame(guest.BlameCheckout, "the submodules of %s cannot be read: %w", r.title(), err)
	}
	for _, m := range modules {
		sub := repository{agent: r.agent, dir: path.Join(r.dir, m.path)}
		address, err := resolveURL(origin, m.url)
		if err != nil {
			return blame(guest.BlameCheckout, "%s cannot be fetched: %w", sub.title(), err)
		}
		if err := sub.clone(address, m.commit, want.Depth); err != nil {
			return blame(guest.BlameCheckout, "%s cannot be fetched from %s: %w", sub.title(), address, explainFetch(err))
		}
		if err := appendFile(r.file("config"), "[submodule "+quote(m.name)+"]\n\tactive = true\n\turl = "+quote(address)+"\n"); err != nil {
			return err
		}
		if err := sub.complete(address, want); err != nil {
			return err
		}
	}
	return nil
}

func (r repository) title() string {
	if r.dir == guest.Workspace {
		return "the repository"
	}
	return fmt.Sprintf("submodule %q", strings.TrimPrefix(r.dir, guest.Workspace+"/"))
}

type submodule struct{ name, path, url, commit string }

// submodules returns those of HEAD, but for any that is marked "update = none".
func (r repository) submodules() (modules []submodule, err error) {
	index, err := r.git("ls-files", "--stage", "-z")
	for entry := range strings.SplitSeq(index, "\x00") {
		if info, file, _ := strings.Cut(entry, "\t"); strings.HasPrefix(info, "160000 ") {
			modules = append(modules, submodule{path: file, commit: strings.Fields(info)[1]})
		}
	}
	if err != nil || len(modules) == 0 {
		return nil, err
	}
	var list string
	if _, err := os.Lstat(r.dir + "/.gitmodules"); err == nil {
		if list, err = r.git("config", "--blob", "HEAD:.gitmodules", "--no-includes", "--list", "-z"); err != nil {
			return nil, err
		}
	}
	settings, names := map[string]string{}, map[string]string{}
	for entry := range strings.SplitSeq(list, "\x00") {
		key, value, _ := strings.Cut(entry, "\n")
		if key, ok := strings.CutPrefix(key, "submodule."); ok {
			settings[key] = value
			if name, ok := strings.CutSuffix(key, ".path"); ok {
				names[path.Clean(value)] = name
			}
		}
	}
	var wanted []submodule
	for _, m := range modules {
		if m.name = names[m.path]; settings[m.name+".update"] != "none" {
			m.url = settings[m.name+".url"]
			wanted = append(wanted, m)
		}
	}
	return wanted, nil
}

func (r repository) clone(address, commit string, depth int) error {
	// The folder is git's own making. A link in its place would lead out of the workspace.
	if info, err := os.Lstat(r.dir); err != nil || !info.IsDir() {
		return errors.New("its place in the work tree is taken")
	}
	// A fetch checks that HEAD leads somewhere, unless it names a branch that is yet to be made.
	if err := errors.Join(r.create(commit, address), r.setHead("ref: refs/heads/none")); err != nil {
		return err
	}
	fetch := []string{"fetch", "--quiet", "--no-recurse-submodules", "--no-auto-gc"}
	exact := []string{"origin", commit}
	if depth >= 0 {
		exact = append(exact, "--no-tags", "--depth="+strconv.Itoa(max(depth, 1)))
	}
	_, err := r.git(append(fetch, exact...)...)
	if err != nil && plainServer.MatchString(err.Error()) {
		_, err = r.git(append(fetch, "origin")...)
	}
	if err == nil {
		err = r.setHead(commit)
	}
	if err != nil {
		return err
	}
	return r.fillWorkTree()
}

var (
	// plainServer is what git says of a server that gives out only whole branches.
	plainServer = regexp.MustCompile(`unadvertised object|not support shallow|not our ref`)
	needsLogin  = regexp.MustCompile(`(?i)terminal prompts disabled|authentication|authorization|credentials|error: 40[134]|repository .*not found`)
	scpStyle    = regexp.MustCompile(`^(?:[^/@:]+@)?([A-Za-z0-9][A-Za-z0-9.-]*):([^:].*)$`)
)

func explainFetch(err error) error {
	if needsLogin.MatchString(err.Error()) {
		return fmt.Errorf("it is private, missing or outside the job's rules, and a job holds no credentials of its own; allow it under egress, "+
			"have the operator bind a credential to it if it is private (a fork's job gets none by default), or leave it out of \"checkout\"\n%w", err)
	}
	return err
}

// resolveURL returns the web address, with no user in it, of a submodule of the repository at origin.
func resolveURL(origin, address string) (string, error) {
	if address == "" {
		return "", errors.New(".gitmodules has no url for it; add one, or remove the submodule")
	}
	relative := strings.HasPrefix(address, "./") || strings.HasPrefix(address, "../")
	full := address
	if relative {
		full = origin
	} else if m := scpStyle.FindStringSubmatch(address); m != nil && !strings.Contains(address, "://") {
		full = "ssh://" + m[1] + "/" + strings.TrimPrefix(m[2], "/")
	}
	u, err := url.Parse(full)
	if err != nil {
		u = &url.URL{}
	}
	switch u.Scheme {
	case "ssh", "git+ssh", "ssh+git", "git":
		u.Scheme, u.Host = "https", u.Hostname() // the port was that of the other protocol
	}
	if (u.Scheme != "https" && u.Scheme != "http") || u.Hostname() == "" {
		return "", fmt.Errorf("%q is not an HTTPS, SSH or relative address; correct it in .gitmodules", address)
	}
	if u.User = nil; relative {
		u.Path, u.RawPath = path.Join(cmp.Or(u.Path, "/"), address), ""
	}
	return u.String(), nil
}
