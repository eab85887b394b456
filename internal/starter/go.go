package starter

import (
	"cmp"
	"fmt"
	"go/version"
	"path"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
)

const (
	defaultGo = "go1.26"
	// Before strictGo, the go line was a hint that projects left behind.
	strictGo = "go1.21"
)

func (j *Job) forGo(p *project, c tools) error {
	manifest, dirs := p.read("go.mod"), []string{"."}
	j.test = []string{"go test ./..."}
	if p.has("go.work") {
		manifest, dirs = p.read("go.work"), nil
		work, err := modfile.ParseWork("go.work", []byte(manifest), nil)
		if err != nil {
			return fmt.Errorf("%w; mend it first", err)
		}
		for _, use := range work.Use {
			dirs = append(dirs, use.Path)
		}
		j.test = []string{"go test $(go list -m -f '{{.Dir}}/...')"}
	}
	series := version.Lang("go" + cmp.Or(capture(`(?m)^toolchain\s+go(\S+)`, manifest), capture(`(?m)^go\s+(\S+)`, manifest)))
	if version.Compare(series, strictGo) < 0 {
		series = defaultGo
	}
	j.Image = "golang:" + strings.TrimPrefix(series, "go")

	required, err := goRequirements(p, dirs)
	if err == nil && len(required) > 0 && !p.has("vendor/modules.txt") {
		j.fetch = []string{"go mod download"}
		j.allowGo(c, required)
	}
	return err
}

// goRequirements returns the modules that are not in the project itself.
func goRequirements(p *project, dirs []string) ([]string, error) {
	var required, own []string
	for _, dir := range dirs {
		name := path.Join(dir, "go.mod")
		text := p.read(name)
		f, err := modfile.ParseLax(name, []byte(text), nil)
		if err != nil {
			return nil, fmt.Errorf("%w; mend it first", err)
		}
		own = append(own, modfile.ModulePath([]byte(text)))
		own = append(own, captures(`(\S+)(?:\s+v\S+)?\s+=>\s+\./`, text)...)
		for _, r := range f.Require {
			required = append(required, r.Mod.Path)
		}
	}
	return slices.DeleteFunc(required, func(m string) bool { return slices.Contains(own, m) }), nil
}

func (j *Job) allowGo(c tools, required []string) {
	configured, answered := c.configured().Go()
	if !answered {
		j.unknown("the module proxy's address, because go is not installed here or did not say")
		return
	}
	standard, _ := c.unconfigured("GO", "GOENV=off").Go()

	var carried []string
	if configured.GOPROXY != standard.GOPROXY {
		for _, proxy := range configured.Proxies() {
			if address := j.carry(proxy); address != "" {
				carried = append(carried, address)
			}
		}
	}
	if carried != nil {
		j.setenv("GOPROXY", strings.Join(carried, ","))
	} else if j.allow(standard.Proxies()...); len(j.Egress) == 0 {
		j.unknown("the module proxy's address, because go is set to use none")
	}

	// The setting is "NAME[+KEY] [URL]", and the key is public.
	switch database := strings.Fields(configured.GOSUMDB); {
	case len(database) == 0:
	case database[0] == "off":
		j.setenv("GOSUMDB", "off")
	case len(database) > 1:
		if address := j.carry(database[1]); address != "" {
			j.setenv("GOSUMDB", database[0]+" "+address)
		}
	default:
		if j.allow(configured.ChecksumURL()); configured.GOSUMDB != standard.GOSUMDB {
			j.setenv("GOSUMDB", database[0])
		}
	}
	if i := slices.IndexFunc(required, func(m string) bool { return module.MatchPrefixPatterns(configured.GONOPROXY, m) }); i >= 0 {
		j.note("%s is private in your settings, and a job has no credentials to fetch it with; run `go mod vendor` and commit the result.", required[i])
	}
}
