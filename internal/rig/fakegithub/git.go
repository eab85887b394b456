package fakegithub

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// DefaultBranch is every repository's.
const DefaultBranch = "main"

// Repository is a bare repository on the server.
type Repository struct {
	ID           int64
	FullName     string
	Installation int64

	dir    string
	server *Server
	access Access
	pulls  map[int]PullRequest
	people map[string]collaborator
}

// Files maps paths to contents. The prefixes below make other kinds of entry.
type Files map[string]string

// Prefixes for a value in Files.
const (
	Executable = "\x00100755 "
	Symlink    = "\x00120000 "
	// Submodule is followed by a commit's id.
	Submodule = "\x00160000 "
)

// AddRepository makes an empty repository on which the App is installed.
func (s *Server) AddRepository(fullName string) (*Repository, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &Repository{
		ID: 5_000_000_000 + int64(len(s.repos)), FullName: fullName, dir: filepath.Join(s.dir, fullName+".git"),
		Installation: InstallationID, server: s, pulls: map[int]PullRequest{},
		people: map[string]collaborator{Maintainer.Login: {"admin", Maintainer}, Stranger.Login: {"read", Stranger}},
	}
	s.repos[fullName] = r
	if err := os.MkdirAll(r.dir, 0o700); err != nil {
		return nil, err
	}
	_, err := r.git("", "init", "--quiet", "--bare", "--template=", "--initial-branch="+DefaultBranch)
	return r, err
}

// Commit points ref at a new commit that has exactly these files, and returns its id. The parent may be "".
func (r *Repository) Commit(ref, parent string, files Files) (string, error) {
	var stream strings.Builder
	message := "Change at " + time.Now().Format(time.RFC3339Nano)
	fmt.Fprintf(&stream, "commit %s\nmark :1\ncommitter Test <test@example.test> 1700000000 +0000\ndata %d\n%s\n", ref, len(message), message)
	if parent != "" {
		fmt.Fprintf(&stream, "from %s\ndeleteall\n", parent)
	}
	for path, content := range files {
		mode := "100644"
		if special, ok := strings.CutPrefix(content, "\x00"); ok {
			mode, content, _ = strings.Cut(special, " ")
		}
		if mode == "160000" {
			fmt.Fprintf(&stream, "M %s %s %q\n", mode, content, path)
		} else {
			fmt.Fprintf(&stream, "M %s inline %q\ndata %d\n%s\n", mode, path, len(content), content)
		}
	}
	return r.git(stream.String()+"\nget-mark :1\n", "fast-import", "--quiet", "--force")
}

// Git runs git in the repository, for what Commit cannot do.
func (r *Repository) Git(args ...string) (string, error) {
	return r.git("", append([]string{"-c", "user.name=Test", "-c", "user.email=test@example.test"}, args...)...)
}

func (r *Repository) git(stdin string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(context.Background(), "git", args...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = r.dir, strings.NewReader(stdin), &stderr
	cmd.Env = []string{"GIT_DIR=.", "GIT_CONFIG_NOSYSTEM=1", "PATH=" + os.Getenv("PATH")}
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", args[0], err, stderr.String())
	}
	return strings.TrimSpace(string(out)), nil
}

func (s *Server) serveGit(w http.ResponseWriter, r *http.Request) {
	user, token, _ := r.BasicAuth()
	s.mu.Lock()
	_, err := s.authorize(r, token, "contents", "read")
	s.mu.Unlock()
	if err != nil || user != "x-access-token" {
		http.Error(w, "git needs the user x-access-token, and a token that can read this repository", http.StatusUnauthorized)
		return
	}
	if err := s.uploadPack(w, r); err != nil {
		http.Error(w, "cannot run git: "+err.Error(), http.StatusInternalServerError)
	}
}

// uploadPack is the smart HTTP protocol. "git http-backend" would start two more programs for each request, on the CPUs that are being measured.
func (s *Server) uploadPack(w http.ResponseWriter, r *http.Request) (err error) {
	body, protocol := io.Reader(r.Body), r.Header.Get("Git-Protocol")
	if r.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return err
		}
	}
	request, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	args, kind, preface := []string{"upload-pack", "--stateless-rpc", "--strict"}, "result", ""
	if r.Method == http.MethodGet {
		if args, kind = append(args, "--advertise-refs"), "advertisement"; protocol != "version=2" {
			preface = "001e# service=git-upload-pack\n0000"
		}
	} else if r.Header.Get("Content-Type") != "application/x-git-upload-pack-request" {
		http.Error(w, "that is no request of git's", http.StatusUnsupportedMediaType)
		return nil
	}
	cmd := exec.CommandContext(r.Context(), "git", append(args, filepath.Join(s.dir, r.PathValue("owner"), r.PathValue("repo")))...)
	cmd.Env, cmd.Stdin = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_PROTOCOL=" + protocol, "PATH=" + os.Getenv("PATH")}, bytes.NewReader(request)
	reply, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	// GitHub does its work on its own CPUs, so the stand-in takes only what the daemon leaves.
	_ = syscall.Setpriority(syscall.PRIO_PROCESS, cmd.Process.Pid, 15)
	w.Header().Set("Content-Type", "application/x-git-upload-pack-"+kind)
	_, _ = io.Copy(w, io.MultiReader(strings.NewReader(preface), reply))
	_, _ = reply.Close(), cmd.Wait() // git has put any error into its reply
	return nil
}
