// Package bucket gives tests a bucket on a real S3 server, which is SeaweedFS.
package bucket

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// Bucket is a new and empty prefix of the server's one bucket, which takes only its key.
// A second bucket would need a volume, and SeaweedFS makes none but the first in its first 15 seconds.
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
	return &Bucket{Client: s.client, relay: startRelay(t, front, s.address), Storage: config.Storage{
		Endpoint: "http://" + front.Addr().String(), Bucket: name, Prefix: rand.Text() + "/", Region: region,
		CredentialsFile: must.Write(t, filepath.Join(t.TempDir(), "storage-key"), s.keyID+":"+s.secret+"\n"),
	}}
}

// YAML returns the key "storage" of a configuration, as one line.
func (b *Bucket) YAML() string {
	s := b.Storage
	return fmt.Sprintf("storage: {endpoint: %q, bucket: %s, prefix: %q, credentials_file: %q}\n", s.Endpoint, s.Bucket, s.Prefix, s.CredentialsFile)
}
