// Package summary sums up an attempt's events for the API, reading each only once while the file grows.
// However many events a job causes, what is kept of them is bounded.
package summary

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

const (
	// maxEvent is far above the longest that the host writes.
	maxEvent = 4 << 20
	// markEvery is how many events there are from one whose offset is kept to the next.
	markEvery = 128
	// maxRemarks bounds the limits and the cache's events that are kept, and maxField any text of the job's.
	maxRemarks, maxField = 64, 256
)

// Summary is not safe for concurrent use. What its methods return is the caller's own.
type Summary struct {
	// read counts the bytes of the whole lines so far, and events the lines.
	read, events int64
	marks        []int64
	// claims has the offsets of the guest's.
	claims []int64
	// revision counts the events that change what Attempt returns, but for the network's totals.
	revision int64

	began, ended time.Time
	approver     *event.Account
	machine      *event.Machine
	outcome      *event.Outcome
	teardown     *event.Teardown
	phases       []api.Phase
	starts       map[int]start
	// running is the step that is, if one is. Old records do not say so on each line.
	running *int
	// report has no events of the network, which it would keep without bound, but for a count of packets.
	report  *report.Report
	network *network
}

type start struct {
	time      time.Time
	logOffset *int64
}

// New returns that of an attempt with these steps, before anything has happened.
func New(steps []string) *Summary {
	return &Summary{report: report.New(steps), starts: map[int]start{}, network: newNetwork()}
}

// Bytes returns how much of the file has been read.
func (s *Summary) Bytes() int64 { return s.read }

// Revisions returns two numbers that grow when the Attempt and the Network change.
func (s *Summary) Revisions() (attempt, network int64) { return s.revision, s.network.events }

// Ended returns the time of the last event.
func (s *Summary) Ended() time.Time { return s.ended }

// Memory estimates the bytes that it takes.
func (s *Summary) Memory() int64 {
	return int64(4<<10+8*(cap(s.marks)+cap(s.claims))+512*len(s.report.Steps)) + s.network.memory()
}

// eachLine yields the whole lines from an offset on, until yield returns false. One that is too long is cut.
func eachLine(file io.ReaderAt, from, size int64, yield func(line []byte, next int64) bool) error {
	r := bufio.NewReaderSize(io.NewSectionReader(file, from, size-from), int(min(size-from, 32<<10)))
	for line := []byte(nil); ; {
		part, err := r.ReadSlice('\n')
		if from += int64(len(part)); len(line) < maxEvent {
			line = append(line, part...)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case errors.Is(err, io.EOF):
			return nil
		case err != nil || !yield(line, from):
			return err
		default:
			line = line[:0]
		}
	}
}

// Extend reads what has been added to the events, which now have size bytes. What it has read stays read if ctx ends.
// A line that is no event is passed over: to find fault with a record is the verifier's job.
func (s *Summary) Extend(ctx context.Context, file io.ReaderAt, size int64) error {
	if size <= s.read {
		return nil
	}
	return errors.Join(eachLine(file, s.read, size, func(data []byte, next int64) bool {
		if s.events%markEvery == 0 {
			s.marks = append(s.marks, s.read)
		}
		if e := (event.Event{}); json.Unmarshal(data, &e) == nil {
			s.add(e)
		}
		s.read, s.events = next, s.events+1
		return ctx.Err() == nil
	}), ctx.Err())
}

func (s *Summary) add(e event.Event) {
	if s.ended = e.Time; s.began.IsZero() {
		s.began = e.Time
	}
	switch {
	case e.GuestClaim != nil:
		s.claims = append(s.claims, s.read)
	case e.Usage != nil:
	case s.network.add(e, s.running):
		if e.Drop != nil {
			s.report.Add(event.Event{Drop: &event.Drop{Packets: e.Drop.Packets}})
		}
	default:
		s.revision++
		s.addOwn(e)
	}
}

