package images

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
)

var file, dir, symlink = ocitest.File, ocitest.Dir, ocitest.Symlink

func compressed(data []byte, newWriter func(io.Writer) io.WriteCloser) []byte {
	var b bytes.Buffer
	w := newWriter(&b)
	must.Get(w.Write(data))
	must.Get(0, w.Close())
	return b.Bytes()
}

func gzipped(data []byte) []byte {
	return compressed(data, func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) })
}

// handMade is Docker's older format, around a layer that need not be sound.
func handMade(layer []byte, listedAs string, more ...ocitest.Entry) []byte {
	config := fmt.Sprintf(`{"rootfs": {"diff_ids": ["sha256:%x"]}}`, sha256.Sum256(layer))
	manifest := fmt.Sprintf(`[{"Config": "c.json", "RepoTags": ["made:1"], "Layers": [%q]}]`, listedAs)
	return ocitest.Tar(append(more, file("a/layer.tar", string(layer)), file("c.json", config), file("manifest.json", manifest))...)
}

func TestLayersBecomeASoundFileSystem(t *testing.T) {
	const capability = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	long, large := strings.Repeat("deep/", 60)+"café \xff\n", strings.Repeat("0123456789abcdef", 100_000)
	dated := file("dated", "x")
	dated.ModTime = time.Unix(0x60000000, 0)
	crowd := []ocitest.Entry{file("attributes", "x").Xattr("user.b", strings.Repeat("b", 1000)).Xattr("user.aa", strings.Repeat("a", 1000))}
	for i := range 2000 {
		crowd = append(crowd, file(fmt.Sprint("crowd/", i), ""))
	}
	source := ocitest.Image([]string{"PATH=/opt/bin", "nonsense", "=x", "EMPTY=", "NUL=\x00"},
		ocitest.Gzip(dir("."), dir("usr/bin"), symlink("bin", "usr/bin"), symlink("up", "../../../usr"), symlink("far", long),
			file("old", "first"), ocitest.Link("twin", "old"), ocitest.Link("triplet", "./old"), file("gone", "kept by its link"), ocitest.Link("survivor", "/gone"),
			file("emptied/lower", "x"), file("emptied/sub/lower", "x"), file("removed/lower", "x"), file("was-a-folder/x", "x"), file("was-a-file", "x"),
			dir("home/user").Owned(1, 1, 0o755).Xattr("user.old", "x"), file("home/user/kept", "kept")),
		ocitest.Zstd(file("bin/ping", "ping").Owned(0, 0, 0o4755).Xattr("security.capability", capability), file("up/large", large),
			file("old", "second"), file(".wh.gone", ""), file(".wh.removed", ""), file(".wh.never-was", ""), file("nowhere/.wh.x", ""),
			file("emptied/sub/upper", "upper"), file("emptied/.wh..wh..opq", ""), file("was-a-folder", "file"), dir("was-a-file"),
			dir("home/user").Owned(100_000, 3_000_000_000, 0o2750).Xattr("trusted.overlay.opaque", "y").Xattr("security.selinux", "host").Xattr("user.new", "1"),
			ocitest.Device("dev/disk", tar.TypeBlock, 259, 70_000), ocitest.Device("pipe", tar.TypeFifo, 0, 0), file(long, "x"), dated),
		ocitest.Gzip(), ocitest.Gzip(crowd...))
	s := Store{Dir: t.TempDir()}
	image, err := importPath(t, s, ocitest.Layout(t, "all:1", ocitest.Index(source)), "")
	must.Do(t, err)
	must.Equal(t, "ENV", fmt.Sprint(image.Env), "[PATH=/opt/bin EMPTY=]")
	e2fs(t, "e2fsck", "-fn", s.Path(image.Root))

	for path, want := range map[string]string{
		"old": "second", "twin": "first", "triplet": "first", "survivor": "kept by its link", "usr/bin/ping": "ping", "usr/large": large,
		"emptied/sub/upper": "upper", "was-a-folder": "file", "home/user/kept": "kept", "far": long,
	} {
		must.Equal(t, path+" is as written", debugfs(t, s, image, "cat /"+path) == want, true)
	}
	stat := func(path string) string {
		return strings.Join(strings.Fields(debugfs(t, s, image, "stat /"+path)), " ")
	}
	must.Contain(t, stat("usr/bin/ping"), "Mode: 04755", "security.capability (20) = 01 00 00 02 00 20")
	must.Contain(t, stat("home/user"), "Mode: 02750", "User: 100000", fmt.Sprint("Group: ", 3_000_000_000-1<<32), "user.new")
	must.Lack(t, stat("home/user"), "overlay", "selinux", "user.old")
	must.Contain(t, stat("twin"), "Links: 2")
	must.Contain(t, stat("bin"), `"usr/bin"`)
	must.Contain(t, stat("dev/disk"), "block special", "259:70000")
	must.Contain(t, stat("pipe"), "FIFO")
	must.Contain(t, stat("was-a-file"), "directory")
	must.Contain(t, stat("dated"), "mtime: 0x60000000")
	must.Contain(t, stat("attributes"), "user.aa (1000)", "user.b (1000)")
	must.Contain(t, stat("crowd/1999"), "regular")
	must.Lack(t, debugfs(t, s, image, "ls /"), "gone", "removed", "nowhere", ".wh.")
	must.Lack(t, debugfs(t, s, image, "ls /emptied")+debugfs(t, s, image, "ls /emptied/sub"), "lower", ".wh.")
}

