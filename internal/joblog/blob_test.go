package joblog

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func tree(dir string) string {
	var entries []string
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if content, _ := os.ReadFile(path); path != dir {
			entries = append(entries, fmt.Sprintf("%s=%.9s", path[len(dir)+1:], content))
		}
		return nil
	})
	return strings.Join(entries, " ")
}

func TestBlobAppearsOnlyWhenWhole(t *testing.T) {
	for name, c := range map[string]struct {
		end          *event.Collected
		files, fault string
	}{
		"whole":     {&event.Collected{Kind: event.Artifacts, Size: 4, SHA256: "x"}, "artifacts.tar=abab ", ""},
		"not kept":  {&event.Collected{Kind: event.Artifacts, Error: "too large"}, "", ""},
		"cut short": {&event.Collected{Kind: event.Artifacts, Size: 5, SHA256: "x"}, "", "4 of the 5 bytes"},
		"odd kind":  {&event.Collected{Kind: "../log", Size: 4, SHA256: "x"}, "", "unknown kind"},
		"no end":    {},
	} {
		dir := Dir(t.TempDir())
		w := must.Get(dir.Create(units.MiB))
		for range 2 {
			must.Do(t, w.Append(event.Event{Blob: &event.Blob{Kind: event.Artifacts, Data: []byte("ab")}}))
		}
		must.Lack(t, tree(string(dir)), "artifacts.tar")
		if c.fault != "" {
			must.Fail(t, w.Append(event.Event{Collected: c.end}), c.fault)
		} else if c.end != nil {
			must.Do(t, w.Append(event.Event{Collected: c.end}))
		}
		must.Do(t, w.Close())
		must.Do(t, os.Remove(dir.Events()))
		must.Equal(t, name, tree(string(dir)), c.files+"console= log=")
	}
}

// archive starts with a harmless file, which must not be written if a later one is refused.
func archive(headers ...tar.Header) []byte {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, h := range append([]tar.Header{{Name: "first", Size: 1, Mode: 0o6777}}, headers...) {
		if err := w.WriteHeader(&h); err != nil {
			panic(err)
		}
		must.Get(w.Write(bytes.Repeat([]byte("x"), int(h.Size))))
	}
	_ = w.Close()
	return b.Bytes()
}

func TestA27HostileArchivesWriteNothing(t *testing.T) {
	outer := t.TempDir()
	must.Write(t, outer+"/mine", "mine")
	var deep []tar.Header
	for i := range 101 {
		deep = append(deep, tar.Header{Name: fmt.Sprint(i, strings.Repeat("/d", 2000))})
	}
	for _, c := range []struct {
		archive []byte
		why     string
	}{
		{archive(tar.Header{Name: "../mine", Size: 1}), "parent folder"},
		{archive(tar.Header{Name: "a/../../escaped"}), "parent folder"},
		{archive(tar.Header{Name: outer + "/mine", Size: 1}), "absolute"},
		{archive(tar.Header{Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."}, tar.Header{Name: "up/mine"}), "is a link"},
		{archive(tar.Header{Name: "hard", Typeflag: tar.TypeLink, Linkname: "../mine"}), "is a link"},
		{archive(tar.Header{Name: "pipe", Typeflag: tar.TypeFifo}), "no regular file"},
		{archive(tar.Header{Name: "a", Size: 600}, tar.Header{Name: "b", Size: 600}), "over 1KiB (limits.artifacts)"},
		{archive(deep...), "files and folders"},
		{archive(tar.Header{Name: "first"}), "twice"},
		{archive(tar.Header{Name: "./first"}), "not a plain path"},
		{archive(tar.Header{Name: "first/second"}), "inside another file"},
		{archive(tar.Header{Name: strings.Repeat("n", 256)}), "too long"},
		{archive(tar.Header{Name: "a/.Git/config"}), "git repository"},
		{archive(tar.Header{Name: "cut", Size: 900})[:2000], "damaged"},
	} {
		_, err := Extract(bytes.NewReader(c.archive), outer+"/out", units.KiB)
		must.Fail(t, err, c.why)
		must.Equal(t, "the enclosing folder", tree(outer), "mine=mine")
	}

	good := bytes.NewReader(archive(tar.Header{Name: "a/b/\xffodd name", Size: 2}))
	_, err := Extract(good, outer, units.KiB)
	must.Fail(t, err, "not empty")
	must.Get(good.Seek(0, 0))
	must.Equal(t, "files", len(must.Get(Extract(good, outer+"/out", units.KiB))), 2)
	must.Equal(t, "the enclosing folder", tree(outer), "mine=mine out= out/a= out/a/b= out/a/b/\xffodd name=xx out/first=x")
	must.Equal(t, "mode beyond 755, and the owner's", must.Get(os.Stat(outer+"/out/first")).Mode()&^0o055, 0o700)
}

func FuzzList(f *testing.F) {
	f.Add(archive(tar.Header{Name: "a/b", Size: 3}))
	f.Add(archive(tar.Header{Name: strings.Repeat("long/", 60) + "../x"}))
	f.Fuzz(func(t *testing.T, data []byte) {
		files, _ := List(bytes.NewReader(data), units.KiB)
		var size int64
		for _, file := range files {
			if size += file.Size; !filepath.IsLocal(file.Name) || filepath.Clean(file.Name) != file.Name || file.Size < 0 || size > 1024 {
				t.Fatalf("%+v passed", file)
			}
		}
	})
}
