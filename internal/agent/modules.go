package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// loaderName is a link to the agent, at the top of the default image's root. The kernel runs it in place of modprobe.
const loaderName = "firebreak-modprobe"

// lendModules gives another image the kernel's modules, which are in the default one. A kernel without any needs nothing.
func (a *agent) lendModules() error {
	var kernel unix.Utsname
	if err := unix.Uname(&kernel); err != nil {
		return err
	}
	folder, tools := "/lib/modules/"+unix.ByteSliceToString(kernel.Release[:]), system{root: a.toolsRoot()}
	if a.disks.tools == "" || !tools.has("/usr"+folder) {
		return nil
	}
	// This serves only the image's own modprobe, so an image that has no place for it goes without.
	if (system{}).has("/lib/.") && vacant(folder) && os.MkdirAll(folder, 0o755) == nil {
		_ = unix.Mount(tools.root+"/usr"+folder, folder, "", unix.MS_BIND, "")
	}
	loader := filepath.Join(tools.root, loaderName)
	return errors.Join(os.Symlink("/proc/1/exe", loader), os.WriteFile("/proc/sys/kernel/modprobe", []byte(loader), 0))
}

// LoadModuleIfAsked becomes the default image's modprobe, if the kernel started this process to load a module. Otherwise it returns.
func LoadModuleIfAsked() {
	root, name := filepath.Split(os.Args[0])
	if name != loaderName {
		return
	}
	err := errors.Join(unix.Chroot(root), os.Chdir("/"))
	if err == nil {
		err = unix.Exec("/sbin/modprobe", append([]string{"modprobe"}, os.Args[1:]...), os.Environ())
	}
	fmt.Fprintln(os.Stderr, "firebreak-agent: load a module:", err)
	os.Exit(1)
}
