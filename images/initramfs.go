package images

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cavaliergopher/cpio"
)

// Initramfs returns the path of an initramfs that holds the image's boot modules
// and runs the program at agent. The agent is no part of the image, so an
// upgrade of Firebreak needs no new one.
func (s Store) Initramfs(ctx context.Context, image Image, agent string) (string, error) {
	program, err := digestOf(agent)
	if err != nil {
		return "", err
	}
	short := func(b Blob) string { return strings.TrimPrefix(b.Digest, "sha256:")[:32] }
	path := filepath.Join(s.Dir, "initramfs", short(image.Modules)+"-"+short(program))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	return path, s.withWorkDir(ctx, io.Discard, func(work string) error {
		init, err := readStatic(agent)
		if err != nil {
			return err
		}
		modules, err := os.ReadFile(s.Path(image.Modules))
		if err != nil {
			return err
		}
		// The kernel unpacks archives that follow one another.
		archive := bytes.NewBuffer(modules)
		w := cpio.NewWriter(archive)
		if err := errors.Join(addFile(w, "init", init), w.Close()); err != nil {
			return err
		}
		if err := os.WriteFile(work+"/initramfs", archive.Bytes(), 0o600); err != nil {
			return err
		}
		return publish(work+"/initramfs", path)
	})
}

func readStatic(path string) ([]byte, error) {
	program, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	f, err := elf.NewFile(bytes.NewReader(program))
	if err != nil || slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return nil, fmt.Errorf("%s is not a static Linux program; build it with CGO_ENABLED=0, as `make build` does", path)
	}
	return program, nil
}
