// Command benchimages imports two images into a store, for the comparison of image sizes.
//
//	sudo benchimages DIR
//
// "usual" has the files of the default image. "large" has them too, and nine more copies under /opt.
package main

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path"
	"path/filepath"
	"syscall"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/machine"
)

const copies = 10

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: benchimages DIR")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx, images.Store{Dir: os.Args[1]})
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "benchimages:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, to images.Store) error {
	if _, err := to.Get("large"); err == nil {
		return nil
	}
	from := machine.Images(config.Default())
	base, err := from.Ensure(ctx, images.Default, os.Stderr)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(filepath.Dir(to.Dir), "benchimages-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	unpack := exec.CommandContext(ctx, "sh", "-ec", `mkdir root; debugfs -R 'rdump / root' "$0"; tar -cf files.tar --numeric-owner -C root .`, from.Path(base.Root))
	unpack.Dir = dir
	if out, err := unpack.CombinedOutput(); err != nil {
		return fmt.Errorf("read the default image: %w: %s", err, out)
	}

	var layers []string
	for i := range copies {
		prefix := ""
		if i > 0 {
			prefix = fmt.Sprint("opt/copy", i)
		}
		digest, err := writeLayer(dir, prefix)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		layers = append(layers, digest)
	}
	if err := importImage(ctx, to, dir, "usual", layers[:1]); err != nil {
		return err
	}
	return importImage(ctx, to, dir, "large", layers)
}

// writeLayer copies files.tar with a prefix on each path. The copy is named after its digest.
func writeLayer(dir, prefix string) (digest string, err error) {
	in, err := os.Open(dir + "/files.tar")
	if err != nil {
		return "", err
	}
	defer in.Close()
	out, err := os.Create(dir + "/layer")
	if err != nil {
		return "", err
	}
	defer out.Close()
	hash := sha256.New()
	buffer := bufio.NewWriterSize(io.MultiWriter(out, hash), 1<<20)
	r, w := tar.NewReader(bufio.NewReaderSize(in, 1<<20)), tar.NewWriter(buffer)
	for {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return "", err
		}
		if header.Name = path.Join(prefix, header.Name); header.Typeflag == tar.TypeLink {
			header.Linkname = path.Join(prefix, header.Linkname)
		}
		if err := w.WriteHeader(header); err != nil {
			return "", err
		}
		if _, err := io.Copy(w, r); err != nil {
			return "", err
		}
	}
	if err := errors.Join(w.Close(), buffer.Flush()); err != nil {
		return "", err
	}
	digest = fmt.Sprintf("sha256:%x", hash.Sum(nil))
	return digest, os.Rename(out.Name(), filepath.Join(dir, digest))
}

// importImage describes dir as `docker save` would.
func importImage(ctx context.Context, to images.Store, dir, name string, layers []string) error {
	list, err := json.Marshal(layers)
	err = errors.Join(err,
		os.WriteFile(dir+"/config.json", fmt.Appendf(nil, `{"rootfs": {"diff_ids": %s}}`, list), 0o600),
		os.WriteFile(dir+"/manifest.json", fmt.Appendf(nil, `[{"Config": "config.json", "Layers": %s}]`, list), 0o600))
	if err != nil {
		return err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	_, err = to.ImportArchive(ctx, folder, name, os.Stderr)
	return err
}
