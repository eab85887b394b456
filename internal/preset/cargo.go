package preset

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/lazy"
)

// cargo is the sparse index. A crate's URL is a link: config.json's template, filled in from a line of the index.
type cargo struct {
	address  Address
	template atomic.Pointer[string]
}

const cargoConfig = "config.json"

var (
	crateName     = lazy.MustCompile(`^\w[\w-]{0,63}$`)
	crateVersion  = lazy.MustCompile(`^\d[0-9A-Za-z.+-]{0,127}$`)
	crateChecksum = lazy.MustCompile(`^[0-9a-fA-F]{0,64}$`)
	cargoMarker   = lazy.MustCompile(`\{(crate|version|prefix|lowerprefix|sha256-checksum)\}`)
)

func (g *cargo) judge(r Request) (*plan, event.Reason) {
	parts, refused := below(r, g.address.Base())
	if refused != "" {
		return nil, refused
	}
	path := strings.Join(parts, "/")
	switch name := path[strings.LastIndexByte(path, '/')+1:]; {
	case path == cargoConfig:
		return verdict(r, &plan{index: g.readConfig})
	case crateName().MatchString(name) && path == strings.ToLower(cratePrefix(name)+"/"+name):
		return verdict(r, &plan{index: g.readCrate(name), exchange: g.configFirst})
	}
	return verdict(r, nil)
}

func cratePrefix(name string) string {
	switch len(name) {
	case 1:
		return "1"
	case 2:
		return "2"
	case 3:
		return "3/" + name[:1]
	default:
		return name[:2] + "/" + name[2:4]
	}
}

func (g *cargo) readConfig(_ *call, _ string, document io.Reader) {
	walkJSON(document, 1, func(path []string, t jsontext.Token) {
		if t.Kind() == '"' && isPath(path, "dl") {
			template := t.String()
			if !cargoMarker().MatchString(template) {
				template += "/{crate}/{version}/download"
			}
			g.template.Store(&template)
		}
	})
}

// configFirst fetches config.json for a client that had it in its cache.
func (g *cargo) configFirst(ctx context.Context, c *call, out Outgoing, send Sender) (*http.Response, error) {
	if g.template.Load() == nil {
		reply, err := send(ctx, c.ask(target{g.address.Origin, g.address.path + "/" + cargoConfig, ""}))
		if err != nil {
			return nil, err
		}
		if document, err := decoded(reply.Body, reply.Header.Get("Content-Encoding")); err == nil && reply.StatusCode == http.StatusOK {
			g.readConfig(c, "", io.LimitReader(document, maxSmallReply))
		}
		reply.Body.Close()
	}
	return send(ctx, out)
}

// crate is one line of the index.
type crate struct{ name, version, checksum string }

func (g *cargo) readCrate(name string) indexReader {
	return func(c *call, _ string, document io.Reader) {
		var line crate
		walkJSON(document, 1, func(path []string, t jsontext.Token) {
			switch {
			case t.Kind() == '}' && len(path) == 0:
				if to, ok := g.download(line); ok && strings.EqualFold(line.name, name) {
					c.file(to, link{release: release{line.name, line.version}})
				}
				line = crate{}
			case t.Kind() != '"':
			case isPath(path, "name"):
				line.name = t.String()
			case isPath(path, "vers"):
				line.version = t.String()
			case isPath(path, "cksum"):
				line.checksum = t.String()
			}
		})
	}
}

func (g *cargo) download(c crate) (target, bool) {
	template := g.template.Load()
	if template == nil || !crateName().MatchString(c.name) || !crateVersion().MatchString(c.version) || !crateChecksum().MatchString(c.checksum) {
		return target{}, false
	}
	prefix := cratePrefix(c.name)
	values := map[string]string{
		"{crate}": c.name, "{version}": c.version, "{prefix}": prefix, "{lowerprefix}": strings.ToLower(prefix), "{sha256-checksum}": c.checksum,
	}
	return resolve(g.address.URL(), cargoMarker().ReplaceAllStringFunc(*template, func(marker string) string { return values[marker] }))
}
