package web

import (
	"bufio"
	"errors"
	"io"
	"net/http"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/retention"
	"github.com/firebreak-ci/firebreak/internal/web/api"
	"github.com/firebreak-ci/firebreak/internal/web/summary"
)

func (c *call) gone() (retention.Removals, error) {
	return retention.Gone(c.ctx(), c.Reader, c.job.ID, c.attempt)
}

// unlessRemoved tells a file that retention has taken from one that was never written.
func (c *call) unlessRemoved(f file, part ledger.Part) error {
	if f.exists() {
		return nil
	}
	gone, err := c.gone()
	for _, g := range gone {
		if g.Part == part || g.Part == ledger.Events {
			return refuse(api.Removed, "retention removed this job's %s on %s; run it again for new ones", part, g.Time.UTC().Format("2006-01-02"))
		}
	}
	return err
}

func (c *call) events() (page api.Events, err error) {
	from, limit, err := c.stretch(1, "limit", 200, 1000)
	if err != nil {
		return page, err
	}
	err = c.withEvents(func(s *summary.Summary, events file) (err error) {
		page, err = s.Events(events, from, limit)
		return err
	})
	return page, err
}

func (c *call) processes() (all api.Processes, err error) {
	var claims []int64
	err = c.withEvents(func(s *summary.Summary, _ file) error {
		claims = s.Claims()
		return nil
	})
	if err != nil {
		return all, err
	}
	err = c.slowly(func() error {
		events, err := c.open(record.EventsFile)
		defer events.close()
		if err == nil {
			all, err = summary.Processes(c.ctx(), events, events.size, claims[:min(int64(len(claims)), events.size)])
		}
		return err
	})
	return all, err
}

func recordRefusal(err error) error {
	switch {
	case errors.Is(err, ledger.ErrNotSealed):
		return refuse(api.Conflict, "the record is not sealed yet; it is once the job has ended and its VM is gone")
	case errors.Is(err, ledger.ErrRemoved):
		return refuse(api.Removed, "retention has removed this record; the ledger still has the digest of its seal")
	}
	return err
}

func (c *call) record() (r api.Record, err error) {
	err = c.slowly(func() (err error) {
		r.Verdict, err = c.Ledger.Verify(c.ctx(), c.job.ID, c.attempt)
		return err
	})
	if r.Seal = r.Verdict.Seal; r.Verdict.Predicate != nil {
		r.Predicate = *r.Verdict.Predicate
	} else if dir, err := c.dir(record.SealFile); err == nil {
		if claimed, seal, err := dir.Predicate(); err == nil {
			// The verdict says that nothing vouches for it.
			r.Predicate, r.Seal = claimed, seal
		}
	}
	return r, recordRefusal(err)
}

func (c *call) downloadRecord() error {
	return c.attachStream(c.fileName("record.tar.gz"), anyBytes, func(w io.Writer) error {
		return recordRefusal(c.Ledger.Export(c.ctx(), w, c.job.ID, c.attempt))
	})
}

// attachStream is attach for a body that is written in small pieces, and whose length is not known.
func (c *call) attachStream(name, media string, write func(io.Writer) error) error {
	return c.attach(name, media, http.StatusOK, func(w io.Writer) error {
		pieces := bufio.NewWriterSize(w, maxPiece)
		if err := write(pieces); err != nil {
			return err
		}
		return pieces.Flush()
	})
}

func (c *call) jobFindings() (f api.Findings, err error) {
	err = c.slowly(func() (err error) {
		f.Findings, err = c.Index.Findings(c.ctx(), c.job.ID, c.attempt)
		return err
	})
	if f.Findings == nil {
		f.Findings = []audit.Finding{}
	}
	return f, err
}
