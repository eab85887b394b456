package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/ocitest"
)

// talkativeImage has scripts for clients. Its npm goes by the image's environment, and the others say what they should not.
func talkativeImage() v1.Image {
	musl, _ := muslLayer()
	client := func(name, script string) ocitest.Entry { return ocitest.File("usr/bin/"+name, "#!/bin/sh\n"+script) }
	return ocitest.Image([]string{"REGISTRY=https://ann:hunter2@npm.example.test/npm/"}, musl, ocitest.Gzip(
		ocitest.File("usr/bin/sh", testProgram("musl-sh")), client("npm", "echo $REGISTRY"),
		client("go", `echo '{"GOPROXY": "https://go.example.test"}'; exit 1`),
		client("apt-get", `echo http://10.0.0.1/os http://apt.example.test/hunter2hunter2/os 'http://apt.example.test/os'`),
	))
}

func TestImportAsksTheImagesClients(t *testing.T) {
	s, _ := newImageSite(t)
	archive := must.Write(t, t.TempDir()+"/image.tar", string(ocitest.DockerSave(map[string]v1.Image{"imported": talkativeImage()})))
	p := s.command("image import", archive).start().expectExit(0)
	must.Contain(t, p.stdout.String(), "imported  npm     https://npm.example.test/npm\n")
	must.Lack(t, p.stdout.String()+p.stderr.String(), "hunter2", "warning")

	var listed []struct{ Registries preset.Addresses }
	must.Do(t, json.Unmarshal([]byte(s.command("image list", "--json").start().expectExit(0).stdout.String()), &listed))
	must.Equal(t, "listed", fmt.Sprint(listed[1].Registries), "map[apt:[http://apt.example.test/os] npm:[https://npm.example.test/npm]]")

	h := s.host()
	h.AfterStep = func(machine.Step) error { return errors.New("a second VM was started") }
	all, mirrors, err := h.Registries(t.Context(), "imported", []preset.Want{{Kind: preset.NPM}})
	must.Equal(t, "the preset", fmt.Sprint(all, mirrors, err), "[{npm https://npm.example.test/npm}] [] <nil>")
}

func TestClientsThatWereNeverAskedAreAskedOnce(t *testing.T) {
	full(t)
	s, registry := newImageSite(t)
	name, h, boots := registry.Push("talkative:1", talkativeImage()), s.host(), 0
	wants := []preset.Want{{Kind: preset.NPM}}
	h.TrustPulled, h.AfterStep = true, func(step machine.Step) error {
		if step == machine.StepAttach {
			if boots++; boots == 1 {
				return errors.New("the first VM fails")
			}
		}
		return nil
	}
	_, _, err := h.Registries(t.Context(), name, wants)
	must.Fail(t, err, "the first VM fails")
	var jobs errgroup.Group
	for range 3 {
		jobs.Go(func() error {
			_, _, err := h.Registries(t.Context(), name, wants)
			return err
		})
	}
	must.Do(t, jobs.Wait())
	must.Equal(t, "VMs", boots, 2)

	// What a plain run has read, a run under the operator's configuration still does not take.
	p := s.runJob("image: " + name + "\negress: {allow: [preset: npm]}\nsteps: [{run: 'true'}]")
	<-p.done
	must.Contain(t, p.stderr.String(), "was pulled for a job", "registries.npm")
	must.Lack(t, s.command("image list").start().expectExit(0).stdout.String(), "npm.example.test")
}
