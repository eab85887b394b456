package link

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
)

const (
	// maxBody bounds a request, and maxBatchBody one of events, which has room for the longest that a record takes.
	maxBody, maxBatchBody = 256 << 10, record.MaxLine + 64<<10
	// maxReply has room for a job of the largest job file that an operator is likely to allow.
	maxReply = 64 << 20
	// callTime bounds each call but a download, on both sides.
	callTime = 25 * time.Second
	// endTrailer follows a download, and is endWhole or an Error.
	endTrailer = "Firebreak-End"
	endWhole   = "whole"
)

// None is the request or the reply of a route that has none.
type None struct{}

// Route is a call that only a worker can make, by its name. Both ways it is JSON, in which an unknown field is an
// error: it may be a restriction that this version would not enforce.
type Route[In, Out any] string

// Serve has s answer the route. The worker has no capacity set.
func (route Route[In, Out]) Serve(s *Server, answer func(context.Context, store.Worker, In) (Out, error)) {
	handle(s, string(route), func(w http.ResponseWriter, r *http.Request, who store.Worker, in In) {
		ctx, cancel := context.WithTimeout(r.Context(), callTime)
		defer cancel()
		out, err := answer(ctx, who, in)
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(callTime))
		if err != nil {
			writeError(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(out)
	})
}

// Call makes one try, for which it waits until n is connected.
func (route Route[In, Out]) Call(ctx context.Context, n *Node, in In) (out Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	reply, err := post(ctx, n, string(route), in)
	if err != nil {
		return out, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReply))
	if err != nil {
		return out, n.blame(err)
	} else if err := decode(body, &out); err != nil {
		return out, n.blame(Errorf(OtherVersion, "this worker cannot read control's answer to %q (%v); upgrade it to control's release", route, err))
	}
	return out, nil
}

// Download is a Route whose reply is bytes, of any length.
type Download[In any] string

// Serve has s answer the download. If write calls abort, its writes fail from then on, even one that waits for the worker.
func (route Download[In]) Serve(s *Server, write func(ctx context.Context, who store.Worker, in In, w io.Writer, abort func()) error) {
	handle(s, string(route), func(w http.ResponseWriter, r *http.Request, who store.Worker, in In) {
		var mu sync.Mutex
		answering := true
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Trailer", endTrailer)
		err := write(r.Context(), who, in, w, func() {
			mu.Lock()
			defer mu.Unlock()
			if answering {
				_ = http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0))
			}
		})
		mu.Lock()
		defer mu.Unlock()
		answering = false
		if w.Header().Set(endTrailer, endWhole); err != nil {
			w.Header().Set(endTrailer, string(encodeError(err)))
		}
	})
}

// Call makes one try. It returns nil only if control has said that w got all of it.
func (route Download[In]) Call(ctx context.Context, n *Node, in In, w io.Writer) error {
	reply, err := post(ctx, n, string(route), in)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if _, err := io.Copy(w, reply.Body); err != nil {
		return err
	}
	if end := reply.Trailer.Get(endTrailer); end != endWhole {
		return cmp.Or(readError(strings.NewReader(end)), n.blame(io.ErrUnexpectedEOF))
	}
	return nil
}

func post[In any](ctx context.Context, n *Node, route string, in In) (*http.Response, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return nil, Errorf(Refused, "%v", err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://control"+prefix+route, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	conn, err := n.connection(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := conn.RoundTrip(request)
	if err != nil {
		return nil, n.blame(err)
	} else if reply.StatusCode == http.StatusOK {
		return reply, nil
	}
	defer reply.Body.Close()
	return nil, cmp.Or(readError(reply.Body), n.blame(errors.New(reply.Status)))
}

func handle[In any](s *Server, route string, answer func(http.ResponseWriter, *http.Request, store.Worker, In)) {
	most := int64(maxBody)
	if route == string(EventsRoute) {
		most = maxBatchBody
	}
	s.routes.HandleFunc("POST "+prefix+route, func(w http.ResponseWriter, r *http.Request) {
		p := r.Context().Value(peerKey{}).(*peer)
		who, err := s.roster.vouch(p)
		if err == nil && (r.ContentLength < 0 || r.ContentLength > most) {
			err = Errorf(Refused, "a request must state its length, and have at most %d bytes", most)
		} else if err == nil && !p.memory.TryAcquire(r.ContentLength) {
			err = Errorf(Unavailable, "this worker has too much under way")
		}
		if err != nil {
			writeError(w, err)
			return
		}
		defer p.memory.Release(r.ContentLength)
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(callTime))
		var in In
		body := make([]byte, r.ContentLength)
		if _, err := io.ReadFull(r.Body, body); err != nil {
			writeError(w, err)
		} else if err := decode(body, &in); err != nil {
			writeError(w, Errorf(Refused, "control cannot read this worker's %q (%v); if the worker is of a newer release, upgrade control", route, err))
		} else {
			answer(w, r, who, in)
		}
	})
}

func decode[T any](data []byte, to *T) error {
	d := json.NewDecoder(bytes.NewReader(data))
	d.DisallowUnknownFields()
	if err := d.Decode(to); err != nil {
		return err
	} else if rest := bytes.TrimSpace(data[d.InputOffset():]); len(rest) > 0 {
		return fmt.Errorf("%d bytes follow its end", len(rest))
	}
	return nil
}
