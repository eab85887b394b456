package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
)

func gitScript(t *testing.T, dir, script string) string {
	t.Helper()
	must.Do(t, os.MkdirAll(dir, 0o755))
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "EMAIL=test@example.test", "GIT_AUTHOR_NAME=Test", "GIT_COMMITTER_NAME=Test",
		"GIT_COMMITTER_DATE=@1700000000 +0000", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=init.defaultBranch", "GIT_CONFIG_VALUE_0=main",
	}
	out, err := cmd.Output()
	must.Do(t, err)
	return strings.TrimSpace(string(out))
}

// gitServer is real git and a small LFS server, on loopback's ports 80 and 443. What is under /private/ needs a password.
type gitServer struct {
	*outside.Web
	t           *testing.T
	dir         string
	certificate *outside.Certificate
	objects     sync.Map // LFS objects by id
}

func newGitServer(t *testing.T) *gitServer {
	g := &gitServer{Web: outside.NewWeb("git"), t: t, dir: t.TempDir(), certificate: must.Get(outside.NewCertificate("git.test"))}
	g.Mux.HandleFunc("/private/", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	g.Mux.HandleFunc("/acme/", func(w http.ResponseWriter, r *http.Request) {
		must.Equal(t, "credentials from a guest", r.Header.Get("Authorization"), "")
		g.serveGit(w, r)
	})
	g.Mux.Handle("/mirror/", http.StripPrefix("/mirror", http.HandlerFunc(g.serveGit)))
	g.Mux.HandleFunc("/acme/{repository}/info/lfs/objects/batch", g.serveBatch)
	g.Mux.HandleFunc("/objects/{id}", func(w http.ResponseWriter, r *http.Request) {
		content, _ := g.objects.Load(r.PathValue("id"))
		_, _ = fmt.Fprint(w, content)
	})
	g.Serve(listen("127.0.0.1:80"), nil)
	g.Serve(listen("127.0.0.1:443"), g.certificate)
	t.Cleanup(g.Close)
	return g
}

func (g *gitServer) serveGit(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil // CGI takes no chunks
	backend := cgi.Handler{
		Path: must.Get(exec.LookPath("git")), Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: []string{"GIT_PROJECT_ROOT=" + g.dir, "GIT_HTTP_EXPORT_ALL=1", "GIT_CONFIG_NOSYSTEM=1"},
	}
	backend.ServeHTTP(w, r)
}

func (g *gitServer) serveBatch(w http.ResponseWriter, r *http.Request) {
	var batch struct {
		Objects []struct {
			ID      string          `json:"oid"`
			Size    int             `json:"size"`
			Actions json.RawMessage `json:"actions,omitempty"`
			Error   json.RawMessage `json:"error,omitempty"`
		} `json:"objects"`
	}
	_ = json.NewDecoder(r.Body).Decode(&batch)
	for i, o := range batch.Objects {
		if content, ok := g.objects.Load(o.ID); !ok {
			batch.Objects[i].Error = []byte(`{"code": 404, "message": "no such object"}`)
		} else if content != "" {
			batch.Objects[i].Actions = fmt.Appendf(nil, `{"download": {"href": "http://git.test/objects/%s"}}`, o.ID)
		}
	}
	w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
	_ = json.NewEncoder(w).Encode(batch)
}

func lfsID(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

// lfs returns a command that adds an LFS file.
func (g *gitServer) lfs(name, content string) string {
	g.objects.Store(lfsID(content), content)
	return fmt.Sprintf(`echo '*.bin filter=lfs -text' >.gitattributes; printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n' >%s; git add .gitattributes %[3]s;`,
		lfsID(content), len(content), name)
}

// submodule returns a command that adds one.
func submodule(path, url, commit string) string {
	return fmt.Sprintf("git config -f .gitmodules 'submodule.%[1]s.path' '%[1]s'; git config -f .gitmodules 'submodule.%[1]s.url' '%[2]s'; "+
		"git add .gitmodules; git update-index --add --cacheinfo '160000,%[3]s,%[1]s';", path, url, commit)
}

// commit runs script in acme/NAME.git, and commits what it added.
func (g *gitServer) commit(name, script string) string {
	return gitScript(g.t, g.dir+"/acme/"+name+".git", "git init -q; "+script+" git commit -q --allow-empty -m "+name+"; git rev-parse HEAD")
}
