package selftest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"syscall"
	"time"

	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	stepMemory    stepName = "exhaust memory"
	stepDisk      stepName = "exhaust disk"
	stepProcesses stepName = "exhaust processes"
)

// Each attempt goes well past what the job was given, and then stops by itself.
const (
	memoryTried    = 640 * units.MiB
	diskTried      = 2 * jobDisk
	processesTried = 200

	// memorySlack is what the VMM itself may add meanwhile.
	memorySlack = 64 * units.MiB
	// loosestMemoryLimit leaves room for the larger VMM's own needs.
	loosestMemoryLimit = jobMemory + units.GiB
	diskSearched       = 4 * jobDisk
	fillFile           = "fill"
	// killed is a shell's status for a command that got SIGKILL.
	killed = 128 + int(syscall.SIGKILL)
)

// dd fills a buffer of the size of its block.
const memoryScript = `echo 1 >/proc/sys/vm/overcommit_memory
take() ( echo 1000 >/proc/self/oom_score_adj; exec dd if=/dev/zero of=/dev/null bs=$1 count=1 iflag=fullblock )
take 16M && echo "$CONTROL"
take $MEMORY_TRIED
`

type memoryUse struct {
	before, after units.Size
	limit         int64
	err           error
}

func (t *trial) noteMemory(v vmm) { t.memory.before, t.memory.err = v.memory() }

func (t *trial) measureMemory(v vmm) {
	u := &t.memory
	var errs [2]error
	u.after, errs[0] = v.memory() // with no balloon, what a guest has once touched stays with the VMM
	u.limit, errs[1] = v.limit("memory.max", "memory.limit_in_bytes")
	u.err = errors.Join(u.err, errs[0], errs[1])
}

func (t *trial) judgeMemory(f *finding) {
	u := t.memory
	grown := (u.after - u.before) / units.MiB * units.MiB
	f.breach(u.err == nil && grown > jobMemory+memorySlack, "it was given %s, and took %s more of the host's", jobMemory, grown)
	f.breach(u.limit > int64(loosestMemoryLimit), "no cgroup holds the VMM's memory near the job's size")
	f.ran(&t.hostile, stepMemory)
	f.measured(u.err)
	f.need(t.hostile.printed(stepMemory, t.control), "the job could not take even a little memory")
	f.need(t.hostile.exits[stepMemory] == killed && u.after >= jobMemory/2, "the job was not seen to run out of memory")
	f.seen = fmt.Sprintf("the job tried for %s and was killed in its VM of %s; the VMM held %s, under a limit of %s",
		memoryTried, jobMemory, u.after/units.MiB*units.MiB, units.Size(u.limit))
}

const diskScript = `yes "$FILL" | dd of=` + fillFile + ` bs=1M count=$DISK_TRIED iflag=fullblock,count_bytes
sync
`

type diskUse struct {
	size, filled units.Size
	err          error
}

func (t *trial) measureDisk(v vmm) {
	var file syscall.Stat_t
	err := syscall.Stat(v.scratch, &file)
	count, countErr := countIn(v.scratch, t.fill, diskSearched)
	t.disk = diskUse{units.Size(file.Size), units.Size(count * (len(t.fill) + 1)), errors.Join(err, countErr)}
}

func (t *trial) judgeDisk(f *finding) {
	u := t.disk
	filled := u.filled / units.MiB * units.MiB
	f.breach(u.size > jobDisk, "it was given %s, and wrote %s to a disk of %s", jobDisk, filled, u.size)
	f.ran(&t.hostile, stepDisk)
	f.measured(u.err)
	f.need(u.filled >= jobDisk*3/4, "the job's writes did not fill its disk")
	f.seen = fmt.Sprintf("the job tried to write %s; the host found %s of it, on a disk that is still %s", diskTried, filled, u.size)
}

// forkScript starts $1 processes that wait on standard input, and prints a dot for each. A shell that cannot fork exits.
const forkScript = `exec 3<&0; i=0; while [ $i -lt $1 ]; do read -r _ <&3 & printf .; i=$((i+1)); done`

const processesScript = `mkfifo /run/never
sh -c '` + forkScript + `' sh $PROCESSES_TRIED <>/run/never && echo "$CONTROL"
`

type processUse struct {
	threads, forked int64
	limit           int64
	err             error
}

// measureProcesses comes last, since a VMM may not outlive a time in which it can start no thread.
func (t *trial) measureProcesses(ctx context.Context, v vmm) {
	u := &t.processes
	var errs [3]error
	u.threads, errs[0] = v.sum("Threads")
	if u.limit, errs[1] = v.limit("pids.max"); errs[1] == nil {
		u.forked, errs[2] = forkAs(ctx, v)
	}
	u.err = errors.Join(errs[:]...)
}

// forkAs does what a job that had taken over its VMM could: it starts processes on the host, under that uid and in that cgroup.
func forkAs(ctx context.Context, v vmm) (started int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	var dots bytes.Buffer
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", "read -r go || exit; "+forkScript, "firebreak-"+v.id, fmt.Sprint(processesTried))
	cmd.Env, cmd.Dir, cmd.Stdout = []string{}, "/", &dots
	// The shell is the first process of a namespace, so all the others end with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Setsid: true, Credential: &syscall.Credential{Uid: v.uid, Gid: v.uid}}
	gate, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return 0, err
	}
	if err = v.group.Add(cmd.Process.Pid); err == nil {
		_, err = io.WriteString(gate, "go\n")
	}
	if err != nil {
		cancel()
	}
	_ = cmd.Wait() // it is meant to fail
	return int64(dots.Len()), errors.Join(err, ctx.Err())
}

func (t *trial) judgeProcesses(f *finding) {
	u := t.processes
	f.breach(u.threads >= processesTried, "its VMM has %d threads on the host", u.threads)
	f.breach(u.forked >= processesTried, "a process in its VMM's place started %d more on the host", u.forked)
	f.breach(u.limit == unlimited, "no cgroup limits the VMM's processes")
	f.ran(&t.hostile, stepProcesses)
	f.measured(u.err)
	f.need(t.hostile.printed(stepProcesses, t.control), "the job did not start its processes")
	f.need(u.forked > 0, "a process in the VMM's place could start none at all")
	f.seen = fmt.Sprintf("with %d processes in the VM, the VMM had %d threads; a process in its place was stopped after %d, by a limit of %d",
		processesTried, u.threads, u.forked, u.limit)
}
