package e2e

import (
	"archive/tar"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
)

// newImageSite has a registry that job files may name, and a store of its own that borrows the default image.
func newImageSite(t *testing.T) (*site, *ocitest.Registry) {
	if backend == "" {
		t.Skip("boots VMs; run `make test`")
	}
	registry, shared := ocitest.NewRegistry(t), machine.Images(config.Default())
	own, base := images.Store{Dir: t.TempDir()}, must.Get(shared.Get(images.Default))
	must.Write(t, own.Dir+"/names/default.json", string(must.Get(os.ReadFile(shared.Dir+"/names/default.json"))))
	must.Do(t, os.Mkdir(own.Dir+"/blobs", 0o755))
	for _, blob := range []images.Blob{base.Root, base.Kernel, base.Modules} {
		must.Do(t, os.Symlink(must.Get(filepath.EvalSymlinks(shared.Path(blob))), own.Path(blob)))
	}
	return newSite(t, "", fmt.Sprintf("image_dir: %s\nimages: {allow: ['%s/*', imported]}", own.Dir, registry.Host)), registry
}

func testProgram(name string) string {
	return string(must.Get(os.ReadFile(must.Get(exec.LookPath(name)))))
}

// muslLayer has musl-stat as /usr/bin/stat, and musl's loader where that looks for it. It has no shell, and no folder but these.
func muslLayer() (layer v1.Layer, loader string) {
	stat := testProgram("musl-stat")
	segments := must.Get(elf.NewFile(strings.NewReader(stat))).Progs
	interpreter := segments[slices.IndexFunc(segments, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })]
	loader = strings.TrimRight(string(must.Get(io.ReadAll(interpreter.Open()))), "\x00")
	return ocitest.Gzip(ocitest.File("usr/bin/stat", stat), ocitest.Symlink("bin", "usr/bin"), ocitest.File(loader, testProgram("musl-loader"))), loader
}

func TestPulledImageWithAMuslShell(t *testing.T) {
	const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	s, registry := newImageSite(t)
	file, sh := ocitest.File, testProgram("musl-sh")
	musl, _ := muslLayer()
	name := registry.Push("team/musl:1", ocitest.Image([]string{"PATH=/opt/bin:/bin", "FROM_IMAGE=a b=c", "BOTH=image"}, musl,
		ocitest.Gzip(file("t/old", "first\n"), ocitest.Link("t/twin", "t/old"), ocitest.Link("t/triplet", "t/old"), file("t/gone", ""), file("t/emptied/lower", "")),
		ocitest.Zstd(file("bin/sh", sh), file("bin/dockerd", sh), file("opt/bin/capable", sh).Xattr("security.capability", netRaw),
			file("t/old", "second\n"), file("t/.wh.gone", ""), file("t/emptied/upper", ""), file("t/emptied/.wh..wh..opq", ""),
			file("t/setuid", "x").Owned(0, 42, 0o4750), ocitest.Dir("t/home").Owned(100_000, 1234, 0o2700), ocitest.Device("t/zero", tar.TypeChar, 1, 5),
			file("t/noted", "x").Xattr("user.aa", strings.Repeat("a", 500)).Xattr("user.b", strings.Repeat("b", 600)))))

	script := `stat /bin /t/twin /t/gone /t/setuid /t/home /t/zero /t/noted; echo /t/emptied/* $(</t/old) $(</t/twin) "$FROM_IMAGE" $BOTH .firebreak*
		echo more >>/t/noted; stat /t/noted /var/run/docker.sock`
	unprivileged := `capable -c 'while read -r key value; do [ $key != CapEff: ] || echo $value; done </proc/self/status'`
	p := s.runJob(fmt.Sprintf("image: %s\nenv: {BOTH: job}\nsteps: [{run: %q}, {user: '1000', run: %q}]", name, script, unprivileged)).expectEnd(0, "success ")
	must.Equal(t, "the job's output", p.stdout.String(), `/bin 120777 0:0
/t/twin 100755 0:0 links=2
/t/gone missing
/t/setuid 104750 0:42 links=1
/t/home 42700 100000:1234
/t/zero 20666 0:0 device=1:5
/t/noted 100755 0:0 links=1 user.b(600) user.aa(500)
/t/emptied/upper second first a b=c job .firebreak.yml
/t/noted 100755 0:0 links=1 user.b(600) user.aa(500)
/var/run/docker.sock missing
0000000000002000
`)
	must.Contain(t, s.command("image list").start().expectExit(0).stdout.String(), name, p.report().VM.Image[:19], "pulled for a job")
}

func TestImageWithNoShell(t *testing.T) {
	s, registry := newImageSite(t)
	musl, _ := muslLayer()
	archive := must.Write(t, t.TempDir()+"/image.tar", string(ocitest.DockerSave(map[string]v1.Image{"imported": ocitest.Image(nil, musl)})))
	s.command("image import", archive).start().expectExit(0)
	p := s.runJob("image: imported\nsteps: [{run: stat /}]").expectEnd(127, "failure image")
	must.Contain(t, p.stderr.String(), "the image has no shell")
	p = s.prepareRun(t.TempDir(), "--image", "imported", "--", "stat", "/bin").start().expectEnd(0, "success ")
	must.Equal(t, "a program that needs no shell", p.stdout.String(), "/bin 120777 0:0\n")

	// This takes no VM.
	missing := s.runJob("image: " + registry.Host + "/missing:1\nsteps: [{run: x}]")
	<-missing.done
	must.Contain(t, missing.stderr.String(), "missing:1", "no such image or tag")
	must.Equal(t, "passed", missing.ProcessState.Success(), false)
}

func TestMuslShellWithoutItsLoader(t *testing.T) {
	full(t)
	s, registry := newImageSite(t)
	musl, loader := muslLayer()
	broken := ocitest.Gzip(ocitest.Symlink("bin/sh", "stat"), ocitest.File(filepath.Dir(loader)+"/.wh."+filepath.Base(loader), ""))
	p := s.runJob("image: "+registry.Push("broken:1", ocitest.Image(nil, musl, broken))+"\nsteps: [{run: x}]").expectEnd(127, "failure image")
	must.Contain(t, p.stderr.String(), "shell cannot start", loader)
}
