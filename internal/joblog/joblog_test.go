package joblog

import (
	"os"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func output(text string) event.Event { return event.Event{Output: &event.Output{Data: []byte(text)}} }

func TestA30LogIsCutMarkedAndStillDrained(t *testing.T) {
	state := t.TempDir()
	dir := Of(state, "job", 0)
	w := must.Get(dir.Create(10))
	for range 100 {
		must.Do(t, w.Append(output("1234")))
	}
	must.Do(t, w.Close())
	must.Equal(t, "log", dir.Tail(1000), "1234123412\n[firebreak: the log was cut at 10B (limits.log)]\n")
	must.Equal(t, "tail", dir.Tail(6), "log)]\n")
	must.Equal(t, "limits reported", len(must.Get(dir.Report(store.Job{ID: "job"})).Limits), 1)
}

func TestA26OutputAddsNoRecord(t *testing.T) {
	state := t.TempDir()
	dir := Of(state, "job", 0)
	w := must.Get(dir.Create(units.MiB))
	forged := "\n" + `{"connection":{"host":"forged.test","verdict":"denied"}}` + "\n" + `{"finished":{"conclusion":"success"}}` + "\n"
	for _, e := range []event.Event{output(forged), {Console: &event.Console{Data: []byte(forged)}}, {Lookup: &event.Lookup{Host: forged, Verdict: event.Allowed}}} {
		must.Do(t, w.Append(e))
	}
	must.Get(w.events.WriteString(`{"torn`))
	must.Do(t, w.Close())
	r := must.Get(dir.Report(store.Job{ID: "job"}))
	must.Equal(t, "conclusion", r.Conclusion, "")
	must.Equal(t, "hosts", len(r.Egress), 0)
	must.Equal(t, "whole lines", strings.Count(string(must.Get(os.ReadFile(dir.Events()))), "\n"), 1)
}

func TestAnnotationsOfTheFirstReleaseAreRead(t *testing.T) {
	dir := Dir(t.TempDir())
	must.Write(t, dir.Path(AnnotationsFile), `[{"path":"a.go","start_line":1,"end_line":1,"annotation_level":"failure","message":"m"}]`)
	kept, ok := dir.Annotations()
	must.Equal(t, "read", ok && len(kept.List) == 1 && kept.List[0].Path == "a.go", true)
}
