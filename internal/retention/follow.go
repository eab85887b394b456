package retention

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// page is small, as deliveries wait for the database while one is written.
	page = 200
	// bulkyLog is far more than an honest build prints.
	bulkyLog = 16 * units.MiB
)

// follow brings the rows up to the ledger's end. Only sealed records ever get one, and so nothing else can be removed.
func (p *pass) follow(ctx context.Context) error {
	for {
		entries, err := p.ledger.Entries(ctx, p.next, page)
		if err != nil || len(entries) == 0 {
			return err
		}
		var sealed, removed []store.RecordPart
		for _, e := range entries {
			if e.Seal != nil {
				parts, err := p.survey(ctx, e)
				if err != nil {
					return err
				}
				sealed = append(sealed, parts...)
			} else if r := e.Removal; r != nil {
				for _, part := range r.Parts {
					removed = append(removed, store.RecordPart{PartKey: store.PartKey{Job: r.Job, Attempt: r.Attempt, Part: string(part)}, Removed: e.Time, Reason: r.Reason})
				}
			}
		}
		next := entries[len(entries)-1].Index + 1
		if err := p.db.NoteParts(ctx, sealed, removed, next); err != nil {
			return err
		}
		p.next = next
	}
}

// survey returns the parts that a sealed record has.
func (p *pass) survey(ctx context.Context, e ledger.Entry) (parts []store.RecordPart, err error) {
	records := p.ledger.Archive()
	dir, err := records.Dir(ctx, e.Seal.Job, e.Seal.Attempt, record.SealFile)
	if err != nil && !errors.Is(err, archive.ErrMismatch) {
		return nil, err
	}
	common := store.RecordPart{PartKey: store.PartKey{Job: e.Seal.Job, Attempt: e.Seal.Attempt}, Entry: e.Index, Ended: e.Time}
	stranger := false
	// Another seal than the ledger's is not believed: whoever backdated one would have retention destroy the record for them.
	statement, digest, err := dir.Statement()
	if said := statement.Predicate; err == nil && digest == e.Seal.Digest {
		common.Repository, common.RepositoryID, stranger = said.Job.Repository, said.Job.RepositoryID, said.Job.Trust != string(store.Trusted)
		if !said.Ended.IsZero() {
			common.Ended = said.Ended
		}
	} else if job, err := p.db.Job(ctx, e.Seal.Job); err == nil {
		common.Repository, common.RepositoryID = job.Repository, job.RepositoryID
	} else if !errors.Is(err, store.ErrNoJob) {
		return nil, err
	}
	for _, name := range partOrder {
		part := common
		if part.Part, part.Bytes = string(name), sealedSize(statement, name); !records.Shared() {
			part.Bytes = sizeOf(dir, name)
		}
		part.Bulky = name == ledger.Logs && stranger && units.Size(part.Bytes) > bulkyLog
		if part.Bytes > 0 || name == ledger.Events {
			parts = append(parts, part)
		}
	}
	return parts, nil
}

var partOrder = []ledger.Part{ledger.Artifacts, ledger.Logs, ledger.Events}

func filesOf(dir joblog.Dir, part ledger.Part) (paths []string) {
	for _, name := range record.Covered {
		if name.Part() == part {
			paths = append(paths, dir.Path(name))
		}
	}
	if part == ledger.Logs { // the seal does not cover the annotations, but they quote the log
		paths = append(paths, dir.Path(joblog.AnnotationsFile))
	}
	return paths
}

func sizeOf(dir joblog.Dir, part ledger.Part) (sum int64) {
	for _, path := range filesOf(dir, part) {
		if info, err := os.Lstat(path); err == nil {
			sum += info.Size()
		}
	}
	return sum
}

// sealedSize is for a bucket, where to measure would take a request.
func sealedSize(s record.Statement, part ledger.Part) (sum int64) {
	for _, f := range s.Files {
		if f.Name.Part() == part {
			sum += f.Size
		}
	}
	return sum
}

// present returns what removing a part would free.
func (p *pass) present(part store.RecordPart) int64 {
	if records := p.ledger.Archive(); !records.Shared() {
		return sizeOf(records.Own(part.Job, part.Attempt), ledger.Part(part.Part))
	}
	return part.Bytes
}

// deleteDoomed deletes the files of those parts whose removal the ledger has. One that cannot go does not hold up the rest.
func (p *pass) deleteDoomed(ctx context.Context, parts []store.RecordPart) error {
	for _, part := range parts {
		if !part.Doomed || part.Held {
			continue
		}
		if records := p.ledger.Archive(); records.Shared() {
			// A bucket that fails ends the pass, or each part would wait for it in turn.
			if err := records.Remove(ctx, part.Job, part.Attempt, ledger.Part(part.Part)); err != nil {
				return err
			}
		} else if err := deleteFiles(records.Own(part.Job, part.Attempt), ledger.Part(part.Part)); err != nil {
			if p.stuck++; p.stuck == 1 {
				p.warn("retention cannot delete some files, and will try again: %v", err)
			}
			continue
		}
		if err := p.db.NoteDeleted(ctx, part.PartKey); err != nil {
			return err
		}
	}
	return nil
}

func deleteFiles(dir joblog.Dir, part ledger.Part) error {
	if part == ledger.Events {
		if err := os.RemoveAll(string(dir)); err != nil {
			return err
		}
		job := filepath.Dir(string(dir))
		if syscall.Rmdir(job) != nil { // it has another attempt
			return syncDir(job)
		}
		return syncDir(filepath.Dir(job))
	}
	for _, path := range filesOf(dir, part) {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return syncDir(string(dir))
}

// syncDir keeps a power cut from bringing back files that are noted as deleted.
func syncDir(path string) error {
	dir, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
