package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const gitPinned = "resolve: {git.test: 127.0.0.1}"

// bench is one VM that many checkouts take turns in.
type bench struct {
	*machine.Machine
	t *testing.T
}

func (s *site) bench(image string) bench {
	m, err := s.host().Boot(s.t.Context(), machine.Shape{Image: image, CPUs: 1, Memory: 512 * units.MiB, Disk: 256 * units.MiB})
	must.Do(s.t, err)
	s.t.Cleanup(func() { must.Do(s.t, m.Destroy()) })
	must.Do(s.t, m.Attach(s.t.Context(), machine.Access{Network: jobfile.Network{Egress: policy.Policy{must.Get(policy.ParseRule("git.test"))}}}, func(event.Event) error { return nil }))
	return bench{m, s.t}
}

func (b bench) output(run guest.Run) string {
	b.t.Helper()
	var out strings.Builder
	result, err := b.Run(b.t.Context(), run, &out, &out)
	must.Do(b.t, err)
	must.Equal(b.t, "exit status after "+out.String(), result.ExitCode, 0)
	return strings.TrimSpace(out.String())
}

func (b bench) sh(script string) string {
	b.t.Helper()
	return b.output(guest.Run{Script: script})
}

func (b bench) checkOutAfresh(code machine.Source) error {
	b.sh("shopt -s dotglob; rm -rf ./*; chown root .")
	return b.Checkout(b.t.Context(), code)
}

func expectBlame(t *testing.T, err error, blame guest.Blame, texts ...string) {
	t.Helper()
	var inGuest *machine.GuestError
	if !errors.As(err, &inGuest) {
		t.Errorf("got error %v, want one about %q", err, texts)
		return
	}
	must.Equal(t, "blame for "+err.Error(), inGuest.Blame, blame)
	must.Contain(t, inGuest.Text(), texts...)
}

// source fetches acme/app as the daemon would.
func (g *gitServer) source(commit string, c guest.Checkout) machine.Source {
	mirror := (&source.Mirrors{Dir: g.t.TempDir(), UID: 1_900_000_000, Limit: units.GiB}).Of(1)
	remote := source.Remote{URL: "http://127.0.0.1/mirror/acme/app.git"}
	gitScript(g.t, g.dir+"/acme/app.git", "git branch -f wanted "+commit)
	trunk := must.Get(mirror.FetchRef(g.t.Context(), remote, "refs/heads/main", source.DefaultBranch))
	must.Do(g.t, mirror.FetchHistory(g.t.Context(), remote, trunk, commit))
	c.Origin = "http://git.test/acme/app.git"
	return machine.Source{Commit: commit, Checkout: c, Pack: func(ctx context.Context, w io.Writer) error {
		return mirror.Pack(ctx, source.Want{Commit: commit, Merge: c.Merge, Depth: c.Depth}, w)
	}}
}

// The only way from the base to the merge base is through a merge whose other parent is not sent.
const branches = `git init -q; c() { git add .; git commit -qm $1; git tag $1; }
	seq 9 >both; c root; echo >old; c older; git checkout -qb side; echo >side; c side1; git checkout -q main
	echo >fork; c fork; git checkout -qb topic; sed -i s/1/head/ both; c head1; echo >head; c head2
	git checkout -qb clash fork; sed -i s/9/clash/ both; echo clash >'new file'; c clash1
	git checkout -q --orphan alone; c alone1
	git checkout -q main; git merge -q --no-edit side; sed -i s/9/base/ both; echo base >'new file'; c base
	git rev-parse base head2 clash1 alone1`

