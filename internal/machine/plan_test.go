package machine

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/snapshot"
)

func TestAProgramIsInTheKeyOnlyWhenThereIsOne(t *testing.T) {
	h := &Host{Config: &config.Config{Limits: config.Limits{DiskRate: 5, DiskOps: 6, NetworkRate: 7}}, fingerprint: "host"}
	key := func(program string) snapshot.Key {
		return h.key(plan{
			Shape: Shape{CPUs: 1, Memory: 2, Disk: 3, Cache: 4, Program: program}, initramfs: "/a/agent", tools: "/a/tools",
			image: images.Image{Kernel: images.Blob{Digest: "kernel"}, Root: images.Blob{Digest: "root"}},
		})
	}
	// Stored snapshots have keys of this form.
	must.Equal(t, "without one", string(key("")), fmt.Sprintf("%.16x", sha256.Sum256([]byte("host kernel root agent tools 1 2 3 4 5 6 7\n"))))
	must.Equal(t, "different keys", len(map[snapshot.Key]bool{key(""): true, key("/a/one"): true, key("/a/two"): true}), 3)
}
