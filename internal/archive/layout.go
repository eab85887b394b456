package archive

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// All of this is stored state, and cannot change.
const (
	liveFolder, sealedFolder = "live", "records"
	// maxPacked is the size up to which a file shares an object with the others of its part.
	maxPacked = 64 << 10
)

// maxPack bounds what is read of a pack or a piece. Annotations alone can make either large.
const maxPack = 64 << 20

// notes are the files that no seal covers, by the part with which they go.
var notes = map[record.Part]record.Name{record.Logs: joblog.AnnotationsFile, record.Events: joblog.NewsFile}

func partOf(name record.Name) record.Part {
	if name == joblog.AnnotationsFile {
		return record.Logs
	}
	return name.Part()
}

func (r id) below(top string) string { return fmt.Sprintf("%s/%s/%d", top, r.job, r.attempt) }

// idOf returns the record to which a key belongs.
func idOf(key string) (r id, ok bool) {
	fields := strings.SplitN(key, "/", 4)
	if len(fields) < 4 {
		return r, false
	}
	attempt, err := strconv.Atoi(fields[2])
	r = id{fields[1], attempt}
	return r, err == nil && r.check() == nil
}

func (r id) pieceKey(n int) string { return fmt.Sprintf("%s/%08d", r.below(liveFolder), n) }

// Every sealed object is named by a digest of what it holds, so two sealers write the same bytes or different objects.
func (r id) key(part record.Part, name string, d record.Digest) string {
	return fmt.Sprintf("%s/%s-%s-%s", r.below(sealedFolder), part, d.Hex(), name)
}

func (r id) fileKey(f record.File) string { return r.key(f.Name.Part(), string(f.Name), f.Digest) }

const packName = "pack.tar"

// sealKey is that of the events' pack, which has the seal too.
func (r id) sealKey(seal record.Digest) string { return r.key(record.Events, packName, seal) }

// packKey is for the other parts, whose packs are written before there is a seal.
func (r id) packKey(part record.Part, files []record.File) string {
	var list []byte
	for _, f := range files {
		if f.Name.Part() == part {
			list = fmt.Appendf(list, "%s  %s\n", f.Digest.Hex(), f.Name)
		}
	}
	return r.key(part, packName, record.DigestOf(list))
}

func isPacked(f record.File) bool { return f.Size <= maxPacked }
