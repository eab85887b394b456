package siem

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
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
		Author: event.Account{ID: j.Author, Login: j.AuthorLogin}, Trust: string(j.Trust), Actions: j.Plan.Actions,
	}), err
}

// feedRecord puts a record's events, seal and findings. A record that is damaged gets a notice, and holds up no other.
func (s *sender) feedRecord(ctx context.Context, base line, sealed ledger.Seal) error {
	var damage damageError
	statement, envelope, err := s.readSeal(ctx, sealed)
	if err == nil {
		base.Subject = subjectOf(statement.Predicate.Job)
	} else if errors.As(err, &damage) {
		base.Subject, err = s.stored(ctx, sealed.Job)
	}
	if err != nil {
		return err
	}
	base.ID, base.Job, base.Attempt = fmt.Sprintf("%s/%d", sealed.Job, sealed.Attempt), sealed.Job, &sealed.Attempt

	// Without its seal, nothing vouches for a record's events.
	if s.Wants(config.EventLines) && damage == "" {
		if err := s.feedEvents(ctx, base, statement); err != nil && !errors.As(err, &damage) {
			return err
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
			rest = append(rest, base.notice(damage.Error()+"; see `firebreak audit check`"))
		}
	}
	return s.put(ctx, rest...)
}

// feedEvents puts none unless the file is the one that was sealed. It may have lines that were no events even then.
func (s *sender) feedEvents(ctx context.Context, base line, sealed record.Statement) error {
	dir, err := s.Ledger.Archive().Dir(ctx, base.Job, *base.Attempt, record.EventsFile)
	if errors.Is(err, archive.ErrMismatch) {
		return errOtherEvents
	} else if err != nil {
		return err
	}
	f, err := os.Open(dir.Events())
	if err != nil {
		return unreadable(record.EventsFile, err)
	}
	defer f.Close()
	if err := checkEvents(f, sealed); err != nil {
		return err
	}
	file, _ := sealed.File(record.EventsFile)
	for e, err := range record.Lines(io.NewSectionReader(f, 0, file.Size)) {
		if errors.As(err, new(*fs.PathError)) {
			return unreadable(record.EventsFile, err)
		} else if err != nil || e.Seq <= s.queued.Seq {
			continue
		}
		l := base
		l.ID, l.Kind, l.Time, l.Type, l.Event = fmt.Sprintf("%s/%d", base.ID, e.Seq), config.EventLines, e.Time, typeOf(&e.Event), &e
		if err := s.put(ctx, l); err != nil {
			return err
		}
		s.reach(store.SIEMPlace{Entry: *base.Entry, Seq: e.Seq})
	}
	// A destination that is down can hold the loop up for days, and the file may have changed meanwhile.
	return checkEvents(io.NewSectionReader(f, 0, file.Size), sealed)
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
