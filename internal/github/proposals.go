package github

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	gh "github.com/google/go-github/v60/github"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/patch"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

// Proposer opens pull requests on one repository, with a token that is not the App's.
// It builds their commits through the API, so no git on the host ever handles the files.
type Proposer struct {
	repository string
	client     *gh.Client
}

// NewProposer sends nothing yet.
func NewProposer(c config.GitHub, route uplink.Route, repository, token string) (*Proposer, error) {
	transport, err := newTransport(requestTimeout, route)
	if err != nil {
		return nil, err
	}
	api, err := url.Parse(c.APIURL + "/")
	if err != nil {
		return nil, err
	}
	app := &App{Holds: &Holds{holds: map[int64]hold{}}, http: transport, api: api}
	return &Proposer{repository, app.client(token, theApp)}, nil
}

// Start is what a Proposal builds on.
type Start struct {
	commit, tree, base string
}

type object struct {
	SHA string `json:"sha"`
}

// Find only reads. The pull request is to go into base. If that is only preferred, the default branch stands in for one that the repository lacks.
func (p *Proposer) Find(ctx context.Context, commit, base string, preferred bool) (Start, error) {
	repository, err := ask[struct {
		DefaultBranch string `json:"default_branch"`
	}](ctx, p, "")
	if err != nil {
		return Start{}, p.explain(err)
	}
	found, err := ask[struct{ Tree object }](ctx, p, "/git/commits/"+commit)
	if status(err) == http.StatusNotFound {
		return Start{}, fmt.Errorf("%s lacks the commit %.12s, from which the sandbox began; push that commit first", p.repository, commit)
	} else if err != nil {
		return Start{}, p.explain(err)
	}
	if base != "" {
		_, err = ask[struct{}](ctx, p, "/git/ref/heads/"+(&url.URL{Path: base}).EscapedPath())
	}
	switch missing := status(err) == http.StatusNotFound; {
	case base == "" || missing && preferred:
		base = repository.DefaultBranch
	case missing:
		return Start{}, fmt.Errorf("%s has no branch %s; correct sandbox.pull_requests.base", p.repository, base)
	case err != nil:
		return Start{}, p.explain(err)
	}
	// A fork's commits are in the repository too. Whatever base lacks would go along, unchecked.
	compared, err := ask[struct{ Status string }](ctx, p, "/compare/"+(&url.URL{Path: base}).EscapedPath()+"..."+commit+"?per_page=1")
	if err != nil {
		return Start{}, p.explain(err)
	} else if compared.Status != "identical" && compared.Status != "behind" {
		return Start{}, fmt.Errorf("the commit %.12s, from which the sandbox began, is not on the branch %s of %s, and would bring other changes along; push it there first", commit, base, p.repository)
	}
	return Start{commit, found.Tree.SHA, base}, nil
}

// Proposal is one commit on a new branch, and its draft pull request.
type Proposal struct {
	Branch, Title, Body string
	Changes             []patch.Change
}

// Open returns the pull request's URL. It cannot move a branch that exists.
func (p *Proposer) Open(ctx context.Context, from Start, proposal Proposal) (string, error) {
	commit, err := p.commit(ctx, from, proposal)
	if err == nil {
		_, err = create[struct{}](ctx, p, "/git/refs", struct {
			Ref string `json:"ref"`
			SHA string `json:"sha"`
		}{"refs/heads/" + proposal.Branch, commit})
	}
	if err != nil {
		return "", p.explain(err)
	}
	pull, err := create[struct {
		URL string `json:"html_url"`
	}](ctx, p, "/pulls", gh.NewPullRequest{Title: &proposal.Title, Body: &proposal.Body, Head: &proposal.Branch, Base: &from.base, Draft: new(true)})
	if err != nil {
		return "", fmt.Errorf("the branch %s was made, but perhaps no pull request: %w", proposal.Branch, p.explain(err))
	}
	return pull.URL, nil
}

// treeEntry has Content, or else a SHA, which is null to delete the file.
type treeEntry struct {
	Path    string          `json:"path"`
	Mode    string          `json:"mode"`
	Type    string          `json:"type"`
	Content string          `json:"content,omitempty"`
	SHA     json.RawMessage `json:"sha,omitempty"`
}

// commit makes objects, which are named by their content and so may be sent twice.
func (p *Proposer) commit(ctx context.Context, from Start, proposal Proposal) (string, error) {
	ctx = repeatable(ctx)
	entries := make([]treeEntry, len(proposal.Changes))
	for i, c := range proposal.Changes {
		switch entries[i] = (treeEntry{Path: c.Path, Mode: c.New.Mode.String(), Type: "blob"}); {
		case c.New.Mode == 0:
			entries[i].Mode, entries[i].SHA = c.Old.Mode.String(), json.RawMessage("null")
		case len(c.New.Data) > 0 && patch.IsText(c.New.Data):
			entries[i].Content = string(c.New.Data)
		default:
			blob, err := create[object](ctx, p, "/git/blobs", struct {
				Content  []byte `json:"content"`
				Encoding string `json:"encoding"`
			}{append([]byte{}, c.New.Data...), "base64"})
			if err != nil {
				return "", err
			}
			entries[i].SHA = fmt.Appendf(nil, "%q", blob.SHA)
		}
	}
	tree, err := create[object](ctx, p, "/git/trees", struct {
		Base    string      `json:"base_tree"`
		Entries []treeEntry `json:"tree"`
	}{from.tree, entries})
	if err != nil {
		return "", err
	}
	commit, err := create[object](ctx, p, "/git/commits", struct {
		Message string   `json:"message"`
		Tree    string   `json:"tree"`
		Parents []string `json:"parents"`
	}{proposal.Title, tree.SHA, []string{from.commit}})
	return commit.SHA, err
}

func ask[Reply any](ctx context.Context, p *Proposer, path string) (reply Reply, _ error) {
	request, err := p.client.NewRequest(http.MethodGet, "repos/"+p.repository+path, nil)
	if err == nil {
		_, err = p.client.Do(repeatable(ctx), request, &reply)
	}
	return reply, err
}

func create[Reply, Body any](ctx context.Context, p *Proposer, path string, body Body) (reply Reply, _ error) {
	request, err := p.client.NewRequest(http.MethodPost, "repos/"+p.repository+path, body)
	if err == nil {
		_, err = p.client.Do(ctx, request, &reply)
	}
	return reply, err
}

func (p *Proposer) explain(err error) error {
	if code := status(err); code == http.StatusUnauthorized || code == http.StatusForbidden || code == http.StatusNotFound {
		return fmt.Errorf("%w; the token in sandbox.pull_requests.token_file needs Contents: write and Pull requests: write on %s", err, p.repository)
	}
	return err
}
