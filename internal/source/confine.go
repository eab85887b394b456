package source

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/confine"
)

// kernelConfines is replaced by tests.
var kernelConfines = confine.Check

// Guard readies a process that holds keys for running git under its own uid, and fails if git could then reach them.
// Root has no need of it, as its git is another user.
func Guard(c *config.Config, warn func(error)) error {
	if os.Geteuid() == 0 {
		return nil
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("close this process's memory to its own user: %w", err)
	}
	confined, err := MirrorsOf(c).confines()
	if err == nil && !confined {
		warn(fmt.Errorf("git is not confined, and can read all that this user can: %w", kernelConfines()))
	}
	return err
}

func (ms *Mirrors) confines() (bool, error) {
	err := kernelConfines()
	if err == nil || ms.AllowUnconfined {
		return err == nil, nil
	}
	return false, fmt.Errorf("git handles strangers' packs, and cannot be kept from this user's keys: %w; use Linux 5.13 or later with landlock in its lsm= list, or accept that with git.allow_unconfined: true", err)
}

// runAsOwner runs git under the uid that has the keys.
func (ms *Mirrors) runAsOwner(cmd *exec.Cmd) error {
	if ms.owner != nil {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(ms.owner.UID), Gid: uint32(ms.owner.GID)}
	}
	confined, err := ms.confines()
	if err != nil {
		return err
	} else if !confined {
		return cmd.Run()
	}
	git, err := exec.LookPath("git")
	if err != nil {
		return err
	}
	return confine.Run(cmd, neededBy(git))
}

// neededBy lists what git reads beside its mirror: programs, and how to find and trust a server. Keys live under /etc and /usr/local/etc, so neither is there whole.
func neededBy(git string) []string {
	paths := []string{
		"/dev/urandom", "/etc/ld.so.cache", "/etc/localtime", "/etc/passwd", "/etc/gitattributes",
		"/etc/resolv.conf", "/etc/hosts", "/etc/host.conf", "/etc/nsswitch.conf", "/etc/gai.conf", "/etc/services",
		"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/gnutls", "/etc/gcrypt", "/etc/ca-certificates", "/etc/crypto-policies",
		"/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/openssl.cnf",
	}
	prefixes := []string{"/", "/usr", "/usr/local"}
	if target, err := filepath.EvalSymlinks(git); err == nil {
		paths, prefixes = append(paths, target), append(prefixes, filepath.Dir(filepath.Dir(target)))
	}
	for _, prefix := range prefixes {
		for _, dir := range []string{"bin", "lib", "lib64", "libexec", "share"} {
			paths = append(paths, filepath.Join(prefix, dir))
		}
	}
	for _, name := range []string{"GIT_SSL_CAINFO", "SSL_CERT_FILE", "SSL_CERT_DIR"} {
		paths = append(paths, filepath.SplitList(os.Getenv(name))...)
	}
	return paths
}
