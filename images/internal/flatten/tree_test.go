package flatten

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
)

var roomy = Limits{Size: 1 << 20, Entries: 1000, Metadata: 1 << 20}

// model is a file system as a flat map from "/a/b" to what is there. An entry's uid tells it from all others.
type model struct {
	files map[string]ocitest.Entry
	// fresh are the paths that the current layer has written.
	fresh []string
}

func under(p, folder string) bool { return strings.HasPrefix(p+"/", folder+"/") }

// resolve follows links one name at a time, and reports whether it arrived at a folder.
func (m *model) resolve(at, p string, create bool, hops *int) (string, bool) {
	if path.IsAbs(p) {
		at = ""
	}
	for name := range strings.SplitSeq(p, "/") {
		next := strings.TrimSuffix(path.Join("/", at, name), "/")
		e, found := m.files[next]
		switch {
		case next == "" || e.Typeflag == tar.TypeDir:
		case !found && create:
			m.files[next], m.fresh = ocitest.Dir(""), append(m.fresh, next)
		case e.Typeflag == tar.TypeSymlink:
			if *hops++; *hops > maxLinkHops {
				return "", false
			}
			if next, found = m.resolve(at, e.Linkname, create, hops); !found {
				return "", false
			}
		default:
			return "", false
		}
		at = next
	}
	return at, true
}

// apply reports whether the entry is acceptable.
func (m *model) apply(e ocitest.Entry) bool {
	folder, base := path.Split(strings.TrimSuffix(e.Name, "/"))
	if e.Typeflag == tar.TypeLink {
		from, ok := m.resolve("", path.Dir(e.Linkname), false, new(int))
		target, found := m.files[from+"/"+path.Base(e.Linkname)]
		if !ok || !found || target.Typeflag == tar.TypeDir {
			return false
		}
		e = target
	}
	hidden, isWhiteout := strings.CutPrefix(base, whiteout)
	hops := 0
	at, ok := m.resolve("", folder, !isWhiteout || base == opaque, &hops)
	if !ok {
		return isWhiteout && base != opaque && hops <= maxLinkHops
	}
	if !isWhiteout {
		p := at + "/" + base
		if e.Typeflag != tar.TypeDir || m.files[p].Typeflag != tar.TypeDir {
			maps.DeleteFunc(m.files, func(other string, _ ocitest.Entry) bool { return under(other, p) })
		}
		m.files[p], m.fresh = e, append(m.fresh, p)
		return true
	}
	if base == opaque {
		m.fresh = append(m.fresh, at)
	} else {
		at += "/" + hidden
	}
	maps.DeleteFunc(m.files, func(p string, _ ocitest.Entry) bool {
		return under(p, at) && !slices.ContainsFunc(m.fresh, func(fresh string) bool { return under(fresh, p) })
	})
	return true
}

func drawEntry(t *rapid.T, m *model) ocitest.Entry {
	pathOf := func(most int, names ...string) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom(names), 1, most).Draw(t, "path"), "/")
	}
	p := pathOf(3, "a", "b", "c")
	switch rapid.IntRange(0, 6).Draw(t, "kind") {
	case 0:
		return ocitest.Dir(p)
	case 1:
		return ocitest.Symlink(p, rapid.SampledFrom([]string{"", "/"}).Draw(t, "start")+pathOf(2, "a", "b", "c", ".."))
	case 2:
		return ocitest.Link(p, rapid.SampledFrom(append(slices.Sorted(maps.Keys(m.files)), "a/b")).Draw(t, "target"))
	case 3:
		return ocitest.File(path.Join(path.Dir(p), whiteout+path.Base(p)), "")
	case 4:
		return ocitest.File(path.Join(path.Dir(p), opaque), "")
	}
	return ocitest.File(p, "")
}

func describe(h *tar.Header) string { return fmt.Sprintf("%c %d %s", h.Typeflag, h.Uid, h.Linkname) }

