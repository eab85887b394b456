package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"crypto/rand"

	"github.com/riverqueue/river"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func moment(ms int64) time.Time { return time.UnixMilli(ms).UTC() }

func names(jobs []Job) (all []string) {
	for _, j := range jobs {
		all = append(all, j.Name)
	}
	return all
}

func is(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func same[T any](t *testing.T, what string, got T, want string) {
	t.Helper()
	must.Equal(t, what, fmt.Sprint(got), want)
}

// These have no table in common, and so share a database.
func TestWhatIsKeptBesideJobs(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		must.Do(t, errors.Join(s.Ping(t.Context()), s.CheckAccessTables(t.Context()), s.CheckKeeping(t.Context())))
		for name, test := range map[string]func(*testing.T, *Store){
			"tokens": checkTokens, "sessions": checkSessions, "approvals": checkApprovals, "GitHub": checkWhatGitHubSaid, "pools": checkPools, "deliveries": checkDeliveries,
		} {
			t.Run(name, func(t *testing.T) { test(t, s) })
		}
	})
}

func checkTokens(t *testing.T, s *Store) {
	ctx := t.Context()
	token := Token{Name: "Zed", Role: Reader, Repositories: []Scope{{1 << 40, "acme/a"}}, CreatedBy: "me", Created: moment(1), Expires: moment(9)}
	must.Do(t, errors.Join(s.AddToken(ctx, token, []byte{0, 1}), s.AddToken(ctx, Token{Name: "a"}, []byte{2})))
	is(t, "its name in another case", s.AddToken(ctx, Token{Name: "zED"}, []byte{3}), ErrNameTaken)
	must.Do(t, errors.Join(s.TouchToken(ctx, "ZED", moment(2)), s.RevokeToken(ctx, "zed", moment(3)), s.RevokeToken(ctx, "Zed", moment(4))))
	token.Used, token.Revoked = moment(2), moment(3)
	all := must.Get(s.Tokens(ctx))
	same(t, "the oldest, by name and by hash", []Token{all[0], must.Get(s.TokenNamed(ctx, "zeD")), must.Get(s.TokenByHash(ctx, []byte{0, 1}))}, fmt.Sprint([]Token{token, token, token}))
	must.Equal(t, "the other works", len(all) == 2 && all[1].Works(time.Now()), true)
	is(t, "another name", errOf(s.TokenNamed(ctx, "Zed\x00\xff")), ErrNoToken)
	is(t, "another hash", errOf(s.TokenByHash(ctx, []byte{0})), ErrNoToken)
}

func checkSessions(t *testing.T, s *Store) {
	ctx := t.Context()
	session := func(hash byte, user, expires int64) Session {
		return Session{Hash: []byte{hash}, UserID: user, Login: "who", Sealed: []byte{0, 255}, Expires: moment(expires)}
	}
	for _, n := range []Session{session(9, 1, 100), session(8, 1, 100), session(7, 2, 10), session(6, 3, 100)} {
		must.Do(t, s.AddSession(ctx, n, 2, moment(0)))
	}
	is(t, "one that has expired", errOf(s.Session(ctx, []byte{7}, moment(10))), ErrNoSession)
	must.Do(t, errors.Join(s.AddSession(ctx, session(5, 1, 100), 2, moment(10)), s.EndSession(ctx, []byte{6})))
	var left []Session
	for hash := range byte(10) {
		if n, err := s.Session(ctx, []byte{hash}, moment(0)); !errors.Is(err, ErrNoSession) {
			left = append(left, n)
		}
	}
	same(t, "those left", left, fmt.Sprint([]Session{session(5, 1, 100), session(8, 1, 100)}))
}

func checkApprovals(t *testing.T, s *Store) {
	ctx := t.Context()
	for _, a := range []Approval{{"b", 1, "first"}, {"b", 2, "second"}, {"a", 0, ""}} {
		must.Do(t, errors.Join(s.Approve(ctx, commit, a), s.AddContributor(ctx, 1<<40, 7)))
	}
	same(t, "approvals", must.Get(s.Approvals(ctx, commit)), "[{a 0 } {b 1 first}]")
	same(t, "another commit's", must.Get(s.Approvals(ctx, Commit{5, "b"})), "[]")
	same(t, "contributors", []bool{must.Get(s.IsContributor(ctx, 1<<40, 7)), must.Get(s.IsContributor(ctx, 1, 7))}, "[true false]")
}