func TestCheckoutMergesAndKeepsDepth(t *testing.T) {
	s, g := newSite(t, gitPinned, ""), newGitServer(t)
	ids := strings.Fields(gitScript(t, g.dir+"/acme/app.git", branches))
	base, head, clash, alone := ids[0], ids[1], ids[2], ids[3]
	b := s.bench(images.Default)

	must.Do(t, b.checkOutAfresh(g.source(head, guest.Checkout{Merge: base})))
	want := gitScript(t, g.dir+"/acme/app.git", fmt.Sprintf(`git checkout -q --detach; export GIT_AUTHOR_DATE="$GIT_COMMITTER_DATE" EMAIL=merge@firebreak.invalid
		GIT_AUTHOR_NAME=Firebreak GIT_COMMITTER_NAME=Firebreak git merge -q -m 'Merge %s into %s' %[1]s >&2; git rev-parse HEAD; git checkout -q main`, head, base))
	must.Equal(t, "the merge, as plain git makes it with all of the history", b.sh("git rev-parse HEAD; git status --short; git fsck --no-dangling; xargs <both"),
		want+"\nhead 2 3 4 5 6 7 8 base")

	expectBlame(t, b.checkOutAfresh(g.source(clash, guest.Checkout{Merge: base})), guest.BlameConflict, "in both, new file;", base[:12])
	expectBlame(t, b.checkOutAfresh(g.source(alone, guest.Checkout{Merge: base})), guest.BlameConflict, "no history in common")

	for depth, want := range map[int]string{3: "head2 head1 fork true", jobfile.AllHistory: "head2 head1 fork older root false"} {
		must.Do(t, b.checkOutAfresh(g.source(head, guest.Checkout{Depth: depth})))
		must.Equal(t, "history", b.sh("echo $(git log --format=%s; git rev-parse --is-shallow-repository; git fsck)"), want)
	}
}

func TestB20SubmodulesAndLFS(t *testing.T) {
	s, g := newSite(t, gitPinned, ""), newGitServer(t)
	inner := g.commit("inner", g.lfs("inner.bin", "large and nested"))
	g.commit("inner", "echo later >later; git add later;")
	lib := g.commit("lib", submodule("deep/inner", "../inner.git", inner))
	plain := g.commit("plain", "echo plain >file; git add file;")
	good := g.commit("app", g.lfs("top.bin", "large on top")+"git config -f .lfsconfig lfs.fetchexclude '*'; git add .lfsconfig;"+
		submodule("my lib", "git@git.test:acme/lib.git", lib)+submodule("plain", "../plain.git", plain)+
		submodule("unwanted", "../../private/unwanted.git", plain)+"git config -f .gitmodules submodule.unwanted.update none; git add .gitmodules;")
	b := s.bench(images.Default)
	b.sh("cat >>/etc/ssl/certs/ca-certificates.crt <<END\n" + string(g.certificate.PEM) + "END")
	all := guest.Checkout{Submodules: true, LFS: true}

	must.Do(t, b.checkOutAfresh(g.source(good, all)))
	must.Equal(t, "content", b.sh(`cat plain/file top.bin my\ lib/deep/inner/inner.bin; echo; ls my\ lib/deep/inner; git status --short; cd my*/deep/inner; git remote get-url origin`),
		"plain\nlarge on toplarge and nested\ninner.bin\nhttps://git.test/acme/inner.git")
	must.Equal(t, "as git sees them, for another user", b.output(guest.Run{User: "runner", Script: "git submodule status plain | cut -c-41"}), plain)

	asIs := g.source(good, guest.Checkout{})
	g.Take()
	must.Do(t, b.checkOutAfresh(asIs))
	must.Equal(t, "without either", b.sh("ls plain; head -c7 top.bin"), "version")
	must.Equal(t, "fetched without either", fmt.Sprint(g.Take()), "[]")

	refused := func(script string, texts ...string) {
		t.Helper()
		commit := g.commit("app", "git read-tree --empty; rm -f .gitmodules; "+script)
		expectBlame(t, b.checkOutAfresh(g.source(commit, all)), guest.BlameCheckout, texts...)
	}
	refused(submodule("secret", "ssh://git@git.test:22/private/secret.git", plain), `submodule "secret"`, "https://git.test/private/secret.git", "no credentials")
	if !testing.Short() { // git-lfs is slow to start under emulation
		lost, withheld := g.lfs("lost.bin", "lost"), g.lfs("withheld.bin", "withheld")
		g.objects.Delete(lfsID("lost"))
		g.objects.Store(lfsID("withheld"), "")
		refused(lost, "the LFS files of the repository", "no such object")
		refused(withheld, "only pointers came for withheld.bin")
		refused(submodule("local", "/etc", plain), `submodule "local"`, "correct it in .gitmodules")
	}
}
