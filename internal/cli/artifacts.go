package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/term"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/owner"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func (v *jobsView) addArtifacts(add addJobCommand) {
	var output, dir string
	cmd := add("artifacts JOB", "List, copy or unpack a job's artifacts", 1, func(ctx context.Context, job store.Job) error {
		if err := v.checkKept(ctx, job, ledger.Artifacts); err != nil {
			return err
		}
		records, done, err := ledger.OpenArchive(ctx, v.config)
		if err != nil {
			return err
		}
		defer done()
		from, err := records.Dir(ctx, job.ID, job.Attempt, record.ArtifactsFile)
		if err != nil {
			return err
		}
		blob, err := os.Open(from.Artifacts())
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("job %s has no artifacts: %s", job.ID, whyNoArtifacts(ctx, records, job))
		} else if err != nil {
			return err
		}
		defer blob.Close()
		if output != "" {
			return copyOut(blob, output)
		}
		var files []joblog.File
		if dir != "" {
			err = owner.AsCaller(func() (err error) {
				files, err = joblog.Extract(blob, dir, v.config.Limits.Artifacts)
				return err
			})
		} else {
			files, err = joblog.List(blob, v.config.Limits.Artifacts)
		}
		if err != nil {
			return err
		}
		return v.printFiles(files)
	})
	cmd.Flags().StringVarP(&output, "output", "o", "", "copy the tar archive, unchecked, to `FILE` (- for stdout)")
	cmd.Flags().StringVar(&dir, "extract", "", "check the archive, and unpack it into `DIR`, which must be new or empty")
	cmd.MarkFlagsMutuallyExclusive("output", "extract")
}

func (v *jobsView) printFiles(files []joblog.File) error {
	if v.asJSON {
		return writeJSON(os.Stdout, files)
	}
	table := newTable()
	fmt.Fprintln(table, "SIZE\tNAME")
	for _, f := range files {
		fmt.Fprintf(table, "%s\t%s\n", units.Size(f.Size), text.Line(f.Name))
	}
	return table.Flush()
}

func whyNoArtifacts(ctx context.Context, records *archive.Archive, job store.Job) string {
	r, err := records.Report(ctx, job)
	switch {
	case err != nil:
		return err.Error()
	case len(job.Plan.Work.Artifacts) == 0:
		return `it names none under "artifacts"`
	case job.State != store.Completed:
		return "it has not finished"
	case r.Artifacts == nil:
		return "it ended before they were collected"
	case r.Artifacts.Error != "":
		return r.Artifacts.Error
	case r.Artifacts.Kept() && records.Shared():
		return "they have not reached the bucket, or have been deleted"
	case r.Artifacts.Kept():
		return "they have been deleted"
	default:
		return "no file matched its patterns"
	}
}

func copyOut(blob io.Reader, path string) error {
	if path == "-" {
		if term.IsTerminal(int(os.Stdout.Fd())) {
			return errors.New("a job's bytes are not for a terminal; redirect stdout, or give -o a file")
		}
		_, err := io.Copy(os.Stdout, blob)
		return err
	}
	var f *os.File
	err := owner.AsCaller(func() (err error) {
		if err = checkOutputFile(path); err == nil {
			f, err = os.CreateTemp(filepath.Dir(path), ".firebreak-partial-")
		}
		return err
	})
	if err != nil {
		return err
	}
	_, err = io.Copy(f, blob)
	return owner.AsCaller(func() error {
		defer os.Remove(f.Name())
		if err := errors.Join(err, f.Chmod(0o644), f.Close()); err != nil {
			return err
		}
		return os.Rename(f.Name(), path)
	})
}

// openGiven opens a file that the command line names.
func openGiven(path string) (f *os.File, err error) {
	err = owner.AsCaller(func() (err error) {
		f, err = os.Open(path)
		return err
	})
	return f, err
}

// checkOutputFile is for a file that is written beside its place and then renamed, which would replace a device or a link.
func checkOutputFile(path string) error {
	if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
		return fmt.Errorf("there is no folder %s", filepath.Dir(path))
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; name one, such as artifacts.tar", path)
	}
	return nil
}
