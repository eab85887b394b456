package fakegithub

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// User is an account.
type User struct {
	ID    int64  `json:"id"`
	Login string `json:"login"`
}

// Maintainer can write to every repository, and Stranger to none.
var (
	Maintainer = User{1, "maintainer"}
	Stranger   = User{99, "contributor"}
)

// Head says where a pull request's branch is.
type Head int

// The places.
const (
	Fork Head = iota
	SameRepository
	DeletedFork
)

// PullRequest is a pull request at one moment, with the event that announces it.
type PullRequest struct {
	Number  int
	HeadSHA string
	Head    Head
	// These default to "opened", "feature" and the default branch.
	Action, HeadBranch, BaseBranch string
	BaseSHA, Title                 string
	// Author defaults to Stranger, and Sender to Author.
	Author, Sender        User
	Draft, Closed, Merged bool
	// OldBase, with the action "edited", is the base branch from before.
	OldBase string
	Updated time.Time
}

// Push puts a commit with these files at the head of a pull request, where GitHub keeps a fork's: in the base repository.
func (r *Repository) Push(number int, base string, files Files) (PullRequest, error) {
	sha, err := r.Commit(fmt.Sprintf("refs/pull/%d/head", number), base, files)
	return r.Update(PullRequest{Number: number, HeadSHA: sha, BaseSHA: base}), err
}

// Update makes pr what the API says of its pull request, and returns it with a later time than any before.
func (r *Repository) Update(pr PullRequest) PullRequest {
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	pr.Updated = r.server.tick()
	r.pulls[pr.Number] = pr
	return pr
}

// Grant gives an account a permission: admin, write, triage, read or none. It takes the login from whoever had it.
// Stranger starts with none, and like everyone can read a public repository all the same.
func (r *Repository) Grant(u User, permission string) {
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	r.people[u.Login] = collaborator{permission, u}
}

type collaborator struct {
	Permission string `json:"permission"`
	User       User   `json:"user"`
}

func (s *Server) getPermission(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	repo, err := s.authorize(r, bearer(r), "metadata", "read")
	if err != nil {
		return 0, nil, err
	}
	if c, ok := repo.people[r.PathValue("username")]; ok {
		if c.Permission == "triage" || (c.Permission == "none" && repo.Visibility() == Public) {
			c.Permission = "read"
		}
		return http.StatusOK, s.spec.complete(r, encode(c)), nil
	}
	return http.StatusNotFound, message("no such user"), nil
}

func (s *Server) getPull(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	repo, err := s.authorize(r, bearer(r), "pull_requests", "read")
	if err != nil {
		return 0, nil, err
	}
	number, _ := strconv.Atoi(r.PathValue("pull_number"))
	pr, ok := repo.pulls[number]
	if !ok {
		return http.StatusNotFound, message("no such pull request"), nil
	}
	if pr.Head == DeletedFork {
		pr.Head = Fork // GitHub's description forbids the null that GitHub sends
	}
	return http.StatusOK, s.spec.complete(r, repo.renderPull(pr)), nil
}

// renderPull claims that every author owns the repository. Nothing may rest on that field.
func (r *Repository) renderPull(pr PullRequest) json.RawMessage {
	head := map[Head]json.RawMessage{Fork: renderRepository(42, "contributor/fork", r.Visibility()), SameRepository: r.render(), DeletedFork: json.RawMessage("null")}[pr.Head]
	state := "open"
	if pr.Closed {
		state = "closed"
	}
	return fmt.Appendf(nil, `{"number":%d,"title":%s,"state":%q,"draft":%t,"merged":%t,"updated_at":%s,"user":%s,"author_association":"OWNER",
		"head":{"sha":%q,"ref":%s,"repo":%s},"base":{"sha":%q,"ref":%s,"repo":%s}}`,
		pr.Number, encode(pr.Title), state, pr.Draft, pr.Merged, encode(pr.Updated), renderUser(cmp.Or(pr.Author, Stranger)),
		pr.HeadSHA, encode(cmp.Or(pr.HeadBranch, "feature")), head, pr.BaseSHA, encode(cmp.Or(pr.BaseBranch, DefaultBranch)), r.render())
}
