package vm

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
)

// tailSize holds a kernel panic with its stack trace.
const tailSize = 16 << 10

// console keeps the start and the end of what the guest and the VMM print. It
// always takes more, since a VMM that cannot write could stall.
type console struct {
	mu         sync.Mutex
	limit      int
	total      int64
	head, tail []byte
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total += int64(len(p))
	c.head = append(c.head, p[:min(len(p), c.limit-len(c.head))]...)
	if c.tail = append(c.tail, p...); len(c.tail) > 2*tailSize {
		c.tail = append(c.tail[:0], c.tail[len(c.tail)-tailSize:]...)
	}
	return len(p), nil
}

func (c *console) contents() (output []byte, cut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.total <= int64(c.limit) {
		return slices.Clone(c.head), false
	}
	tail := c.tail[len(c.tail)-min(len(c.tail), tailSize, c.limit/2):]
	mark := fmt.Sprintf("\n[firebreak: %d bytes of console left out]\n", c.total-int64(c.limit))
	return slices.Concat(c.head[:c.limit-len(tail)], []byte(mark), tail), true
}

func (c *console) end() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return string(bytes.TrimSpace(c.tail))
}

// panicLine returns the reason that a kernel gave for a panic, or "".
func (c *console) panicLine() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, rest, _ := bytes.Cut(c.tail, []byte("Kernel panic - not syncing: "))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	return string(bytes.TrimSpace(line[:min(len(line), 200)]))
}
