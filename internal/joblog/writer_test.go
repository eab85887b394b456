package joblog

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

var (
	lookup   = event.Event{Lookup: &event.Lookup{Host: "files.example.test", Type: "A", Verdict: event.Allowed, Reason: event.ReasonRule, Rule: "*.example.test"}}
	finished = event.Event{Finished: &event.Outcome{Conclusion: event.Success}}
	teardown = event.Event{Teardown: &event.Teardown{Confirmed: true}}
)

func started(index int) event.Event {
	return event.Event{StepStarted: &event.StepStarted{Index: index, Name: fmt.Sprint("s", index)}}
}

func TestLinesAreChainedAndNameTheirStep(t *testing.T) {
	dir := Dir(t.TempDir())
	w := must.Get(dir.Create(30))
	first := started(0)
	for _, e := range []event.Event{
		lookup, first, output("no newline"), lookup, {StepFinished: &event.StepFinished{}}, lookup,
		started(1), output("past the limit"), started(2), finished, teardown,
	} {
		must.Do(t, w.Append(e))
	}
	must.Equal(t, "the caller's event", first.StepStarted.LogOffset, nil)
	for _, e := range []event.Event{lookup, output("late"), {Console: &event.Console{Data: []byte("late")}}, teardown} {
		must.Equal(t, "refused after the teardown", errors.Is(w.Append(e), ErrEnded), true)
	}
	must.Do(t, w.Close())

	raw, log := bytes.SplitAfter(must.Get(os.ReadFile(dir.Events())), []byte("\n")), dir.Tail(1000)
	steps, prev := "", record.Digest("")
	for line, err := range dir.Lines() {
		must.Do(t, err)
		must.Equal(t, "prev", line.Prev, prev)
		prev = record.DigestOf(raw[line.Seq-1])
		if steps += " "; line.Step != nil {
			steps += fmt.Sprint(*line.Step)
		}
		if s := line.StepStarted; s != nil && s.LogOffset != nil {
			steps += ":" + log[*s.LogOffset:][:6]
		}
	}
	must.Equal(t, "steps", steps, "  0:==> s0 0 0  1:==> s1 1 2  ")

	_, err := dir.Create(30)
	must.Equal(t, "begun again", errors.Is(err, fs.ErrExist), true)
}

func TestA16ARecordThatLostAWriteGetsNoTeardown(t *testing.T) {
	// Each file is taken away for one write, as by a disk that is full for a moment.
	for name, e := range map[string]event.Event{"events": lookup, "log": output("lost"), "console": {Console: &event.Console{Data: []byte("lost")}}} {
		dir := Dir(t.TempDir())
		w := must.Get(dir.Create(units.MiB))
		file := map[string]*os.File{"events": w.events, "log": w.log, "console": w.console}[name]
		readOnly := must.Get(os.Open(file.Name()))
		*file, *readOnly = *readOnly, *file
		must.Fail(t, w.Append(e), "bad file descriptor")
		*file, *readOnly = *readOnly, *file
		must.Equal(t, "events after a failure of the "+name, w.Append(finished) == nil, name != "events")
		must.Fail(t, w.Append(teardown), "stays incomplete")
		must.Do(t, errors.Join(w.Close(), readOnly.Close()))
		must.Lack(t, string(must.Get(os.ReadFile(dir.Events()))), "teardown")
	}
	w := must.Get(Dir(t.TempDir()).Create(units.MiB))
	defer w.Close()
	must.Fail(t, w.Append(event.Event{Limit: &event.Limit{Message: strings.Repeat("x", record.MaxLine)}}), "too long")
	must.Fail(t, w.Append(teardown), "stays incomplete")
}

func TestLinesOfOldAndTornRecordsAreRead(t *testing.T) {
	dir, got := Dir(t.TempDir()), ""
	for line, err := range dir.Lines() {
		t.Errorf("a missing file yields %v, %v", line, err)
	}
	must.Write(t, dir.Events(), `{"time":"2026-01-02T03:04:05Z","lookup":{"host":"a"}}`+"\nnonsense\n"+`{"lookup":{"host":"b"}}`+"\n"+`{"lookup":{"ho`)
	for line, err := range dir.Lines() {
		if err != nil {
			got += err.Error() + ";"
		} else {
			got += fmt.Sprint(line.Seq, line.Lookup.Host, ";")
		}
	}
	must.Equal(t, "lines", got, "1a;event 2 is not well-formed;3b;")
}

func BenchmarkAppend(b *testing.B) {
	w := must.Get(Dir(b.TempDir()).Create(units.MiB))
	defer w.Close()
	b.ReportAllocs()
	for b.Loop() {
		must.Do(b, w.Append(lookup))
	}
}
