package access

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

var anonymous Caller

func TestNobodyMeetsAnUnknownNeed(t *testing.T) {
	r := newRig(t)
	job := r.run(r.repository("acme/app", fakegithub.Public))
	for _, need := range []Need{0, Operate + 1} {
		r.expect("an operator", r.signedIn(operator).caller(), need, job, ErrForbidden)
		r.expect("anonymous", anonymous, need, job, ErrUnauthenticated)
	}
	r.expect("an operator operates", r.signedIn(operator).caller(), Operate, nil, nil)
	r.expect("an auditor does not", r.signedIn(auditor).caller(), Operate, nil, ErrForbidden)
}

func TestAJobIsPublicOnlyWhileItsAttemptIs(t *testing.T) {
	r := newRig(t)
	repo := r.repository("acme/app", fakegithub.Private)
	queuedInPrivate := r.queue(repo)
	repo.SetVisibility(fakegithub.Public)
	r.expect("queued while private", anonymous, ViewJob, queuedInPrivate, ErrUnauthenticated)

	queued := r.queue(repo)
	r.expect("queued", anonymous, ViewJob, queued, nil)
	job := r.attempt(queued, true)
	r.expect("running", anonymous, ViewJob, job, nil)
	must.Equal(t, "an attempt to come", r.Allow(t.Context(), anonymous, ViewJob, job, 2), error(ErrUnauthenticated))
	must.Do(t, r.db.SetPublic(t.Context(), job.ID, 1, false))
	r.expect("once it reaches something private", anonymous, ViewJob, job, ErrUnauthenticated)
	r.expect("as a stream saw it in the queue", anonymous, ViewJob, queued, ErrUnauthenticated)

	first := r.run(repo)
	r.attempt(first, false)
	r.expect("a public attempt before one that is not", anonymous, ViewJob, first, ErrUnauthenticated)

	unrun := r.queue(repo)
	must.Get(r.db.Revise(t.Context(), unrun.Commit, store.QueueLimits{Repository: 9, Author: 9}, func([]store.Job) store.Revision {
		waiting := store.Job{Name: "gated", Trigger: unrun.Trigger, Outcome: &event.Outcome{Conclusion: event.ActionRequired}}
		return store.Revision{Add: []store.Job{waiting}}
	}))
	r.expect("ended without running", anonymous, ViewJob, new(must.Get(r.db.CurrentJob(t.Context(), unrun.Commit, "gated", store.Untrusted))), nil)

	r.restart("web: {public: false}")
	r.expect("with web.public off", anonymous, ViewJob, unrun, ErrUnauthenticated)
}

func TestARepositoryMustStillBePublic(t *testing.T) {
	r := newRig(t)
	repo := r.repository("acme/app", fakegithub.Public)
	job := r.run(repo)
	for name, hide := range map[string]func(){
		"private":     func() { repo.SetVisibility(fakegithub.Private) },
		"internal":    func() { repo.SetVisibility(fakegithub.Internal) },
		"uninstalled": func() { repo.SetAccess(fakegithub.Uninstalled) },
		"unanswered":  func() { r.outage(true) },
		"internal, and not called private": func() {
			r.hub.SetFault(func(*http.Request) fakegithub.Fault {
				return fakegithub.Fault{Status: http.StatusOK, Body: fmt.Sprintf(`{"repositories":[{"id":%d,"private":false,"visibility":"internal"}]}`, repo.ID)}
			})
		},
		"answered for another": func() {
			r.hub.SetFault(func(*http.Request) fakegithub.Fault {
				return fakegithub.Fault{Status: http.StatusOK, Body: `{"repositories":[{"id":1,"private":false,"visibility":"public"}]}`}
			})
		},
	} {
		r.expect("before it is "+name, anonymous, ViewJob, job, nil)
		hide()
		r.pass(time.Minute)
		r.expect(name, anonymous, ViewJob, job, ErrUnauthenticated)
		repo.SetVisibility(fakegithub.Public)
		repo.SetAccess(fakegithub.Installed)
		r.outage(false)
		r.pass(time.Minute)
	}
	must.Contain(t, r.warnings(), "public jobs need a sign-in until")
}

func TestARepositoryIsKnownByItsNumber(t *testing.T) {
	r := newRig(t)
	repo := r.repository("acme/app", fakegithub.Public)
	job := r.run(repo)
	reader := must.Get(r.bearer(r.token(TokenSpec{Name: "app", Role: store.Reader, Repositories: []string{"ACME/app"}})))
	repo.Rename("acme/old")
	repo.Installation++
	r.queue(repo)
	r.expect("renamed, and installed anew", anonymous, ViewJob, job, nil)

	repo.SetVisibility(fakegithub.Private)
	heir := r.repository("acme/app", fakegithub.Public)
	heir.Grant(ada, "admin")
	heirs := r.run(heir)
	r.pass(time.Minute)
	r.expect("a public one has its name", anonymous, ViewJob, job, ErrUnauthenticated)
	r.expect("that one's owner", r.signedIn(ada).caller(), ViewJob, job, ErrNotFound)
	r.expect("a token follows the repository", reader, ReadRepository, job, nil)
	r.expect("and not the name", reader, ReadRepository, heirs, ErrForbidden)
}