func TestEveryKindOfArchiveGivesTheSameDisk(t *testing.T) {
	s, source := Store{Dir: t.TempDir()}, saying("ours")
	folder := ocitest.Layout(t, "tools:1", ocitest.Index(ocitest.ImageFor("s390x", nil, ocitest.Gzip(file("note", "theirs"))), source))
	want := must.Get(importPath(t, s, folder, ""))
	must.Equal(t, "note", note(t, s, want), "ours")

	saved := save("library/tools:1", source)
	layer := ocitest.Tar(file("note", "ours"))
	for kind, archive := range map[string][]byte{
		"docker save": saved, "gzip": gzipped(saved), "layout": ocitest.Tar(ocitest.Folder(folder)...),
		"zstd":                        compressed(saved, func(w io.Writer) io.WriteCloser { return must.Get(zstd.NewWriter(w)) }),
		"a plain layer behind a link": bytes.ReplaceAll(handMade(layer, "b/layer.tar", symlink("b/layer.tar", "../a/layer.tar")), []byte(`["made:1"], `), []byte(`["tools:1"],`)),
	} {
		image, err := importBytes(t, s, archive, "")
		must.Do(t, err)
		must.Equal(t, kind, fmt.Sprint(image.Name, image.Root), fmt.Sprint("tools:1", want.Root))
	}

	r, w, err := os.Pipe()
	must.Do(t, err)
	defer r.Close()
	go func() { _, _ = w.Write(saved); _ = w.Close() }()
	must.Equal(t, "through a pipe", must.Get(s.ImportArchive(t.Context(), r, "piped", io.Discard)).Root, want.Root)
	must.Equal(t, "names", names(s), "piped tools:1")
	must.Equal(t, "blobs", len(must.Get(s.files("blobs"))), 1)
}

func TestImportNames(t *testing.T) {
	s, base := stored(t)
	one, two := save("one:1", saying("1")), ocitest.DockerSave(map[string]v1.Image{"one:1": saying("1"), "two:2": saying("2")})
	for _, c := range []struct {
		archive    []byte
		name, want string
	}{
		{one, "default", "choose another name"},
		{one, "library/default:latest", "default is the image"},
		{save("default:latest", saying("x")), "", "--name"},
		{one, "../default", "not an image's name"},
		{one, "one@sha256:" + strings.Repeat("0", 64), "has a digest"},
		{ocitest.Tar(ocitest.Folder(ocitest.Layout(t, "latest", ocitest.Index(saying("x"))))...), "", "--name"},
		{two, "", "holds 2 images"},
		{two, "three", "two:2"},
	} {
		_, err := importBytes(t, s, c.archive, c.name)
		must.Fail(t, err, c.want)
	}
	must.Equal(t, "the default image", ensure(t, s, Default).Root, base.Root)

	must.Get(importBytes(t, s, two, "two:2"))
	must.Get(importBytes(t, s, one, "registry.example.test/team/"+strings.Repeat("x", 240)))
	image := ensure(t, s, "library/two:2")
	must.Equal(t, "note", note(t, s, image), "2")
	must.Equal(t, "kernel and modules", [2]Blob{image.Kernel, image.Modules}, [2]Blob{base.Kernel, base.Modules})

	must.Do(t, os.Remove(s.Path(image.Root)))
	_, err := s.Ensure(t.Context(), "two:2", io.Discard)
	must.Fail(t, err, "import it again")
}

