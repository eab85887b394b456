package audit

import (
	"strings"

	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

// ecosystem says which spellings are the same package. Each function takes typed text as well as what a preset recorded.
type ecosystem struct {
	// name returns the canonical form. Where that keeps case, a name that differs only in case is a doubtful match.
	name func(string) string
	// byLastPart says that a name may come with more or less before it, as an image's does with its registry or a mirror's namespace.
	byLastPart bool
	// versionKey is the canonical form.
	versionKey func(string) string
	// versionStarts returns how the keys of all that matchVersion accepts can start. A separator stands for a key's end.
	versionStarts func(typed string) []string
	matchVersion  func(typed, recorded string) (matches bool, doubt string)
}

var (
	pipSeparators = lazy.MustCompile(`[-_.]+`)
	goEscape      = lazy.MustCompile(`![a-z]`)

	ecosystems = map[preset.Kind]ecosystem{
		preset.Go:    semantic(goUnescape),
		preset.NPM:   semantic(strings.NewReplacer("%2f", "/", "%2F", "/", "%40", "@").Replace),
		preset.Cargo: semantic(func(s string) string { return strings.ReplaceAll(strings.ToLower(s), "_", "-") }),
		preset.Pip: {
			name:       func(s string) string { return strings.ToLower(pipSeparators().ReplaceAllString(s, "-")) },
			versionKey: pipVersion, versionStarts: whole(pipVersion), matchVersion: matchPipVersion,
		},
		preset.Apt: {
			name: strings.ToLower, versionKey: debianVersion, matchVersion: matchDebianVersion,
			versionStarts: func(typed string) []string {
				v := debianVersion(typed)
				return []string{v + separator, v + "-", v + "+"}
			},
		},
		preset.Containers: {name: strings.ToLower, byLastPart: true, versionKey: imageVersion, versionStarts: imageVersionStarts, matchVersion: matchImageVersion},
		preset.Git:        {name: gitName, byLastPart: true, versionKey: strings.ToLower, versionStarts: gitVersionStarts, matchVersion: matchGitVersion},
	}
)

// ecosystemOf treats a preset that this version does not know like npm.
func ecosystemOf(kind preset.Kind) ecosystem {
	if e, known := ecosystems[kind]; known {
		return e
	}
	return ecosystems[preset.NPM]
}

func (e ecosystem) nameKey(name string) string {
	name = strings.ToLower(e.name(name))
	if e.byLastPart {
		return name[strings.LastIndexByte(name, '/')+1:]
	}
	return name
}

func (e ecosystem) matchName(typed, recorded string) (matches bool, doubt string) {
	stem, wild := strings.CutSuffix(typed, "*")
	sameKey := e.nameKey(stem) == e.nameKey(recorded)
	typed, recorded = e.name(stem), e.name(recorded)
	switch {
	case wild && e.byLastPart:
		if strings.HasSuffix(stem, "/") && !strings.HasSuffix(typed, "/") {
			typed += "/"
		}
		first, rest, _ := strings.Cut(typed, "/")
		return strings.Contains("/"+recorded, "/"+typed) || (strings.ContainsAny(first, ".:") && rest != "" && strings.HasPrefix(recorded, rest)), ""
	case wild:
		return strings.HasPrefix(strings.ToLower(recorded), strings.ToLower(typed)), ""
	case e.byLastPart:
		if first, rest, nested := strings.Cut(typed, "/"); nested && strings.ContainsAny(first, ".:") && strings.HasSuffix("/"+recorded, "/"+rest) {
			return true, "" // a registry's name is not part of an image's
		}
		return strings.HasSuffix("/"+recorded, "/"+typed) || strings.HasSuffix("/"+typed, "/"+recorded), ""
	case typed == recorded:
		return true, ""
	default:
		return sameKey, "its name differs in case"
	}
}

func whole(key func(string) string) func(string) []string {
	return func(typed string) []string { return []string{key(typed) + separator} }
}

func goUnescape(s string) string {
	return goEscape().ReplaceAllStringFunc(s, func(m string) string { return strings.ToUpper(m[1:]) })
}

var (
	versionSeries = lazy.MustCompile(`^\d+(\.\d+)?$`)
	startsInDigit = lazy.MustCompile(`^\d`)
)

// semanticVersion drops the "v", and the build metadata, such as +incompatible, that does not tell versions apart.
func semanticVersion(s string) string {
	s, _, _ = strings.Cut(strings.ToLower(goUnescape(s)), "+")
	return strings.TrimPrefix(s, "v")
}

func semantic(name func(string) string) ecosystem {
	return ecosystem{
		name: name, versionKey: semanticVersion,
		versionStarts: func(typed string) []string {
			v := semanticVersion(typed)
			if !startsInDigit().MatchString(v) {
				return []string{""}
			}
			return []string{v + separator, v + "."}
		},
		matchVersion: func(typed, recorded string) (bool, string) {
			switch v, have := semanticVersion(typed), semanticVersion(recorded); {
			case v == have:
				return true, ""
			case !startsInDigit().MatchString(v):
				return true, "the record has a version, and not the tag that led to it"
			default:
				return versionSeries().MatchString(v) && strings.HasPrefix(have, v+"."), "only the start of a version was asked for"
			}
		},
	}
}

var (
	pep440 = lazy.MustCompile(`^v?(?:(\d+)!)?(\d+(?:\.\d+)*)` +
		`(?:[-_.]?(alpha|beta|preview|pre|rc|a|b|c)[-_.]?(\d*))?(?:[-_](\d+)|[-_.]?(post|rev|r)[-_.]?(\d*))?(?:[-_.]?(dev)[-_.]?(\d*))?$`)
	preReleases = map[string]string{"alpha": "a", "a": "a", "beta": "b", "b": "b", "preview": "rc", "pre": "rc", "rc": "rc", "c": "rc"}
)

// pipVersion is the same for versions that PEP 440 holds equal, local parts aside.
func pipVersion(s string) string {
	s, _, _ = strings.Cut(strings.ToLower(s), "+")
	m := pep440().FindStringSubmatch(s)
	if m == nil {
		return s
	}
	number := func(digits string) string { return strings.TrimLeft(digits, "0") }
	release := strings.Split(m[2], ".")
	for i := range release {
		release[i] = number(release[i])
	}
	key := number(m[1]) + "!" + strings.TrimRight(strings.Join(release, "."), ".") + preReleases[m[3]] + number(m[4])
	if m[5] != "" || m[6] != "" {
		key += "post" + number(m[5]+m[7])
	}
	return key + m[8] + number(m[9])
}

func matchPipVersion(typed, recorded string) (bool, string) {
	local := func(s string) string {
		_, s, _ = strings.Cut(strings.ToLower(s), "+")
		return pipSeparators().ReplaceAllString(s, ".")
	}
	return pipVersion(typed) == pipVersion(recorded) && (local(typed) == "" || local(typed) == local(recorded)), ""
}

var (
	debianEpoch = lazy.MustCompile(`^\d+(:|%3[aA])`)
	// debianRest is what may follow a version that was typed without its revision, or without the mark of a rebuild.
	debianRest = lazy.MustCompile(`^(\+b\d+|(\+(dfsg|ds)[^-]*)?-[^-]+)?$`)
)

// debianVersion drops the epoch, which an archive leaves out of a file's name.
func debianVersion(s string) string { return debianEpoch().ReplaceAllString(s, "") }

func matchDebianVersion(typed, recorded string) (bool, string) {
	rest, starts := strings.CutPrefix(debianVersion(recorded), debianVersion(typed))
	return starts && debianRest().MatchString(rest), ""
}

const (
	tagKeys    = "t"
	digestKeys = "d"
)

var imageDigest = lazy.MustCompile(`^(?i:sha(?:256|512):([0-9a-f]+)|([0-9a-f]{64}))$`)

func imageVersion(s string) string {
	if m := imageDigest().FindStringSubmatch(s); m != nil {
		return digestKeys + strings.ToLower(m[1]+m[2])
	} else if s == "" {
		return ""
	}
	return tagKeys + s
}

func imageVersionStarts(typed string) []string {
	if v := imageVersion(typed); strings.HasPrefix(v, digestKeys) {
		return []string{v, tagKeys}
	}
	return []string{tagKeys + typed + separator, digestKeys}
}

// matchImageVersion cannot tell which digest a tag stood for: a client may fetch a manifest by either alone.
func matchImageVersion(typed, recorded string) (bool, string) {
	switch v, have := imageVersion(typed), imageVersion(recorded); {
	case v[0] != have[0]:
		return true, "the record does not say which tag had which digest"
	case strings.HasPrefix(v, digestKeys):
		return strings.HasPrefix(have, v), ""
	default:
		return v == have, ""
	}
}

func gitName(s string) string {
	if _, rest, isURL := strings.Cut(s, "://"); isURL {
		s = rest
	}
	return strings.TrimSuffix(strings.TrimRight(strings.ToLower(s), "/"), ".git")
}

var commitStart = lazy.MustCompile(`^[0-9a-fA-F]{4,64}$`)

func gitVersionStarts(string) []string { return []string{""} }

// matchGitVersion rules nothing out: a fetch can bring other commits with it, and only one is on the record.
func matchGitVersion(typed, recorded string) (bool, string) {
	if commitStart().MatchString(typed) && strings.HasPrefix(strings.ToLower(recorded), strings.ToLower(typed)) {
		return true, ""
	}
	return true, "a fetch of one commit can bring others"
}
