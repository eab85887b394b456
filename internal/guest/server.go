package guest

import (
	"encoding/json"
	"io"
	"iter"
	"net"
	"slices"
	"sync"

	"github.com/hashicorp/yamux"
)

// Handler carries out a request inside the guest.
type Handler func(request Request, upload io.Reader, stdout, stderr io.Writer, report func(Programs)) Result

// Serve is the agent's end of one link. It returns when the link ends.
func Serve(conn io.ReadWriteCloser, handle Handler) error {
	defer conn.Close()
	if err := answerGreeting(conn); err != nil {
		return err
	}
	session, err := yamux.Server(conn, muxConfig())
	if err != nil {
		return err
	}
	defer session.Close()
	for {
		stream, err := session.Accept()
		if err != nil {
			return err
		}
		go answer(stream, handle)
	}
}

func answer(stream net.Conn, handle Handler) {
	defer stream.Close()
	var request Request
	kind, payload, err := (&frameReader{r: stream, limit: maxRequest}).next()
	if err != nil || kind != frameRequest || json.Unmarshal(payload, &request) != nil {
		return
	}
	var mu sync.Mutex
	result := handle(request, stream, &frameWriter{stream, &mu, frameStdout}, &frameWriter{stream, &mu, frameStderr}, func(p Programs) {
		mu.Lock()
		defer mu.Unlock()
		_ = writeJSON(stream, framePrograms, p)
	})
	if !request.Steered {
		_, _ = io.Copy(io.Discard, stream) // the host reads no result until its upload has been taken
	}
	_ = writeJSON(stream, frameResult, result)
}

// Inputs yields what follows a steered request, until the host has the result or is gone.
func Inputs(upload io.Reader) iter.Seq[Input] {
	return func(yield func(Input) bool) {
		for frames := (frameReader{r: upload, limit: maxRequest}); ; {
			var input Input
			kind, payload, err := frames.next()
			if err != nil || kind != frameInput || json.Unmarshal(payload, &input) != nil || !yield(input) {
				return
			}
		}
	}
}

type frameWriter struct {
	w    io.Writer
	mu   *sync.Mutex
	kind frameKind
}

func (f *frameWriter) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for chunk := range slices.Chunk(p, maxReply) {
		if err := writeFrame(f.w, f.kind, chunk); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
