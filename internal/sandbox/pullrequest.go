package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/github"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/patch"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	maxTitle, maxBody = 256, 16 << 10
	// GitHub is sent each changed file whole.
	maxFiles, maxSent = 1000, 32 * units.MiB
)

// openPR is the one call that reaches out with a token. What it sends is on the record before any of it leaves.
func (s *session) openPR(pr PullRequest) (Result, error) {
	settings, checkout := s.settings.PullRequests, s.Copies.checkout
	proposal := github.Proposal{
		Branch: fmt.Sprintf("%s%s-%d", settings.BranchPrefix, s.job.ID, s.proposed+1), Title: strings.TrimSpace(pr.Title),
		Body: strings.TrimSpace(fmt.Sprintf("%s\n\n---\nOpened by a coding agent from Firebreak sandbox `%s`.", pr.Body, s.job.ID)),
	}
	call := event.Call{Tool: event.ToolOpenPR, Title: text.Head(s.secrets.Redact(proposal.Title), maxTitle), Body: text.Head(s.secrets.Redact(pr.Body), maxBody)}
	var made []byte
	refused := s.checkText(proposal.Title, pr.Body)
	if refused == nil {
		proposal.Changes, refused = s.checkedChanges()
	}
	if refused == nil {
		refused = checkVolume(proposal.Changes, settings.MaxPatch)
	}
	if refused == nil {
		made = s.Copies.target().Format(proposal.Changes)
		call.Size, call.SHA256 = int64(len(made)), sumOf(made)
		refused = s.checkChanges(proposal.Changes, units.Size(len(made)))
	}
	if refused == nil {
		call.Branch, call.Patch = proposal.Branch, made
	}
	st, err := s.allow(call, refused)
	if err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	var proposer *github.Proposer
	var start github.Start
	token, err := settings.Token()
	if err = errors.Join(err, s.syncRecord()); err == nil {
		proposer, err = github.NewProposer(s.Host.Config.GitHub, s.Host.Config.Egress.Uplink(), settings.Repository, token)
	}
	if err == nil && settings.Base != "" {
		start, err = proposer.Find(ctx, checkout.Commit, settings.Base, false)
	} else if err == nil {
		start, err = proposer.Find(ctx, checkout.Commit, checkout.Branch, true)
	}
	result := Result{Branch: proposal.Branch}
	if err == nil {
		s.proposed++ // even one that fails has sent its content
		result.URL, err = proposer.Open(ctx, start, proposal)
	}
	return result, st.end(event.Returned{URL: result.URL}, event.StepFinished{}, err)
}

func refusePR(format string, args ...any) error {
	return refuse("the pull request is refused: "+format, args...)
}

func (s *session) checkText(title, body string) error {
	hidden := func(r rune) bool {
		return unicode.IsControl(r) && !strings.ContainsRune("\n\r\t", r) || unicode.Is(unicode.Bidi_Control, r)
	}
	switch settings := s.settings.PullRequests; {
	case settings.Repository == "":
		return refusePR("none is configured; the operator can set sandbox.pull_requests")
	case s.Copies.checkout.Commit == "":
		return refusePR("the sandbox was not made from the root of a repository that has a commit")
	case s.proposed >= settings.Max:
		return refusePR("the sandbox has used up its %d (sandbox.pull_requests.max)", settings.Max)
	case title == "" || len(title) > maxTitle || strings.ContainsAny(title, "\r\n"):
		return refusePR("the title must be one line of 1 to %d bytes", maxTitle)
	case len(body) > maxBody:
		return refusePR("the body is over %s; shorten it", units.Size(maxBody))
	case strings.ContainsFunc(title+body, hidden):
		return refusePR("the title or the body has control characters")
	}
	if kind := s.secrets.Added(nil, []byte(title+"\n"+body)); kind != "" {
		return refusePR("the title or the body has %s in it", kind)
	}
	return nil
}

