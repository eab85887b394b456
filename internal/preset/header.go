package preset

import (
	"net/http"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/firebreak-ci/firebreak/internal/lazy"
)

var (
	mediaTypes = []string{
		"*/*", "application/json", "application/octet-stream", "text/html", "text/plain", "text/*",
		"application/vnd.npm.install-v1+json",
		"application/vnd.pypi.simple.v1+json", "application/vnd.pypi.simple.v1+html",
		"application/vnd.pypi.simple.latest+json", "application/vnd.pypi.simple.latest+html",
		"application/x-git-upload-pack-result", lfsType,
		string(types.OCIManifestSchema1), string(types.OCIImageIndex), "application/vnd.oci.artifact.manifest.v1+json",
		string(types.DockerManifestSchema1), string(types.DockerManifestSchema1Signed),
		string(types.DockerManifestSchema2), string(types.DockerManifestList),
	}
	encodings  = []string{"identity", "gzip", "deflate", "br", "zstd"}
	directives = []string{"no-cache", "max-age=0"}

	weight      = lazy.MustCompile(`^q=(0(\.\d{1,3})?|1(\.0{1,3})?)$`)
	byteRange   = lazy.MustCompile(`^bytes=(\d{1,13}-\d{0,13}|-\d{1,13})$`)
	gitProtocol = lazy.MustCompile(`^version=[012]$`)
)

// outgoingHeader builds a header from the choices that the guest's makes. It copies no text that the guest made up.
// With whole, the reply will be read for links, so it must not be a part, or "not modified".
func outgoingHeader(kind Kind, guest http.Header, whole bool) http.Header {
	h := http.Header{"User-Agent": {"firebreak"}}
	if kind == Git {
		// Some servers speak the smart protocol only to an agent with this prefix.
		h.Set("User-Agent", "git/2.0 (firebreak)")
		if v := guest.Get("Git-Protocol"); gitProtocol().MatchString(v) {
			h.Set("Git-Protocol", v)
		}
	}
	copyKnown(h, guest, "Accept", mediaTypes)
	copyKnown(h, guest, "Cache-Control", directives)
	if whole {
		return h
	}
	copyKnown(h, guest, "Accept-Encoding", encodings)
	// An entity tag is free text. Without it, what depends on it goes too, and the server sends the whole file.
	if guest.Get("If-None-Match") == "" {
		copyDate(h, guest, "If-Modified-Since")
	}
	if v := guest.Get("Range"); byteRange().MatchString(v) && (guest.Get("If-Range") == "" || copyDate(h, guest, "If-Range")) {
		h.Set("Range", v)
	}
	return h
}

// copyKnown copies the known items of a list, once each, with their weights.
func copyKnown(to, from http.Header, name string, known []string) {
	var seen, items []string
	for _, line := range from.Values(name) {
		for item := range strings.SplitSeq(line, ",") {
			value, parameter, _ := strings.Cut(item, ";")
			value = strings.ToLower(strings.TrimSpace(value))
			if !slices.Contains(known, value) || slices.Contains(seen, value) {
				continue
			}
			seen = append(seen, value)
			if parameter = strings.TrimSpace(parameter); weight().MatchString(parameter) {
				value += ";" + parameter
			}
			items = append(items, value)
		}
	}
	if len(items) > 0 {
		to.Set(name, strings.Join(items, ", "))
	}
}

func copyDate(to, from http.Header, name string) bool {
	t, err := http.ParseTime(from.Get(name))
	if err == nil {
		to.Set(name, t.UTC().Format(http.TimeFormat))
	}
	return err == nil
}
