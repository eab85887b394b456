package preset

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

// containers is the pull side of the distribution API.
type containers struct {
	roots  []apiRoot
	tokens tokens
}

// apiRoot is a path that ends in /v2, and what the names of the repositories there must start with.
type apiRoot struct {
	path      policy.Path
	namespace string
}

const (
	imagePart = `[a-z0-9]+(?:(?:\.|_|__|-+)[a-z0-9]+)*`
	imageTag  = `\w[\w.-]{0,127}`
	digest    = `(?:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})`
)

var (
	imagePath = lazy.MustCompile(`^(` + imagePart + `(?:/` + imagePart + `)*)/` +
		`(manifests/(` + imageTag + `|` + digest + `)|blobs/` + digest + `|referrers/` + digest + `|tags/list)$`)
	tagsQuery      = map[string]*regexp.Regexp{"n": regexp.MustCompile(`^\d{1,6}$`), "last": regexp.MustCompile(`^` + imageTag + `$`)}
	referrersQuery = map[string]*regexp.Regexp{"artifactType": regexp.MustCompile(`^[a-z]{1,16}/[\w.+-]{1,100}$`)}
	nextPage       = lazy.MustCompile(`<([^>]+)>\s*;\s*rel="?next\b`)
)

// newContainers reads an address's path in both ways that clients do: as what comes before /v2, and as a namespace after it.
func newContainers(a Address) *containers {
	root := func(prefix, namespace string) apiRoot {
		path, _ := policy.ParsePath(prefix + "/v2/")
		return apiRoot{path, namespace}
	}
	prefix, namespace, explicit := strings.Cut(a.path+"/", "/v2/")
	switch {
	case explicit:
		return &containers{roots: []apiRoot{root(prefix, namespace)}}
	case a.path == "":
		return &containers{roots: []apiRoot{root("", "")}}
	default:
		return &containers{roots: []apiRoot{root(a.path, ""), root("", a.path[1:]+"/")}}
	}
}

func (d *containers) judge(r Request) (p *plan, reason event.Reason) {
	for _, root := range d.roots {
		if p, reason = d.judgeAt(root, r); reason != event.ReasonNotDownload {
			break
		}
	}
	return p, reason
}

func (d *containers) judgeAt(root apiRoot, r Request) (*plan, event.Reason) {
	parts, refused := below(r, root.path)
	if refused != "" {
		return nil, refused
	}
	path := strings.Join(parts, "/")
	if path == "" {
		return verdict(r, &plan{exchange: ping})
	}
	m := imagePath().FindStringSubmatch(path)
	if m == nil && strings.Contains(path, "/blobs/uploads/") {
		return nil, event.ReasonReadOnly
	} else if m == nil || len(m[1]) > maxName || !strings.HasPrefix(m[1]+"/", root.namespace) {
		return nil, event.ReasonNotDownload
	}
	p := &plan{exchange: d.pull(m[1])}
	var known map[string]*regexp.Regexp
	switch kind, _, _ := strings.Cut(m[2], "/"); kind {
	case "manifests":
		p.release = release{m[1], m[3]}
	case "tags":
		known = tagsQuery
	case "referrers":
		known = referrersQuery
	}
	query, ok := checkedQuery(r.Query, known)
	if !ok {
		return nil, event.ReasonNotDownload
	}
	p.to = target{r.Origin, r.Path, query}
	return p, event.ReasonRule
}

func checkedQuery(raw string, known map[string]*regexp.Regexp) (string, bool) {
	values, err := url.ParseQuery(raw)
	// containerd tells a mirror which registry it stands in for. That is a name of the job's choosing, which the mirror might dial.
	values.Del("ns")
	for name, v := range values {
		if known[name] == nil || len(v) != 1 || !known[name].MatchString(v[0]) {
			return "", false
		}
	}
	return values.Encode(), err == nil
}

// ping tells the guest that it need not log in.
func ping(ctx context.Context, _ *call, out Outgoing, send Sender) (*http.Response, error) {
	reply, err := send(ctx, out)
	if err == nil && reply.StatusCode == http.StatusUnauthorized {
		reply.StatusCode, reply.Status = http.StatusOK, "200 OK"
		reply.Header = http.Header{"Content-Type": {"application/json"}, "Docker-Distribution-Api-Version": {"registry/2.0"}}
		replaceBody(reply, []byte("{}"))
	}
	return reply, err
}

// pull sends a request about a repository, and meets the registry's challenge if there is one.
func (d *containers) pull(repository string) exchange {
	return func(ctx context.Context, c *call, out Outgoing, send Sender) (*http.Response, error) {
		reply, err := send(ctx, withToken(out, d.tokens.get(repository)))
		if err != nil {
			return nil, err
		}
		if realm, ok := tokenURL(c.to, reply, repository); ok {
			reply.Body.Close()
			ask := c.ask(realm)
			ask.TokenFor = c.to.Origin
			token, err := fetchToken(ctx, ask, send)
			if err != nil {
				return nil, err
			} else if token == "" {
				return denied(), nil
			}
			d.tokens.put(repository, token)
			if reply, err = send(ctx, withToken(out, token)); err != nil {
				return nil, err
			}
		}
		// A list's next page may be marked in any way that the registry likes.
		if m := nextPage().FindStringSubmatch(reply.Header.Get("Link")); m != nil && reply.StatusCode == http.StatusOK {
			if to, ok := resolve(c.to.url(), m[1]); ok && to.Origin == c.to.Origin && unescape(to.path) == unescape(c.to.path) {
				c.file(to, link{more: &more{exchange: d.pull(repository)}})
			}
		}
		return reply, nil
	}
}

// denied stands in for the token server's own refusal, which might quote what it was sent.
func denied() *http.Response {
	reply := &http.Response{StatusCode: http.StatusForbidden, Status: "403 Forbidden", Header: http.Header{"Content-Type": {"application/json"}}, Body: http.NoBody}
	replaceBody(reply, []byte(`{"errors":[{"code":"DENIED","message":"the registry gave Firebreak no token to pull this repository; `+
		`if it is private, the operator can bind a credential to the registry's token URL, with token_for"}]}`))
	return reply
}
