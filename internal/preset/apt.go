package preset

import (
	"regexp"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

// apt is a Debian archive. A flat one may keep its files in any directory, so a file is known by its name.
type apt struct{ base policy.Path }

const (
	maxArchivePath = 400
	compressed     = `(\.(gz|xz|bz2|lzma|lz4|zst))?`
)

var (
	archivePath = lazy.MustCompile(`^[\w.+~:@/-]+$`)
	aptIndex    = lazy.MustCompile(`(^|/)(InRelease|Release(\.gpg)?|i18n/Index` +
		`|(Packages|Sources|(Translation|Contents|Commands)-[\w@.-]+|(Components|CID-Index)-[\w-]+\.(yml|json)|icons-[\dx@]+\.tar)` + compressed +
		`|[\w@.-]+\.diff/(Index|[\dTF.-]+\.gz)` +
		`|by-hash/(MD5Sum|SHA1|SHA256|SHA512)/[0-9a-f]{32,128})$`)
	// aptFlatTranslation is what a flat archive is asked for in place of i18n/Translation-en.
	aptFlatTranslation = lazy.MustCompile(`^[a-z]{2}(_[A-Z]{2})?` + compressed + `$`)
	aptBinary          = lazy.MustCompile(`^([^_]+)(?:_([^_]+))?(?:_.+)?\.[ud]?deb$`)
	aptSource          = lazy.MustCompile(`^([^_]+)_([^_]+)\.dsc$`)
	aptSourcePart      = lazy.MustCompile(`^[^_]+_[^_]+\.(tar|diff)` + compressed + `(\.asc)?$`)
	// epochColon is how apt asks for a file that has "%3a" in its name, as those from its own cache do.
	epochColon = strings.NewReplacer("%253a", ":", "%253A", ":")
)

func (a apt) judge(r Request) (*plan, event.Reason) {
	// For a source like "deb URL ./", apt leaves the dot in. The path that is judged and sent has none.
	for range 3 {
		r.Path = strings.Replace(r.Path, "/./", "/", 1)
	}
	p := &plan{to: target{r.Origin, r.Path, ""}}
	r.Path = epochColon.Replace(r.Path)
	parts, refused := below(r, a.base)
	if refused != "" {
		return nil, refused
	}
	path := strings.Join(parts, "/")
	if len(path) > maxArchivePath || !archivePath().MatchString(path) {
		return verdict(r, nil)
	}
	file := parts[len(parts)-1]
	for _, named := range []*regexp.Regexp{aptBinary(), aptSource()} {
		if m := named.FindStringSubmatch(file); m != nil {
			p.release = release{m[1], m[2]}
			return verdict(r, p)
		}
	}
	p.loose = aptFlatTranslation().MatchString(file)
	if aptIndex().MatchString(path) || aptSourcePart().MatchString(file) || p.loose {
		return verdict(r, p)
	}
	return verdict(r, nil)
}
