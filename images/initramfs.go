package images

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cavaliergopher/cpio"
	"golang.org/x/sys/unix"
)

// Agent is the program that a guest starts with.
type Agent struct {
	path string
	blob Blob
}

// ReadAgent hashes the program at path.
func ReadAgent(path string) (Agent, error) {
	blob, err := digestOf(path)
	return Agent{path, blob}, err
}

// DigestIn returns the digest of the agent in an initramfs that was made with it. An upgrade may have replaced the program in between.
func (a Agent) DigestIn(initramfs string) (string, error) {
	if strings.HasSuffix(initramfs, "-"+a.blob.short()) {
		return a.blob.Digest, nil
	}
	now, err := digestOf(a.path)
	if err == nil && !strings.HasSuffix(initramfs, "-"+now.short()) {
		return "", fmt.Errorf("%s changed as a VM was starting; run the job again", a.path)
	}
	return now.Digest, err
}

// Initramfs returns the path of an initramfs that holds the image's boot modules
// and runs the agent. The agent is no part of the image, so an upgrade of
// Firebreak needs no new one.
func (s Store) Initramfs(image Image, agent Agent) (string, error) {
	path := s.initramfsPath(image, agent.blob)
	if err := s.locked(unix.LOCK_SH, func() error { return markUsed(path) }); !errors.Is(err, fs.ErrNotExist) {
		return path, err
	}
	init, err := readStatic(agent.path)
	if err != nil {
		return "", err
	}
	modules, err := os.ReadFile(s.Path(image.Modules))
	if err != nil {
		return "", err
	}
	// The kernel unpacks archives that follow one another.
	archive := bytes.NewBuffer(modules)
	w := cpio.NewWriter(archive)
	if err := errors.Join(addFile(w, "init", init), w.Close()); err != nil {
		return "", err
	}
	// An upgrade may have replaced the program since it was hashed.
	path = s.initramfsPath(image, Blob{Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(init))})
	return path, s.locked(unix.LOCK_SH, func() error { return s.writeFile(path, archive.Bytes()) })
}

func (s Store) initramfsPath(image Image, agent Blob) string {
	return filepath.Join(s.Dir, "initramfs", image.Modules.short()+"-"+agent.short())
}

func (b Blob) short() string { return fmt.Sprintf("%.32s", strings.TrimPrefix(b.Digest, "sha256:")) }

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
