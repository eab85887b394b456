package flatten

import (
	"archive/tar"
	"math"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/images/internal/oci"
)

const (
	xattrRecord = "SCHILY.xattr."
	// What the ext4 writer gets right: one block of attributes, few enough that it keeps them in order, and one block of extents.
	maxXattrs, maxXattrBytes = 12, 3700
	maxFileSize              = 32 << 30
	maxMajor, maxMinor       = 1<<12 - 1, 1<<20 - 1
)

// file is an inode.
type file struct {
	kind         byte
	mode         uint16
	uid, gid     uint32
	major, minor uint32
	from         position
	modified     int64
	size         int64
	target       string
	xattrs       []xattr
}

// xattr has its name as a PAX record has it.
type xattr struct{ record, value string }

// impliedFolder stands for one that has content and no header.
var impliedFolder = &file{kind: tar.TypeDir, mode: 0o755}

func newFile(h *tar.Header, from position) (*file, error) {
	f := &file{kind: h.Typeflag, mode: uint16(h.Mode & 0o7777), uid: uint32(h.Uid), gid: uint32(h.Gid), from: from, modified: h.ModTime.Unix()}
	f.modified = min(max(f.modified, 0), math.MaxInt32)
	within := func(n, most int64) bool { return n >= 0 && n <= most }
	var wrong string
	switch h.Typeflag {
	case tar.TypeDir, tar.TypeFifo:
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		if f.kind, f.size = tar.TypeReg, h.Size; h.Size > maxFileSize {
			wrong = "is larger than 32GiB"
		}
	case tar.TypeSymlink:
		if f.target = strings.Clone(h.Linkname); f.target == "" || len(f.target) > maxPath {
			wrong = "is a symbolic link whose target is empty or too long"
		}
	case tar.TypeChar, tar.TypeBlock:
		if f.major, f.minor = uint32(h.Devmajor), uint32(h.Devminor); !within(h.Devmajor, maxMajor) || !within(h.Devminor, maxMinor) {
			wrong = "has a device number that Linux cannot have"
		}
	default:
		wrong = "is of no kind that a file system holds"
	}
	if !within(int64(h.Uid), math.MaxUint32-1) || !within(int64(h.Gid), math.MaxUint32-1) {
		wrong = "has an owner that Linux cannot have"
	}
	for record, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(record, xattrRecord); ok && keepXattr(name) {
			if f.xattrs = append(f.xattrs, xattr{strings.Clone(record), strings.Clone(value)}); len(name) > maxFileName {
				wrong = "has an extended attribute whose name is too long"
			}
		}
	}
	if len(f.xattrs) > maxXattrs || f.metadataSize()-len(f.target) > maxXattrBytes {
		wrong = "has more extended attributes than fit in a block"
	}
	if wrong != "" {
		return nil, oci.Unusable("%.200q %s", h.Name, wrong)
	}
	return f, nil
}

// keepXattr leaves out what would steer the guest's overlay, labels of the host that built the image,
// and ACLs, which ext4 stores in a form of its own.
func keepXattr(name string) bool {
	space, rest, _ := strings.Cut(name, ".")
	switch space {
	case "user":
		return rest != ""
	case "trusted":
		return rest != "" && !strings.HasPrefix(rest, "overlay.")
	}
	return name == "security.capability"
}

func (f *file) metadataSize() int {
	size := len(f.target)
	for _, x := range f.xattrs {
		size += len(x.record) + len(x.value)
	}
	return size
}

func (f *file) header(name string) *tar.Header {
	h := &tar.Header{
		Format: tar.FormatPAX, Typeflag: f.kind, Name: name, Linkname: f.target, Size: f.size, Mode: int64(f.mode), Uid: int(f.uid), Gid: int(f.gid),
		ModTime: time.Unix(f.modified, 0), Devmajor: int64(f.major), Devminor: int64(f.minor), PAXRecords: map[string]string{},
	}
	for _, x := range f.xattrs {
		h.PAXRecords[x.record] = x.value
	}
	return h
}
