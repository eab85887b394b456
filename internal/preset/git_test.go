package preset

import (
	"fmt"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
)

const (
	repository = reg + "/acme/lib"
	batchURL   = repository + ".git/info/lfs/objects/batch"
)

// packets frames lines. Four digits stand for themselves.
func packets(lines ...string) (s string) {
	for _, line := range lines {
		if len(line) == 4 && line[0] == '0' {
			s += line
		} else {
			s += fmt.Sprintf("%04x%s\n", len(line)+5, line)
		}
	}
	return s
}

func TestA13RealGitFetchesAndCannotPush(t *testing.T) {
	const remote = "http://git.example.test/acme/lib"
	w, root := newWorld(t, "git "+remote), t.TempDir()
	var backend atomic.Pointer[cgi.Handler]
	w.servers[""] = func(rw http.ResponseWriter, r *http.Request) { backend.Load().ServeHTTP(rw, r) }
	env := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + root, "GIT_CONFIG_NOSYSTEM=1", "http_proxy=" + w.proxy()}
	try := func(line string) (string, error) {
		cmd := exec.CommandContext(t.Context(), "git", strings.Fields("-c user.name=a -c user.email=a@example.test "+line)...)
		cmd.Dir, cmd.Env = root, env
		out, err := cmd.CombinedOutput()
		return strings.TrimSpace(string(out)), err
	}
	git := func(line string) string {
		out, err := try(line)
		if err != nil {
			t.Fatalf("git %s: %v\n%s", line, err, out)
		}
		return out
	}
	git("init -b main acme/lib.git")
	git("config --global uploadpack.allowFilter true")
	git("config --global uploadpack.allowAnySHA1InWant true")
	git("config --global http.receivepack true")
	for i := range 30 { // enough wants for git to compress its request
		git(fmt.Sprintf("-C acme/lib.git commit --allow-empty -m %d", i))
		git(fmt.Sprintf("-C acme/lib.git branch b%d", i))
	}
	head := git("-C acme/lib.git rev-parse HEAD")
	backend.Store(&cgi.Handler{
		Path: filepath.Join(git("--exec-path"), "git-http-backend"),
		Env:  []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "HOME=" + root},
	})

	for _, version := range []string{"0", "2"} {
		git("config --global protocol.version " + version)
		w.drain()
		git("clone --depth 1 --filter=blob:none " + remote + ".git shallow" + version)
		if !slices.ContainsFunc(w.drain(), func(s sent) bool { return s.release() == "git.example.test/acme/lib "+head }) {
			t.Errorf("version %s recorded no package at %s", version, head)
		}
		git("-C shallow" + version + " fetch --deepen 2")
		git("-C shallow" + version + " fetch --shallow-exclude b20")
		git("-C shallow" + version + " fetch --unshallow")
		git("clone " + remote + " full" + version)
		if got := git("-C full" + version + " rev-parse HEAD"); got != head {
			t.Errorf("version %s cloned %s, want %s", version, got, head)
		}
		if spoke2 := slices.ContainsFunc(w.drain(), func(s sent) bool { return strings.Contains(s.body, "command=fetch") }); spoke2 != (version == "2") {
			t.Errorf("version %s was not the one spoken", version)
		}
	}
	if out, err := try("-C full2 push origin HEAD:refs/heads/leak"); err == nil || !strings.Contains(out, readOnly.Explain()) {
		t.Errorf("a push gave %v: %s", err, out)
	}
}

func TestA13OnlyAFetchGoesToUploadPack(t *testing.T) {
	want, fetched := "want "+sha1Hex, "registry.example.test/acme/lib "
	for name, c := range map[string]struct{ in, out, release string }{
		"version 0": {packets(want+" ofs-delta agent=secret session-id=secret", "want "+sha256Hex, "0000", "have "+sha1Hex, "done"),
			packets(want+" ofs-delta", "want "+sha256Hex, "0000", "have "+sha1Hex, "done"), fetched + sha1Hex},
		"version 2": {packets("command=fetch", "agent=secret", "0001", "packfile-uris https", "want-ref refs/heads/a", "0000"),
			packets("command=fetch", "0001", "want-ref refs/heads/a", "0000"), fetched},
		"list":          {packets("command=ls-refs", "0001", "ref-prefix HEAD", "0000"), packets("command=ls-refs", "0001", "ref-prefix HEAD", "0000"), ""},
		"probe":         {"0000", "0000", ""},
		"empty":         {},
		"not packets":   {in: "secret"},
		"trailing":      {in: packets(want, "0000") + "PACK"},
		"cut short":     {in: packets(want)[:20]},
		"bad length":    {in: "0003"},
		"push":          {in: packets(sha1Hex+" "+sha1Hex+" refs/heads/a", "0000")},
		"command":       {in: packets("command=push", "0000")},
		"server option": {in: packets("command=fetch", "server-option=secret", "0000")},
		"capability":    {in: packets(want + " secret")},
		"not an object": {in: packets("have secret")},
		"two lines":     {in: packets("done\nsecret")},
		"long name":     {in: packets("ref-prefix " + strings.Repeat("a", 256))},
		"too large":     {in: strings.Repeat("0000", maxFetchRequest/4+1)},
	} {
		reason := allowed
		if c.out == "" {
			reason = notDownload
		}
		w := newWorld(t, "git "+repository)
		for _, got := range []result{w.post(repository+"/git-upload-pack", c.in), w.post(repository+".git/git-upload-pack", gzipped(c.in), "Content-Encoding: gzip")} {
			if s := got.last; got.reason != reason || s.body != c.out || s.release() != c.release || s.Header.Get("Content-Encoding") != "" {
				t.Errorf("%s: %s, sent %.200q with %v, package %q", name, got.reason, s.body, s.Header, s.release())
			}
		}
	}
}

