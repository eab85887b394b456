package record

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
)

// Format is the version of an export.
const Format = 1

// ManifestFile comes first in an export.
const ManifestFile Name = "record.json"

// maxTrailer is above the padding that any tar program adds.
const maxTrailer = 1 << 20

// Manifest says what an export is. It is not signed, and nothing is taken on its word.
type Manifest struct {
	Format  int    `json:"format"`
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
	// Proofs go from the key that made the seal to the newest. A record that was never sealed has none.
	Proofs []Proof `json:"proofs"`
}

// Member is a file of an export.
type Member struct {
	Name Name
	Size int64
	io.Reader
}

// MemberOf returns a member that holds data.
func MemberOf(name Name, data []byte) Member {
	return Member{name, int64(len(data)), bytes.NewReader(data)}
}

// Member returns the manifest as it is exported.
func (m Manifest) Member() (Member, error) {
	data, err := json.MarshalIndent(m, "", " ")
	return MemberOf(ManifestFile, append(data, '\n')), err
}

// WriteArchive writes an export, whose files are dated modified.
func WriteArchive(w io.Writer, modified time.Time, members ...Member) error {
	zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
	archive := tar.NewWriter(zipped)
	for _, m := range members {
		err := archive.WriteHeader(&tar.Header{Name: string(m.Name), Size: m.Size, Mode: 0o644, ModTime: modified.Truncate(time.Second)})
		if err == nil {
			_, err = io.CopyN(archive, m, m.Size)
		}
		if err != nil {
			return fmt.Errorf("export %s: %w", m.Name, err)
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return zipped.Close()
}

// readArchive passes on each file of an export. It refuses whatever could make two programs unpack different things.
func readArchive(r io.Reader, take func(Member) error) error {
	raw := bufio.NewReader(r)
	zipped, err := gzip.NewReader(raw)
	if err != nil {
		return errors.New("it is not a gzipped tar, as `firebreak audit export` writes")
	}
	zipped.Multistream(false)
	// The allowance bounds the headers, of which the tar reader would otherwise take any number in a row.
	unzipped := &io.LimitedReader{R: zipped}
	for archive, seen := tar.NewReader(unzipped), map[Name]bool{}; ; {
		unzipped.N = maxTrailer
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return damaged(err)
		}
		name := Name(strings.TrimPrefix(h.Name, "./"))
		sparse := slices.ContainsFunc(slices.Collect(maps.Keys(h.PAXRecords)), func(key string) bool { return strings.HasPrefix(key, "GNU.sparse.") })
		switch {
		case seen[name]:
			return fmt.Errorf("the archive has %.100q twice", h.Name)
		case name == "" && h.Typeflag == tar.TypeDir: // from packing the files again with `tar -C DIR .`
		case name != ManifestFile && name != SealFile && !slices.Contains(Covered, name):
			return fmt.Errorf("the archive has %.100q, which is no part of a record", h.Name)
		case h.Typeflag != tar.TypeReg || sparse:
			return fmt.Errorf("%s is no regular file", name)
		default:
			unzipped.N = h.Size
			if err := take(Member{name, h.Size, archive}); err != nil {
				return err
			}
		}
		seen[name] = true
	}
	trailer, err := io.ReadAll(io.LimitReader(zipped, maxTrailer))
	if err != nil {
		return damaged(err)
	}
	if _, err := raw.ReadByte(); err == nil || len(trailer) == maxTrailer || len(bytes.Trim(trailer, "\x00")) > 0 {
		return errors.New("there is data after the end of the archive")
	}
	return nil
}

func damaged(err error) error { return fmt.Errorf("the archive is damaged or cut short: %w", err) }
