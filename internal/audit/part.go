package audit

import (
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

const (
	// cutMark ends what was too long to record whole.
	cutMark   = "…"
	partDoubt = "a part of it was fetched, which names no version"
)

// partPaths find a name in the requests that bring a package's content with no event for it: an image's layers,
// the archives of a source package, and a repository's large files. What the other presets let by without one is metadata.
var partPaths = map[preset.Kind]*regexp.Regexp{
	preset.Containers: regexp.MustCompile(`/v2/(.+)/blobs/sha\d+:[0-9a-f]+$`),
	preset.Apt:        regexp.MustCompile(`/([^/_]+)_[^/_]+\.(?:tar|diff)(?:\.\w+)?$`),
	preset.Git:        regexp.MustCompile(`^(.+?)(?:\.git)?/info/lfs/objects/batch$`),
}

func isCut(s string) bool { return strings.HasSuffix(s, cutMark) }

// partOf returns the package that a request asks for a part of, "" for none, or cutMark if that cannot be told.
func partOf(r event.Request) string {
	kind := preset.Kind(r.Preset)
	// A link comes from an earlier request, which says what it is for.
	if partPaths[kind] == nil || r.Link || r.Method == http.MethodHead {
		return ""
	}
	path, err := url.PathUnescape(r.Path)
	if err != nil || isCut(path) {
		return cutMark
	}
	switch m := partPaths[kind].FindStringSubmatch(path); {
	case m == nil:
		return ""
	case kind != preset.Git:
		return m[1]
	case r.Port == 80 || r.Port == 443:
		return r.Host + m[1]
	default:
		return r.Host + ":" + strconv.Itoa(int(r.Port)) + m[1]
	}
}
