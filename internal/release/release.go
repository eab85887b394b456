// Package release installs Firecracker's official release.
//
// Firecracker's releases are not signed, so the archive's digest is pinned here.
package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/uplink"
)

const (
	// Version is the release that Pinned returns.
	Version         = "v1.17.0"
	maxArchive      = 128 << 20
	downloadTimeout = 10 * time.Minute
)

// Release is one archive.
type Release struct{ Version, Arch, SHA256 string }

// Pinned returns the release for one of Go's architectures.
func Pinned(goarch string) (Release, error) {
	switch goarch {
	case "amd64":
		return Release{Version, "x86_64", "06094a1108ae9e82aa4c23a775aa92758f53f1175d422270d9d6162cb9ade558"}, nil
	case "arm64":
		return Release{Version, "aarch64", "e351ebe4f7a16b5873bbd51005d2e6767103cff4d5ebc829df2d3f95a93e2256"}, nil
	default:
		return Release{}, fmt.Errorf("there is no Firecracker for %s; use an x86-64 or arm64 host", goarch)
	}
}

// URL returns where Firecracker's makers publish the archive.
func (r Release) URL() string {
	return fmt.Sprintf("https://github.com/firecracker-microvm/firecracker/releases/download/%s/firecracker-%[1]s-%s.tgz", r.Version, r.Arch)
}

// Install puts firecracker and jailer into dir. from is a URL or a file. Nothing
// is unpacked until the digest has matched, and nothing replaced until both programs are whole.
func (r Release) Install(ctx context.Context, from, dir string, route uplink.Route) error {
	archive, err := load(ctx, from, route)
	if err != nil {
		return fmt.Errorf("%w; download %s elsewhere and pass the file with --from", err, r.URL())
	}
	sum := sha256.Sum256(archive)
	if got := hex.EncodeToString(sum[:]); got != r.SHA256 {
		return fmt.Errorf("%s has the SHA-256 digest %s, but Firecracker %s has %s; nothing was installed", from, got, r.Version, r.SHA256)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(dir, ".firebreak-")
	if err != nil {
		return fmt.Errorf("%w; run this with sudo, or choose a folder with --dir", err)
	}
	defer os.RemoveAll(staging)
	programs := []string{"firecracker", "jailer"}
	for _, name := range programs {
		member := fmt.Sprintf("release-%s-%s/%s-%[1]s-%[2]s", r.Version, r.Arch, name)
		if err := extract(archive, member, filepath.Join(staging, name)); err != nil {
			return fmt.Errorf("unpack %s: %w", member, err)
		}
	}
	for _, name := range programs {
		err = errors.Join(err, os.Rename(filepath.Join(staging, name), filepath.Join(dir, name)))
	}
	return err
}

func load(ctx context.Context, from string, route uplink.Route) ([]byte, error) {
	if !strings.Contains(from, "://") {
		f, err := os.Open(from)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		return io.ReadAll(io.LimitReader(f, maxArchive))
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, from, nil)
	if err != nil {
		return nil, err
	}
	transport, err := route.Transport()
	if err != nil {
		return nil, err
	}
	defer transport.CloseIdleConnections()
	resp, err := (&http.Client{Transport: transport, Timeout: downloadTimeout}).Do(request)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", from, resp.Status)
	}
	return io.ReadAll(io.LimitReader(resp.Body, maxArchive))
}

func extract(archive []byte, member, to string) error {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return err
	}
	for files := tar.NewReader(unzipped); ; {
		header, err := files.Next()
		if err != nil {
			return err
		}
		if filepath.Clean(header.Name) != member {
			continue
		}
		f, err := os.Create(to)
		if err != nil {
			return err
		}
		_, err = io.CopyN(f, files, header.Size)
		return errors.Join(err, f.Chmod(0o755), f.Sync(), f.Close())
	}
}
