package joblog

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// maxEntries counts folders too, since one long name can ask for a great many.
	maxEntries = 200_000
	// The limits of Linux on a path, and on one name in it.
	maxPath, maxName = 4095, 255
	// maxPathBytes bounds the memory that checking an archive takes.
	maxPathBytes = 64 << 20
)

// File is one entry of a blob.
type File struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// List returns the files of a tar stream that a guest made, or says why it is not safe to unpack.
// Their sizes may add up to limit.
func List(archive io.Reader, limit units.Size) ([]File, error) {
	files, isFolder, room, pathBytes := []File{}, map[string]bool{}, int64(limit), 0
	for r := tar.NewReader(archive); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, fmt.Errorf("the archive is refused: it is damaged: %w", err)
		}
		h.Name = strings.Clone(h.Name) // or it would keep all of a large header in memory
		fault := faultOf(h)
		if fault == "" {
			fault = claim(isFolder, h.Name)
		}
		room, pathBytes = room-h.Size, pathBytes+len(h.Name)
		switch {
		case fault != "":
			return nil, fmt.Errorf("the archive is refused: %.200q %s", h.Name, fault)
		case room < 0:
			return nil, fmt.Errorf("the archive is refused: its files are over %s (limits.artifacts)", limit)
		case len(isFolder) > maxEntries || pathBytes > maxPathBytes:
			return nil, fmt.Errorf("the archive is refused: it has over %d files and folders, or %s of names", maxEntries, units.Size(maxPathBytes))
		}
		files = append(files, File{h.Name, h.Size})
	}
}

func faultOf(h *tar.Header) string {
	switch {
	case h.Typeflag != tar.TypeReg:
		return "is a link, or otherwise no regular file"
	case path.IsAbs(h.Name):
		return "is an absolute path"
	}
	for name := range strings.SplitSeq(h.Name, "/") {
		switch {
		case name == "..":
			return "leads to a parent folder"
		case name == "" || name == ".":
			return "is not a plain path"
		case len(name) > maxName || len(h.Name) > maxPath:
			return "is too long"
		case strings.EqualFold(name, ".git"):
			return "is part of a git repository, whose settings can run programs"
		}
	}
	return ""
}

// claim records a file and its folders.
func claim(isFolder map[string]bool, name string) (fault string) {
	if _, taken := isFolder[name]; taken {
		return "is there twice"
	}
	isFolder[name] = false
	for {
		end := strings.LastIndexByte(name, '/')
		if end < 0 {
			return ""
		}
		name = name[:end]
		if folder, known := isFolder[name]; folder {
			return ""
		} else if known {
			return "is inside another file"
		}
		isFolder[name] = true
	}
}

// Extract unpacks an archive into dir, which must be new or empty, so that nothing is overwritten.
// It writes nothing until List has passed all of it, and after an error leaves dir as it was.
func Extract(archive io.ReadSeeker, dir string, limit units.Size) (files []File, err error) {
	if files, err = List(archive, limit); err != nil {
		return nil, err
	}
	if _, err := archive.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	if err = os.Mkdir(dir, 0o755); err == nil {
		defer func() {
			if err != nil {
				_ = os.Remove(dir)
			}
		}()
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if entries, err := fs.ReadDir(root.FS(), "."); err != nil {
		return nil, err
	} else if len(entries) > 0 {
		return nil, fmt.Errorf("%s is not empty; name a new folder, so that a job's files replace none of yours", dir)
	}
	r := tar.NewReader(archive)
	for i, file := range files {
		if err := extractNext(root, r, file); err != nil {
			for _, written := range files[:i+1] {
				top, _, _ := strings.Cut(written.Name, "/")
				_ = root.RemoveAll(top)
			}
			return nil, err
		}
	}
	return files, nil
}

// extractNext keeps no owner, time or mode, but for whether a file is a program.
func extractNext(root *os.Root, r *tar.Reader, file File) error {
	h, err := r.Next()
	if err == nil {
		err = root.MkdirAll(path.Dir(file.Name), 0o755)
	}
	if err != nil {
		return err
	}
	f, err := root.OpenFile(file.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644|fs.FileMode(h.Mode&0o111))
	if err != nil {
		return err
	}
	_, err = io.CopyN(f, r, file.Size)
	return errors.Join(err, f.Close())
}
