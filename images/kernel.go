package images

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/cavaliergopher/cpio"
	"github.com/pierrec/lz4/v4"
)

// bootModules is what the agent needs before it can reach the image. A job can load the rest from there.
var bootModules = []string{"virtio_mmio", "virtio_blk", "virtio_net", "virtio_console", "vmw_vsock_virtio_transport", "overlay"}

// extractKernel moves the kernel out of an installed root, and archives the modules needed at boot.
func extractKernel(root, kernelPath, modulesPath string) (version string, err error) {
	found, _ := filepath.Glob(root + "/boot/vmlinuz-*")
	if len(found) != 1 {
		return "", fmt.Errorf("expected one kernel in the image, found %d", len(found))
	}
	version = strings.TrimPrefix(filepath.Base(found[0]), "vmlinuz-")
	kernel, err := os.ReadFile(found[0])
	if err == nil && runtime.GOARCH == "amd64" {
		kernel, err = unpackBzImage(kernel)
	}
	if err != nil {
		return "", err
	}
	modules, err := archiveModules(root + "/usr/lib/modules/" + version)
	if err != nil {
		return "", err
	}
	return version, errors.Join(os.WriteFile(kernelPath, kernel, 0o600), os.WriteFile(modulesPath, modules, 0o600), os.Remove(found[0]))
}

// unpackBzImage returns the ELF kernel inside, which both VMMs boot without the cost of decompressing it.
func unpackBzImage(image []byte) ([]byte, error) {
	// Offsets in the x86 boot protocol's header.
	const setupSectors, magic, payloadOffset, payloadLength = 0x1f1, 0x202, 0x248, 0x24c
	if len(image) < payloadLength+4 || string(image[magic:magic+4]) != "HdrS" {
		return nil, errors.New("the kernel is not a bzImage")
	}
	start := (int(image[setupSectors])+1)*512 + int(binary.LittleEndian.Uint32(image[payloadOffset:]))
	end := start + int(binary.LittleEndian.Uint32(image[payloadLength:])) - 4 // the unpacked size follows
	if end < start || end+4 > len(image) {
		return nil, errors.New("the kernel is cut short")
	}
	elf := make([]byte, binary.LittleEndian.Uint32(image[end:]))
	if _, err := io.ReadFull(lz4.NewReader(bytes.NewReader(image[start:end])), elf); err != nil {
		return nil, fmt.Errorf("unpack the kernel as LZ4: %w", err)
	}
	return elf, nil
}

// archiveModules returns a cpio archive of bootModules, numbered in the order that they must load.
func archiveModules(dir string) ([]byte, error) {
	dependencies, err := os.ReadFile(dir + "/modules.dep")
	if err != nil {
		return nil, err
	}
	var order []string
	for line := range strings.Lines(string(dependencies)) {
		// A module, then all that it needs, with the most basic last.
		paths := strings.Fields(strings.Replace(line, ":", " ", 1))
		if len(paths) == 0 || !slices.Contains(bootModules, strings.TrimSuffix(filepath.Base(paths[0]), ".ko")) {
			continue
		}
		for _, path := range slices.Backward(paths) {
			if !slices.Contains(order, path) {
				order = append(order, path)
			}
		}
	}
	var archive bytes.Buffer
	w := cpio.NewWriter(&archive)
	err = w.WriteHeader(&cpio.Header{Name: "modules", Mode: cpio.TypeDir | 0o755})
	for i, path := range order {
		module, readErr := os.ReadFile(filepath.Join(dir, path))
		err = errors.Join(err, readErr, addFile(w, fmt.Sprintf("modules/%02d-%s", i, filepath.Base(path)), module))
	}
	err = errors.Join(err, w.Close())
	return archive.Bytes(), err
}

func addFile(w *cpio.Writer, name string, content []byte) error {
	if err := w.WriteHeader(&cpio.Header{Name: name, Mode: cpio.TypeReg | 0o755, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := w.Write(content)
	return err
}
