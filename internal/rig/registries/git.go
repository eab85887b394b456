package registries

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// addGit is real git, with acme/greeting and acme/other. They have one commit, with a plain file and an LFS file.
func (s *Server) addGit() {
	const large = "hello from lfs\n"
	dir, id := s.t.TempDir(), fmt.Sprintf("%x", sha256.Sum256([]byte(large)))
	must.Write(s.t, dir+"/work/greeting", "hello from git\n")
	must.Write(s.t, dir+"/work/.gitattributes", "*.bin filter=lfs -text\n")
	must.Write(s.t, dir+"/work/large.bin", fmt.Sprintf("version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n", id, len(large)))
	cmd := exec.CommandContext(s.t.Context(), "sh", "-ec", `git init -q -b main; git add .; git commit -q -m greeting; git rev-parse HEAD
		for name in greeting other; do git clone -q --bare -c http.receivepack=true . ../acme/$name.git; done`)
	cmd.Dir = dir + "/work"
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "EMAIL=test@example.test", "GIT_AUTHOR_NAME=Test", "GIT_COMMITTER_NAME=Test"}
	s.Commit = strings.TrimSpace(string(must.Get(cmd.Output())))

	backend := &cgi.Handler{
		Path: must.Get(exec.LookPath("git")), Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1", "GIT_CONFIG_NOSYSTEM=1"},
	}
	s.mux.Handle(Git+"/acme/", backend)
	s.accept("POST "+Git+"/acme/{repository}/git-receive-pack", backend)
	href := s.store("/lfs/"+id, []byte(large))
	s.mux.HandleFunc("POST "+Git+"/acme/{repository}/info/lfs/objects/batch", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
		_, _ = fmt.Fprintf(w, `{"objects": [{"oid": %q, "size": %d, "actions": {"download": {"href": %q}}}]}`, id, len(large), href)
	})
}
