package joblog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// ErrEnded refuses whatever comes after a record's teardown.
var ErrEnded = errors.New("the record has ended with its teardown")

// Writer appends to an attempt's files. It is safe for concurrent use.
type Writer struct {
	mu                   sync.Mutex
	log, console, events *os.File
	chain                *record.Chain
	blobs                map[event.BlobKind]*Blob
	limit, logged        units.Size
	cut, midLine, ended  bool
	// synced has the size of each of the three files that is durable.
	synced [3]int64
	// step is the index of the one that is running.
	step *int
	// lost is the first failure to keep something. The record then gets no teardown, and so cannot pass for whole.
	lost error
}

// Create makes the files. The log is cut at limit. A record that has events or a seal is refused, with fs.ErrExist.
func (d Dir) Create(limit units.Size) (*Writer, error) {
	err := os.MkdirAll(string(d), 0o700)
	if errors.Is(err, fs.ErrNotExist) { // the job's folder has just gone, with an earlier attempt's
		err = os.MkdirAll(string(d), 0o700)
	}
	if err != nil {
		return nil, err
	}
	for _, path := range []string{d.Events(), d.Seal()} {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			return nil, &fs.PathError{Op: "begin a record over", Path: path, Err: fs.ErrExist}
		}
	}
	w := &Writer{limit: limit, blobs: map[event.BlobKind]*Blob{event.Artifacts: {Path: d.Artifacts()}, event.JUnit: {Path: d.JUnit()}}}
	for path, file := range map[string]**os.File{d.Log(): &w.log, d.Console(): &w.console, d.Events(): &w.events} {
		var err error
		if *file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
			_ = w.Close()
			return nil, err
		}
	}
	w.chain = record.NewChain(w.events)
	return w, nil
}

// Append records one event. After any failure it refuses the teardown, and after the teardown everything.
func (w *Writer) Append(e event.Event) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return ErrEnded
	}
	return w.note(w.append(e))
}

func (w *Writer) note(err error) error {
	w.lost = cmp.Or(w.lost, err)
	return err
}

func (w *Writer) append(e event.Event) error {
	switch {
	case e.Output != nil:
		return w.appendLog(e, e.Output.Data)
	case e.Console != nil:
		_, err := w.console.Write(e.Console.Data)
		return err
	case e.Blob != nil || e.Collected != nil:
		return w.appendBlob(e)
	case e.StepStarted != nil:
		return w.startStep(e)
	case e.StepFinished != nil:
		defer func() { w.step = nil }()
	case e.Finished != nil, e.Phase != nil && e.Phase.Name == event.PhaseSteps:
		w.step = nil // one that was stopped does not finish
	case e.Teardown != nil:
		// A disk may only report a failed write when it is made to finish it.
		if err := cmp.Or(w.lost, w.sync()); err != nil {
			return fmt.Errorf("the record stays incomplete, since some of it was not kept: %w", err)
		}
		w.ended = true
	}
	return w.appendEvent(e)
}

func (w *Writer) startStep(e event.Event) error {
	started := *e.StepStarted
	e.StepStarted, w.step, started.LogOffset = &started, &started.Index, nil
	offset := int64(w.logged)
	if w.midLine {
		offset++
	}
	if !w.cut && offset < int64(w.limit) {
		started.LogOffset = &offset
	}
	return errors.Join(w.appendEvent(e), w.appendLog(e, w.ownLine("==> "+started.Name)))
}

func (w *Writer) appendEvent(e event.Event) error { return w.chain.Append(e, w.step) }

// appendLog goes on taking output past the limit, so that the job is never held up.
func (w *Writer) appendLog(e event.Event, data []byte) error {
	if w.cut {
		return nil
	}
	fits := data[:min(units.Size(len(data)), w.limit-w.logged)]
	if len(fits) > 0 {
		w.logged, w.midLine = w.logged+units.Size(len(fits)), fits[len(fits)-1] != '\n'
	}
	if _, err := w.log.Write(fits); err != nil || len(fits) == len(data) {
		return err
	}
	w.cut = true
	limit := event.Limit{Setting: "limits.log", Message: "the log was cut at " + w.limit.String()}
	_, err := w.log.Write(w.ownLine(fmt.Sprintf("[firebreak: %s (%s)]", limit.Message, limit.Setting)))
	return errors.Join(err, w.appendEvent(event.Event{Time: e.Time, Limit: &limit}))
}

func (w *Writer) ownLine(line string) []byte {
	if w.midLine {
		line = "\n" + line
	}
	return []byte(line + "\n")
}

// Sync makes what has been appended durable.
func (w *Writer) Sync() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.note(w.sync())
}

// sync passes over a file that has not grown.
func (w *Writer) sync() (failed error) {
	for i, f := range [...]*os.File{w.log, w.console, w.events} {
		info, err := f.Stat()
		if err == nil && info.Size() != w.synced[i] {
			if err = f.Sync(); err == nil {
				w.synced[i] = info.Size()
			}
		}
		failed = errors.Join(failed, err)
	}
	return failed
}

// Close makes the files durable.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, b := range w.blobs {
		b.Discard()
	}
	return errors.Join(w.sync(), w.log.Close(), w.console.Close(), w.events.Close())
}