func checkWhatGitHubSaid(t *testing.T, s *Store) {
	ctx, later := t.Context(), time.Now().Add(time.Hour).UnixMilli()
	for _, h := range []Hold{{2, moment(later)}, {2, moment(later + 2)}, {2, moment(later + 1)}, {1, moment(5)}, {0, moment(later)}} {
		must.Do(t, s.SetHold(ctx, h))
	}
	same(t, "holds", must.Get(s.Holds(ctx)), fmt.Sprint([]Hold{{0, moment(later)}, {2, moment(later + 2)}}))
	must.Equal(t, "reconciled at first", must.Get(s.Reconciled(ctx)), time.Time{})
	must.Do(t, errors.Join(s.SetReconciled(ctx, moment(5)), s.SetReconciled(ctx, moment(later))))
	must.Equal(t, "reconciled", must.Get(s.Reconciled(ctx)), moment(later))
}

func checkPools(t *testing.T, s *Store) {
	ctx, pools := t.Context(), []PoolStatus{{Name: "z", Reason: "\x00"}, {Name: "a", Busy: 2}}
	must.Do(t, errors.Join(s.SetPools(ctx, make([]PoolStatus, 3)), s.SetPools(ctx, pools)))
	same(t, "pools", must.Get(s.Pools(ctx)), fmt.Sprint(pools))
	first, _, err := s.ClaimRunnerScopes(ctx, []string{"a", "swept", "B"})
	must.Do(t, errors.Join(err, s.ReleaseRunnerScope(ctx, "swept")))
	mark, claimed, err := s.ClaimRunnerScopes(ctx, []string{"a"})
	must.Do(t, err)
	must.Equal(t, "the mark", mark == first && len(mark) == 10 && strings.Trim(mark, "0123456789abcdef") == "", true)
	same(t, "scopes", claimed, "[B a]")
}

func checkDeliveries(t *testing.T, s *Store) {
	ctx := t.Context()
	must.Get(s.AddDelivery(ctx, Delivery{GUID: "guid", Event: "push", Payload: []byte("\x00\xff")}, Plan))
	d := must.Get(s.Delivery(ctx, 1))
	must.Equal(t, "the delivery", fmt.Sprintf("%s %s %d %t\n", d.GUID, d.Event, d.Payload, d.Received.IsZero()), "guid push [0 255] false\n")
	guid, digest, err := s.DeliveryIdentity(ctx, "1")
	must.Equal(t, "its identity", fmt.Sprintln(guid, len(digest), err), "guid 64 <nil>\n")
	_, _, err = s.DeliveryIdentity(ctx, "x")
	is(t, "no number", err, sql.ErrNoRows)
	must.Do(t, errors.Join(s.Command(ctx, Retry, "job"), s.CommandBy(ctx, Approve, "\x00", event.Account{ID: 7})))
	must.Equal(t, "pending", fmt.Sprint(s.Pending(ctx)), "3 0 0 <nil>")
}

