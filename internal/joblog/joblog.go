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
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// Dir is the folder of one attempt.
type Dir string

// Of returns the folder in which an attempt is written. Readers ask package archive, since it may be on another node.
func Of(stateDir, job string, attempt int) Dir {
	return Dir(filepath.Join(stateDir, "jobs", job, strconv.Itoa(attempt)))
}

// Log returns the path of what the steps wrote.
func (d Dir) Log() string { return d.Path(record.LogFile) }

// Console returns the path of what the kernel and the VMM printed.
func (d Dir) Console() string { return d.Path(record.ConsoleFile) }

// Events returns the path of all other events.
func (d Dir) Events() string { return d.Path(record.EventsFile) }

// Seal returns the path of the seal, which is there once the record is in the ledger.
func (d Dir) Seal() string { return d.Path(record.SealFile) }

// Path returns the path of one of the record's files.
func (d Dir) Path(name record.Name) string { return string(d) + "/" + string(name) }

// Report sums up a job from the events of its last attempt, whose folder this is. The outcome is the database's.
func (d Dir) Report(job store.Job) (*report.Report, error) {
	r, _, err := d.read(job.Plan.Work.StepNames())
	if err != nil {
		return nil, err
	}
	if job.Outcome != nil {
		r.Add(event.Event{Time: job.Finished, Finished: job.Outcome})
		r.News = d.readNews()
	}
	return r, nil
}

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
	lines.Buffer(nil, record.MaxLine)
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

// Opening returns the first event, which names the job. It is empty if there is no such event.
func (d Dir) Opening() event.Job {
	var first event.Event
	if f, err := os.Open(d.Events()); err == nil {
		defer f.Close()
		if json.NewDecoder(io.LimitReader(f, record.MaxLine)).Decode(&first) == nil && first.Job != nil {
			return *first.Job
		}
	}
	return event.Job{}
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
