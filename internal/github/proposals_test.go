package github

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/patch"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

func TestAProposalBecomesOneCommitOnANewBranch(t *testing.T) {
	hub := must.Get(fakegithub.Start(t.TempDir()))
	defer hub.Close()
	repo := must.Get(hub.AddRepository("acme/app"))
	commit := must.Get(repo.Commit("refs/heads/main", "", fakegithub.Files{"kept": "a", "gone": "b"}))
	must.Get(repo.Git("branch", "release/1", commit))
	with := func(token string) *Proposer {
		return must.Get(NewProposer(config.GitHub{APIURL: hub.URL + "/api/v3"}, uplink.Route{}, "acme/app", token))
	}
	p, ctx := with(repo.PersonalToken()), t.Context()

	must.Equal(t, "in place of a branch that was never pushed", must.Get(p.Find(ctx, commit, "local", true)).base, "main")
	_, err := p.Find(ctx, commit, "local", false)
	must.Fail(t, err, "has no branch local")
	_, err = p.Find(ctx, strings.Repeat("1", 40), "", true)
	must.Fail(t, err, "push that commit first")

	_, err = p.Find(ctx, must.Get(repo.Push(1, commit, fakegithub.Files{"a fork's": "c"})).HeadSHA, "local", true)
	must.Fail(t, err, "is not on the branch main")

	must.Get(repo.Commit("refs/heads/release/1", commit, fakegithub.Files{"later": "c"}))
	start := must.Get(p.Find(ctx, commit, "release/1", true))
	proposal := Proposal{Branch: "sandbox/1", Title: "Title", Body: "Body", Changes: []patch.Change{
		{Path: "gone", Old: patch.Version{Mode: patch.Regular}}, {Path: "a/run", New: patch.Version{Mode: patch.Executable, Data: []byte("text")}},
		{Path: "binary", New: patch.Version{Mode: patch.Regular, Data: []byte{0xff, 0}}}, {Path: "empty", New: patch.Version{Mode: patch.Regular}},
		{Path: "link", New: patch.Version{Mode: patch.Symlink, Data: []byte("kept")}},
	}}
	must.Equal(t, "the URL", must.Get(p.Open(ctx, start, proposal)), hub.URL+"/acme/app/pull/1")
	must.Equal(t, "the files", must.Get(repo.Git("ls-tree", "-r", "--format=%(objectmode) %(objectsize) %(path)", "sandbox/1")),
		"100755 4 a/run\n100644 2 binary\n100644 0 empty\n100644 1 kept\n120000 4 link")
	must.Equal(t, "what GitHub objected to", fmt.Sprint(hub.Violations()), "[]")

	proposal.Branch = "main"
	_, err = p.Open(ctx, start, proposal)
	must.Fail(t, err, "already exists")
	proposal.Branch = "sandbox/2"
	hub.SetFault(func(r *http.Request) fakegithub.Fault {
		return fakegithub.Fault{LoseReply: strings.HasSuffix(r.URL.Path, "/pulls")}
	})
	_, err = p.Open(ctx, start, proposal)
	must.Fail(t, err, "the branch sandbox/2 was made")
	must.Equal(t, "none is opened twice", fmt.Sprint(repo.Proposed()), "[{Title Body sandbox/1 release/1 true} {Title Body sandbox/2 release/1 true}]")

	_, err = with("revoked").Find(ctx, commit, "", true)
	must.Fail(t, err, "needs Contents: write")
}
