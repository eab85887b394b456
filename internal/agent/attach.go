package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

const hostname = "firebreak"

// prepare does all that is the same for every job of one image, and so can be in a snapshot.
func (a *agent) prepare(to guest.Prepare) (err error) {
	if a.disks, err = findDisks(to); err != nil {
		return err
	}
	if a.tools, err = switchRoot(to, a.disks); err != nil {
		return err
	}
	if err := errors.Join(completeImage(), writeNames("/", to)); err != nil {
		return blame(guest.BlameImage, "the image cannot be set up: %w; mend those paths in it, or choose another", err)
	}
	if err := a.lendModules(); err != nil {
		return fmt.Errorf("lend the kernel's modules to the image: %w", err)
	}
	if err := configureNetwork(to); err != nil {
		return fmt.Errorf("set up the network: %w", err)
	}
	// The kernel's default of 4096 open files is too few for many builds.
	return unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 65536, Max: 1 << 20})
}

// attach starts with the clock and the random generator, which in a clone are still the snapshot's.
func (a *agent) attach(to guest.Attach) error {
	now := unix.NsecToTimeval(to.Time.UnixNano())
	if err := unix.Settimeofday(&now); err != nil {
		return fmt.Errorf("set the clock: %w", err)
	}
	if err := reseed(to.Seed); err != nil {
		return fmt.Errorf("seed the random generator: %w", err)
	}
	a.imageEnv = map[string]string{}
	for _, entry := range to.Env {
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" && !strings.Contains(entry, "\x00") {
			a.imageEnv[name] = value
		}
	}
	if err := a.prepareClients(to); err != nil {
		return blame(guest.BlameImage, "the image's clients cannot be set up: %w; mend those paths in it, or choose another", err)
	}
	// A VM with a program drive is a runner's, and workflows take a running Docker for granted.
	if (system{}).has(dockerOnDemand) || a.disks.program != "" {
		a.offerDocker()
	}
	return nil
}

func (a *agent) prepareClients(to guest.Attach) error {
	job := system{env: a.imageEnv}
	if to.Authorities != "" {
		if err := job.trust(to.Authorities, system{root: a.toolsRoot()}.read(debianBundle)); err != nil {
			return err
		}
	}
	return job.configureClients(to.Presets, to.Mirrors)
}

// reseed mixes seed into the kernel's pool and makes the generator take it up at once.
func reseed(seed []byte) error {
	f, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(seed))) // struct rand_pool_info
	info = append(binary.NativeEndian.AppendUint32(info, uint32(len(seed))), seed...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&info[0]))); errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(int(f.Fd()), unix.RNDRESEEDCRNG, 0)
}

func configureNetwork(a guest.Prepare) error {
	// The host drops IPv6, and the kernel's own chatter would show in the job's record.
	err := os.WriteFile("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", []byte("1"), 0)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	lo, loErr := netlink.LinkByName("lo")
	eth, ethErr := netlink.LinkByName("eth0")
	if err := errors.Join(loErr, ethErr); err != nil {
		return err
	}
	address := &net.IPNet{IP: a.Address.Addr().AsSlice(), Mask: net.CIDRMask(a.Address.Bits(), 32)}
	return errors.Join(
		netlink.LinkSetUp(lo),
		netlink.AddrAdd(eth, &netlink.Addr{IPNet: address}),
		netlink.LinkSetUp(eth),
		netlink.RouteAdd(&netlink.Route{LinkIndex: eth.Attrs().Index, Gw: a.Gateway.AsSlice()}),
		unix.Sethostname([]byte(hostname)),
	)
}

// writeNames tells the programs under root who they are, and where the resolver is.
func writeNames(root string, a guest.Prepare) error {
	return errors.Join(
		replaceFile(root+"etc/hostname", hostname+"\n"),
		replaceFile(root+"etc/hosts", "127.0.0.1 localhost "+hostname+"\n::1 localhost\n"),
		replaceFile(root+"etc/resolv.conf", "nameserver "+a.Gateway.String()+"\n"),
	)
}

// replaceFile writes path even where the image has a link there.
func replaceFile(path, content string) error {
	return errors.Join(os.RemoveAll(path), os.WriteFile(path, []byte(content), 0o644))
}