func TestACrowdAsksGitHubOnce(t *testing.T) {
	r := newRig(t)
	repo := r.repository("acme/app", fakegithub.Public)
	repo.Grant(ada, "write")
	job, writer := r.run(repo), r.signedIn(ada).caller()
	crowd := func(view, change error) {
		var visitors sync.WaitGroup
		for range 20 {
			visitors.Go(func() { r.expect("a visitor", anonymous, ViewJob, job, view) })
			visitors.Go(func() { r.expect("a writer", writer, WriteRepository, job, change) })
		}
		visitors.Wait()
	}
	questions := func() string {
		return fmt.Sprint(r.asked("/installation/repositories"), r.asked("/user/installations"))
	}
	crowd(nil, nil)
	r.pass(59 * time.Second)
	crowd(nil, nil)
	must.Equal(t, "questions", questions(), "1 2")

	r.pass(time.Second)
	r.outage(true)
	crowd(ErrUnauthenticated, ErrUnavailable)
	crowd(ErrUnauthenticated, ErrUnavailable)
	must.Equal(t, "questions, with an outage", questions(), "2 3")
	r.expect("an outage does not show which jobs exist", writer, ViewJob, nil, ErrUnavailable)

	r.outage(false)
	r.pass(retryAfter)
	crowd(nil, nil)
}

func TestAVisitorWhoLeavesSpoilsNoAnswer(t *testing.T) {
	r := newRig(t)
	repo := r.repository("acme/app", fakegithub.Public)
	repo.Grant(ada, "write")
	job := r.run(repo)
	for need, c := range map[Need]Caller{ViewJob: anonymous, WriteRepository: r.signedIn(ada).caller()} {
		ctx, leave := context.WithCancel(t.Context())
		r.hub.SetFault(func(*http.Request) fakegithub.Fault {
			leave()
			return fakegithub.Fault{}
		})
		_ = r.Allow(ctx, c, need, job, 1)
		r.expect("the next visitor", c, need, job, nil)
	}
}

func TestAHangingGitHubHoldsUpOnlyTheOneWhoAsks(t *testing.T) {
	r := newRig(t)
	job := r.run(r.repository("acme/app", fakegithub.Public))
	reader := must.Get(r.bearer(r.token(TokenSpec{Name: "app", Role: store.Reader, Repositories: []string{"acme/app"}})))
	r.expect("a token", reader, ViewJob, job, nil)
	must.Equal(t, "questions for a token", r.asked("/installation/repositories"), 0)

	r.pass(fresh)
	r.visibility.turnWait = time.Millisecond
	asked, answer := make(chan struct{}), make(chan struct{})
	hanging := sync.OnceFunc(func() { close(asked) })
	r.hub.SetFault(func(*http.Request) fakegithub.Fault {
		hanging()
		return fakegithub.Fault{Until: answer}
	})
	var first sync.WaitGroup
	first.Go(func() { r.expect("the one who asks", anonymous, ViewJob, job, nil) })
	defer first.Wait()
	defer close(answer)
	<-asked
	r.expect("the next", anonymous, ViewJob, job, ErrUnauthenticated)
}

func TestHundredsOfRepositoriesCostAFewRequests(t *testing.T) {
	r := newRig(t)
	var jobs []*store.Job
	for i := range 230 {
		repo := r.hub.AddWithoutGit(fmt.Sprint("acme/r", i))
		if repo.Grant(ada, "write"); i%10 == 9 {
			jobs = append(jobs, r.queue(repo))
		}
		if i == 229 {
			repo.SetVisibility(fakegithub.Private)
		}
	}
	for i, job := range jobs {
		must.Equal(t, "a visitor of every page", r.Allow(t.Context(), anonymous, ViewJob, job, 0) == nil, i != 22)
	}
	must.Equal(t, "five alone, and then three pages", r.asked("/installation/repositories"), 8)

	ids, all, err := r.Repositories(t.Context(), r.signedIn(ada).caller())
	must.Equal(t, "a writer's", fmt.Sprint(len(ids), all, err), "230 false <nil>")
	must.Equal(t, "the installations and three pages", r.asked("/user/installations"), 4)
}

