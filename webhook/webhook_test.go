package webhook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const (
	secret  = "It's a Secret to Everybody"
	maxBody = 1 << 20
	sha     = "0123456789abcdef0123456789abcdef01234567"
	opened  = `{"action":"opened","installation":{"id":3800000000000000001},
		"repository":{"id":5,"full_name":"acme/app","default_branch":"main","custom_properties":{"teams":["a","b"]}},
		"pull_request":{"number":3,"title":"a+b & 100% \ud83d","head":{"sha":"` + sha + `","ref":"x","repo":{"id":6}},"base":{"ref":"main"}}}`
)

func sign(key, body string) string {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(body))
	return "sha256=" + hex.EncodeToString(mac.Sum(nil))
}

type receiver struct {
	*Handler
	stored []Delivery
	err    error
}

func newReceiver() *receiver {
	r := &receiver{}
	r.Handler = must.Get(New(Options{Secret: []byte(secret), MaxBody: maxBody, Memory: 2 * maxBody, Store: func(_ context.Context, d Delivery) error {
		if r.err == nil {
			r.stored = append(r.stored, d)
		}
		return r.err
	}}))
	return r
}

func (r *receiver) post(t *testing.T, body string, change func(*http.Request)) *httptest.ResponseRecorder {
	request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/webhook", strings.NewReader(body))
	request.Header.Set("Content-Type", "application/json; charset=utf-8")
	request.Header.Set("X-GitHub-Event", "pull_request")
	request.Header.Set("X-GitHub-Delivery", "guid-1")
	request.Header.Set("X-Hub-Signature-256", sign(secret, body))
	if change != nil {
		change(request)
	}
	w := httptest.NewRecorder()
	r.ServeHTTP(w, request)
	return w
}

func header(name, value string) func(*http.Request) {
	return func(r *http.Request) { r.Header.Set(name, value) }
}

func chunked(r *http.Request) { r.ContentLength = -1 }

func TestJSONAndFormGiveTheSameEvent(t *testing.T) {
	r := newReceiver()
	r.post(t, opened, nil)
	r.post(t, opened, chunked)
	w := r.post(t, url.Values{"payload": {opened}}.Encode(), header("Content-Type", "application/x-www-form-urlencoded"))
	must.Equal(t, "status", w.Code, http.StatusAccepted)
	must.Equal(t, "stored", len(r.stored), 3)
	for _, d := range r.stored {
		must.Equal(t, "payload", string(d.Payload), opened)
		must.Equal(t, "installation", d.Event.Installation, 3800000000000000001)
		must.Equal(t, "pull request", *d.Event.PullRequest, PullRequest{Number: 3, HeadSHA: sha, HeadBranch: "x", BaseBranch: "main", Fork: true})
	}
}

