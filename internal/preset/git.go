package preset

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

// git is the fetch side of smart HTTP, for one repository.
type git struct {
	name string
	// bases are its path without ".git" and with it.
	bases [2]policy.Path
}

const (
	uploadPack  = "git-upload-pack"
	receivePack = "git-receive-pack"
	// maxFetchRequest has room for 80,000 wants and haves.
	maxFetchRequest = 4 << 20
)

func newGit(a Address) git {
	a.path = strings.TrimSuffix(a.path, ".git")
	suffixed, _ := policy.ParsePath(a.path + ".git/")
	return git{a.URL().Host + a.URL().Path, [2]policy.Path{a.Base(), suffixed}}
}

func (g git) judge(r Request) (*plan, event.Reason) {
	path, err := policy.ParsePath(r.Path)
	if err != nil {
		return nil, event.ReasonAmbiguousPath
	}
	parts, ok := path.Below(g.bases[0])
	if !ok {
		parts, ok = path.Below(g.bases[1])
	}
	switch rest := strings.Join(parts, "/"); {
	case !ok:
		return nil, event.ReasonNotDownload
	case r.reads() && rest == "info/refs" && r.Query == "service="+uploadPack:
		return &plan{to: target{r.Origin, r.Path, r.Query}}, event.ReasonRule
	case r.Method == http.MethodPost && rest == uploadPack:
		return verdict(r, &plan{exchange: g.fetch})
	case r.Method == http.MethodPost && rest == "info/lfs/objects/batch":
		return verdict(r, &plan{exchange: lfsBatch})
	case !r.reads() || rest == receivePack || strings.Contains(r.Query, receivePack):
		return nil, event.ReasonReadOnly
	}
	return nil, event.ReasonNotDownload
}

func (g git) fetch(ctx context.Context, c *call, out Outgoing, send Sender) (*http.Response, error) {
	if err := c.set.bodies.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.set.bodies.Release(1)
	body, err := requestBody(c.guest, maxFetchRequest)
	if err != nil {
		return nil, err
	}
	body, want, ok := checkedFetch(body)
	if !ok {
		return nil, Refusal{event.ReasonNotDownload}
	}
	if want != nil {
		out.Package = c.event(release{g.name, *want})
	}
	out.setBody("application/x-git-upload-pack-request", body)
	return send(ctx, out)
}

// requestBody returns the guest's body, decoded. The limit holds both before and after that.
func requestBody(r Request, limit int64) ([]byte, error) {
	if r.Body == nil {
		return nil, Refusal{event.ReasonNotDownload}
	}
	plain, err := decoded(io.LimitReader(r.Body, limit+1), r.Header.Get("Content-Encoding"))
	if err != nil {
		return nil, Refusal{event.ReasonNotDownload}
	}
	body, err := readAll(plain, limit)
	if err != nil {
		return nil, Refusal{event.ReasonNotDownload}
	}
	return body, nil
}
