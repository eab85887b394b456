package config

import (
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestOnlyTheWorkerInsideControlChoosesItsLabels(t *testing.T) {
	c := must.Get(Parse("firebreak.yml", "/", []byte("worker: {labels: [GPU, big]}\njobs: {defaults: {arch: aarch64}}")))
	must.Equal(t, "labels and the default architecture", fmt.Sprint(c.Worker.Labels, c.Jobs.Defaults.Arch), "[big gpu]arm64")
	_, err := Parse("firebreak.yml", "/", []byte("worker: {labels: gpu, control: 'https://ci.example.test', token_file: t}"))
	must.Fail(t, err, "cannot choose its labels")
}