func TestA28NothingIsStoredBeforeItIsAuthentic(t *testing.T) {
	large := opened + strings.Repeat(" ", maxBody)
	for name, c := range map[string]struct {
		body   string
		change func(*http.Request)
		status int
		says   string
	}{
		"unsigned":       {opened, header("X-Hub-Signature-256", ""), 401, "no X-Hub-Signature-256"},
		"SHA-1":          {opened, header("X-Hub-Signature-256", "sha1="+sha), 401, "no X-Hub-Signature-256"},
		"another secret": {opened, header("X-Hub-Signature-256", sign("other", opened)), 401, "signature is wrong"},
		"empty secret":   {opened, header("X-Hub-Signature-256", sign("", opened)), 401, "signature is wrong"},
		"changed body":   {opened + " ", header("X-Hub-Signature-256", sign(secret, opened)), 401, "signature is wrong"},
		"too large":      {large, nil, 413, "1MiB (limits.delivery)"},
		"growing":        {large, chunked, 413, "limits.delivery"},
		"GET":            {opened, func(r *http.Request) { r.Method = http.MethodGet }, 405, "POST"},
		"no event":       {opened, header("X-GitHub-Event", ""), 400, "X-GitHub-Event"},
		"XML":            {opened, header("Content-Type", "text/xml"), 415, "application/json"},
		"odd commit":     {strings.Replace(opened, sha, "--upload-pack=x", 1), nil, 400, "head.sha"},
		"odd repository": {strings.Replace(opened, "acme/app", "acme/..", 1), nil, 400, "full_name"},
		// GitHub's published example passes the signature check, and only then fails as JSON.
		"GitHub's example": {"Hello, World!", header("X-Hub-Signature-256", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"), 400, "not the JSON"},
	} {
		r := newReceiver()
		w := r.post(t, c.body, c.change)
		must.Equal(t, name, w.Code, c.status)
		must.Contain(t, w.Body.String(), c.says)
		must.Equal(t, name+" stored", len(r.stored), 0)
		must.Equal(t, name+" gave its memory back", r.bodies.small.TryAcquire(maxBody/2) && r.bodies.large.TryAcquire(3*maxBody/2), true)
	}
}

func TestA28NoSecretNoStart(t *testing.T) {
	_, err := New(Options{})
	must.Fail(t, err, "secret is empty")
}

func TestNoAcknowledgementUnlessStored(t *testing.T) {
	r := newReceiver()
	r.err = errors.New("disk full at /private/path")
	w := r.post(t, opened, nil)
	must.Equal(t, "status", w.Code, http.StatusServiceUnavailable)
	must.Lack(t, w.Body.String(), "/private/path")
}

func TestLargeBodiesWaitAndSmallOnesPass(t *testing.T) {
	r := newReceiver()
	stalled, feed := io.Pipe()
	done := make(chan int)
	go func() {
		done <- r.post(t, "", func(r *http.Request) { r.Body, r.ContentLength = stalled, maxBody }).Code
	}()
	must.Get(feed.Write([]byte("x")))

	impatient, cancel := context.WithCancel(t.Context())
	untouched := bytes.NewReader(make([]byte, maxBody))
	go func() {
		done <- r.post(t, "", func(r *http.Request) {
			*r = *r.WithContext(impatient)
			r.Body, r.ContentLength = io.NopCloser(untouched), maxBody
		}).Code
	}()
	must.Eventually(t, "the second large body to queue", func() bool {
		free := r.bodies.large.TryAcquire(0)
		return !free
	})
	must.Equal(t, "an ordinary delivery", r.post(t, opened, nil).Code, http.StatusAccepted)
	cancel()
	must.Equal(t, "the one that waited", <-done, http.StatusServiceUnavailable)
	must.Equal(t, "bytes of it left unread", untouched.Len(), maxBody)
	feed.CloseWithError(io.ErrUnexpectedEOF)
	must.Equal(t, "the one that stalled", <-done, http.StatusBadRequest)
}

func TestForkGoesByRepositoryID(t *testing.T) {
	for head, fork := range map[string]bool{`{"id":5,"fork":true}`: false, `{"id":6,"full_name":"acme/app"}`: true, `null`: true} {
		e := must.Get(Parse("pull_request", []byte(strings.Replace(opened, `{"id":6}`, head, 1))))
		must.Equal(t, head, e.PullRequest.Fork, fork)
	}
}

func TestPushNamesTheCommitAndNotTheTag(t *testing.T) {
	const repository = `,"repository":{"id":5,"full_name":"acme/app","default_branch":"main","created_at":1557933565}}`
	tag := strings.Repeat("a", 40)
	for payload, want := range map[string]Push{
		`{"ref":"refs/tags/v1","before":"` + noCommit + `","after":"` + tag + `","head_commit":{"id":"` + sha + `"}`: {Ref: "refs/tags/v1", Commit: sha},
		`{"ref":"refs/heads/x","before":"` + sha + `","after":"` + noCommit + `","head_commit":null`:                 {Ref: "refs/heads/x", Before: sha},
	} {
		must.Equal(t, payload, *must.Get(Parse("push", []byte(payload+repository))).Push, want)
	}
}

const queued = `{"action":"queued","repository":{"id":5,"full_name":"acme/app","default_branch":"main"},
	"workflow_job":{"id":12000000001,"run_id":8,"run_attempt":2,"name":"test \ud83d","workflow_name":null,"head_sha":"` + sha + `","labels":["Firebreak"],
	"status":"queued","conclusion":null,"runner_id":null,"runner_name":null,"created_at":"2031-01-15T18:00:00Z","steps":[{"status":"new"}]}}`

func TestWorkflowJob(t *testing.T) {
	want := WorkflowJob{
		ID: 12000000001, RunID: 8, RunAttempt: 2, Name: "test \ufffd", HeadSHA: sha, Labels: []string{"Firebreak"}, Status: "queued",
		Created: time.Date(2031, 1, 15, 18, 0, 0, 0, time.UTC),
	}
	must.Equal(t, "with no runner", fmt.Sprint(*must.Get(Parse("workflow_job", []byte(queued))).WorkflowJob), fmt.Sprint(want))
	want.RunnerID, want.RunnerName = 7, "one"
	taken := strings.Replace(queued, `"runner_id":null,"runner_name":null`, `"runner_id":7,"runner_name":"one"`, 1)
	must.Equal(t, "with one", fmt.Sprint(*must.Get(Parse("workflow_job", []byte(taken))).WorkflowJob), fmt.Sprint(want))

	for good, bad := range map[string]string{
		"12000000001": "0", `"run_id":8`: `"run_id":null`, `"run_attempt":2`: `"run_attempt":-1`, `"runner_id":null`: `"runner_id":-1`, sha: "../x", `["Firebreak"]`: `"Firebreak"`,
	} {
		_, err := Parse("workflow_job", []byte(strings.Replace(queued, good, bad, 1)))
		must.Fail(t, err, "workflow_job")
	}
}

func TestUnknownEventsAreTaken(t *testing.T) {
	w := newReceiver().post(t, `{"action":{"new":"shape"},"repository":"text"}`, header("X-GitHub-Event", "something_new"))
	must.Equal(t, "status", w.Code, http.StatusAccepted)
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(opened))
	f.Add([]byte(`{"pull_request":null}`))
	f.Add([]byte(queued))
	f.Add([]byte(strings.Replace(queued, sha, "../..", 1)))
	f.Add([]byte(`{"workflow_job":null}`))
	f.Add([]byte(opened[:len(opened)-1] + `,"ref":"refs/heads/x","before":"` + sha + `","after":"` + sha + `","check_run":{"head_sha":"` + sha + `"},
		"merge_group":{"head_sha":"` + sha + `","base_sha":"` + sha + `","head_ref":"refs/heads/q"}}`))
	f.Fuzz(func(t *testing.T, payload []byte) {
		for name, commit := range map[string]func(Event) string{
			"pull_request": func(e Event) string { return e.PullRequest.HeadSHA },
			"push":         func(e Event) string { return cmp.Or(e.Push.Commit, noCommit) },
			"merge_group":  func(e Event) string { return e.MergeGroup.HeadSHA },
			"check_run":    func(e Event) string { return e.Check.HeadSHA },
			"workflow_job": func(e Event) string { return e.WorkflowJob.HeadSHA },
		} {
			e, err := Parse(name, payload)
			if err != nil {
				continue
			}
			path := "/" + e.Repository.FullName + "/" + commit(e)
			if filepath.Clean(path) != path || (&url.URL{Path: path}).EscapedPath() != path || strings.Count(path, "/") != 3 {
				t.Fatalf("%q is not safe in a URL", path)
			}
		}
	})
}
