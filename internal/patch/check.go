package patch

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
)

// ErrRefused is in every error of Check.
var ErrRefused = errors.New("the patch is refused")

const maxPath, maxDepth = 4096, 128

// Before has each file that was there, with its target if it was a link.
type Before map[string]string

// Fault is why one change cannot be in a patch.
type Fault struct{ Path, Why string }

func (f Fault) String() string { return fmt.Sprintf("%.200q %s", f.Path, f.Why) }

// Check refuses changes that touch .git or lead out of the repository.
func Check(changes []Change, before Before) error {
	if faults := faultsOf(changes, before); len(faults) > 0 {
		return fmt.Errorf("%w: %s; remove it in the sandbox, or add it to .gitignore there", ErrRefused, faults[0])
	}
	return nil
}

// Sift returns changes that pass Check, and why the others do not.
func Sift(changes []Change, before Before) (kept []Change, faults []Fault) {
	// Leaving out one change can put another at fault.
	for range 8 {
		more := faultsOf(changes, before)
		if len(more) == 0 {
			return changes, faults
		}
		dropped := map[string]bool{}
		for _, f := range more {
			dropped[f.Path] = true
		}
		changes, faults = slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return dropped[c.Path] }), append(faults, more...)
	}
	return nil, faults
}

// tree is the repository after some changes.
type tree struct {
	files, folders map[string]bool
	// links are by their names in lower case: where names ignore case, another spelling leads through the same link.
	links map[string][]Change
}

func (t tree) add(c Change) {
	if t.files[c.Path] = true; c.New.Mode == Symlink {
		key := strings.ToLower(c.Path)
		t.links[key] = append(t.links[key], c)
	}
}

func faultsOf(changes []Change, before Before) (faults []Fault) {
	t, changed := tree{map[string]bool{}, map[string]bool{}, map[string][]Change{}}, map[string]bool{}
	var made []Change
	for _, c := range changes {
		switch why := faultOf(c.Path); {
		case why != "":
			faults = append(faults, Fault{c.Path, why})
		case changed[c.Path]:
			faults = append(faults, Fault{c.Path, "is changed twice"})
		case c.New.Mode != 0:
			t.add(c)
			made = append(made, c)
		}
		changed[c.Path] = true
	}
	for name, target := range before {
		if changed[name] {
			continue
		}
		kept := Change{Path: name}
		if target != "" {
			kept.New = Version{Symlink, []byte(target)}
		}
		t.add(kept)
		for dir := path.Dir(name); dir != "." && !t.folders[dir]; dir = path.Dir(dir) {
			t.folders[dir] = true
		}
	}
	for _, c := range made {
		if why := t.faultOf(c); why != "" {
			faults = append(faults, Fault{c.Path, why})
		}
	}
	return faults
}

func (t tree) faultOf(c Change) string {
	if t.folders[c.Path] {
		return "would replace a folder whose files are still there"
	}
	for dir := path.Dir(c.Path); dir != "."; dir = path.Dir(dir) {
		if t.files[dir] || t.links[strings.ToLower(dir)] != nil {
			return fmt.Sprintf("is beneath %.200q, which is not a folder", dir)
		}
	}
	if c.New.Mode != Symlink {
		return ""
	}
	const maxHops = 40 // as for Linux
	if why := t.faultOfLink(c.Path, string(c.New.Data), new(maxHops)); why != "" {
		return fmt.Sprintf("is a link to %.200q, which %s", c.New.Data, why)
	}
	return ""
}

const climbs = "climbs out of the repository"

func faultOf(name string) string {
	parts := strings.FieldsFunc(name, func(r rune) bool { return r == '/' || r == '\\' })
	switch {
	case path.IsAbs(name) || strings.HasPrefix(name, `\`) || slices.Contains(parts, ".."):
		return climbs
	case name == "." || name != path.Clean(name) || len(name) > maxPath || len(parts) > maxDepth || strings.ContainsRune(name, 0):
		return "is not a file's name"
	case slices.ContainsFunc(parts, isDotGit):
		return "touches .git"
	}
	return ""
}

// faultOfLink lets ".." stand only at the start. After another link it would lead elsewhere than it seems to.
func (t tree) faultOfLink(name, target string, hops *int) string {
	if *hops--; *hops < 0 || len(target) > maxPath {
		return "leads nowhere"
	} else if target == "" || path.IsAbs(target) {
		return climbs
	}
	at, descended := strings.Split(name, "/"), false
	at = at[:len(at)-1]
	for part := range strings.SplitSeq(target, "/") {
		switch {
		case part == "" || part == ".":
		case part != "..":
			at, descended = append(at, part), true
		case descended || len(at) == 0:
			return climbs
		default:
			at = at[:len(at)-1]
		}
	}
	if len(at) == 0 {
		return ""
	}
	if why := faultOf(strings.Join(at, "/")); why != "" {
		return why
	}
	for i := range at {
		for _, link := range t.links[strings.ToLower(strings.Join(at[:i+1], "/"))] {
			if why := t.faultOfLink(link.Path, string(link.New.Data)+"/"+strings.Join(at[i+1:], "/"), hops); why != "" {
				return why
			}
		}
	}
	return ""
}

// Canonical returns one part of a path as the most forgiving file system reads it:
// without case, the invisible characters that HFS+ skips, and the endings that NTFS drops.
func Canonical(part string) string {
	part, _, _ = strings.Cut(part, ":")
	return strings.TrimRight(strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return unicode.ToLower(r)
	}, part), ". ")
}

func isDotGit(part string) bool {
	name := Canonical(part)
	return name == ".git" || name == "git~1"
}
