package images

import (
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

var someDigest = "@sha256:" + strings.Repeat("a", 64)

func TestNames(t *testing.T) {
	for spelling, want := range map[string]string{
		"default": "default", Actions: Actions, "golang:latest": "golang", "library/golang:1.26": "golang:1.26", "team/img:V1": "team/img:V1",
		name.DefaultRegistry + "/golang:1.26":                   "golang:1.26",
		strings.ToUpper(name.DefaultRegistry) + "/library/node": "node",
		"golang:1.26" + someDigest:                              "golang" + someDigest,
		"Registry.Example.Test:5000/library/img":                "registry.example.test:5000/library/img",
		"localhost/img":                                         "localhost/img",
		"[::1]:5000/img:1":                                      "[::1]:5000/img:1",
	} {
		must.Do(t, CheckName(spelling))
		must.Equal(t, spelling, must.Get(shortest(spelling)), want)
	}
	for _, bad := range []string{
		"", " golang", "golang\n", "Golang", "golang:", "golang@", "golang:*", "golang:1:2", "golang@sha256:abc", "a//b", "a/", "default:1", "library/default:actions", someDigest[1:],
		"/etc/passwd", "./image.tar", "../x", "~/x", "r.example.test/../x", "r.example.test/a/../../x", "https://r.example.test/x",
		"user@r.example.test/x", "r.example.test./x", "r.example.test:0443/x", "r.example.test#/x", "r.example.test/x?y", "\u212a.example.test/x",
		strings.Repeat("x", 256), "x:" + strings.Repeat("1", 129),
	} {
		must.Fail(t, CheckName(bad), "write one like")
	}
}

// FuzzName checks that a name means to the registry client what it means to the patterns, and that no two share a spelling.
func FuzzName(f *testing.F) {
	for _, seed := range []string{"golang:1.26", "library/sha256:1", "localhost:5000/a/b" + someDigest, name.DefaultRegistry + "/a.b/c", "library/library/x", "library/a.b/c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		_ = CheckPattern(s)
		r, err := parseName(s)
		if err != nil {
			return
		}
		again, err := parseName(r.String())
		must.Do(t, err)
		must.Equal(t, "read back", again, r)
		must.Equal(t, "as its own pattern", Patterns{s}.Match(s), true)
		if theirs, err := name.ParseReference(s); err == nil && s == strings.ToLower(s) {
			must.Equal(t, "as the library reads it", theirs.Context().Name()+" "+theirs.Identifier(), r.host+"/"+r.repository+" "+r.tag+r.digest)
		}
	})
}
