package e2e

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/jobs"
)

const oddImage = "registry.example.test/odd"

// borrowDefault returns a store of the test's own, with links to the default image.
func borrowDefault(t *testing.T) images.Store {
	if backend == "" {
		t.Skip("boots VMs; run `make test`")
	}
	shared, own := machine.Images(config.Default()), images.Store{Dir: t.TempDir()}
	image := must.Get(shared.Get(images.Default))
	must.Write(t, own.Dir+"/names/default.json", string(must.Get(os.ReadFile(shared.Dir+"/names/default.json"))))
	must.Do(t, os.Mkdir(own.Dir+"/blobs", 0o755))
	for _, blob := range []images.Blob{image.Root, image.Kernel, image.Modules} {
		must.Do(t, os.Symlink(shared.Path(blob), own.Path(blob)))
	}
	return own
}

// importOdd stores an image with no git, shell, users or /tmp, and links where folders should be.
// This host's own shell is hidden in /opt, and the command that starts it there is returned.
func importOdd(s *site) (shell []string) {
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for link, target := range map[string]string{"etc": "/opt", "run": "var/run", "var": "/run", "proc": "/opt", "workspace": "/nowhere"} {
		must.Do(s.t, w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: link, Linkname: target}))
	}
	needed := regexp.MustCompile(`/\S+`).FindAllString(string(must.Get(exec.CommandContext(s.t.Context(), "ldd", "/bin/sh").Output())), -1)
	for _, file := range append(needed, "/bin/sh") {
		content, inside := must.Get(os.ReadFile(file)), "opt/"+filepath.Base(file)
		must.Do(s.t, w.WriteHeader(&tar.Header{Name: inside, Mode: 0o755, Size: int64(len(content))}))
		must.Get(w.Write(content))
		if strings.HasPrefix(inside, "opt/ld-") {
			shell = []string{"/" + inside, "--library-path", "/opt", "/opt/sh", "-ec"}
		}
	}
	must.Do(s.t, w.Close())
	image := must.Get(mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Env: []string{"PATH=/workspace/bin", "KEPT=image", "REPLACED=image"}},
	}))
	image = must.Get(mutate.AppendLayers(image, must.Get(tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(layer.Bytes())), nil
	}))))
	archive := s.t.TempDir() + "/odd.tar"
	must.Do(s.t, tarball.WriteToFile(archive, must.Get(name.NewTag(oddImage)), image))
	f := must.Get(os.Open(archive))
	defer f.Close()
	_, err := machine.Images(must.Get(config.Load(s.config))).ImportArchive(s.t.Context(), f, oddImage, io.Discard)
	must.Do(s.t, err)
	return shell
}

func TestImageThatHasAlmostNothing(t *testing.T) {
	s, g := newSite(t, gitPinned, "image_dir: "+borrowDefault(t).Dir), newGitServer(t)
	shell := importOdd(s)
	lib := g.commit("lib", "echo fetched >file; git add file;")
	commit := g.commit("app", "mkdir bin; cp /bin/sh bin/; git add bin;"+submodule("lib", "../lib.git", lib))

	b := s.bench(oddImage)
	must.Do(t, b.Checkout(t.Context(), g.source(commit, guest.Checkout{Submodules: true})))
	must.Equal(t, "what a program sees", b.output(guest.Run{
		User: "1234", Env: map[string]string{"REPLACED": "job"},
		Argv: append(shell, `read a <lib/file; read b </etc/resolv.conf; read c </proc/1/comm; echo >/tmp/mine; echo $a ${b% *} $c $KEPT $REPLACED $PATH`),
	}), "fetched nameserver init image job /workspace/bin")
	_, err := b.Run(t.Context(), guest.Run{Script: "true", User: "root"}, io.Discard, io.Discard)
	expectBlame(t, err, guest.BlameImage, "shell cannot start: /workspace/bin/sh needs the loader", filepath.Base(shell[0]))

	p := s.runScript("true", "--image", oddImage).expectEnd(127, "failure image")
	must.Contain(t, p.report().Message, "the image has no shell", "firebreak run -- /path/to/program")

	// With no rule for the submodule's host, the host says which to add.
	spec := jobfile.Spec{
		Origin: "http://git.test/acme/app.git", Work: jobfile.Work{Checkout: jobfile.Checkout{Submodules: true}},
		Rights: jobfile.Rights{Image: oddImage, CPUs: 1, Memory: 256 * units.MiB, Disk: 64 * units.MiB, Timeout: time.Hour},
	}
	code, ignore := g.source(commit, guest.Checkout{}), func(event.Event) error { return nil }
	g.Take()
	outcome := jobs.Execute(t.Context(), s.host(), spec, code, ignore)
	must.Equal(t, "outcome", string(outcome.Conclusion)+" "+string(outcome.Cause), "failure checkout")
	must.Contain(t, outcome.Message, `submodule "lib"`, `add "- git.test" under egress.allow`)
	must.Equal(t, "seen outside", len(g.Take()), 0)

	spec.Rights.Image = "sha256:" + strings.Repeat("0", 64)
	outcome = jobs.Execute(t.Context(), s.host(), spec, code, ignore)
	must.Equal(t, "outcome with no such image", string(outcome.Conclusion)+" "+string(outcome.Cause), "failure image")
}
