package recipe

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

const sample = `name: library/tools:3
base: default:actions
packages: [g++, "libpq-dev  postgresql=17+278", libc6:i386, golang/trixie-backports]
env: {VERSION: 1.10}
egress:
  allow: [files.example.test]
memory: 4GiB
commands:
  - true
  - |
    cd /opt
    make install
`

func describe(r *Recipe) string {
	return fmt.Sprintf("%s on %s: %q %q %v %s; %d %s %s %s", r.Name, r.Rights.Image, r.Packages, r.Commands, r.Env, r.Rights.Summary(),
		r.Rights.CPUs, r.Rights.Memory, r.Rights.Disk, r.Rights.Timeout)
}

func TestRecipeAsPeopleSaveIt(t *testing.T) {
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + sample)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, file := range []string{sample, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"), string(wide)} {
		must.Equal(t, "recipe", describe(must.Get(Parse("r.yml", []byte(file)))),
			`tools:3 on default:actions: ["g++" "libpq-dev" "postgresql=17+278" "libc6:i386" "golang/trixie-backports"] ["true" "cd /opt\nmake install\n"] `+
				`map[VERSION:1.10] {preset: apt}, files.example.test; 2 4GiB 8GiB 1h0m0s`)
	}
	must.Equal(t, "the least", describe(must.Get(Parse("r.yml", []byte("name: a\ncommands: make")))), `a on default: [] ["make"] map[] none; 2 2GiB 8GiB 1h0m0s`)
}

func TestWarningsAboutRulesAreKept(t *testing.T) {
	r := must.Get(Parse("r.yml", []byte("name: a\ncommands: make\negress: {allow: ['*']}")))
	must.Contain(t, fmt.Sprint(r.Warnings), "r.yml:3:18: this allows every public host")
}

func TestMistakes(t *testing.T) {
	const named = "name: a\n"
	for file, want := range map[string]string{
		"":                                        "r.yml:1:1: the image has no name",
		named:                                     "the recipe changes nothing",
		"name: default:actions\ncommands: [x]":    "r.yml:1:7: name: default:actions is the image that",
		"name: Tools\ncommands: [x]":              "not an image's name",
		"name:\ncommands: [x]":                    "not an image's name",
		named + "base: library/a:latest":          "would replace its own base",
		named + "base: ./a.tar":                   "r.yml:2:7: base:",
		named + "from: b":                         `"from" is called "base"`,
		named + "pakages: [b]":                    `did you mean "packages"`,
		named + "packages: [ok, -oDebug=1]":       `r.yml:2:16: an item of packages: "-oDebug=1" is not a Debian package`,
		named + "packages: ['jq; reboot']":        `"jq;" is not a Debian package`,
		named + "packages: [sudo-]":               "not a Debian package",
		named + "packages: [sudo=1-]":             "not a Debian package",
		named + "packages: [./a.deb]":             "not a Debian package",
		named + "packages: ['lib*']":              "not a Debian package",
		named + "packages: ['']":                  "names no package",
		named + "commands: [{run: make}]":         `with no "run:" before it`,
		named + "commands:\n- echo a: b":          "put it in quotes",
		named + "commands:\n- ! grep x y":         "leading !",
		named + "commands:\n-\n":                  "is no command",
		named + "env: {PATH: '/opt/bin:$PATH'}":   "write the whole PATH",
		named + "env: {a-b: c}":                   "not a variable's name",
		named + "egress: [a.example.test]":        `egress holds "allow:"`,
		named + "memory: 1MiB":                    "at least",
		named + strings.Repeat("#", int(maxSize)): "a recipe may hold 256KiB",
	} {
		_, err := Parse("r.yml", []byte(file))
		must.Fail(t, err, want)
	}
}

func TestEnvIsAddedToTheBases(t *testing.T) {
	r := Recipe{Env: map[string]string{"B": "new", "A": ""}}
	must.Equal(t, "env", fmt.Sprint(r.imageEnv([]string{"PATH=/bin", "B=old", "BB=a=b"})), "[PATH=/bin BB=a=b A= B=new]")
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{sample, "name: a\npackages: aa bb", "x-a: &a {name: a}\n<<: *a\nenv: {PATH: a}", "[", ""} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := Parse("r.yml", data)
		if err != nil {
			must.Equal(t, "has a place", errors.As(err, new(yamlfile.Problems)), true)
			return
		}
		must.Equal(t, "the name", must.Get(images.ImportName(r.Name)), r.Name)
		must.Do(t, images.CheckName(r.Rights.Image))
		for _, name := range r.Packages {
			if strings.ContainsAny(name[:1], "-./~?") || strings.HasSuffix(name, "-") || strings.ContainsAny(name, " \n*;$'\"") {
				t.Errorf("apt would not take %q for one package", name)
			}
		}
	})
}
