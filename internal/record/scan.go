package record

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
)

const (
	// finerMarks lets events that have grown be compared at each of the seal's marks.
	finerMarks = 16 * maxMarks
	// maxUnchained bounds the lines that a verifier reads after a break, since only those compress a thousandfold.
	maxUnchained = 1 << 24
)

// Summary is what one pass over a file of events found.
type Summary struct {
	File File

	lines int64
	marks Marks
	// chained counts the lines before the chain first breaks, and head is the digest of the last of them.
	chained int64
	head    Digest
	// broken is the first fault of the chain, and suspect the line that is to blame for it.
	broken  string
	suspect int64
	// late is the first line after a teardown.
	late int64
	// unlinked is the digest of the line at which the chain broke, if only its prev was wrong.
	unlinked Digest

	job          *event.Job
	machine      *event.Machine
	outcome      *event.Outcome
	teardown     *event.Teardown
	fetched      *event.Fetched
	collected    map[Name]Digest
	began, ended time.Time
}

// Scan reads events for sealing. Only a failure to read is an error.
func Scan(r io.Reader) (*Summary, error) { return scan(r, false) }

func scan(r io.Reader, verifying bool) (*Summary, error) {
	s, sum, size, marks := &Summary{collected: map[Name]Digest{}}, sha256.New(), new(counter), int64(maxMarks)
	if verifying {
		marks = finerMarks
	}
	for raw, err := range rawLines(r, io.MultiWriter(sum, size)) {
		if err != nil {
			return nil, err
		}
		s.lines++
		s.marks.add(s.lines, sum, marks)
		// A verifier needs to parse the line at which the chain breaks, and the next.
		if past := s.lines - s.chained; verifying && past > maxUnchained {
			return nil, fmt.Errorf("%s, and over %d lines follow", s.broken, maxUnchained)
		} else if verifying && past > 2 {
			continue
		}
		line, err := raw.parse()
		if s.link(line, raw, err); err == nil {
			s.read(line.Event)
		}
	}
	s.File = File{EventsFile, int64(*size), digestFrom(sum.Sum(nil))}
	return s, nil
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

// link checks that a line goes on from the one before.
func (s *Summary) link(line Line, raw rawLine, malformed error) {
	n := s.lines
	fault := func(format string, args ...any) { s.broken, s.suspect = fmt.Sprintf(format, args...), n }
	switch {
	case s.broken != "":
		// A line that the next one vouches for is as it was written, so it is the one before that has changed.
		if s.unlinked != "" && line.Prev == s.unlinked {
			s.suspect = max(s.chained, 1)
		}
		s.unlinked = ""
	case malformed != nil:
		fault("event %d %v", n, malformed)
	case n == 1 && line.Seq == 0:
		fault("event 1 has no number: the events are not chained")
	case line.Seq != n:
		fault("event %d is missing or out of place: event %d is there instead", n, line.Seq)
	case line.Prev != s.head:
		s.unlinked = DigestOf(raw.data)
		fault("event %d does not follow from the one before", n)
	default:
		s.chained, s.head = n, DigestOf(raw.data)
	}
}

func (s *Summary) read(e event.Event) {
	if !e.Time.IsZero() {
		s.began, s.ended = cmp.Or(s.began, e.Time), e.Time
	}
	if s.lines == 1 {
		s.job = e.Job
	} else if s.teardown != nil {
		s.late = cmp.Or(s.late, s.lines)
	}
	s.machine, s.outcome, s.teardown = cmp.Or(e.Machine, s.machine), cmp.Or(e.Finished, s.outcome), cmp.Or(e.Teardown, s.teardown)
	s.fetched = cmp.Or(e.Fetched, s.fetched)
	if c := e.Collected; c != nil && c.Kept() && (c.Kind == event.Artifacts || c.Kind == event.JUnit) {
		s.collected[Name(c.Kind+".tar")] = digestPrefix + Digest(Digest(c.SHA256).Hex())
	}
}

// lacks says why the events are not those of a whole record of this attempt, if they are not.
func (s *Summary) lacks(job string, attempt int) string {
	switch {
	case s.lines == 0:
		return "there are no events"
	case s.broken != "":
		return s.broken
	case s.late != 0:
		return fmt.Sprintf("event %d comes after the teardown", s.late)
	case s.job == nil || s.job.ID != job || s.job.Attempt != attempt:
		return "the first event does not name this job"
	case s.outcome == nil:
		return fmt.Sprintf("the events end at event %d, without an outcome", s.lines)
	case s.teardown == nil:
		return fmt.Sprintf("the events end at event %d, without a teardown", s.lines)
	}
	return ""
}

// Statement returns what a seal is to say of these events and the other files, but for when and where it is sealed.
// job stands in if the events name none. If the record is not whole, why comes first in the reason.
func (s *Summary) Statement(job event.Job, others []File, why string) Statement {
	if s.job != nil && s.job.ID == job.ID && s.job.Attempt == job.Attempt {
		job = *s.job
	}
	st := Statement{Files: append([]File{s.File}, others...), Predicate: Predicate{
		Job: job, Machine: s.machine, Outcome: s.outcome, Teardown: s.teardown, Events: s.chained, Head: s.head, Marks: s.marks,
		Began: cmp.Or(s.began, job.Created), Ended: cmp.Or(s.ended, job.Created),
	}}
	lack := cmp.Or(s.lacks(job.ID, job.Attempt), s.lacksFile(st))
	if lack != "" && why != "" {
		lack = why + "; " + lack
	}
	st.Predicate.Incomplete = lack
	return st
}

func (s *Summary) lacksFile(st Statement) string {
	for _, name := range Covered {
		f, there := st.File(name)
		if want := s.collected[name]; !there && (want != "" || name.Part() == Logs) {
			return fmt.Sprintf("%s is missing", name)
		} else if name.Part() == Artifacts && f.Digest != want {
			return fmt.Sprintf("%s is not what was collected", name)
		}
	}
	return ""
}

// blame returns the range of events in which the first one lies that is not as it was sealed, and says so.
func (s *Summary) blame(p Predicate) (first, last int64, problem string) {
	first, last = p.Marks.compare(s.marks)
	if last = min(last, s.lines+1); p.Incomplete == "" && s.lines == p.Events {
		last = max(first, min(last, p.Events))
	}
	suspect := s.suspect
	if s.unlinked != "" && s.unlinked == p.Head {
		suspect = s.chained // the seal vouches for the last line
	}
	// A break may have been there when an incomplete record was sealed, and then says nothing.
	if first <= suspect && suspect <= last && (p.Incomplete == "" || suspect <= p.Events) {
		if suspect > s.chained && s.unlinked == "" {
			return suspect, suspect, s.broken
		}
		first, last = suspect, suspect
	}
	switch {
	case first > s.lines:
		problem = fmt.Sprintf("event %d is missing", first)
	case first == last:
		problem = fmt.Sprintf("event %d is not the one that was sealed", first)
	default:
		problem = fmt.Sprintf("one of events %d to %d is missing or not the one that was sealed", first, last)
	}
	if p.Incomplete == "" && s.lines != p.Events {
		problem += fmt.Sprintf(": the seal counts %d events, and there are %d", p.Events, s.lines)
	}
	return first, last, problem
}