func TestACommitsJobsFromPlanningToTheirSeals(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r, ctx := rigAt(t, place), t.Context()
		head := Trigger{Commit: commit, Installation: 1, Trust: Untrusted, Repository: "Acme/App"}
		job := func(name string, needs ...string) Job { return Job{Trigger: head, Name: name, Needs: needs} }
		must.Do(t, errors.Join(r.MoveHead(ctx, "refs/heads/b", head, ""), r.MoveHead(ctx, "pull/1", head, "")))
		old := r.put(QueueLimits{9, 9}, job("build"))[0]
		added := r.put(QueueLimits{9, 9}, job("build"), job("lint"), job("test", "build"), job("deploy", "lint", "test"))
		build, lint, test, deploy := added[0].ID, added[1].ID, added[2].ID, added[3].ID
		same(t, "the one replaced", r.status(old.ID), "cancelled superseded")
		same(t, "current jobs", names(must.Get(r.CurrentJobs(ctx, commit))), "[build lint test deploy]")
		same(t, "the current build", must.Get(r.CurrentJob(ctx, commit, "build", Untrusted)).ID, build)
		is(t, "a trusted build", errOf(r.CurrentJob(ctx, commit, "build", Trusted)), ErrNoJob)
		same(t, "the newest", names(must.Get(r.Jobs(ctx, 2))), "[deploy test]")
		same(t, "depth", must.Get(r.Depth(ctx)), fmt.Sprint(Depth{4, 2, must.Get(r.Job(ctx, build)).Created}))
		same(t, "busy", must.Get(r.Busy(ctx, 1)), fmt.Sprint([]Trigger{head}))
		same(t, "heads", must.Get(r.Heads(ctx, commit)), fmt.Sprint([]Trigger{head, head}))
		same(t, "known", append(must.Get(r.KnownRepositories(ctx)), must.Get(r.KnownRepository(ctx, 5))), "[{5 1 Acme/App} {5 1 Acme/App}]")
		same(t, "by name", []int64{must.Get(r.RepositoryNamed(ctx, "acme/APP")), must.Get(r.RepositoryNamed(ctx, "acme"))}, "[5 0]")

		is(t, "a claim before its needs", errOf(r.Claim(ctx, test)), ErrNoJob)
		must.Do(t, errors.Join(errOf(r.Claim(ctx, build)), r.SetPublic(ctx, build, 1, true), r.Finish(ctx, Lease{build, 1}, passed), errOf(r.Claim(ctx, test))))
		must.Do(t, r.CancelBy(ctx, lint, "someone"))
		same(t, "what needed it", r.status(deploy), "cancelled needs")
		must.Get(r.Revise(ctx, commit, QueueLimits{}, func([]Job) Revision { return Revision{Resolve: map[string]event.Outcome{lint: passed}} }))
		same(t, "resolved", r.status(lint), "success ")
		must.Do(t, errors.Join(r.DropHead(ctx, "pull/1", commit, ""), r.DropHead(ctx, "refs/heads/b", Commit{5, "other"}, "")))
		must.Equal(t, "cancelled while a head wants it", must.Get(r.Renew(ctx, Lease{test, 1})), false)

		must.Do(t, errors.Join(r.SetSeal(ctx, build, 1, "first"), r.SetSeal(ctx, build, 1, "second")))
		a := must.Get(r.Attempts(ctx, build))
		must.Equal(t, "its attempt", fmt.Sprintln(len(a), a[0].Number, a[0].Public, a[0].Unchained, a[0].Seal), "1 1 true false first\n")
		same(t, "sealed", must.Get(r.Sealed(ctx)), fmt.Sprint(a))
		var unsealed []string
		for _, a := range append(must.Get(r.Unsealed(ctx, -1)), must.Get(r.Unsealed(ctx, 1))...) {
			unsealed = append(unsealed, a.Job)
		}
		same(t, "unsealed", unsealed, fmt.Sprint([]string{old.ID, test, lint, deploy, old.ID}))
		must.Equal(t, "pending", fmt.Sprint(r.Pending(ctx)), "1 4 5 <nil>")

		r.advance(staleAfter + time.Hour)
		must.Do(t, r.Prune(ctx, time.Hour))
		same(t, "heads and letters, with a job running", []int{r.count("heads"), r.count("outbox")}, "[1 0]")
		must.Do(t, r.Finish(ctx, Lease{test, 1}, passed))
		r.advance(2 * time.Hour)
		must.Do(t, r.Prune(ctx, time.Hour))
		same(t, "heads and letters, later", []int{r.count("heads"), r.count("outbox")}, "[0 1]")
		same(t, "depth of an empty queue", must.Get(r.Depth(ctx)), fmt.Sprint(Depth{}))
	})
}

func TestLettersWaitAndAreReaddressed(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r, ctx := rigAt(t, place, "test"), t.Context()
		other := queued("other")
		other.RepositoryID, other.Installation = 6, 1<<40
		r.put(QueueLimits{9, 9}, other)
		same(t, "addressees", must.Get(r.Addressees(ctx)), "[1 1099511627776]")
		letter := must.Get(r.NextLetter(ctx, 1, News))
		must.Do(t, errors.Join(r.Postpone(ctx, letter, time.Hour), r.Cancel(ctx, letter.Job)))
		is(t, "after a failure, even with a result", errOf(r.NextLetter(ctx, 1, Progress)), ErrNoJob)
		r.advance(time.Hour + time.Second)
		must.Equal(t, "failures", must.Get(r.NextLetter(ctx, 1, Result)).Failures, 1)
		must.Do(t, errors.Join(r.Postpone(ctx, letter, time.Hour), r.Hurry(ctx, 1)))
		must.Do(t, r.Sent(ctx, must.Get(r.NextLetter(ctx, 1, Result)), Check{ID: 7}, true))
		must.Equal(t, "with more to send", must.Get(r.NextLetter(ctx, 1, Progress)).Urgency, Later)

		must.Do(t, errors.Join(r.Park(ctx, letter), r.Readdress(ctx, 6, 9)))
		same(t, "while one is parked", must.Get(r.Addressees(ctx)), "[1099511627776]")
		must.Do(t, r.Readdress(ctx, 5, 2))
		job := must.Get(r.Job(ctx, must.Get(r.NextLetter(ctx, 2, Later)).Job))
		must.Equal(t, "its job", job.Trigger, Trigger{Commit: commit, Installation: 2, Trust: Untrusted})
		must.Equal(t, "its repository", must.Get(r.KnownRepository(ctx, 5)).Installation, 2)
	})
}