// checkVolume counts binary files as they are, since a patch has them compressed.
func checkVolume(changes []patch.Change, maxPatch units.Size) error {
	var all, binary units.Size
	for _, c := range changes {
		if all += units.Size(len(c.New.Data)); !patch.IsText(c.New.Data) {
			binary += units.Size(len(c.New.Data))
		}
	}
	if len(changes) > maxFiles || all > maxSent {
		return refusePR("it changes over %d files, or files of over %s together; take the diff instead", maxFiles, maxSent)
	} else if binary > maxPatch {
		return refusePR("its binary files are over %s (sandbox.pull_requests.max_patch)", maxPatch)
	}
	return nil
}

// checkChanges also makes each change one of the commit's own file, which may have another mode and other line ends than the working copy's.
func (s *session) checkChanges(changes []patch.Change, size units.Size) error {
	settings := s.settings.PullRequests
	if len(changes) == 0 {
		return refusePR("no file has changed")
	} else if size > settings.MaxPatch {
		return refusePR("the patch is over %s (sandbox.pull_requests.max_patch)", settings.MaxPatch)
	}
	deleted := map[string]bool{}
	for _, c := range changes {
		deleted[c.Path] = c.New.Mode == 0
	}
	folders := map[string]bool{}
	for name := range s.Copies.committed {
		for dir := path.Dir(name); !deleted[name] && dir != "." && !folders[dir]; dir = path.Dir(dir) {
			folders[dir] = true
		}
	}
	for i, c := range changes {
		switch workflow, jobFile := runsWithRights(c.Path); {
		case workflow && !settings.Workflows:
			return refusePR("it changes %.200q, and so what GitHub Actions runs (sandbox.pull_requests.allow_workflows)", c.Path)
		case jobFile && !settings.JobFile:
			return refusePR("it changes the job file %.200q (sandbox.pull_requests.allow_job_file)", c.Path)
		case folders[c.Path] && c.New.Mode != 0:
			return refusePR("%.200q would replace a folder whose files the patch does not delete", c.Path)
		case !utf8.ValidString(c.Path):
			return refusePR("the name %.200q is not UTF-8; rename the file", c.Path)
		}
		if kind := s.secrets.Added(nil, []byte(c.Path)); kind != "" && c.Old.Mode == 0 {
			return refusePR("a file's name has %s in it", kind)
		} else if kind := s.secrets.Added(c.Old.Data, c.New.Data); kind != "" {
			return refusePR("%.200q has %s in it", c.Path, kind)
		}
		for dir := path.Dir(c.Path); dir != "."; dir = path.Dir(dir) {
			if _, isEntry := s.Copies.committed[dir]; isEntry && !deleted[dir] {
				return refusePR("%.200q is in a submodule, or beneath what the commit has as a file", c.Path)
			}
		}
		var committed bool
		if changes[i], committed = s.Copies.onCommit(c); !committed {
			return refusePR("%.200q had uncommitted changes when the sandbox was made, which would go along; commit and push those, or take the diff", c.Path)
		}
	}
	return nil
}

// runsWithRights goes by the start of a path, since a link in the place of a folder would change all beneath it.
func runsWithRights(name string) (workflow, jobFile bool) {
	first, rest, _ := strings.Cut(name, "/")
	second, _, _ := strings.Cut(rest, "/")
	first, second = patch.Canonical(first), patch.Canonical(second)
	return first == ".github" && (rest == "" || second == "workflows" || second == "actions"), first == jobfile.Name || first == jobfile.AltName
}

// onCommit reports whether a change starts from the commit's version of its file.
func (c *Copies) onCommit(change patch.Change) (_ patch.Change, ok bool) {
	entry, has := c.committed[change.Path]
	if !has || change.Old.Mode == 0 {
		return change, !has && change.Old.Mode == 0
	}
	if change.New.Mode == change.Old.Mode && change.New.Mode != patch.Symlink && patch.Mode(entry.Mode) != patch.Symlink {
		change.New.Mode = patch.Mode(entry.Mode)
	}
	if c.target().ID(change.Old) != entry.ID && patch.IsText(change.New.Data) {
		for _, data := range []*[]byte{&change.Old.Data, &change.New.Data} {
			*data = bytes.ReplaceAll(*data, []byte("\r\n"), []byte("\n"))
		}
	}
	return change, c.target().ID(change.Old) == entry.ID
}
