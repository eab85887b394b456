package jobs

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/webhook"
)

// answers says what becomes of a captured delivery, by the start of its file's name. Any other is acknowledged and changes nothing.
var answers = map[string]string{
	"pull_request.opened":           "starts a trusted job",
	"pull_request.reopened":         "starts a trusted job",
	"pull_request.synchronize":      "starts a trusted job",
	"pull_request.ready_for_review": "starts a trusted job",
	"merge_group.checks_requested":  "starts an untrusted job",
	"pull_request.closed":           "cancels",
	"push.with-installation":        "cancels", // it deletes a tag
	"installation.deleted":          "cancels",
	"installation.suspend":          "cancels",
	"installation_repositories":     "cancels",
	"check_run.rerequested":         "runs again",
	"check_suite.rerequested":       "runs again",
}

// Deliveries captured from GitHub are not ours to ship. The variable names a folder of EVENT.variant.json files.
// Each goes to a stand-in that has its repository, and only the ids of commits, Checks and the App are replaced.
func TestCapturedDeliveries(t *testing.T) {
	dir := os.Getenv("FIREBREAK_PAYLOADS")
	if dir == "" {
		t.Skip("FIREBREAK_PAYLOADS names no folder of captured deliveries")
	}
	paths := must.Get(filepath.Glob(dir + "/*.json"))
	must.Equal(t, "the folder has deliveries", len(paths) > 0, true)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want := "changes nothing"
			for prefix, answer := range answers {
				if strings.HasPrefix(filepath.Base(path), prefix) {
					want = answer
				}
			}
			name, _, _ := strings.Cut(filepath.Base(path), ".")
			must.Equal(t, "it", replay(t, name, must.Get(os.ReadFile(path))), want)
		})
	}
}

func replay(t *testing.T, name string, payload []byte) (answer string) {
	r := newStoppedRig(t, "")
	r.config.Repositories = []string{"*/*"}
	e := must.Get(webhook.Parse(name, payload))
	replace := func(old, with string) { payload = bytes.ReplaceAll(payload, []byte(old), []byte(with)) }
	if e.Repository.ID != 0 {
		r.repo = must.Get(r.hub.AddRepository(e.Repository.FullName))
		r.repo.ID = e.Repository.ID
		r.base = must.Get(r.repo.Commit("refs/heads/main", "", files{jobfile.Name: job("x")}))
		must.Get(r.repo.Git("update-ref", branchPrefix+e.Repository.DefaultBranch, r.base))
		r.repo.Grant(fakegithub.User(e.Sender), "write")
	}
	if e.Installation != 0 {
		r.repo.Installation = e.Installation
	}
	r.start()

	// Each event finds something that it could wrongly or rightly change.
	switch pr := e.PullRequest; {
	case e.Check != nil:
		check := r.await(r.open(1, "x"), "completed")
		replace(e.Check.HeadSHA, check.HeadSHA)
		replace(`"external_id": ""`, `"external_id": "`+check.ExternalID+`"`)
		payload = regexp.MustCompile(`("app": \{\s*"id": )\d+`).ReplaceAll(payload, fmt.Append(nil, "${1}", fakegithub.AppID))
	case e.Push != nil:
		sha := r.commit(e.Push.Ref, job("wait"))
		r.pushed(e.Push.Ref, "", maintainer)
		r.await(pullRequest{HeadSHA: sha}, "in_progress")
		must.Get(r.repo.Git("update-ref", "-d", e.Push.Ref))
	case e.MergeGroup != nil:
		replace(e.MergeGroup.HeadSHA, r.commit(e.MergeGroup.HeadRef, job("x")))
	case pr != nil:
		there := r.push(pr.Number, job("wait"))
		if pr.Closed {
			r.await(r.announce(there, "opened"), "in_progress")
		}
		there.BaseBranch, there.Closed = pr.BaseBranch, pr.Closed
		r.repo.Update(there)
		replace(pr.HeadSHA, there.HeadSHA)
	default:
		r.await(r.open(1, "wait"), "in_progress")
		r.repo.SetAccess(fakegithub.Suspended)
	}

	before := len(r.jobs())
	r.send(name, payload)
	switch jobs := r.jobs(); {
	case len(jobs) > before && before > 0:
		return "runs again"
	case len(jobs) > before:
		return map[store.Trust]string{store.Trusted: "starts a trusted job", store.Untrusted: "starts an untrusted job"}[jobs[0].Trust]
	case before > 0 && jobs[0].Cancel != nil:
		return "cancels"
	default:
		return "changes nothing"
	}
}
