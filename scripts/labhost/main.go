// Command labhost runs a shell command on an emulated Linux host that has a working KVM.
//
// QEMU's software emulation includes AMD-V, so Firecracker can run in there on a
// machine whose own KVM is missing or unusable. The lab host boots the default
// image with Firebreak's own agent. It has cgroup v2, and no network.
//
//	sudo labhost bin/firebreak bin/firebreak-agent "$(which firecracker)" "$(which jailer)" -- 'firebreak doctor'
//
// The files and folders are in /lab/bin, which is on its PATH, and the image store is in its usual place.
// A file NAME.ext4 is not copied, which takes ten seconds a gigabyte: its file system, labelled NAME, is mounted read-only at /lab/bin/NAME.
// The store has the default image, and default:actions if that name is given in place of a file.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/qemu"
	"github.com/firebreak-ci/firebreak/netns"
	"github.com/firebreak-ci/firebreak/rootfs"
)

const (
	// With two, QEMU 7.2 now and then hangs a nested guest or makes it triple-fault.
	cpus     = 1
	memory   = 4 << 30
	diskSize = "16G"
	prelude  = `
mkdir -p /lab /var/lib/firebreak /workspace/tmp
mount LABEL=lab /lab
ln -s /lab/images /var/lib/firebreak/images
chmod 1777 /workspace/tmp
mount --bind /workspace/tmp /tmp
modprobe -a kvm-amd tun loop veth
export PATH=/lab/bin:$PATH
`
)