// written returns what the ext4 writer is given, and fails where that could not be stored as it comes.
func written(t rapid.TB, tree *Tree) map[string]string {
	var b bytes.Buffer
	if err := tree.writeTar(context.Background(), &b); err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for r := tar.NewReader(&b); ; {
		h, err := r.Next()
		if err == io.EOF {
			delete(got, "/")
			return got
		}
		p := path.Join("/", must.Get(h, err).Name)
		if got[p] != "" || p != "/" && !strings.HasPrefix(got[path.Dir(p)], string(tar.TypeDir)) {
			t.Fatalf("%s is repeated, or not in a folder", p)
		}
		if got[p] = describe(h); h.Typeflag == tar.TypeLink {
			got[p] = got["/"+h.Linkname]
		}
	}
}

func TestFlatteningAgreesWithAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tree, m, uid := newTree(roomy), &model{files: map[string]ocitest.Entry{}}, 0
		for range rapid.IntRange(2, 5).Draw(t, "layers") {
			m.fresh = nil
			var layer []ocitest.Entry
			for range 12 {
				uid++
				e, before := drawEntry(t, m).Owned(uid, 0, 0o755), model{maps.Clone(m.files), slices.Clone(m.fresh)}
				if m.apply(e) {
					layer = append(layer, e)
				} else {
					*m = before
				}
			}
			if err := tree.addLayer(bytes.NewReader(ocitest.Tar(layer...))); err != nil {
				t.Fatal(err)
			}
			want := map[string]string{}
			for p, e := range m.files {
				want[p] = describe(&e.Header)
			}
			if got := written(t, tree); !maps.Equal(got, want) {
				t.Fatalf("got  %v\nwant %v", got, want)
			}
		}
		e := drawEntry(t, m)
		if err := tree.addLayer(bytes.NewReader(ocitest.Tar(e))); (err == nil) != m.apply(e) {
			t.Fatalf("the model disagrees on %+v: %v", e.Header, err)
		}
	})
}

func TestMemoryIsBounded(t *testing.T) {
	limits := Limits{Size: 1 << 20, Entries: 10, Metadata: 100}
	add := func(entries ...ocitest.Entry) error {
		return newTree(limits).addLayer(bytes.NewReader(ocitest.Tar(entries...)))
	}
	must.Do(t, add(slices.Repeat([]ocitest.Entry{ocitest.File("a", "")}, 10)...))
	must.Fail(t, add(slices.Repeat([]ocitest.Entry{ocitest.File("a", "")}, 11)...), "more than 10 files")
	must.Fail(t, add(ocitest.File(strings.Repeat("a/", 10)+"a", "")), "more than 10 files")
	long := strings.Repeat("x", 101)
	for _, e := range []ocitest.Entry{ocitest.File(long, ""), ocitest.Symlink("a", long), ocitest.File("a", "").Xattr("user.a", long)} {
		must.Fail(t, add(e), "names and attributes")
	}
}

// FuzzLayer checks that whatever is accepted can be handed on in order, and stored without a panic.
func FuzzLayer(f *testing.F) {
	f.Add(ocitest.Tar(ocitest.Dir("a").Xattr("user.a", "b"), ocitest.Symlink("l", "/a"), ocitest.File("l/f", ""), ocitest.Link("h", "a/f"), ocitest.File("a/.wh.g", "")))
	f.Add(ocitest.Tar(ocitest.Device("null", tar.TypeChar, 1, 3), ocitest.File("a/"+opaque, "")))
	f.Fuzz(func(t *testing.T, layer []byte) {
		// With no room for content, nothing has to be read a second time.
		tree := newTree(Limits{Entries: 100, Metadata: 1 << 16})
		if tree.addLayer(bytes.NewReader(layer)) != nil {
			return
		}
		written(t, tree)
		disk := must.Get(os.Create(t.TempDir() + "/disk"))
		defer disk.Close()
		if tree.root.children["lost+found"] == nil {
			must.Do(t, tree.WriteExt4(t.Context(), disk))
		}
	})
}
