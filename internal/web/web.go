// Package web serves the pages and the JSON API. docs/api.md describes its routes.
//
// Every request goes through one table, whose rows each name an access.Need. What a job
// wrote is sent only as JSON text or as a download. What visitors can have the daemon hold is
// bounded, for the anonymous and the signed-in apart: connections, memory and slow work.
package web

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web/api"
	"github.com/firebreak-ci/firebreak/internal/web/ui"
)

// Options is what the server works with.
type Options struct {
	Config *config.Config
	// Queue is the daemon's own store, and takes only cancellations and commands. Reader is another, from store.Open,
	// and should be the Gate's too. With connections of its own, no crowd of visitors can hold up a delivery or a claim.
	Queue, Reader *store.Store
	Gate          *access.Gate
	Ledger        *ledger.Ledger
	Index         *audit.Index
	// Host is the Status of a machine.Host, and nil without the worker role. Release is this program's version.
	Host    func() (machine.Status, error)
	Release string
	Log     logrus.FieldLogger
	// Stopping ends all streams when it is closed, which a server's Shutdown would otherwise wait for.
	Stopping <-chan struct{}

	// The rest have defaults.

	// Connections is how many the listener takes at once: 1,024. Some are always left for deliveries.
	Connections int
	// Heartbeat is how often a stream says that it is there, and asks whether it may go on: 10 s.
	Heartbeat time.Duration
	// Patience is how long a client may take nothing before it is cut off: 45 s.
	Patience time.Duration
	// Publishing is how long after its claim a job may still become public, and how long a request waits for that: 3 s.
	Publishing time.Duration
	// Confirming is how much longer that can take after a long wait in the queue, when control asks GitHub first: 10 s.
	Confirming time.Duration
}

type server struct {
	Options
	mux *http.ServeMux

	arriving, streams   *quota
	keptAlive           keptAlive
	anonymous, signedIn *share
	// watching is the turn of the watchers, which work for both.
	watching turns
	// questions is the auditors' alone, since anyone with an account on GitHub can sign in and search a public log.
	questions turns
	watchers  watchers
	indexes   *cache[keptIndex]
	summaries *cache[keptSummary]
	listings  *cache[listing]
}

// Connections returns what Options.Connections must be for all the streams that a configuration allows.
func Connections(c *config.Config) int { return c.Web.MaxStreams + besideStreams }

// New returns the handler of every path but the webhook's and the health check's. It starts nothing that outlives a request.
func New(o Options) http.Handler {
	o.Connections, o.Heartbeat = cmp.Or(o.Connections, 1024), cmp.Or(o.Heartbeat, 10*time.Second)
	o.Patience, o.Publishing = cmp.Or(o.Patience, 45*time.Second), cmp.Or(o.Publishing, 3*time.Second)
	o.Confirming = cmp.Or(o.Confirming, 10*time.Second)
	streams, each := o.Config.Web.MaxStreams, o.Config.Web.MaxStreamsPerCaller
	if room := o.Connections - besideStreams; streams > room {
		o.Log.Warnf("web.max_streams is taken as %d, so that deliveries always find a connection", room)
		streams = room
	}
	s := &server{
		Options: o, mux: http.NewServeMux(), arriving: newQuota(maxArriving, maxArriving), streams: newQuota(streams, streams),
		// A quarter of the streams are kept for the signed-in.
		anonymous: newShare(streams-streams/4, each, 1), signedIn: newShare(streams, each, 2), watching: make(turns, 1), questions: make(turns, 2),
		keptAlive: keptAlive{used: map[string]time.Time{}},
		indexes:   newCache[keptIndex](indexMemory), summaries: newCache[keptSummary](summaryMemory), listings: newCache[listing](listingMemory),
	}
	s.watchers = watchers{byJob: map[string]*watcher{}, look: func(ctx context.Context, id string) (sight, error) {
		return s.look(ctx, s.readerWith(s.watching), id, -1)
	}}
	methods := map[string][]string{}
	for _, route := range Routes() {
		s.mux.Handle(route.Method+" "+route.Path, s.handle(route, (*call).pass))
		methods[route.Path] = append(methods[route.Path], route.Method)
	}
	for path, allowed := range methods {
		s.mux.Handle(path, s.handle(Route{}, func(c *call) error {
			c.w.Header().Set("Allow", strings.Replace(strings.Join(allowed, ", "), "GET", "GET, HEAD", 1))
			return refuse(api.MethodNotAllowed, "this route takes only %s", c.w.Header().Get("Allow"))
		}))
	}
	s.mux.Handle("/", s.handle(Route{}, func(*call) error {
		return refuse(api.NotFound, "there is no such route; %sopenapi.json lists those of the API", apiRoot)
	}))
	return s
}

func (s *server) readerWith(backlog turns) reader {
	return reader{s.indexes, s.summaries, backlog}
}

var safetyHeaders = map[string]string{
	"Content-Security-Policy":      ui.Policy,
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
	"Referrer-Policy":              "no-referrer",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Cache-Control":                "no-store",
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range safetyHeaders {
		w.Header().Set(name, value)
	}
	if !s.keptAlive.allow(r.RemoteAddr) {
		w.Header().Set("Connection", "close")
	}
	if r.ContentLength != 0 {
		// No route takes more than a line, and the server would wait for a body that was not asked for.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTime))
	}
	s.mux.ServeHTTP(w, r)
}

func (s *server) handle(route Route, serve func(*call) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := &call{server: s, w: &paced{ResponseWriter: w, patience: s.Patience, credit: s.Patience}, r: r, route: route}
		if err := serve(c); err != nil {
			c.fail(err)
		}
	}
}
