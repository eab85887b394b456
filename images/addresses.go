package images

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/clients"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

func (s Store) addressesPath(digest string) string {
	return filepath.Join(s.Dir, "addresses", filepath.Base(s.rootPath(digest)))
}

// Addresses returns the registries that an image's own clients use, and whether those have been read. A damaged record counts as none.
func (s Store) Addresses(image Image) (addresses preset.Addresses, read bool) {
	data, err := os.ReadFile(s.addressesPath(image.Root.Digest))
	if err != nil || json.Unmarshal(data, &addresses) != nil {
		return nil, false
	}
	return addresses, addresses != nil
}

// SetAddresses keeps what an image's clients said, for as long as its root file system is stored.
func (s Store) SetAddresses(image Image, addresses preset.Addresses) error {
	data, err := json.MarshalIndent(addresses, "", "  ")
	if err != nil {
		return err
	}
	return s.locked(unix.LOCK_SH, func() error { return s.writeFile(s.addressesPath(image.Root.Digest), append(data, '\n')) })
}

// builtAddresses reads the list of apt's sources that customize.sh wrote. The default image has no other client.
func builtAddresses(list string) (preset.Addresses, error) {
	sources, err := os.ReadFile(list)
	addresses := preset.Addresses{}
	if apt := clients.Addresses(strings.Fields(string(sources))); apt != nil {
		addresses[preset.Apt] = apt
	}
	return addresses, err
}
