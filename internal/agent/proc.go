package agent

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// procFS is where /proc is. It is read by bare system calls, since a short-lived program does not wait.
type procFS string

func (p procFS) path(pid int32, name string) string {
	return string(p) + "/" + strconv.Itoa(int(pid)) + "/" + name
}

// read returns the start of a file, or nothing.
func (p procFS) read(pid int32, name string) []byte {
	fd, err := unix.Open(p.path(pid, name), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = unix.Close(fd) }()
	var buf [guest.MaxCommandLine + 1]byte
	n, _ := unix.Read(fd, buf[:])
	return bytes.Clone(buf[:max(n, 0)])
}

// commandLine is empty for a process that has ended, and for the kernel's own.
func (p procFS) commandLine(pid int32) []byte { return p.read(pid, "cmdline") }

// name is still there when a process has ended, until its parent has waited for it.
func (p procFS) name(pid int32) []byte { return bytes.TrimSuffix(p.read(pid, "comm"), []byte("\n")) }

func (p procFS) user(pid int32) (uid uint32, ok bool) {
	var s unix.Stat_t
	err := unix.Stat(p.path(pid, ""), &s)
	return s.Uid, err == nil
}

// origin returns a process's parent, and the time of its start, which tells it from others that had its pid.
func (p procFS) origin(pid int32) (parent int32, born string, ok bool) {
	const parentField, bornField = 1, 19 // counted from the end of the name, which can have anything in it
	stat := p.read(pid, "stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= bornField {
		return 0, "", false
	}
	n, err := strconv.ParseInt(fields[parentField], 10, 32)
	return int32(n), fields[bornField], err == nil
}

func (p procFS) list() (pids []int32) {
	entries, _ := os.ReadDir(string(p))
	for _, entry := range entries {
		if pid, err := strconv.ParseInt(entry.Name(), 10, 32); err == nil {
			pids = append(pids, int32(pid))
		}
	}
	return pids
}

const (
	pollEvery = 100 * time.Millisecond
	// The agent, and the parent of the kernel's threads.
	agentPID, kernelPID = 1, 2
)

// poller stands in for the connector. It takes a command line that has changed for an exec.
type poller struct{ seen map[int32]sighting }

type sighting struct {
	born, commandLine string
	kernel            bool
}

func (p *poller) begin() {}
func (p *poller) wait()  { time.Sleep(pollEvery) }
func (p *poller) close() {}

func (p *poller) gather(t *tree) {
	before := p.seen
	p.seen = map[int32]sighting{}
	for _, pid := range t.proc.list() {
		p.look(t, pid, before)
	}
}

// look comes to a process's parent first.
func (p *poller) look(t *tree, pid int32, before map[int32]sighting) {
	if _, done := p.seen[pid]; done {
		return
	}
	last := before[pid]
	if p.seen[pid] = last; last.kernel {
		return
	}
	parent, born, ok := t.proc.origin(pid)
	if !ok {
		return
	}
	if born != last.born {
		p.look(t, parent, before)
		t.forked(parent, pid)
		last.commandLine = p.seen[parent].commandLine
	}
	line := t.proc.commandLine(pid)
	p.seen[pid] = sighting{born, string(line), len(line) == 0 && (pid == kernelPID || parent == kernelPID)}
	if len(line) > 0 && string(line) != last.commandLine && pid != agentPID {
		t.started(pid, line)
	}
}
