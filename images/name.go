package images

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/firebreak-ci/firebreak/images/internal/oci"
	"github.com/firebreak-ci/firebreak/internal/lazy"
)

// ErrUnusable is wrapped by errors that lie in the image or its name, which trying again will not mend.
var ErrUnusable = oci.ErrUnusable

const (
	maxPart = 255
	// officialFolder is where the default registry keeps images that have no owner in their name.
	officialFolder = "library/"
	word           = `[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*`
	label          = `[a-z0-9](?:[a-z0-9-]*[a-z0-9])?`
)

var (
	hostPattern       = lazy.MustCompile(`^(?:` + label + `(?:\.` + label + `)*|\[[0-9a-f:]+\])(?::[1-9][0-9]{0,4})?$`)
	repositoryPattern = lazy.MustCompile(`^` + word + `(?:/` + word + `)*$`)
	tagPattern        = lazy.MustCompile(`^\w[\w.-]{0,127}$`)
	digestPattern     = lazy.MustCompile(`^sha256:[0-9a-f]{64}$`)
)

// reference is an image's name, the same for every spelling of it. It has a tag or a digest, never both.
type reference struct{ host, repository, tag, digest string }

// CheckName reports whether a job file can name an image so: a built-in image's name, a name that was imported, or a registry's reference.
func CheckName(s string) error {
	if BuiltIn(s) {
		return nil
	}
	_, err := parseName(s)
	return err
}

func parseName(s string) (reference, error) {
	r := split(s)
	wrong := r.check()
	switch {
	case strings.Contains(s, "://"):
		wrong = "it has a URL's scheme"
	case strings.HasPrefix(s, "sha256:"):
		wrong = "a digest needs a repository and @ before it"
	}
	if wrong != "" {
		return reference{}, fmt.Errorf("%.200q is not an image's name (%s); write one like golang:1.26 or registry.example.test/team/image:tag", s, wrong)
	}
	if r.tag = cmp.Or(r.tag, name.DefaultTag); r.digest != "" {
		r.tag = "" // a registry ignores it
	}
	return r, nil
}

// check returns what is wrong with the parts, if anything.
func (r reference) check() string {
	switch {
	case len(r.host) > maxPart || len(r.repository) > maxPart:
		return "it is too long"
	case !hostPattern().MatchString(r.host):
		return "what comes before the first / is not a registry's host"
	case !repositoryPattern().MatchString(r.repository):
		return "a repository has only lower-case letters and digits, joined by . _ - or /"
	case r.tag != "" && !tagPattern().MatchString(r.tag):
		return "a tag has up to 128 letters, digits, dots, dashes and underscores"
	case r.digest != "" && !digestPattern().MatchString(r.digest):
		return "a digest is sha256: and 64 lower-case hex digits"
	case r.host == name.DefaultRegistry && r.repository == officialFolder+Default:
		return "default is the image that Firebreak builds, as is default:actions, and neither has another spelling"
	}
	return ""
}

// split takes a name or a pattern apart, and fills in the default registry. It checks nothing.
// A separator with nothing after it stays in the repository, which no check accepts.
func split(s string) (r reference) {
	if rest, digest, _ := strings.Cut(s, "@"); digest != "" {
		s, r.digest = rest, digest
	}
	if i := strings.LastIndex(s, ":"); i > strings.LastIndex(s, "/") && i < len(s)-1 {
		s, r.tag = s[:i], s[i+1:]
	}
	r.host, r.repository = name.DefaultRegistry, s
	if first, rest, found := strings.Cut(s, "/"); found && (first == "localhost" || strings.ContainsAny(first, ".:")) {
		r.host, r.repository = normalHost(first), rest
	}
	if r.host == name.DefaultRegistry && !strings.Contains(r.repository, "/") {
		r.repository = officialFolder + r.repository
	}
	return r
}

func normalHost(host string) string {
	// Not strings.ToLower, which turns some other letters into ASCII ones.
	host = strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, host)
	if registry, err := name.NewRegistry(host); err == nil && host != "" {
		return registry.RegistryStr() // the library knows the default registry's other name
	}
	return host
}

// String gives the shortest spelling.
func (r reference) String() string {
	s := r.host + "/" + r.repository
	for _, short := range []string{r.repository, strings.TrimPrefix(r.repository, officialFolder)} {
		if split(short) == (reference{host: r.host, repository: r.repository}) && short != "sha256" {
			s = short
		}
	}
	switch {
	case r.digest != "":
		return s + "@" + r.digest
	case r.tag == name.DefaultTag:
		return s
	}
	return s + ":" + r.tag
}
