package web

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/firebreak-ci/firebreak/internal/web/api"
)

const eventStream = "text/event-stream"

// id tells a sight from any other of the job.
func (s sight) id() string {
	return fmt.Sprintf("%d-%d-%d-%s", s.Attempt, s.Bytes, s.Network, s.Revision)
}

func (c *call) stream() error {
	for _, q := range []*quota{c.share.streams, c.streams} {
		release := q.take(c.who)
		if release == nil {
			return errTooManyStreams
		}
		defer release()
	}
	c.leave()
	w, leave := c.watchers.join(c.job.ID)
	defer leave()

	err := c.follow(w, c.r.Header.Get("Last-Event-ID"))
	if !c.w.begun {
		return err
	}
	// After any other error the stream just ends, and the client connects again.
	if isDenial(err) {
		_ = sendEvent(c, "", "end", api.End{Reason: api.EndDenied})
	}
	return nil
}

// follow sends each sight but the one that the client has.
func (c *call) follow(w *watcher, has string) error {
	quiet := time.NewTicker(c.Heartbeat)
	defer quiet.Stop()
	for {
		v := w.view()
		if v.err != nil {
			return v.err
		} else if v.ready {
			if done, err := c.tell(v.sight, &has); err != nil || done {
				return err
			}
		}
		for waiting := true; waiting; {
			select {
			case <-v.outdated:
				waiting = false
			case <-quiet.C:
				if err := c.stillAllowed(); err != nil {
					return err
				} else if err := c.send(": still here\n\n"); err != nil {
					return err
				}
			case <-c.ctx().Done():
				return nil
			case <-c.Stopping:
				return errStopping
			}
		}
	}
}

var (
	errStopping       = refuse(api.Unavailable, "the daemon is stopping; try again in a few seconds")
	errTooManyStreams = refuse(api.TooMany, "too many streams are open (web.max_streams, web.max_streams_per_caller); try again later, or ask for the job's lines now and then")
)

func (c *call) tell(seen sight, has *string) (done bool, err error) {
	if c.pinned && seen.Attempt != c.attempt {
		if seen, err = c.look(c.ctx(), c.files(), c.job.ID, c.attempt); err != nil {
			return false, err
		}
	}
	// A new attempt is public or not on its own account.
	c.attempt = seen.Attempt
	if err := c.stillAllowed(); err != nil {
		return false, err
	}
	switch id := seen.id(); {
	case id != *has:
		*has, err = id, sendEvent(c, id, "progress", seen.Progress)
	case seen.done && !c.w.begun:
		// This is the one answer after which a browser's EventSource does not connect again.
		c.w.WriteHeader(http.StatusNoContent)
		return true, nil
	default:
		err = c.send("")
	}
	if err == nil && seen.done {
		err = sendEvent(c, "", "end", api.End{Reason: api.EndDone})
	}
	return seen.done || c.r.Method == http.MethodHead, err
}

func sendEvent[T any](c *call, id, name string, data T) error {
	encoded, err := json.Marshal(data)
	if err != nil {
		return err
	} else if id != "" {
		id = "id: " + id + "\n"
	}
	return c.send(fmt.Sprintf("%sevent: %s\ndata: %s\n\n", id, name, encoded))
}

func (c *call) send(block string) error {
	if !c.w.begun {
		c.w.Header().Set("Content-Type", eventStream)
		c.w.Header().Set("X-Accel-Buffering", "no") // for nginx
		c.w.Header().Set("Connection", "close")     // it has long since stopped counting among those that are kept alive
		c.w.WriteHeader(http.StatusOK)
		block = "retry: 2000\n\n" + block
	}
	if _, err := io.WriteString(c.w, block); err != nil {
		return err
	}
	return c.w.FlushError()
}
