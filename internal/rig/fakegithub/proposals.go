package fakegithub

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Proposed is a pull request that was opened through the API.
type Proposed struct {
	Title, Body, Head, Base string
	Draft                   bool
}

// PersonalToken returns one that can write the repository's contents and pull requests.
func (r *Repository) PersonalToken() string {
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	token := "personal-" + rand.Text()
	r.server.tokens[token] = grant{[]int64{r.ID}, map[string]string{"contents": "write", "pull_requests": "write"}, r.Installation}
	return token
}

// Proposed returns those that have been opened, oldest first.
func (r *Repository) Proposed() []Proposed {
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	return slices.Clone(r.proposed)
}

func (s *Server) routeProposals(api *http.ServeMux) {
	route := func(pattern, permission string, handle func(*Repository, *http.Request, []byte) (json.RawMessage, error)) {
		api.Handle(pattern, s.api(func(r *http.Request, body []byte) (int, json.RawMessage, error) {
			repo, err := s.authorize(r, bearer(r), permission, "write")
			if err != nil {
				return 0, nil, err
			}
			reply, err := handle(repo, r, body)
			status := http.StatusCreated
			if r.Method == http.MethodGet {
				status = http.StatusOK
			}
			return status, s.spec.completeAs(r, status, reply), err
		}))
	}
	route("GET /repos/{owner}/{repo}/git/commits/{commit_sha}", "contents", (*Repository).getCommit)
	route("GET /repos/{owner}/{repo}/git/ref/{ref...}", "contents", (*Repository).getRef)
	route("GET /repos/{owner}/{repo}/compare/{basehead...}", "contents", (*Repository).compare)
	route("POST /repos/{owner}/{repo}/git/blobs", "contents", (*Repository).createBlob)
	route("POST /repos/{owner}/{repo}/git/trees", "contents", (*Repository).createTree)
	route("POST /repos/{owner}/{repo}/git/commits", "contents", (*Repository).createCommit)
	route("POST /repos/{owner}/{repo}/git/refs", "contents", (*Repository).createRef)
	route("POST /repos/{owner}/{repo}/pulls", "pull_requests", (*Repository).createPull)
}

func (r *Repository) getCommit(request *http.Request, _ []byte) (json.RawMessage, error) {
	commit := request.PathValue("commit_sha")
	tree, err := r.git("", "rev-parse", "--verify", "--end-of-options", commit+"^{commit}^{tree}")
	if err != nil {
		return nil, errAbsent
	}
	return fmt.Appendf(nil, `{"sha":%q,"tree":{"sha":%q}}`, commit, tree), nil
}

func (r *Repository) getRef(request *http.Request, _ []byte) (json.RawMessage, error) {
	ref := "refs/" + request.PathValue("ref")
	commit, err := r.git("", "show-ref", "--verify", "--hash", ref)
	if err != nil {
		return nil, errAbsent
	}
	return renderRef(ref, commit), nil
}

func (r *Repository) compare(request *http.Request, _ []byte) (json.RawMessage, error) {
	counts, err := r.git("", "rev-list", "--left-right", "--count", "refs/heads/"+request.PathValue("basehead"))
	var behind, ahead int
	if _, unread := fmt.Sscan(counts, &behind, &ahead); err != nil || unread != nil {
		return nil, errAbsent
	}
	return encode(map[string]string{"status": [2][2]string{{"identical", "ahead"}, {"behind", "diverged"}}[min(behind, 1)][min(ahead, 1)]}), nil
}

func renderRef(ref, commit string) json.RawMessage {
	return fmt.Appendf(nil, `{"ref":%s,"object":{"type":"commit","sha":%q}}`, encode(ref), commit)
}

func named(id string, err error) (json.RawMessage, error) {
	return encode(map[string]string{"sha": id}), err
}

func (r *Repository) createBlob(_ *http.Request, body []byte) (json.RawMessage, error) {
	var blob struct{ Content, Encoding string }
	err := json.Unmarshal(body, &blob)
	content, notBase64 := base64.StdEncoding.DecodeString(blob.Content)
	if err != nil || notBase64 != nil || blob.Encoding != "base64" {
		return nil, errors.New("the blob is not in base64")
	}
	return named(r.git(string(content), "hash-object", "-w", "--stdin"))
}

func (r *Repository) createTree(_ *http.Request, body []byte) (json.RawMessage, error) {
	var tree struct {
		Base string `json:"base_tree"`
		Tree []struct {
			Path, Mode string
			Content    *string
			SHA        json.RawMessage
		}
	}
	if err := json.Unmarshal(body, &tree); err != nil {
		return nil, err
	}
	var lines strings.Builder
	for _, entry := range tree.Tree {
		id, err := strings.Trim(string(entry.SHA), `"`), error(nil)
		switch {
		case (entry.Content == nil) == (entry.SHA == nil):
			err = fmt.Errorf("%s must have one of sha and content", entry.Path)
		case entry.Content != nil:
			id, err = r.git(*entry.Content, "hash-object", "-w", "--stdin")
		case id == "null":
			id, err = r.git("", "rev-parse", "--verify", "--end-of-options", tree.Base+":"+entry.Path)
			entry.Mode = "0"
		}
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(&lines, "%s %s\t%s\x00", entry.Mode, id, entry.Path)
	}
	defer os.Remove(filepath.Join(r.dir, "index"))
	if _, err := r.git("", "read-tree", "--end-of-options", tree.Base); err != nil {
		return nil, err
	} else if _, err := r.git(lines.String(), "update-index", "--add", "--replace", "-z", "--index-info"); err != nil {
		return nil, err
	}
	return named(r.git("", "write-tree"))
}

func (r *Repository) createCommit(_ *http.Request, body []byte) (json.RawMessage, error) {
	var commit struct {
		Message, Tree string
		Parents       [1]string
	}
	if err := json.Unmarshal(body, &commit); err != nil {
		return nil, err
	}
	return named(r.Git("commit-tree", "-p", commit.Parents[0], "-m", commit.Message, "--end-of-options", commit.Tree))
}

func (r *Repository) createRef(_ *http.Request, body []byte) (json.RawMessage, error) {
	var ref struct{ Ref, SHA string }
	err := json.Unmarshal(body, &ref)
	if err == nil {
		_, err = r.git("create "+ref.Ref+"\x00"+ref.SHA+"\x00", "update-ref", "-z", "--stdin")
	}
	return renderRef(ref.Ref, ref.SHA), err
}

func (r *Repository) createPull(_ *http.Request, body []byte) (json.RawMessage, error) {
	var p Proposed
	err := json.Unmarshal(body, &p)
	if err == nil {
		_, err = r.git("", "merge-base", "refs/heads/"+p.Base, "refs/heads/"+p.Head)
	}
	if err != nil {
		return nil, err
	} else if len(p.Title) > 256 || len(p.Body) > 65536 {
		return nil, errors.New("the title or the body is too long")
	}
	r.proposed = append(r.proposed, p)
	return fmt.Appendf(nil, `{"number":%d,"html_url":"%s/%s/pull/%[1]d"}`, len(r.proposed), r.server.URL, r.FullName), nil
}