// sparse is a layer of a few blocks that holds a file of this size.
func sparse(size int64) []byte {
	record := func(s string) string { return fmt.Sprintf("%d %s\n", len(s)+4, s) }
	records := record("GNU.sparse.major=1") + record("GNU.sparse.minor=0") + record(fmt.Sprint("GNU.sparse.realsize=", size))
	layer := ocitest.Tar(file("pax", records), file("hole", "0\n"+strings.Repeat("\x00", 510)))
	// archive/tar writes no such records, so the first member is turned into them.
	const checksum, kind = 148, 156
	layer[kind] = tar.TypeXHeader
	copy(layer[checksum:], "        ")
	sum := 0
	for _, b := range layer[:512] {
		sum += int(b)
	}
	copy(layer[checksum:], fmt.Sprintf("%06o\x00", sum))
	return layer
}

func TestBadArchivesAreRefusedWithNothingWritten(t *testing.T) {
	const limit = 1 << 20
	with := func(entries ...ocitest.Entry) []byte {
		return save("bad:1", ocitest.Image(nil, ocitest.Gzip(file("sound", "x")), ocitest.Gzip(entries...)))
	}
	sound, zeros := ocitest.Tar(file("note", "sound")), strings.Repeat("\x00", limit*2/3)
	var folders, attributes = []ocitest.Entry{}, file("x", "")
	for i := range 300 {
		folders, attributes = append(folders, dir(fmt.Sprint(i))), attributes.Xattr(fmt.Sprint("user.", i%13), "x")
	}
	deep := strings.Repeat(strings.Repeat("d", 200)+"/", 15)
	for kind, c := range map[string]struct {
		archive []byte
		want    string
	}{
		"a path that climbs":       {with(file("../escaped", "x")), "escapes"},
		"one that dips and climbs": {with(file("/a/../../../escaped", "x")), "escapes"},
		"a hard link that climbs":  {with(ocitest.Link("x", "../../etc/passwd")), "escapes"},
		"a hard link to the host":  {with(symlink("host", "/"), ocitest.Link("x", "host/etc/passwd")), "not a file in the image"},
		"a hard link to a folder":  {with(dir("d"), ocitest.Link("x", "d")), "not a file in the image"},
		"a whiteout of the parent": {with(file("a/.wh...", "")), "escapes"},
		"a member that climbs":     {handMade(sound, "a/layer.tar", file("../escaped", "x")), "escapes"},
		"a member's link":          {handMade(sound, "b", symlink("b", "../../etc/passwd")), "escapes"},
		"a manifest that climbs":   {handMade(sound, "../image.tar"), "escapes"},
		"a missing layer":          {handMade(sound, "/etc/passwd"), "not in the archive"},

		"files past the limit":          {with(file("a", zeros), file("b", zeros)), "larger than 1MiB"},
		"a file that a later one hides": {with(file("a", zeros), file("a", zeros)), "limits.image"},
		"a bomb after a layer's end":    {save("bad:1", ocitest.Image(nil, ocitest.Raw(append(ocitest.Tar(), zeros+zeros...)))), "limits.image"},
		"a bomb around the archive":     {gzipped(append(with(), zeros+zeros...)), "limits.image"},
		"a sparse file, then hidden":    {handMade(append(sparse(1 << 30)[:2048], ocitest.Tar(file("hole", ""))...), "a/layer.tar"), "limits.image"},
		"folders past the limit":        {with(folders...), "limits.image"},

		"a loop of links":       {with(symlink("a", "b"), symlink("b", "a"), file("a/x", "")), "loop"},
		"a file for a folder":   {with(file("sound/x", "")), "not a folder"},
		"a file for the root":   {with(symlink(".", "/")), "root is not a folder"},
		"a long name":           {with(file(strings.Repeat("n", 256), "")), "longer than Linux allows"},
		"a long path, by links": {with(symlink("l", deep), file("l/"+deep+"x", "")), "longer than Linux allows"},
		"an impossible owner":   {with(file("x", "").Owned(1<<32, 0, 0)), "owner"},
		"many attributes":       {with(attributes), "extended attributes"},
		"a changed layer":       {bytes.Replace(handMade(sound, "a/layer.tar"), []byte("sound"), []byte("s0und"), 1), "does not match its digest"},
		"a layer that is cut":   {handMade(ocitest.Tar(file("x", zeros))[:2000], "a/layer.tar"), "damaged"},
		"another architecture":  {save("bad:1", ocitest.ImageFor("s390x", nil)), `"linux/s390x", and this host runs linux/` + runtime.GOARCH},
		"a large ENV":           {save("bad:1", saying("x", "A="+strings.Repeat("x", 40_000))), "ENV"},
		"a large configuration": {save("bad:1", saying("x", "A="+zeros)), "larger than 4MiB"},
		"a plain tar":           {sound, "docker save"},
		"no tar":                {[]byte("FROM scratch\n"), "not a whole tar"},
		"nothing":               {nil, "no container image"},
		"xz":                    {[]byte("\xfd7zXZ\x00....."), "xz -dc"},
	} {
		t.Run(kind, func(t *testing.T) {
			used, _ := stored(t)
			for _, s := range []Store{used, {Dir: t.TempDir() + "/new/images"}} {
				path := must.Write(t, t.TempDir()+"/image.tar", string(c.archive))
				all := used.Dir + "/.."
				age(all)
				before := snapshot(all)
				s.MaxSize = limit
				_, err := importPath(t, s, path, "")
				expectUnusable(t, err, c.want)
				must.Equal(t, "the store and what is around it", snapshot(all), before)
			}
		})
	}

	s := Store{Dir: t.TempDir(), MaxSize: limit}
	must.Get(importBytes(t, s, with(file("a", zeros)), ""))
	image := must.Get(importBytes(t, s, handMade(sparse(limit/2), "a/layer.tar"), ""))
	must.Equal(t, "size of a sparse file that fits", len(debugfs(t, s, image, "cat /hole")), limit/2)
}

