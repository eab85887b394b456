package setup

import (
	"context"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/clients"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rootonly"
)

// copyRegistries gives each kind that the configuration lacks the addresses that this host's clients use.
func (s *session) copyRegistries(ctx context.Context, d *draft) error {
	s.say("Asking this host's package managers for their registries...")
	found, had := hostRegistries(ctx), d.config.Registries
	// The checksum database goes with the proxy, and images.registry_mirror is the operator's word on containers.
	if had[preset.Go] != nil {
		delete(found, clients.GoChecksums)
	}
	if d.config.Images.RegistryMirror != "" {
		delete(found, preset.Containers)
	}
	for _, kind := range clients.Kinds() {
		if had[kind] != nil || found[kind] == nil {
			continue
		}
		var urls []string
		for _, address := range found[kind] {
			urls = append(urls, address.String())
		}
		err := d.set(setting{"registries." + string(kind), quotedList(urls), "Where presets lead, as this host's own clients had it. Without a key, an image's own client decides."})
		if err != nil {
			s.say("Warning: registries.%s is left out: %v.", kind, err)
		}
	}
	return context.Cause(ctx)
}

// hostRegistries prefers the settings of the person behind sudo to root's, unless that person has changed nothing.
func hostRegistries(ctx context.Context) preset.Addresses {
	local := clients.Own()
	person, home, underSudo := sudoer()
	if underSudo {
		local = rootsOwn(local)
	}
	own := local.Asker(ctx)
	found := clients.Read(own)
	if underSudo {
		unconfigured := sync.OnceValue(func() preset.Addresses {
			return clients.Read(person.Without("HOME=", "HOME=/nonexistent", "RUSTUP_HOME="+filepath.Join(home, ".rustup")).Asker(ctx))
		})
		for kind, theirs := range clients.Read(person.Asker(ctx)) {
			if !slices.Equal(theirs, found[kind]) && (found[kind] == nil || !slices.Equal(theirs, unconfigured()[kind])) {
				found[kind] = theirs
			}
		}
	}
	// Another distribution's archive, or a vendor's, would leave a Debian guest with no packages.
	found[preset.Apt] = own.DebianSources()
	return found
}

var addressVariable = regexp.MustCompile(`(?i)^(GOPROXY|GOSUMDB|NPM_CONFIG_REGISTRY|PIP_(EXTRA_)?INDEX_URL)=`)

// rootsOwn leaves out what sudo may have kept of its user's: a home, a PATH or a variable would have root run that user's programs.
func rootsOwn(l clients.Local) clients.Local {
	notRoots := func(dir string) bool { return rootonly.Check(dir) != nil }
	home := os.Getenv("HOME")
	if notRoots(home) {
		home = "/root"
	}
	addresses := slices.DeleteFunc(l.Env, func(variable string) bool { return !addressVariable.MatchString(variable) })
	return clients.Local{Path: slices.DeleteFunc(l.Path, notRoots), Env: append(addresses, "HOME="+home)}
}

// sudoer returns the clients of whoever ran sudo. They run as that user, with nothing of root's, since that user can change them.
func sudoer() (_ clients.Local, home string, ok bool) {
	uid, uidErr := strconv.ParseUint(os.Getenv("SUDO_UID"), 10, 32)
	gid, gidErr := strconv.ParseUint(os.Getenv("SUDO_GID"), 10, 32)
	if home = os.Getenv("SUDO_HOME"); home == "" {
		if account, err := user.LookupId(os.Getenv("SUDO_UID")); err == nil {
			home = account.HomeDir
		}
	}
	if os.Geteuid() != 0 || uidErr != nil || gidErr != nil || uid == 0 || !filepath.IsAbs(home) {
		return clients.Local{}, "", false
	}
	return clients.Local{
		// sudo has replaced the user's PATH, so the installers' usual places stand in for it.
		Path: slices.Concat([]string{home + "/.local/bin", home + "/.cargo/bin"}, clients.Own().Path, []string{"/usr/local/go/bin"}),
		Env:  []string{"HOME=" + home},
		As:   &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)},
	}, home, true
}
