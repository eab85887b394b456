package fakegithub

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"
)

// DefaultBranch is every repository's.
const DefaultBranch = "main"

// Repository is a bare repository on the server.
type Repository struct {
	ID           int64
	FullName     string
	Installation int64

	dir      string
	server   *Server
	access   Access
	pulls    map[int]PullRequest
	people   map[string]collaborator
	proposed []Proposed
	// visibility is read with the server's lock and without.
	visibility atomic.Pointer[Visibility]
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

// AddRepository makes an empty public repository on which the App is installed.
func (s *Server) AddRepository(fullName string) (*Repository, error) {
	r := s.AddWithoutGit(fullName)
	if err := os.MkdirAll(r.dir, 0o700); err != nil {
		return nil, err
	}
	_, err := r.git("", "init", "--quiet", "--bare", "--template=", "--initial-branch="+DefaultBranch)
	return r, err
}

// AddWithoutGit makes one that only the API knows.
func (s *Server) AddWithoutGit(fullName string) *Repository {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := &Repository{
		ID: 5_000_000_000 + int64(len(s.repos)), FullName: fullName, dir: filepath.Join(s.dir, fullName+".git"),
		Installation: InstallationID, server: s, pulls: map[int]PullRequest{},
		people: map[string]collaborator{Maintainer.Login: {"admin", Maintainer}, Stranger.Login: {"none", Stranger}},
	}
	r.SetVisibility(Public)
	s.repos[fullName] = r
	return r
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
