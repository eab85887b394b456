// Package snapshot stores the snapshots from which VMs are restored.
//
// Each is a folder named by its key, with the VMM's state, the guest's memory, the scratch disk and a manifest.
// A folder appears only when it is whole, and its files never change. Any of them may be deleted at any time:
// a VM that runs keeps what it has open, and the next one boots.
package snapshot

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/firebreak-ci/firebreak/internal/sparse"
)

const manifestName = "manifest.json"

// Key stands for all that went into a snapshot. One that is stale is thus never found.
type Key string

// Files is a folder with a snapshot's files.
type Files string

// State is the VMM's.
func (f Files) State() string { return filepath.Join(string(f), "state") }

// Memory is the guest's.
func (f Files) Memory() string { return filepath.Join(string(f), "memory") }

// Scratch is the disk, which the guest has mounted.
func (f Files) Scratch() string { return filepath.Join(string(f), "scratch") }

func (f Files) all() [3]string { return [...]string{f.State(), f.Memory(), f.Scratch()} }

func (f Files) manifest() string { return filepath.Join(string(f), manifestName) }

// Snapshot is one that was stored. Two are equal only if they have the very same files.
type Snapshot struct {
	Files
	seals [3]seal
}

// seal is what a file was like when it was stored.
type seal struct {
	stamp
	Sum uint32 `json:"crc32c"`
}

// stamp changes with every write to a file, and no program can set it back.
type stamp struct {
	Size    int64  `json:"size"`
	Inode   uint64 `json:"inode"`
	Changed int64  `json:"changed_ns"`
}

func stampOf(path string) (stamp, error) {
	var s syscall.Stat_t
	err := syscall.Lstat(path, &s)
	return stamp{s.Size, s.Ino, s.Ctim.Nano()}, err
}

func read(dir Files) (s Snapshot, err error) {
	data, err := os.ReadFile(dir.manifest())
	if err != nil {
		return Snapshot{}, err
	}
	if err := json.Unmarshal(data, &s.seals); err != nil {
		return Snapshot{}, fmt.Errorf("%s is damaged: %w", dir.manifest(), err)
	}
	s.Files = dir
	return s, nil
}

// Check reports whether the files are still those that were stored, and have not been written since. It takes constant time.
func (s Snapshot) Check() error {
	for i, path := range s.all() {
		if now, err := stampOf(path); err != nil || now != s.seals[i].stamp {
			return fmt.Errorf("%s has been changed or removed", path)
		}
	}
	return nil
}

// Verify reads the files, for damage that came from below the file system.
func (s Snapshot) Verify() error {
	for i, path := range s.all() {
		if sum, err := sumOf(path); err != nil {
			return err
		} else if sum != s.seals[i].Sum {
			return fmt.Errorf("%s does not match its checksum", path)
		}
	}
	return nil
}

// MarkUsed puts the snapshot last in line for eviction.
func (s Snapshot) MarkUsed() { _ = os.Chtimes(string(s.Files), time.Time{}, time.Now()) }

// Discard keeps the snapshot from being found again. It leaves alone one that has taken its place.
func (s Snapshot) Discard() error {
	if s.Files == "" {
		return nil
	}
	if current, err := read(s.Files); err != nil || current != s {
		return nil //nolint:nilerr // one that cannot be read cannot be found
	}
	if err := os.Remove(s.manifest()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// sumOf covers each block that is not all zeros, with its place. Which zeros are holes is the file system's choice, and can change.
func sumOf(path string) (uint32, error) {
	const blockSize = 512
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	var zeros [blockSize]byte
	var place [8]byte
	sum, buffer := crc32.New(castagnoli), make([]byte, 1<<20)
	err = sparse.Walk(f, func(offset, length int64) error {
		for end := offset + length; offset < end; {
			data := buffer[:min(end-offset, int64(len(buffer)))]
			if _, err := io.ReadFull(f, data); err != nil {
				return err
			}
			for len(data) > 0 {
				block := data[:min(len(data), blockSize)]
				if !bytes.Equal(block, zeros[:len(block)]) {
					binary.LittleEndian.PutUint64(place[:], uint64(offset))
					_, _ = sum.Write(place[:])
					_, _ = sum.Write(block)
				}
				data, offset = data[len(block):], offset+int64(len(block))
			}
		}
		return nil
	})
	return sum.Sum32(), err
}
