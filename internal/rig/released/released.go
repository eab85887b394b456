// Package released gives tests the state folders that released versions have left. They are frozen: add one, and change none.
//
// Each is that of a daemon that was killed, without its mirrors. Its jobs are, oldest first: one that passed, one that failed, one that
// passed at its second attempt, one that was running, and one that waited for that. A retry of the second had been asked for.
// From format 6 on there are also a token "Reports", a session, a hold on the first job, the cursor of a SIEM "soc", a rotation of the key,
// and a removal of the third job's first log. Their keys have signed nothing else.
package released

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

//go:embed testdata
var fixtures embed.FS

// FirstLedger is the first format of the database that has a ledger beside it.
const FirstLedger = 6

// Formats returns those of the database that have a fixture, oldest first.
func Formats() (formats []int) {
	for _, name := range must.Get(fs.Glob(fixtures, "testdata/state-*.tar.gz")) {
		var format int
		must.Get(fmt.Sscanf(name, "testdata/state-%d.", &format))
		formats = append(formats, format)
	}
	slices.Sort(formats)
	return formats
}

// Host returns the configuration of a new copy of a fixture.
func Host(t testing.TB, format int) *config.Config {
	t.Helper()
	c := config.Default()
	c.StateDir = t.TempDir()
	archive := tar.NewReader(must.Get(gzip.NewReader(bytes.NewReader(must.Get(fixtures.ReadFile(fmt.Sprintf("testdata/state-%d.tar.gz", format)))))))
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return c
		}
		must.Do(t, err)
		if path := filepath.Join(c.StateDir, h.Name); h.Typeflag == tar.TypeDir {
			must.Do(t, os.Mkdir(path, 0o700))
		} else {
			must.Do(t, os.WriteFile(path, must.Get(io.ReadAll(archive)), 0o600))
		}
	}
}

// Backup returns an archive of that format, which was made of the state of format 7.
func Backup(format int) []byte {
	return must.Get(fixtures.ReadFile(fmt.Sprintf("testdata/backup-%d.tar.gz", format)))
}
