package fakegithub

import (
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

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
	u, kind, preface := upload{dir: filepath.Join(s.dir, r.PathValue("owner"), r.PathValue("repo")), protocol: protocol}, "result", ""
	if r.Method == http.MethodGet {
		if u.advertise, kind = true, "advertisement"; protocol != "version=2" {
			preface = "001e# service=git-upload-pack\n0000"
		}
	} else if r.Header.Get("Content-Type") != "application/x-git-upload-pack-request" {
		http.Error(w, "that is no request of git's", http.StatusUnsupportedMediaType)
		return nil
	}
	git, err := s.uploader(u)
	if err != nil {
		return err
	}
	defer git.end() // git puts any error into its reply
	go func() { _, _ = git.request.Write(request); _ = git.request.Close() }()
	w.Header().Set("Content-Type", "application/x-git-upload-pack-"+kind)
	_, _ = io.Copy(w, io.MultiReader(strings.NewReader(preface), git.reply))
	return nil
}

// upload is all that "git upload-pack" needs to know before it reads a request.
type upload struct {
	dir, protocol string
	advertise     bool
}

type uploader struct {
	upload
	cmd     *exec.Cmd
	request io.WriteCloser
	reply   io.ReadCloser
}

func (u upload) start() (git uploader, err error) {
	args := []string{"upload-pack", "--stateless-rpc", "--strict"}
	if u.advertise {
		args = append(args, "--advertise-refs")
	}
	git = uploader{upload: u, cmd: exec.CommandContext(context.Background(), "git", append(args, u.dir)...)}
	git.cmd.Env = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_PROTOCOL=" + u.protocol, "PATH=" + os.Getenv("PATH")}
	if git.request, err = git.cmd.StdinPipe(); err != nil {
		return git, err
	}
	if git.reply, err = git.cmd.StdoutPipe(); err == nil {
		err = git.cmd.Start()
	}
	if err == nil {
		// GitHub does its work on its own CPUs, so the stand-in takes only what the daemon leaves.
		_ = syscall.Setpriority(syscall.PRIO_PROCESS, git.cmd.Process.Pid, 15)
	}
	return git, err
}

func (git uploader) end() { _, _, _ = git.request.Close(), git.reply.Close(), git.cmd.Wait() }

func (s *Server) uploader(u upload) (uploader, error) {
	s.mu.Lock()
	i := slices.IndexFunc(s.uploaders, func(git uploader) bool { return git.upload == u })
	if i < 0 {
		s.mu.Unlock()
		return u.start()
	}
	defer s.mu.Unlock()
	git := s.uploaders[i]
	s.uploaders = slices.Delete(s.uploaders, i, i+1)
	return git, nil
}

// Prestart has the gits for one fetch started now: one to list the refs and one to send the commit. It is for
// benchmarks whose host has to lend the stand-in its only CPU. They do all of their work when they are asked.
func (r *Repository) Prestart() error {
	s, u := r.server, upload{dir: r.dir, protocol: "version=2"}
	s.mu.Lock()
	defer s.mu.Unlock()
	waiting := slices.DeleteFunc(slices.Clone(s.uploaders), func(git uploader) bool { return git.upload != u })
	for range 2 - len(waiting) {
		git, err := u.start()
		if err != nil {
			return err
		}
		s.uploaders = append(s.uploaders, git)
	}
	return nil
}
