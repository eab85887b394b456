// Package joblog keeps the event stream of one attempt at a job, in a few files.
//
// What the job wrote goes into "log" and its console into "console", as raw
// bytes, and collected files into a blob of each kind. Every other event is
// a line of "events.jsonl", so nothing that a job
// prints can pass for one. Readers use the files, and so never hold up a job.
package joblog

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Dir is the folder of one attempt.
type Dir string

// Of returns the folder of an attempt.
func Of(stateDir, job string, attempt int) Dir {
	return Dir(filepath.Join(stateDir, "jobs", job, strconv.Itoa(attempt)))
}

// Log returns the path of what the steps wrote.
func (d Dir) Log() string { return string(d) + "/log" }

// Console returns the path of what the kernel and the VMM printed.
func (d Dir) Console() string { return string(d) + "/console" }

// Events returns the path of all other events.
func (d Dir) Events() string { return string(d) + "/events.jsonl" }

// Writer appends to an attempt's files. It is safe for concurrent use.
type Writer struct {
	mu                   sync.Mutex
	log, console, events *os.File
	blobs                map[event.BlobKind]*Blob
	limit, logged        units.Size
	cut, midLine         bool
}

// Create makes the files. The log is cut at limit.
func (d Dir) Create(limit units.Size) (*Writer, error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, err
	}
	w := &Writer{limit: limit, blobs: map[event.BlobKind]*Blob{event.Artifacts: {Path: d.Artifacts()}, event.JUnit: {Path: d.JUnit()}}}
	for path, file := range map[string]**os.File{d.Log(): &w.log, d.Console(): &w.console, d.Events(): &w.events} {
		var err error
		if *file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
			_ = w.Close()
			return nil, err
		}
	}
	return w, nil
}

// Append records one event.
func (w *Writer) Append(e event.Event) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case e.Output != nil:
		return w.appendLog(e, e.Output.Data)
	case e.Console != nil:
		_, err := w.console.Write(e.Console.Data)
		return err
	case e.Blob != nil || e.Collected != nil:
		return w.appendBlob(e)
	case e.StepStarted != nil:
		return errors.Join(w.appendEvent(e), w.appendLog(e, w.ownLine("==> "+e.StepStarted.Name)))
	default:
		return w.appendEvent(e)
	}
}

func (w *Writer) appendEvent(e event.Event) error { return json.NewEncoder(w.events).Encode(e) }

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

// Close makes the files durable.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, b := range w.blobs {
		b.Discard()
	}
	var err error
	for _, f := range []*os.File{w.log, w.console, w.events} {
		err = errors.Join(err, f.Sync(), f.Close())
	}
	return err
}

// Report sums up a job from the events of its last attempt. The outcome is the database's.
func Report(stateDir string, job store.Job) (*report.Report, error) {
	dir := Of(stateDir, job.ID, job.Attempt)
	r, _, err := dir.read(job.Plan.Work.StepNames())
	if err != nil {
		return nil, err
	}
	if job.Outcome != nil {
		r.Add(event.Event{Time: job.Finished, Finished: job.Outcome})
		r.News = dir.readNews()
	}
	return r, nil
}

// maxEvent is far above the longest, which lists a job's registries.
const maxEvent = 4 << 20

// read sums up every event but the outcome. A record is whole if it has that, and no line of it is torn.
func (d Dir) read(steps []string) (r *report.Report, whole bool, err error) {
	r = report.New(steps)
	f, err := os.Open(d.Events())
	if errors.Is(err, fs.ErrNotExist) {
		return r, false, nil
	} else if err != nil {
		return nil, false, err
	}
	defer f.Close()
	lines := bufio.NewScanner(f)
	lines.Buffer(nil, maxEvent)
	torn := false
	for lines.Scan() {
		switch e := (event.Event{}); {
		case json.Unmarshal(lines.Bytes(), &e) != nil:
			torn = true // it is being written, or a crash tore it
		case e.Finished != nil:
			whole = true
		default:
			r.Add(e)
		}
	}
	return r, whole && !torn, lines.Err()
}

// Tail returns up to size bytes from the end of the log, or "" if there is none.
func (d Dir) Tail(size int64) string {
	f, err := os.Open(d.Log())
	if err != nil {
		return ""
	}
	defer f.Close()
	_, _ = f.Seek(-size, io.SeekEnd) // fails on a shorter file, which is then read from its start
	tail, _ := io.ReadAll(io.LimitReader(f, size))
	return string(tail)
}