func TestRedirectOfAPostAdmitsNothing(t *testing.T) {
	w := newWorld(t, "git "+repository)
	w.serve(repository+"/git-upload-pack", http.StatusTemporaryRedirect, "", "Location: "+store+"/a")
	w.post(repository+"/git-upload-pack", "0000")
	w.wantRefused(notDownload, store+"/a")
}

var (
	lfsObjects  = `"objects":[{"oid":"` + sha256Hex + `","size":3}]`
	lfsDownload = `{"operation":"download",` + lfsObjects + `}`
	lfsAnswer   = `{"transfer":"basic","extra":"t0ken","objects":[
{"oid":"a","size":3,"actions":{"download":{"href":"` + store + `/a?sig=1","header":{"x-key":"t0ken","Host":"other"},"expires_in":60},
  "upload":{"href":"` + store + `/upload","header":{"Authorization":"t0ken"}}}},
{"oid":"b","size":3,"actions":{"download":{"href":"` + reg + `/lfs/b","header":{"Authorization":"t0ken"}}}},
{"oid":"c","size":3,"actions":{"download":{"href":"` + reg + `/lfs/c"}}},
{"oid":"d","size":3,"actions":{"download":{"href":"` + store + `/d","header":{"A":"t0ken\r\nB: c"}}}},
{"oid":"e","size":3,"error":{"code":404,"message":"gone"}}]}`
)

func TestA13LFSOnlyDownloads(t *testing.T) {
	for body, want := range map[string]event.Reason{
		`{"operation":"download","note":"secret","transfers":["secret"],"ref":{"name":"a secret"},` + lfsObjects + `}`: allowed,
		`{"operation":"upload",` + lfsObjects + `}`:                        readOnly,
		`{"Operation":"download",` + lfsObjects + `}`:                      readOnly,
		`{"operation":"download","operation":"upload",` + lfsObjects + `}`: notDownload,
		`{"operation":"download","objects":[{"oid":"secret"}]}`:            notDownload,
		lfsDownload + strings.Repeat(" ", maxBatchRequest):                 notDownload,
	} {
		if got := newWorld(t, "git "+repository).post(batchURL, body); got.reason != want || (want == allowed && got.last.body != lfsDownload) {
			t.Errorf("%.100s: %s, sent %q; want %s", body, got.reason, got.last.body, want)
		}
	}
}

func TestB6LFSHeadersStayOnTheHost(t *testing.T) {
	w := newWorld(t, "git "+repository)
	w.serve(batchURL, http.StatusOK, lfsAnswer)
	got := w.post(batchURL, lfsDownload)
	if !got.last.Plain || strings.Contains(got.body, "t0ken") || !strings.Contains(got.body, store+"/a?sig=1") || !strings.Contains(got.body, "gone") {
		t.Errorf("the guest got %s (%v)", got.body, got.err)
	}
	w.wantLink(store+"/a?sig=1", "", true)
	w.wantLink(reg+"/lfs/b", "", true)
	w.wantLink(reg+"/lfs/c", "", false)
	w.wantRefused(notLinked, store+"/upload", store+"/d")

	w.serve(store+"/a", http.StatusFound, "", "Location: /moved")
	if h := w.get(store+"/a?sig=1", "X-Key: mine").last.Header; h.Get("X-Key") != "t0ken" || h.Get("Host") != "" {
		t.Errorf("the object was asked for with %v", h)
	}
	if got := w.get(store + "/moved"); got.reason != allowed || got.last.Header.Get("X-Key") != "" {
		t.Errorf("after a redirect: %s, %v", got.reason, got.last.Header)
	}

	for _, answer := range []string{lfsAnswer + "t0ken", lfsAnswer + strings.Repeat(" ", maxBatchReply)} {
		w.serve(batchURL, http.StatusOK, answer)
		if got := w.post(batchURL, lfsDownload); got.err == nil || strings.Contains(got.err.Error(), "t0ken") {
			t.Errorf("an answer that cannot be read gave %v, %.100s", got.err, got.body)
		}
	}
}
