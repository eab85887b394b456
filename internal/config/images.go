package config

import (
	"path"
	"slices"

	"github.com/firebreak-ci/firebreak/images"
)

// Images says where images come from, and which of them a job file may name.
type Images struct {
	Mirror string
	Allow  []string
}

// Allows reports whether a job file may name this image.
func (i Images) Allows(name string) bool {
	return name == images.Default || slices.ContainsFunc(i.Allow, func(pattern string) bool {
		ok, _ := path.Match(pattern, name)
		return ok
	})
}

func (i *Images) read(v value, _ func(string) (string, error)) {
	v.Fields(fields{
		"mirror": parsed(&i.Mirror, parseURL),
		"allow": list(&i.Allow, func(s string) (string, error) {
			_, err := path.Match(s, "")
			return s, err
		}),
	}, nil)
}