func TestVisitorsCannotUseUpTheRateLimit(t *testing.T) {
	r := newRig(t)
	r.restart("  requests_per_hour: 720\n") // three a minute for visitors, and the list has four pages
	var jobs []*store.Job
	for i := range 301 {
		if repo := r.hub.AddWithoutGit(fmt.Sprint("acme/r", i)); i < 12 {
			jobs = append(jobs, r.queue(repo))
		}
	}
	for minute := range 3 {
		shown := 0
		for _, job := range jobs {
			if r.Allow(t.Context(), anonymous, ViewJob, job, 0) == nil {
				shown++
			}
		}
		must.Equal(t, "requests", r.asked("/installation/repositories"), 3*(minute+1))
		must.Equal(t, "pages shown, the list being asked for only once", shown, min(2+minute, 3))
		r.pass(time.Minute)
	}
	must.Equal(t, "warnings", strings.Count(r.warnings(), "raise github.requests_per_hour"), 3)
}

func TestRightsAreGitHubsOfTheLastMinute(t *testing.T) {
	r := newRig(t)
	repo := r.repository("acme/app", fakegithub.Private)
	job, b := r.run(repo), r.signedIn(ada)
	c := b.caller()
	for _, row := range []struct {
		visibility   fakegithub.Visibility
		role         string
		read, change error
	}{
		{fakegithub.Private, "admin", nil, nil},
		{fakegithub.Private, "none", ErrNotFound, ErrNotFound},
		{fakegithub.Private, "read", nil, ErrForbidden},
		{fakegithub.Public, "read", ErrNotFound, ErrNotFound},
		{fakegithub.Public, "triage", nil, ErrForbidden},
		{fakegithub.Public, "write", nil, nil},
		{fakegithub.Internal, "read", nil, ErrForbidden},
	} {
		repo.SetVisibility(row.visibility)
		repo.Grant(ada, row.role)
		r.pass(time.Minute)
		what := fmt.Sprint(row.role, " on ", row.visibility)
		r.expect(what, c, ViewJob, job, row.read)
		r.expect(what, c, WriteRepository, job, row.change)
		ids, _, _ := r.Repositories(t.Context(), c)
		must.Equal(t, what+" is listed", len(ids) == 1, row.read == nil)
	}

	r.hub.Deauthorize(ada)
	r.pass(time.Minute)
	r.expect("once the consent is taken back", c, ViewJob, job, ErrUnauthenticated)
	must.Equal(t, "signed in", b.me().SignedIn, false)
}

func TestOneClosedInstallationHidesNoOther(t *testing.T) {
	r := newRig(t)
	closed, open, unserved := r.repository("a/a", fakegithub.Private), r.repository("b/b", fakegithub.Private), r.repository("c/c", fakegithub.Private)
	closed.Installation, unserved.Installation = 1, 2
	for _, repo := range []*fakegithub.Repository{closed, open, unserved} {
		repo.Grant(ada, "read")
	}
	c := r.signedIn(ada).caller()
	r.hub.SetFault(func(request *http.Request) (f fakegithub.Fault) {
		if strings.Contains(request.URL.Path, "/installations/1/") {
			f.Status = http.StatusForbidden
		}
		return f
	})
	hidden, shown := r.run(closed), r.run(open)
	r.expect("closed", c, ViewJob, hidden, ErrNotFound)
	r.expect("open", c, ViewJob, shown, nil)
	must.Equal(t, "questions about one that has no job", r.asked("/installations/2/"), 0)
}

func TestAUsersRateLimitHoldsNoCheck(t *testing.T) {
	r := newRig(t)
	job, c := r.run(r.repository("acme/app", fakegithub.Private)), r.signedIn(ada).caller()
	r.hub.SetFault(func(*http.Request) fakegithub.Fault {
		return fakegithub.Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"600"}}}
	})
	for range 2 {
		r.expect("limited", c, ViewJob, job, ErrUnavailable)
		r.pass(5 * time.Minute / 2)
	}
	must.Equal(t, "requests", r.asked("/user/installations"), 1)
	must.Equal(t, "holds", r.app.Holds.Left(0)+r.app.Holds.Left(job.Installation), 0)
}

func TestRolesGoByNumber(t *testing.T) {
	r := newRig(t)
	r.expect("another with the operator's login", r.signedIn(fakegithub.User{ID: 21, Login: operator.Login}).caller(), Audit, nil, ErrForbidden)
	b := r.signedIn(fakegithub.User{ID: operator.ID, Login: "renamed"})
	r.expect("the operator under a new login", b.caller(), Operate, nil, nil)
	r.restart(r.hub.SignInConfig(site))
	r.expect("once the configuration drops them", b.caller(), SignedIn, nil, ErrUnauthenticated)
}
