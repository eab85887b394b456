package source

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// maxIdle bounds the gits that wait for work, in all mirrors together. A mirror has up to three.
	maxIdle = 24
	// idleTime is how long one waits.
	idleTime = 30 * time.Minute
)

// role is a git command that does nothing until its input comes, and so can be started beforehand.
type role int

const (
	reading role = iota
	indexing
	packing
)

var commandOf = map[role]call{
	reading:  {args: []string{"cat-file", "--batch"}, settings: [][2]string{{"core.deltaBaseCacheLimit", "4m"}}},
	indexing: {args: []string{"index-pack", "--stdin", "--fix-thin"}},
	packing:  {args: packObjects, uncut: true},
}

// process is a git in a role, confined like any other.
type process struct {
	dir     string
	role    role
	maxFile units.Size

	in, outFile *os.File
	out         *bufio.Reader
	kill        context.CancelFunc
	// err is set once ended is closed.
	ended chan struct{}
	err   error

	expiry *time.Timer
	// packed has the objects of the last small pack that was read through it, by id. The next commit will have most of them.
	packed map[string]object
}

// standby holds the processes that wait.
type standby struct {
	mu      sync.Mutex
	keeping bool
	idle    []*process // the longest waiting first
	running sync.WaitGroup
	// started counts every git of the mirrors, waiting or not.
	started atomic.Int64
}

// Keep has the mirrors keep gits waiting, and share recent packs, until stop is called. Starting git takes longer than most of its work here.
func (ms *Mirrors) Keep() (stop func()) {
	s := &ms.standby
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keeping = true
	return func() {
		s.mu.Lock()
		s.keeping = false
		s.mu.Unlock()
		s.dismiss(func(*process) bool { return true })
		s.running.Wait()
		if transport, err := ms.connections(); err == nil {
			transport.CloseIdleConnections()
		}
	}
}

func (s *standby) isKeeping() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keeping
}

// remove takes the processes that match out of those that wait.
func (s *standby) remove(match func(*process) bool) (removed []*process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = slices.DeleteFunc(s.idle, func(p *process) bool {
		if !match(p) {
			return false
		}
		p.expiry.Stop()
		removed = append(removed, p)
		return true
	})
	return removed
}

func (s *standby) dismiss(match func(*process) bool) {
	for _, p := range s.remove(match) {
		_ = p.stop()
	}
}

// park has a process wait for more work, or ends it.
func (s *standby) park(p *process) {
	s.mu.Lock()
	surplus := p
	if s.keeping && !slices.ContainsFunc(s.idle, func(other *process) bool { return other.dir == p.dir && other.role == p.role }) {
		p.expiry = time.AfterFunc(idleTime, func() { s.dismiss(func(other *process) bool { return other == p }) })
		if s.idle, surplus = append(s.idle, p), nil; len(s.idle) > maxIdle {
			surplus = s.idle[0]
			surplus.expiry.Stop()
			s.idle = slices.Delete(s.idle, 0, 1)
		}
	}
	s.mu.Unlock()
	if surplus != nil {
		_ = surplus.stop()
	}
}

// take returns the process that waits in a role, or a new one. The caller parks or stops it.
func (m Mirror) take(r role, maxFile units.Size) (*process, error) {
	for _, p := range m.standby.remove(func(p *process) bool { return p.dir == m.dir && p.role == r }) {
		if p.maxFile == maxFile && !p.hasEnded() {
			return p, nil
		}
		_ = p.stop()
	}
	if r == indexing {
		m.removeLeftovers()
	}
	stdin, in, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	out, stdout, err := os.Pipe()
	if err != nil {
		_, _ = stdin.Close(), in.Close()
		return nil, err
	}
	ctx, kill := context.WithCancel(context.Background())
	p := &process{dir: m.dir, role: r, maxFile: maxFile, in: in, outFile: out, out: bufio.NewReaderSize(out, 32<<10), kill: kill, ended: make(chan struct{})}
	c := commandOf[r]
	c.maxFile, c.input = maxFile, stdin
	m.standby.running.Go(func() {
		p.err = m.git(ctx, c, stdout)
		_, _ = stdin.Close(), stdout.Close()
		close(p.ended)
	})
	return p, nil
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// wait lets the process end by itself, and returns what went wrong in it.
func (p *process) wait() error {
	_ = p.in.Close()
	_, _ = io.Copy(io.Discard, p.out)
	<-p.ended
	return p.stop()
}

func (p *process) stop() error {
	p.kill()
	<-p.ended
	_, _ = p.in.Close(), p.outFile.Close()
	return p.err
}

// Prepare merges small packs, and starts the gits that the next commit will need, if the mirrors are being kept.
// It is for a moment when no job waits for the CPU.
func (m Mirror) Prepare(ctx context.Context) {
	if !m.standby.isKeeping() || !m.fetching.TryLock() {
		return
	}
	defer m.fetching.Unlock()
	room, err := m.room()
	if err != nil || !m.exists("/objects/pack") {
		return
	}
	if time.Since(m.tidyFailed) > time.Hour {
		if err := m.tidy(ctx, room); err != nil && ctx.Err() == nil {
			m.tidyFailed = time.Now()
			m.warn(fmt.Errorf("the mirror's packs could not be merged: %w", err))
		}
	}
	roles := map[role]units.Size{reading: 0, indexing: m.maxFile(room)}
	if m.large.Load() {
		roles[packing] = 0
	}
	for r, maxFile := range roles {
		if p, err := m.take(r, maxFile); err == nil {
			m.standby.park(p)
		}
	}
}
