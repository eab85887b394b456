package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

const (
	jailDir             = "jail"
	firecrackerOverhead = 128 << 20

	// Names inside the jail.
	apiSocket     = "/api.sock"
	vsockSocket   = "/vsock.sock"
	kernelFile    = "/kernel"
	initramfsFile = "/initramfs"
	imageFile     = "/image"
	toolsFile     = "/tools"
	programFile   = "/program"
	scratchFile   = "/scratch"
	cacheFile     = "/cache"
	stateFile     = "/state"
	memoryFile    = "/memory"
)

// The SDK gives a call 500 ms, which a loaded host can miss, and takes the setting only from the environment.
var relaxSDKTimeout = sync.OnceValue(func() error {
	return os.Setenv("FIRECRACKER_GO_SDK_REQUEST_TIMEOUT_MILLISECONDS", "60000")
})

func (v *VM) startFirecracker(ctx context.Context, b *Backend) error {
	base := filepath.Join(v.spec.Dir, jailDir)
	jail := filepath.Join(base, filepath.Base(b.program), v.spec.ID, "root")
	if err := errors.Join(os.MkdirAll(jail, 0o700), relaxSDKTimeout()); err != nil {
		return err
	}
	files := v.spec.jailFiles()
	largest, err := v.spec.largestWrite()
	if err != nil {
		return err
	}
	uid := strconv.Itoa(v.spec.UID)
	// The SDK's own jailer command would turn seccomp off. With no flag, Firecracker uses its built-in filters.
	err = v.launch(launch{
		gate: gateAndStay,
		argv: []string{
			b.jailer, "--id", v.spec.ID, "--exec-file", b.program, "--uid", uid, "--gid", uid,
			"--chroot-base-dir", base, "--netns", v.spec.Network.Path(),
			"--resource-limit", fmt.Sprintf("fsize=%d", largest),
			"--", "--api-sock", apiSocket, "--level", "Error",
		},
		mount: func() error {
			for _, f := range files {
				if err := bind(f.source, jail+f.name, f.flags); err != nil {
					return err
				}
			}
			return nil
		},
	})
	if err != nil {
		return err
	}
	v.dial = func() (net.Conn, error) { return dialVsock(jail+vsockSocket, guest.VsockPort) }

	err = v.poll(ctx, func() error {
		conn, err := dialSocket(jail + apiSocket)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	if err != nil {
		return fmt.Errorf("wait for its API: %w", err)
	}
	v.api = jail + apiSocket
	return nil
}

// withAPI lends call a name for the API's socket that the VMM cannot point elsewhere.
func (v *VM) withAPI(ctx context.Context, call func(ctx context.Context, socket string) error) error {
	api, err := openSocket(v.api)
	if err != nil {
		return err
	}
	defer api.Close()
	if err := call(ctx, fdPath(api)); err != nil {
		return fmt.Errorf("%w%s", err, v.consoleEnd())
	}
	return nil
}

type jailFile struct {
	source, name string
	flags        uintptr
}

func (s Spec) jailFiles() []jailFile {
	files := []jailFile{
		{s.Image, imageFile, unix.MS_RDONLY}, {s.Tools, toolsFile, unix.MS_RDONLY}, {s.Program, programFile, unix.MS_RDONLY},
		{s.Scratch, scratchFile, 0}, {s.Cache, cacheFile, 0},
	}
	if s.From != nil {
		files = append(files, jailFile{s.From.State, stateFile, unix.MS_RDONLY}, jailFile{s.From.Memory, memoryFile, unix.MS_RDONLY})
	} else {
		files = append(files, jailFile{s.Kernel, kernelFile, unix.MS_RDONLY}, jailFile{s.Initramfs, initramfsFile, unix.MS_RDONLY})
	}
	if s.Into != nil {
		files = append(files, jailFile{s.Into.State, stateFile, 0}, jailFile{s.Into.Memory, memoryFile, 0})
	}
	return slices.DeleteFunc(files, func(f jailFile) bool { return f.source == "" })
}

// largestWrite returns the furthest into any file that the VMM has to write.
func (s Spec) largestWrite() (size int64, err error) {
	if s.Into != nil {
		size = s.Memory
	}
	for _, disk := range []string{s.Scratch, cmp.Or(s.Cache, s.Scratch)} {
		info, err := os.Stat(disk)
		if err != nil {
			return 0, err
		}
		size = max(size, info.Size())
	}
	return size, nil
}

// bind shows a file in the jail without copying it, even from another file system.
func bind(source, target string, flags uintptr) error {
	err := os.WriteFile(target, nil, 0)
	if err == nil {
		err = unix.Mount(source, target, "", unix.MS_BIND, "")
	}
	if err == nil {
		err = unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|flags, "")
	}
	if err != nil {
		return fmt.Errorf("put %s into the jail: %w", source, err)
	}
	return nil
}

// configure describes the machine and starts it. It gets no balloon, hot-plug
// memory, metadata service or PCI: each is attack surface that a job does not need.
func (v *VM) configure(ctx context.Context, socket string) error {
	s := v.spec
	drive := func(id, path string, readOnly bool) models.Drive {
		return models.Drive{
			DriveID: &id, PathOnHost: &path, IsReadOnly: &readOnly, IsRootDevice: new(false),
			RateLimiter: &models.RateLimiter{Bandwidth: perSecond(s.DiskBytes), Ops: perSecond(s.DiskOps)},
		}
	}
	drives := []models.Drive{drive("image", imageFile, true), drive("scratch", scratchFile, false)}
	if s.Tools != "" {
		drives = append(drives, drive("tools", toolsFile, true))
	}
	if s.Program != "" {
		drives = append(drives, drive("program", programFile, true))
	}
	if s.Cache != "" {
		drives = append(drives, drive("cache", cacheFile, false))
	}
	network := &models.RateLimiter{Bandwidth: perSecond(s.NetworkBytes)}
	machine, err := sdk.NewMachine(ctx, sdk.Config{
		VMID: s.ID, SocketPath: socket, ForwardSignals: []os.Signal{},
		KernelImagePath: kernelFile, InitrdPath: initramfsFile, KernelArgs: kernelArgs + " reboot=k",
		MachineCfg: models.MachineConfiguration{VcpuCount: new(int64(s.CPUs)), MemSizeMib: new(s.Memory >> 20), Smt: new(false), TrackDirtyPages: s.Into != nil},
		Drives:     drives,
		NetworkInterfaces: sdk.NetworkInterfaces{{
			StaticConfiguration: &sdk.StaticNetworkConfiguration{HostDevName: s.Network.TapName(), MacAddress: guestMAC},
			InRateLimiter:       network, OutRateLimiter: network,
		}},
		VsockDevices: []sdk.VsockDevice{{Path: vsockSocket, CID: 3}},
	}, sdk.WithLogger(quietLog()))
	if err != nil {
		return err
	}
	// The process is ours to supervise, and the SDK's checks would look for the jail's files on the host.
	machine.Handlers = sdk.Handlers{FcInit: sdk.HandlerList{}.Append(
		sdk.CreateMachineHandler, sdk.CreateBootSourceHandler, sdk.AttachDrivesHandler,
		sdk.CreateNetworkInterfacesHandler, sdk.AddVsocksHandler,
	)}
	return machine.Start(ctx)
}

func quietLog() *logrus.Entry {
	quiet := logrus.New()
	quiet.SetOutput(io.Discard)
	return logrus.NewEntry(quiet)
}

func perSecond(n int64) *models.TokenBucket {
	if n == 0 {
		return nil
	}
	return &models.TokenBucket{Size: &n, RefillTime: new(time.Second.Milliseconds())}
}

// dialVsock asks Firecracker for a port in the guest. While nothing listens there, it just hangs up.
func dialVsock(socket string, port int) (net.Conn, error) {
	conn, err := dialSocket(socket)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	_, err = fmt.Fprintf(conn, "CONNECT %d\n", port)
	var hostPort uint32
	if err == nil {
		// Fscanf reads a plain reader byte by byte, and so takes nothing after the line.
		_, err = fmt.Fscanf(io.LimitReader(conn, 32), "OK %d\n", &hostPort)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the agent is not listening: %w", err), conn.Close())
	}
	return conn, conn.SetDeadline(time.Time{})
}
