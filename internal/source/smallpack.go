package source

import (
	"crypto/sha1" //nolint:gosec // a pack's format has it as a checksum
	"encoding/binary"
	"hash/adler32"
	"math"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// maxSmallObjects, with readBudget, is about where "git pack-objects" becomes the quicker way.
const maxSmallObjects = 512

// smallPack returns a pack of one commit without its history.
func (r *reader) smallPack(id string) ([]byte, error) {
	commit, root, err := r.root(id)
	if err != nil {
		return nil, err
	} else if commit.id != id || len(id) != 2*sha1.Size {
		return nil, errOddObject
	}
	objects, seen := []object{commit, root}, map[string]objectType{root.id: treeType}
	for level := objects[1:]; len(level) > 0; objects = append(objects, level...) {
		var ids []string
		for _, o := range level {
			if o.kind != treeType {
				continue
			}
			entries, err := o.entries()
			if err != nil {
				return nil, err
			}
			for _, e := range entries {
				if e.mode == modeSubmodule || seen[e.id] != "" {
					continue
				}
				if ids, seen[e.id] = append(ids, e.id), blobType; e.mode == modeFolder {
					seen[e.id] = treeType
				}
			}
		}
		if len(seen) > maxSmallObjects {
			return nil, errOverBudget
		}
		if level, err = r.recall(ids); err != nil {
			return nil, err
		}
		// An entry that calls another commit, or its tree, a file must not bring that along.
		if slices.ContainsFunc(level, func(o object) bool { return o.kind == "" || o.kind != seen[o.id] }) {
			return nil, errOddObject
		}
	}
	r.git.packed = make(map[string]object, len(objects))
	for _, o := range objects {
		r.git.packed[o.id] = o
	}
	return encodePack(objects, int(readBudget-r.left)), nil
}

// recall is get, in any order, but asks git only for what the last pack lacked.
func (r *reader) recall(ids []string) (objects []object, err error) {
	var unknown []string
	for _, id := range ids {
		if o, known := r.git.packed[id]; !known {
			unknown = append(unknown, id)
		} else if objects, r.left = append(objects, o), r.left-units.Size(len(o.data)); r.left < 0 {
			return nil, errOverBudget
		}
	}
	more, err := r.get(unknown...)
	return append(objects, more...), err
}

var packedTypes = map[objectType]byte{commitType: 1, treeType: 2, blobType: 3}

// encodePack compresses nothing: the pack only crosses to the VM, which would have to inflate it twice.
func encodePack(objects []object, size int) []byte {
	pack := append(make([]byte, 0, size+32*len(objects)+128), "PACK\x00\x00\x00\x02"...)
	pack = binary.BigEndian.AppendUint32(pack, uint32(len(objects)))
	for _, o := range objects {
		first := packedTypes[o.kind]<<4 | byte(len(o.data)&15)
		if more := len(o.data) >> 4; more > 0 {
			pack = binary.AppendUvarint(append(pack, first|0x80), uint64(more))
		} else {
			pack = append(pack, first)
		}
		pack = appendStored(pack, o.data)
	}
	sum := sha1.Sum(pack) //nolint:gosec // as above
	return append(pack, sum[:]...)
}

// appendStored appends a zlib stream of stored blocks. A zlib.Writer would clear its tables for each object.
func appendStored(to, data []byte) []byte {
	to = append(to, 0x78, 0x01)
	for rest, last := data, byte(0); last == 0; {
		n := min(len(rest), math.MaxUint16)
		if n == len(rest) {
			last = 1
		}
		to = binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16(append(to, last), uint16(n)), ^uint16(n))
		to, rest = append(to, rest[:n]...), rest[n:]
	}
	return binary.BigEndian.AppendUint32(to, adler32.Checksum(data))
}
