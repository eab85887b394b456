package patch

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

type snapshot map[string]Version

func drawTree(t *rapid.T, label string) snapshot {
	name := rapid.SampledFrom([]string{"a", "b", "a b", "é", "\xff", "x\ny", `q"\t`, "-", " ", "b\t"})
	line := rapid.SampledFrom([]string{"one\n", "two\n", "three\n", "\n", "crlf\r\n", "open", "\x00", "\xfe", "\x1b[2J \n", "-- a/x\n", "diff --git a/.git/x b/.git/x\n", "\\ No newline at end of file\n"})
	files := snapshot{}
	for _, parts := range rapid.SliceOfN(rapid.SliceOfN(name, 1, 2), 0, 8).Draw(t, label) {
		path := strings.Join(parts, "/")
		if slices.ContainsFunc(slices.Collect(maps.Keys(files)), func(p string) bool { return p == parts[0] || strings.HasPrefix(p, path+"/") }) {
			continue
		}
		v := Version{rapid.SampledFrom([]Mode{Regular, Regular, Executable, Symlink}).Draw(t, "mode"), []byte(name.Draw(t, "target") + "-target")} // git stumbles over a loop
		if v.Mode != Symlink {
			v.Data = []byte(strings.Join(rapid.SliceOfN(line, 0, 30).Draw(t, "lines"), ""))
		}
		files[path] = v
	}
	return files
}

func (files snapshot) write(t *testing.T, dir string) {
	must.Do(t, os.MkdirAll(dir, 0o755))
	for name, v := range files {
		path := filepath.Join(dir, name)
		must.Do(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if v.Mode == Symlink {
			must.Do(t, os.Symlink(string(v.Data), path))
		} else {
			must.Do(t, os.WriteFile(path, v.Data, fs.FileMode(v.Mode)&fs.ModePerm))
		}
	}
}

func readTree(dir string) snapshot {
	files := snapshot{}
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		switch name := strings.TrimPrefix(path, dir+"/"); {
		case err != nil || d.Name() == ".git":
			return fs.SkipDir
		case d.Type() == fs.ModeSymlink:
			files[name] = Version{Symlink, []byte(must.Get(os.Readlink(path)))}
		case !d.IsDir():
			files[name] = Version{Regular | Mode(must.Get(d.Info()).Mode()&0o100)/0o100*0o111, must.Get(os.ReadFile(path))}
		}
		return nil
	})
	return files
}

func (files snapshot) changesTo(after snapshot) (changes []Change) {
	both := maps.Clone(files)
	maps.Copy(both, after)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if files[name].Mode != after[name].Mode || !bytes.Equal(files[name].Data, after[name].Data) {
			changes = append(changes, Change{name, files[name], after[name]})
		}
	}
	return changes
}

func TestGitTurnsOneTreeIntoTheOther(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		before, after := drawTree(r, "before"), drawTree(r, "after")
		target := Target{Prefix: rapid.SampledFrom([]string{"", "sub dir/"}).Draw(r, "prefix"), SHA256: rapid.Bool().Draw(r, "sha256")}
		changes, modes := before.changesTo(after), Before{}
		for name, v := range before {
			if modes[name] = ""; v.Mode == Symlink {
				modes[name] = string(v.Data)
			}
		}
		if err := Check(changes, modes); err != nil {
			r.Fatal(err)
		}
		top, patch := t.TempDir(), target.Format(changes)
		dir := filepath.Join(top, target.Prefix)
		before.write(t, dir)
		git := exec.CommandContext(t.Context(), "sh", "-ec", `git init -q --template= --object-format="$0"; git apply --allow-empty`, map[bool]string{false: "sha1", true: "sha256"}[target.SHA256])
		git.Dir, git.Stdin, git.Env = top, bytes.NewReader(patch), []string{"GIT_CONFIG_NOSYSTEM=1", "PATH=" + os.Getenv("PATH")}
		out, err := git.CombinedOutput()
		if left := readTree(dir).changesTo(after); err != nil || len(left) > 0 || !utf8.Valid(patch) || bytes.IndexByte(patch, 0x1b) >= 0 {
			r.Fatalf("%v: %s\nleft: %q\n%s", err, out, left, patch)
		}
	})
}

func file(path string) Change { return Change{Path: path, New: Version{Regular, []byte("x")}} }

func link(path, target string) Change {
	return Change{Path: path, New: Version{Symlink, []byte(target)}}
}

func TestWhatTouchesGitOrClimbsOutIsRefused(t *testing.T) {
	before := Before{"out": "/etc", "plain": "", "hooks": ".git/hooks", "folder/kept": "", "near": "folder"}
	for why, cases := range map[string][][]Change{
		"touches .git": {
			{file(".git")}, {file(".git/hooks/pre-commit")}, {file("sub/.git/config")}, {file(".GIT/config")}, {file(".git. /config")}, {file("GIT~1/config")},
			{file(".g\u200cit/config")}, {file(".git::$INDEX_ALLOCATION/config")}, {file(`a\.git\config`)}, {{Path: ".git/HEAD", Old: Version{Mode: Regular}}}, {link("a/b", "../.git/hooks")},
			{link("a", "HOOKS/x")},
		},
		"climbs out": {
			{file("../x")}, {file("a/../../x")}, {file("/etc/passwd")}, {file(`..\x`)},
			{link("a", "/etc")}, {link("a", "..")}, {link("a/b", "../../x")}, {link("here", "."), link("up", "here/..")}, {link("a", "")}, {link("a", "out/passwd")},
		},
		"not a folder":      {{file("out/x")}, {file("OUT/x")}, {file("plain/x")}, {link("a", "b"), file("a/x")}, {file("A/x"), link("a", "b")}, {file("a"), file("a/x")}},
		"not a file's name": {{file("")}, {file(".")}, {file("a//b")}, {file("./a")}, {file("a/")}, {file("a\x00b")}, {file(strings.Repeat("a/", 3000) + "a")}},
		"replace a folder":  {{file("folder")}},
		"leads nowhere":     {{link("a", "b"), link("b", "a")}},
		"twice":             {{link("a", "b"), file("a")}},
	} {
		for _, changes := range cases {
			t.Run(fmt.Sprintf("%.40q", changes[0].Path), func(t *testing.T) { must.Fail(t, Check(changes, before), why) })
		}
	}
	must.Do(t, Check([]Change{
		file(".gitignore"), file(".github/x"), file("a..b"), file("x.git/y"), link("d/e", "../plain"), link("top", "."), link("far", "near/kept"),
		{Path: "out", Old: Version{Symlink, []byte("/")}}, file("out/x"),
	}, before))
}

func TestSiftKeepsWhatItCan(t *testing.T) {
	kept, faults := Sift([]Change{file("a"), link("out", "/"), file(".git/x"), link("via", "out")}, nil)
	must.Equal(t, "what is kept, and how much is not", fmt.Sprint(len(kept), kept[0].Path, len(faults)), "1a3")
}

func FuzzCheck(f *testing.F) {
	f.Add("a/b", "../c")
	f.Add(".git/x", "/")
	f.Fuzz(func(t *testing.T, name, target string) {
		if Check([]Change{link(name, target)}, nil) != nil {
			return
		}
		for _, path := range []string{name, filepath.Join(filepath.Dir(name), target)} {
			if !filepath.IsLocal(path) || strings.Contains(strings.ToLower("/"+path+"/"), "/.git/") {
				t.Fatalf("%q -> %q passed", name, target)
			}
		}
	})
}
