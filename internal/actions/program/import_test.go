package program

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/filelock"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func newConfig(t *testing.T) *config.Config {
	c := config.Default()
	c.ImageDir, c.Limits.Image, c.Limits.FreeDisk = t.TempDir(), units.MiB, 0
	return c
}

func listenerFor(machine elf.Machine) ocitest.Entry {
	head := binary.LittleEndian.AppendUint16([]byte(elf.ELFMAG+strings.Repeat("\x00", 14)), uint16(machine))
	return ocitest.File("./"+listener, string(head))
}

var ownListener = listenerFor(platforms[runtime.GOARCH].machine)

func packed(entries ...ocitest.Entry) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	must.Get(w.Write(ocitest.Tar(entries...)))
	must.Get(0, w.Close())
	return b.Bytes()
}

func release(version string) []byte { return packed(ownListener, ocitest.File("./version", version)) }

func sumOf(archive []byte) string { return fmt.Sprintf("%x", sha256.Sum256(archive)) }

func importArchive(t *testing.T, c *config.Config, archive []byte, version string) (Program, error) {
	return Import(t.Context(), c, bytes.NewReader(archive), version, sumOf(archive))
}

func store(t *testing.T, c *config.Config, version string) Program {
	return must.Get(importArchive(t, c, release(version), version))
}

func filesIn(dir string) (files []string) {
	must.Get(0, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			files = append(files, path)
		}
		return err
	}))
	return files
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestAnArchiveBecomesADriveOfTheRunnersUser(t *testing.T) {
	c, outside := newConfig(t), t.TempDir()
	_, err := Stored(c)
	must.Equal(t, "nothing is stored", errors.Is(err, ErrNone), true)
	archive := packed(ocitest.Dir(".").Owned(1001, 118, 0o755), ownListener.Owned(1001, 118, 0o755), ocitest.Symlink("./externals/bin/npm", "../lib/npm.js"),
		ocitest.Symlink("./out", outside), ocitest.File("./out/through", "x"), ocitest.File(outside+"/absolute", "x"))
	p := must.Get(importArchive(t, c, archive, " v2.330.0\n"))
	must.Equal(t, "stored", must.Get(Stored(c)), Program{Version: "2.330.0", Digest: "sha256:" + sumOf(archive), Drive: p.Drive})
	must.Equal(t, "files on the host", fmt.Sprint(filesIn(c.ImageDir), filesIn(outside)),
		fmt.Sprintf("[%s %s/runner/current.json %[2]s/runner/lock] []", p.Drive, c.ImageDir))
	must.Equal(t, "mode", must.Get(os.Stat(p.Drive)).Mode(), 0o444)

	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	stat := func(path string) string {
		return strings.Join(strings.Fields(string(must.Get(exec.CommandContext(t.Context(), "debugfs", "-R", "stat "+path, p.Drive).Output()))), " ")
	}
	for _, path := range []string{"/", "/bin", "/" + listener, "/externals/bin/npm", outside + "/through"} {
		must.Contain(t, stat(path), "User: 1000 Group: 1000")
	}
	must.Contain(t, stat("/externals/bin/npm"), `dest: "../lib/npm.js"`)
	must.Do(t, exec.CommandContext(t.Context(), "e2fsck", "-fn", p.Drive).Run())

	must.Do(t, os.Chtimes(p.Drive, time.Time{}, time.Now().Add(-48*time.Hour)))
	must.Get(images.Store{Dir: c.ImageDir}.Prune())
	must.Equal(t, "after a prune", must.Get(Stored(c)), p)
}

func TestDrivesOfTheSameLayoutCanBeToldApart(t *testing.T) {
	c := newConfig(t)
	first, second := store(t, c, "2.1.0"), store(t, c, "2.2.0")
	must.Equal(t, "the same id", must.Get(guest.DiskID(first.Drive)) == must.Get(guest.DiskID(second.Drive)), false)
}

