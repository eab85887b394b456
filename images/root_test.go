package images

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
)

func rootOf(entries ...ocitest.Entry) Root {
	return Root{Name: "library/tools:latest", Write: func(w io.Writer) error {
		_, err := w.Write(ocitest.Tar(entries...))
		return err
	}}
}

func TestRootIsStoredAsAnImport(t *testing.T) {
	s, _ := stored(t)
	root := rootOf(ocitest.File("note", "made"))
	root.Env, root.Origin = []string{"A=1"}, Origin{Source: "tools.yml", Recipe: "sha256:1", Base: Default}
	must.Get(s.ImportRoot(t.Context(), root, io.Discard))
	image := ensure(t, s, "tools")
	must.Equal(t, "note", note(t, s, image), "made")
	must.Equal(t, "kept", strings.Join(append(image.Env, image.Origin.Recipe, image.Origin.Base), " "), "A=1 sha256:1 default")
	must.Equal(t, "pulled", image.Pulled(), false)
}

func TestBadRootLeavesTheStoreAsItWas(t *testing.T) {
	s, _ := stored(t)
	s.MaxSize = 8 << 20
	before := snapshot(s.Dir)
	whole := rootOf(ocitest.File("note", "x")).Write
	endless := func(w io.Writer) error {
		for range 16 {
			if _, err := w.Write(make([]byte, 1<<20)); err != nil {
				return err
			}
		}
		return errors.New("nothing stopped the writer")
	}
	for want, root := range map[string]Root{
		"choose another name": {Name: Actions, Write: whole},
		"its ENV is larger":   {Name: "tools", Env: []string{"A=" + strings.Repeat("a", 64<<10)}, Write: whole},
		"the VM was lost":     {Name: "tools", Write: func(w io.Writer) error { return errors.Join(whole(w), errors.New("the VM was lost")) }},
		"limits.image":        {Name: "tools", Write: endless},
		"escapes":             rootOf(ocitest.File("../out", "x")),
	} {
		_, err := s.ImportRoot(t.Context(), root, io.Discard)
		must.Fail(t, err, want)
		must.Equal(t, "the store", snapshot(s.Dir), before)
	}
}
