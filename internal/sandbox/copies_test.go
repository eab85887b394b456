package sandbox

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/patch"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const token = "the-token-for-pull-requests"

// folder returns one that a script has filled, in which "commit" commits everything.
func folder(t testing.TB, script string) string {
	dir := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", `commit() { git init -q; git add -A; git -c user.name=T -c user.email=t@example.test commit -qm.; }; `+script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

func settings(t testing.TB) *config.Config {
	c := config.Default()
	c.StateDir = t.TempDir()
	c.Sandbox.PullRequests.Repository, c.Sandbox.PullRequests.TokenFile = "acme/app", must.Write(t, t.TempDir()+"/token", token)
	must.Do(t, os.Chmod(c.Sandbox.PullRequests.TokenFile, 0o600))
	return c
}

func copyOf(t testing.TB, dir string, w Wanted) (*Copies, error) {
	w.Checkout = must.Get(source.OpenCheckout(t.Context(), dir, units.MiB))
	copies, err := Copy(t.Context(), settings(t), w)
	if err == nil {
		t.Cleanup(copies.Close)
	}
	return copies, err
}

func TestSecretsAreRefusedByNameUnlessTheUserInsists(t *testing.T) {
	const key = `printf -- '-----BEGIN PRIVATE %s-----\n%064d\n' KEY 0`
	dir := folder(t, "touch id_rsa; commit; rm id_rsa; echo ignored.env >.gitignore; touch ignored.env .env.example; ln -s /etc/.ssh .netrc; echo A=a-value-worth-hiding >.env; "+key+" >notes.txt")
	home := folder(t, "mkdir .ssh .aws; touch .ssh/a .ssh/b .aws/credentials; echo '*' >.gitignore")
	_, err := copyOf(t, dir, Wanted{Mounts: []string{home}})
	must.Fail(t, err, "--allow-secret")
	must.Equal(t, "what is named", strings.Count(err.Error(), "\n  "), 5)
	must.Contain(t, err.Error(), dir+"/.env\n", dir+"/id_rsa\n", dir+"/notes.txt\n", home+"/.ssh\n", home+"/.aws\n")

	_, err = copyOf(t, t.TempDir(), Wanted{Mounts: []string{home + "/.ssh:innocent"}})
	must.Fail(t, err, home+"/.ssh\n")
	_, err = copyOf(t, dir, Wanted{AllowSecrets: []string{".env", "id_rsa", "notes"}})
	must.Fail(t, err, "notes.txt")

	copies := must.Get(copyOf(t, dir, Wanted{Mounts: []string{home}, AllowSecrets: []string{dir, home + "/.ssh", home + "/.aws/credentials"}}))
	must.Equal(t, "on the record", len(copies.describe().Secrets), 5)
	must.Equal(t, "what is in them is known", copies.finder.Redact("a-value-worth-hiding"), "********************")
}

func TestNobodyCanInsistOnTheToken(t *testing.T) {
	dir := folder(t, "{ printf %0131065d 0; echo "+token+"; } >notes")
	_, err := copyOf(t, dir, Wanted{AllowSecrets: []string{dir}})
	must.Fail(t, err, "is to stay outside the VM:\n  "+dir+"/notes")
}

func TestMounts(t *testing.T) {
	dir := folder(t, "mkdir -p a/docs/.git b/docs; touch a/docs/.git/config a/docs/guide")
	for mounts, why := range map[string]string{"a/docs b/docs": "another mount is /mnt/docs", "a:..": "no name", "a:x/y": "no name", "none": "not a folder", "a/docs/guide": "not a folder"} {
		_, err := copyOf(t, t.TempDir(), Wanted{Mounts: strings.Fields(dir + "/" + strings.ReplaceAll(mounts, " ", " "+dir+"/"))})
		must.Fail(t, err, why)
	}
	copies := must.Get(copyOf(t, t.TempDir(), Wanted{Mounts: []string{dir + "/a/docs/", dir + "/b/docs:/mnt/other"}}))
	must.Equal(t, "where they are", fmt.Sprint(copies.describe().Mounts), fmt.Sprintf("[{%s/a/docs /mnt/docs} {%[1]s/b/docs /mnt/other}]", dir))
	must.Equal(t, "the files, without .git", fmt.Sprint(copies.mounts["docs"].before()), "map[guide:]")
}

// claimed returns what a guest might send. A file's content is as many x as its size.
func claimed(headers ...tar.Header) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, h := range headers {
		_ = w.WriteHeader(&h)
		_, _ = w.Write(bytes.Repeat([]byte("x"), int(min(h.Size, 1<<12))))
	}
	_ = w.Close()
	return archive.Bytes()
}

func TestAGuestIsBelievedOnlyInWhatFilesHaveBecome(t *testing.T) {
	dir := folder(t, "mkdir sub; printf old >sub/file; printf xx >sub/same; printf %01000d 0 >sub/large; ln -s /etc sub/out; commit")
	copies := must.Get(copyOf(t, dir+"/sub", Wanted{}))
	must.Write(t, dir+"/sub/file", "changed since")
	changes := must.Get(copies.workspace.changesIn(claimed(tar.Header{Name: "same", Size: 2}, tar.Header{Name: "never", Typeflag: guest.Deleted}, tar.Header{Name: "file", Size: 1}), units.MiB))
	must.Equal(t, "the changes", fmt.Sprintf("%s", changes), "[{file {100644 old} {100644 x}}]")
	must.Contain(t, string(copies.target().Format(changes)), "diff --git a/sub/file b/sub/file\n")

	for why, archive := range map[string][]byte{
		"touches .git":     claimed(tar.Header{Name: ".git/hooks/post-checkout", Size: 1}),
		"climbs out":       claimed(tar.Header{Name: "../../etc/passwd", Size: 1}),
		"not a folder":     claimed(tar.Header{Name: "out/passwd", Size: 1}),
		"neither a file":   claimed(tar.Header{Name: "hard", Typeflag: tar.TypeLink, Linkname: "/etc/passwd"}),
		`"aaaa`:            claimed(tar.Header{Name: strings.Repeat("a", 99)}),
		"malformed":        []byte("no archive"),
		`"huge" the`:       claimed(tar.Header{Name: "huge", Size: 1<<63 - 1}),
		"sandbox.transfer": claimed(tar.Header{Name: "a", Size: 100}, tar.Header{Name: "large", Typeflag: guest.Deleted}),
	} {
		changes, err := copies.workspace.changesIn(archive, units.KiB)
		must.Fail(t, cmp.Or(err, patch.Check(changes, copies.workspace.before())), why)
	}
}

func FuzzChanges(f *testing.F) {
	f.Add(claimed(tar.Header{Name: "a/b", Size: 3}, tar.Header{Name: "c", Typeflag: tar.TypeSymlink, Linkname: "a"}))
	f.Fuzz(func(t *testing.T, archive []byte) {
		changes, _ := new(folderCopy).changesIn(archive, units.MiB)
		changes, _ = patch.Sift(changes, nil)
		if made := (patch.Target{}).Format(changes); bytes.Count(append([]byte("\n"), made...), []byte("\ndiff --git ")) != len(changes) {
			t.Fatalf("%d changes became:\n%s", len(changes), made)
		}
	})
}
