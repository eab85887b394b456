package web_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

type stream struct {
	t     *testing.T
	body  io.Closer
	lines *bufio.Scanner
	// id is the last that came, and seen has every progress.
	id   string
	seen []api.Progress
}

func listen(t *testing.T, v *website.Visitor, path string, header ...string) *stream {
	t.Helper()
	response := v.Open(get, path, "", header...)
	must.Equal(t, "the stream", response.Status+" "+response.Header.Get("Content-Type"), "200 OK text/event-stream")
	timeout := time.AfterFunc(time.Minute, func() { _ = response.Body.Close() })
	t.Cleanup(func() { timeout.Stop() })
	return &stream{t: t, body: response.Body, lines: bufio.NewScanner(response.Body)}
}

// next returns "progress", "heartbeat", the reason of an end, or "closed".
func (s *stream) next() string {
	for s.lines.Scan() {
		switch field, value, _ := strings.Cut(s.lines.Text(), ": "); {
		case field == "" && value != "":
			return "heartbeat"
		case field == "id":
			s.id = value
		case field == "data":
			var data struct {
				api.Progress
				api.End
			}
			if must.Do(s.t, json.Unmarshal([]byte(value), &data)); data.Reason != "" {
				return string(data.Reason)
			}
			s.seen = append(s.seen, data.Progress)
			return "progress"
		}
	}
	must.Do(s.t, s.lines.Err())
	return "closed"
}

func (s *stream) until(wanted func(api.Progress) bool) api.Progress {
	s.t.Helper()
	for {
		if got := s.next(); got == "progress" && wanted(s.seen[len(s.seen)-1]) {
			return s.seen[len(s.seen)-1]
		} else if got != "progress" && got != "heartbeat" {
			s.t.Fatalf("the stream is %s after %+v", got, s.seen)
		}
	}
}

// end returns how it ends.
func (s *stream) end() string {
	for {
		if got := s.next(); got != "progress" && got != "heartbeat" {
			return got
		}
	}
}

func hasLines(n int64) func(api.Progress) bool {
	return func(p api.Progress) bool { return p.Lines == n }
}

func quickHeart(o *web.Options) { o.Heartbeat = 30 * time.Millisecond }

func TestAStreamFollowsAJobAndResumes(t *testing.T) {
	site := start(t, website.Options{Pages: quickHeart})
	job, v := site.Add(site.Public, "test", "build"), site.Anonymous()
	s := listen(t, v, job.Path("/stream"))
	must.Equal(t, "the first state", s.until(hasLines(0)).State, store.Queued)
	job.Start().Step(0).Print("one\ntw")
	before := s.until(hasLines(3))
	must.Do(t, s.body.Close())

	s = listen(t, v, job.Path("/stream"), "Last-Event-ID", s.id)
	must.Equal(t, "with nothing new", s.next(), "heartbeat")
	job.Print("o").Emit(event.Event{Drop: &event.Drop{Packets: 1}})
	after := s.until(func(p api.Progress) bool { return p.Network > before.Network })
	must.Equal(t, "after the drop", fmt.Sprint(after.Lines, after.Bytes-before.Bytes, after.Revision == before.Revision), "3 1 true")
	must.Do(t, s.body.Close())

	job.Print("\nthree\n").Finish(event.Outcome{Conclusion: event.Success})
	s = listen(t, v, job.Path("/stream"), "Last-Event-ID", s.id)
	must.Equal(t, "what was missed", s.until(func(p api.Progress) bool { return p.Conclusion == event.Success }).Lines, 4)
	must.Equal(t, "before the seal", s.next(), "heartbeat")
	job.Seal()
	must.Equal(t, "the end", fmt.Sprintln(s.end(), s.next(), s.seen[len(s.seen)-1].Sealed), "done closed true\n")
	must.Equal(t, "once all is known", v.Do(get, job.Path("/stream"), "", "Last-Event-ID", s.id).Status, http.StatusNoContent)
}

func TestAStreamGoesOnToTheNextAttemptUnlessItNamedOne(t *testing.T) {
	site := start(t, website.Options{})
	job, v := site.Add(site.Public, "test", "build").Start().Step(0), site.Anonymous()
	latest, pinned := listen(t, v, job.Path("/stream")), listen(t, v, job.Path("/stream?attempt=1"))
	job.Finish(event.Fault(event.CauseVMLost, "gone")).Seal().Start().Step(0).Print("again\n")
	must.Equal(t, "the attempt", latest.until(hasLines(2)).Attempt, 2)
	must.Equal(t, "the pinned one", fmt.Sprint(pinned.end(), pinned.seen[len(pinned.seen)-1].Attempt), "done1")
}

