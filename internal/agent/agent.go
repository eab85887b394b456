// Package agent is the first process of a guest. It prepares the system and runs what the host sends.
//
// It secures nothing: the job is root beside it and can replace it. Every
// limit, verdict and deadline is kept by the host.
package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// Main runs the agent. On a fault it says why on the console and ends the VM.
func Main() {
	fmt.Fprintln(os.Stderr, "firebreak-agent:", serve())
	// On x86 only a reboot ends Firecracker; powering off leaves it running.
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

type agent struct {
	mu       sync.Mutex // requests run one at a time
	children *reaper
	output   [2]*outputPipe
	steps    int
	owner    uint32 // whose the workspace is
	imageEnv map[string]string
	tools    *os.File // the root in which Firebreak's own git runs
	disks    disks
	traces   traces
	cache    *cacheDrive   // nil unless one is mounted
	docker   *dockerd      // nil unless the image has Docker
	programs *programWatch // nil until a rehearsal, or a step that asks for one

	// interrupted is the last command that is to stop. These two are used without the lock.
	interrupted atomic.Int64
	interrupts  chan struct{}
}

func serve() error {
	if err := errors.Join(mountAll("/", kernelMounts), loadModules()); err != nil {
		return err
	}
	a := &agent{children: newReaper(), interrupts: make(chan struct{}, 1)}
	for i := range a.output {
		var err error
		if a.output[i], err = newOutputPipe(); err != nil {
			return err
		}
	}
	accept, err := listen()
	if err != nil {
		return err
	}
	for {
		conn, err := accept()
		if err != nil {
			return err
		}
		_ = guest.Serve(conn, a.handle) // a link that ends may be followed by another
	}
}

func (a *agent) handle(request guest.Request, upload io.Reader, stdout, stderr io.Writer, report func(guest.Programs)) guest.Result {
	if request.Interrupt != 0 {
		a.interrupt(request.Interrupt)
		return guest.Result{}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if request.Prepare != nil {
		return resultOf(0, a.prepare(*request.Prepare))
	} else if request.Attach != nil {
		return resultOf(0, a.attach(*request.Attach))
	}
	watch := watchResources()
	var result guest.Result
	switch {
	case request.Objects != nil:
		trustEveryCheckout()
		result = resultOf(0, a.checkOut(*request.Objects, upload))
	case request.Rehearse != nil:
		result = resultOf(0, a.rehearse(*request.Rehearse, upload))
	case request.Files:
		result = resultOf(0, unpack(guest.Workspace, upload))
	case request.Mount != "":
		result = resultOf(0, mountCopy(request.Mount, upload))
	case request.Command != nil:
		defer a.reportPrograms(request.Command.Run, report)()
		result = resultOf(a.command(*request.Command, guest.Inputs(upload), stdout, stderr))
	case request.File != nil:
		result = resultOf(0, a.file(guest.Workspace, *request.File, upload, stdout))
	case request.Changes != nil:
		result = resultOf(0, sendChanges(guest.Workspace, a.unignored, request.Changes.Limit, upload, stdout))
	case request.Run != nil && request.Run.Shell:
		result = resultOf(a.shell(*request.Run, guest.Inputs(upload), stdout, stderr))
	case request.Run != nil:
		defer a.reportPrograms(*request.Run, report)()
		result = resultOf(a.step(request, upload, stdout, stderr))
	case request.Collect != nil:
		result = collect(guest.Workspace, request.Collect.Patterns, stopSignal(request, upload), stdout)
	case request.MarkRoot:
		result = resultOf(0, a.markRoot())
	case request.ExportRoot != nil:
		result = resultOf(0, a.exportRoot(*request.ExportRoot, stdout, stderr))
	case request.OpenCache != nil:
		result = cacheResult(a.openCache(*request.OpenCache))
	case request.CloseCache != nil:
		result = cacheResult(a.closeCache(*request.CloseCache, stdout))
	case request.Services != nil:
		result = resultOf(0, a.startServices(*request.Services, stderr))
	case request.ServiceLogs != nil:
		a.showServiceLogs(request.ServiceLogs, stderr)
	default:
		result = resultOf(0, errors.New("unknown request; firebreak and firebreak-agent must be of one version"))
	}
	result.OutOfMemory, result.DiskFull = watch.stop()
	return result
}

// stopSignal returns a channel that is closed when the host asks for a stop, or nil if it never will.
func stopSignal(request guest.Request, upload io.Reader) <-chan struct{} {
	if !request.Steered {
		return nil
	}
	stop := make(chan struct{})
	go func() {
		for input := range guest.Inputs(upload) {
			if input.Stop {
				close(stop)
				return
			}
		}
	}()
	return stop
}

// blamed is an error that is the job's own doing.
type blamed struct {
	error
	blame guest.Blame
}

func blame(on guest.Blame, format string, args ...any) error {
	return blamed{fmt.Errorf(format, args...), on}
}

func resultOf(exitCode int, err error) guest.Result {
	if err == nil {
		return guest.Result{ExitCode: exitCode}
	}
	var b blamed
	errors.As(err, &b)
	return guest.Result{ExitCode: max(exitCode, 1), Error: text.Head(err.Error(), 4096), Blame: b.blame}
}

// loadModules loads the initramfs's modules, whose names sort in the order that they need.
func loadModules() error {
	paths, _ := filepath.Glob("/modules/*.ko")
	for _, path := range paths {
		module, err := os.ReadFile(path)
		if err == nil {
			err = unix.InitModule(module, "")
		}
		if err != nil {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	return os.RemoveAll("/modules")
}

func listen() (accept func() (io.ReadWriteCloser, error), err error) {
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return nil, err
	}
	if slices.Contains(strings.Fields(string(cmdline)), guest.SerialArg) {
		return openSerial, nil
	}
	l, err := vsock.Listen(guest.VsockPort, nil)
	return func() (io.ReadWriteCloser, error) { return l.Accept() }, err
}

// openSerial opens the virtio-serial port. It appears some time after its
// driver loads, and reads as empty for as long as the host is not connected.
func openSerial() (io.ReadWriteCloser, error) {
	for {
		time.Sleep(10 * time.Millisecond)
		if ports, _ := filepath.Glob("/dev/vport*p1"); len(ports) > 0 {
			if port, err := os.OpenFile(ports[0], os.O_RDWR, 0); err == nil {
				return port, nil
			}
		}
	}
}
