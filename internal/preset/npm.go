package preset

import (
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

// npm is the part of the registry's API that installs use.
type npm struct{ base policy.Path }

const (
	npmName    = `(?:@[\w.~-]{1,100}/[\w.~-]{1,114}|\w[\w.~!*'()-]{0,213}|-[\w.~-]{1,213})`
	npmVersion = `\d[0-9A-Za-z.+-]{0,127}`
)

var (
	npmPackage   = lazy.MustCompile(`^(` + npmName + `)(?:/(.+))?$`)
	npmTag       = lazy.MustCompile(`^\w[\w.+-]{0,127}$`)
	npmIsVersion = lazy.MustCompile(`^` + npmVersion + `$`)
	npmService   = lazy.MustCompile(`^-/(ping|npm/v1/keys|package/` + npmName + `/dist-tags|npm/v1/attestations/` + npmName + `@` + npmVersion + `)$`)
	// npmDownload is where some hosted registries keep tarballs, and so what their lock files hold.
	npmDownload = lazy.MustCompile(`^download/(` + npmName + `)/(` + npmVersion + `)/[0-9a-f]{40,64}$`)
	npmAccount  = lazy.MustCompile(`^-/(whoami|user|org|team|v1/(login|done)|npm/v1/(user|tokens|hooks?))(/|$)`)
)

func (n npm) judge(r Request) (*plan, event.Reason) {
	parts, refused := below(r, n.base)
	if refused != "" {
		return nil, refused
	}
	rest := strings.Join(parts, "/")
	if npmAccount().MatchString(rest) || (r.Query == "write=true" && npmPlan(rest) != nil) {
		return nil, event.ReasonReadOnly
	}
	return verdict(r, npmPlan(rest))
}

func npmPlan(path string) *plan {
	if npmService().MatchString(path) {
		return &plan{}
	} else if m := npmDownload().FindStringSubmatch(path); m != nil {
		return &plan{release: release{m[1], m[2]}}
	}
	m := npmPackage().FindStringSubmatch(path)
	if m == nil {
		return nil
	}
	name, rest := m[1], m[2]
	if rest == "" {
		return &plan{index: readPackument(name)}
	} else if npmTag().MatchString(rest) {
		return &plan{index: readManifest(name), loose: true}
	}
	// Some mirrors repeat the scope in the file's name.
	for _, stem := range []string{name[strings.IndexByte(name, '/')+1:], name} {
		file, named := strings.CutPrefix(rest, "-/"+stem+"-")
		if version, ok := strings.CutSuffix(file, ".tgz"); named && ok && npmIsVersion().MatchString(version) {
			return &plan{release: release{name, version}}
		}
	}
	return nil
}

// readPackument reads the document of all a package's versions.
func readPackument(name string) indexReader {
	return func(c *call, _ string, document io.Reader) {
		walkJSON(document, 4, func(path []string, t jsontext.Token) {
			if t.Kind() == '"' && isPath(path, "versions", "*", "dist", "tarball") {
				c.tarball(t.String(), release{name, path[1]})
			}
		})
	}
}

// readManifest reads the document of one version.
func readManifest(name string) indexReader {
	return func(c *call, _ string, document io.Reader) {
		var tarball, version string
		walkJSON(document, 2, func(path []string, t jsontext.Token) {
			switch {
			case t.Kind() != '"':
			case isPath(path, "dist", "tarball"):
				tarball = t.String()
			case isPath(path, "version"):
				version = t.String()
			}
		})
		c.tarball(tarball, release{name, version})
	}
}

func (c *call) tarball(reference string, r release) {
	if to, ok := resolve(c.to.url(), reference); ok && npmIsVersion().MatchString(r.version) {
		c.file(to, link{release: r})
	}
}
