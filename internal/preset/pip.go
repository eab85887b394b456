package preset

import (
	"io"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

// pip is the simple repository API, in HTML and in JSON.
type pip struct{ base policy.Path }

const maxHTMLToken = 256 << 10

var (
	projectName  = lazy.MustCompile(`^[A-Za-z0-9][\w.-]{0,199}$`)
	separators   = lazy.MustCompile(`[-_.]+`)
	distribution = lazy.MustCompile(`^([\w.+!-]{1,250}?)\.(whl|egg|zip|tar|tgz|tbz|txz|tar\.(?:gz|bz2|xz|zst))$`)
	// authorsLink marks the anchors that old indexes copied from a package's description.
	authorsLink = lazy.MustCompile(`(?i)homepage|download|external`)
)

func (p pip) judge(r Request) (*plan, event.Reason) {
	parts, refused := below(r, p.base)
	switch {
	case refused != "":
		return nil, refused
	case strings.Join(parts, "/") == "":
		return verdict(r, &plan{})
	case len(parts) > 2 || !projectName().MatchString(parts[0]):
		return verdict(r, nil)
	}
	project := normalProject(parts[0])
	if len(parts) == 1 || parts[1] == "" {
		return verdict(r, &plan{index: readProject(project), loose: len(parts) == 1})
	}
	// An index that is a plain directory has its files beside its page.
	file, metadata := strings.CutSuffix(parts[1], metadataSuffix)
	switch version := distributionVersion(project, file); {
	case version == "":
		return verdict(r, nil)
	case metadata:
		return verdict(r, &plan{})
	default:
		return verdict(r, &plan{release: release{project, version}})
	}
}

func normalProject(name string) string {
	return strings.ToLower(separators().ReplaceAllString(name, "-"))
}

// distributionVersion returns the version in a file's name, or "" if it is no distribution of the project.
func distributionVersion(project, file string) string {
	m := distribution().FindStringSubmatch(file)
	if m == nil {
		return ""
	}
	for i, r := range m[1] {
		if r != '-' || i < len(project) || normalProject(m[1][:i]) != project {
			continue
		}
		version := m[1][i+1:]
		if m[2] == "whl" || m[2] == "egg" {
			version, _, _ = strings.Cut(version, "-")
		}
		if digits := strings.TrimPrefix(version, "v"); digits != "" && digits[0] >= '0' && digits[0] <= '9' {
			return version
		}
	}
	return ""
}

// A fileFinder reports the files on a project's page.
type fileFinder func(base *url.URL, reference string, metadata bool)

func readProject(project string) indexReader {
	return func(c *call, contentType string, document io.Reader) {
		found := func(base *url.URL, reference string, metadata bool) {
			if to, ok := resolve(base, reference); ok {
				if version := distributionVersion(project, to.fileName()); version != "" {
					c.file(to, link{release: release{project, version}, metadata: metadata})
				}
			}
		}
		if mediaType, _, _ := strings.Cut(strings.ToLower(contentType), ";"); strings.HasSuffix(strings.TrimSpace(mediaType), "json") {
			readProjectJSON(c.to.url(), document, found)
		} else {
			readProjectHTML(c.to.url(), document, found)
		}
	}
}

func readProjectJSON(base *url.URL, document io.Reader, found fileFinder) {
	reference, metadata := "", false
	walkJSON(document, 3, func(path []string, t jsontext.Token) {
		switch kind := t.Kind(); {
		case kind == '}' && isPath(path, "files", element):
			found(base, reference, metadata)
			reference, metadata = "", false
		case kind == '"' && isPath(path, "files", element, "url"):
			reference = t.String()
		case (kind == 't' || kind == '{') && isPath(path, "files", element, "*") && offersMetadata(path[2]):
			metadata = true
		}
	})
}

func offersMetadata(name string) bool {
	name = strings.TrimPrefix(name, "data-")
	return name == "core-metadata" || name == "dist-info-metadata"
}

func readProjectHTML(base *url.URL, document io.Reader, found fileFinder) {
	z := html.NewTokenizer(document)
	z.SetMaxBuf(maxHTMLToken)
	based := false
	for kind := z.Next(); kind != html.ErrorToken; kind = z.Next() {
		if kind != html.StartTagToken && kind != html.SelfClosingTagToken {
			continue
		}
		tag := z.Token()
		reference, metadata, authors := "", false, false
		for _, a := range tag.Attr {
			switch {
			case a.Key == "href":
				reference = a.Val
			case a.Key == "rel":
				authors = authorsLink().MatchString(a.Val)
			case offersMetadata(a.Key):
				metadata = metadata || a.Val != "false"
			}
		}
		if tag.DataAtom == atom.A && !authors {
			found(base, reference, metadata)
		} else if tag.DataAtom == atom.Base && !based && reference != "" {
			u, err := base.Parse(reference)
			if err != nil || len(reference) > maxURL {
				return
			}
			base, based = u, true
		}
	}
}
