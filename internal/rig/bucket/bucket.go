// Package bucket gives tests a bucket on a real S3 server, which is SeaweedFS.
package bucket

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// Bucket is new and empty, and takes only its key.
type Bucket struct {
	Storage config.Storage
	// Client goes straight to the server, even while the bucket is cut off.
	Client *minio.Client
	*relay
}

// New returns a bucket on loopback. It skips the test if there is no server to start.
func New(t testing.TB) *Bucket {
	t.Helper()
	return At(t, netip.MustParseAddr("127.0.0.1"))
}

// At is New for another of this host's addresses, such as one that the test's namespaces can reach.
func At(t testing.TB, address netip.Addr) *Bucket {
	t.Helper()
	s := serverFor(t)
	front, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", netip.AddrPortFrom(address, 0).String())
	must.Do(t, err)
	b := &Bucket{Client: s.client, relay: startRelay(t, front, s.address), Storage: config.Storage{
		Endpoint: "http://" + front.Addr().String(), Bucket: "test-" + strings.ToLower(rand.Text()), Region: region,
		CredentialsFile: must.Write(t, filepath.Join(t.TempDir(), "storage-key"), s.keyID+":"+s.secret+"\n"),
	}}
	must.Do(t, s.client.MakeBucket(t.Context(), b.Storage.Bucket, minio.MakeBucketOptions{}))
	return b
}

// YAML returns the key "storage" of a configuration, as one line.
func (b *Bucket) YAML() string {
	s := b.Storage
	return fmt.Sprintf("storage: {endpoint: %q, bucket: %s, prefix: %q, credentials_file: %q}\n", s.Endpoint, s.Bucket, cmp.Or(s.Prefix, "/"), s.CredentialsFile)
}
