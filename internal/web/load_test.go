package web_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/website"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web"
)

// It counts goroutines, and so runs alone.
func TestAccessIsAskedAgainAfterReading(t *testing.T) {
	site := website.Start(t, website.Options{Pages: func(o *web.Options) { o.Publishing = 1 }})
	for _, route := range []string{"", "/lines", "/lines/search?q=private", "/network"} {
		job := site.Add(site.Public, "test").Start()
		file := job.Dir().Log()
		if route == "" || route == "/network" {
			file = job.Dir().Events()
		}
		_, release := web.HoldFile(site.Handler, file)
		replies := make(chan website.Reply)
		go func() { replies <- site.Anonymous().Do(get, job.Path(route), "") }()
		must.Eventually(t, "the request has passed the gate", func() bool { return web.Waiting() == 3 })
		job.SetPublic(false).Print("private\n").Emit(event.Event{Connection: &event.Connection{Host: "private.example.test", Verdict: event.Allowed}})
		release()
		refused(t, <-replies, http.StatusUnauthorized)
	}
}

// It counts goroutines, and so runs alone.
func TestAVisitorWhoWaitsForATurnHoldsUpNoOperator(t *testing.T) {
	site := website.Start(t, website.Options{})
	operator := site.Bearer(site.Token(store.Operator))
	for route, large := range map[string]event.Event{
		"/lines?count=1": {Output: &event.Output{Data: []byte(strings.Repeat("\n", web.SmallLog+1))}},
		"/network":       {Limit: &event.Limit{Message: strings.Repeat("x", web.FewEvents)}},
	} {
		path := site.Add(site.Public, "test").Start().Emit(large).Path(route)
		release, status := web.HoldBacklog(site.Handler), make(chan int, 1)
		go func() { status <- site.Anonymous().Do(get, path, "").Status }()
		must.Eventually(t, "the visitor waits", func() bool { return web.InLine() == 1 })
		must.Equal(t, "the entries that it holds", web.Waiting(), 0)
		must.Equal(t, "the operator's "+route, operator.Do(get, path, "").Status, http.StatusOK)
		release()
		must.Equal(t, "the visitor's "+route, <-status, http.StatusOK)
	}
}

func TestAnonymousRequestsCannotCrowdOutOthers(t *testing.T) {
	site := start(t, website.Options{Web: "  trusted_proxies: [127.0.0.1]"})
	slow, other, v := site.Add(site.Public, "slow").Start(), site.Add(site.Public, "other"), site.Anonymous()
	underWay, release := web.HoldFile(site.Handler, slow.Dir().Log())
	var all sync.WaitGroup
	defer all.Wait()
	defer release()
	for i := range web.MaxRequests / web.MaxRequestsEach {
		from := fmt.Sprint("192.0.2.", i)
		for range web.MaxRequestsEach {
			all.Go(func() {
				if reply := v.Do(get, slow.Path("/lines"), "", "X-Forwarded-For", from); reply.Status != http.StatusOK {
					t.Error(reply)
				}
			})
		}
		must.Eventually(t, "they are under way", func() bool { return underWay() == (i+1)*web.MaxRequestsEach })
		refused(t, v.Do(get, other.Path(""), "", "X-Forwarded-For", from), http.StatusTooManyRequests, "too many requests")
	}
	refused(t, v.Do(get, other.Path(""), "", "X-Forwarded-For", "192.0.2.99"), http.StatusTooManyRequests, "too many requests")
	must.Equal(t, "a reader's", site.Bearer(site.Token(store.Reader)).Do(get, other.Path(""), "").Status, http.StatusOK)
}

func TestVisitorsLeaveDeliveriesSomeConnections(t *testing.T) {
	site := start(t, website.Options{Web: "  max_streams: 5000"})
	must.Contain(t, site.Logged.LastEntry().Message, "web.max_streams is taken as 512")
	closed := 0
	for range web.MaxKeptAlive + 5 {
		response := site.Anonymous().Open(http.MethodHead, "/", "")
		if _ = response.Body.Close(); response.Close {
			closed++
		}
	}
	must.Equal(t, "the connections that were not kept alive", closed, 5)
}

func TestAJobHasOneWatcherWhileItHasViewers(t *testing.T) {
	site := start(t, website.Options{})
	job := site.Add(site.Public, "test", "build").Start()
	var streams []*stream
	for range 10 {
		streams = append(streams, listen(t, site.Anonymous(), job.Path("/stream")))
	}
	must.Equal(t, "the watchers", web.Watchers(site.Handler), 1)
	job.Step(0)
	for _, s := range streams {
		s.until(hasLines(1))
		must.Do(t, s.body.Close())
	}
	must.Eventually(t, "the watcher has gone", func() bool { return web.Watchers(site.Handler) == 0 })
}
