package jobs

import (
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestA19CredentialsFollowTrustAndNothingThatAForkSays(t *testing.T) {
	const route = "secret_file: s, host: api.example.test, methods: [GET], paths: [/**], repositories: "
	r := newRig(t, fmt.Sprintf("approval: forks\ncredentials: {usual: {%s[acme/app]}, deploy: {%[1]s[acme/*], trust: default-branch}, "+
		"open: {%[1]s[acme/app], trust: any}, others: {%[1]s[acme/lib], trust: any}}", route))
	expect := func(what, want string) {
		t.Helper()
		r.settle()
		specs := r.machines.specs()
		must.Equal(t, what, fmt.Sprint(specs[len(specs)-1].Work.Steps[0].Run, specs[len(specs)-1].Credentials), what+want)
	}
	push := func(what, ref string, sender fakegithub.User) {
		before := r.base
		r.commit(ref, job(what))
		r.send("push", r.repo.PushPayload(ref, before, sender))
	}

	fork := r.open(1, "an approved fork")
	r.settle()
	r.press("requested_action", r.check(fork.HeadSHA, gateName), maintainer)
	expect("an approved fork", "[open]")
	push("a bot's branch", "refs/heads/bump", stranger)
	expect("a bot's branch", "[open]")
	push("a maintainer's branch", "refs/heads/topic", maintainer)
	expect("a maintainer's branch", "[usual open]")
	push("a tag with the default branch's name", "refs/tags/main", maintainer)
	expect("a tag with the default branch's name", "[usual open]")
	push("the default branch", "refs/heads/main", maintainer)
	expect("the default branch", "[usual deploy open]")

	push("a fast-forward", "refs/heads/next", maintainer)
	expect("a fast-forward", "[usual open]")
	must.Get(r.repo.Git("update-ref", "refs/heads/main", "refs/heads/next"))
	r.send("push", r.repo.PushPayload("refs/heads/main", r.base, maintainer))
	expect("a fast-forward", "[usual deploy open]")
}
