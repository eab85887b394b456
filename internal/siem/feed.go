package siem

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// feed puts the lines of one entry, but for the events that the destination has had.
func (s *sender) feed(ctx context.Context, e ledger.Entry) (err error) {
	// The time tells this entry from one with the same index in a ledger that was restored from a backup.
	l := line{ID: fmt.Sprintf("%s/%d/%d", s.origin, e.Index, e.Time.UnixMilli()), Time: e.Time, Ledger: s.origin, Entry: &e.Index}
	switch {
	case e.Seal != nil && s.Wants(config.EventLines, config.SealLines, config.FindingLines):
		return s.feedRecord(ctx, l, *e.Seal)
	case e.Action != nil && s.Wants(config.ActionLines):
		l.Kind, l.Type, l.Action = config.ActionLines, string(e.Action.Verb), e.Action
		l.Subject, err = s.stored(ctx, e.Action.Target)
		l.Attempt = nil
	case e.Removal != nil && s.Wants(config.RemovalLines):
		l.Kind, l.Removal = config.RemovalLines, e.Removal
		l.Subject, err = s.stored(ctx, e.Removal.Job)
		l.Job, l.Attempt = e.Removal.Job, &e.Removal.Attempt
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return s.put(ctx, l)
}

// stored describes a job from its row, which outlives its record. It is empty if there is no such job.
func (s *sender) stored(ctx context.Context, id string) (Subject, error) {
	j, err := s.DB.Job(ctx, id)
	if errors.Is(err, store.ErrNoJob) {
		return Subject{}, nil
	}
	return subjectOf(event.Job{
		ID: j.ID, Name: j.Name, Repository: j.Repository, Commit: j.HeadSHA, PullRequest: j.PullRequest,
		Author: event.Account{ID: j.Author, Login: j.AuthorLogin}, Trust: string(j.Trust),
	}), err
}

// feedRecord puts a record's events, seal and findings. A record that is damaged gets a notice, and holds up no other.
func (s *sender) feedRecord(ctx context.Context, base line, sealed ledger.Seal) error {
	dir := joblog.Of(s.Config.StateDir, sealed.Job, sealed.Attempt)
	envelope, err := os.ReadFile(dir.Seal())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var damage string
	statement, err := record.ReadSeal(envelope)
	if err == nil && record.DigestOf(envelope) == sealed.Digest {
		base.Subject = subjectOf(statement.Predicate.Job)
	} else if base.Subject, err = s.stored(ctx, sealed.Job); err != nil {
		return err
	} else {
		statement, envelope, damage = record.Statement{}, nil, "the record's seal is missing, or is not the ledger's"
	}
	base.ID, base.Job, base.Attempt = fmt.Sprintf("%s/%d", sealed.Job, sealed.Attempt), sealed.Job, &sealed.Attempt

	if s.Wants(config.EventLines) {
		read, err := s.feedEvents(ctx, base, dir)
		if err != nil {
			return err
		} else if want := statement.Predicate.Events; read < want {
			damage = fmt.Sprintf("only %d of the record's %d events can be read", read, want)
		}
	}
	var rest []line
	if s.Wants(config.SealLines) {
		rest = sealLines(base, sealed.Digest, statement.Predicate, envelope)
	}
	if s.Wants(config.FindingLines) {
		findings, err := s.Index.Findings(ctx, sealed.Job, sealed.Attempt)
		if err != nil {
			return fmt.Errorf("read the findings of job %s: %w", sealed.Job, err)
		}
		for _, f := range findings {
			l := base
			l.ID, l.Kind, l.Time, l.Type, l.Finding = base.ID+"/finding/"+f.ID, config.FindingLines, f.Time, string(f.Kind), &f
			rest = append(rest, l)
		}
	}
	if damage != "" {
		// A destination that is new, or has been moved back, meets records that retention has taken.
		entries, err := s.Ledger.EntriesOf(ctx, sealed.Job)
		if err != nil {
			return err
		} else if !slices.ContainsFunc(entries, func(e ledger.Entry) bool {
			return e.Removal != nil && e.Removal.Attempt == sealed.Attempt && slices.Contains(e.Removal.Parts, ledger.Events)
		}) {
			rest = append(rest, base.notice(damage+"; see `firebreak audit check`"))
		}
	}
	return s.put(ctx, rest...)
}

// feedEvents counts those that can be read. It numbers them itself, since the cursor must move on even in a damaged file.
func (s *sender) feedEvents(ctx context.Context, base line, dir joblog.Dir) (read int64, _ error) {
	var n int64
	for e, err := range dir.Lines() {
		if n++; errors.As(err, new(*fs.PathError)) {
			return read, err
		} else if err != nil {
			continue
		}
		if read++; n <= s.queued.Seq {
			continue
		}
		l := base
		l.ID, l.Kind, l.Time, l.Type, l.Event = fmt.Sprintf("%s/%d", base.ID, n), config.EventLines, e.Time, typeOf(&e.Event), &e
		if err := s.put(ctx, l); err != nil {
			return read, err
		}
		s.reach(store.SIEMPlace{Entry: *base.Entry, Seq: n})
	}
	return read, nil
}

func sealLines(base line, digest record.Digest, p record.Predicate, envelope []byte) []line {
	summary, signed := base, base
	summary.ID, summary.Kind, summary.Type = base.ID+"/seal", config.SealLines, "seal"
	summary.Seal = &seal{Digest: digest, Events: p.Events, Incomplete: p.Incomplete}
	if p.Outcome != nil {
		summary.Seal.Conclusion = p.Outcome.Conclusion
	}
	if envelope == nil {
		return []line{summary}
	}
	signed.ID, signed.Kind, signed.Type, signed.Envelope = base.ID+"/envelope", config.SealLines, "envelope", string(envelope)
	return []line{summary, signed}
}