func TestABadArchiveIsRefusedAndChangesNothing(t *testing.T) {
	c := newConfig(t)
	before, files := store(t, c, "2.1.0"), filesIn(c.ImageDir)
	good, file := release("2.2.0"), ocitest.File
	for name, bad := range map[string]struct {
		archive []byte
		says    string
	}{
		"empty":             {nil, "no executable bin/Runner.Listener"},
		"a page":            {[]byte(strings.Repeat("<html>", 200)), "the archive cannot be used: it is damaged"},
		"cut short":         {good[:len(good)-10], "damaged"},
		"no listener":       {packed(file("run.sh", "#!/bin/sh")), "no executable bin/Runner.Listener"},
		"in a folder":       {packed(file("runner/"+listener, ownListener.Content)), "no executable"},
		"not executable":    {packed(ownListener.Owned(0, 0, 0o644)), "no executable"},
		"a folder":          {packed(ocitest.Dir(listener)), "no executable"},
		"a link out":        {packed(file("bin/sh", ownListener.Content), ocitest.Symlink(listener, "/sh")), "no executable"},
		"a loop":            {packed(ocitest.Symlink(listener, "Runner.Listener")), "no executable"},
		"for macOS":         {packed(file(listener, "\xcf\xfa\xed\xfe"+strings.Repeat("\x00", 60))), "not a program for Linux"},
		"half a header":     {packed(file(listener, elf.ELFMAG)), "not a program for Linux"},
		"for another CPU":   {packed(listenerFor(elf.EM_ARM)), "another architecture; use " + archiveName("VERSION")},
		"replaced later":    {packed(ownListener, listenerFor(elf.EM_ARM)), "another architecture"},
		"a path out":        {packed(ownListener, file("../../escaped", "x")), "escapes"},
		"a hard link out":   {packed(ownListener, ocitest.Link("passwd", "/etc/passwd")), "hard link"},
		"an unknown kind":   {packed(ownListener, ocitest.Entry{Header: tar.Header{Name: "x", Typeflag: 'Z'}}), "no kind"},
		"a bomb":            {packed(ownListener, file("zeros", strings.Repeat("\x00", 2<<20))), "larger than 1MiB"},
		"large when packed": {bytes.Repeat(emptyGzip(), 60_000), "larger than 1MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := importArchive(t, c, bad.archive, "2.2.0")
			must.Fail(t, err, bad.says)
		})
	}
	// An archive that cannot be unpacked shows which comes first.
	for _, archive := range [][]byte{good, good[:20]} {
		_, err := Import(t.Context(), c, bytes.NewReader(archive), "2.2.0", sumOf(nil))
		must.Fail(t, err, "SHA-256 is "+sumOf(archive)+", not "+sumOf(nil))
	}
	for _, version := range []string{"", "latest", "2.2", "../2.2.0", "2.2.0\x1b[0m", "02.2.0"} {
		_, err := importArchive(t, c, good, version)
		must.Fail(t, err, "not a version")
	}
	c.Limits.FreeDisk = 1 << 60
	_, err := importArchive(t, c, good, "2.2.0")
	must.Fail(t, err, "limits.free_disk")
	must.Equal(t, "stored", must.Get(Stored(c)), before)
	must.Equal(t, "files", fmt.Sprint(filesIn(c.ImageDir)), fmt.Sprint(files))
}

// emptyGzip unpacks to nothing.
func emptyGzip() []byte {
	var b bytes.Buffer
	must.Get(0, gzip.NewWriter(&b).Close())
	return b.Bytes()
}

func TestTheListenerMayBeLinked(t *testing.T) {
	store := func(entries ...ocitest.Entry) { must.Get(importArchive(t, newConfig(t), packed(entries...), "2.1.0")) }
	store(ocitest.Symlink("bin", "bin.2"), ocitest.File("bin.2/Runner.Listener", ownListener.Content))
	store(ocitest.Symlink(listener, "../lib/real"), ocitest.File("lib/real", ownListener.Content))
}

