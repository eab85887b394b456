package web

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// listing is what checking an archive has found. Its files never change.
type listing struct {
	of      fs.FileInfo
	files   []joblog.File
	bytes   int64
	memory  int64
	refused error
}

func (c *call) withArchive(use func(file) error) error {
	archive, err := c.open(record.ArtifactsFile)
	defer archive.close()
	if err == nil {
		err = c.unlessRemoved(archive, ledger.Artifacts)
	}
	switch {
	case err != nil:
		return err
	case archive.exists():
		return use(archive)
	case len(c.job.Plan.Work.Artifacts) == 0:
		return refuse(api.NotFound, `the job has no artifacts: it names none under "artifacts"`)
	case c.job.State != store.Completed && c.attempt == c.job.Attempt:
		return refuse(api.NotFound, "the job has no artifacts yet: they are collected after its last step")
	default:
		return refuse(api.NotFound, "the job has no artifacts: none was collected, and its remarks say why if a pattern was tried")
	}
}

func (c *call) check(archive file) (found listing, err error) {
	err = c.listings.with(c.ctx(), archive.Name(), func(kept *listing) (int64, error) {
		if !archive.continues(kept.of) {
			err := c.slowly(func() error {
				files, err := joblog.List(io.NewSectionReader(archive, 0, archive.size), c.Config.Limits.Artifacts)
				if errors.As(err, new(*fs.PathError)) {
					return err
				}
				*kept = listing{of: archive.info, files: files, refused: err}
				for _, f := range files {
					kept.bytes, kept.memory = kept.bytes+f.Size, kept.memory+int64(len(f.Name))+48
				}
				return nil
			})
			if err != nil {
				return kept.memory, err
			}
		}
		found = *kept
		return kept.memory, nil
	})
	if err == nil && found.refused != nil {
		err = refuse(api.Unreadable, "%v; artifacts.tar has it as the job sent it", found.refused)
	}
	return found, err
}

func (c *call) listArtifacts() (page api.Artifacts, err error) {
	from, limit, err := c.stretch(0, "limit", 1000, 1000)
	if err != nil {
		return page, err
	}
	err = c.withArchive(func(archive file) error {
		all, err := c.check(archive)
		start := int(min(from, int64(len(all.files))))
		end := min(start+limit, len(all.files))
		if page = (api.Artifacts{Files: []joblog.File{}, Total: len(all.files), Bytes: all.bytes}); end < page.Total {
			page.Next = end
		}
		for _, f := range all.files[start:end] {
			page.Files = append(page.Files, joblog.File{Name: text.Line(f.Name), Size: f.Size})
		}
		return err
	})
	return page, err
}

func (c *call) downloadArtifacts() error {
	return c.withArchive(func(archive file) error { return c.attachFile(archive, "artifacts.tar", anyBytes) })
}

func (c *call) downloadArtifact() error {
	name := c.query.Get("name")
	index, err := c.number("index", -1, 0, maxPosition)
	if err != nil {
		return err
	} else if (index < 0) == (name == "") {
		return refuse(api.BadRequest, "give either the name of a file, or its index in the list")
	}
	return c.withArchive(func(archive file) error {
		all, err := c.check(archive)
		if err != nil {
			return err
		} else if name != "" {
			index = int64(slices.IndexFunc(all.files, func(f joblog.File) bool { return f.Name == name }))
		}
		if index < 0 || index >= int64(len(all.files)) {
			return refuse(api.NotFound, "there is no such file among the job's %d artifacts; their list has the names", len(all.files))
		}
		r := tar.NewReader(io.NewSectionReader(archive, 0, archive.size))
		err = c.slowly(func() (err error) {
			for i := int64(0); i <= index && err == nil; i++ {
				_, err = r.Next()
			}
			return err
		})
		if err != nil {
			return err
		}
		return c.attachBytes(all.files[index].Name, anyBytes, http.StatusOK, r, all.files[index].Size)
	})
}
