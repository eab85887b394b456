package siem

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// damageError is a lasting fault of one record. It gets a notice, where any other error is tried again.
type damageError string

func (d damageError) Error() string { return string(d) }

const (
	errOtherSeal   damageError = "the record's seal is not the one that the ledger has"
	errOtherEvents damageError = "the record's events are not those that were sealed"
)

// unreadable blames a file for an error, unless that is not its doing and may be gone at the next try.
func unreadable(name record.Name, err error) error {
	if audit.Passing(err) {
		return err
	}
	if inner, is := errors.AsType[*os.PathError](err); is {
		err = inner.Err // the host's paths are not for a SIEM
	}
	return damageError("the record's " + string(name) + " cannot be read: " + err.Error())
}

// readSeal needs no key: the digest that the ledger has for a seal vouches for it.
func (s *sender) readSeal(ctx context.Context, sealed ledger.Seal) (record.Statement, []byte, error) {
	dir, err := s.Ledger.Archive().Dir(ctx, sealed.Job, sealed.Attempt, record.SealFile)
	if errors.Is(err, archive.ErrMismatch) {
		return record.Statement{}, nil, errOtherSeal
	} else if err != nil {
		return record.Statement{}, nil, err
	}
	envelope, err := os.ReadFile(dir.Seal())
	if err != nil {
		return record.Statement{}, nil, unreadable(record.SealFile, err)
	}
	statement, err := record.ReadSeal(envelope)
	if err != nil || record.DigestOf(envelope) != sealed.Digest {
		return record.Statement{}, nil, errOtherSeal
	}
	return statement, envelope, nil
}

// checkEvents reads events to their end, and compares them with the seal.
func checkEvents(events io.Reader, sealed record.Statement) error {
	got, err := record.Measure(record.EventsFile, events)
	if err != nil {
		return unreadable(record.EventsFile, err)
	} else if want, _ := sealed.File(record.EventsFile); got.Digest != want.Digest {
		return errOtherEvents
	}
	return nil
}