func TestChecksumsAsPeoplePasteThem(t *testing.T) {
	want := sumOf([]byte("x"))
	for _, form := range []string{"%s", " %s\r\n", "\ufeff%s", "sha256:%s", "SHA256:%s", "%s  actions-runner.tar.gz", "%s *a.tgz", "SHA256 (a.tgz) = %s", `"%s"`} {
		for _, digits := range []string{want, strings.ToUpper(want)} {
			must.Equal(t, form, fmt.Sprintf("%x", must.Get(parseChecksum(fmt.Sprintf(form, digits)))), want)
		}
	}
	for typed, says := range map[string]string{"": "not a SHA-256", want[1:]: "not a SHA-256", want + want: "not a SHA-256", want + " a\n" + sumOf(nil) + " b": "more than one"} {
		_, err := parseChecksum(typed)
		must.Fail(t, err, says)
	}
	rapid.Check(t, func(t *rapid.T) {
		typed := rapid.String().Draw(t, "before") + rapid.StringMatching(`[0-9a-fA-F]{62,66}`).Draw(t, "digits") + rapid.String().Draw(t, "after")
		if sum, err := parseChecksum(typed); err == nil && !strings.Contains(strings.ToLower(typed), fmt.Sprintf("%x", sum)) {
			t.Fatalf("read %x", sum)
		}
	})
}

func TestVersionInName(t *testing.T) {
	for name, want := range map[string]string{
		"actions-runner-linux-x64-2.336.0.tar.gz": "2.336.0", "1.2.3/actions-runner-linux-arm64-2.9.10 (1).tar.gz": "2.9.10",
		"v2.336.0.tgz": "2.336.0", "2.336.0/runner.tar.gz": "", "-": "",
	} {
		must.Equal(t, name, VersionInName(name), want)
	}
}

func TestAReplacedDriveStaysForItsGrace(t *testing.T) {
	c := newConfig(t)
	age := func(p Program) { must.Do(t, os.Chtimes(p.Drive, time.Time{}, time.Now().Add(-2*grace))) }
	first := store(t, c, "2.1.0")
	age(first)
	second := store(t, c, "2.2.0")
	must.Equal(t, "the drive that was in use until now is there", exists(first.Drive), true)
	age(first)
	age(second)
	must.Get(shelfOf(c).change(t.Context(), func(*state) {}))
	must.Equal(t, "the old and the current", fmt.Sprint(exists(first.Drive), exists(second.Drive)), "false true")
}

func TestAnImportMendsDamage(t *testing.T) {
	c := newConfig(t)
	p := store(t, c, "2.1.0")
	for _, path := range []string{p.Drive, shelfOf(c).statePath()} {
		must.Do(t, os.Remove(path))
		must.Write(t, path, "{")
		_, err := Stored(c)
		must.Fail(t, err, "is damaged ("+path)
		store(t, c, "2.1.0")
		must.Equal(t, "stored", must.Get(Stored(c)), p)
	}
}

func TestWritersTakeTurnsAndReadersSeeWholeStates(t *testing.T) {
	c := newConfig(t)
	store(t, c, "2.0.0")
	s := shelfOf(c)
	var writers sync.WaitGroup
	for i := range 4 {
		writers.Go(func() {
			must.Get(s.change(t.Context(), func(st *state) {
				_, err := filelock.Try(s.Dir + "/lock")
				must.Equal(t, "locked for others", err, filelock.ErrHeld)
				st.see(fmt.Sprintf("2.%d.0", i+1), time.Now())
			}))
		})
	}
	reader := must.Get(os.Open(s.statePath()))
	defer reader.Close()
	writers.Wait()
	must.Equal(t, "releases noted", len(must.Get(s.load()).Newer), 4)
	store(t, c, "2.9.0")
	must.Lack(t, string(must.Get(io.ReadAll(reader))), "2.9.0")
}