func TestAStreamOfAttemptZeroFollowsTheJobOnceItRuns(t *testing.T) {
	site := start(t, website.Options{})
	job := site.Add(site.Public, "test", "build")
	s := listen(t, site.Anonymous(), job.Path("/stream?attempt=0"))
	job.Start().Step(0).End(0)
	must.Equal(t, "the attempt", s.until(func(p api.Progress) bool { return p.State == store.Completed }).Attempt, 1)
	must.Equal(t, "the end", s.end(), "done")
}

func TestStreamsEndWhenAccessDoes(t *testing.T) {
	site := start(t, website.Options{Pages: quickHeart})
	job := site.Add(site.Public, "test", "build").Start().Step(0)
	token, maintainer := site.Token(store.Reader), site.SignIn(fakegithub.Maintainer)
	anonymous, byToken, bySession := listen(t, site.Anonymous(), job.Path("/stream")), listen(t, site.Bearer(token), job.Path("/stream")), listen(t, maintainer, job.Path("/stream"))
	job.SetPublic(false).Print("private\n")
	must.Equal(t, "once the job is private", fmt.Sprint(anonymous.end(), anonymous.seen[len(anonymous.seen)-1].Lines), "denied1")

	byToken.until(hasLines(2))
	_, _, err := access.Tokens{DB: site.DB, Ledger: site.Ledger, Actor: "unix:root"}.Revoke(t.Context(), token)
	must.Do(t, err)
	must.Equal(t, "once the token is revoked", byToken.end(), "denied")
	bySession.until(hasLines(2))
	maintainer.Do(post, "/auth/signout", "")
	must.Equal(t, "after signing out", bySession.end(), "denied")

	anonymous = listen(t, site.Anonymous(), job.SetPublic(true).Path("/stream"))
	site.Public.SetVisibility(fakegithub.Private)
	site.Later(2 * time.Minute)
	must.Equal(t, "once the repository is private", anonymous.end(), "denied")
}

func TestAStreamTellsNothingOfAJobThatHasBecomePrivate(t *testing.T) {
	site := start(t, website.Options{Pages: func(o *web.Options) { o.Heartbeat, o.Publishing = time.Hour, 1 }})
	job := site.Add(site.Public, "test", "build").Start().Step(0)
	s := listen(t, site.Anonymous(), job.Path("/stream"))
	s.until(hasLines(1))
	job.SetPublic(false).Print("private\n")
	must.Equal(t, "the next event", s.next(), "denied")
}

func TestStreamsAreCappedAndTheSignedInAreNotCrowdedOut(t *testing.T) {
	site := start(t, website.Options{Web: "  max_streams: 8\n  max_streams_per_caller: 3\n  trusted_proxies: [127.0.0.1]"})
	path, v := site.Add(site.Public, "test").Path("/stream"), site.Anonymous()
	full := func(v *website.Visitor, header ...string) {
		t.Helper()
		response := v.Open(get, path, "", header...)
		defer response.Body.Close()
		must.Equal(t, "the status", response.Status+" "+response.Header.Get("Retry-After"), "429 Too Many Requests 5")
	}
	var last *stream
	for _, from := range []string{"192.0.2.1", "192.0.2.2"} {
		for range 3 {
			last = listen(t, v, path, "X-Forwarded-For", from)
		}
		full(v, "X-Forwarded-For", from)
	}
	full(v, "X-Forwarded-For", "192.0.2.3")
	reader := site.Bearer(site.Token(store.Reader))
	listen(t, reader, path)
	listen(t, reader, path)
	full(reader)
	must.Equal(t, "a poll", v.Do(get, strings.TrimSuffix(path, "stream")+"lines", "").Status, http.StatusOK)

	must.Do(t, last.body.Close())
	must.Eventually(t, "a stream's place is free again", func() bool {
		response := reader.Open(get, path, "")
		defer response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
}

func TestAStreamOutlastsTheServersTimeLimitsButNotTheDaemon(t *testing.T) {
	const limit = 200 * time.Millisecond
	stopping := make(chan struct{})
	site := start(t, website.Options{
		Server: func(s *http.Server) { s.ReadHeaderTimeout, s.ReadTimeout, s.WriteTimeout = time.Minute, limit, limit },
		Pages:  func(o *web.Options) { o.Stopping = stopping },
	})
	job := site.Add(site.Public, "test", "build").Start()
	s := listen(t, site.Anonymous(), job.Path("/stream"))
	time.Sleep(2 * limit)
	job.Step(0)
	s.until(hasLines(1))
	close(stopping)
	must.Equal(t, "the end, after which a client comes back", s.end(), "closed")
}
