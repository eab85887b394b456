package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

// archive lays files out as the official release does.
func archive(t *testing.T, names ...string) (Release, []byte) {
	var data bytes.Buffer
	zipped := gzip.NewWriter(&data)
	w := tar.NewWriter(zipped)
	for _, name := range names {
		must.Do(t, w.WriteHeader(&tar.Header{Name: "release-v9.0.0-x86_64/" + name, Size: int64(len(name))}))
		must.Get(w.Write([]byte(name)))
	}
	must.Do(t, errors.Join(w.Close(), zipped.Close()))
	return Release{"v9.0.0", "x86_64", fmt.Sprintf("%x", sha256.Sum256(data.Bytes()))}, data.Bytes()
}

func TestInstallsBothPrograms(t *testing.T) {
	r, data := archive(t, "firecracker-v9.0.0-x86_64.debug", "jailer-v9.0.0-x86_64", "firecracker-v9.0.0-x86_64", "SHA256SUMS")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(data) }))
	defer server.Close()
	dir := t.TempDir()
	must.Do(t, r.Install(t.Context(), server.URL, dir, uplink.Route{}))
	must.Equal(t, "files", len(must.Get(os.ReadDir(dir))), 2)
	for _, name := range []string{"firecracker", "jailer"} {
		must.Equal(t, name, string(must.Get(os.ReadFile(dir+"/"+name))), name+"-v9.0.0-x86_64")
		must.Equal(t, "mode", must.Get(os.Stat(dir+"/"+name)).Mode(), 0o755)
	}
}

func TestBadArchiveChangesNothing(t *testing.T) {
	whole, wholeData := archive(t, "firecracker-v9.0.0-x86_64", "jailer-v9.0.0-x86_64")
	half, halfData := archive(t, "firecracker-v9.0.0-x86_64")
	dir := t.TempDir()
	installed := must.Write(t, dir+"/firecracker", "old")
	must.Fail(t, whole.Install(t.Context(), must.Write(t, t.TempDir()+"/a", string(wholeData)+"\x00"), dir, uplink.Route{}), "nothing was installed")
	must.Fail(t, half.Install(t.Context(), must.Write(t, t.TempDir()+"/a", string(halfData)), dir, uplink.Route{}), "jailer")
	must.Fail(t, whole.Install(t.Context(), dir+"/missing", dir, uplink.Route{}), "--from")
	must.Equal(t, "the old program", string(must.Get(os.ReadFile(installed))), "old")
	must.Equal(t, "files", len(must.Get(os.ReadDir(dir))), 1)
}