func (s *Summary) addOwn(e event.Event) {
	isStep := func(index int) bool { return index >= 0 && index < len(s.report.Steps) }
	switch {
	case e.Job != nil:
		s.approver = e.Job.Approver
	case e.Machine != nil:
		s.machine = e.Machine
	case e.Teardown != nil:
		s.teardown = e.Teardown
	case e.Finished != nil:
		s.outcome, s.running = e.Finished, nil
	case e.Phase != nil && len(s.phases) < maxRemarks:
		length := time.Duration(e.Phase.DurationMS) * time.Millisecond
		s.phases, s.running = append(s.phases, api.Phase{Name: e.Phase.Name, StartedAt: e.Time.Add(-length), DurationMS: e.Phase.DurationMS}), nil
		s.report.Add(e)
	case e.StepStarted != nil && isStep(e.StepStarted.Index):
		s.starts[e.StepStarted.Index], s.running = start{e.Time, e.StepStarted.LogOffset}, new(e.StepStarted.Index)
		s.report.Add(e)
	case e.StepFinished != nil && isStep(e.StepFinished.Index):
		s.running = nil
		s.report.Add(e)
	case e.StepSkipped != nil && isStep(e.StepSkipped.Index), e.Collected != nil, e.Fetched != nil,
		e.Limit != nil && len(s.report.Limits) < maxRemarks, e.Cache != nil && len(s.report.Cache) < maxRemarks:
		s.report.Add(e)
	}
}

// Events returns up to limit of those that have been read, from a seq on, and the seq that follows them, or 0.
func (s *Summary) Events(file io.ReaderAt, from int64, limit int) (api.Events, error) {
	const pageBytes = 2 << 20
	page := api.Events{Events: []record.Line{}}
	if from < 1 || from > s.events {
		return page, nil
	}
	seq, size := (from-1)/markEvery*markEvery, 0
	err := eachLine(file, s.marks[seq/markEvery], s.read, func(data []byte, _ int64) bool {
		if seq++; len(page.Events) >= limit || size >= pageBytes {
			page.Next = seq
		} else if line := (record.Line{Seq: seq}); seq >= from && json.Unmarshal(data, &line) == nil {
			page.Events, size = append(page.Events, line), size+len(data)
		}
		return page.Next == 0
	})
	return page, err
}

// Claims returns the offsets of the guest's claims, for Processes.
func (s *Summary) Claims() []int64 { return slices.Clone(s.claims) }

// Processes reads what the guest claims to have run.
func Processes(ctx context.Context, file io.ReaderAt, size int64, claims []int64) (api.Processes, error) {
	const listBytes, perProcess = 4 << 20, 100
	all, room := api.Processes{Source: "guest_claim", Processes: []api.Process{}}, listBytes
	for _, offset := range claims {
		var line record.Line
		err := eachLine(file, offset, size, func(data []byte, _ int64) bool {
			_ = json.Unmarshal(data, &line)
			return false
		})
		if err := errors.Join(err, ctx.Err()); err != nil {
			return all, err
		} else if line.GuestClaim == nil {
			continue
		}
		if all.Missed += line.GuestClaim.Missed; line.GuestClaim.Method != "" {
			all.Method = event.Gathering(field(string(line.GuestClaim.Method)))
		}
		for _, p := range line.GuestClaim.Processes {
			p.Command = append([]string{}, p.Command...)
			for i, word := range p.Command {
				p.Command[i] = text.Line(word)
				room -= len(p.Command[i]) + len(`"",`)
			}
			if room -= perProcess; room < 0 {
				all.LeftOut++
			} else {
				all.Processes = append(all.Processes, api.Process{Process: p, Time: line.Time, Step: line.Step})
			}
		}
	}
	return all, nil
}

// field makes a stranger's text short and inert.
func field(s string) string { return text.Head(text.Line(text.Head(s, 2*maxField)), maxField) }
