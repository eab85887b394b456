package web

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// call is one request.
type call struct {
	*server
	w     *paced
	r     *http.Request
	route Route
	query url.Values

	caller access.Caller
	// who is the caller as a quota knows it, and share what such callers may use.
	who   string
	share *share
	// leave gives back the request's place, for one that has taken a stream's or a download's.
	leave func()

	// job is set on the routes that name one. attempt is the one that was asked for, if pinned, and otherwise the latest.
	job     *store.Job
	attempt int
	pinned  bool
	// allowed is the attempt that the gate last let the caller see, or 0.
	allowed int
}

func (c *call) ctx() context.Context { return c.r.Context() }

// dir returns a folder that has these files of the call's attempt.
func (c *call) dir(names ...record.Name) (joblog.Dir, error) {
	return c.Ledger.Archive().Dir(c.ctx(), c.job.ID, c.attempt, names...)
}

func (c *call) open(name record.Name) (file, error) {
	dir, err := c.dir(name)
	if err != nil {
		return file{}, err
	}
	return openFile(dir.Path(name))
}

func (c *call) files() reader { return c.readerWith(c.share.backlog) }

// running reports whether the attempt was, when the request began.
func (c *call) running() bool { return c.job.State == store.Running && c.job.Attempt == c.attempt }

// parseQuery refuses what the route does not take, since a filter that was ignored would change the answer.
func (c *call) parseQuery() (err error) {
	if !strings.HasPrefix(c.route.Path, apiRoot) {
		return nil
	}
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return refuse(api.BadRequest, "the query cannot be read (%v); percent-encode its values", err)
	}
	for _, name := range slices.Sorted(maps.Keys(c.query)) {
		switch takes := c.route.parameters(); {
		case len(takes) == 0:
			return refuse(api.BadRequest, "%.40q: this route takes no parameter", name)
		case !slices.Contains(takes, name):
			return refuse(api.BadRequest, "%.40q: this route takes only %s", name, strings.Join(takes, ", "))
		case len(c.query[name]) > 1:
			return refuse(api.BadRequest, "%s: it is given %d times; give it once", name, len(c.query[name]))
		}
	}
	return nil
}

// number returns a parameter, or the default if it is absent or empty.
func (c *call) number(name string, byDefault, least, most int64) (int64, error) {
	given := strings.TrimSpace(c.query.Get(name))
	if given == "" {
		return byDefault, nil
	}
	n, err := strconv.ParseInt(given, 10, 64)
	if err != nil || n < least || n > most {
		return 0, refuse(api.BadRequest, "%s: %.40q is not a number from %d to %d", name, given, least, most)
	}
	return n, nil
}

// maxPosition is above any line, event or cursor, and exact in JavaScript.
const maxPosition = 1<<53 - 1

// stretch returns the parameter "from", which starts at first, and the one that says how many.
func (c *call) stretch(first int64, name string, byDefault, most int64) (from int64, count int, err error) {
	if from, err = c.number("from", first, first, maxPosition); err != nil {
		return 0, 0, err
	}
	n, err := c.number(name, byDefault, 1, most)
	return from, int(n), err
}

// slowly does work that can take seconds, in its turn.
func (c *call) slowly(work func() error) error { return c.share.slow.do(c.ctx(), work) }

func encode[T any](value T) ([]byte, error) {
	body, err := json.Marshal(value)
	return append(text.JSON(body), '\n'), err
}

func writeJSON[T any](w http.ResponseWriter, status int, value T) error {
	body, err := encode(value)
	if err == nil {
		writeEncoded(w, status, body)
	}
	return err
}

func writeEncoded(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // the client has gone
}
