package preset

import (
	"path"
	"strings"

	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

// goProxy is the module proxy protocol, and the checksum database's: behind a proxy, or at an address of its own.
// A toolchain is a module like any other.
type goProxy struct{ base policy.Path }

var tile = lazy.MustCompile(`^tile/\d{1,2}/(\d{1,2}|data)/(x\d{3}/){0,6}\d{3}(\.p/\d{1,4})?$`)

func (g goProxy) judge(r Request) (*plan, event.Reason) {
	parts, refused := below(r, g.base)
	if refused != "" {
		return nil, refused
	}
	rest := strings.Join(parts, "/")
	if len(parts) > 2 && parts[0] == "sumdb" {
		_, err := policy.ParseHost(parts[1])
		if rest = strings.Join(parts[2:], "/"); err == nil && (rest == "supported" || isChecksumPath(rest)) {
			return verdict(r, &plan{})
		}
		return verdict(r, nil)
	}
	if isChecksumPath(rest) {
		return verdict(r, &plan{loose: rest == "latest"})
	}
	return verdict(r, modulePlan(rest))
}

func isChecksumPath(s string) bool {
	if lookup, ok := strings.CutPrefix(s, "lookup/"); ok {
		name, version, _ := strings.Cut(lookup, "@")
		return modulePath(name) != "" && semver.IsValid(moduleVersion(version))
	}
	return s == "latest" || tile().MatchString(s)
}

func modulePlan(s string) *plan {
	escaped, file, _ := strings.Cut(s, "/@")
	name := modulePath(escaped)
	if name == "" {
		return nil
	} else if file == "latest" || file == "v/list" {
		return &plan{}
	}
	file, ok := strings.CutPrefix(file, "v/")
	extension := path.Ext(file)
	switch version := moduleVersion(strings.TrimSuffix(file, extension)); {
	case !ok || version == "":
		return nil
	case extension == ".info": // may also ask about a branch or a commit
		return &plan{}
	case extension == ".mod" && semver.IsValid(version):
		return &plan{}
	case extension == ".zip" && semver.IsValid(version):
		return &plan{release: release{name, version}}
	}
	return nil
}

// modulePath undoes the encoding of capitals. It returns "" for what is no module's path.
func modulePath(escaped string) string {
	name, err := module.UnescapePath(escaped)
	if err != nil || len(name) > maxName {
		return ""
	}
	return name
}

func moduleVersion(escaped string) string {
	version, err := module.UnescapeVersion(escaped)
	if err != nil || len(version) > maxVersion {
		return ""
	}
	return version
}
