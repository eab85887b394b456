package source

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// The jobs of a commit mostly start together, and want the same pack.
const (
	maxSharedPacks = 4
	maxSharedSize  = 4 * units.MiB
	sharedTime     = time.Minute
)

type sharedPack struct {
	dir  string
	want Want
	// data is set once made is closed, unless the pack was too large or could not be made.
	made chan struct{}
	data []byte
}

type sharedPacks struct {
	mu     sync.Mutex
	recent []*sharedPack
}

func (s *sharedPacks) find(dir string, want Want) (p *sharedPack, isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.recent, func(p *sharedPack) bool { return p.dir == dir && p.want == want }); i >= 0 {
		return s.recent[i], false
	}
	p = &sharedPack{dir: dir, want: want, made: make(chan struct{})}
	if s.recent = append(s.recent, p); len(s.recent) > maxSharedPacks {
		s.recent = slices.Delete(s.recent, 0, 1)
	}
	made := p.made // the timer must not keep the pack in memory
	time.AfterFunc(sharedTime, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.recent = slices.DeleteFunc(s.recent, func(p *sharedPack) bool { return p.made == made })
	})
	return p, true
}

// write has one caller make the pack for all. None ever waits for another's w.
func (s *sharedPacks) write(ctx context.Context, dir string, want Want, w io.Writer, makePack func(io.Writer) error) error {
	p, isNew := s.find(dir, want)
	if isNew {
		held := &holder{w: w, overflowed: func() { close(p.made) }}
		err := makePack(held)
		if held.passing {
			return err
		} else if err != nil {
			close(p.made)
			return err
		}
		p.data = held.data
		close(p.made)
	}
	select {
	case <-p.made:
	case <-ctx.Done():
		return ctx.Err()
	}
	if p.data == nil {
		return makePack(w)
	}
	_, err := w.Write(p.data)
	return err
}

// holder keeps what is written until that is too much to share, and from then on passes it on.
type holder struct {
	w          io.Writer
	overflowed func()
	data       []byte
	passing    bool
}

func (h *holder) Write(p []byte) (int, error) {
	if !h.passing {
		if units.Size(len(h.data)+len(p)) <= maxSharedSize {
			h.data = append(h.data, p...)
			return len(p), nil
		}
		held := h.data
		h.data, h.passing = nil, true
		h.overflowed()
		if _, err := h.w.Write(held); err != nil {
			return 0, err
		}
	}
	return h.w.Write(p)
}
