package jobs

import (
	"bytes"
	"context"
	"io"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/machine"
)

// A stream of source is made up to 8 MiB ahead of the guest.
const (
	aheadChunk  = 64 << 10
	aheadChunks = 128
)

type stream = func(context.Context, io.Writer) error

// readAhead begins to make the source now, so that this overlaps the VM's start. stop ends that work and waits for it.
func readAhead(ctx context.Context, source machine.Source) (_ machine.Source, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var making sync.WaitGroup
	for _, s := range []*stream{&source.Pack, &source.Files} {
		if produce := *s; produce != nil {
			a := &ahead{stopped: ctx.Done(), chunks: make(chan []byte, aheadChunks)}
			making.Go(func() { a.end(produce(ctx, a)) })
			var first sync.Once
			*s = func(ctx context.Context, w io.Writer) error {
				write := produce // a second reader has it made anew
				first.Do(func() { write = a.drain })
				return write(ctx, w)
			}
		}
	}
	return source, func() {
		cancel()
		making.Wait()
	}
}

// ahead is a pipe with room in it.
type ahead struct {
	stopped <-chan struct{}
	// partial gathers small writes, so that chunks are full.
	partial bytes.Buffer
	// err is set once chunks is closed.
	chunks chan []byte
	err    error
}

func (a *ahead) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n, _ := a.partial.Write(rest[:min(len(rest), aheadChunk-a.partial.Len())])
		if rest = rest[n:]; a.partial.Len() == aheadChunk {
			if err := a.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (a *ahead) flush() error {
	defer a.partial.Reset()
	select {
	case a.chunks <- bytes.Clone(a.partial.Bytes()):
		return nil
	case <-a.stopped:
		return context.Canceled
	}
}

func (a *ahead) end(err error) {
	if a.err = err; err == nil && a.partial.Len() > 0 {
		a.err = a.flush()
	}
	close(a.chunks)
}

func (a *ahead) drain(ctx context.Context, w io.Writer) error {
	for {
		select {
		case chunk, more := <-a.chunks:
			if !more {
				return a.err
			} else if _, err := w.Write(chunk); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
