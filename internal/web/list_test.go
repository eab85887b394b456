package web_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// listed returns the names on each page.
func listed(v *website.Visitor, query string) string {
	var pages []string
	for cursor := ""; len(pages) == 0 || cursor != ""; {
		page := website.Get[api.JobList](v, "/api/v1/jobs?"+query+"&cursor="+cursor)
		var names []string
		for _, j := range page.Jobs {
			names = append(names, j.Name)
		}
		pages, cursor = append(pages, strings.Join(names, " ")), page.Next
	}
	return strings.Join(pages, "/")
}

func TestTheListIsFilteredAndHasOnlyWhatTheCallerMaySee(t *testing.T) {
	site := start(t, website.Options{})
	passed := site.Add(site.Public, "passed").Start().End(0)
	site.Add(site.Private, "failed").Start().End(1)
	site.AddWith(site.Public, "pushed", nil, func(j *store.Job) {
		j.PullRequest, j.Branch, j.AuthorLogin, j.Outcome = 0, "it's%\u202e", "Maintainer", &event.Outcome{Conclusion: event.Skipped}
	})
	site.Add(site.Private, "running").Start()
	site.AddWith(site.Public, "tagged", nil, func(j *store.Job) { j.PullRequest, j.Branch, j.Tag, j.Repository = 0, "", "v1", "acme/gadgets" })

	auditor := site.Bearer(site.Token(store.Auditor))
	for query, want := range map[string]string{
		"": "tagged running pushed failed passed", "limit=2": "tagged running/pushed failed/passed", "limit=5&name=": "tagged running pushed failed passed",
		"state=queued": "tagged", "state=running": "running", "state=Completed&limit=1": "pushed/failed/passed", "conclusion=failure": "failed",
		"repository=ACME/vault": "running failed", "repository=acme/widgets": "tagged pushed passed", "repository=acme/gadgets": "tagged pushed passed",
		"repository=" + url.QueryEscape(site.GitHub.URL+"/acme/vault.git"): "running failed", "repository=acme/none": "",
		"name=passed": "passed", "name=pass%25": "", "branch=v1": "tagged", "branch=refs/heads/feature&state=running": "running",
		"branch=" + url.QueryEscape("it's%\u202e"): "pushed", "author=+@maintainer+": "pushed", "pull_request=%232": "failed",
		"commit=" + strings.ToUpper(passed.HeadSHA[:7]): "passed", "commit=" + passed.HeadSHA + "&conclusion=failure": "",
	} {
		must.Equal(t, query, listed(auditor, query), want)
	}
	jobs := website.Get[api.JobList](auditor, "/api/v1/jobs").Jobs
	must.Contain(t, jobs[0].Waiting, "its turn has not come")
	must.Equal(t, "a hostile branch", jobs[2].Branch, `it's%\u202e`)

	reader, stranger := site.Bearer(site.Token(store.Reader, fmt.Sprint(site.Public.ID))), site.SignIn(fakegithub.Stranger)
	must.Equal(t, "a reader's", listed(reader, "limit=2"), "tagged pushed/passed")
	must.Equal(t, "a reader's of another repository", listed(reader, "repository=acme/vault")+listed(reader, "name=failed"), "")
	must.Equal(t, "a stranger's", listed(stranger, "")+listed(stranger, "repository=acme/vault"), "")
	must.Equal(t, "a maintainer's", listed(site.SignIn(fakegithub.Maintainer), "state=completed"), "pushed failed passed")
}
