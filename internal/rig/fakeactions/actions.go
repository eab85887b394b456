package fakeactions

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"testing/fstest"
)

type action struct {
	name, commit string
	archive      []byte
}

// AddAction publishes the files, one of them action.yml, for steps whose Uses is this "owner/name@ref".
func (s *Service) AddAction(uses string, files map[string]string) error {
	tree := fstest.MapFS{}
	for path, content := range files {
		tree["top/"+path] = &fstest.MapFile{Data: []byte(content), Mode: 0o755}
	}
	tree["top"] = &fstest.MapFile{Mode: fs.ModeDir | 0o755}
	var archive bytes.Buffer
	compressed := gzip.NewWriter(&archive)
	w := tar.NewWriter(compressed)
	if err := errors.Join(w.AddFS(tree), w.Close(), compressed.Close()); err != nil {
		return err
	}
	name, _, _ := strings.Cut(uses, "@")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.actions[uses] = action{name, fmt.Sprintf("%.20x", sha256.Sum256(archive.Bytes())), archive.Bytes()}
	return nil
}

func (s *Service) resolveActions(w http.ResponseWriter, r *http.Request, job *Job) error {
	request, err := decode[struct {
		Actions []struct{ Action, Version string }
	}](r)
	if err := errors.Join(err, job.is(r.PathValue("plan"), r.PathValue("job"))); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	resolved := object{}
	for _, wanted := range request.Actions {
		uses := wanted.Action + "@" + wanted.Version
		a, ok := s.actions[uses]
		if !ok {
			return refusal{http.StatusUnprocessableEntity, "there is no action " + uses}
		}
		resolved[uses] = object{
			"name": a.name, "resolved_name": a.name, "version": wanted.Version, "resolved_sha": a.commit,
			"tar_url": "https://" + archiveHost + "/" + a.name + "/" + a.commit,
		}
	}
	return reply(w, http.StatusOK, object{"actions": resolved})
}

func (s *Service) serveArchive(w http.ResponseWriter, r *http.Request) error {
	if _, token, _ := r.BasicAuth(); s.findJob(func(j *Job) bool { return j.result.Acquired && j.githubToken == token }) == nil {
		return refusal{http.StatusUnauthorized, "that is no job's GITHUB_TOKEN"}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.actions {
		if r.URL.Path == "/"+a.name+"/"+a.commit {
			_, _ = w.Write(a.archive)
			return nil
		}
	}
	return refusal{http.StatusNotFound, "no such commit"}
}