func main() {
	dash := slices.Index(os.Args, "--")
	if dash < 0 {
		fmt.Fprintln(os.Stderr, "usage: labhost FILE... -- COMMAND")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	status, err := run(ctx, os.Args[1:dash], strings.Join(os.Args[dash+1:], " "))
	if err != nil {
		fmt.Fprintln(os.Stderr, "labhost:", cmp.Or(context.Cause(ctx), err))
		status = 1
	}
	stop()
	os.Exit(status)
}

func run(ctx context.Context, files []string, command string) (int, error) {
	path, err := machine.FindAgent()
	if err != nil {
		return 0, err
	}
	agent, err := images.ReadAgent(path)
	if err != nil {
		return 0, err
	}
	store := machine.Images(config.Default())
	image, err := store.Ensure(ctx, images.Default, os.Stderr)
	if err != nil {
		return 0, err
	}
	host, ok := image.WithKernel(images.CloudKernel)
	if !ok {
		return 0, errors.New("the lab host needs Debian's kernel for its KVM modules; run `firebreak image build`")
	}
	initramfs, err := store.Initramfs(host, agent)
	if err != nil {
		return 0, err
	}
	// Beside the store, so that the image can be linked and not copied.
	dir, err := os.MkdirTemp(filepath.Dir(store.Dir), "labhost-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	drives := []string{store.Path(image.Root) + ",readonly=on", dir + "/scratch", dir + "/payload"}
	var copied []string
	stored := []images.Image{image}
	for _, file := range files {
		if file == images.Actions {
			actions, err := store.Ensure(ctx, file, os.Stderr)
			if err != nil {
				return 0, err
			}
			stored = append(stored, actions)
		} else if name, isDisk := strings.CutSuffix(filepath.Base(file), ".ext4"); isDisk {
			drives = append(drives, strings.ReplaceAll(file, ",", ",,")) // the agent would take a read-only drive for its image
			command = fmt.Sprintf("mount --mkdir -r LABEL=%s /lab/bin/%[1]s\n%s", name, command)
		} else {
			copied = append(copied, file)
		}
	}
	if err := makeDisks(ctx, dir, store, stored, copied); err != nil {
		return 0, err
	}
	link, stop, err := boot(ctx, dir, qemu.Config{
		// Its guests inherit the lack of SMAP, which package qemu explains.
		Emulated: true, CPU: "EPYC,+svm,+npt,-smap", CPUs: cpus, Memory: memory, LinkFD: 3,
		Kernel: store.Path(host.Kernel), Initramfs: initramfs, KernelArgs: "console=ttyS0 quiet panic=-1 " + guest.SerialArg,
		Drives: drives,
	})
	if err != nil {
		return 0, err
	}
	defer stop()

	prepare := guest.Prepare{ScratchLabel: rootfs.ScratchLabel}
	prepare.Address, prepare.Gateway = netns.Addresses()
	result, err := link.Send(ctx, guest.Request{Prepare: &prepare}, nil)
	if err == nil && result.Error == "" {
		result, err = link.Send(ctx, guest.Request{Attach: &guest.Attach{Time: time.Now(), Seed: []byte(time.Now().String())}}, nil)
	}
	if err == nil && result.Error == "" {
		result, err = link.Steer(ctx, guest.Request{Run: &guest.Run{Script: prelude + command}}, heartbeat(), os.Stdout, os.Stderr)
	}
	if err != nil || result.Error != "" {
		console, _ := os.ReadFile(dir + "/console")
		return 0, errors.Join(err, fmt.Errorf("%s\nthe lab host's console:\n%s", result.Error, console))
	}
	return result.ExitCode, nil
}

// heartbeat yields an input that means nothing, every second. QEMU now and then loses the
// timer's interrupt of a host that runs a guest, which then sleeps until any other comes.
func heartbeat() <-chan guest.Input {
	beats := make(chan guest.Input)
	go func() {
		for range time.Tick(time.Second) {
			beats <- guest.Input{}
		}
	}()
	return beats
}

// makeDisks writes a disk with the files and the images, the default one first, and an empty one. Both are sparse, so that several lab hosts fit on a machine.
func makeDisks(ctx context.Context, dir string, store images.Store, stored []images.Image, files []string) error {
	tree := dir + "/tree"
	inside := images.Store{Dir: tree + "/images"}
	err := errors.Join(os.MkdirAll(tree+"/bin", 0o755), os.MkdirAll(inside.Dir+"/blobs", 0o755))
	for _, blob := range []images.Blob{stored[0].Kernel, stored[0].Modules} {
		err = errors.Join(err, os.Link(store.Path(blob), inside.Path(blob)))
	}
	for _, image := range stored {
		err = errors.Join(err, os.Link(store.Path(image.Root), inside.Path(image.Root)))
		if addresses, read := store.Addresses(image); read {
			err = errors.Join(err, inside.SetAddresses(image, addresses))
		}
	}
	for _, argv := range [][]string{
		{"cp", "-r", store.Dir + "/names", inside.Dir},
		slices.Concat([]string{"cp", "--recursive", "--dereference", "--target-directory", tree + "/bin"}, files),
		{"mkfs.ext4", "-q", "-L", "lab", "-O", "^has_journal", "-d", tree, dir + "/payload", "8G"},
		{"mkfs.ext4", "-q", "-m0", "-L", rootfs.ScratchLabel, "-O", "^has_journal", "-E", "lazy_itable_init=1", dir + "/scratch", diskSize},
	} {
		if out, failed := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); failed != nil {
			return fmt.Errorf("%s: %w: %s", argv[0], failed, out)
		}
	}
	return err
}

func boot(ctx context.Context, dir string, c qemu.Config) (link *guest.Client, stop func(), err error) {
	address := &net.UnixAddr{Name: dir + "/link"}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	socket, socketErr := listener.File()
	console, consoleErr := os.Create(dir + "/console")
	conn, dialErr := net.DialUnix("unix", nil, address)
	if err := errors.Join(socketErr, consoleErr, dialErr); err != nil {
		return nil, nil, err
	}
	defer console.Close()
	// The agent wants a network card. This one is plugged into an empty hub.
	cmd := exec.CommandContext(ctx, qemu.Program, append(c.Args(), "-netdev", "hubport,id=net,hubid=0", "-device", "virtio-net-device,netdev=net")...)
	cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = []*os.File{socket}, console, console
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := errors.Join(cmd.Start(), socket.Close(), listener.Close()); err != nil {
		return nil, nil, err
	}
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	booting, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	if link, err = guest.Connect(booting, conn); err != nil {
		stop()
		output, _ := os.ReadFile(console.Name())
		return nil, nil, fmt.Errorf("the lab host did not boot: %w\n%s", err, output)
	}
	return link, stop, nil
}
