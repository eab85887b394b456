package backup

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
)

const (
	maxHeader = 1 << 20
	// maxManifest is enough for five million files.
	maxManifest = 1 << 30
)

var errNoBackup = errors.New("this is not a file that `firebreak backup` has made")

func damaged(format string, args ...any) error {
	return fmt.Errorf("the backup is cut short or altered: %s; use another copy", fmt.Sprintf(format, args...))
}

// reader takes an archive apart, and trusts nothing in it.
type reader struct {
	header header
	zipped io.Reader
	tar    *tar.Reader
	// sum is of the whole file.
	sum   hash.Hash
	files []file
}

// newReader reads the header.
func newReader(in io.Reader) (_ *reader, err error) {
	r := &reader{sum: sha256.New()}
	if r.zipped, err = gzip.NewReader(io.TeeReader(in, r.sum)); err != nil {
		return nil, fmt.Errorf("%w (%w)", errNoBackup, err)
	}
	r.tar = tar.NewReader(r.zipped)
	h, err := r.tar.Next()
	if err != nil || h.Name != headerName || h.Size > maxHeader {
		return nil, errNoBackup
	}
	var data []byte
	if err := r.take(h, func(_ string, content io.Reader) (err error) {
		data, err = io.ReadAll(content)
		return err
	}); err != nil {
		return nil, err
	}
	// The format alone at first, since a newer one may give the other fields other types.
	var version struct{ Format int }
	switch err := json.Unmarshal(data, &version); {
	case err == nil && version.Format > format:
		return nil, fmt.Errorf("the backup has format %d, and this Firebreak knows up to %d; run the newer version", version.Format, format)
	case err != nil || version.Format < 1 || json.Unmarshal(data, &r.header) != nil:
		return nil, damaged("%s is not well-formed", headerName)
	}
	return r, nil
}

// Read reads the present member, and tells the archive's faults from those of the disk that it goes to.
func (r *reader) Read(p []byte) (int, error) {
	n, err := r.tar.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged("%v", err)
	}
	return n, err
}

func (r *reader) take(h *tar.Header, keep func(name string, content io.Reader) error) error {
	sum := sha256.New()
	err := keep(h.Name, io.TeeReader(r, sum))
	r.files = append(r.files, file{h.Name, h.Size, digestOf(sum)})
	return err
}

// unpack passes each file of the state to keep, which must read all of it. None is to be believed before unpack has returned.
func (r *reader) unpack(keep func(name string, content io.Reader) error) (m manifest, err error) {
	seen, needed := map[string]bool{}, []string{databaseName, ledgerName, keyName}
	for {
		h, err := r.tar.Next()
		switch {
		case errors.Is(err, io.EOF):
			return m, damaged("it has no %s", manifestName)
		case err != nil:
			return m, damaged("%v", err)
		case h.Name == manifestName:
			if i := slices.IndexFunc(needed, func(name string) bool { return !seen[name] }); i >= 0 {
				return m, damaged("it has no %s", needed[i])
			}
			return r.end()
		case h.Typeflag != tar.TypeReg || !slices.Contains(needed, h.Name) && !recordFile().MatchString(h.Name):
			return m, fmt.Errorf("the backup is refused: %.200q is not a plain file of a state folder", h.Name)
		case seen[h.Name]:
			return m, damaged("it has %s twice", h.Name)
		}
		seen[h.Name] = true
		if err := r.take(h, keep); err != nil {
			return m, err
		}
	}
}

func (r *reader) end() (m manifest, err error) {
	data, err := io.ReadAll(io.LimitReader(r, maxManifest))
	if err != nil {
		return m, err
	} else if json.Unmarshal(data, &m) != nil || m.Format != r.header.Format {
		return m, damaged("%s is not well-formed", manifestName)
	}
	if _, err := r.tar.Next(); !errors.Is(err, io.EOF) {
		return m, damaged("it does not end with %s", manifestName)
	}
	// gzip's own checksum is at the very end.
	if _, err := io.Copy(io.Discard, r.zipped); err != nil {
		return m, damaged("%v", err)
	}
	for i, f := range r.files {
		if i >= len(m.Files) || m.Files[i] != f {
			return m, damaged("%s is not what its manifest lists", f.Name)
		}
	}
	if len(m.Files) > len(r.files) {
		return m, damaged("it has no %.200q", m.Files[len(r.files)].Name)
	}
	return m, nil
}
