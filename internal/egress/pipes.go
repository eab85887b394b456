package egress

import (
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// maxPipes and pipeSize bound what splicing costs the host for one job, however many of its connections stall: 64 descriptors and 16 MiB of data.
	maxPipes = 32
	pipeSize = 512 << 10
)

// pipe holds bytes in the kernel, on their way from one socket to another.
type pipe struct {
	r, w int
	held int
}

// pipes are one job's. A connection has one only while it has bytes in it.
type pipes struct {
	mu   sync.Mutex
	idle []*pipe
	open int
}

// take returns an empty pipe, or nil if the job or the host has none to spare.
func (ps *pipes) take() *pipe {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if last := len(ps.idle) - 1; last >= 0 {
		p := ps.idle[last]
		ps.idle = ps.idle[:last]
		return p
	}
	var ends [2]int
	if ps.open >= maxPipes || unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, pipeSize) // a smaller one is only slower
	ps.open++
	return &pipe{r: ends[0], w: ends[1]}
}

// release ends a pipe that still holds bytes, which would otherwise reach another connection.
func (ps *pipes) release(p *pipe) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p.held > 0 {
		ps.end(p)
		return
	}
	ps.idle = append(ps.idle, p)
}

func (ps *pipes) end(p *pipe) {
	_, _ = unix.Close(p.r), unix.Close(p.w)
	ps.open--
}

// close is for when all have been released.
func (ps *pipes) close() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.idle {
		ps.end(p)
	}
	ps.idle = nil
}