func TestLayoutsLinksDoNotLeaveIt(t *testing.T) {
	folder, outside := ocitest.Layout(t, "tools:1", ocitest.Index(saying("x"))), t.TempDir()+"/blobs"
	must.Do(t, os.Rename(folder+"/blobs", outside))
	must.Do(t, os.Symlink(outside, folder+"/blobs"))
	_, err := importPath(t, Store{Dir: t.TempDir()}, folder, "")
	must.Fail(t, err, "escapes")
}

func TestImportLeavesDiskFree(t *testing.T) {
	s := Store{Dir: t.TempDir(), KeepFree: math.MaxInt64}
	for _, archive := range [][]byte{save("a:1", saying("x")), gzipped(save("a:1", saying("x")))} {
		_, err := importBytes(t, s, archive, "")
		expectTransient(t, err, "limits.free_disk")
	}
	must.Equal(t, "files left", len(must.Get(s.files("."))), 0)

	// The disk can also fill while the file is written.
	spool := must.Get(s.newSpool())
	defer spool.Close()
	_, err := io.Copy(spool, io.LimitReader(strings.NewReader("x"), 1))
	must.Fail(t, err, "limits.free_disk")
}

func TestRootsDigestFindsTheImageAsItWas(t *testing.T) {
	s, base := stored(t)
	must.Equal(t, "the default image", ensure(t, s, base.Root.Digest).Root, base.Root)
	first := must.Get(importBytes(t, s, save("app:1", saying("same", "V=1")), ""))
	second := must.Get(importBytes(t, s, save("app:1", saying("same", "V=2")), ""))

	rebuilt := base
	rebuilt.Root, rebuilt.Kernel = must.Get(s.add(must.Write(t, s.Dir+"/new", "root 2"))), must.Get(s.add(must.Write(t, s.Dir+"/new", "kernel 2")))
	must.Do(t, s.setName(rebuilt))
	for _, want := range []Image{first, second, base, rebuilt} {
		got := ensure(t, s, want.Root.Digest)
		must.Equal(t, "root, ENV and kernel", got.Root == want.Root && slices.Equal(got.Env, want.Env) && got.Kernel == rebuilt.Kernel, true)
	}
	_, err := s.Ensure(t.Context(), "sha256:"+strings.Repeat("0", 64), io.Discard)
	expectUnusable(t, err, "no longer stored")
}
