package machine

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/clients"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
)

// shelf is a store in which no VM is needed, since every image's clients have been asked.
type shelf struct {
	t        *testing.T
	dir      string
	registry *ocitest.Registry
}

func newShelf(t *testing.T) shelf {
	s := shelf{t, t.TempDir(), ocitest.NewRegistry(t)}
	blob := images.Blob{Digest: fmt.Sprintf("sha256:%064d", 0)}
	must.Write(t, images.Store{Dir: s.dir}.Path(blob), "")
	must.Write(t, s.dir+"/names/default.json", string(must.Get(json.Marshal(images.Image{Format: 1, Name: images.Default, Root: blob, Kernel: blob, Modules: blob}))))
	return s
}

func (s shelf) host(settings string) *Host {
	text := fmt.Sprintf("image_dir: %s\n%s", s.dir, settings)
	c := must.Get(config.Parse("c.yml", s.dir, []byte(text)))
	c.Images.Allow = images.Patterns{s.registry.Host + "/*"}
	return &Host{Config: c}
}

func (s shelf) add(tag string, imported bool, own map[preset.Kind]string) images.Image {
	name, store := s.registry.Push(tag, ocitest.Image(nil, ocitest.Gzip(ocitest.File("own", fmt.Sprint(own))))), Images(s.host("").Config)
	if imported {
		must.Get(store.ImportReference(s.t.Context(), name, "", io.Discard))
	}
	image, addresses := must.Get(store.Ensure(s.t.Context(), name, nil)), preset.Addresses{}
	for kind, url := range own {
		addresses[kind] = parsed(url)
	}
	must.Do(s.t, store.SetAddresses(image, addresses))
	return image
}

// expand gives "all | mirrors", or the error.
func expand(t *testing.T, h *Host, image string, kind preset.Kind) string {
	want := preset.Want{Kind: kind, Repositories: []preset.Repository{"acme/lib"}}
	all, mirrors, err := h.Registries(t.Context(), image, []preset.Want{want, want})
	if err != nil {
		must.Equal(t, err.Error()+" is NoAddress", errors.Is(err, preset.NoAddress{Kind: kind}), true)
		return err.Error()
	}
	return fmt.Sprint(all, " | ", mirrors)
}

func TestWhereAPresetLeads(t *testing.T) {
	s := newShelf(t)
	plain := s.add("plain", true, nil).Name
	own := s.add("own", true, map[preset.Kind]string{preset.Go: "https://go.test", clients.GoChecksums: "https://sum.test", preset.Containers: "https://own.test"}).Name
	const hub = "images: {registry_mirror: 'https://hub.test/x'}"
	for _, c := range []struct {
		settings, image string
		kind            preset.Kind
		want            string
	}{
		{"", own, preset.Go, "[{go https://go.test} {go https://sum.test}] | []"},
		{"registries: {go: https://op.test}", own, preset.Go, "[{go https://op.test}] | [{go https://op.test}]"},
		{"registries: {go: https://op.test, go_checksums: https://db.test}", own, preset.Go, "[{go https://op.test} {go https://db.test}] | [{go https://op.test}]"},
		{"registries: {go_checksums: https://db.test}", own, preset.Go, "[{go https://go.test} {go https://db.test}] | []"},
		{"registries: {go_checksums: https://db.test}", plain, preset.Go, "the operator must set registries.go"},
		{"registries: {go: https://op.test}", own, preset.NPM, "has no such client, or one that is set to no registry that a preset can use; the operator must set registries.npm"},
		{"registries: {npm: https://op.test}", "never-fetched.invalid/A", preset.NPM, "[{npm https://op.test}] | [{npm https://op.test}]"},
		{"github: {url: https://git.test}", plain, preset.Git, "[{git https://git.test/acme/lib}] | []"},
		{"github: {url: https://10.0.0.1}", plain, preset.Git, "github.url does not give its server by name; the operator must set registries.git"},
		{hub, own, preset.Containers, "[{containers https://own.test}] | []"},
		{hub, plain, preset.Containers, "[{containers https://hub.test/x}] | [{containers https://hub.test/x}]"},
		{"", plain, preset.Containers, fmt.Sprintf("[{containers %s} {containers %s}] | []", clients.DefaultContainers()[0], clients.DefaultContainers()[1])},
	} {
		must.Contain(t, expand(t, s.host(c.settings), c.image, c.kind), c.want)
	}
}

func TestAPulledImageChoosesNoHost(t *testing.T) {
	s := newShelf(t)
	says := map[preset.Kind]string{preset.NPM: "https://publisher.test", preset.Containers: "https://publisher.test"}
	pulled, h := s.add("pulled", false, says), s.host("")
	for _, name := range []string{pulled.Name, pulled.Root.Digest} {
		must.Contain(t, expand(t, h, name, preset.NPM), "was pulled for a job", "set registries.npm", "`firebreak image import`")
		must.Lack(t, expand(t, h, name, preset.Containers), "publisher")
	}
	h.TrustPulled = true
	must.Contain(t, expand(t, h, pulled.Name, preset.NPM), "{npm https://publisher.test}")

	// Pulling the same files once more does not take the operator's word back, from a replay either.
	s.add("imported", true, says)
	s.add("again", false, says)
	must.Contain(t, expand(t, s.host(""), pulled.Root.Digest, preset.NPM), "{npm https://publisher.test}")
}

func TestAddressesGoWithTheirImage(t *testing.T) {
	s := newShelf(t)
	image, store := s.add("a", true, nil), Images(s.host("").Config)
	_, read := store.Addresses(image)
	must.Equal(t, "read, though it has none", read, true)
	must.Do(t, errors.Join(store.Remove(image.Name), os.Chtimes(store.Path(image.Root), time.Time{}, time.Now().Add(-time.Hour))))
	must.Get(store.Prune())
	_, read = store.Addresses(image)
	must.Equal(t, "read, after a prune", read, false)
}
