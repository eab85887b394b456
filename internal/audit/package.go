package audit

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

// PackageSpec is a package that someone asked about. Without a Preset it is looked for in all, and without a Version any will do.
type PackageSpec struct {
	Preset preset.Kind `json:"preset,omitempty"`
	// Name may end in *.
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
}

func (p PackageSpec) String() string {
	s := p.Name
	if p.Preset != "" {
		s = string(p.Preset) + ":" + s
	}
	if p.Version != "" {
		s += "@" + p.Version
	}
	return s
}

var (
	// presetAliases are what advisories and package URLs call the ecosystems.
	presetAliases = map[string]preset.Kind{
		"golang": preset.Go, "pypi": preset.Pip, "crate": preset.Cargo, "deb": preset.Apt, "docker": preset.Containers, "oci": preset.Containers,
	}
	// imageLikePreset is an image with a tag, although it starts as a preset does.
	imageLikePreset = lazy.MustCompile(`^((golang|docker):\w[\w.-]*|[a-z]+:v?\d+\.\d[\w.-]*)(@sha.*)?$`)
	versionMark     = lazy.MustCompile(`\s*(@|={1,3})\s*|\s+`)
	tagSuffix       = lazy.MustCompile(`:(\w[\w.-]*)$`)
	architecture    = lazy.MustCompile(`:(all|any|amd64|arm64|armhf|i386|ppc64el|riscv64|s390x)$`)
	extras          = lazy.MustCompile(`\[[\w, .-]*\]`)
	urlUser         = lazy.MustCompile(`://[^/@]*@`)
	nameShape       = lazy.MustCompile(`^@?[\w.~!+'()/:%-]+\*?$`)
	versionShape    = lazy.MustCompile(`^\w[\w.+~:!%-]*$`)
	versionRange    = lazy.MustCompile(`^v?\d+(\.\d+)?\.[xX](\.[xX])?$`)
)

// parsePackage reads NAME@VERSION, and what the clients write instead: NAME==VERSION, NAME=VERSION, NAME VERSION and IMAGE:TAG.
func parsePackage(typed, version string) (PackageSpec, error) {
	var p PackageSpec
	s, isURL := strings.CutPrefix(strings.TrimSpace(typed), "pkg:")
	if isURL {
		s = fromPackageURL(s)
	}
	if prefix, rest, found := strings.Cut(s, ":"); found && !strings.HasPrefix(rest, "//") && (isURL || !imageLikePreset().MatchString(s)) {
		kind := preset.Kind(strings.ToLower(prefix))
		if kind = cmp.Or(presetAliases[string(kind)], kind); slices.Contains(preset.Kinds, kind) {
			p.Preset, s = kind, rest
		}
	}
	p.Name = urlUser().ReplaceAllString(extras().ReplaceAllString(strings.TrimSpace(s), ""), "://")
	// An npm scope starts with the mark that a version does.
	if at := versionMark().FindStringIndex(p.Name[min(1, len(p.Name)):]); at != nil {
		p.Name, p.Version = p.Name[:at[0]+1], p.Name[at[1]+1:]
	}
	p.Name = architecture().ReplaceAllString(p.Name, "")
	if tag := tagSuffix().FindStringSubmatch(p.Name); tag != nil {
		if p.Version != "" && !strings.HasPrefix(p.Version, "sha") {
			return p, mistake("package", "%q starts with no preset; there are %v", typed, preset.Kinds)
		} else if p.Name = strings.TrimSuffix(p.Name, tag[0]); p.Version == "" {
			p.Version = tag[1]
		}
	}
	if version != "" && p.Version != "" {
		return p, mistake("version", "the package %q has a version already", typed)
	} else if version != "" {
		p.Version = strings.TrimSpace(version)
	}
	switch {
	case strings.ContainsAny(p.Name, "<>^") || strings.HasSuffix(p.Name, "~") || strings.HasSuffix(p.Name, "!") || versionRange().MatchString(p.Version) ||
		(p.Version != "" && !versionShape().MatchString(p.Version)):
		return p, mistake("package", "%q has a range of versions; give one version, or none for all", strings.TrimSpace(typed+" "+version))
	case !nameShape().MatchString(p.Name):
		return p, mistake("package", "%q is not a package; write NAME, NAME@VERSION, PRESET:NAME@VERSION or a start such as @scope/*", typed)
	}
	return p, nil
}

// fromPackageURL turns TYPE/NAME@VERSION?QUALIFIERS into TYPE:NAME@VERSION.
func fromPackageURL(s string) string {
	s, _, _ = strings.Cut(s, "?")
	s, _, _ = strings.Cut(s, "#")
	kind, rest, _ := strings.Cut(s, "/")
	if _, name, hasVendor := strings.Cut(rest, "/"); hasVendor && kind == "deb" {
		rest = name
	}
	if plain, err := url.PathUnescape(rest); err == nil {
		rest = plain
	}
	return kind + ":" + rest
}

// packageKey is the preset, the name and the version, in a form that is the same for all spellings.
func packageKey(u PackageUse) string {
	e := ecosystemOf(preset.Kind(u.Preset))
	return packageKeys + u.Preset + separator + e.nameKey(u.Name) + separator + e.versionKey(u.Version) + separator + u.Name + separator + u.Version
}

// packageTerms are its key without the spelling, and the scope or the host that its name starts with.
func packageTerms(key string, u PackageUse) []string {
	terms := []string{allowedTerms + strings.TrimSuffix(key, u.Name+separator+u.Version)}
	start := packageKeys + u.Preset + separator
	name, _, _ := strings.Cut(key[len(start):], separator)
	if first, _, nested := strings.Cut(name, "/"); nested {
		terms = append(terms, allowedTerms+broad+start+first+"/")
	}
	return terms
}

// spans returns the keys of the packages that may match, and the terms of the records that have those.
func (p PackageSpec) spans() (keys, terms anyOf) {
	for _, kind := range preset.Kinds {
		if p.Preset != "" && p.Preset != kind {
			continue
		}
		e, start := ecosystemOf(kind), packageKeys+string(kind)+separator
		stem, wild := strings.CutSuffix(p.Name, "*")
		var found anyOf
		switch name := e.nameKey(stem); {
		case wild && e.byLastPart:
			found = anyOf{starting(start)}
		case wild && name != "" && strings.IndexByte(name, '/') == len(name)-1 && p.Version == "":
			keys, terms = append(keys, starting(start+name)), append(terms, exactly(allowedTerms+broad+start+name))
		case wild:
			found = anyOf{starting(start + name)}
		case p.Version == "":
			found = anyOf{starting(start + name + separator)}
		default:
			for _, version := range append(e.versionStarts(p.Version), separator) {
				found = append(found, starting(start+name+separator+version))
			}
		}
		for _, s := range found {
			keys, terms = append(keys, s), append(terms, s.under(allowedTerms))
		}
	}
	return keys, terms
}

// match reports whether u is, or may be, the package. In the second case it says why that is not certain.
func (p PackageSpec) match(u PackageUse) (matches bool, doubt string) {
	if p.Preset != "" && string(p.Preset) != u.Preset {
		return false, ""
	}
	e := ecosystemOf(preset.Kind(u.Preset))
	if matches, doubt = e.matchName(p.Name, u.Name); !matches || p.Version == "" {
		return matches, doubt
	} else if u.Version == "" {
		return true, "its version is not on the record"
	}
	matches, versionDoubt := e.matchVersion(p.Version, u.Version)
	if doubt == "" {
		doubt = versionDoubt
	}
	return matches, doubt
}