func TestASenderThatIsBehindDoesNoHarm(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r, ctx := rigAt(t, place, "test"), t.Context()
		behind := must.Get(r.NextLetter(ctx, 1, Progress))
		id, begun, known := behind.Job, Check{Name: "test", Unsure: moment(5)}, Check{ID: 1 << 40, Name: "test", Annotated: 2}
		must.Do(t, r.BeginWrite(ctx, id, Check{}, begun))
		for _, was := range []Check{{}, {Name: "test"}, {Unsure: moment(5)}, {1, "test", moment(5), 0}, {0, "test", moment(5), 1}} {
			is(t, fmt.Sprint("a write after ", was), r.BeginWrite(ctx, id, was, known), ErrStale)
		}
		must.Equal(t, "the Check", must.Get(r.Job(ctx, id)).Check, begun)
		must.Do(t, r.Sent(ctx, behind, known, false))
		must.Equal(t, "letters", r.count("outbox"), 0)

		must.Do(t, r.Sent(ctx, behind, known, false))
		must.Do(t, r.Sent(ctx, must.Get(r.NextLetter(ctx, 1, Later)), known, false)) // its write is followed by another
		must.Do(t, errors.Join(r.Cancel(ctx, id), r.Sent(ctx, behind, known, false)))
		result := must.Get(r.NextLetter(ctx, 1, Result))
		must.Do(t, errors.Join(r.Sent(ctx, behind, known, false), r.Sent(ctx, result, known, false)))
		must.Equal(t, "letters, when its write may have covered the result", r.count("outbox"), 1)

		must.Do(t, errors.Join(r.SetCheck(ctx, id, Check{}), r.SetCheck(ctx, id, Check{ID: 8}), r.Sent(ctx, behind, Check{}, false)))
		must.Equal(t, "the Check in the end", must.Get(r.Job(ctx, id)).Check, known)
	})
}

func TestNoTextMakesAWriteFail(t *testing.T) {
	atBoth(t, func(t *testing.T, place config.Place) {
		r, ctx := rigAt(t, place), t.Context()
		var long strings.Builder // random, or PostgreSQL would compress it
		for long.Len() < 10000 {
			long.WriteString(rand.Text())
		}
		for _, text := range []string{"a\x00b", "a\xffb", `\u0000`, "\\\x00", `\\u0000"`, long.String()} {
			exact := strings.ToValidUTF8(text, "\uFFFD") // as JSON has it
			job := pushedToMain(rand.Text())
			job.Branch, job.DefaultBranch, job.AuthorLogin, job.Plan.Notes = text, text, text[:min(len(text), 39)], []string{text}
			id := r.put(QueueLimits{9, 9}, job)[0].ID
			must.Get(r.Claim(ctx, id))
			must.Do(t, r.Finish(ctx, Lease{id, 1}, event.Outcome{Conclusion: event.Success, Message: text}))
			got := must.Get(r.Baseline(ctx, job))
			must.Equal(t, "what came back", got.ID+got.Branch+got.Plan.Notes[0]+got.Outcome.Message, id+exact+exact+exact)

			job.Name, job.Plan.Actions = text, &event.Actions{Pool: "pool", Observing: true}
			id = must.Get(r.AddActionsJob(ctx, job)).ID
			must.Do(t, errors.Join(r.Finish(ctx, Lease{id, 1}, passed), r.NoteSIEMError(ctx, "siem", text), r.NotePass(ctx, moment(1), []string{text})))
			must.Equal(t, "observed", must.Get(r.Observed(ctx, "pool"))[0].ID, id)
			found, _, err := r.List(ctx, Filter{AllVisible: true, Name: text, Ref: exact}, 1)
			must.Equal(t, "listed", err == nil && len(found) == 1 && found[0].ID == id, true)
		}
		r.taken("not observing")
		must.Equal(t, "observed in all", len(must.Get(r.Observed(ctx, "pool")))+len(must.Get(r.Observed(ctx, ""))), 6)

		startTasks(t, r.Store, func(context.Context, *river.Job[PlanTask]) error {
			return river.JobCancel(errors.New("git said \x00\xff"))
		})
		must.Eventually(t, "the task to be marked as ended", func() bool { return r.count("river_job WHERE state = 'cancelled'") == 1 })
	})
}
