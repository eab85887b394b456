package agent

import (
	"bytes"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// traces are what the agent did to an image for one VM's sake, and what an image made from that VM must be without.
type traces struct {
	// files has what each held afterwards. folders are those that the image lacked.
	files   map[string]string
	folders []string
}

// alwaysOurs are written anew in every VM, so what a command does to them means nothing.
var alwaysOurs = []string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf"}

// findTraces reads an overlay's upper folder before any command has written there.
func findTraces(upper, base system) (traces, error) {
	t := traces{files: map[string]string{}}
	err := filepath.WalkDir(upper.root, func(file string, entry fs.DirEntry, err error) error {
		switch path := strings.TrimPrefix(file, upper.root); {
		case err != nil:
		case !entry.IsDir():
			t.files[path] = upper.held(path)
		case !base.kindOf(path).IsDir():
			t.folders = append(t.folders, path)
		}
		return err
	})
	return t, err
}

// kindOf follows no link at the end of path, and gives fs.ModeIrregular where there is nothing.
func (s system) kindOf(path string) fs.FileMode {
	info, err := os.Lstat(s.root + path)
	if err != nil {
		return fs.ModeIrregular
	}
	return info.Mode().Type()
}

// held returns a file's content, or a link's target.
func (s system) held(path string) string {
	if target, err := os.Readlink(s.root + path); err == nil {
		return target
	}
	return s.read(path)
}

// undo takes the agent's changes out of the files that commands changed too, and removes those that it added.
// It returns the paths that are to be as in base, which keeps their times, links and attributes.
func (t traces) undo(now, base system, mirrors []string) (asInBase map[string]bool, err error) {
	asInBase = map[string]bool{}
	for _, path := range slices.Sorted(maps.Keys(t.files)) {
		switch ours := t.files[path]; {
		case slices.Contains(alwaysOurs, path):
			asInBase[path] = true
		case now.kindOf(path) == fs.ModeIrregular:
		case now.held(path) == ours && base.kindOf(path) == fs.ModeIrregular:
			err = errors.Join(err, os.Remove(now.root+path))
		case now.held(path) == ours:
			asInBase[path] = true
		case now.kindOf(path).IsRegular():
			before := base.read(path)
			err = errors.Join(err, now.edit([]string{path}, func(content string) string { return reverted(content, before, ours) }))
			if i := slices.IndexFunc(mirrors, func(url string) bool { return strings.Contains(now.read(path), url) && !strings.Contains(before, url) }); i >= 0 {
				return nil, blame(guest.BlameStep, "a command rewrote %s, and the build's mirror %s cannot be taken out of it again; "+
					"only add to that file, or put the settings in another", path, mirrors[i])
			}
		}
	}
	for _, folder := range slices.Backward(t.folders) {
		entries, readErr := os.ReadDir(now.root + folder)
		if readErr == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return !asInBase[folder+"/"+e.Name()] && e.Type() != fs.ModeSocket }) {
			asInBase[folder] = true
		}
	}
	return asInBase, err
}

// reverted undoes in content the change from before to after, if the lines that it made are still together.
func reverted(content, before, after string) string {
	was, became := strings.SplitAfter(before, "\n"), strings.SplitAfter(after, "\n")
	for len(was) > 0 && len(became) > 0 && was[0] == became[0] {
		was, became = was[1:], became[1:]
	}
	for len(was) > 0 && len(became) > 0 && was[len(was)-1] == became[len(became)-1] {
		was, became = was[:len(was)-1], became[:len(became)-1]
	}
	made := strings.Join(became, "")
	head, tail, found := strings.Cut(content, made)
	if !found || made == "" {
		return content
	}
	return withLines(head+strings.Join(was, ""), tail)
}

// rebundled reports whether a command has made the system's roots anew, and so has taken the agent's authorities for the image's own.
func (t traces) rebundled(now system) bool {
	// Debian's script puts them last, as the agent does, so only its links may give it away.
	return len(now.find([]string{"/etc/ssl/certs"}, "*firebreak-*.pem")) > 0 || slices.ContainsFunc(systemBundles, func(path string) bool {
		return now.has(path) && !strings.HasPrefix(now.held(path), t.files[path])
	})
}

// keepingAdded runs remake, and then puts back the certificates that commands wrote straight into a bundle.
func (t traces) keepingAdded(now system, remake func() error) error {
	added := map[string][]string{}
	for _, path := range systemBundles {
		if ours, ok := t.files[path]; ok && now.kindOf(path).IsRegular() {
			added[path] = without(certificatesIn(now.read(path)), certificatesIn(ours))
		}
	}
	err := remake()
	for path, certificates := range added {
		err = errors.Join(err, now.edit([]string{path}, func(content string) string {
			return withLines(content, strings.Join(without(certificates, certificatesIn(content)), ""))
		}))
	}
	return err
}

// certificatesIn gives each in one spelling.
func certificatesIn(bundle string) (certificates []string) {
	for block, rest := pem.Decode([]byte(bundle)); block != nil; block, rest = pem.Decode(rest) {
		certificates = append(certificates, string(pem.EncodeToMemory(block)))
	}
	return certificates
}

func without(all, some []string) []string {
	return slices.DeleteFunc(all, func(s string) bool { return slices.Contains(some, s) })
}

// withoutOurAuthorities takes them out of a JDK's roots, by the names that the agent or Debian's scripts gave them.
func withoutOurAuthorities(content string) string {
	store, err := readKeyStore([]byte(content))
	if err != nil {
		return content
	}
	be, kept := binary.BigEndian, keyStore{}
	// An entry is a tag of 2, an alias, a time, a type and a certificate.
	for rest := store.entries; len(rest) > 0; {
		const aliasAt, afterAlias = 6, 8 + len("\x00\x05X.509") + 4
		if len(rest) < aliasAt || be.Uint32(rest) != 2 {
			return content
		}
		aliasEnd := aliasAt + int(be.Uint16(rest[4:]))
		end := aliasEnd + afterAlias
		if end <= len(rest) {
			end += int(be.Uint32(rest[end-4:]))
		}
		if end > len(rest) {
			return content
		}
		if !bytes.HasPrefix(bytes.TrimPrefix(rest[aliasAt:aliasEnd], []byte("debian:")), []byte("firebreak-")) {
			kept = keyStore{kept.count + 1, append(kept.entries, rest[:end]...)}
		}
		rest = rest[end:]
	}
	if kept.count == store.count {
		return content
	}
	return string(kept.encode())
}
